"""The `memory` of AgileRL's off-policy training loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from agilerl.components import replay_buffer
from tensordict import TensorDict

from replaydb import _arguments, _store
from replaydb._warning import warn_caller
from replaydb.errors import EmptyError

__all__ = ["ReplayBuffer"]

# A longer batch is a dataset that is being loaded, and has too many rows for a stream each.
_MOST_ENVS = 16_384


class ReplayBuffer(replay_buffer.ReplayBuffer):  # type: ignore[misc]
    """AgileRL's ReplayBuffer in the directory `path`, for one agent or several. It continues with the steps there.

    `options` go to `replaydb.open`, and `store` is the store.
    """

    def __init__(
        self,
        path: _arguments.Path,
        max_size: _arguments.Amount | None,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        **options: Any,
    ) -> None:
        self.device, self.dtype = device, dtype
        self.store = _store.open(path, capacity=max_size, **options)
        self._cleared_at = 0
        self._has_earlier_steps = len(self.store) > 0

    def __len__(self) -> int:
        return len(self.store)

    @property
    def size(self) -> int:
        return len(self.store)

    @property
    def counter(self) -> int:
        """The steps that were ever added."""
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
        add = self.store.add_batch if len(data) <= _MOST_ENVS else self.store.extend
        add(_with_feature_axes(data))

    def sample(self, batch_size: int, return_idx: bool = False, *, beta: float = 0.4) -> TensorDict:
        """Draws as AgileRL does, from torch's generator. `idxs` are the places that the rows would have in its ring."""
        if not (size := len(self)):
            raise EmptyError(f"{self.store.path} holds no steps to sample; add some first")
        places = self._sample_indices(min(batch_size, size))
        oldest = (self.counter - self._cleared_at) % size if size == self.max_size else 0
        batch = self.store[(places - oldest) % size].torch(self.device)
        samples = TensorDict(dict(batch), batch_size=places.shape, device=self.device)
        if return_idx:
            samples["idxs"] = places
            if self._has_earlier_steps:
                warn_caller(
                    f"{self.store.path} has steps of an earlier run, so `idxs` do not name the same steps in a buffer "
                    "that started empty, such as an n_step_memory; beside one, start with memory.clear()"
                )
        return samples

    def clear(self) -> None:
        self.store.clear()
        self._cleared_at, self._has_earlier_steps = self.counter, False


def _with_feature_axes(data: Any) -> dict[str, Any]:
    return {
        key: _with_feature_axes(value) if isinstance(value, Mapping) else value[:, None] if value.ndim == 1 else value
        for key, value in data.items()
    }
