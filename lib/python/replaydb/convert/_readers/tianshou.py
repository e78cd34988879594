"""What `save_hdf5` writes in Tianshou: the whole ring, or one for each env, with its cursors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from replaydb.convert._columns import Unreadable, ring
from replaydb.convert._groups import datasets
from replaydb.convert._job import Job
from replaydb.convert._names import Arrays
from replaydb.errors import CorruptError

NAME = "Tianshou"


def recognises(file: Any) -> bool:
    return "_meta" in file and "last_index" in file and file.attrs.keys() >= {"maxsize", "_size"}


def recordings(file: Any, job: Job) -> Iterator[Arrays]:
    job.naming.accept_prefix("_meta")
    columns = {name: _unless_pickled(column) for name, column in datasets(file["_meta"]).items()}
    capacity = int(file.attrs["maxsize"])
    job.buffer_capacities.append(capacity)
    if file.attrs.get("stack_num", 1) > 1:
        job.note("observations are single frames, as stored; `offsets` stacks them when sampling")
    for first, end, size, cursor in _rings(file, capacity):
        if size and not first <= cursor <= first + size <= min(end, len(file["_meta/act"])):
            raise CorruptError(f"a ring of {end - first} rows cannot hold {size} steps, and go on at {cursor - first}")
        if size:
            yield ring(columns, first, size, (cursor - first) % size)


def _rings(file: Any, capacity: int) -> Iterable[tuple[int, int, int, int]]:
    """Of each: its first row, its end, its steps, and the row that is written next."""
    if "_offset" not in file:
        cursor = file.attrs["_insertion_idx" if "_insertion_idx" in file.attrs else "_index"]
        return [(0, capacity, int(file.attrs["_size"]), int(cursor))]
    firsts, sizes, cursors = file["_offset"][()].tolist(), file["_lengths"][()].tolist(), file["last_index"][()] + 1
    return zip(firsts, [*firsts[1:], capacity], sizes, cursors.tolist(), strict=True)


def _unless_pickled(column: Any) -> Any:
    is_array = column.attrs.get("__data_type__") in ("ndarray", "Tensor")
    return column if is_array else Unreadable("it holds pickled objects")
