"""A new process's first batches from a store that its budget can hold."""

from __future__ import annotations

import pathlib
from typing import Any

import contenders
import measure
import numpy as np
import processes
from measure import Calls, Setup

from peers.buffers import fill
from peers.disk import BATCH, FRAME, store_bytes
from peers.past import LARGE_BUDGET, STEPS, read_into_page_cache
from peers.rows import Row
from peers.trial import Trial

_COLD_BATCHES = {"states": 1000, "noise": 100}
_WARM_SECONDS = 8
_GROUP = 9  # batches, whose median ignores a stall


def _first_batches(setup: Setup, path: pathlib.Path, batches: int, seconds: float) -> Calls:
    import replaydb

    with replaydb.open(path, mode="r", memory=LARGE_BUDGET) as store:
        return measure.time_calls(store.sample, [[(BATCH,)]] * batches, seconds, warm_up=False)


def _seconds_to_full_speed(calls: Calls) -> float:
    """Until a group of batches is within a half of the time that the last ones take."""
    groups = np.array_split(calls.durations, max(len(calls.durations) // _GROUP, 1))
    medians = np.array([np.median(group) for group in groups])
    first = int(np.argmax(medians <= 1.5 * np.median(medians[-len(medians) // 5 :])))
    return float(np.concatenate(groups[: first + 1]).sum())


class Start(Trial):
    """Each turn starts a process, and gives one time."""

    turns = 7

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        super().__init__(setup, name, rows)
        workload = rows[0].workload
        steps = store_bytes(setup) // FRAME if workload == "noise" else setup.scaled(STEPS[workload])
        self.contender = contenders.find(name)(setup.recording(workload), steps, setup.scratch)
        fill(self.contender)
        self.contender.close()

    def turn(self, row: Row) -> Calls:
        path = self.setup.scratch / "store"
        measure.drop_page_cache(path)
        if row.call == "cold":
            calls = processes.isolated(_first_batches, self.setup, path, _COLD_BATCHES[row.workload], float("inf"))
            return Calls(calls.durations.sum(keepdims=True), calls.cpu)
        read_into_page_cache(path)
        calls = processes.isolated(_first_batches, self.setup, path, 10**6, self.setup.seconds(_WARM_SECONDS))
        return Calls(np.array([_seconds_to_full_speed(calls)]), calls.cpu)

    def figures(self, row: Row) -> dict[str, Any]:
        return {"steps": self.contender.capacity}
