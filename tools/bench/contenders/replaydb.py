"""replaydb at its default settings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from recordings import Array, Steps

import replaydb
from contenders.base import ALPHA, Contender


class Store(Contender):
    package = "replaydb"

    def create(self, **settings: Any) -> None:
        self.store = replaydb.open(
            self.folder / "store",
            capacity=self.capacity,
            priority_alpha=ALPHA if self.prioritized else None,
            **settings,
        )
        self.add = self.store.add
        self.sample = self.store.sample

    def extend(self, steps: Steps) -> None:
        self.store.extend(steps)

    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        return (step,)

    def observations(self, batch: Any) -> tuple[Array, Array]:
        return batch["obs"], batch["next_obs"]

    def sample_and_update(self, n: int, priorities: Array) -> Any:
        batch = self.store.sample(n)
        self.store.update_priorities(batch.ids, priorities)
        return batch

    def sequence_sampler(self, n: int, length: int) -> Callable[[], Any]:
        return functools.partial(self.store.sample_sequences, n, length)

    def flush(self) -> None:
        self.store.flush()

    def checkpoint(self) -> None:
        self.store.checkpoint()

    def resume(self) -> None:
        self.create()
        self.store.restore()

    def close(self) -> None:
        self.store.close()
