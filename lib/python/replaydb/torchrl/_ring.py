"""A store seen as TorchRL's ring, in which a step keeps its slot while its position in the store falls."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb._arguments import to_numpy
from replaydb._names import split_name
from replaydb._store import Store
from replaydb.errors import SchemaError
from replaydb.torchrl._keys import LANE

Slots = NDArray[np.int64]

# Samplers read a whole column of flags or trajectory ids for every batch, so those stay in RAM.
_CACHED_STEP_BYTES = 8


class Ring:
    """Slots are flat: with several envs, `time * envs + env`. `head` is the slot that is written next."""

    def __init__(self, store: Store, capacity: int) -> None:
        self.store = store
        self.capacity = capacity
        self._names: dict[str, tuple[str, ...]] = {}
        self._envs: int | None = None
        self._columns: dict[str, NDArray[Any]] = {}

    @property
    def names(self) -> Mapping[str, tuple[str, ...]]:
        """Each field's name, and its parts."""
        if not self._names:
            self._names = {name: split_name(name) for name in self.store.fields if name != LANE}
        return self._names

    def envs(self) -> int | None:
        """How many envs wrote side by side, if any step is stored."""
        if self._envs is None and len(self.store):
            env, envs = self.store.read(-1, fields=LANE)[LANE].tolist() if LANE in self.store.fields else (0, 1)
            if env != envs - 1 or len(self.store) % envs:
                raise SchemaError(
                    f"{self.store.path}: expected whole rows of {envs} envs, but a crash or a prune has cut one; "
                    "restore a checkpoint of the store, or open it with ndim=1"
                )
            self._envs = envs
        return self._envs

    def forget(self) -> None:
        """For when the store has changed in any way but `append`."""
        self._envs = None
        self._columns = {}

    def read(self, slots: Slots, head: int, names: list[str] | None = None) -> dict[str, NDArray[Any]]:
        oldest = head if len(self.store) == self.capacity else 0
        batch = self.store.read((slots - oldest) % self.capacity, fields=names)
        return {name: _find(batch, self.names[name]) for name in names or self.names}

    def column(self, name: str, slots: Slots, head: int) -> NDArray[Any]:
        if name not in self._columns:
            field = self.store.fields[name]
            shape: Any = field.shape
            if None in shape or math.prod(shape) * field.dtype.itemsize > _CACHED_STEP_BYTES or field.store_as:
                return self.read(slots, head, [name])[name]
            stored = self.read(np.arange(len(self.store)), head, [name])[name]
            self._columns[name] = np.empty((self.capacity, *shape), field.dtype)
            self._columns[name][: len(stored)] = stored
        return self._columns[name].take(slots, axis=0)

    def append(self, leaves: dict[str, NDArray[Any]], head: int, envs: int | None) -> None:
        """The leaves have a row for each slot from `head` on."""
        if self.names and (extra := sorted(leaves.keys() - self.names.keys())):
            warnings.warn(
                f"{self.store.path}: {', '.join(extra)} will not be stored, because the first steps did not have them",
                stacklevel=2,
            )
        steps: dict[str, Any] = {}
        for name, leaf in leaves.items():
            if name in self.names or not self.names:
                _place(steps, split_name(name), leaf)
        if not steps:
            raise SchemaError(f"{self.store.path}: the steps have none of the fields {', '.join(self.names)}")
        count = len(next(iter(leaves.values())))
        if envs is None:
            self.store.extend(steps)
        else:
            streams = np.arange(count, dtype=np.int32) % envs
            self.store.add_batch({**steps, LANE: np.stack([streams, np.full_like(streams, envs)], 1)}, streams=streams)
        newest = np.arange(max(0, count - self.capacity), count)
        for name, column in self._columns.items():
            column[(head + newest) % self.capacity] = leaves[name][newest]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_columns": {}}


def _find(tree: Any, parts: tuple[str, ...]) -> Any:
    for part in parts:
        tree = tree[part]
    return tree


def _place(tree: dict[str, Any], parts: tuple[str, ...], leaf: Any) -> None:
    for part in parts[:-1]:
        tree = tree.setdefault(part, {})
    tree[parts[-1]] = leaf


def select(index: tuple[Any, ...], shape: tuple[int, ...]) -> Slots:
    """Indexes a grid of slot numbers, [time] or [time, env], without building it."""
    if len(index) > len(shape):
        raise IndexError(f"expected at most {len(shape)} indices, got {len(index)}")
    index = (*index, *[slice(None)] * (len(shape) - len(index)))
    times, *envs = (_along_axis(part, size) for part, size in zip(index, shape, strict=True))
    if not envs:
        return times
    if any(isinstance(part, slice) for part in index):
        times = times.reshape(times.shape + (1,) * envs[0].ndim)
    return np.asarray(times * shape[1] + envs[0])


def _along_axis(part: Any, size: int) -> Slots:
    if isinstance(part, slice):
        return np.arange(*part.indices(size))
    chosen = to_numpy(part)
    if chosen.dtype == bool and chosen.shape == (size,):
        return np.flatnonzero(chosen)
    if chosen.size and (chosen.dtype.kind not in "iu" or chosen.min() < -size or chosen.max() >= size):
        raise IndexError(f"expected whole numbers from {-size} to {size - 1}, a slice or a mask, got {part!r}")
    return np.asarray(chosen.astype(np.int64) % size)
