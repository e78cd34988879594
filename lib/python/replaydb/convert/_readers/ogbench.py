"""Reads OGBench's datasets.

They have no rewards, and `terminals` marks the row with a trajectory's final observation.
"""

from __future__ import annotations

from collections.abc import Iterator

from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._names import TRUNCATED
from replaydb.convert._table import Table

NAME = "OGBench"

_ALWAYS = {"observations", "actions", "terminals"}


def recognises(file: Container) -> bool:
    shapes = [getattr(file.find(key), "shape", ()) for key in file.members()]
    has_keys = _ALWAYS <= {*file.members()} <= _ALWAYS | {"qpos", "qvel", "button_states"}
    return has_keys and len({shape[:1] for shape in shapes}) == 1 and min(map(len, shapes)) == 1


def tables(file: Container, job: Job) -> Iterator[Table]:
    columns = {TRUNCATED if name == ("terminals",) else name: column for name, column in file.take().items()}
    yield Table(job.origin, columns, is_known=True)
