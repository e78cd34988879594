"""Named arrays with a row per step, read a block at a time."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _ambiguity, _episode_bounds
from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable, check_size
from replaydb.convert._image_files import decoded
from replaydb.convert._job import BLOCK_BYTES, Job, reading
from replaydb.convert._names import (
    ACTION,
    DISCOUNT,
    FLAGS,
    NEXT_OBS,
    OBS,
    REWARD,
    STEP_TYPE,
    Arrays,
    Name,
    show,
)
from replaydb.errors import SchemaError

_SCALARS = (REWARD, DISCOUNT, STEP_TYPE, *FLAGS)
_ESSENTIAL = (OBS, NEXT_OBS, ACTION, *_SCALARS)
_NOT_SENSORS = re.compile(r"(.*_)?(actions?|time|timestamps?|success)(_.*)?")
_OBJECT_BYTES = 1024  # a guess at a text or a list, for a column that has no `item_bytes`


@dataclass
class Table:
    """Columns have `shape` and `dtype`, and are sliced front to back with at most one row of overlap."""

    origin: str
    columns: Arrays
    weight: float | None = None  # This is the table's share of the progress bar, by default the bytes that are read.
    rows: int | None = None  # This is set if the arrays are longer than their contents.
    dreamer_chunk: bool = False
    is_known: bool = False  # A reader has recognised the file, and a row's action follows its observation.
    is_episode: bool = False  # The source says that these rows are one whole episode.
    is_named_episode: bool = False  # Only the name of the file or group says that it is one episode.
    is_whole_file: bool = False
    is_of_episode_axis: bool = False  # The table is one item of `[episode, time]`.
    may_be_padded: bool = False
    # Every array but the actions and flags is observed, and there may be no action.
    has_bare_observations: bool = False
    channel_order: str = "rgb"  # The source's library decodes pictures in this order.
    constants: Arrays = field(default_factory=dict)  # values that hold for all the rows
    attributes: Arrays = field(default_factory=dict)  # A buffer may have saved its size or its cursor as an attribute.

    @property
    def is_of_world_model(self) -> bool:
        """The Dreamers store each part of an observation under its own name, beside their flags."""
        flags = self.columns.keys() >= {("is_first",), ("is_terminal",)}
        return not self.is_known and (self.dreamer_chunk or ("stepid",) in self.columns or flags)

    def has_episodes(self, named: Arrays, job: Job) -> bool:
        """Whether the source says where each episode starts and ends, apart from any end flags."""
        if self.is_episode or _episode_bounds.find(named, job) or any(map(names.is_episode_number, named)):
            return True
        # `rollout_0` may hold several episodes, so a name counts only where nothing else could tell.
        rows = [getattr(column, "shape", ())[:1] for name, column in named.items() if names.under(name, OBS)]
        has_marks = any(name[:1] in (*FLAGS, STEP_TYPE, NEXT_OBS) for name in named)
        return self.is_named_episode and (not has_marks or (count_rows(named, job) + 1,) in rows)


def named_columns(table: Table, job: Job) -> Arrays:
    job.origin = table.origin
    columns = job.naming.edit(table.columns)
    job.naming.edit(table.constants)  # An option that names a constant counts as used.
    if job.layout != "unchanged":
        _ambiguity.check_marks(job.naming.edit(table.attributes), None, job)
        columns = job.naming.edit_again(_standardised(table, columns, job), table.columns)
    if table.is_whole_file and job.source_count == 1:  # With several sources, a later table may have the field.
        job.naming.check_all_used(table.columns)
    for name, column in columns.items():
        if isinstance(column, Unreadable) and column.is_refused:
            raise SchemaError(f"cannot read {show(name)!r}: {column.reason}, or --drop it")
    if job.layout not in ("unchanged", "demos") and not table.has_bare_observations:
        otherwise = ". --layout demos takes observations alone, and --layout unchanged any rows"
        names.require(columns, ACTION, otherwise=otherwise)
    return columns


def _standardised(table: Table, columns: Arrays, job: Job) -> Arrays:
    standard = names.standardise(columns)
    if names.has(standard, NEXT_OBS):
        return standard
    if table.has_bare_observations or (job.layout == "demos" and not names.has(standard, OBS)):
        return _nest_sensors_under_obs(standard, columns, job)
    if not table.is_of_world_model or job.layout == "d4rl":
        return standard
    if not table.dreamer_chunk:
        unknown = {name: column for name, column in standard.items() if name in FLAGS or names.may_be_observed(name)}
        _ambiguity.check_marks(unknown, count_rows(standard, job), job)
    return _nest_dreamer_observations(standard, names.standardise(columns, but=[OBS]), job)


def _nest_dreamer_observations(standard: Arrays, unnamed: Arrays, job: Job) -> Arrays:
    observed = [name for name in unnamed if names.may_be_observed(name) and not job.naming.keeps(name)]
    is_chosen = any(new == show(OBS) for _, new in job.naming.renames)
    if names.has(standard, OBS) and (is_chosen or len({name[0] for name in observed}) == 1):
        return standard
    moved = [name for name in observed if len(name) == 1 or not names.under(name, OBS)]
    return {(*OBS, *name) if name in moved else name: column for name, column in unnamed.items()}


def _nest_sensors_under_obs(standard: Arrays, columns: Arrays, job: Job) -> Arrays:
    """Nests every per-step array without another meaning under `obs`, unless one array is named as the observation."""
    if any(names.means(name[0], OBS) and len(name) == 1 for name in columns):
        return standard
    unnamed, rows, bounds = (
        names.standardise(columns, but=[OBS]),
        count_rows(standard, job),
        _episode_bounds.find(columns, job),
    )

    def is_sensor(name: Name) -> bool:
        is_other = (
            name[:1] in (*_ESSENTIAL, *bounds) or names.is_episode_number(name) or _NOT_SENSORS.fullmatch(name[0])
        )
        return not is_other and getattr(unnamed[name], "shape", ())[:1] == (rows,) and not job.naming.keeps(name)

    return {(*OBS, *name) if is_sensor(name) else name: column for name, column in unnamed.items()}


def blocks(table: Table, columns: Arrays, job: Job) -> Iterator[Arrays]:
    """Reads the columns in blocks. A column with one more row than the actions is given as `X` and `next_X`."""
    rows = count_rows(columns, job)
    if job.layout != "unchanged":
        if not table.is_known and not table.is_of_world_model:
            _ambiguity.check(columns, rows, table.has_episodes(columns, job), job)
        if bounds := _episode_bounds.find(columns, job):
            columns = _episode_bounds.apply(columns, bounds, rows, job)
    columns = _usable(columns, rows, job.channel_order or table.channel_order, job)
    wanted = rows if table.rows is None else table.rows
    if wanted > rows:
        raise SchemaError(f"its name promises {wanted} rows, but it has {rows}")
    row_bytes = sum(map(_row_bytes, columns.values()))
    size = max(1, BLOCK_BYTES // max(1, row_bytes))
    for start in range(0, wanted, size):
        count = min(size, wanted - start)
        block: Arrays = {}
        for name, column in columns.items():
            longer = column.shape[0] > rows
            with reading("file"):
                values = np.asarray(column[start : start + count + longer])
            values = _as_text(name, values, job) if _is_text(column) else values
            block[name] = (
                values[:count] if job.layout == "unchanged" else _normalise_scalars(name, values[:count], start)
            )
            if longer:
                block[names.successor(name)] = values[1:]
        yield block
        job.progress.advance(count * (row_bytes if table.weight is None else table.weight / wanted))


def count_rows(columns: Arrays, job: Job) -> int:
    """The number of rows of the actions, or else the most common number of rows."""
    bounds = _episode_bounds.find(columns, job)
    shapes = {name: getattr(column, "shape", None) for name, column in columns.items() if name not in bounds}
    counts = {name: int(shape[0]) for name, shape in shapes.items() if shape}
    of_actions = [count for name, count in counts.items() if names.under(name, ACTION)]
    return max(statistics.multimode(of_actions or counts.values() or [0]))


def _row_bytes(column: Any) -> int:
    item_bytes = column.dtype.itemsize if column.dtype.kind != "O" else getattr(column, "item_bytes", _OBJECT_BYTES)
    return int(math.prod(column.shape[1:]) * item_bytes)


def _usable(columns: Arrays, rows: int, channel_order: str, job: Job) -> Arrays:
    usable = {}
    for name, column in columns.items():
        if (problem := _problem_of_shape(name, columns, rows)) is None:
            check_size(name, _row_bytes(column), job)
            with reading("file"):
                column = decoded(name, column, channel_order, job)
            problem = _problem_of_type(name, column, job)
        if problem is None:
            usable[name] = column
        elif name[:1] in _ESSENTIAL:
            raise SchemaError(f"cannot read {show(name)!r}: {problem}; --drop leaves it out")
        else:
            job.leave_out([name], problem)
    return usable


def _problem_of_shape(name: Name, columns: Arrays, rows: int) -> str | None:
    column = columns[name]
    may_be_longer = name[:1] not in (ACTION, NEXT_OBS, *_SCALARS) and names.successor(name) not in columns
    if isinstance(column, Unreadable):
        return column.reason
    if column.shape and rows <= column.shape[0] <= rows + may_be_longer:
        return None
    if name[:1] in _ESSENTIAL:
        return f"its shape is {column.shape}, but there are {rows} actions"
    return "it does not have a row per step"


def _problem_of_type(name: Name, column: Any, job: Job) -> str | None:
    is_number = column.dtype.kind in "biufc"
    if not is_number and not _is_text(column) and not _has_arrays(column):
        return f"it holds {column.dtype}, not numbers or text"
    if name[:1] in _SCALARS and not is_number and (_is_text(column) or job.layout != "unchanged"):
        return "it holds text, not numbers" if _is_text(column) else "some of its values are missing"
    return None


def _is_text(column: Any) -> bool:
    # h5py marks its strings of any length in the dtype's metadata.
    return column.dtype.kind in "US" or (column.dtype.metadata or {}).get("vlen") in (str, bytes)


def _has_arrays(column: Any) -> bool:
    """Whether each row is a separate array, or None."""
    return isinstance((column.dtype.metadata or {}).get("vlen"), np.dtype) and len(column.shape) == 1


def _as_text(name: Name, values: NDArray[Any], job: Job) -> NDArray[Any]:
    """An array of objects: a `str` for each row, or None if it has none."""

    def text(item: Any) -> Any:
        return item.decode() if isinstance(item, bytes) else item

    try:
        if values.ndim == 1:
            return np.array([text(item) for item in values.tolist()], object)
        if math.prod(values.shape[1:]) > 1:
            job.note(f"the texts in a row of {show(name)!r} became the lines of one text")
        return np.array(["\n".join(map(text, row.reshape(-1).tolist())) for row in values], object)
    except UnicodeDecodeError:
        raise SchemaError(f"{show(name)!r} holds bytes that are not UTF-8 text; --drop leaves it out") from None


def _normalise_scalars(name: Name, values: NDArray[Any], first_row: int) -> NDArray[Any]:
    if name in _SCALARS and values.shape[1:] == (1,):
        values = values[:, 0]
    if name[:1] not in FLAGS:
        return values
    if len(name) > 1 or values.ndim > 1:
        raise SchemaError(f"{show(name)!r} must be one flag per step; --layout unchanged stores the rows as they are")
    if len(wrong := np.flatnonzero((values != 0) & (values != 1))):
        raise SchemaError(f"{show(name)!r} must be 0 or 1, but row {first_row + wrong[0]} holds {values[wrong[0]]}")
    return values.astype(bool)
