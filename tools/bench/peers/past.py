"""Sampling from a store that is larger than the default budget."""

from __future__ import annotations

import functools
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import measure
import numpy as np
from measure import MIB, Calls, Setup

from peers.buffers import Buffer, Rounds
from peers.disk import COLD_TURN_SECONDS
from peers.rows import PLAIN, Row
from peers.trial import Trial

sys.path.append(str(pathlib.Path(__file__).parents[3] / "tests"))
from support import containers

# Atari's peers hold their usual 200,000 steps, since these would take them 470 GB.
STEPS = {"states": 10e6, "wide": 1e6, "atari": 8e6}
LARGE_BUDGET = 4096 * MIB  # holds any of these stores
_STREAMS = 64


def read_into_page_cache(folder: pathlib.Path) -> None:
    for path in folder.rglob("data.mdb"):
        with path.open("rb", buffering=0) as file:
            while file.read(MIB):
                pass


class Warm(Buffer):
    """The page cache has the whole store, as the peers have theirs in RAM."""

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        if rows[0].task == "past-pread":
            containers.refuse_io_uring()
        self.plain = name == PLAIN
        super().__init__(setup, "replaydb" if self.plain else name, rows)

    def _steps(self, workload: str) -> int:
        if workload == "atari" and self.name != "replaydb":
            return super()._steps(workload)
        return self.setup.scaled(STEPS[workload])

    def _settings(self, row: Row) -> dict[str, Any]:
        return {"memory": LARGE_BUDGET} if row.task == "held" and self.name == "replaydb" else {}

    def _work(self, call: str) -> tuple[Callable[..., Any], Rounds]:
        if call == "nstep":
            return functools.partial(self.contender.sample, n_step=1 if self.plain else 3), measure.repeated(256)
        return super()._work(call)

    def prepare(self, row: Row) -> None:
        read_into_page_cache(self.setup.scratch)
        super().prepare(row)
        if row.task == "held":
            measure.time_calls(self.call, self.rounds, self.setup.seconds(5))  # to fill the cache

    def _check(self, row: Row) -> None:
        if row.call != "nstep":
            super()._check(row)


class ColdStreams(Trial):
    """Ten million states from a vector of envs. The page cache is dropped before every batch."""

    turns = 12

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        import replaydb

        super().__init__(setup, name, rows)
        recording = setup.recording("states")
        loop = recording.take(np.arange(len(recording)))
        self.store = replaydb.open(setup.scratch / "store", capacity=setup.scaled(STEPS["states"]))
        starts = np.arange(_STREAMS) * len(recording) // _STREAMS
        for time in range(setup.scaled(STEPS["states"]) // _STREAMS):
            at = (starts + time) % len(recording)
            self.store.add_batch({name: values[at] for name, values in loop.items()})
        self.store.flush()

    def _rounds(self) -> Rounds:
        while True:
            measure.drop_page_cache(self.setup.scratch)
            yield [()]

    def turn(self, row: Row) -> Calls:
        if self.name == PLAIN:
            call = functools.partial(self.store.sample, 1024)
        elif row.call == "nstep":
            call = functools.partial(self.store.sample, 1024, n_step=3)
        else:
            call = functools.partial(self.store.sample_sequences, 16, 64)
        return measure.time_calls(call, self._rounds(), self.setup.seconds(COLD_TURN_SECONDS))

    def figures(self, row: Row) -> dict[str, Any]:
        return {"steps": len(self.store)}

    def close(self) -> None:
        self.store.close()
