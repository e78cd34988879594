"""Stores of noise far past the memory budget."""

from __future__ import annotations

import os
import time
from typing import Any

import contenders
import measure
import numpy as np
from contenders.base import Contender
from measure import MIB, Calls, Setup

from peers.buffers import Rounds, additions, check, fill, footprint, use_torch_threads
from peers.rows import Row
from peers.trial import Trial

FRAME = 4 * 84 * 84  # what a step of noise adds to a store; a sample reads two
BATCH = 256
COLD_TURN_SECONDS = 0.5
_DEFAULT_BUDGET = 256 * MIB
_WARMING_BATCHES = 50


def store_bytes(setup: Setup) -> int:
    return setup.scaled(10 * _DEFAULT_BUDGET)


class Cold(Trial):
    """The page cache is dropped before every batch; replaydb keeps its own cache."""

    turns = 12

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        super().__init__(setup, name, rows)
        size, settings = store_bytes(setup), {}
        if rows[0].task == "growth":
            settings["memory"] = _DEFAULT_BUDGET if setup.full else 64 * MIB
            size = setup.scaled(settings["memory"] * (100 if name == "replaydb" else 10))
            name = "replaydb"
        self.contender = contenders.find(name)(setup.recording("noise"), size // FRAME, setup.scratch)
        self.memory = fill(self.contender, **settings)
        # While one thread waits for a page, another can ask for the next.
        use_torch_threads(len(os.sched_getaffinity(0)))

    def _rounds(self) -> Rounds:
        while True:
            measure.drop_page_cache(self.setup.scratch)
            self.batches += 1
            yield [(BATCH,)]

    def prepare(self, row: Row) -> None:
        for _ in range(_WARMING_BATCHES):  # A trainer samples as it adds, which fills replaydb's cache.
            self.contender.sample(BATCH)
        self.batches, self.read_before = 0, measure.bytes_read()

    def turn(self, row: Row) -> Calls:
        return measure.time_calls(self.contender.sample, self._rounds(), self.setup.seconds(COLD_TURN_SECONDS))

    def figures(self, row: Row) -> dict[str, Any]:
        fetched = (measure.bytes_read() - self.read_before) / self.batches
        figures = footprint(self.contender, self.memory) | {"note": f"reads {fetched / MIB:.1f} MiB a batch"}
        check(self.contender, self.contender.sample(64), 64)
        return figures

    def close(self) -> None:
        self.contender.close()


class Sustained(Trial):
    """A turn adds ten budgets of steps and flushes: to a new store, or over the oldest of a full one."""

    turns = 3

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        super().__init__(setup, name, rows)
        self.recording = setup.recording("noise")
        self.stores = 0
        self.contender = self._contender()
        # Made beforehand, so that the disk gets no time to catch up while the clock is stopped.
        self.loop = [step for steps in additions(self.contender, 0, len(self.recording)) for step in steps]
        self.added = 0
        self.memory = measure.Memory()
        self.contender.create()

    def _contender(self) -> Contender:
        # Earlier stores stay, since deleting one would keep the disk busy during the next turn.
        self.stores += 1
        folder = self.setup.scratch / str(self.stores)
        return contenders.find(self.name)(self.recording, store_bytes(self.setup) // FRAME, folder)

    def prepare(self, row: Row) -> None:
        if row.call == "wrap" and not self.added:
            self.turn(row)

    def turn(self, row: Row) -> Calls:
        if row.call == "grow" and self.added:
            self.contender.close()
            self.contender = self._contender()
            self.contender.create()
        steps = range(self.added, self.added + self.contender.capacity)
        self.added = steps.stop
        start, cpu = time.perf_counter(), time.process_time()
        durations = [measure.seconds_of(self.contender.add, *self.loop[step % len(self.loop)]) for step in steps]
        self.contender.flush()
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        return Calls(np.array(durations), cpu, seconds - sum(durations))

    def figures(self, row: Row) -> dict[str, Any]:
        return footprint(self.contender, self.memory)

    def close(self) -> None:
        self.contender.close()
