"""A recording laid out as plain arrays, so that feeding a store allocates nothing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from measure import Setup
from recordings import Steps

import replaydb

NOISE_STEP_BYTES = 4 * 84 * 84


class Loop:
    def __init__(self, setup: Setup, workload: str, channel_last: bool = False) -> None:
        recording = setup.recording(workload)
        self.length = len(recording)
        self.step_bytes = recording.step_bytes
        self.steps = recording.take(np.arange(self.length))
        for name in ("obs", "next_obs") if channel_last else ():
            self.steps[name] = np.stack(list(np.moveaxis(self.steps[name], 1, 0)), axis=-1)
        self._time = 0

    def chunks(self, count: int) -> Iterator[Steps]:
        """The next `count` steps."""
        stop = self._time + count
        while self._time < stop:
            start = self._time % self.length
            size = min(max(1, (2 << 20) // self.step_bytes), stop - self._time, self.length - start)
            self._time += size
            yield {name: values[start : start + size] for name, values in self.steps.items()}

    def feed(self, store: replaydb.Store, count: int) -> None:
        for steps in self.chunks(count):
            store.extend(steps)

    def feed_envs(self, store: replaydb.Store, envs: int, calls: int) -> None:
        """Each env plays the loop from a different place."""
        starts = np.arange(envs) * self.length // envs
        for time in range(calls):
            rows = (starts + time) % self.length
            store.add_batch({name: values[rows] for name, values in self.steps.items()})
