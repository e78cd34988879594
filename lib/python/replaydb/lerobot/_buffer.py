"""LeRobot's ReplayBuffer, in a store."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from replaydb import _arguments
from replaydb._batch import Batch
from replaydb._buffer_store import BufferStore
from replaydb._field import Field
from replaydb._names import nested_name, split_name
from replaydb._store import Store
from replaydb.errors import EmptyError, FormatError, SchemaError
from replaydb.lerobot._datasets import PICTURES, transitions

Tensors = Mapping[str, torch.Tensor]

_INFO = "complementary_info"
_IMPORTING = "before-dataset"  # This checkpoint exists until a dataset has been read completely.


class _EmptyBufferError(EmptyError, RuntimeError):
    """LeRobot raises a RuntimeError here."""


class ReplayBuffer:
    """Takes the place of `lerobot.rl.buffer.ReplayBuffer`, in the directory `path`.

    Steps of another run raise ExistsError, unless `resume=True` goes on with them, or `resume=False` starts in a
    numbered folder. Pickling makes a checkpoint, and `keep_saves` releases all but that many of the newest saves.
    `storage_device` and `optimize_memory` have no effect: steps are on disk, and a frame is stored once anyway.
    `options` go to `replaydb.open`, and `store` is the store.
    """

    def __init__(
        self,
        path: _arguments.Path,
        capacity: _arguments.Amount | None,
        device: Any = "cuda:0",
        state_keys: Iterable[str] | None = None,
        image_augmentation_function: Callable[[torch.Tensor], torch.Tensor] | None = None,
        use_drq: bool = True,
        storage_device: Any = "cpu",
        optimize_memory: bool = False,
        *,
        resume: bool | None = None,
        keep_saves: int | None = None,
        **options: Any,
    ) -> None:
        will_fill = options.pop("_will_fill", False)
        if image_augmentation_function is None and use_drq:
            from lerobot.rl.buffer import random_shift

            image_augmentation_function = random_shift
        self.device, self.storage_device, self.optimize_memory = device, storage_device, optimize_memory
        self.state_keys = [] if state_keys is None else list(state_keys)
        self.image_augmentation_function, self.use_drq = image_augmentation_function, use_drq
        options = dict(capacity=capacity, **options)
        self._storage = BufferStore(path, options, trainer="lerobot", resume=resume, keep_saves=keep_saves)
        if len(self) and not will_fill and not self._has_steps():
            self.store.close()
            raise FormatError(f"{path} holds only a part of a dataset; call from_lerobot_dataset again to finish it")
        self._shapes: dict[str, dict[str, Any]] = {}  # This has the shapes of the keys of `state` and of the infos.
        self._enum_keys: dict[str, enum.Enum] = {}
        self._add_lock = threading.Lock()  # Threads must not race to create the same field.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_add_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _add_lock=threading.Lock())

    @classmethod
    def from_lerobot_dataset(
        cls,
        path: _arguments.Path,
        lerobot_dataset: Any,
        device: Any = "cuda:0",
        state_keys: Iterable[str] | None = None,
        capacity: _arguments.Amount | None = None,
        *arguments: Any,
        **options: Any,
    ) -> ReplayBuffer:
        """Reads the dataset a frame at a time into an empty store. If it is killed, the next call starts again."""
        if state_keys is None:
            raise ValueError("state_keys must name the dataset's features that make up a state")
        capacity = len(lerobot_dataset) if capacity is None else _arguments.count("capacity", capacity)
        _require_room(capacity, lerobot_dataset)
        buffer = cls(path, capacity, device, state_keys, *arguments, _will_fill=True, **options)
        if buffer._has_steps():
            buffer._storage.for_drawing()  # This raises without resume=True.
        else:
            buffer._fill(lerobot_dataset)
        return buffer

    @property
    def store(self) -> Store:
        return self._storage.store

    def __len__(self) -> int:
        return len(self.store)

    @property
    def size(self) -> int:
        return len(self.store)

    @property
    def capacity(self) -> int | None:
        return self.store.capacity

    def add(
        self,
        state: Tensors,
        action: torch.Tensor,
        reward: Any,
        next_state: Tensors,
        done: Any,
        truncated: Any,
        complementary_info: Mapping[Any, Any] | None = None,
    ) -> None:
        """As in LeRobot, values have a first axis of 1 and become float32, and the first state fixes the keys."""
        with self._add_lock:
            store = self._storage.for_writing()
            info = {self._info_name(key): _floats(value) for key, value in (complementary_info or {}).items()}
            if shapes := self._stored_shapes():
                if new := sorted((state.keys() - shapes["state"].keys()) & set(self.state_keys or state)):
                    raise SchemaError(
                        f"state has {new[0]!r}, which the first transition lacked; give it in all or none"
                    )
                for key in info.keys() - shapes[_INFO].keys():
                    store.add_field(nested_name(_INFO, key), Field(info[key].shape, "float32"))
                    shapes[_INFO][key] = info[key].shape
                info = {key: info.get(key, np.zeros(shape, np.float32)) for key, shape in shapes[_INFO].items()}
            keys = shapes["state"] if shapes else state
            for name, given in {"state": state, "next_state": next_state or {}}.items():
                if missing := [key for key in keys if key not in given]:
                    raise SchemaError(f"{name} lacks {missing[0]!r}; give it, also with optimize_memory")
            step = {
                "state": {key: _floats(state[key]) for key in keys},
                "action": _floats(action),
                "reward": _floats(reward).reshape(()),
                "next_state": {key: _floats(next_state[key]) for key in keys},
                "done": bool(done),
                "truncated": bool(truncated),
            }
            store.add({**step, _INFO: info} if info else step)

    def sample(self, batch_size: int) -> dict[str, Any]:
        self._storage.for_drawing()
        if not (size := len(self)):
            raise _EmptyBufferError(f"{self.store.path} holds no transitions to sample; add some first")
        if batch_size == 0:  # LeRobot's mixer asks the offline buffer for no rows when `online_ratio` is 1.
            return self._finish(self.store[:0].torch(self.device))
        seed = int(torch.randint(2**62, ()))  # The seed comes from torch, so that LeRobot's `set_seed` applies.
        return self._finish(self.store.sample(min(batch_size, size), seed=seed).torch(self.device))

    def get_iterator(
        self, batch_size: int, async_prefetch: bool = True, queue_size: int = 2
    ) -> Iterator[dict[str, Any]]:
        while not async_prefetch or not 0 < batch_size <= len(self) or self._storage.loaded is not None:
            yield self.sample(batch_size)
        self._storage.for_drawing()
        with self.store.batches(batch_size, prefetch=queue_size, device=self.device) as batches:
            yield from map(self._finish, batches)

    def to_lerobot_dataset(self, repo_id: str, fps: float = 1, root: Any = None, task_name: str | None = None) -> None:
        """The learner saves its buffers with this call. Here it makes a checkpoint, and writes no dataset."""
        self._storage.for_writing().checkpoint()

    def _has_steps(self) -> bool:
        """Whether the store has steps, other than those of a partly read dataset."""
        return len(self) > 0 and not any(kept.name == _IMPORTING for kept in self.store.checkpoints())

    def _fill(self, dataset: Any) -> None:
        _require_room(self.capacity, dataset)
        if len(self):
            self.store.restore(_IMPORTING)
        self.store.checkpoint(_IMPORTING)
        for transition in transitions(dataset, self.state_keys):
            self.add(**transition)
        self.store.flush()
        self.store.drop_checkpoint(_IMPORTING)

    def _stored_shapes(self) -> dict[str, dict[str, Any]]:
        if not self._shapes and (fields := self.store.fields):
            named = [(split_name(name), field.shape) for name, field in fields.items()]
            self._shapes = {
                part: {name[-1]: shape for name, shape in named if name[0] == part} for part in ("state", _INFO)
            }
        return self._shapes

    def _info_name(self, key: Any) -> Any:
        """LeRobot's teleoperators name their events with an enum."""
        if not isinstance(key, enum.Enum):
            return key
        self._enum_keys[str(key.value)] = key
        return str(key.value)

    def _finish(self, batch: Batch) -> dict[str, Any]:
        if self.use_drq and self.image_augmentation_function is not None:
            for key in (key for key in batch["state"] if key.startswith(PICTURES)):
                for states in (batch["state"], batch["next_state"]):
                    states[key] = self.image_augmentation_function(states[key])
        info = {self._enum_keys.get(key, key): value for key, value in batch.get(_INFO, {}).items()}
        return {**batch, "done": batch["done"].float(), "truncated": batch["truncated"].float(), _INFO: info or None}


def _require_room(capacity: int | None, dataset: Any) -> None:
    if capacity is not None and capacity < len(dataset):
        raise ValueError(f"capacity must be at least the dataset's {len(dataset)} frames, got {capacity}")


def _floats(value: Any) -> NDArray[np.float32]:
    array = _arguments.to_numpy(value).astype(np.float32, copy=False)
    return array.reshape(array.shape[1:]) if array.shape[:1] == (1,) else array
