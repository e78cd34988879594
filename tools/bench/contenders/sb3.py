"""Stable-Baselines3's ReplayBuffer."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from recordings import Array, Steps
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl

from contenders.base import Contender


class Plain(Contender):
    package = "stable-baselines3"
    optimized = False

    def create(self) -> None:
        recording = self.recording
        continuous = recording.action.ndim > 1
        self._adopt(
            ReplayBuffer(
                self.capacity,
                spaces.Box(0, 255, recording.obs_shape, recording.frames.dtype.type),
                spaces.Box(-1, 1, recording.action.shape[1:]) if continuous else spaces.Discrete(18),
                device="cpu",
                optimize_memory_usage=self.optimized,
                handle_timeout_termination=False,
            )
        )

    def _adopt(self, buffer: Any) -> None:
        self.buffer = buffer
        self.add = buffer.add
        self.sample = buffer.sample

    def extend(self, steps: Steps) -> None:
        # SB3 adds only one step at a time, so this writes its arrays as `add` would.
        buffer, count = self.buffer, len(steps["reward"])
        rows = slice(buffer.pos, buffer.pos + count)
        buffer.observations[rows, 0] = steps["obs"]
        if not self.optimized:
            buffer.next_observations[rows, 0] = steps["next_obs"]
        buffer.actions[rows, 0] = steps["action"].reshape(count, -1)
        buffer.rewards[rows, 0] = steps["reward"]
        buffer.dones[rows, 0] = steps["terminated"] | steps["truncated"]
        buffer.full, buffer.pos = rows.stop == self.capacity, rows.stop % self.capacity

    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        values = (step["obs"], step["next_obs"], step["action"], step["reward"], step["terminated"] | step["truncated"])
        return (*(np.asarray(value)[None] for value in values), [{}])

    def observations(self, batch: Any) -> tuple[Array, Array]:
        return batch.observations.numpy(), batch.next_observations.numpy()

    def checkpoint(self) -> None:
        save_to_pkl(self.folder / "buffer.pkl", self.buffer)

    def resume(self) -> None:
        self._adopt(load_from_pkl(self.folder / "buffer.pkl"))


class Optimized(Plain):
    """With `optimize_memory_usage`: half the memory, but an episode's final observation is lost."""

    optimized = True
