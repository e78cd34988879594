"""Reading chosen steps, episodes and statistics, beside arrays in RAM."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from cameras import workloads
from measure import Setup

import replaydb
from sweep import case
from sweep.case import EPISODE, Call, Case, Cases

_random = np.random.default_rng(0)


def positions(setup: Setup) -> Cases:
    steps = case.states(size := case.whole_episodes(setup, 1e6))
    with case.stored(setup.scratch / "store", steps) as store:
        ids = store.read(slice(None), fields=()).ids

        def copied(index: Any) -> Any:
            return {name: values[index].copy() for name, values in steps.items()}

        for title, index in (("store[i]", 7), ("store[:256]", slice(256)), ("store[:100_000]", slice(100_000))):
            yield Case(title, functools.partial(store.__getitem__, index), "NumPy", functools.partial(copied, index))
        for n in (256, 65_536):
            at = _random.integers(size, size=n)
            theirs = functools.partial(case.take, steps, at)
            yield Case(f"read of {n:,}", functools.partial(store.read, at), "NumPy", theirs)
            yield Case(f"get of {n:,}", functools.partial(store.get, ids[at]), "NumPy", theirs)
        starts = _random.integers(size // EPISODE, size=32) * EPISODE
        yield Case(
            "get_sequences of 32 x 64",
            functools.partial(store.get_sequences, ids[starts], 64),
            "NumPy",
            lambda: case.take(steps, starts[:, None] + np.arange(64)),
        )
        yield Case("a whole field", lambda: store.read(slice(None), fields="obs"), "NumPy", steps["obs"].copy)
        yield Case("stats", store.stats, "the files' sizes", lambda: [f.stat().st_size for f in store.path.iterdir()])
        yield Case(
            "making a view",
            lambda: len(store.view(where=[("reward", ">", 0.5)])),
            "NumPy",
            lambda: np.flatnonzero(steps["reward"] > 0.5),
        )


def episodes(setup: Setup) -> Cases:
    steps = case.states(case.whole_episodes(setup, 2e5))

    def bounds() -> list[slice]:
        ends = (np.flatnonzero(steps["done"]) + 1).tolist()
        return [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

    def chosen() -> list[slice]:
        return [episode for episode in bounds() if (steps["reward"][episode] > 0.999).any()]

    with case.stored(setup.scratch / "store", steps) as store:
        calls: dict[str, tuple[Call, Call]] = {
            "their lengths and returns": (
                lambda: [(len(episode), episode.total_reward) for episode in store.episodes()],
                lambda: [(episode.stop - episode.start, steps["reward"][episode].sum()) for episode in bounds()],
            ),
            "read each": (
                lambda: sum(len(episode.read()) for episode in store.episodes()),
                lambda: sum(len({name: values[at].copy() for name, values in steps.items()}) for at in bounds()),
            ),
            "where": (lambda: list(store.episodes(where=[("reward", ">", 0.999)])), chosen),
        }
        for title, (ours, theirs) in calls.items():
            yield Case(f"{len(store) // EPISODE:,} episodes: {title}", ours, "NumPy", theirs)


def _moments(values: Any) -> Any:
    return values.mean(0), values.std(0), values.min(0), values.max(0)


def _reading(store: replaydb.Store, n: int) -> Call:
    return lambda: sum(1 for _ in store.epoch(n, shuffle=False, prefetch=0))


def statistics(setup: Setup) -> Cases:
    steps, fractions = case.states(case.whole_episodes(setup, 3e5)), [0.01, 0.1, 0.5, 0.9, 0.99]
    with case.stored(setup.scratch / "states", steps) as store:
        yield Case(
            "field_stats of 17 floats", lambda: store.field_stats("obs"), "NumPy", lambda: _moments(steps["obs"])
        )
        yield Case(
            "field_stats of 17 floats, with quantiles",
            lambda: store.field_stats("obs", quantiles=fractions),
            "np.quantile",
            lambda: np.quantile(steps["obs"], fractions, axis=0),
        )

    clouds = [_random.random((length, 3), np.float32) for length in _random.integers(1, 100, setup.scaled(20_000))]
    declared = {"points": replaydb.Field((None, 3), "float32")}
    with case.stored(setup.scratch / "clouds", {"points": clouds}, fields=declared) as store:
        yield Case("field_stats of point clouds", store.field_stats, "NumPy", lambda: _moments(np.concatenate(clouds)))
        yield Case("field_stats of point clouds", store.field_stats, "reading them", _reading(store, 1024))

    for name, n in (("box", 4), ("box128", 64), ("box-chw", 4), ("box-float32", 1), ("castel", 4), ("vtest", 4)):
        workloads.prepare(setup, name)
        with case.stored(setup.scratch / name, case.rows(workloads.load(setup, name), slice(200))) as store:
            yield Case(f"field_stats of {name}", store.field_stats, "reading them", _reading(store, n), 0.3)
