"""Unusual calls, each beside the ordinary one whose cost it should have."""

from __future__ import annotations

import contextlib
import functools
import pathlib
import statistics
import threading
import time
from typing import Any

import measure
import numpy as np
import processes
from measure import MIB, Setup

import replaydb
from promises.figure import Figure, figure


def _pair(easy: str, hard: str, times: list[float], factor: float | None) -> list[Figure]:
    return [figure(easy, "seconds", times[0]), figure(hard, "seconds", times[1], factor and factor * times[0])]


def _episodes(path: pathlib.Path, steps: int, length: int, **options: Any) -> replaydb.Store:
    store = replaydb.open(path, capacity=steps, **options)
    for first in range(0, steps, 100_000):
        times = np.arange(first, min(first + 100_000, steps))
        obs = np.float32(times[:, None] + np.arange(8))
        store.extend(obs=obs, next_obs=obs + 1, reward=obs[:, 0], done=times % length == length - 1)
    store.flush()
    return store


def agents(setup: Setup) -> list[Figure]:
    calls = []
    for name, last in (("together", np.full(512, 7)), ("apart", np.arange(512) % 8)):
        store = replaydb.open(setup.scratch / name, capacity=2000)
        for time_step in range(2000):
            obs = np.full((512, 4), time_step, np.float32)
            store.add(obs=obs, next_obs=obs + 1, reward=obs[:, 0], done=time_step % 8 >= last)
        store.flush()
        calls.append(functools.partial(store.sample, 256, n_step=3))
    title = "512 agents that end {}: sample(256, n_step=3)"
    return _pair(title.format("together"), title.format("one by one"), measure.medians_in_turns(*calls), 3)


def whole_episodes(setup: Setup) -> list[Figure]:
    figures = []
    for where, memory, factor in (("in the cache", "256MiB", 5), ("past the budget", "8MiB", None)):
        with _episodes(setup.scratch / memory, setup.scaled(1e6), 200, memory=memory) as store:
            times = measure.medians_in_turns(
                *(functools.partial(store.sample_sequences, 32, length) for length in (100, 200))
            )
        title = f"episodes of 200 steps, {where}: 32 windows of "
        figures += _pair(title + "100", title + "200", times, factor)
    return figures


def no_window(setup: Setup) -> list[Figure]:
    def refused() -> None:
        with contextlib.suppress(replaydb.EmptyError):
            store.sample_sequences(32, 500)
            raise RuntimeError("a window was drawn that the ring cannot hold")

    with replaydb.open(setup.scratch / "store", capacity=setup.scaled(1e6)) as store:
        for _ in range(600):
            store.add_batch(obs=np.zeros((4096, 8), np.float32))
        title = "a ring of 4,096 streams that is too short for any window: "
        return [
            figure(title + "the first refusal", "seconds", measure.seconds_of(refused)),
            figure(title + "later ones", "seconds", measure.medians_in_turns(refused)[0]),
        ]


def priority_at_ends(setup: Setup) -> list[Figure]:
    figures = []
    for envs, steps in ((1, setup.scaled(2e6)), (64, setup.scaled(2e6)), (64, setup.scaled(20e6))):
        with replaydb.open(setup.scratch / f"{envs}-{steps}", capacity=steps, priority_alpha=1) as store:
            rows = 10_000 if envs == 1 else envs
            for first in range(0, steps, rows):
                numbers = first + np.arange(rows)
                done = (numbers // envs + numbers % envs) % 50 == 49
                add = store.extend if envs == 1 else store.add_batch
                add(obs=np.zeros((rows, 8), np.float32), done=done, priority=done * 1e3)
            store.flush()

            def draw_and_update(store: replaydb.Store = store) -> None:
                store.update_priorities(store.sample_sequences(32, 8).ids[:, 0], 0)

            title = f"{steps:,} steps, {envs} streams, all priority on episodes' ends; 32 windows of 8, updated: "
            figures.append(figure(title + "the first call", "seconds", measure.seconds_of(draw_and_update)))
            figures.append(figure(title + "later ones", "seconds", measure.medians_in_turns(draw_and_update)[0]))
    return figures


def beside_writer(setup: Setup) -> list[Figure]:
    frames = np.random.default_rng(0).integers(0, 256, (1000, 20_000), np.uint8)
    stop = threading.Event()

    def write() -> None:
        began, added = time.perf_counter(), 0
        while not stop.wait(max(0.0, began + added * frames[0].nbytes / 60e6 - time.perf_counter())):
            writer.extend(obs=frames[added % 1000 :][:50])
            added += 50

    with replaydb.open(setup.scratch / "store", capacity=10_000, memory="16MiB") as writer:
        for _ in range(10):
            writer.extend(obs=frames)
        writer.flush()
        with replaydb.open(setup.scratch / "store", mode="r", memory="16MiB", threads=1) as reader:
            alone = measure.medians_in_turns(functools.partial(reader.sample, 8192))
            writing = threading.Thread(target=write)
            writing.start()
            beside = measure.medians_in_turns(functools.partial(reader.sample, 8192))
            stop.set()
            writing.join()
    title = "sample(8192) from a ring of 200 MB, "
    return _pair(title + "alone", title + "beside a writer of 60 MB/s", alone + beside, 3)


def _rewrite(setup: Setup, source: pathlib.Path, call: str) -> int:
    memory = measure.Memory()
    if call == "merge":
        replaydb.merge([source], setup.scratch / "merged")
    else:
        replaydb.prune(source, return_below=1)
    return memory.growth()


def streams_rewritten(setup: Setup) -> list[Figure]:
    peaks = {}
    for episodes in (setup.scaled(1e5), setup.scaled(1e6)):
        path = setup.scratch / str(episodes)
        with replaydb.open(path, capacity=episodes) as store:
            for streams in np.array_split(np.arange(episodes), episodes // 10_000 + 1):
                store.add_batch(reward=np.float32(streams % 2), done=streams >= 0, streams=streams)
        for call in ("merge", "prune"):
            peaks[call, episodes] = processes.isolated(_rewrite, setup, path, call)
    return [
        figure(f"{episodes:,} episodes, a stream each: peak memory of {call}", "bytes", peak, 32 * MIB)
        for (call, episodes), peak in peaks.items()
    ]


def checkpoints(setup: Setup) -> list[Figure]:
    figures, path = [], setup.scratch / "store"
    made, first = 0, {}
    for count in (100, 1000):
        with replaydb.open(path, capacity=10**6) as store:
            times = []
            for number in range(made, count):
                store.extend(obs=np.arange(10))
                store.flush()
                times.append(measure.seconds_of(store.checkpoint, f"named-{number}"))
        made = count
        now = {
            "one more": statistics.median(times[-50:]),
            "verify": measure.medians_in_turns(lambda: replaydb.verify(path, full=False), turns=3)[0],
        }
        for (call, seconds), factor in zip(now.items(), (2, 15), strict=True):
            bound = factor * first[call] if call in first else None
            figures.append(figure(f"{count:,} named checkpoints: {call}", "seconds", seconds, bound))
        first = now
    return figures


def hindsight(setup: Setup) -> list[Figure]:
    def goals(store: replaydb.Store) -> None:
        ids = store.sample(288, fields="done").ids
        store.get(store._core.episode_steps(ids, fractions, "future"))

    fractions = np.random.default_rng(0).random(288)
    stores = [_episodes(setup.scratch / str(length), setup.scaled(1e6), length) for length in (50, 5000)]
    title = "HER's goals for a batch, with episodes of "
    return _pair(
        title + "50",
        title + "5,000",
        measure.medians_in_turns(*(functools.partial(goals, s) for s in stores), turns=101),
        2,
    )


def mixes(setup: Setup) -> list[Figure]:
    stores = {str(i): replaydb.open(setup.scratch / str(i), capacity=1000) for i in range(8)}
    for store in stores.values():
        store.extend({f"field{i}": np.zeros(1000, np.float32) for i in range(100)})
        store.flush()
    mix = replaydb.mix({name: (store, 1) for name, store in stores.items()})
    times = measure.medians_in_turns(
        lambda: [store.sample(32) for store in stores.values()], lambda: mix.sample(256), turns=101
    )
    return _pair("8 stores of 100 fields: sample(32) of each", "their mix: sample(256)", times, 1.5)
