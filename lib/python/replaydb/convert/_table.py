"""Named arrays with a row per step, read a block at a time."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _names as names
from replaydb.convert._job import BLOCK_BYTES, Job, reading
from replaydb.convert._names import ACTION, DISCOUNT, FLAGS, NEXT_OBS, OBS, REWARD, STEP_TYPE, Arrays, Name, show
from replaydb.errors import SchemaError

_SCALARS = (REWARD, DISCOUNT, STEP_TYPE, *FLAGS)


@dataclass
class Table:
    """Columns have `shape` and `dtype`, and are sliced front to back with at most one row of overlap."""

    origin: str
    columns: Arrays
    weight: float  # its part of the progress bar
    rows: int | None = None  # where the arrays are longer than their contents
    dreamer_chunk: bool = False


@dataclass
class Unreadable:
    """Stands in for a column."""

    reason: str


def blocks(table: Table, job: Job) -> Iterator[Arrays]:
    """A column with one row more than the actions is given as `X` and `next_X`."""
    job.origin = table.origin
    columns = job.naming.edit(table.columns)
    job.naming.check_all_used(table.columns)
    if job.layout != "unchanged":
        columns = names.standardise(columns)
        names.require(columns, ACTION)
    rows = _count_rows(columns)
    columns = {name: column for name, column in columns.items() if _is_usable(name, columns, rows, job)}
    wanted = rows if table.rows is None else table.rows
    if wanted > rows:
        raise SchemaError(f"its name promises {wanted} rows, but it has {rows}")
    row_bytes = sum(math.prod(column.shape[1:]) * column.dtype.itemsize for column in columns.values())
    size = max(1, BLOCK_BYTES // max(1, row_bytes))
    for start in range(0, wanted, size):
        count = min(size, wanted - start)
        block: Arrays = {}
        for name, column in columns.items():
            longer = column.shape[0] > rows
            with reading("file"):
                values = np.asarray(column[start : start + count + longer])
            values = _encode_text(values) if _is_text(column) else values
            block[name] = values[:count] if job.layout == "unchanged" else _tidy(name, values[:count], start)
            if longer:
                block[names.successor(name)] = values[1:]
        yield block
        job.progress.advance(table.weight * count / wanted)


def _count_rows(columns: Arrays) -> int:
    """Those of the actions, or else the most common count."""
    counts = {name: int(column.shape[0]) for name, column in columns.items() if getattr(column, "shape", None)}
    of_actions = [count for name, count in counts.items() if names.under(name, ACTION)]
    return statistics.mode(of_actions or counts.values() or [0])


def _is_usable(name: Name, columns: Arrays, rows: int, job: Job) -> bool:
    column = columns[name]
    may_be_longer = name[:1] not in (ACTION, NEXT_OBS, *_SCALARS) and names.successor(name) not in columns
    if isinstance(column, Unreadable):
        problem = column.reason
    elif column.dtype.kind not in "biufc" and not _is_text(column):
        problem = f"it holds {column.dtype}, not numbers or text"
    elif name[:1] in _SCALARS and _is_text(column):
        problem = "it holds text, not numbers"
    elif not column.shape or not rows <= column.shape[0] <= rows + may_be_longer:
        problem = "it does not have a row per step"
        if name[:1] in (OBS, NEXT_OBS, ACTION, *_SCALARS):
            problem = f"its shape is {column.shape}, but there are {rows} actions"
    else:
        return True
    if name[:1] in (OBS, NEXT_OBS, ACTION, *_SCALARS):
        raise SchemaError(f"cannot read {show(name)!r}: {problem}")
    job.note(f"left out {show(name)!r}: {problem}")
    return False


def _is_text(column: Any) -> bool:
    # h5py marks its strings of any length in the dtype's metadata.
    return column.dtype.kind in "US" or (column.dtype.metadata or {}).get("vlen") in (str, bytes)


def _encode_text(values: NDArray[Any]) -> NDArray[Any]:
    """An array of objects, each the UTF-8 bytes of a row."""
    encoded = np.empty(len(values), object)
    for row, text in enumerate(values):
        lines = [line.encode() if isinstance(line, str) else bytes(line) for line in np.asarray(text, object).flat]
        encoded[row] = np.frombuffer(b"\n".join(lines), np.uint8)
    return encoded


def _tidy(name: Name, values: NDArray[Any], first_row: int) -> NDArray[Any]:
    if name in _SCALARS and values.shape[1:] == (1,):
        values = values[:, 0]
    if name[:1] not in FLAGS:
        return values
    if len(name) > 1 or values.ndim > 1:
        raise SchemaError(f"{show(name)!r} must be one flag per step; --layout unchanged stores the rows as they are")
    if len(wrong := np.flatnonzero((values != 0) & (values != 1))):
        raise SchemaError(f"{show(name)!r} must be 0 or 1, but row {first_row + wrong[0]} holds {values[wrong[0]]}")
    return values.astype(bool)
