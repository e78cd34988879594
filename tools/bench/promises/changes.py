"""Updating steps and choosing among them, each beside the plain call."""

from __future__ import annotations

import functools
import pathlib
from collections.abc import Callable
from typing import Any

import measure
import numpy as np
from cameras import workloads
from measure import MIB, Setup

import replaydb
from promises.figure import Figure, figure

_BATCH = 256
_CALLS = 100  # in a turn
_LATENT_BYTES = 32 * 1024
_RUNS, _RUN_LENGTH = 16, 64
_PIECE = 100_000


def _states(path: pathlib.Path, steps: int, **options: Any) -> replaydb.Store:
    """17 + 6 floats, in episodes of 1,000 steps. `tag` is a random number below 10,000."""
    random = np.random.default_rng(0)
    store = replaydb.open(path, capacity=steps, **options)
    obs, action = random.random((_PIECE + 1, 17), np.float32), random.random((_PIECE, 6), np.float32)
    done = np.arange(_PIECE) % 1000 == 999
    for first in range(0, steps, _PIECE):
        tag = random.integers(10_000, size=_PIECE, dtype=np.int16)
        piece = {"obs": obs[:-1], "next_obs": obs[1:], "action": action, "reward": action[:, 0], "done": done}
        store.extend({name: values[: steps - first] for name, values in (piece | {"tag": tag}).items()})
    store.flush()
    return store


def _relabel(store: replaydb.Store) -> None:
    for batch in store.epoch(_PIECE, shuffle=False, prefetch=0, fields="reward"):
        store.update(batch.ids, reward=batch["reward"] + 1)
    store.flush()


def _draws(source: Any) -> Callable[[], None]:
    def draw() -> None:
        for _ in range(_CALLS):
            source.sample(_BATCH)

    return draw


def _against(title: str, base: float, hard: float, bound: float | None) -> list[Figure]:
    return [figure(title, "ratio", hard / base, bound, seconds=hard, base_seconds=base)]


def _warm(*stores: replaydb.Store) -> None:
    """Brings their files into the kernel's page cache."""
    for store in stores:
        with (store.path / "data.mdb").open("rb") as file:
            while file.read(MIB):
                pass


def _scattered_updates(store: replaydb.Store, plain: replaydb.Store, title: str, bound: float | None) -> list[Figure]:
    """Enough of them that each turn commits and folds, and waits for that."""
    random, rewards, calls = np.random.default_rng(0), np.ones(_BATCH, np.float32), 20 * _CALLS
    first_id, draw = int(store.read(0, fields=[]).ids), _draws(plain)

    def update() -> None:
        for ids in random.integers(first_id, first_id + len(store), (calls, _BATCH)):
            store.update(ids, reward=rewards)
        store.flush()

    drawn, updated = measure.medians_in_turns(draw, update, turns=5)
    title = f"{title}: 256 scattered updates, commits included, against sample(256)"
    return _against(title, drawn / _CALLS, updated / calls, bound)


def scalars(setup: Setup) -> list[Figure]:
    figures = []
    for steps in (setup.scaled(1e6), setup.scaled(1e7)):
        with _states(setup.scratch / f"a{steps}", steps) as plain, _states(setup.scratch / f"b{steps}", steps) as store:
            _relabel(store)
            _warm(plain, store)
            before, after = measure.medians_in_turns(_draws(plain), _draws(store), turns=41)
            title = f"{steps:,} states"
            figures += _against(f"{title}: sample(256) with all rewards relabelled, against none", before, after, 2)
            figures += _scattered_updates(store, plain, title, 3)
    return figures


def latents(setup: Setup) -> list[Figure]:
    """Noise, from 16 envs. A rewrite of all takes the windows in random order, each time from another start."""
    random, times = np.random.default_rng(0), max(setup.scaled(16), 2) * _RUN_LENGTH
    noise = random.random((_RUN_LENGTH + 1, _RUNS, _LATENT_BYTES // 4), np.float32)
    runs = np.ascontiguousarray(noise[:-1].swapaxes(0, 1))

    def add(store: replaydb.Store) -> Any:
        ids = [store.add_batch(latent=noise[time % len(noise)]) for time in range(times)]
        store.flush()
        return np.array(ids).T

    def rewrite() -> None:
        starts = range(-int(random.integers(_RUN_LENGTH)), times, _RUN_LENGTH)
        padded = np.pad(ids, ((0, 0), (0, _RUN_LENGTH)), constant_values=-1)
        windows = random.permutation(
            [padded[env, start + np.arange(_RUN_LENGTH)] for env in range(_RUNS) for start in starts]
        )
        for chosen in windows.reshape(-1, _RUNS, _RUN_LENGTH):
            store.update(chosen, latent=runs)
        store.flush()

    with (
        replaydb.open(setup.scratch / "added", capacity=times * _RUNS) as ring,
        replaydb.open(setup.scratch / "updated", capacity=times * _RUNS) as store,
    ):
        ids = add(store)
        live = store.stats()["live_bytes"]
        added, updated = measure.medians_in_turns(functools.partial(add, ring), rewrite, turns=20)
        title = f"{live / MIB:,.0f} MiB of latents"
        return [
            *_against(f"{title}: updating 16 runs of 64, against adding them", added, updated, 2),
            figure(
                f"{title}: disk after 20 rewrites, against their size",
                "ratio",
                measure.disk_bytes(store.path) / live,
                2 + 32 * MIB / live,
            ),
        ]


def offsets(setup: Setup) -> list[Figure]:
    figures = []
    for name in ("box128", "pusht"):
        workloads.prepare(setup, name)
        frames = workloads.load(setup, name)["obs"]
        with replaydb.open(setup.scratch / name, capacity=10**6) as store:
            for _ in range(-(-setup.scaled(4000) // len(frames))):
                store.extend(
                    obs=frames, action=np.ones((len(frames), 7), np.float32), done=np.arange(len(frames)) % 200 == 199
                )
            store.flush()
            wanted: list[dict[str, Any]] = [{"obs": [-1, 0]}, {"obs": [-1, 0], "action": range(50)}]
            alone, both = measure.medians_in_turns(
                *(functools.partial(store.sample, 64, offsets=x) for x in wanted), turns=301
            )
        figures += _against(f"{name}: two frames with 50 actions, against two frames", alone, both, 1.3)
    return figures


def _views(store: replaydb.Store, title: str, memory: measure.Memory, bound: float) -> list[Figure]:
    figures = []
    for share, below in (("2", 5000), ("10,000", 1)):
        view = store.view(where=[("tag", "<", below)])
        view.sample(1)
        plain, part = measure.medians_in_turns(_draws(store), _draws(view))
        figures += _against(f"{title}: a draw from a view of 1 step in {share}, against a plain one", plain, part, 3)
        del view
    return [*figures, figure(f"{title}: peak memory with each view", "bytes", memory.growth(), bound)]


def at_scale(setup: Setup) -> list[Figure]:
    steps, path = setup.scaled(1e8), setup.scratch / "store"
    _states(path, steps, memory="64MiB").close()
    title, bound = f"{steps:,} states", 96 * MIB + _PIECE * 24
    memory = measure.Memory()
    with replaydb.open(path, memory="64MiB") as store:
        _relabel(store)
        figures = [figure(f"{title}: peak memory, relabelling every reward", "bytes", memory.growth(), bound)]
        seen = sum(len(batch.ids) for batch in store.epoch(4096))
        if seen != steps:
            raise RuntimeError(f"an epoch had {seen} of {steps} steps")
        figures += [figure(f"{title}: peak memory, then through an epoch", "bytes", memory.growth(), bound)]
        _warm(store)
        figures += _views(store, title, memory, bound)
        figures += _scattered_updates(store, store, title, None)
        figures += [figure(f"{title}: peak memory, then with those updates", "bytes", memory.growth(), bound)]
    with replaydb.open(path, memory="64MiB", priority_alpha=0.6) as store:
        return figures + _views(store, f"{title} with priorities", memory, bound)
