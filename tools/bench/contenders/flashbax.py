"""Flashbax's item buffer, compiled by JAX for the CPU. It holds whole transitions, so a draw is one gather."""

from __future__ import annotations

from typing import Any

import flashbax
import jax
import numpy as np
from recordings import Array, Steps

from contenders.base import Contender


class Items(Contender):
    package = "flashbax"

    def _buffer(self, n: int) -> Any:
        return flashbax.make_item_buffer(self.capacity, 1, n, add_batches=True)

    def create(self) -> None:
        buffer = self._buffer(1)
        first = self.recording.take(np.arange(1))
        self.state = buffer.init({name: values[0] for name, values in first.items()})
        self._add = jax.jit(buffer.add, donate_argnums=0)
        self._draws: dict[int, Any] = {}
        self.key = jax.random.key(0)
        self.add = self.extend

    def extend(self, steps: Steps) -> None:
        self.state = jax.block_until_ready(self._add(self.state, steps))

    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        return ({name: np.asarray(value)[None] for name, value in step.items()},)

    def sample(self, n: int) -> Any:
        if n not in self._draws:
            draw = self._buffer(n).sample

            def split_and_draw(state: Any, key: Any) -> Any:
                key, own = jax.random.split(key)
                return key, draw(state, own).experience

            self._draws[n] = jax.jit(split_and_draw)
        self.key, batch = self._draws[n](self.state, self.key)
        return jax.block_until_ready(batch)

    def observations(self, batch: Any) -> tuple[Array, Array]:
        return np.asarray(batch["obs"]), np.asarray(batch["next_obs"])

    def checkpoint(self) -> None:
        raise NotImplementedError("no row saves Flashbax's buffer")

    def resume(self) -> None:
        raise NotImplementedError("no row saves Flashbax's buffer")
