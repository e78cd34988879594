"""Replay in phases: the live store holds the current phase, and a named checkpoint each earlier one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import replaydb

MEMORY = "16MiB"  # for the live store, and for each phase that is rehearsed


class DiskReplay:
    def __init__(self, path: Path, phase_steps: int, seed: int) -> None:
        self._store = replaydb.open(path, capacity=phase_steps, memory=MEMORY, seed=seed)
        self._earlier: list[replaydb.Store] = []
        self._source: replaydb.Store | replaydb.Mix = self._store

    def resume(self) -> bytes | None:
        """Returns the steps and the random state to the newest checkpoint, and gives the state saved with it."""
        return self._store.restore().state if self._store.checkpoints() else None

    def checkpoint(self, state: bytes, finished_phase: int | None = None) -> None:
        """A named checkpoint stays. Of the unnamed ones, the newest two do."""
        self._store.checkpoint(None if finished_phase is None else f"phase-{finished_phase}", state=state)

    def enter_phase(self, phase: int, *, fresh: bool) -> None:
        if fresh:
            self._store.clear()
        for earlier in range(len(self._earlier), phase):
            self._earlier.append(
                replaydb.open(self._store.path, mode="r", checkpoint=f"phase-{earlier}", memory=MEMORY)
            )
        rehearsed = {f"phase-{i}": checkpoint for i, checkpoint in enumerate(self._earlier)}
        # A mix draws from its first source's random state, which is the one that checkpoints save.
        self._source = replaydb.mix({"live": self._store, **rehearsed})

    def add(self, step: Mapping[str, Any]) -> None:
        self._store.add(step)

    def sample(self, n: int) -> Mapping[str, Any]:
        return self._source.sample(n).torch()

    def close(self) -> None:
        for store in (*self._earlier, self._store):
            store.close()
