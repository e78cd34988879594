"""Opens Zarr folders and zips through the zarr package, and finds the reader for each."""

from __future__ import annotations

import contextlib
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from replaydb.convert import _layouts
from replaydb.convert._columns import Unreadable
from replaydb.convert._container import Container, Group
from replaydb.convert._job import BLOCK_BYTES, Block, Job, import_optional, reading
from replaydb.convert._names import Name, show
from replaydb.convert._readers import arrays, diffusion_policy
from replaydb.errors import FormatError

_GROUP_FILES = (".zgroup", "zarr.json")
_NODE_FILES = (*_GROUP_FILES, ".zarray")
_MAX_HELD_BYTES = 8 * BLOCK_BYTES


def recognises(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _GROUP_FILES)


def is_among(members: list[str]) -> bool:
    return any(PurePosixPath(member).name in _GROUP_FILES for member in members)


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    storage = import_optional("zarr.storage")
    for path in paths:
        job.origin = str(path)
        with contextlib.ExitStack() as stack:
            with reading("Zarr file"):
                if path.is_dir():
                    root = _tree(str(path), _files_of_nodes(path), lambda name: (path / name).read_bytes(), job)  # noqa: B023
                else:
                    archive = stack.enter_context(zipfile.ZipFile(path))
                    store = stack.enter_context(storage.ZipStore(path, mode="r"))
                    root = _tree(store, archive.namelist(), archive.read, job)
            yield from _layouts.steps_of_file(Container(root, job), (diffusion_policy, arrays), "Zarr file", job)


def _files_of_nodes(folder: Path) -> Iterator[str]:
    """The files in the folder, except the chunks."""
    for parent, folders, files in os.walk(folder):
        if ".zarray" in files or ("zarr.json" in files and "c" in folders + files):
            folders[:], files = [], [name for name in files if name in _NODE_FILES]
        # A linked folder is listed as a file, so that a note reports it as left out.
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in files + links)


def _tree(store: Any, files: Any, read_file: Callable[[str], bytes], job: Job) -> Group:
    """Builds the tree of groups. zarr's own listing stops at an array that it cannot open, and skips stray files."""
    paths = sorted(tuple(name.split("/")) for name in files if not name.endswith("/") and "__MACOSX" not in name)
    nodes = {path[:-1]: json.loads(read_file("/".join(path))) for path in paths if path[-1] in _NODE_FILES}
    top = min(nodes, key=len)  # A zip may contain the folder itself.
    if others := [path for path in nodes if path[: len(top)] != top]:
        raise FormatError(f"it holds {show(top)!r} and {show(others[0])!r}; unpack it, and name the ones to import")
    root, array_paths = Group(), {path for path, described in nodes.items() if "shape" in described}
    for path, described in nodes.items():
        name = path[len(top) :]
        if path in array_paths:
            root.subgroup(name[:-1])[name[-1]] = _array(store, path, name, described, job)
        else:
            root.subgroup(name).attrs = dict(
                import_optional("zarr").open_group(store, path="/".join(path), mode="r").attrs
            )
    known = [path for path in paths if not path[-1].startswith(".") and path[-1] != "zarr.json"]
    strays = [path for path in known if not any(path[:depth] in array_paths for depth in range(len(path)))]
    job.leave_out(strays, "it is not a Zarr array")
    return root


def _array(store: Any, path: Name, name: Name, described: dict[str, Any], job: Job) -> Any:
    codecs = json.dumps([described.get(key) for key in ("compressor", "filters", "codecs")])
    if "pickle" in codecs:  # Reading a pickle could run any code.
        return Unreadable("it holds pickled objects; save it as an array of numbers")
    if "imagecodecs_" in codecs:
        import_optional("imagecodecs.numcodecs").register_codecs(verbose=False)
    try:
        array = import_optional("zarr").open_array(store, path="/".join(path), mode="r")
    except (ValueError, TypeError, KeyError) as error:
        return Unreadable(f"zarr cannot open it ({error})", is_refused=True)
    if math.prod(array.chunks) * array.dtype.itemsize > job.memory:
        return Unreadable("one of its chunks is larger than --memory; raise that", is_refused=True)
    if absent := array.nchunks - array.nchunks_initialized:
        job.note(
            f"{absent:,} of the {array.nchunks:,} chunks of {show(name)!r} have no file, and are read as "
            f"{array.fill_value}; zarr saves space that way, but an incomplete download looks the same"
        )
    return _Chunked(array)


class _Chunked:
    """Keeps the chunks that were read last, since zarr would unpack them again for each block of rows."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.attrs = array, array.shape, dict(array.attrs)
        self.dtype = np.dtype(str) if array.dtype.kind in "TO" else array.dtype
        self._first, self._held = 0, np.empty(0)

    def __getitem__(self, index: Any) -> Any:
        row_bytes = max(1, math.prod(self.shape[1:]) * self._array.dtype.itemsize)
        if isinstance(index, tuple) and index and row_bytes <= _MAX_HELD_BYTES:  # a part of one episode
            return self[index[0] : index[0] + 1][(0, *index[1:])]
        if not isinstance(index, slice):
            return self._array[index]
        start, stop, _ = index.indices(self.shape[0])
        if not self._first <= start <= stop <= self._first + len(self._held) or not len(self._held):
            rows = self._array.chunks[0]
            end = min(-(-stop // rows) * rows, start + _MAX_HELD_BYTES // row_bytes)
            self._first, self._held = start, self._array[start : max(end, stop)]
        return self._held[start - self._first : stop - self._first]
