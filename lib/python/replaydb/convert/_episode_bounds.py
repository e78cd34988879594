"""Reads the episodes that a table defines by an array of their starts, their ends or their lengths."""

from __future__ import annotations

import enum
import re
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._columns import Lazy, Unreadable, read_all
from replaydb.convert._job import Job
from replaydb.convert._names import EPISODE, IS_FIRST, Arrays, Name, normalise_key, show
from replaydb.errors import SchemaError


class Bound(enum.Enum):
    STARTS = "a flag for each row, or each episode's first row"
    ENDS = "a flag for each row, or the row after each episode's last"
    LENGTHS = "each episode's number of rows"


_SPELLINGS = {
    Bound.STARTS: f"{EPISODE}s?(start|begin)(s|idxs?|index|indices)?",
    Bound.ENDS: f"{EPISODE}s?(end(s|idxs?|index|indices)?|terminals)",
    Bound.LENGTHS: f"{EPISODE}s?(len|length|size)s?",
}


def find(names: Iterable[Name], job: Job) -> dict[Name, Bound]:
    """Finds the names of the arrays that define episodes, except those that --keep marks as data."""
    spelled = {name: normalise_key(name[0]) for name in names if len(name) == 1 and not job.naming.keeps(name)}
    return {
        name: kind for name in spelled for kind, pattern in _SPELLINGS.items() if re.fullmatch(pattern, spelled[name])
    }


def find_lengths(names: Iterable[Name], job: Job) -> Name | None:
    return next((name for name, kind in find(names, job).items() if kind is Bound.LENGTHS), None)


def apply(columns: Arrays, bounds: dict[Name, Bound], rows: int, job: Job) -> Arrays:
    """Puts `is_first` in place of the bounds.

    An array with a value for each episode is repeated to a value for each row.
    """
    found = {name: _starts(name, kind, read_all(columns[name], name, job), rows) for name, kind in bounds.items()}
    (name, starts), *others = found.items()
    for other, other_starts in others:
        if not np.array_equal(np.unique(other_starts), np.unique(starts)):
            raise SchemaError(f"{show(name)!r} and {show(other)!r} give different episodes; --drop or --keep one")

    def spread(values: NDArray[Any]) -> Lazy:
        def read(start: int, stop: int) -> Any:
            return values[np.searchsorted(starts, np.arange(start, stop), "right") - 1]

        return Lazy((rows, *values.shape[1:]), values.dtype, read)

    def flags(start: int, stop: int) -> NDArray[np.bool_]:
        is_first = np.zeros(stop - start, bool)
        is_first[starts[slice(*np.searchsorted(starts, [start, stop]))] - start] = True
        return is_first

    result = {name: column for name, column in columns.items() if name not in found}
    for name, column in result.items():
        if not isinstance(column, Unreadable) and column.shape[:1] == (len(starts),) != (rows,):
            result[name] = spread(read_all(column, name, job))
            job.note(f"{show(name)!r} has a value for each episode, which each of its steps gets")
    if IS_FIRST in result:
        result["recorded_is_first",] = result[IS_FIRST]
    return result | {IS_FIRST: Lazy((rows,), np.dtype(bool), flags)}


def lengths(name: Name, given: NDArray[Any], episodes: int, most: int) -> NDArray[np.int64]:
    """Checks and returns the lengths of episodes that are padded to `most` rows."""
    values = _integers(given)
    if values is None or len(values) != episodes or ((values < 0) | (values > most)).any():
        raise SchemaError(f"{show(name)!r} must be a number from 0 to {most} for each episode; {_remedy(name)}")
    return values


def _remedy(name: Name) -> str:
    return f"if it is ordinary data, pass --keep {shlex.quote(show(name))}"


def _integers(values: NDArray[Any]) -> NDArray[np.int64] | None:
    if values.dtype.kind not in "biuf" or values.shape[1:] not in ((), (1,)) or not (values % 1 == 0).all():
        return None
    return values.reshape(-1).astype(np.int64)


def _starts(name: Name, kind: Bound, given: NDArray[Any], rows: int) -> NDArray[np.int64]:
    """Each episode's first row. An empty episode has the first row of the next episode."""
    values = _integers(given)
    if values is not None and len(values):
        if kind is not Bound.LENGTHS and len(values) == rows and np.isin(values, (0, 1)).all():
            marked = np.flatnonzero(values) + (kind is Bound.ENDS)
            return np.union1d([0], marked[marked < rows])
        edges = np.r_[values, rows] if kind is Bound.STARTS else np.r_[0, values]
        edges = edges.cumsum() if kind is Bound.LENGTHS else edges
        if edges[0] == 0 and edges[-1] == rows and (np.diff(edges) >= 0).all():
            return np.asarray(edges[:-1])
    elif not rows:
        return np.zeros(0, np.int64)
    raise SchemaError(
        f"{show(name)!r} must be {kind.value}, for {rows:,} rows in all, but is "
        f"{np.array2string(given.reshape(-1), threshold=6)}; {_remedy(name)}"
    )
