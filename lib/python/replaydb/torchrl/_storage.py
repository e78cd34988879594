"""The storage that TorchRL's buffers, writers and samplers talk to."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import threading
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.data import TensorStorage

from replaydb._arguments import Amount, Path, to_numpy
from replaydb._field import Field
from replaydb._store import Store
from replaydb.errors import BusyError, EmptyError, SchemaError
from replaydb.torchrl import _buffers, _pickles, _pytrees, _scratch, _stock, _tensordicts
from replaydb.torchrl._assigning import Assigner, leaves_under
from replaydb.torchrl._index import Slots, select, sliced_shape
from replaydb.torchrl._keys import Key, is_key
from replaydb.torchrl._ring import Change, Ring
from replaydb.torchrl._ring_store import TRAINER, RingStore, read_dump
from replaydb.torchrl._tensordicts import Leaves

# `_bind` sets these attributes, so pickles and copies leave them out.
_BOUND = ("store", "_source", "_ring", "_locks", "_frozen_by")
_NO_DATA = ("index", "index_generation", "priority_weight")  # A buffer adds these keys to what it samples.


def _derived(getter: Any) -> Any:
    """A property for an attribute that TorchRL's constructors assign, but whose value is the store's."""
    return property(getter, lambda self, value: None)


class Storage(TensorStorage):  # type: ignore[misc]
    """Takes the place of `LazyTensorStorage(max_size)` or `LazyMemmapStorage(max_size)`.

    Opens the store at `path` with `options`, as `replaydb.open` does, and takes those storages' keywords too. Steps
    that this run neither added nor loaded raise ExistsError, unless `resume` says whether to go on with them. With
    `keep_saves`, only that many saves stay loadable. With `ndim=2`, each env of a batch has its own stream. Pass
    `shared=True` if collector processes write.
    """

    supports_conditional_update = False
    store: Store
    _takes_device_of_data = False
    _found_steps = False  # whether the store had steps when the storage was made
    _stale_cursor: int | None = None  # where the writer in a pickle of version 0.1 believes the head to be

    def __init__(
        self,
        path: Path,
        max_size: Amount | None = None,
        *,
        ndim: int = 1,
        device: Any = "cpu",
        resume: bool | None = None,
        keep_saves: int | None = None,
        **options: Any,
    ) -> None:
        if ndim not in (1, 2):
            raise ValueError(f"ndim must be 1, or 2 for a batch of envs, got {ndim!r}")
        if limits := sorted(options.keys() & {"capacity", "max_disk"}):
            raise TypeError(f"TorchRL's ring has a fixed number of slots: give max_size instead of {limits[0]}")
        if max_size == "unlimited":
            raise ValueError("TorchRL's ring has a fixed number of slots: max_size cannot be 'unlimited'")
        self._takes_device_of_data = device == "auto"
        device = torch.device("cpu" if device == "auto" else device)
        options = {**_stock.without_keywords(options), "capacity": max_size}
        source = RingStore(path, options, trainer=TRAINER, resume=resume, keep_saves=keep_saves)
        self._bind(source, Ring(source.store))
        if not source.read_only:
            _scratch.remove_abandoned(self.store.path)
        super().__init__(None, self.store.capacity, device=device, ndim=ndim)
        # Otherwise collectors would initialise the storage with made-up steps, and then empty it.
        self.initialized = True
        self._found_steps = len(self) > 0
        self._process = os.getpid()

    def __len__(self) -> int:
        return self._current_ring().extent.size

    @property
    def max_size(self) -> int:
        return (self._ring if self.store.closed else self._current_ring()).extent.capacity

    @max_size.setter
    def max_size(self, value: int) -> None:
        if value != self.store.capacity:
            raise AttributeError(f"max_size is the store's capacity: call storage.store.resize({value})")

    @property
    def resume(self) -> bool | None:
        """Set it to True to go on with the steps that were found."""
        return self._source.resume

    @resume.setter
    def resume(self, value: bool) -> None:
        if value is not True:
            raise ValueError("resume can only be set to True; pass other values to a new Storage")
        self._source.resume = True

    @property
    def checkpointer(self) -> Any:
        return self._checkpointer

    @checkpointer.setter
    def checkpointer(self, value: Any) -> None:
        _stock.check_checkpointer(value)

    _checkpointer = _derived(lambda self: _stock.Checkpointer())

    def attach(self, buffer: Any) -> None:
        self._current_ring()
        super().attach(buffer)
        if hasattr(buffer, "_init_writer"):
            # The buffer is about to make its writer, which must go on after the steps that are already here.
            buffer._init_writer = buffer._maybe_make_writer(buffer._init_writer)
            _buffers.make_append(buffer._init_writer)
            if len(self):
                buffer._init_writer._cursor = self._cursor

    def get(self, index: Any) -> Any:
        """Reads steps. For a slice or a key of TensorDicts, it reads only the entries that the caller then uses."""
        parts = (slice(None),) if is_key(index) else index if isinstance(index, tuple) else (index,)
        lazy = all(isinstance(part, slice) for part in parts)
        with self._frozen_ring() as ring:
            # To a worker, the steps that its parent has added since would look like another run's.
            if not lazy and (self._found_steps or os.getpid() == self._process):
                self._source.for_drawing()
            if not lazy:
                slots = self._stored_slots(parts)
                leaves = ring.read(slots)  # This may renew the layout.
                data = _tensordicts.unflatten(leaves, ring.layout.structure, slots.shape, self.device)
            else:
                grid = self._grid()
                shape = sliced_shape(parts, grid)
                ring.refresh_layout()
                if not is_key(index) and _buffers.is_assigning():
                    has_axes = () in ring.layout.structure.batch_sizes
                    return Assigner(select(parts, grid), has_axes, self._set_entries, self._set_items)
                readers = {key: functools.partial(self._column, key, parts, grid) for key in ring.layout.names}
                data = _tensordicts.unflatten_lazily(readers, ring.layout.structure, shape, self.device)
            data = data[index] if is_key(index) else data
            return _pytrees.from_tensordict(data) if _pytrees.is_pytree(ring.layout.structure.batch_sizes) else data

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """Steps that go to the head of the ring are appended, and steps for other slots replace the stored values."""
        # Some buffers have not come through `attach`, so their writers are patched here.
        unattached = [_buffers.make_append(getattr(buffer, "_writer", None)) for buffer in self._attached_entities]
        with self._frozen_ring() as ring:
            if is_key(cursor):
                self._set_entries(self._stored_slots((slice(None),)), leaves_under(cursor, data))
            elif isinstance(cursor, slice | tuple) or (times := to_numpy(cursor)).dtype == bool:
                self._set_items(self._stored_slots(cursor if isinstance(cursor, tuple) else (cursor,)), data)
            elif not times.size:
                return
            elif set_cursor and self._follows_head(times):
                self._append(data, times)
            elif set_cursor and any(unattached):
                raise NotImplementedError(
                    f"{self.store.path}: this buffer's writer would have overwritten stored steps, because the buffer "
                    "was not constructed with this storage; it appends from now on, so repeat the call"
                )
            else:
                self._replace_and_append(times, data, ring.extent.size // self._envs)

    def dumps(self, path: Path) -> None:
        """Makes a checkpoint and writes its name under `path`. Dumping there again releases the checkpoint."""
        with self._frozen_ring() as ring:
            self._source.dump(path, ring.state())

    def loads(self, path: Path) -> None:
        self._load(*read_dump(path))

    def state_dict(self) -> dict[str, Any]:
        """Makes a checkpoint, and returns its name with a few other plain values."""
        with self._frozen_ring() as ring:
            return self._source.save() | ring.state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a save. A save from another store is copied in, and the other store is only read."""
        self._load(state_dict, None)

    def cleanup(self) -> bool:
        """Deletes this run's steps and closes the store, whose files go too unless it holds saves."""
        return self._source.delete()

    def flatten(self) -> Storage:
        if self.ndim > 1:
            raise NotImplementedError("open the path again with ndim=1 and mode='r' for a flat view")
        return self

    def __repr__(self) -> str:
        return f"replaydb.torchrl.Storage({str(self.store.path)!r}, max_size={self.max_size}, ndim={self.ndim})"

    def __copy__(self) -> Storage:
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = dict(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Storage:
        """Copies the steps into a temporary store, which is deleted with the copy."""
        with self._frozen_ring() as ring:
            state, head, source = self._unbound_state(), ring.head, self._source.copy()
        duplicate = memo[id(self)] = object.__new__(type(self))
        duplicate._bind(source, Ring(source.store, head))
        TensorStorage.__setstate__(duplicate, {**copy.deepcopy(state, memo), "_process": os.getpid()})
        return duplicate

    def __getstate__(self, *, for_worker: bool = False) -> dict[str, Any]:
        refer = _pickles.for_worker if for_worker or get_spawning_popen() is not None else _pickles.as_save
        with self._frozen_ring() as ring:
            return self._unbound_state() | refer(self._source, ring)

    def __setstate__(self, state: dict[str, Any]) -> None:
        source, ring, stale_cursor = _pickles.reopen(state)
        super().__setstate__({name: value for name, value in state.items() if name not in (*_pickles.KEYS, *_BOUND)})
        self._bind(source, ring)
        if "worker" not in state:
            self._process, self._stale_cursor = os.getpid(), stale_cursor

    def _load(self, save: dict[str, Any], file: Path | None) -> None:
        if "checkpoint" not in save:
            raise ValueError(
                f"expected the state of a replaydb storage, got one with the keys {sorted(save)}; load it into the "
                "kind of storage that saved it, and extend this buffer from that one"
            )
        with self._frozen_ring() as ring:
            if save["max_size"] != ring.extent.capacity:
                raise SchemaError(
                    f"this save has max_size {save['max_size']}, not {ring.extent.capacity}: "
                    f"call storage.store.resize({save['max_size']}) first"
                )
            self._source.load_and_restore(save, file)
            ring.reset(save["head"])
            self._changed()

    # The private part of TorchRL's interface.

    def _empty(self) -> None:
        with self._frozen_ring() as ring:
            self.store.clear()
            ring.reset(0)
            self._changed()

    def _share_memory_(self) -> None:
        """Does nothing, since processes share the store's directory."""

    def _fork_safe(self) -> bool:
        return True

    def _content_devices(self) -> Any:
        return {self.device}

    @property
    def _mutation_revision(self) -> Any:
        self._current_ring()
        return super()._mutation_revision

    @property
    def _total_shape(self) -> torch.Size | None:
        if self.ndim == 1:
            return torch.Size([self.max_size])
        return torch.Size([self.max_size // self._envs, self._envs]) if len(self) else None

    @property
    def _last_cursor_index(self) -> int | None:
        with self._frozen_ring() as ring:
            return (ring.head - 1) % ring.extent.capacity // self._envs if ring.extent.size else None

    _last_cursor = _derived(lambda self: self._last_cursor_index)
    _len = _derived(len)

    # The ring, kept in step with the store.

    def _bind(self, source: RingStore, ring: Ring) -> None:
        self.store, self._source, self._ring = source.store, source, ring
        # There is a lock for each process, since a fork may inherit a held lock.
        self._locks: dict[int, threading.RLock] = {}
        self._frozen_by: int | None = None

    def _unbound_state(self) -> dict[str, Any]:
        state = super(TensorStorage, self).__getstate__()  # TensorStorage's own part is about tensors in RAM
        return {name: value for name, value in state.items() if name not in _BOUND}

    @contextlib.contextmanager
    def _frozen_ring(self) -> Iterator[Ring]:
        """Brings the ring and the buffers' samplers up to date with the store, and not again until the block ends."""
        process = os.getpid()
        with self._locks.get(process) or self._locks.setdefault(process, threading.RLock()):
            outer, self._frozen_by = self._frozen_by, process
            try:
                if outer != process:
                    self._source.follow_restore()
                    if (change := self._ring.refresh()) is not None:
                        self._changed(change)
                yield self._ring
            finally:
                self._frozen_by = outer

    def _current_ring(self) -> Ring:
        if self._frozen_by == os.getpid() or (self._source.loaded is None and self._ring.is_current()):
            return self._ring
        with self._frozen_ring() as ring:
            return ring

    def _before_write(self) -> None:
        """Restores a loaded save, or raises if this process may not write."""
        source = self._source
        if os.getpid() != self._process and not source.shared:
            raise BusyError(f"{self.store.path}: to write from other processes, make the storage with shared=True")
        if source.loaded is not None and source.shared and not source.read_only:
            raise BusyError(
                f"{self.store.path}: writing to this unpickled buffer would drop what other processes have added. Call "
                "buffer.load_state_dict(buffer.state_dict()) to drop it, or make a Storage with resume=True to keep it"
            )
        source.for_writing()
        source.follow_restore()
        if source.scratch is not None:
            source.scratch.warn_once()

    def _changed(self, unannounced: Change | None = None) -> None:
        self._bump_mutation_revision()
        if unannounced is not None:
            for buffer in self._attached_entities:
                _buffers.notify_sampler(buffer, unannounced, self._ring.extent.capacity)

    @property
    def _envs(self) -> int:
        """The length of the second axis, or 1."""
        return 1 if self.ndim == 1 else self._ring.envs() or 1

    @property
    def _cursor(self) -> int:
        return self._ring.head // self._envs

    def _column(self, key: Key, slices: tuple[slice, ...], grid: tuple[int, ...]) -> Any:
        with self._frozen_ring() as ring:
            return ring.column(key, slices, grid)

    def _grid(self) -> tuple[int, ...]:
        """The shape of the filled slots."""
        if not (size := self._ring.extent.size):
            raise EmptyError(f"{self.store.path}: the storage holds no steps")
        return (size // self._envs, self._envs)[: self.ndim]

    def _stored_slots(self, index: tuple[Any, ...]) -> Slots:
        return select(index, self._grid())

    def _follows_head(self, times: Slots) -> bool:
        """Whether `times` are consecutive slots from the head on.

        Any wrap to 0 counts in an empty ring, whose length in time depends on the first steps' number of envs.
        """
        times, (capacity, size, _, _) = times.ravel(), self._ring.extent
        jumps = (times[1:] - times[:-1] != 1).nonzero()[0].tolist() if len(times) > 1 else ()
        return times.item(0) in (self._cursor, self._stale_cursor) and all(
            times[at + 1] == 0 and (not size or times[at] == capacity // self._envs - 1) for at in jumps
        )

    def _append(self, data: Any, times: Slots) -> None:
        ring, (steps, envs) = self._ring, self._as_steps(data, times)
        unannounced = None
        if times.item(0) != self._cursor:  # The writer will then name the wrong slots to the sampler.
            unannounced = Change((ring.head + np.arange(times.size * envs)) % ring.extent.capacity, appended=True)
        rows, structure = _tensordicts.to_rows(steps, self._axes_of(times))
        self._before_write()
        ring.append(rows, structure, envs if self.ndim == 2 else None, self._source.shared)
        if self._takes_device_of_data:
            self.device = steps.device or next(iter(steps.values(include_nested=True, leaves_only=True))).device
        self._stale_cursor, self._takes_device_of_data = None, False
        self._changed(unannounced)

    def _replace_and_append(self, times: Slots, data: Any, stored: int) -> None:
        """Replaces stored steps and appends the others, since a writer may do both in one call."""
        new = np.flatnonzero(times >= stored)
        if not new.size:
            return self._set_items(self._stored_slots((times,)), data)
        new, old = new[np.argsort(times.flat[new])], np.flatnonzero(times < stored)
        if times.max() >= self.max_size // self._envs or not np.array_equal(
            times.flat[new], stored + np.arange(new.size)
        ):
            raise IndexError(
                f"{self.store.path}: new steps must follow the {stored} stored ones, got the index {times}"
            )
        if not times.ndim:
            return self._append(data, times)
        steps, _ = self._as_steps(data, times)
        if old.size:
            self._set_items(self._stored_slots((times.flat[old],)), steps[torch.from_numpy(old)])
        return self._append(steps[torch.from_numpy(new)], times.flat[new])

    def _set_items(self, slots: Slots, data: Any) -> None:
        """Replaces stored steps. The data is broadcast, so one step may fill all the slots."""
        data = torch.as_tensor(data) if isinstance(data, int | float) else data
        data = _pytrees.to_tensordict(_pytrees.stacked(data) if slots.ndim else data, 0)
        self._ring.refresh_layout()
        layout = self._ring.layout
        batch_axes = max(0, data.ndim - len(layout.structure.batch_sizes.get((), ())))
        leaves, structure = _tensordicts.flatten(data, batch_axes)
        leaves = {key: leaf for key, leaf in leaves.items() if key in layout.names or key[0] not in _NO_DATA}
        self._assign(slots, leaves, layout.late_fields(leaves, structure, batch_axes))

    def _set_entries(self, slots: Slots, values: Leaves) -> None:
        if unknown := [key for key in values if key not in self._ring.layout.names]:
            raise KeyError(f"{self.store.path} has no entry {unknown[0]}; to add a key, assign steps that have it")
        self._assign(slots, values, {})

    def _assign(self, slots: Slots, values: Leaves, late: dict[str, Field]) -> None:
        with self._frozen_ring() as ring:
            self._before_write()
            ring.assign(slots, values, late)
            if self._source.shared:
                self.store.flush()
            self._changed()

    def _axes_of(self, times: Slots) -> int:
        """How many axes of the data for `times` count steps."""
        return int(self.ndim) - (times.ndim == 0)

    def _as_steps(self, data: Any, times: Slots) -> tuple[TensorDictBase, int]:
        """The steps, and their number of envs. Time is their first axis, unless `times` is a single time."""
        data = _pytrees.to_tensordict(_pytrees.stacked(data) if times.ndim else data, self._axes_of(times))
        shape = data.batch_size if times.ndim else (1, *data.batch_size)
        capacity, stored, _, _ = self._ring.extent
        if len(shape) < self.ndim or shape[0] != times.size:
            raise SchemaError(
                f"expected {times.size} steps with {self.ndim} batch axes, got batch size {list(shape)}: "
                "reshape them, or make the storage with the ndim that they have"
            )
        if stored and (size := self._ring.layout.structure.batch_sizes.get((), ())) != shape[self.ndim :]:
            raise SchemaError(
                f"{self.store.path} holds items of batch size {list(size)}, got {list(shape[self.ndim :])}: "
                "reshape them, or make a storage with ndim=2 for [envs, time]"
            )
        envs = shape[1] if self.ndim == 2 else 1
        if stored and envs != self._envs:
            raise SchemaError(f"{self.store.path} holds steps of {self._envs} envs side by side, got {envs}")
        if capacity % envs:
            raise SchemaError(f"max_size must be a multiple of the {envs} envs, got {capacity}")
        return data, envs


def _reduce_for_worker(storage: Storage) -> tuple[Any, ...]:
    """Pickles for a queue, a pipe or a pool. Such a pickle goes to a worker, and makes no save."""
    return object.__new__, (Storage,), storage.__getstate__(for_worker=True)


ForkingPickler.register(Storage, _reduce_for_worker)
