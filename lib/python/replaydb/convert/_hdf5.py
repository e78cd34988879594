"""Opens HDF5 files, and finds the reader for each. Nothing is read from any other file that an HDF5 file links to."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaydb.convert import _layouts
from replaydb.convert._columns import Unreadable
from replaydb.convert._container import Container
from replaydb.convert._job import Block, Job, import_optional, reading
from replaydb.convert._readers import (
    aloha,
    arrays,
    d3rlpy,
    diffusion_policy,
    old_minari,
    robomimic,
    tensordict,
    tianshou,
)

_READERS = (robomimic, old_minari, d3rlpy, tianshou, tensordict, diffusion_policy, aloha, arrays)
_EXTERNAL = Unreadable(
    "its values lie in another file, which an import does not follow; copy them into this one", is_refused=True
)


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    h5py = import_optional("h5py")
    for path in paths:
        job.origin = str(path)
        with reading("HDF5 file"):
            file = h5py.File(path, "r")
        with file:
            yield from _layouts.steps_of_file(Container(_Group(file, job), job), _READERS, "HDF5 file", job)


class _Group:
    def __init__(self, group: Any, job: Job) -> None:
        self._group, self._job, self._h5py = group, job, import_optional("h5py")
        self.attrs = group.attrs

    def keys(self) -> Any:
        return self._group.keys()

    def get(self, key: str) -> Any:
        if (link := self._group.get(key, getlink=True)) is None:
            return None
        if isinstance(link, self._h5py.ExternalLink):
            return _EXTERNAL
        if isinstance(link, self._h5py.SoftLink) and self._group.get(key) is None:
            return Unreadable("it is a link to nothing")
        item = self._group[key]
        if item.id.fileno != self._group.id.fileno:  # A soft link may lead through an external link.
            return _EXTERNAL
        if isinstance(item, self._h5py.Group):
            return _Group(item, self._job)
        if not isinstance(item, self._h5py.Dataset) or item.shape is None:
            return Unreadable("it holds no values")
        if item.external or (item.is_virtual and any(source.file_name != "." for source in item.virtual_sources())):
            return _EXTERNAL
        if item.chunks and math.prod(item.chunks) * item.dtype.itemsize > self._job.memory and item.compression:
            return Unreadable("one of its chunks is larger than --memory; raise that", is_refused=True)
        return item
