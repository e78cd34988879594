"""Processes, and the handles of one process, share one cache."""

from __future__ import annotations

import contextlib
import pathlib

import measure
import numpy as np
import processes
from measure import MIB, Setup

import replaydb
from promises.figure import Figure, figure
from promises.loop import NOISE_STEP_BYTES, Loop

_BUDGET = 256 * MIB
_WORKERS = 8


class _Worker:
    def __init__(self, setup: Setup, path: pathlib.Path) -> None:
        self.setup, self.path = setup, path

    def proportional_bytes(self) -> int:
        return measure.proportional_bytes()

    def sample(self, batch: int) -> float:
        self.store = replaydb.open(self.path, mode="r", memory=_BUDGET)
        for _ in range(self.setup.scaled(3_000)):
            self.store.sample(batch)
        return float(self.store.stats()["cache_hit_rate"])


def _workers(setup: Setup, workload: str, steps: int, batch: int) -> Figure:
    path = setup.scratch / "store"
    with replaydb.open(path, capacity=steps) as store:
        Loop(setup, workload).feed(store, steps)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(processes.hosted(_Worker, setup, path)) for _ in range(_WORKERS)]
        before = sum(worker("proportional_bytes") for worker in workers)
        hit_rates = [worker("sample", batch) for worker in workers]
        growth = sum(worker("proportional_bytes") for worker in workers) - before
    title = f"8 processes at 256 MiB, on {measure.disk_bytes(path) / 1e9:.2g} GB of {workload}: summed PSS"
    return figure(title, "bytes", growth, _BUDGET + _WORKERS * 16 * MIB, hit_rates=hit_rates)


def workers(setup: Setup) -> list[Figure]:
    cases = [("states", setup.scaled(1e7), 256), ("noise", setup.scaled(2e9 / NOISE_STEP_BYTES), 32)]
    return [processes.isolated(_workers, setup, *case) for case in cases]


def _phases(setup: Setup, phases: int, steps: int) -> Figure:
    frames = np.random.default_rng(0).integers(0, 256, (setup.scaled(1_000), 64, 64, 3), np.uint8)
    path = setup.scratch / "store"
    memory = measure.Memory()
    with replaydb.open(path, capacity=1_000_000, memory=64 * MIB) as store, contextlib.ExitStack() as stack:
        sources = {"live": (store, 1)}
        for phase in range(phases):
            for _ in range(steps // 1_000):
                store.extend(obs=frames)
            mixed = replaydb.mix(sources)
            for _ in range(setup.scaled(500)):
                mixed.sample(256)
            store.checkpoint(name := f"phase-{phase}")
            store.clear()
            sources[name] = (stack.enter_context(replaydb.open(path, mode="r", checkpoint=name)), 1)
    title = f"{phases} rehearsed phases, {measure.disk_bytes(path) / 1e9:.2g} GB, the default budget: peak memory"
    return figure(title, "bytes", memory.growth(), _BUDGET + 32 * MIB + 256 * frames[0].nbytes)


def phases(setup: Setup) -> list[Figure]:
    """Each phase mixes the live store with a read-only handle on each earlier phase, as the guide shows."""
    return [processes.isolated(_phases, setup, *case) for case in ((4, 15_000), (40, 5_000))]
