"""What a store takes on disk."""

from __future__ import annotations

import itertools
import pathlib
import shutil

import measure
import numpy as np
from measure import MIB, Setup
from sweep import case

import replaydb
from promises.figure import Figure, figure
from promises.loop import NOISE_STEP_BYTES, Loop

_SB3_STEP_BYTES = 2 * 4 * 84 * 84


def _step_bytes(loop: Loop, path: pathlib.Path, envs: int, steps: int) -> float:
    with replaydb.open(path, capacity=1_000_000) as store:
        if envs == 1:
            loop.feed(store, steps)
        else:
            loop.feed_envs(store, envs, -(-steps // envs))
        stored = len(store)
    taken = measure.disk_bytes(path)
    shutil.rmtree(path)
    return taken / stored


def density(setup: Setup) -> list[Figure]:
    """The whole closed directory, divided by its steps."""
    figures = []
    for game in ("pong", "breakout"):
        for order in ("first", "last"):
            loop = Loop(setup, game, channel_last=order == "last")
            one, many = (_step_bytes(loop, setup.scratch / "store", envs, setup.scaled(1e5)) for envs in (1, 64))
            title = f"{game.title()}, channels {order}"
            figures += [
                figure(f"{title}: bytes a step", "count", one, _SB3_STEP_BYTES / 100),
                figure(f"{title}: bytes a step with 64 envs", "count", many),
                figure(f"{title}: 64 envs against one", "ratio", many / one, 1.3),
            ]
    return figures


def widths(setup: Setup) -> list[Figure]:
    """Random floats, beside six floats of action, a reward and an end flag."""
    figures = []
    for envs in (1, 64, 4096):
        taken = {}
        for floats in (32, 33, 48, 64, 100, 127, 128, 200):
            steps = case.states(case.whole_episodes(setup, 2e5, min(envs, 64)) // envs * envs + envs, floats, envs)
            with case.stored(setup.scratch / "store", steps, envs) as store:
                taken[floats] = store.stats()["live_bytes"] / len(store)
                share = store.stats()["live_bytes"] / sum(values.nbytes for values in steps.values())
            shutil.rmtree(store.path)
            if floats in (32, 64, 200):
                figures.append(figure(f"{floats} floats, {envs:,} envs: disk over the raw arrays", "ratio", share, 0.8))
        most = max(narrower / wider for narrower, wider in itertools.combinations(taken.values(), 2))
        figures.append(figure(f"32 to 200 floats, {envs:,} envs: a narrower step over a wider one", "ratio", most, 1))
    return figures


def scattered(setup: Setup) -> list[Figure]:
    """Each fold of the journal rewrites all the overlays that it touches."""
    figures, random, rewards = [], np.random.default_rng(0), np.ones(256, np.float32)
    for steps in (setup.scaled(1e6), setup.scaled(1e7)):
        with case.stored(setup.scratch / str(steps), {"reward": np.zeros(steps, np.float32)}) as store:
            calls = int(store[0].ids) + random.integers(steps, size=(setup.scaled(8000), len(rewards)))
            before = measure.bytes_written()
            for ids in calls:
                store.update(ids, reward=rewards)
            store.flush()
        written = (measure.bytes_written() - before) / (calls.size * rewards.itemsize)
        figures.append(
            figure(f"{steps:,} steps: bytes written for scattered updates, over their size", "ratio", written)
        )
    return figures


def wraps(setup: Setup) -> list[Figure]:
    figures = []
    capacities = {
        "noise": setup.scaled(256 * MIB / NOISE_STEP_BYTES),
        "states": setup.scaled(1e6),
        "pong": setup.scaled(25e3),
    }
    for workload, capacity in capacities.items():
        loop, path = Loop(setup, workload), setup.scratch / workload
        with replaydb.open(path, capacity=capacity) as store:
            loop.feed(store, 21 * capacity)
            store.flush()
            live = store.stats()["live_bytes"]
            title = f"{capacity:,} steps of {workload}, {live / MIB:,.0f} MiB live: disk after 20 wraps"
            figures.append(figure(title, "bytes", measure.disk_bytes(path), 1.15 * live + 32 * MIB, live=live))
        shutil.rmtree(path)
    return figures


def new_store(setup: Setup) -> list[Figure]:
    with replaydb.open(setup.scratch / "store", capacity=10**9, priority_alpha=0.6) as store:
        Loop(setup, "states").feed(store, 1)
        store.flush()
        title = "a new store of capacity 1e9 with priorities: disk"
        return [figure(title, "bytes", measure.disk_bytes(setup.scratch), 4 * MIB)]
