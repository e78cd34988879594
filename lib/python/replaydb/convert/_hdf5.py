"""Opens HDF5 files, and finds the reader for each."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _layouts
from replaydb.convert._groups import datasets
from replaydb.convert._job import Block, Job, load, reading
from replaydb.convert._readers import d3rlpy, old_minari, robomimic, tensordict, tianshou
from replaydb.convert._table import Table

_READERS = (robomimic, old_minari, d3rlpy, tianshou, tensordict)
# D4RL keeps the policy's weights in the first, and second views of the same steps in the other.
_NOT_STEPS = ("metadata", "virtual")


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    h5py = load("h5py")
    for path in paths:
        job.origin = str(path)
        with reading("HDF5 file"):
            file = h5py.File(path, "r")
        with file:
            with reading("HDF5 file"):
                reader = next((reader for reader in _READERS if reader.recognises(file)), None)
                table = None if reader else _general(file, path, job)
            yield from _layouts.steps([table], job) if table else _layouts.known_steps(reader, file, job)


def _general(file: Any, path: Path, job: Job) -> Table:
    skipped = [key for key in _NOT_STEPS if hasattr(file.get(key), "keys")]
    for key in skipped:
        job.note(f"left out {key!r}: it does not hold steps")
    columns = datasets({key: file[key] for key in file if key not in skipped})
    # A buffer may have saved its size or its cursor as one of these.
    counts = {(key,): np.asarray(value) for key, value in file.attrs.items() if isinstance(value, numbers.Integral)}
    return Table(str(path), counts | columns, path.stat().st_size)
