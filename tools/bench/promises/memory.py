"""Peak resident memory grows by at most the budget, 32 MiB and the batches that the caller holds."""

from __future__ import annotations

import measure
import numpy as np
import processes
from measure import MIB, Setup

import replaydb
from promises.figure import Figure, figure
from promises.loop import NOISE_STEP_BYTES, Loop

_BUDGET = 64 * MIB
_BATCH = 256


def _bound(loop: Loop, budget: int = _BUDGET) -> int:
    """One batch is alive at a time, with an id, a weight and a discount for each row."""
    return budget + 32 * MIB + _BATCH * (loop.step_bytes + 16)


def _fill_and_sample(setup: Setup, workload: str, steps: int, batches: int, title: str) -> list[Figure]:
    loop = Loop(setup, workload)
    memory = measure.Memory()
    with replaydb.open(setup.scratch / "store", capacity=steps, memory=_BUDGET) as store:
        loop.feed(store, steps)
        store.flush()
        filled = memory.growth()
        for _ in range(batches):
            store.sample(_BATCH)
    details = {"disk": measure.disk_bytes(setup.scratch)}
    return [
        figure(f"{title}: peak memory, filling", "bytes", filled, _BUDGET + 32 * MIB, **details),
        figure(f"{title}: peak memory, then sampling", "bytes", memory.growth(), _bound(loop), **details),
    ]


def _small_and_large(setup: Setup, workload: str, batches: int, sizes: list[tuple[int, str]]) -> list[Figure]:
    small, large = (
        processes.isolated(_fill_and_sample, setup, workload, steps, batches, title) for steps, title in sizes
    )
    difference = abs(large[-1]["value"] - small[-1]["value"])
    return [*small, *large, figure(f"{workload}: the large and the small differ by", "bytes", difference, 16 * MIB)]


def images(setup: Setup) -> list[Figure]:
    sizes = [setup.scaled(size) for size in (0.5e9, 20e9)]
    titled = [(-(-size // NOISE_STEP_BYTES), f"{size / 1e9:.3g} GB of noise images") for size in sizes]
    return _small_and_large(setup, "noise", setup.scaled(300), titled)


def states(setup: Setup) -> list[Figure]:
    titled = [(steps, f"{steps:,} states") for steps in (setup.scaled(2e6), setup.scaled(1e8))]
    return _small_and_large(setup, "states", setup.scaled(3_000), titled)


def priorities(setup: Setup) -> list[Figure]:
    loop, steps = Loop(setup, "states"), setup.scaled(1e8)
    random = np.random.default_rng(0)
    memory = measure.Memory()
    with replaydb.open(setup.scratch / "store", capacity=steps, memory=_BUDGET, priority_alpha=0.6) as store:
        loop.feed(store, steps)
        for _ in range(3):
            for _ in range(setup.scaled(500)):
                loop.feed(store, 4)
                store.update_priorities(store.sample(_BATCH).ids, random.exponential(size=_BATCH))
            store.checkpoint()
    title = f"{steps:,} states with priorities: peak memory"
    figures = [figure(f"{title}, sampling, updating and checkpointing", "bytes", memory.growth(), _bound(loop))]
    with replaydb.open(setup.scratch / "store", memory=_BUDGET, priority_alpha=0.6) as store:
        store.restore()
        store.sample(_BATCH)
    return [*figures, figure(f"{title}, then reopening and restoring", "bytes", memory.growth(), _bound(loop))]


def level(setup: Setup) -> list[Figure]:
    """Every way to draw a batch, in turn. A leak of 6 bytes a batch would exceed the bound."""
    loop, rounds = Loop(setup, "states"), setup.scaled(2_500)
    errors = np.random.default_rng(0).exponential(size=16)
    readings = []
    memory = measure.Memory()
    with replaydb.open(setup.scratch / "store", capacity=200_000, memory=_BUDGET, priority_alpha=0.6) as store:
        loop.feed(store, 200_000)
        with store.batches(16) as prefetched:
            for _ in range(100):
                for _ in range(rounds):
                    store.update_priorities(store.sample(16).ids, errors)
                    store.sample(16, n_step=3)
                    store.sample_sequences(2, 8)
                    next(prefetched)
                readings.append(measure.resident_bytes())
    title = f"{400 * rounds:,} batches"
    rise = max(readings[-20:]) - max(readings[:20])
    return [
        figure(f"{title}: peak memory", "bytes", memory.growth(), _bound(loop)),
        figure(f"{title}: memory's rise from the first fifth to the last", "bytes", rise, 4 * MIB, resident=readings),
    ]


def many_envs(setup: Setup) -> list[Figure]:
    loop, envs, calls = Loop(setup, "states"), 4096, setup.scaled(1_500)
    memory = measure.Memory()
    with replaydb.open(setup.scratch / "store", capacity=envs * calls) as store:
        loop.feed_envs(store, envs, calls)
        for _ in range(setup.scaled(1_000)):
            store.sample(_BATCH, n_step=3)
    title = f"4,096 envs, {envs * calls:,} states, the default budget: peak memory"
    return [figure(title, "bytes", memory.growth(), _bound(loop, 256 * MIB))]


def _bursts(setup: Setup, budget: int) -> Figure:
    random = np.random.default_rng(0)
    rows = {"state": random.random((setup.scaled(400e3), 100), np.float32)}
    count = setup.scaled(6e3)
    frames = {"state": rows["state"][:count], "image": random.integers(0, 256, (count, 4, 84, 84), np.uint8)}
    fields = {"image": replaydb.Field((4, 84, 84), "uint8", optional=True)}
    ids, errors = np.ones((setup.scaled(20e3), _BATCH), np.int64), random.random(setup.scaled(20e3) * _BATCH)
    memory = measure.Memory()
    with replaydb.open(
        setup.scratch / "store", capacity=setup.scaled(1e6), memory=budget, fields=fields, priority_alpha=0.6
    ) as store:
        for _ in range(5):
            store.extend(rows)
            store.extend(frames)
            ids[:] = store.sample(_BATCH, fields="state").ids
            store.update_priorities(ids, errors)
    title = f"bursts of rows, frames and priority updates at {budget // MIB} MiB: peak memory"
    return figure(title, "bytes", memory.growth(), budget + 32 * MIB)


def bursts(setup: Setup) -> list[Figure]:
    """The write buffers at their fullest: rows, frames and priority updates in turn, each faster than the disk."""
    return [processes.isolated(_bursts, setup, budget) for budget in (_BUDGET, 128 * MIB, 256 * MIB)]
