"""The calls that change a store, beside arrays in RAM."""

from __future__ import annotations

import functools
import itertools
import json
import os
import pathlib
from typing import Any

import numpy as np
from cameras import workloads
from measure import Setup
from recordings import Steps

import replaydb
from sweep import case
from sweep.case import Call, Case, Cases


class _Ring:
    """The buffer that people write themselves. Its pages are touched beforehand."""

    def __init__(self, like: Steps, capacity: int) -> None:
        self.arrays = {name: np.ones((capacity, *values.shape[1:]), values.dtype) for name, values in like.items()}
        self.capacity, self.head = capacity, 0

    def put(self, steps: Steps, count: int | None) -> None:
        if self.head + (count or 1) > self.capacity:
            self.head = 0
        place = self.head if count is None else slice(self.head, self.head + count)
        for name, values in steps.items():
            self.arrays[name][place] = values
        self.head += count or 1


def _adding(setup: Setup, title: str, steps: Steps, call: str, each: int | None, capacity: int) -> Cases:
    places = range(0, case.count(steps), each or 1)
    pieces = [case.rows(steps, at if each is None else slice(at, at + each)) for at in places]
    ours, theirs, ring = itertools.cycle(pieces), itertools.cycle(pieces), _Ring(steps, capacity)
    with replaydb.open(setup.scratch / f"{title}-{call}-{each}", capacity=capacity) as store:
        add, title = getattr(store, call), f"{title}: {call}" + ("" if each is None else f" of {each:,}")
        yield Case(title, lambda: add(next(ours)), "NumPy", lambda: ring.put(next(theirs), each), finish=store.flush)


def states(setup: Setup) -> Cases:
    for floats in (17, 64, 376):
        calls = (("add", None, 1), ("extend", 1000, 1), ("add_batch", 16, 16), ("add_batch", 4096, 4096))
        for call, each, envs in calls:
            steps = case.states(10 * 4096 if envs > 16 else 8000, floats, envs)
            yield from _adding(setup, f"{floats} floats", steps, call, each, max(setup.scaled(200_000), 8192))


def pictures(setup: Setup) -> Cases:
    for name, capacity in (("pong", 20_000), ("box128", 10_000), ("cup", 1000)):
        workloads.prepare(setup, name)
        yield from _adding(setup, name, workloads.load(setup, name), "add", None, setup.scaled(capacity))


def updates(setup: Setup) -> Cases:
    random, steps = np.random.default_rng(0), case.states(case.whole_episodes(setup, 1e6))
    with case.stored(setup.scratch / "states", steps, priority_alpha=0.6) as store:
        ids, masses = store.read(slice(None), fields=()).ids, np.ones(len(store), np.float32)

        def scattered(n: int, write: Any) -> Call:
            places = itertools.cycle(random.integers(len(ids), size=(1_000_000 // n, n)) + ids[0])
            values = random.random(n, np.float32)
            return lambda: write(next(places), values)

        for n in (256, 65_536):
            yield Case(
                f"update of {n:,} scattered rewards",
                scattered(n, lambda places, values: store.update(places, reward=values)),
                "NumPy",
                scattered(n, lambda places, values: steps["reward"].put(places - ids[0], values)),
                finish=store.flush,
            )
            yield Case(
                f"update_priorities of {n:,}",
                scattered(n, store.update_priorities),
                "NumPy, with no sum tree",
                scattered(n, lambda places, values: masses.put(places - ids[0], (values + 1e-6) ** 0.6)),
                finish=store.flush,
            )
        some = ids[random.integers(len(ids), size=256)]
        yield Case("priorities of 256", lambda: store.priorities(some), "NumPy", lambda: masses[some - ids[0]])

    for floats in (64, 376):
        wide = case.states(case.whole_episodes(setup, 1e7 / floats), floats)
        with case.stored(setup.scratch / str(floats), wide) as store:
            ids, new = store.read(slice(None), fields=()).ids, wide["obs"][:256] + 1
            runs = itertools.cycle(slice(first, first + 256) for first in range(0, len(ids) - 256, 256))
            yield Case(
                f"update of 256 consecutive observations of {floats} floats",
                lambda store=store, ids=ids, new=new, runs=runs: store.update(ids[next(runs)], obs=new),
                "NumPy",
                lambda wide=wide, new=new, runs=runs: np.copyto(wide["obs"][next(runs)], new),
                finish=store.flush,
            )


def _write_durably(path: pathlib.Path, write: Any) -> None:
    with path.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file)


def saves(setup: Setup) -> Cases:
    """The plain code waits for the disk too."""
    file = setup.scratch / "plain"
    for size in (1e3, 1e6):
        steps = case.states(case.whole_episodes(setup, size))
        title, step = f"{case.count(steps):,} states: ", case.rows(steps, 0)
        save = functools.partial(_write_durably, file, functools.partial(np.savez, **steps))
        with case.stored(setup.scratch / str(size), steps) as store:
            add, restore = functools.partial(store.add, step), functools.partial(store.restore, "save")

            def load() -> Steps:
                with np.load(file) as arrays:
                    return dict(arrays)

            for name, values in steps.items():
                np.save(setup.scratch / name, values)

            def draw_mapped(steps: Steps = steps) -> Steps:
                mapped = {name: np.load(setup.scratch / f"{name}.npy", mmap_mode="r") for name in steps}
                return case.take(mapped, np.random.randint(case.count(steps), size=256))

            def reopen(store: replaydb.Store = store) -> None:
                with replaydb.open(store.path, mode="r") as reader:
                    reader.sample(256)

            yield Case(title + "checkpoint", functools.partial(store.checkpoint, "save"), "np.savez", save, before=add)
            yield Case(title + "restore", restore, "np.load", load, before=add)
            yield Case(title + "open, draw and close", reopen, "np.load, mapped", draw_mapped)
    note = functools.partial(_write_durably, file, lambda out: out.write(json.dumps({"fps": 30}).encode()))
    with case.stored(setup.scratch / "small", case.states(1000)) as store:
        names, sizes, add = itertools.count(), itertools.cycle((2000, 3000)), functools.partial(store.add, step)
        calls: dict[str, tuple[Call, Call | None]] = {
            "flush": (store.flush, add),
            "set_metadata": (lambda: store.set_metadata({"fps": next(names)}), None),
            "resize": (lambda: store.resize(next(sizes)), None),
            "drop_checkpoint": (lambda: store.drop_checkpoint("a"), lambda: store.checkpoint("a")),
            "drop_episodes": (lambda: store.drop_episodes(store.episodes(numbers=[-1])), add),
            "clear": (store.clear, add),
            "add_field": (lambda: store.add_field("late", replaydb.Field((), bool)), lambda: store.restore("first")),
        }
        for title, (call, before) in calls.items():
            if title == "add_field":
                add()
                store.checkpoint("first")
            yield Case(title, call, "a small file, synced", note, before=before)
