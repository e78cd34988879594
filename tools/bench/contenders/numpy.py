"""A ring of plain arrays with no checks: the least that an uncompressed buffer in Python can cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from recordings import Array, Steps

from contenders.base import Contender


class Arrays(Contender):
    package = "numpy"

    def create(self) -> None:
        first = self.recording.take(np.arange(1))
        self._adopt({name: np.zeros((self.capacity, *like.shape[1:]), like.dtype) for name, like in first.items()})

    def _adopt(self, arrays: Steps) -> None:
        self.arrays = arrays
        self.cursor = 0
        self.random = np.random.default_rng(0)

    def extend(self, steps: Steps) -> None:
        start, self.cursor = self.cursor, self.cursor + len(steps["reward"])
        for name, values in steps.items():
            self.arrays[name][start : self.cursor] = values

    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        return (step,)

    def add(self, step: dict[str, Any]) -> None:
        at = self.cursor % self.capacity
        for name, value in step.items():
            self.arrays[name][at] = value
        self.cursor += 1

    def _gather(self, positions: Array) -> Steps:
        return {name: values.take(positions, axis=0) for name, values in self.arrays.items()}

    def sample(self, n: int) -> Steps:
        return self._gather(self.random.integers(self.capacity, size=n))

    def sequence_sampler(self, n: int, length: int) -> Callable[[], Any]:
        starts = self.recording.window_starts(self.capacity, length)
        return lambda: self._gather(self.random.choice(starts, (n, 1)) + np.arange(length))

    def observations(self, batch: Any) -> tuple[Array, Array]:
        return batch["obs"], batch["next_obs"]

    def checkpoint(self) -> None:
        for name, values in self.arrays.items():
            np.save(self.folder / name, values)

    def resume(self) -> None:
        self._adopt({path.stem: np.load(path) for path in self.folder.glob("*.npy")})
