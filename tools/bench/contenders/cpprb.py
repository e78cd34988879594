"""cpprb's ReplayBuffer and PrioritizedReplayBuffer."""

from __future__ import annotations

import functools
import operator
from typing import Any

import cpprb
import numpy as np
from recordings import Array, Steps

from contenders.base import ALPHA, BETA, Contender


class Plain(Contender):
    package = "cpprb"
    # It takes keywords only, so `arguments` binds them.
    add: Any = operator.call

    def create(self) -> None:
        first = self._converted(self.recording.take(np.arange(1)))
        fields = {name: {"shape": like.shape[1:] or 1, "dtype": like.dtype} for name, like in first.items()}
        make = functools.partial(cpprb.PrioritizedReplayBuffer, alpha=ALPHA) if self.prioritized else cpprb.ReplayBuffer
        self.buffer = make(self.capacity, **self._options(fields))
        self.sample = self.buffer.sample

    def _options(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {"env_dict": fields}

    def _converted(self, steps: Steps) -> Steps:
        return steps

    def extend(self, steps: Steps) -> None:
        self.buffer.add(**self._converted(steps))
        if steps["terminated"][-1] or steps["truncated"][-1]:
            self.buffer.on_episode_end()

    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        return (functools.partial(self.buffer.add, **self._converted(step)),)

    def observations(self, batch: Any) -> tuple[Array, Array]:
        return batch["obs"], batch["next_obs"]

    def sample_and_update(self, n: int, priorities: Array) -> Any:
        batch = self.buffer.sample(n, BETA)
        self.buffer.update_priorities(batch["indexes"], priorities)
        return batch

    def checkpoint(self) -> None:
        self.buffer.save_transitions(self.folder / "buffer.npz")

    def resume(self) -> None:
        self.create()
        self.buffer.load_transitions(self.folder / "buffer.npz")


class SharedFrames(Plain):
    """With `next_of`, and for stacks `stack_compress`, which wants the frames along the last axis."""

    def _options(self, fields: dict[str, Any]) -> dict[str, Any]:
        del fields["next_obs"]
        stacked = self.recording.obs.shape[1] > 1
        return {"env_dict": fields, "next_of": "obs", "stack_compress": "obs" if stacked else None}

    def _converted(self, steps: Steps) -> Steps:
        depth, frame = self.recording.obs.shape[1], self.recording.frames.shape[1:]
        if depth == 1:
            return steps
        leading = np.shape(steps["reward"])
        return steps | {
            name: np.moveaxis(steps[name].reshape(*leading, depth, *frame), len(leading), -1)
            for name in ("obs", "next_obs")
        }

    def observations(self, batch: Any) -> tuple[Array, Array]:
        if self.recording.obs.shape[1] == 1:
            return super().observations(batch)
        return np.moveaxis(batch["obs"], -1, 1), np.moveaxis(batch["next_obs"], -1, 1)
