"""OGBench's datasets. They have no rewards, and `terminals` marks the row with a trajectory's final observation."""

from __future__ import annotations

from collections.abc import Iterator

from replaydb.convert._archive import Archive
from replaydb.convert._job import Job
from replaydb.convert._names import TRUNCATED, Arrays

NAME = "OGBench"

_ALWAYS = {"observations", "actions", "terminals"}


def recognises(file: Archive) -> bool:
    shapes = [getattr(column, "shape", ()) for column in file.columns.values()]
    has_keys = _ALWAYS <= file.keys <= _ALWAYS | {"qpos", "qvel", "button_states"}
    return has_keys and len({shape[:1] for shape in shapes}) == 1 and min(map(len, shapes)) == 1


def recordings(file: Archive, job: Job) -> Iterator[Arrays]:
    yield {TRUNCATED if name == ("terminals",) else name: column for name, column in file.columns.items()}
