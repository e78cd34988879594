"""A store with the million segments of 4 TB, each made tiny, beside one with a thousand."""

from __future__ import annotations

import pathlib
import statistics
import subprocess
import time
from collections import defaultdict

import measure
import numpy as np
import processes
from measure import MIB, Setup

import replaydb
from promises.figure import Figure, figure

_BUDGET = 64 * MIB
# A step is a row of 53 bytes and a frame of 512, so the second step fills a segment.
_SEGMENT_BYTES = 1100
_STEPS_PER_SEGMENT = 2


def _steps(first: int, count: int) -> dict[str, np.ndarray]:
    times = np.arange(first, first + count)
    obs = np.random.default_rng(first).integers(0, 256, (count, 512), np.uint8)
    return {"t": times, "obs": obs, "done": times % 100 == 99}


def _create(setup: Setup, path: pathlib.Path, segments: int) -> None:
    steps = segments * _STEPS_PER_SEGMENT
    with replaydb.open(path, capacity=steps) as store:
        for first in range(0, steps, 10_000):
            store.extend(_steps(first, min(10_000, steps - first)))
    subprocess.run([setup.built("split_segments"), path, str(_SEGMENT_BYTES)], check=True)
    # Each segment takes one page of the file.
    with replaydb.open(path, mode="r") as store:
        made = store.stats()["live_bytes"] // 4096
    if made != segments:
        raise RuntimeError(f"the store has {made:,} segments, not {segments:,}")
    (path / "replaydb.index").unlink()


def _use(setup: Setup, path: pathlib.Path) -> tuple[dict[str, float], int]:
    """Median times and the peak memory. The ring is full, so each commit evicts."""
    times = defaultdict(list)
    memory = measure.Memory()

    def timed_open(title: str) -> replaydb.Store:
        start = time.perf_counter()
        store = replaydb.open(path, memory=_BUDGET)
        len(store)
        times[title].append(time.perf_counter() - start)
        return store

    def commit(store: replaydb.Store, segments: int) -> None:
        store.extend(_steps(int(store[-1:]["t"][0]) + 1, segments * _STEPS_PER_SEGMENT))
        store.flush()

    timed_open("open without an index").close()
    for _ in range(9):
        timed_open("open").close()
    with timed_open("open") as store:
        times["a writer's first commit, which checks the file"].append(measure.seconds_of(commit, store, 1))
        for _ in range(30):
            times["a commit that evicts a segment"].append(measure.seconds_of(commit, store, 1))
            times["a commit that evicts 50"].append(measure.seconds_of(commit, store, 50))
            times["stats"].append(measure.seconds_of(store.stats))
        for _ in range(setup.scaled(1000)):
            times["sample(256)"].append(measure.seconds_of(store.sample, 256))
        if (np.diff(store.sample_sequences(64, 16)["t"]) != 1).any():
            raise RuntimeError("a window's steps do not follow each other")
        for _ in range(3):
            times["checkpoint"].append(measure.seconds_of(store.checkpoint))
            times["clear"].append(measure.seconds_of(store.clear))
            times["restore"].append(measure.seconds_of(store.restore))
    return {call: statistics.median(seconds) for call, seconds in times.items()}, memory.growth()


def _create_and_use(setup: Setup, segments: int) -> tuple[dict[str, float], int]:
    _create(setup, setup.scratch / "store", segments)
    return processes.isolated(_use, setup, setup.scratch / "store")


def many(setup: Setup) -> list[Figure]:
    few, most = 1000, max(1000, setup.scaled(1e6))
    (small, small_peak), (large, large_peak) = (processes.isolated(_create_and_use, setup, n) for n in (few, most))
    figures = [
        figure(f"{count:,} segments: peak memory", "bytes", peak, _BUDGET + 32 * MIB)
        for count, peak in ((few, small_peak), (most, large_peak))
    ]
    for call in small:
        bound = 2 * small[call] + 0.01 if call == "open" or call.startswith("a commit") else None
        figures += [
            figure(f"{few:,} segments: {call}", "seconds", small[call]),
            figure(f"{most:,} segments: {call}", "seconds", large[call], bound),
        ]
    return figures
