"""Columns that stand for a part of another, and read nothing until they are sliced."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._names import TERMINATED, TRUNCATED, Arrays


@dataclass
class Unreadable:
    """Stands in for a column."""

    reason: str


@dataclass
class Lazy:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Any]  # from a first row to an end

    def __getitem__(self, rows: slice) -> Any:
        return self.read(*rows.indices(self.shape[0])[:2])


def part(column: Any, first: int, count: int) -> Any:
    if isinstance(column, Unreadable) or not column.shape:
        return column
    count = max(0, min(count, column.shape[0] - first))
    return Lazy((count, *column.shape[1:]), column.dtype, lambda start, stop: column[first + start : first + stop])


def ring(columns: Arrays, first: int, size: int, oldest: int) -> Arrays:
    """The `size` rows from `first` on, beginning with the one at `oldest` among them."""

    def turned(column: Any) -> Any:
        older, newer = part(column, first + oldest, size - oldest), part(column, first, oldest)
        if not isinstance(older, Lazy):
            return older

        def read(start: int, stop: int) -> NDArray[Any]:
            turn = older.shape[0]
            return np.concatenate([older[start:stop], newer[max(start - turn, 0) : max(stop - turn, 0)]])

        return Lazy((older.shape[0] + newer.shape[0], *older.shape[1:]), older.dtype, read)

    return {name: turned(column) for name, column in columns.items()}


def item(column: Any, index: int) -> Any:
    """Of `[episode, time, ...]`, one episode's rows."""
    if isinstance(column, Unreadable) or len(column.shape) < 2:
        return Unreadable(column.reason if isinstance(column, Unreadable) else "it does not have a row per step")
    if hasattr(column, "flattened"):  # it can only be read front to back
        return part(column.flattened, index * column.shape[1], column.shape[1])
    return Lazy(column.shape[1:], column.dtype, lambda start, stop: column[index, start:stop])


def end_flags(rows: int, terminated: bool) -> Arrays:
    """The flags of one whole episode: its last row is terminated, or else truncated."""
    return {TERMINATED: _at_last_row(rows, terminated), TRUNCATED: _at_last_row(rows, not terminated)}


def _at_last_row(rows: int, value: bool) -> Lazy:
    return Lazy((rows,), np.dtype(bool), lambda start, stop: (np.arange(start, stop) == rows - 1) & value)
