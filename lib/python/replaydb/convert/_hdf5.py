"""Opens HDF5 files, and finds the reader for each."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _layouts
from replaydb.convert._groups import datasets
from replaydb.convert._job import Block, Job, each_read, load, reading
from replaydb.convert._names import Arrays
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
            if reader is not None:
                yield from _layouts.known_steps(reader, file, job)
                continue
            for table in each_read(_general(file, path, job), "HDF5 file"):
                yield from _layouts.steps([table], job)


def _general(file: Any, path: Path, job: Job) -> Iterator[Table]:
    skipped = [key for key in _NOT_STEPS if hasattr(file.get(key), "keys")]
    for key in skipped:
        job.note(f"left out {key!r}: it does not hold steps")
    whole = {key: value for key, value in file.attrs.items() if isinstance(value, numbers.Integral)}
    counts: Arrays = {(key,): np.asarray(value) for key, value in whole.items()}
    keys = [key for key in file if key not in skipped]
    numbered = [re.fullmatch(r"(\D*)([0-9]+)", key) for key in keys if hasattr(file[key], "keys")]
    if len(keys) == len(numbered) and all(numbered) and len({match[1] for match in numbered if match}) == 1:
        groups = sorted(keys, key=lambda key: int(re.sub(r"\D", "", key)))  # each is a recording of its own
        yield from (Table(f"{path}, {key}", datasets(file[key])) for key in groups)
    else:
        yield Table(str(path), datasets({key: file[key] for key in keys}), path.stat().st_size, attributes=counts)
