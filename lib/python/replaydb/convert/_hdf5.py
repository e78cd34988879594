"""Reads HDF5 files with an array per field, as D4RL's are."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaydb.convert import _layouts
from replaydb.convert._job import Block, Job, load, reading
from replaydb.convert._names import Arrays, Name
from replaydb.convert._table import Table

# D4RL keeps the policy's weights in the first, and second views of the same steps in the other.
_NOT_STEPS = (("metadata",), ("virtual",))
_MAX_DEPTH = 16


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    h5py = load("h5py")
    for path in paths:
        job.origin = str(path)
        with reading("HDF5 file"):
            file = h5py.File(path, "r")
        with file:
            with reading("HDF5 file"):
                columns = _datasets(file, (), job)
            yield from _layouts.steps([Table(str(path), columns, path.stat().st_size)], job)


def _datasets(group: Any, root: Name, job: Job) -> Arrays:
    """Unlike h5py's own walk, it follows links, and lists a dataset under each of its names."""
    found: Arrays = {}
    for key in group:
        name, item = (*root, key), group[key]
        if name in _NOT_STEPS and hasattr(item, "keys"):
            job.note(f"left out {key!r}: it does not hold steps")
        elif hasattr(item, "shape"):
            found[name] = item
        elif hasattr(item, "keys") and len(name) < _MAX_DEPTH:
            found |= _datasets(item, name, job)
    return found
