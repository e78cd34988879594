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
from measure import Setup
from recordings import Recording

from peers.rows import Row

Figures = dict[str, dict[str, Any]]  # by row

_BATCHES = {"sample32": 32, "sample256": 256, "sequences": 16 * 64}
_SAVED_BYTES = 80e6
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


def additions(contender: Contender, start: int, stop: int) -> Iterator[list[tuple[Any, ...]]]:
    """Rounds of arguments for `add`, few enough to be in the CPU's cache as an env's output is."""
    for steps in contender.recording.chunks(start, stop, min(1 << 20, 512 * contender.recording.step_bytes)):
        rows = zip(*steps.values(), strict=True)
        yield [contender.arguments(dict(zip(steps, row, strict=True))) for row in rows]


def footprint(contender: Contender, memory: measure.Memory) -> dict[str, Any]:
    return {
        "steps": contender.capacity,
        "memory": memory.growth(),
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


def _at_best(setup: Setup, call: Callable[..., Any], rounds: Iterator[list[tuple[Any, ...]]]) -> dict[str, Any]:
    """Warms up, and gives a peer built on torch the number of threads that suits it."""
    if "torch" not in sys.modules:
        measure.time_calls(call, rounds, setup.seconds(0.2))
        return measure.time_calls(call, rounds, setup.seconds(0.6))
    trials = {}
    for threads in {1, len(os.sched_getaffinity(0))}:
        use_torch_threads(threads)
        trials[threads] = measure.time_calls(call, rounds, setup.seconds(0.1))["median"]
    use_torch_threads(threads := min(trials, key=trials.__getitem__))
    timing = measure.time_calls(call, rounds, setup.seconds(0.6))
    use_torch_threads(1)
    return timing | {"torch_threads": threads}


def _sampling(setup: Setup, contender: Contender, call: str) -> dict[str, Any]:
    steps = _BATCHES[call]
    sample: Callable[[], Any] = (
        contender.sequence_sampler(16, 64) if call == "sequences" else functools.partial(contender.sample, steps)
    )
    return _at_best(setup, sample, measure.repeated(per_round=2))


def _memcpy(setup: Setup, recording: Recording, call: str) -> measure.Timing:
    source = b"x" * (_BATCHES[call] * recording.step_bytes)
    copy = functools.partial(memoryview(bytearray(source)).__setitem__, slice(None), source)
    return measure.time_calls(copy, measure.repeated(per_round=64), setup.seconds(0.2))


def _resuming(setup: Setup, recording: Recording, workload: str, name: str) -> dict[str, Any]:
    capacity = _capacity(setup, workload, name)
    if not setup.full:
        capacity = min(capacity, setup.scaled(_SAVED_BYTES / recording.step_bytes))
    folder = setup.scratch / "saved"
    folder.mkdir()
    contender = contenders.find(name)(recording, capacity, folder)
    use_torch_threads(1)
    contender.create()
    contender.fill()
    # Peers do not wait for the disk, and are not made to.
    checkpoint = measure.seconds_of(contender.checkpoint)
    contender.close()
    contender = type(contender)(recording, capacity, folder)
    measure.drop_page_cache(folder)
    resume = measure.seconds_of(contender.resume)
    check(contender, contender.sample(64), 64)
    contender.close()
    return {"steps": capacity, "checkpoint": checkpoint, "resume": resume, "disk": measure.disk_bytes(folder)}


def _calls(setup: Setup, recording: Recording, name: str, rows: list[Row]) -> Figures:
    contender = contenders.find(name)(recording, _capacity(setup, rows[0].workload, name), setup.scratch)
    memory = fill(contender)
    filled = footprint(contender, memory)
    figures = {
        row.name: _sampling(setup, contender, row.call) | footprint(contender, memory)
        for row in rows
        if row.call != "add"
    }
    check(contender, contender.sample(64), 64)
    for row in rows:
        if row.call == "sequences":
            check(contender, contender.sequence_sampler(16, 64)(), 16 * 64)
    for row in rows:
        # Last, as it overwrites steps. The ring is full, so no peer pays for touching new memory.
        if row.call == "add":
            rounds = additions(contender, contender.capacity, 1 << 62)
            figures[row.name] = measure.time_calls(contender.add, rounds, setup.seconds(1)) | filled
    contender.close()
    return figures


def buffer(setup: Setup, name: str, rows: list[Row]) -> Figures:
    recording = setup.recording(rows[0].workload)
    if name == "memcpy":
        return {row.name: _memcpy(setup, recording, row.call) for row in rows}
    timed = [row for row in rows if row.call != "resume"]
    figures = _calls(setup, recording, name, timed) if timed else {}
    return figures | {row.name: _resuming(setup, recording, row.workload, name) for row in rows if row not in timed}


def prioritized(setup: Setup, name: str, rows: list[Row]) -> Figures:
    (row,) = rows
    recording = setup.recording(row.workload)
    contender = contenders.find(name)(recording, _capacity(setup, row.workload, name), setup.scratch, prioritized=True)
    errors = np.random.default_rng(0).exponential(size=(64, 256)).astype(np.float32)
    memory = fill(contender)
    rounds = itertools.repeat([(256, priorities) for priorities in errors])
    figures = _at_best(setup, contender.sample_and_update, rounds) | footprint(contender, memory)
    check(contender, contender.sample_and_update(256, errors[0]), 256)
    contender.close()
    return {row.name: figures}
