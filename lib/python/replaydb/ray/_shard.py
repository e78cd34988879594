"""The actor that owns one shard's store. Any of its calls can be repeated."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb import _core
from replaydb.ray import _directory

Capacity = int | Literal["unlimited"]
Priorities = tuple[NDArray[np.int64], NDArray[np.float64]]  # The ids are the shard's own.
# Ray puts a result of up to 100 KiB in its reply, and a larger one in its object store, which takes milliseconds.
PIECE_BYTES = 96_000
_HANDOVER_SECONDS = 2  # A killed predecessor may need this long to lose its lock.


class AppendReply(NamedTuple):
    stored: int
    durable: int
    new_largest_priority: float | None
    rejection: str | None


class Shard:
    def __init__(self, path: str, index: int, options: dict[str, Any]) -> None:
        # Ray does not restart an actor whose constructor fails, so the store opens at first use.
        self._path = path
        self._index = index
        self._options = options
        self._opened: tuple[replaydb.Store, _core.Shard] | None = None
        self._closed = False

    @cached_property
    def _folder(self) -> Path:
        return _directory.resolve(self._path) / f"shard-{self._index}"

    @property
    def store(self) -> replaydb.Store:
        return self._open()[0]

    @property
    def _endpoint(self) -> _core.Shard:
        return self._open()[1]

    def _open(self) -> tuple[replaydb.Store, _core.Shard]:
        if self._closed:
            raise ValueError("the sharded store was closed")
        if self._opened is None:
            if not self._folder.exists():
                raise replaydb.NotFoundError(f"{self._folder} is gone from {socket.gethostname()}")
            with contextlib.ExitStack() as undo:
                store = undo.enter_context(replaydb.open(self._folder, **self._options))
                self._opened = store, _take_over(store)
                undo.pop_all()
        return self._opened

    def create(self, capacity: Capacity | None) -> None:
        replaydb.open(self._folder, capacity=capacity, **self._options).close()

    def write_manifest(self, manifest: _directory.Manifest) -> None:
        _directory.write_manifest(self._folder.parent, self._index, manifest)

    def capacity(self) -> int | None:
        return self.store.capacity

    def priority_settings(self) -> tuple[float, float] | None:
        return self._endpoint.priority_settings()

    def size(self) -> int:
        return len(self.store)

    def merge_schema(self, schema: bytes | None) -> tuple[bytes, bool]:
        """Adds the new fields of `schema`. Returns the shard's schema, and whether steps have defined it yet."""
        return self._endpoint.agree(schema), bool(self.store._core.fields())

    def add_field(self, name: str, field: replaydb.Field) -> None:
        self.store.add_field(name, field)

    def write(self, writer: int, durable: int, requests: list[bytes], flush: bool) -> AppendReply:
        """Applies a writer's append requests. `durable` is the position that the writer's last reply gave."""
        largest = self._largest()
        stored, rejection = self._endpoint.receive(writer, durable, requests)
        if flush:
            self.flush()
        durable = max(self._endpoint.committed_position(writer), durable)
        return AppendReply(stored, durable, self._largest_if_above(largest), rejection)

    def update(self, message: bytes) -> int:
        """Applies an update and commits at once, since nobody keeps the values to send them again."""
        changed = self._endpoint.update(message)
        self.flush()
        return changed

    def flush(self) -> None:
        self.store.flush()

    def draw(self, request: bytes, priorities: Priorities | None, pieces: int) -> Any:
        """Returns the draw reply in `pieces` pieces, of which only the last can be large."""
        if priorities is not None:
            self.store.update_priorities(*priorities)
        *small, rest = np.split(self._endpoint.reply_to(request), PIECE_BYTES * np.arange(1, pieces))
        last = rest if len(rest) > PIECE_BYTES else rest.tobytes()  # An array reaches the learner without a copy.
        return [*map(np.ndarray.tobytes, small), last] if small else last

    def update_priorities(self, priorities: Priorities) -> tuple[int, float | None]:
        largest = self._largest()
        return self.store.update_priorities(*priorities), self._largest_if_above(largest)

    def _largest(self) -> float:
        return self.store._core.masses()[3]

    def _largest_if_above(self, before: float) -> float | None:
        return largest if (largest := self._largest()) > before else None

    def raise_largest_priority(self, priority: float) -> None:
        self.store._core.raise_largest_priority(priority)

    def stats(self) -> dict[str, Any]:
        return {**self.store.stats(), "host": socket.gethostname(), "pid": os.getpid(), "path": str(self._folder)}

    def checkpoints(self) -> dict[str, tuple[int, float, bool]]:
        return {found.name: (found.steps, found.time, found.has_state) for found in self.store._core.checkpoints()}

    def checkpoint(self, tag: str, state: bytes | None) -> None:
        self.store.checkpoint(tag, state=state)

    def state(self, tag: str) -> bytes | None:
        for found in self.store.checkpoints():
            if found.name == tag:
                return found.state
        raise replaydb.NotFoundError("that checkpoint has been dropped or replaced")

    def drop_checkpoints(self, tags: list[str]) -> None:
        for tag in self.checkpoints().keys() & tags:
            self.store.drop_checkpoint(tag)

    def restore(self, tag: str) -> None:
        self.flush()  # Otherwise the writers would resend the steps that the restore drops.
        self.store.restore(tag)

    def clear(self, checkpoints: bool) -> None:
        self.flush()
        self.store.clear(checkpoints=checkpoints)

    def resize(self, capacity: Capacity) -> None:
        self.store.resize(capacity)

    def close(self, discard: bool = False) -> None:
        self._closed = True
        if self._opened is not None:
            self._opened[0].close(discard=discard)


def _take_over(store: replaydb.Store) -> _core.Shard:
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while True:
        try:
            return _core.Shard(store._core)
        except replaydb.BusyError:
            if time.monotonic() > deadline:
                message = f"another process writes to {store.path}; open a sharded store once, and pass its handle"
                raise replaydb.BusyError(message) from None
            time.sleep(0.05)
