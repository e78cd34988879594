"""One row of the sweep, and the steps that the rows share."""

from __future__ import annotations

import dataclasses
import pathlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from measure import Setup
from recordings import Array, Steps

import replaydb

EPISODE = 200
Call = Callable[[], Any]


@dataclasses.dataclass(frozen=True)
class Case:
    """A call of replaydb's, and what a user would run instead. Both may be repeated any number of times."""

    title: str
    ours: Call
    against: str
    theirs: Call
    target: float | None = None  # for their time over ours
    finish: Call | None = None  # Our turn ends with this, so that no work stays in the background. It is timed.
    before: Call | None = None  # This comes before each of our calls, and is not timed.
    repeats: int = 1  # how many calls `ours` and `theirs` stand for

    def time_ours(self, seconds: float) -> float:
        return _seconds_a_call(self.ours, seconds * (10 if self.finish else 1), self.before, self.finish) / self.repeats

    def time_theirs(self, seconds: float) -> float:
        return _seconds_a_call(self.theirs, seconds) / self.repeats


Cases = Iterator[Case]


def _seconds_a_call(call: Call, seconds: float, before: Call | None = None, finish: Call | None = None) -> float:
    """Each result lives until the next arrives, as a trainer's batch does."""
    clock, calls, spent, run = time.perf_counter, 0, 0.0, 1
    deadline = clock() + seconds
    while not calls or clock() < deadline:
        if before:
            before()
        start = clock()
        for _ in range(run):
            held = call()
        spent, calls = spent + clock() - start, calls + run
        run = 1 if before else min(calls, 64)
    del held
    start = clock()
    if finish:
        finish()
    return (spent + clock() - start) / calls


def states(steps: int, floats: int = 17, envs: int = 1) -> Steps:
    """Random transitions in the order of arrival, so a step's successor lies `envs` rows later."""
    random = np.random.default_rng(0)
    obs = random.standard_normal((steps + envs, floats), np.float32)
    return {
        "obs": obs[:-envs],
        "action": random.random((steps, 6), np.float32),
        "reward": random.random(steps, np.float32),
        "next_obs": obs[envs:].copy(),
        "done": np.arange(steps) // envs % EPISODE == EPISODE - 1,
    }


def rows(steps: Steps, index: Any) -> Steps:
    return {name: values[index] for name, values in steps.items()}


def take(steps: Steps, index: Array) -> Steps:
    """NumPy's quickest gather."""
    return {name: values.take(index, axis=0) for name, values in steps.items()}


def count(steps: Steps) -> int:
    return len(next(iter(steps.values())))


def stored(path: pathlib.Path, steps: Steps, envs: int = 1, **options: Any) -> replaydb.Store:
    """A full store of the steps, within its budget, and with its cache loaded."""
    store = replaydb.open(path, **{"capacity": count(steps), "memory": "1GiB", **options})
    if envs == 1:
        store.extend(steps)
    else:
        for first in range(0, count(steps), envs):
            store.add_batch(rows(steps, slice(first, first + envs)))
    store.flush()
    for _ in range(20):
        store.sample(int(np.clip((16 << 20) * len(store) / store.stats()["raw_bytes"], 1, 4096)))
    return store


def whole_episodes(setup: Setup, steps: float, envs: int = 1) -> int:
    return max(setup.scaled(steps) // (EPISODE * envs), 2) * EPISODE * envs
