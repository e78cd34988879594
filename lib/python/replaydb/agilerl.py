"""The `memory` of AgileRL's off-policy training loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from agilerl.components import replay_buffer
from tensordict import TensorDict

from replaydb import _arguments
from replaydb._buffer_store import BufferStore
from replaydb._store import Store
from replaydb.errors import EmptyError, ExistsError

__all__ = ["ReplayBuffer"]

# A longer batch is a dataset that is being loaded, and has too many rows for a stream each.
_MAX_ENVS = 16_384


class ReplayBuffer(replay_buffer.ReplayBuffer):  # type: ignore[misc]
    """AgileRL's ReplayBuffer in the directory `path`, for one agent or several.

    Steps of another run raise ExistsError, unless `resume=True` goes on with them, or `resume=False` starts in a
    numbered folder. Pickling makes a checkpoint, and `keep_saves` releases all but that many of the newest saves.
    `options` go to `replaydb.open`, and `store` is the store.
    """

    def __init__(
        self,
        path: _arguments.Path,
        max_size: _arguments.Amount | None,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        *,
        resume: bool | None = None,
        keep_saves: int | None = None,
        **options: Any,
    ) -> None:
        self.device, self.dtype = device, dtype
        options = dict(capacity=max_size, **options)
        self._buffer_store = BufferStore(path, options, trainer="agilerl", resume=resume, keep_saves=keep_saves)
        self._cleared_at = 0
        self._has_earlier_steps = len(self.store) > 0

    @property
    def store(self) -> Store:
        return self._buffer_store.store

    def __len__(self) -> int:
        return len(self.store)

    @property
    def size(self) -> int:
        return len(self.store)

    @property
    def counter(self) -> int:
        """The number of steps that were ever added."""
        return self.store._core.added()

    @property
    def max_size(self) -> int:
        return self.store.capacity or 0

    @property
    def initialized(self) -> bool:
        return len(self.store) > 0

    @property
    def storage(self) -> NoReturn:
        raise AttributeError("the steps are on disk, and not in one TensorDict: read them with memory.store[a:b]")

    def add(self, data: TensorDict) -> None:
        """Adds a row of each env."""
        if not data.ndim:
            raise ValueError("a transition needs an axis of envs: set its batch_size, or call unsqueeze(0) on it")
        store = self._buffer_store.for_writing()
        if self._has_earlier_steps and not len(store):
            self._start_ring()
        add = store.add_batch if len(data) <= _MAX_ENVS else store.extend
        add(_with_feature_axes(data))

    def sample(self, batch_size: int, return_idx: bool = False, *, beta: float = 0.4) -> TensorDict:
        """Draws as AgileRL does, from torch's generator. `idxs` are the slots that the rows would have in its ring."""
        self._buffer_store.for_drawing()
        if return_idx and self._has_earlier_steps:
            raise ExistsError(
                f"{self.store.path} has steps of an earlier run, so `idxs` would name other steps in a buffer that "
                "started empty, such as an n_step_memory. Pass resume=False, or start with memory.clear()."
            )
        if not (size := len(self)):
            raise EmptyError(f"{self.store.path} holds no steps to sample; add some first")
        slots = self._sample_indices(min(batch_size, size))
        oldest = (self.counter - self._cleared_at) % size if size == self.max_size else 0
        batch = self.store[(slots - oldest) % size].torch(self.device)
        samples = TensorDict(dict(batch), batch_size=slots.shape, device=self.device)
        if return_idx:
            samples["idxs"] = slots
        return samples

    def clear(self) -> None:
        self.store.clear()
        self._start_ring()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "store" in state:  # The pickles of earlier releases refer to the live store.
            with state.pop("store") as store:
                options = {"mode": store._settings["mode"], "memory": store._settings["memory"]}
                state["_buffer_store"] = BufferStore(store.path, options, trainer="agilerl", resume=True)
        self.__dict__.update(state)

    def _start_ring(self) -> None:
        self._cleared_at, self._has_earlier_steps = self.counter, False


def _with_feature_axes(data: Any) -> dict[str, Any]:
    return {
        key: _with_feature_axes(value) if isinstance(value, Mapping) else value[:, None] if value.ndim == 1 else value
        for key, value in data.items()
    }
