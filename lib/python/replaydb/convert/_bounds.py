"""Episodes that a table gives by an array of their starts, their ends or their lengths."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._columns import Lazy, Unreadable, whole
from replaydb.convert._job import Job
from replaydb.convert._names import BOUNDS, EPISODE_ENDS, EPISODE_LENGTHS, EPISODE_STARTS, IS_FIRST, Arrays, Name, show
from replaydb.errors import SchemaError

_MEANINGS: dict[Name, str] = {
    EPISODE_STARTS: "a flag for each row, or each episode's first row",
    EPISODE_ENDS: "a flag for each row, or the row after each episode's last",
    EPISODE_LENGTHS: "each episode's number of rows",
}


def apply(columns: Arrays, rows: int, job: Job) -> Arrays:
    """Puts `is_first` in place of the bounds. An array with a value for each episode gets one for each row."""
    found: Arrays = {name: _starts(name, whole(columns[name], name, job), rows) for name in BOUNDS if name in columns}
    (name, starts), *others = found.items()
    for other, own in others:
        if not np.array_equal(np.unique(own), np.unique(starts)):
            raise SchemaError(f"{show(name)!r} and {show(other)!r} give different episodes; --drop one")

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
            result[name] = spread(whole(column, name, job))
    if IS_FIRST in result:
        result["recorded_is_first",] = result[IS_FIRST]
    return result | {IS_FIRST: Lazy((rows,), np.dtype(bool), flags)}


def lengths(column: Any, episodes: int, most: int, job: Job) -> NDArray[np.int64]:
    """Of episodes that are padded to `most` rows."""
    values = _integers(whole(column, EPISODE_LENGTHS, job))
    if values is None or len(values) != episodes or ((values < 0) | (values > most)).any():
        raise SchemaError(f"'episode_lengths' must be {episodes} numbers from 0 to {most}; --drop leaves it out")
    return values


def _integers(values: NDArray[Any]) -> NDArray[np.int64] | None:
    if values.dtype.kind not in "biuf" or values.shape[1:] not in ((), (1,)) or not (values % 1 == 0).all():
        return None
    return values.reshape(-1).astype(np.int64)


def _starts(name: Name, given: NDArray[Any], rows: int) -> NDArray[np.int64]:
    """Each episode's first row. An empty episode has that of the next."""
    values = _integers(given)
    if values is not None and len(values):
        if name != EPISODE_LENGTHS and len(values) == rows and np.isin(values, (0, 1)).all():
            marked = np.flatnonzero(values) + (name == EPISODE_ENDS)
            return np.union1d([0], marked[marked < rows])
        edges = np.r_[values, rows] if name == EPISODE_STARTS else np.r_[0, values]
        edges = edges.cumsum() if name == EPISODE_LENGTHS else edges
        if edges[0] == 0 and edges[-1] == rows and (np.diff(edges) >= 0).all():
            return np.asarray(edges[:-1])
    elif not rows:
        return np.zeros(0, np.int64)
    raise SchemaError(
        f"{show(name)!r} must be {_MEANINGS[name]}, for {rows:,} rows in all, but is "
        f"{np.array2string(given.reshape(-1), threshold=6)}; save it again so, or --drop it"
    )
