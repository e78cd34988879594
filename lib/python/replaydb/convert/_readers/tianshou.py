"""Reads what `save_hdf5` writes in Tianshou: the whole ring, or one for each env, with its cursors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from replaydb.convert._columns import Unreadable, ring
from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._table import Table
from replaydb.errors import CorruptError

NAME = "Tianshou"


def recognises(file: Container) -> bool:
    return {"_meta", "last_index"} <= {*file.members()} and file.find().attrs.keys() >= {"maxsize", "_size"}


def tables(file: Container, job: Job) -> Iterator[Table]:
    attributes = file.find().attrs
    file.ignore_attributes("__data_type__", *attributes)  # These attributes are the buffer's cursors and settings.
    job.naming.accept_prefix("_meta")
    columns = {name: _unless_pickled(column) for name, column in file.take("_meta").items()}
    capacity = int(attributes["maxsize"])
    job.buffer_capacities.append(capacity)
    if attributes.get("stack_num", 1) > 1:
        job.note("observations are single frames, as stored; `offsets` stacks them when sampling")
    for first, end, size, cursor in _rings(file, capacity):
        if size and not first <= cursor <= first + size <= min(end, file.find("_meta", "act").shape[0]):
            raise CorruptError(f"a ring of {end - first} rows cannot hold {size} steps, and go on at {cursor - first}")
        if size:
            yield Table(job.origin, ring(columns, first, size, (cursor - first) % size), is_known=True)


def _rings(file: Container, capacity: int) -> Iterable[tuple[int, int, int, int]]:
    """For each ring: its first row, its end, its number of steps, and the row that is written next."""
    attributes, cursors = file.find().attrs, file.value("last_index") + 1
    if file.find("_offset") is None:
        cursor = attributes["_insertion_idx" if "_insertion_idx" in attributes else "_index"]
        return [(0, capacity, int(attributes["_size"]), int(cursor))]
    firsts, sizes = file.value("_offset").tolist(), file.value("_lengths").tolist()
    return zip(firsts, [*firsts[1:], capacity], sizes, cursors.tolist(), strict=True)


def _unless_pickled(column: Any) -> Any:
    is_array = isinstance(column, Unreadable) or column.attrs.get("__data_type__") in ("ndarray", "Tensor")
    return column if is_array else Unreadable("it holds pickled objects")
