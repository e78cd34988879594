"""Lazy columns, which stand for a part of another column and read nothing until they are sliced."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._job import Job, reading
from replaydb.convert._names import TERMINATED, TRUNCATED, Arrays, Name, show
from replaydb.errors import SchemaError


@dataclass
class Unreadable:
    """Stands in for a column that cannot be read. The import leaves it out with a note, unless `is_refused`."""

    reason: str
    is_refused: bool = False  # If true, the import fails unless --drop names the column.


@dataclass
class Lazy:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Any]  # It takes the first row and the row after the last.
    item_bytes: int = 1024  # If the items are objects, this is the most that one takes.

    def __getitem__(self, rows: slice) -> Any:
        return self.read(*rows.indices(self.shape[0])[:2])


def row_range(column: Any, first: int, count: int) -> Any:
    if isinstance(column, Unreadable) or not column.shape:
        return column
    count = max(0, min(count, column.shape[0] - first))
    return Lazy((count, *column.shape[1:]), column.dtype, lambda start, stop: column[first + start : first + stop])


def ring(columns: Arrays, first: int, size: int, oldest: int) -> Arrays:
    """Unrolls a ring: the `size` rows from `first` on, beginning with row `oldest` of the ring."""

    def turned(column: Any) -> Any:
        older, newer = row_range(column, first + oldest, size - oldest), row_range(column, first, oldest)
        if not isinstance(older, Lazy):
            return older

        def read(start: int, stop: int) -> NDArray[Any]:
            turn = older.shape[0]
            return np.concatenate([older[start:stop], newer[max(start - turn, 0) : max(stop - turn, 0)]])

        return Lazy((older.shape[0] + newer.shape[0], *older.shape[1:]), older.dtype, read)

    return {name: turned(column) for name, column in columns.items()}


def subarray(column: Any, index: int) -> Any:
    """Returns `column[index]` lazily, such as one episode's rows of `[episode, time, ...]`."""
    if isinstance(column, Unreadable):
        return column
    if len(column.shape) < 2:
        return Unreadable("it does not have a row per step")
    if hasattr(column, "flattened"):  # Such a column can only be read front to back.
        return row_range(column.flattened, index * column.shape[1], column.shape[1])
    return Lazy(column.shape[1:], column.dtype, lambda start, stop: column[index, start:stop])


def read_all(column: Any, name: Name, job: Job) -> NDArray[Any]:
    """Reads a whole array that describes the others, such as the bounds of the episodes."""
    if isinstance(column, Unreadable):
        raise SchemaError(f"cannot read {show(name)!r}: {column.reason}")
    check_size(name, math.prod(column.shape) * column.dtype.itemsize, job)
    with reading("file"):
        return np.asarray(column[0 : column.shape[0]] if column.shape else column[()])


def check_size(name: Name, size: int, job: Job) -> None:
    """Refuses a read beyond --memory, since a tiny file may declare huge arrays."""
    if size > job.memory:
        raise SchemaError(
            f"{show(name)!r} must be read {size:,} bytes at a time, more than --memory; raise that, or --drop it"
        )


def end_flags(rows: int, terminated: bool) -> Arrays:
    """The flags of one whole episode: its last row is terminated, or else truncated."""
    return {TERMINATED: _at_last_row(rows, terminated), TRUNCATED: _at_last_row(rows, not terminated)}


def _at_last_row(rows: int, value: bool) -> Lazy:
    return Lazy((rows,), np.dtype(bool), lambda start, stop: (np.arange(start, stop) == rows - 1) & value)
