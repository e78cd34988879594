"""Reading a store as a dataset: resizing, choosing steps and quantiles beside the plain call, and their memory."""

from __future__ import annotations

import itertools
import pathlib
import pickle
from collections.abc import Callable
from typing import Any

import measure
import numpy as np
import processes
from cameras.footage import CLIPS
from measure import MIB, Setup

import replaydb
from promises.figure import Figure, figure
from promises.loop import Loop

_BUDGET = 64 * MIB
_BATCH = 256
_SIZE = (224, 224)
_QUANTILES = [0.01, 0.1, 0.5, 0.9, 0.99]


def _ratio(
    title: str, base: Callable[[], Any], call: Callable[[], Any], bound: float | None = None, turns: int = 41
) -> Figure:
    base_seconds, seconds = measure.medians_in_turns(base, call, turns=turns)
    return figure(title, "ratio", seconds / base_seconds, bound, seconds=seconds, base_seconds=base_seconds)


def _resized(setup: Setup, clip: str, frames: Any, jpeg: int | None) -> list[Figure]:
    import cv2

    path, kind = setup.scratch / f"{clip}-{jpeg}", f"{clip}, {f'jpeg={jpeg}' if jpeg else 'lossless'}"
    with replaydb.open(
        path, capacity=len(frames), memory="1GiB", fields={"camera": replaydb.Field(jpeg=jpeg)}
    ) as store:
        store.extend(camera=frames)
        store.flush()
        for _ in range(20):
            store.sample(32)

        def afterwards() -> Any:
            return np.stack(
                [cv2.resize(frame, _SIZE, interpolation=cv2.INTER_AREA) for frame in store.sample(32)["camera"]]
            )

        def on_read() -> Any:
            return store.sample(32, resize={"camera": _SIZE})

        return [
            _ratio(
                f"{kind}: a draw at 224x224, over a plain one", lambda: store.sample(32), on_read, 0.7 if jpeg else 2
            ),
            _ratio(f"{kind}: the same, over a draw and OpenCV's area resize", afterwards, on_read),
        ]


def resizing(setup: Setup) -> list[Figure]:
    """Both clips are 480x640."""
    clips = {clip: CLIPS[clip]()[: setup.scaled(200)] for clip in ("box", "cup")}
    return [entry for clip in clips for jpeg in (None, 90, 75) for entry in _resized(setup, clip, clips[clip], jpeg)]


def choosing(setup: Setup) -> list[Figure]:
    loop, steps = Loop(setup, "states"), setup.scaled(500_000)

    def draws(source: Any, **options: Any) -> Callable[[], Any]:
        return lambda: [source.sample(_BATCH, **options).ids for _ in range(100)]

    with (
        replaydb.open(setup.scratch / "uniform", capacity=steps) as store,
        replaydb.open(setup.scratch / "prioritized", capacity=steps, priority_alpha=0.6) as prioritized,
    ):
        for each in (store, prioritized):
            loop.feed(each, steps)
            each.flush()
            each.field_stats()
        halves = {"a": store, "b": replaydb.open(store.path, mode="r")}
        with_shares = replaydb.mix({name: (half, 0.5) for name, half in halves.items()})
        obs = store.read(slice(None), fields="obs")["obs"]
        return [
            _ratio("last=N, over a plain draw", draws(store), draws(store, last=steps // 2)),
            _ratio("the same with priorities", draws(prioritized), draws(prioritized, last=steps // 2)),
            _ratio("replace=False, over a plain draw", draws(store), draws(store, replace=False)),
            _ratio("a mix without shares, over one with shares", draws(with_shares), draws(replaydb.mix(halves))),
            _ratio(
                "field_stats with five quantiles, over np.quantile on an array in RAM",
                lambda: np.quantile(obs, _QUANTILES, axis=0),
                lambda: store.field_stats("obs", quantiles=_QUANTILES),
                turns=5,
            ),
        ]


def _fill(setup: Setup, path: pathlib.Path, steps: int) -> None:
    with replaydb.open(path, capacity=steps) as store:
        Loop(setup, "states").feed(store, steps)


def _peak(setup: Setup, path: pathlib.Path, work: str) -> int:
    if work == "Steps":
        from replaydb.torch import Steps  # Importing torch is not the store's cost.

    batches, random = setup.scaled(2_000), np.random.default_rng(0)
    memory = measure.Memory()
    with replaydb.open(path, mode="r", memory=_BUDGET) as store:
        if work == "Steps":
            for source in (store, store.view(where=[("reward", ">", float(store[0]["reward"]))])):
                steps = pickle.loads(pickle.dumps(Steps(source, offsets={"action": [0, 1]})))
                for _ in range(batches):
                    steps.__getitems__(random.integers(len(steps), size=_BATCH))
        elif work == "quantiles":
            store.field_stats(["obs", "action"], quantiles=_QUANTILES)
        else:
            half = len(store.epoch(_BATCH, seed=0, world_size=8)) // 2
            for _ in itertools.islice(store.epoch(_BATCH, seed=0, rank=3, world_size=8, start=half), batches):
                pass
    return memory.growth()


def memory(setup: Setup) -> list[Figure]:
    processes.isolated(_fill, setup, path := setup.scratch / "store", steps := setup.scaled(1e8))
    return [
        figure(
            f"{steps:,} states, {work}: peak memory",
            "bytes",
            processes.isolated(_peak, setup, path, work),
            _BUDGET + 32 * MIB,
        )
        for work in ("Steps", "a rank's epoch from its middle", "quantiles")
    ]
