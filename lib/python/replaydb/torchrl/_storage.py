"""The storage that TorchRL's buffers, writers and samplers talk to."""

from __future__ import annotations

import functools
import os
from multiprocessing.context import get_spawning_popen
from typing import Any, NoReturn

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import TensorStorage

from replaydb import _store
from replaydb._arguments import Amount, Path, to_numpy
from replaydb.errors import BusyError, EmptyError, SchemaError
from replaydb.torchrl import _saves
from replaydb.torchrl._keys import is_key, to_key, to_leaves
from replaydb.torchrl._lazy import lazy_tensordict
from replaydb.torchrl._ring import Ring, Slots, select


class Storage(TensorStorage):  # type: ignore[misc]
    """Takes the place of `LazyTensorStorage(max_size)` or `LazyMemmapStorage(max_size)`, for TensorDicts.

    Opens or resumes the store at `path` with `options`, as `replaydb.open` does. Steps are only ever appended.
    With `ndim=2`, each env of a batch has its own stream. Pass `shared=True` if collector processes write.
    """

    supports_conditional_update = False

    def __init__(
        self, path: Path, max_size: Amount | None = None, *, ndim: int = 1, device: Any = "cpu", **options: Any
    ) -> None:
        if ndim not in (1, 2):
            raise ValueError(f"ndim must be 1, or 2 for a batch of envs, got {ndim!r}")
        if limits := sorted(options.keys() & {"capacity", "max_disk"}):
            raise TypeError(f"TorchRL's ring has a fixed number of slots: give max_size instead of {limits[0]}")
        self.store = _store.open(path, capacity=max_size, **options)
        if self.store.capacity is None:
            self.store.close()
            raise SchemaError(f"{path}: TorchRL's ring needs a capacity, and this store has none; set one with resize")
        super().__init__(None, self.store.capacity, device=torch.device(device), ndim=ndim)
        self.initialized = True  # or collectors would allocate it by writing made-up steps and emptying it
        self._ring = Ring(self.store, self.max_size)
        self._shared = bool(options.get("shared"))
        self._process = os.getpid()
        self._seen_revision = self._mutation_revision
        self._move_head(len(self))

    def __len__(self) -> int:
        return len(self.store)

    def attach(self, buffer: Any) -> None:
        super().attach(buffer)
        if len(self) and hasattr(buffer, "_init_writer"):
            # The buffer is about to make its writer, which must go on after the steps that are already here.
            buffer._init_writer = buffer._maybe_make_writer(buffer._init_writer)
            buffer._init_writer._cursor = self._head // self._envs

    def get(self, index: Any) -> Any:
        """For a slice or a key, reads only the entries that are then used."""
        if not len(self):
            raise EmptyError(f"{self.store.path}: the storage holds no steps")
        if is_key(index):
            return self[:][index]
        parts = index if isinstance(index, tuple) else (index,)
        slots = select(parts, (len(self) // self._envs, self._envs)[: self.ndim])
        if all(isinstance(part, slice) for part in parts):
            readers = {to_key(name): functools.partial(self._column, name, slots) for name in self._ring.names}
            return lazy_tensordict(readers, torch.Size(slots.shape), self.device)
        leaves = self._ring.read(slots, self._head)
        tensors = {to_key(name): torch.from_numpy(leaf) for name, leaf in leaves.items()}
        return TensorDict(tensors, batch_size=slots.shape, device=self.device)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        if not set_cursor or isinstance(cursor, slice):
            self._refuse_overwrite()
        times = to_numpy(cursor)
        try:
            self._append(times, data)
        except Exception:
            self._rewind_writers(times)
            raise
        if self._shared:
            self.store.flush()  # the next writer's steps must arrive after these

    def dumps(self, path: Path) -> None:
        """Makes a checkpoint and writes its name under `path`. Dumping there again drops that checkpoint."""
        _saves.dump(self.store, self._head, path)

    def loads(self, path: Path) -> None:
        self.load_state_dict(_saves.read(path))

    def state_dict(self) -> dict[str, Any]:
        """Refers to an unnamed checkpoint, so the newest two can be loaded."""
        return _saves.save(self.store, self._head)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._start_over(_saves.restore(self.store, state_dict))

    def flatten(self) -> Storage:
        if self.ndim > 1:
            raise NotImplementedError("open the path again with ndim=1 and mode='r' for a flat view")
        return self

    def __repr__(self) -> str:
        return f"replaydb.torchrl.Storage({str(self.store.path)!r}, max_size={self.max_size}, ndim={self.ndim})"

    def __getstate__(self) -> dict[str, Any]:
        state = super(TensorStorage, self).__getstate__()  # TensorStorage's own part is about tensors in RAM
        state.pop("_len_value", None)
        if get_spawning_popen() is None:
            state["_process"] = None  # not a worker, but a copy that belongs to whoever loads it
        return dict(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_process": state["_process"] or os.getpid()})

    def _empty(self) -> None:
        self.store.clear()
        self._start_over(0)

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
    def _total_shape(self) -> torch.Size | None:
        if self.ndim == 1:
            return torch.Size([self.max_size])
        return torch.Size([self.max_size // self._envs, self._envs]) if len(self) else None

    @property
    def _envs(self) -> int:
        """The length of the second axis, or 1."""
        if self.ndim == 1:
            return 1
        self._follow_other_processes()
        return self._ring.envs() or 1

    @property
    def _head(self) -> int:
        newest = self._last_cursor_index  # shared with worker processes
        return 0 if newest is None else int((newest + 1) * self._envs % self.max_size)

    def _append(self, times: Any, data: Any) -> None:
        if os.getpid() != self._process and not self._shared:
            raise BusyError(f"{self.store.path}: to write from other processes, make the storage with shared=True")
        if isinstance(data, list) and all(isinstance(step, TensorDictBase) for step in data):
            data = torch.stack(data)
        if not isinstance(data, TensorDictBase):
            raise TypeError(f"this storage holds TensorDicts, got a {type(data).__name__}")
        data = data if times.ndim else data.unsqueeze(0)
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
        head = self._head
        if not np.array_equal(times.reshape(-1), (head // envs + np.arange(len(data))) % (self.max_size // envs)):
            self._refuse_overwrite()
        self._follow_other_processes()
        self._ring.append(to_leaves(data), head, envs if self.ndim == 2 else None)
        self._move_head(head + data.numel())
        self._changed()

    def _refuse_overwrite(self) -> NoReturn:
        raise NotImplementedError(
            f"{self.store.path}: steps cannot be changed or written out of order; use add or extend with a "
            "round-robin writer, on a buffer that was constructed with this storage"
        )

    def _start_over(self, head: int) -> None:
        self._ring.forget()
        self._move_head(head)
        self._changed()

    def _move_head(self, slot: int) -> None:
        self._set_last_cursor((slot - 1) % self.max_size // self._envs if len(self) else None)

    def _changed(self) -> None:
        super()._bump_mutation_revision()
        self._seen_revision = self._mutation_revision

    def _follow_other_processes(self) -> None:
        if self._seen_revision != (revision := self._mutation_revision):
            self._ring.forget()
            self._seen_revision = revision

    def _rewind_writers(self, times: Any) -> None:
        """A writer moves on before it stores, and must come back when the steps are refused."""
        for buffer in self._attached_entities:
            writer: Any = getattr(buffer, "_writer", None)
            if hasattr(writer, "_write_count"):
                writer._cursor = self._head // self._envs
                writer._write_count = max(0, writer._write_count - times.size)

    def _column(self, name: str, slots: Slots) -> torch.Tensor:
        self._follow_other_processes()
        return torch.from_numpy(self._ring.column(name, slots, self._head)).to(self.device)
