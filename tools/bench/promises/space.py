"""What a store takes on disk."""

from __future__ import annotations

import pathlib
import shutil

import measure
from measure import MIB, Setup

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
