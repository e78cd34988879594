"""The storage that TorchRL's buffers, writers and samplers talk to."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import threading
import warnings
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from typing import Any, NoReturn

import numpy as np
import torch
from tensordict import TensorDictBase, lazy_stack
from torchrl.data import TensorStorage, TensorStorageCheckpointer

from replaydb import _arguments, _store
from replaydb._arguments import Amount, Path, to_numpy
from replaydb._store import Store
from replaydb.errors import BusyError, EmptyError, SchemaError
from replaydb.torchrl import _buffers, _pickles, _saves, _scratch, _tensordicts
from replaydb.torchrl._index import Slots, select
from replaydb.torchrl._keys import is_key, to_key
from replaydb.torchrl._location import Location
from replaydb.torchrl._ring import Change, Ring

# What `_bind` sets, and so what pickles and copies leave out.
_BOUND = ("store", "_location", "_ring", "_locks", "_holding_still")


def _derived(getter: Any) -> Any:
    """A property for an attribute that TorchRL's constructors assign, but whose value is the store's."""
    return property(getter, lambda self, value: None)


class Storage(TensorStorage):  # type: ignore[misc]
    """Takes the place of `LazyTensorStorage(max_size)` or `LazyMemmapStorage(max_size)`, for TensorDicts.

    Opens or resumes the store at `path` with `options`, as `replaydb.open` does. Steps are only ever appended.
    With `ndim=2`, each env of a batch has its own stream. Pass `shared=True` if collector processes write.
    """

    supports_conditional_update = False
    store: Store
    _stale_cursor: int | None = None  # where the writer in a pickle of version 0.1 believes the head to be

    def __init__(
        self, path: Path, max_size: Amount | None = None, *, ndim: int = 1, device: Any = "cpu", **options: Any
    ) -> None:
        if ndim not in (1, 2):
            raise ValueError(f"ndim must be 1, or 2 for a batch of envs, got {ndim!r}")
        if limits := sorted(options.keys() & {"capacity", "max_disk"}):
            raise TypeError(f"TorchRL's ring has a fixed number of slots: give max_size instead of {limits[0]}")
        if device == "auto":
            raise ValueError("device='auto' is not supported: name the device that batches should go to")
        device = torch.device(device)
        store = _store.open(path, capacity=max_size, **options)
        if store.capacity is None:
            store.close()
            raise SchemaError(f"{path}: TorchRL's ring needs a capacity, and this store has none; set one with resize")
        self._bind(Location(store, os.fsdecode(_arguments.path(path))), Ring(store))
        if not self._location.read_only:
            _scratch.remove_abandoned(store.path)
        super().__init__(None, store.capacity, device=device, ndim=ndim)
        self.initialized = True  # or collectors would allocate it by writing made-up steps and emptying it
        self._shared = bool(options.get("shared"))
        self._process = os.getpid()

    def __len__(self) -> int:
        return self._follow().extent.size

    @property
    def max_size(self) -> int:
        return (self._ring if self.store.closed else self._follow()).extent.capacity

    @max_size.setter
    def max_size(self, value: int) -> None:
        if value != self.store.capacity:
            raise AttributeError(f"max_size is the store's capacity: call storage.store.resize({value})")

    @property
    def checkpointer(self) -> Any:
        return self._checkpointer

    @checkpointer.setter
    def checkpointer(self, value: Any) -> None:
        if value is not None and (
            type(value) is not TensorStorageCheckpointer or value._save_hooks or value._load_hooks
        ):
            self._warn_of_save_format(f"checkpointer={type(value).__name__}")
        self._checkpointer = TensorStorageCheckpointer()

    def register_save_hook(self, hook: Any) -> None:
        self._warn_of_save_format("register_save_hook")

    def register_load_hook(self, hook: Any) -> None:
        self._warn_of_save_format("register_load_hook")

    def attach(self, buffer: Any) -> None:
        self._follow()
        super().attach(buffer)
        if hasattr(buffer, "_init_writer"):
            # The buffer is about to make its writer, which must go on after the steps that are already here.
            buffer._init_writer = buffer._maybe_make_writer(buffer._init_writer)
            _buffers.make_append(buffer._init_writer)
            if len(self):
                buffer._init_writer._cursor = self._cursor

    def get(self, index: Any) -> Any:
        """For a slice or a key, reads only the entries that are then used."""
        if is_key(index):
            return self[:][index]
        parts = index if isinstance(index, tuple) else (index,)
        lazy = all(isinstance(part, slice) for part in parts)
        if lazy and _buffers.is_assigning():
            self._refuse_overwrite()
        with self._still() as ring:
            if not ring.extent.size:
                raise EmptyError(f"{self.store.path}: the storage holds no steps")
            slots = select(parts, (ring.extent.size // self._envs, self._envs)[: self.ndim])
            shape = torch.Size(slots.shape)
            if lazy:
                readers = {to_key(name): functools.partial(self._column, name, slots) for name in ring.names}
                return _tensordicts.put_together_lazily(readers, ring.batch_sizes, shape, self.device)
            leaves = {to_key(name): leaf for name, leaf in ring.read(slots).items()}
            return _tensordicts.put_together(leaves, ring.batch_sizes, shape, self.device)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        if not set_cursor or isinstance(cursor, slice):
            self._refuse_overwrite()
        if os.getpid() != self._process and not self._shared:
            raise BusyError(f"{self.store.path}: to write from other processes, make the storage with shared=True")
        for buffer in self._attached_entities:
            _buffers.make_append(getattr(buffer, "_writer", None))  # if it did not come through `attach`
        if not (times := to_numpy(cursor)).size:
            return
        with self._still() as ring:
            steps, envs = self._as_steps(data, single=not times.ndim)
            capacity, first = ring.extent.capacity, int(times.flat[0])
            consecutive = np.array_equal(times.reshape(-1), (first + np.arange(len(steps))) % (capacity // envs))
            if not consecutive or first not in (self._cursor, self._stale_cursor):
                self._refuse_overwrite()
            unannounced = None
            if first != self._cursor:  # so the writer will name the wrong slots to the sampler
                unannounced = Change((ring.head + np.arange(steps.numel())) % capacity, appended=True)
            self._location.warn_if_temporary()
            ring.append(*_tensordicts.take_apart(steps), envs if self.ndim == 2 else None, self._shared)
            self._stale_cursor = None
            self._changed(unannounced)

    def dumps(self, path: Path) -> None:
        """Makes a checkpoint and writes its name under `path`. Dumping there again drops that checkpoint."""
        with self._still() as ring:
            _saves.dump(self._location, ring.head, path)

    def loads(self, path: Path) -> None:
        self.load_state_dict(_saves.read(path))

    def state_dict(self) -> dict[str, Any]:
        """Refers to an unnamed checkpoint, so the newest two can be loaded."""
        with self._still() as ring:
            return _saves.save(self._location, ring.head)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A save from another store is copied in, and that store is only read."""
        with self._still() as ring:
            ring.start_over(_saves.restore(self._location, state_dict))
            self._changed()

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
        """Has a store of its own, which goes with it."""
        with self._still() as ring:
            state, ring_state, location = self._unbound_state(), _pickles.ring_state(ring), self._location.copy()
        duplicate = memo[id(self)] = object.__new__(type(self))
        duplicate._bind(location, _pickles.ring_from(location.store, ring_state, warn=False))
        TensorStorage.__setstate__(duplicate, {**copy.deepcopy(state, memo), "_process": os.getpid()})
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        """Refers to the store, and holds no steps."""
        with self._still() as ring:
            state = {**self._unbound_state(), "ring": _pickles.ring_state(ring)}
            if get_spawning_popen() is not None:
                return {**state, "store": self.store}
            # Not a worker's, so it belongs to whoever loads it.
            return {**state, "location": self._location.to_reference(), "_process": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = "location" in state
        location = (
            Location.from_reference(state["location"]) if saved else Location(state["store"], str(state["store"].path))
        )
        if "ring" in state:
            ring = _pickles.ring_from(location.store, state["ring"], warn=saved)
        else:
            newest_time = state["last_cursor_index__context"]
            ring, self._stale_cursor = _pickles.ring_from_version_0_1(location.store, state["ndim"], newest_time)
        rest = {name: value for name, value in state.items() if name not in ("location", "ring", *_BOUND)}
        super().__setstate__({**rest, "_process": state["_process"] or os.getpid()})
        self._bind(location, ring)

    # The private part of TorchRL's interface.

    def _empty(self) -> None:
        with self._still() as ring:
            self.store.clear()
            ring.start_over(0)
            self._changed()

    def _share_memory_(self) -> None:
        """The directory is what processes share."""

    def _fork_safe(self) -> bool:
        return True

    def _content_devices(self) -> Any:
        return {self.device}

    def _bump_mutation_revision(self) -> None:
        """Buffers call this after editing `storage[:]` in place, which here has edited a copy."""
        self._refuse_overwrite()

    @property
    def _mutation_revision(self) -> Any:
        self._follow()
        return super()._mutation_revision

    @property
    def _total_shape(self) -> torch.Size | None:
        if self.ndim == 1:
            return torch.Size([self.max_size])
        return torch.Size([self.max_size // self._envs, self._envs]) if len(self) else None

    @property
    def _last_cursor_index(self) -> int | None:
        with self._still() as ring:
            return (ring.head - 1) % ring.extent.capacity // self._envs if ring.extent.size else None

    _last_cursor = _derived(lambda self: self._last_cursor_index)
    _len = _derived(len)

    # The ring, kept in step with the store.

    def _bind(self, location: Location, ring: Ring) -> None:
        self.store, self._location, self._ring = location.store, location, ring
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork may inherit one that is held
        self._holding_still: int | None = None

    def _unbound_state(self) -> dict[str, Any]:
        state = super(TensorStorage, self).__getstate__()  # TensorStorage's own part is about tensors in RAM
        return {name: value for name, value in state.items() if name not in _BOUND}

    @contextlib.contextmanager
    def _still(self) -> Iterator[Ring]:
        """Brings the ring and the buffers' samplers up to date with the store, and not again until the block ends."""
        process = os.getpid()
        with self._locks.get(process) or self._locks.setdefault(process, threading.RLock()):
            outer, self._holding_still = self._holding_still, process
            try:
                if outer != process and (change := self._ring.follow()) is not None:
                    self._changed(change)
                yield self._ring
            finally:
                self._holding_still = outer

    def _follow(self) -> Ring:
        if self._holding_still == os.getpid() or self._ring.is_current():
            return self._ring
        with self._still() as ring:
            return ring

    def _changed(self, unannounced: Change | None = None) -> None:
        super()._bump_mutation_revision()
        if unannounced is not None:
            for buffer in self._attached_entities:
                _buffers.announce(buffer, unannounced, self._ring.extent.capacity)

    @contextlib.contextmanager
    def _next_write(self) -> Iterator[int]:
        """For writers: the cursor, which stays right during the block."""
        with self._still():
            yield self._cursor

    @property
    def _envs(self) -> int:
        """The length of the second axis, or 1."""
        return 1 if self.ndim == 1 else self._ring.envs() or 1

    @property
    def _cursor(self) -> int:
        return self._ring.head // self._envs

    def _column(self, name: str, slots: Slots) -> torch.Tensor:
        with self._still() as ring:
            return torch.from_numpy(ring.column(name, slots)).to(self.device)

    def _as_steps(self, data: Any, single: bool) -> tuple[TensorDictBase, int]:
        """The steps with time as their first axis, and their number of envs."""
        if isinstance(data, list) and all(isinstance(step, TensorDictBase) for step in data):
            data = lazy_stack(data)
        if not isinstance(data, TensorDictBase):
            raise TypeError(f"this storage holds TensorDicts, got a {type(data).__name__}; put the data in one")
        data = data.unsqueeze(0) if single else data
        if data.ndim != self.ndim:
            raise SchemaError(
                f"expected steps with {self.ndim} batch axes, got batch size {list(data.shape)}: reshape them, "
                "or make the storage with ndim=2 for [envs, time]"
            )
        envs = data.shape[1] if self.ndim == 2 else 1
        if len(self) and envs != self._envs:
            raise SchemaError(f"{self.store.path} holds steps of {self._envs} envs side by side, got {envs}")
        if self.max_size % envs:
            raise SchemaError(f"max_size must be a multiple of the {envs} envs, got {self.max_size}")
        return data, envs

    def _refuse_overwrite(self) -> NoReturn:
        raise NotImplementedError(
            f"{self.store.path}: steps cannot be changed or written out of order; use add or extend with a "
            "round-robin writer, on a buffer that was constructed with this storage"
        )

    def _warn_of_save_format(self, what: str) -> None:
        warnings.warn(
            f"{what} has no effect: a dump of this storage is a checkpoint in its store, and holds no steps to "
            "convert; leave it out",
            stacklevel=3,
        )
