"""Calls whose cost must not follow the size of the store, and a consumer that must not wait."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable

import measure
import numpy as np
import processes
from measure import Setup

import replaydb
from promises.figure import Figure, figure
from promises.loop import Loop


def _phase_times(setup: Setup, size: int) -> dict[str, float]:
    """Medians of five. States make the most steps and episodes for a size."""
    loop, path = Loop(setup, "states"), setup.scratch / "store"
    store = replaydb.open(path, capacity=10**10)
    while store.stats()["live_bytes"] < size:
        loop.feed(store, min(1 + size // 10_000, 100_000))
    store.flush()
    times = defaultdict(list)
    for _ in range(5):
        loop.feed(store, 1_000)
        steps = len(store)
        times["checkpoint after 1,000 steps"].append(measure.seconds_of(store.checkpoint, "phase"))
        times["clear"].append(measure.seconds_of(store.clear))
        times["restore"].append(measure.seconds_of(store.restore))
        store.close()
        start = time.perf_counter()
        store = replaydb.open(path)
        found = len(store)
        times["open"].append(time.perf_counter() - start)
        if found != steps:
            raise RuntimeError(f"{steps:,} steps were checkpointed, but {found:,} came back")
    times["clear with the checkpoints (once)"].append(measure.seconds_of(lambda: store.clear(checkpoints=True)))
    store.close()
    return {call: statistics.median(seconds) for call, seconds in times.items()}


def phases(setup: Setup) -> list[Figure]:
    sizes = setup.scaled(100e6), setup.scaled(10e9)
    small, large = (processes.isolated(_phase_times, setup, size) for size in sizes)
    figures = []
    for call in small:
        figures += [
            figure(f"{call}, {sizes[0] / 1e6:,.0f} MB", "seconds", small[call]),
            figure(f"{call}, {sizes[1] / 1e6:,.0f} MB", "seconds", large[call], min(0.1, 2 * small[call] + 0.01)),
        ]
    return figures


def rare_windows(setup: Setup) -> list[Figure]:
    """Of every 10,000 steps, one episode is just long enough for a window, and the others have 10 steps or fewer."""
    period, length = 10_000, 64
    periods = max(2, setup.scaled(200))
    offsets = np.arange(period)
    steps = setup.recording("states").take(offsets)
    steps["truncated"] = (offsets == length - 1) | (offsets >= length) & (offsets % 10 == 9)
    with replaydb.open(setup.scratch / "store", capacity=period * periods) as store:
        for index in range(periods):
            store.extend(steps, time=index * period + offsets)
        store.flush()
        first = measure.seconds_of(store.sample_sequences, 16, length)
        timing = measure.time_calls(
            store.sample_sequences, measure.repeated(16, length, per_round=1), setup.seconds(1)
        ).summary()
        times = np.concatenate([store.sample_sequences(16, length)["time"] for _ in range(10)])
    wrong = (times != times[:, :1] // period * period + np.arange(length)).any(axis=1)
    title = f"sample_sequences(16, 64), 1 valid start in 10,000, {period * periods:,} steps"
    return [
        figure(f"{title}: invalid windows of {len(wrong)}", "count", int(wrong.sum()), 0),
        figure(f"{title}: the first call", "seconds", first),
        figure(f"{title}: median", "seconds", timing["median"], 0.01),
    ]


def _compute(seconds: float) -> None:
    stop = time.perf_counter() + seconds
    while time.perf_counter() < stop:
        pass


def _waiting_share(store: replaydb.Store, consume: Callable[[float], None], count: int) -> float:
    with store.batches(256) as batches:
        waits, works = [], []
        for _ in range(10 + count):
            start = time.perf_counter()
            # The loop's last batch is let go here, so releasing it counts as waiting too.
            _batch = next(batches)
            waits.append(time.perf_counter() - start)
            works.append(measure.seconds_of(consume, 0.01))
    return sum(waits[10:]) / (sum(waits[10:]) + sum(works[10:]))


def waiting(setup: Setup) -> list[Figure]:
    steps = setup.scaled(200e3)
    with replaydb.open(setup.scratch / "store", capacity=steps) as store:
        for chunk in setup.recording("atari").chunks(0, steps):
            store.extend(chunk)
        store.flush()
        return [
            figure(
                f"batches(256) of Atari, a consumer that {does} for 10 ms: time spent waiting",
                "share",
                _waiting_share(store, consume, setup.scaled(400)),
                0.01,
            )
            for does, consume in (("sleeps, as on a GPU,", time.sleep), ("holds a core and the GIL", _compute))
        ]
