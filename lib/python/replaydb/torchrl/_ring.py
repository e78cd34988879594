"""A store seen as TorchRL's ring, in which a step keeps its slot while its position in the store falls.

Slots are flat: with several envs, `time * envs + env`. Until the ring is full, a step's slot is its position; from
then on the oldest step is at the head. The store has the last word: `follow` takes in whatever has happened to it.
A ring belongs to one process, and its storage lets one thread at a time change it.
"""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replaydb._names import split_name
from replaydb._store import Store
from replaydb.errors import SchemaError
from replaydb.torchrl._index import Slots
from replaydb.torchrl._keys import END_FLAGS, LANE, Key, to_batch_size_field, to_batch_size_key, to_key
from replaydb.torchrl._tensordicts import BatchSizes, Leaves

# Samplers read a whole column of flags or trajectory ids for every batch, so those stay in RAM.
_CACHED_STEP_BYTES = 8


class Extent(NamedTuple):
    """What is cheap to ask of a store, and differs after any change to its steps."""

    capacity: int
    size: int
    newest_id: int | None


class Change(NamedTuple):
    """The slots that hold other steps now, oldest first. Unless steps were only appended, those are all."""

    slots: Slots
    appended: bool


class Ring:
    """`head` is the slot that is written next. `added` counts the steps that the store had ever taken at `extent`."""

    head: int
    extent: Extent
    added: int
    _envs: int | None
    _columns: dict[str, NDArray[Any]]
    _update_marks: dict[str, int]  # of each column, when it was read

    def __init__(self, store: Store) -> None:
        self.store = store
        self._names: dict[str, tuple[str, ...]] = {}
        self._batch_sizes: BatchSizes = {}
        self._update_marks = {}
        self.start_over(0)

    @property
    def names(self) -> Mapping[str, tuple[str, ...]]:
        """The name of each field that holds a tensor, and its parts."""
        self._learn_fields()
        return self._names

    @property
    def batch_sizes(self) -> BatchSizes:
        self._learn_fields()
        return self._batch_sizes

    def envs(self) -> int | None:
        """How many envs wrote side by side, if any step is stored."""
        if self._envs is None and self.extent.size:
            env, envs = self.store.read(-1, fields=LANE)[LANE].tolist() if LANE in self.store.fields else (0, 1)
            if env != envs - 1 or self.extent.size % envs:
                raise SchemaError(
                    f"{self.store.path}: expected whole rows of {envs} envs, but a crash, a prune or a resize has cut "
                    "one; restore a checkpoint of the store, or open it with ndim=1"
                )
            self._envs = envs
        return self._envs

    def start_over(self, head: int) -> None:
        """Takes the store as it is. `head` applies if it is full."""
        self._envs = None
        self._columns = {}
        self._measure()
        self._move_head(head)

    def is_current(self) -> bool:
        return self._look() == self.extent

    def follow(self) -> Change | None:
        """Takes in what was done to the store other than by `append`."""
        if self.is_current():
            return None
        before, added_before = self.extent, self.added
        self._columns = {}
        self._measure()
        capacity, size, _ = self.extent
        count = self.added - added_before
        # Processes that write in turns agree on the head, because each moves it by the same counts.
        self._move_head(self.head + count if capacity == before.capacity else 0)
        appended = (
            count > 0
            and (capacity, size) == (before.capacity, min(before.size + count, capacity))
            and (count >= size or self._id_at(-1 - count) == before.newest_id)
        )
        if not appended or count >= size:
            self._envs = None
        return Change((self.head + np.arange(-min(count, size) if appended else -size, 0)) % capacity, appended)

    def read(self, slots: Slots, names: list[str] | None = None) -> Leaves:
        batch = self.store.read(self._positions(slots), fields=names)
        return {name: _find(batch, self.names[name]) for name in names or self.names}

    def column(self, name: str, slots: Slots) -> NDArray[Any]:
        mark = self.store._core.update_mark(name)
        if (column := self._columns.get(name)) is None or mark != self._update_marks[name]:
            self._update_marks[name] = mark
            field = self.store.fields[name]
            shape: Any = field.shape
            lossy = field.store_as or field.jpeg
            if None in shape or math.prod(shape) * field.dtype.itemsize > _CACHED_STEP_BYTES or lossy:
                return self.read(slots, [name])[name]
            stored = self.read(np.arange(self.extent.size), [name])[name]
            column = self._columns[name] = np.zeros((self.extent.capacity, *shape), field.dtype)
            column[: len(stored)] = stored
        return column.take(slots, axis=0)

    def append(self, leaves: Leaves, batch_sizes: BatchSizes, envs: int | None, shared: bool) -> None:
        """The leaves have a row for each slot from the head on."""
        steps = self._as_steps(leaves, batch_sizes)
        count = len(next(iter(leaves.values())))
        if envs is None:
            self.store.extend(steps)
        else:
            streams = np.arange(count, dtype=np.int32) % envs
            self.store.add_batch({**steps, LANE: np.stack([streams, np.full_like(streams, envs)], 1)}, streams=streams)
        if shared:
            self.store.flush()  # the next writer's steps must arrive after these
        capacity, size, _ = self.extent
        extent = self._look()
        if extent[:2] != (capacity, min(size + count, capacity)) or (shared and self._added() != self.added + count):
            return  # something else has happened too, which is for `follow`
        newest = np.arange(max(0, count - capacity), count)
        self._columns = {name: column for name, column in self._columns.items() if name in leaves}
        for name, column in self._columns.items():
            column[(self.head + newest) % capacity] = leaves[name][newest]
        self.extent, self.added = extent, self.added + count
        self._move_head(self.head + count)

    def assign(self, slots: Slots, values: Mapping[Key, NDArray[Any]]) -> None:
        """Writes only the entries that differ, since an updated value takes room beside the one that was added."""
        names = {to_key(name): name for name in self.names}
        if unknown := [key for key in values if key not in names]:
            raise KeyError(f"{self.store.path} has no entry {unknown[0]}: its first steps fixed the keys")
        stored = self.store.read(self._positions(slots), fields=[names[key] for key in values])
        changed: dict[str, Any] = {}
        for key, value in values.items():
            old = _find(stored, parts := self.names[names[key]])
            try:
                new = np.broadcast_to(value, old.shape)
            except ValueError:
                raise SchemaError(f"key {key}: expected the shape {old.shape}, got {value.shape}") from None
            if np.array_equal(new, old, equal_nan=old.dtype.kind in "fc"):
                continue
            if parts[0] in END_FLAGS:
                raise SchemaError(f"key {key}: end flags cannot be changed; assign steps with the stored flags")
            _place(changed, parts, new)
        if changed:
            self.store.update(stored.ids, changed)

    def warn_of_left_out(self, names: list[str]) -> None:
        warnings.warn(
            f"{self.store.path}: {', '.join(names)} will not be stored, because the store's first steps fixed what it "
            "holds",
            stacklevel=3,
        )

    def _positions(self, slots: Slots) -> Slots:
        capacity, size, _ = self.extent
        return (slots - self.head + size) % capacity

    def _as_steps(self, leaves: Leaves, batch_sizes: BatchSizes) -> dict[str, Any]:
        if self.names:
            extra = sorted(leaves.keys() - self.names.keys())
            differing = (key for key, size in batch_sizes.items() if size != self.batch_sizes.get(key, ()))
            if extra := [*extra, *(f"the batch size of {'.'.join(key) or 'a step'}" for key in differing)]:
                self.warn_of_left_out(extra)
            leaves, batch_sizes = {name: leaves[name] for name in leaves if name in self.names}, self.batch_sizes
        if not leaves:
            raise SchemaError(f"{self.store.path}: the steps have none of the fields {', '.join(self.names)}")
        count = len(next(iter(leaves.values())))
        steps: dict[str, Any] = {}
        for name, leaf in leaves.items():
            _place(steps, self.names.get(name) or split_name(name), leaf)
        for key, size in batch_sizes.items():
            _place(steps, split_name(to_batch_size_field(key)), np.empty((count, 0, *size), bool))
        return steps

    def _learn_fields(self) -> None:
        if not self._names:
            fields: dict[str, Any] = self.store.fields
            sized = {name: key for name in fields if (key := to_batch_size_key(name)) is not None}
            self._batch_sizes = {key: fields[name].shape[1:] for name, key in sized.items()}
            self._names = {name: split_name(name) for name in fields if name != LANE and name not in sized}

    def _move_head(self, slot: int) -> None:
        capacity, size, _ = self.extent
        self.head = slot % capacity if size == capacity else size

    def _measure(self) -> None:
        """Repeats if another writer's commit falls between the questions."""
        while True:
            self.extent = self._look()
            self.added = self._added()
            if self.is_current():
                return

    def _look(self) -> Extent:
        size = len(self.store)
        return Extent(self.store.capacity or 0, size, self._id_at(-1) if size else None)

    def _added(self) -> int:
        return self.store._core.added()

    def _id_at(self, position: int) -> int | None:
        # Asked several times for every batch, so without the argument checks of `read`.
        ids = self.store._core.slice(position, position + 1 or sys.maxsize, 1, []).ids
        return int(ids[0]) if ids.size else None


def _find(tree: Any, parts: tuple[str, ...]) -> Any:
    for part in parts:
        tree = tree[part]
    return tree


def _place(tree: dict[str, Any], parts: tuple[str, ...], leaf: Any) -> None:
    for part in parts[:-1]:
        tree = tree.setdefault(part, {})
    tree[parts[-1]] = leaf
