"""Presents a store as TorchRL's ring. A step keeps its slot, while evictions lower its position in the store.

Slots are flat: with several envs, `time * envs + env`. Until the ring is full, a step's slot is its position; from then
on the oldest step is at the head. The store is the source of truth, and `refresh` catches up with any change to it. A
ring belongs to one process, and its storage lets one thread at a time change it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replaydb._field import Field
from replaydb._store import Store
from replaydb.errors import SchemaError
from replaydb.torchrl._index import Slots, select
from replaydb.torchrl._keys import END_FLAGS, ENV_FIELD, Key, to_key
from replaydb.torchrl._layout import Layout
from replaydb.torchrl._tensordicts import Leaves, Structure

# Samplers read a whole column of flags or trajectory ids for every batch, so such small columns stay in RAM.
_CACHED_STEP_BYTES = 8


class Extent(NamedTuple):
    """A summary of a store that is cheap to read, and that changes whenever steps are added or removed."""

    capacity: int
    size: int
    newest_id: int | None
    added: int  # the steps that the store has ever taken


class Change(NamedTuple):
    """The slots that hold other steps now, oldest first. Unless `appended`, they are all the filled slots."""

    slots: Slots
    appended: bool


class Ring:
    """`head` is the slot that is written next."""

    head: int
    extent: Extent
    _envs: int | None
    _columns: dict[Key, NDArray[Any]]
    _update_versions: dict[Key, int]  # This has each cached column's version when it was read.

    def __init__(self, store: Store, head: int = 0) -> None:
        self.store = store
        self.layout = Layout({})
        self._update_versions = {}
        self.reset(head)

    def envs(self) -> int | None:
        """How many envs wrote side by side, if any step is stored."""
        if self._envs is None and self.extent.size:
            env, envs = (
                self.store.read(-1, fields=ENV_FIELD)[ENV_FIELD].tolist() if ENV_FIELD in self.store.fields else (0, 1)
            )
            if env != envs - 1 or self.extent.size % envs:
                raise SchemaError(
                    f"{self.store.path}: expected whole rows of {envs} envs, but a crash, a prune or a resize has cut "
                    "one; restore a checkpoint of the store, or open it with ndim=1"
                )
            self._envs = envs
        return self._envs

    def reset(self, head: int) -> None:
        """Forgets all that is cached, and reads the store's state. `head` applies only if the ring is full."""
        self._envs = None
        self._columns = {}
        self.extent = self._read_extent()
        self.refresh_layout()
        self._move_head(head)

    def state(self) -> dict[str, int]:
        """What a save needs beside its checkpoint."""
        return {"head": self.head, "max_size": self.extent.capacity}

    def is_current(self) -> bool:
        return self.store._core.extent() == self.extent

    def refresh(self) -> Change | None:
        """Catches up with changes to the store that did not come through `append`."""
        if self.is_current():
            return None
        before, self.extent, self._columns = self.extent, self._read_extent(), {}
        self.refresh_layout()
        capacity, size, _, added = self.extent
        count = added - before.added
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

    def refresh_layout(self) -> None:
        """Reloads the layout. Another process may have added a late field, and a restore may have removed one."""
        if [field.name for field in self.store._core.fields()] != list(self.layout.fields):
            self.layout, self._columns = Layout(self.store.fields), {}

    def read(self, slots: Slots) -> Leaves:
        batch = self.store.read(self._positions(slots))
        if batch.present.keys() != self.layout.optional:
            self.refresh_layout()
        return {key: self.layout.column(batch, key) for key in self.layout.names}

    def column(self, key: Key, slices: tuple[slice, ...], grid: tuple[int, ...]) -> NDArray[Any]:
        """Slices one entry of the first slots, which make a grid of [time] or [time, env]."""
        name = self.layout.names[key]
        version = self.store._core.update_mark(name)
        if (column := self._columns.get(key)) is None or version != self._update_versions[key]:
            self._update_versions[key] = version
            field = self.layout.fields[name]
            lossy = field.store_as or field.jpeg or field.video
            if None in field.shape or math.prod(field.shape) * field.dtype.itemsize > _CACHED_STEP_BYTES or lossy:
                return self._read_entry(key, select(slices, grid))
            stored = self._read_entry(key, np.arange(self.extent.size))
            column = self._columns[key] = np.zeros((self.extent.capacity, *field.shape), field.dtype)
            column[: len(stored)] = stored
        return column[: math.prod(grid)].reshape(grid + column.shape[1:])[slices].copy()

    def append(self, rows: Leaves, structure: Structure, envs: int | None, shared: bool) -> None:
        """Appends steps. `rows` has a row for each slot from the head on."""
        if not rows:
            raise SchemaError(f"{self.store.path}: the steps hold no tensor")
        has_new_keys = not rows.keys() <= self.layout.names.keys()
        if has_new_keys or self.layout.optional:
            self.refresh_layout()
        may_need_fields = self.layout.fields and (has_new_keys or structure.batch_sizes)
        if may_need_fields and (late := self.layout.late_fields(rows, structure, 1)):
            self.layout.check_fit(rows)
            self.add_fields(late)
        count = len(next(iter(rows.values())))
        steps = (self.layout if self.layout.fields else Layout.of_first_steps(rows, structure)).as_steps(rows, count)
        if envs is None:
            self.store.extend(steps)
        else:
            streams = np.arange(count, dtype=np.int32) % envs
            self.store.add_batch(
                {**steps, ENV_FIELD: np.stack([streams, np.full_like(streams, envs)], 1)}, streams=streams
            )
        if not self.layout.fields:
            self.refresh_layout()
        if shared:
            self.store.flush()  # The next writer's steps must arrive after these steps.
        capacity, size, _, added = self.extent
        extent = self._read_extent()
        if extent[:2] != (capacity, min(size + count, capacity)) or (shared and extent.added != added + count):
            return  # The store has changed in another way too, and `refresh` will catch up.
        if self._columns:
            newest = np.arange(max(0, count - capacity), count)
            self._columns = {key: column for key, column in self._columns.items() if key in rows}
            for key, column in self._columns.items():
                column[(self.head + newest) % capacity] = rows[key][newest]
        self.extent = extent
        self._move_head(self.head + count)

    def add_fields(self, late: dict[str, Field]) -> None:
        """Adds late fields. Steps that lack a late field read as zeros."""
        for name, field in late.items():
            self.store.add_field(name, field)
        self.refresh_layout()

    def assign(self, slots: Slots, values: Leaves, late: dict[str, Field]) -> None:
        """Writes only the entries that differ, since an updated value takes room beside the original value.

        `late` has the fields for the keys that are new. They are added once the other keys have been checked.
        """
        layout = self.layout
        changed = {key: value for key, value in values.items() if key not in layout.names}
        stored = self.store.read(self._positions(slots), fields=[layout.names[key] for key in values.keys() - changed])
        for name, field in late.items():
            if (key := to_key(name)) in changed:
                changed[key] = _broadcast(key, changed[key], slots.shape + tuple(field.shape))  # type: ignore[arg-type]
        for key in values.keys() - changed:
            old = layout.column(stored, key)
            new = _broadcast(key, values[key], old.shape)
            if np.array_equal(new, old, equal_nan=old.dtype.kind in "fc"):
                continue
            if layout.paths[layout.names[key]][0] in END_FLAGS:
                raise SchemaError(f"key {key}: end flags cannot be changed; assign steps with the stored flags")
            changed[key] = new
        self.add_fields(late)
        if changed:
            self.store.update(stored.ids, self.layout.as_values(changed))

    def _read_entry(self, key: Key, slots: Slots) -> NDArray[Any]:
        return self.layout.column(self.store.read(self._positions(slots), fields=[self.layout.names[key]]), key)

    def _positions(self, slots: Slots) -> Slots:
        return (slots + (self.extent.size - self.head)) % self.extent.capacity

    def _move_head(self, slot: int) -> None:
        capacity, size, _, _ = self.extent
        self.head = slot % capacity if size == capacity else size

    def _read_extent(self) -> Extent:
        capacity, size, newest_id, added = self.store._core.extent()
        return Extent(capacity or capacity_of(self.store), size, newest_id, added)

    def _id_at(self, position: int) -> int | None:
        ids = self.store.read(slice(position, position + 1), fields=()).ids
        return int(ids[0]) if ids.size else None


def capacity_of(store: Store) -> int:
    if (capacity := store.capacity) is None:
        raise SchemaError(
            f"{store.path} has no capacity, which TorchRL's ring needs; give it one with `replaydb resize` or "
            "Store.resize"
        )
    return capacity


def _broadcast(key: Key, value: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        return np.broadcast_to(value, shape)
    except ValueError:
        raise SchemaError(f"key {key}: expected the shape {shape}, got {value.shape}") from None
