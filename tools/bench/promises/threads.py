"""Calls on one handle that must not wait for each other. Alone and together take turns, as the machine drifts."""

from __future__ import annotations

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import measure
from measure import Setup

import replaydb
from promises.figure import Figure, figure
from promises.loop import Loop

_TURNS = 7
_FRAMES_PER_SECOND = 200


def _time_adds(store: replaydb.Store, loop: Loop, count: int) -> list[float]:
    times = []
    for _ in range(count):
        (chunk,) = loop.chunks(1)
        times.append(measure.seconds_of(store.add, {name: values[0] for name, values in chunk.items()}))
        time.sleep(1 / _FRAMES_PER_SECOND)
    return times


def _consume(store: replaydb.Store, stop: threading.Event) -> None:
    with store.batches(256) as batches:
        while not stop.is_set():
            next(batches)


def adding(setup: Setup) -> list[Figure]:
    loop, alone, beside = Loop(setup, "camera"), [], []
    with replaydb.open(setup.scratch / "store", capacity=setup.scaled(20e3)) as store, ThreadPoolExecutor() as pool:
        loop.feed(store, setup.scaled(20e3))
        for _ in range(_TURNS):
            alone += _time_adds(store, loop, setup.scaled(100))
            stop = threading.Event()
            consuming = pool.submit(_consume, store, stop)
            try:
                beside += _time_adds(store, loop, setup.scaled(100))
            finally:
                stop.set()
            consuming.result()
    usual = statistics.median(alone)
    return [
        figure("add of a camera frame: alone", "seconds", usual),
        figure("add of a camera frame: beside batches(256)", "seconds", statistics.median(beside), 3 * usual),
    ]


def _seconds_per_batch(store: replaydb.Store, threads: int, seconds: float) -> float:
    def draw() -> float:
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() < start + seconds:
            store.sample(256)
            count += 1
        return count / (time.perf_counter() - start)

    with ThreadPoolExecutor(threads) as pool:
        return 1 / sum(rate.result() for rate in [pool.submit(draw) for _ in range(threads)])


def drawing(setup: Setup) -> list[Figure]:
    figures = []
    for workload, steps in (("camera", 20e3), ("atari", 200e3), ("states", 1e6)):
        with replaydb.open(setup.scratch / workload, capacity=setup.scaled(steps), threads=1) as store:
            Loop(setup, workload).feed(store, setup.scaled(steps))
            store.flush()
            turns = [[_seconds_per_batch(store, n, setup.seconds(0.5)) for n in (1, 2)] for _ in range(_TURNS)]
        title = f"{workload}, sample(256) with threads=1: time per batch from two threads, against one"
        # Python holds its lock for a good part of a draw of states.
        bound = None if workload == "states" else 1 / 1.6
        figures.append(figure(title, "ratio", statistics.median(two / one for one, two in turns), bound))
    return figures
