"""Named arrays with a row per step, read a block at a time."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _doubts
from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable
from replaydb.convert._job import BLOCK_BYTES, Job, reading
from replaydb.convert._names import ACTION, DISCOUNT, FLAGS, NEXT_OBS, OBS, REWARD, STEP_TYPE, Arrays, Name, show
from replaydb.errors import SchemaError

_SCALARS = (REWARD, DISCOUNT, STEP_TYPE, *FLAGS)


@dataclass
class Table:
    """Columns have `shape` and `dtype`, and are sliced front to back with at most one row of overlap."""

    origin: str
    columns: Arrays
    weight: float | None = None  # its part of the progress bar; by default the bytes that are read
    rows: int | None = None  # where the arrays are longer than their contents
    dreamer_chunk: bool = False
    is_known: bool = False  # a reader has recognised the file, and the rows line up as D4RL's do
    attributes: Arrays = field(default_factory=dict)  # a buffer may have saved its size or its cursor as one

    @property
    def is_of_world_model(self) -> bool:
        """The Dreamers store each part of an observation under its own name, beside their flags."""
        flags = self.columns.keys() >= {("is_first",), ("is_terminal",)}
        return not self.is_known and (self.dreamer_chunk or ("stepid",) in self.columns or flags)


def named_columns(table: Table, job: Job) -> Arrays:
    job.origin = table.origin
    columns = job.naming.edit(table.columns)
    if job.layout != "unchanged":
        _doubts.check_marks(job.naming.edit(table.attributes), None, job)
    if not table.is_known:  # or else a later episode may have the field
        job.naming.check_all_used(table.columns)
    if job.layout == "unchanged":
        return columns
    standard = names.standardise(columns)
    if table.is_of_world_model and job.layout != "d4rl" and not names.has(standard, NEXT_OBS):
        if not table.dreamer_chunk:
            unknown = {
                name: column for name, column in standard.items() if name in FLAGS or names.may_be_observed(name)
            }
            _doubts.check_marks(unknown, _count_rows(standard), job)
        standard = _with_all_observed(standard, names.standardise(columns, but=[OBS]), job)
    names.require(standard, ACTION)
    return standard


def _with_all_observed(standard: Arrays, unnamed: Arrays, job: Job) -> Arrays:
    observed = [name for name in unnamed if names.may_be_observed(name) and not job.naming.keeps(name)]
    is_chosen = any(new == show(OBS) for _, new in job.naming.renames)
    if names.has(standard, OBS) and (is_chosen or len({name[0] for name in observed}) == 1):
        return standard
    moved = [name for name in observed if len(name) == 1 or not names.under(name, OBS)]
    return {(*OBS, *name) if name in moved else name: column for name, column in unnamed.items()}


def blocks(table: Table, job: Job) -> Iterator[Arrays]:
    """A column with one row more than the actions is given as `X` and `next_X`."""
    columns = named_columns(table, job)
    rows = _count_rows(columns)
    if not table.is_known and not table.is_of_world_model and job.layout != "unchanged":
        _doubts.check(columns, rows, job)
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
            values = _as_text(name, values) if _is_text(column) else values
            block[name] = values[:count] if job.layout == "unchanged" else _tidy(name, values[:count], start)
            if longer:
                block[names.successor(name)] = values[1:]
        yield block
        job.progress.advance(count * (row_bytes if table.weight is None else table.weight / wanted))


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


def _as_text(name: Name, values: NDArray[Any]) -> NDArray[Any]:
    """An array of objects, a `str` for each row. Several texts in a row become lines."""
    try:
        rows = (
            [line if isinstance(line, str) else bytes(line).decode() for line in np.asarray(row, object).flat]
            for row in values
        )
        return np.array(["\n".join(lines) for lines in rows], object)
    except UnicodeDecodeError:
        raise SchemaError(f"{show(name)!r} holds bytes that are no UTF-8 text; --drop leaves it out") from None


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
