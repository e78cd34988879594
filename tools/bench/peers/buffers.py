"""Adding to and sampling from a full buffer, and saving one."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import contenders
import measure
import numpy as np
from contenders.base import Contender
from measure import Calls, Setup

from peers.rows import Row
from peers.trial import Trial

Rounds = Iterator[list[tuple[Any, ...]]]

_BATCHES = {"prioritized": 256, "sequences": 16 * 64} | {f"sample{n}": n for n in (32, 256, 8192, 32768)}
_SAVED_BYTES = 1e9
_TURN_SECONDS = 0.04
# Steps of images, usually and at full size, for those that are slow to fill. A smaller buffer can only help them.
_SHORTENED = {"torchrl-lz4": (5e3, 20e3), "torchrl-memmap": (40e3, 200e3), "numpy": (40e3, 200e3)}


def _capacity(setup: Setup, workload: str, name: str) -> int:
    steps = {"states": setup.scaled(1e6), "camera": setup.scaled(20e3, 100e3)}.get(workload, setup.scaled(200e3))
    if workload == "states" or name not in _SHORTENED:
        return steps
    return min(steps, setup.scaled(*_SHORTENED[name]))


def check(contender: Contender, batch: Any, steps: int) -> None:
    """A contender that is set up wrongly must not get a time. Some lose the last `next_obs` of an episode by design."""
    obs, next_obs = contender.observations(batch)
    shape = (steps, *contender.recording.obs_shape)
    if (share := contender.recording.share_recorded(obs.reshape(shape), next_obs.reshape(shape))) < 0.8:
        raise RuntimeError(f"only {share:.0%} of a batch from {contender.package} are recorded transitions")


def additions(contender: Contender, start: int, stop: int) -> Rounds:
    """Rounds of arguments for `add`, few enough to be in the CPU's cache as an env's output is."""
    for steps in contender.recording.chunks(start, stop, min(1 << 20, 512 * contender.recording.step_bytes)):
        rows = zip(*steps.values(), strict=True)
        yield [contender.arguments(dict(zip(steps, row, strict=True))) for row in rows]


def footprint(contender: Contender, memory: measure.Memory) -> dict[str, Any]:
    return {
        "steps": contender.capacity,
        "memory": memory.growth(),
        "anonymous": memory.anonymous_growth(),
        "disk": measure.disk_bytes(contender.folder),
        "version": f"{contender.package} {_version(contender.package)}",
    }


def _version(package: str) -> str:
    if package == "replaydb":  # it may be built in place, without metadata
        return str(importlib.import_module(package).__version__)
    return importlib.metadata.version(package)


def use_torch_threads(count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def fill(contender: Contender, **settings: Any) -> measure.Memory:
    """Creates a full buffer, and returns the gauge of the memory that it takes."""
    use_torch_threads(1)
    memory = measure.Memory()
    contender.create(**settings)
    contender.fill()
    contender.flush()
    return memory


def _best_torch_threads(setup: Setup, call: Callable[..., Any], rounds: Rounds) -> int:
    medians: dict[int, list[float]] = {1: [], len(os.sched_getaffinity(0)): []}
    for threads in [*medians] * 4:
        use_torch_threads(threads)
        medians[threads].append(measure.time_calls(call, rounds, setup.seconds(_TURN_SECONDS)).summary()["median"])
    return min(medians, key=lambda threads: min(medians[threads]))


class Buffer(Trial):
    """A full ring, so that no peer pays for touching new memory."""

    turns = 20

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        super().__init__(setup, name, rows)
        workload = rows[0].workload
        self.contender = contenders.find(name)(
            setup.recording(workload), self._steps(workload), setup.scratch, rows[0].call == "prioritized"
        )
        self.memory = fill(self.contender, **self._settings(rows[0]))
        self.filled = footprint(self.contender, self.memory)
        self.additions = additions(self.contender, self.contender.capacity, 1 << 62)

    def _steps(self, workload: str) -> int:
        return _capacity(self.setup, workload, self.name)

    def _settings(self, row: Row) -> dict[str, Any]:
        return {}

    def _check(self, row: Row) -> None:
        check(self.contender, self.call(*next(self.rounds)[0]), _BATCHES[row.call])

    def _work(self, call: str) -> tuple[Callable[..., Any], Rounds]:
        if call == "add":
            return self.contender.add, self.additions
        if call == "prioritized":
            errors = np.random.default_rng(0).exponential(size=(64, 256)).astype(np.float32)
            return self.contender.sample_and_update, itertools.cycle(
                [[(256, row) for row in rows] for rows in np.split(errors, 8)]
            )
        if call == "sequences":
            return self.contender.sequence_sampler(16, 64), measure.repeated(per_round=1)
        return self.contender.sample, measure.repeated(_BATCHES[call], per_round=2)

    def prepare(self, row: Row) -> None:
        self.call, self.rounds = self._work(row.call)
        self.notes = {}
        use_torch_threads(1)
        measure.time_calls(self.call, self.rounds, self.setup.seconds(0.2))
        if "torch" in sys.modules and row.call != "add":
            self.notes["torch_threads"] = _best_torch_threads(self.setup, self.call, self.rounds)
            use_torch_threads(self.notes["torch_threads"])

    def turn(self, row: Row) -> Calls:
        return measure.time_calls(self.call, self.rounds, self.setup.seconds(_TURN_SECONDS))

    def figures(self, row: Row) -> dict[str, Any]:
        self.contender.flush()
        if row.call == "add":
            return self.filled
        figures = footprint(self.contender, self.memory) | self.notes
        self._check(row)
        return figures

    def close(self) -> None:
        self.contender.close()


class Memcpy(Trial):
    """Copies a batch's bytes in one piece."""

    def prepare(self, row: Row) -> None:
        source = b"x" * (_BATCHES[row.call] * self.setup.recording(row.workload).step_bytes)
        self.copy = functools.partial(memoryview(bytearray(source)).__setitem__, slice(None), source)

    def turn(self, row: Row) -> Calls:
        return measure.time_calls(self.copy, measure.repeated(per_round=2), self.setup.seconds(_TURN_SECONDS / 4))

    def figures(self, row: Row) -> dict[str, Any]:
        return {}


def resuming(setup: Setup, name: str, workload: str) -> dict[str, Any]:
    recording = setup.recording(workload)
    capacity = _capacity(setup, workload, name)
    if not setup.full:
        capacity = min(capacity, setup.scaled(_SAVED_BYTES / recording.step_bytes))
    contender = contenders.find(name)(recording, capacity, setup.scratch)
    use_torch_threads(1)
    contender.create()
    contender.fill()
    # Peers do not wait for the disk, and are not made to.
    checkpoint = measure.seconds_of(contender.checkpoint)
    contender.close()
    contender = type(contender)(recording, capacity, setup.scratch)
    measure.drop_page_cache(setup.scratch)
    resume = measure.seconds_of(contender.resume)
    check(contender, contender.sample(64), 64)
    contender.close()
    return {"steps": capacity, "checkpoint": checkpoint, "resume": resume, "disk": measure.disk_bytes(setup.scratch)}
