"""Tianshou's ReplayBuffer and PrioritizedReplayBuffer."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from recordings import Array, Steps
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

from contenders.base import ALPHA, BETA, Contender

_NAMES = {"next_obs": "obs_next", "action": "act", "reward": "rew"}


class Plain(Contender):
    package = "tianshou"

    def create(self) -> None:
        make: Any = PrioritizedReplayBuffer if self.prioritized else ReplayBuffer
        self._adopt(make(self.capacity, alpha=ALPHA, beta=BETA, **self._options()))

    def _options(self) -> dict[str, Any]:
        return {}

    def _adopt(self, buffer: Any) -> None:
        self.buffer = buffer
        self.add = buffer.add
        self.sample = buffer.sample

    def _batch(self, steps: dict[str, Any]) -> Any:
        return Batch({_NAMES.get(name, name): values for name, values in steps.items()})

    def _stored(self, steps: Steps) -> Any:
        return self._batch(steps)

    def extend(self, steps: Steps) -> None:
        # Its bulk call loops over the steps in Python, so this writes its arrays as `add` would.
        buffer = self.buffer
        rows = np.arange(len(buffer), len(buffer) + len(steps["reward"]))
        if not len(buffer):
            buffer.add(self._batch({name: values[0] for name, values in steps.items()}))
        buffer._meta[rows] = self._stored(steps | {"done": steps["terminated"] | steps["truncated"]})
        buffer.last_index[0] = rows[-1]
        buffer._size = int(rows[-1]) + 1
        buffer._insertion_idx = buffer._size % self.capacity
        if self.prioritized:
            buffer.init_weight(rows)

    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        return (self._batch(step),)

    def observations(self, batch: Any) -> tuple[Array, Array]:
        return batch[0].obs, batch[0].obs_next

    def sample_and_update(self, n: int, priorities: Array) -> Any:
        batch = self.buffer.sample(n)
        self.buffer.update_weight(batch[1], priorities)
        return batch

    def sequence_sampler(self, n: int, length: int) -> Callable[[], Any]:
        # It has no sampler of windows, but can index them; finding the valid ones is not charged to it.
        starts = self.recording.window_starts(self.capacity, length)
        return lambda: (self.buffer[(np.random.choice(starts, (n, 1)) + np.arange(length)).ravel()], None)

    def checkpoint(self) -> None:
        with (self.folder / "buffer.pkl").open("wb") as file:
            pickle.dump(self.buffer, file, pickle.HIGHEST_PROTOCOL)

    def resume(self) -> None:
        with (self.folder / "buffer.pkl").open("rb") as file:
            self._adopt(pickle.load(file))


class SharedFrames(Plain):
    """As its Atari examples have it: one frame per step, but an episode's final observation is lost."""

    def _options(self) -> dict[str, Any]:
        return {"stack_num": self.recording.obs.shape[1], "ignore_obs_next": True, "save_only_last_obs": True}

    def _batch(self, steps: dict[str, Any]) -> Any:
        shape = (*np.shape(steps["reward"]), -1, *self.recording.frames.shape[1:])
        return super()._batch(steps | {name: steps[name].reshape(shape) for name in ("obs", "next_obs")})

    def _stored(self, steps: Steps) -> Any:
        batch = self._batch(steps)
        batch.pop("obs_next")
        batch.obs = batch.obs[:, -1]
        return batch
