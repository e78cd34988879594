"""Reads what `dumps` writes for a TorchRL buffer with a tensor storage: a file for each entry of the whole ring."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _layouts
from replaydb.convert._columns import Lazy, Unreadable, ring, subarray
from replaydb.convert._job import Block, Job, reading
from replaydb.convert._names import Arrays, Name
from replaydb.convert._readers.tensordict import as_steps, table
from replaydb.errors import CorruptError, FormatError

_READ = {"storage", "writer", "buffer_metadata.json"}


def recognises(folder: Path) -> bool:
    return (folder / "buffer_metadata.json").is_file() and (folder / "storage").is_dir()


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    job.found_layout("TorchRL")
    for folder in paths:
        job.origin = str(folder)
        with reading("dump"):
            tables = [table(columns, job) for columns in _recordings(folder, job)]
        others = {path.name for path in folder.iterdir() if not path.is_dir() or any(path.iterdir())}
        job.leave_out([(name,) for name in sorted(others - _READ)], "it is not part of the steps")
        for recording in tables:
            yield from _layouts.steps([recording], job)


def _recordings(folder: Path, job: Job) -> Iterator[Arrays]:
    storage = folder / "storage"
    if not (storage / "next/meta.json").is_file() or not (folder / "writer/metadata.json").is_file():
        raise FormatError(
            "expected a dump of TensorDicts with a `next` entry, by a round-robin writer and the default checkpointer; "
            "load it in TorchRL, and extend a buffer that has a replaydb.torchrl.Storage from it"
        )
    entries = dict(_entries(storage, ()))
    if entries.pop(("index",), None) is not None:
        job.leave_out([("index",)], "it only has each step's place in the buffer")
    columns = as_steps(entries, job)
    rows, *others = _json(storage / "meta.json")["shape"]
    size, writer = _json(storage / "storage_metadata.json")["len"], _json(folder / "writer/metadata.json")
    job.buffer_capacities.append(rows * math.prod(others))
    filled = min(rows, writer.get("write_count", 0)) if others else size
    if len(others) > 1 or size not in (filled, filled * math.prod(others)) or filled > rows:
        raise FormatError(f"cannot tell which of its {[rows, *others]} slots hold its {size} steps")
    oldest = writer["cursor"] % rows if filled == rows else 0
    if not others:
        yield ring(columns, 0, filled, oldest)
    elif size == filled:  # Each item is a trajectory.
        for index in range(filled):
            yield {name: subarray(column, (oldest + index) % rows) for name, column in columns.items()}
    else:
        for env in range(others[0]):
            yield ring({name: _of_env(column, env) for name, column in columns.items()}, 0, filled, oldest)


def _entries(folder: Path, root: Name) -> Iterator[tuple[Name, Any]]:
    for key, entry in _json(folder / "meta.json").items():
        if not isinstance(entry, dict):
            continue
        if Path(key).name != key or key == "..":
            raise FormatError(f"cannot read the entry {key!r}, which is not a file name")
        if entry.get("type") == "TensorDict":
            yield from _entries(folder / key, (*root, key))
        elif entry.get("is_nested") or (dtype := entry.get("dtype", "").removeprefix("torch.")) not in np.sctypeDict:
            yield (*root, key), Unreadable("it is not a dense tensor of a type that NumPy has")
        else:
            yield (*root, key), _Mapped(folder / f"{key}.memmap", tuple(entry["shape"]), np.dtype(dtype))


class _Mapped:
    """Maps its file for one read at a time, so that no page of it stays resident."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype, self._path = shape, dtype, path
        if (found := path.stat().st_size) != (wanted := math.prod(shape) * dtype.itemsize):
            raise CorruptError(f"{path} should have {wanted:,} bytes, but has {found:,}")

    def __getitem__(self, index: Any) -> Any:
        return np.array(np.memmap(self._path, self.dtype, "r", shape=self.shape)[index])


def _of_env(column: Any, env: int) -> Any:
    if isinstance(column, Unreadable):
        return column
    return Lazy((column.shape[0], *column.shape[2:]), column.dtype, lambda start, stop: column[start:stop, env])


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())
