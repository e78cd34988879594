"""The actor that owns one shard's store. Any of its calls can be repeated."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import replaydb
from replaydb.ray import _directory, _rows
from replaydb.ray._ledger import Ledger
from replaydb.ray._rows import Rows
from replaydb.ray._schema import Fields

STREAMS, PRIORITY = ("streams",), ("priority",)
_OPEN_STREAMS = 60_000  # below the store's limit; writers that have gone leave theirs open
_HANDOVER_SECONDS = 2  # for a killed predecessor's lock to go


@dataclass
class Chunk:
    """Steps with their streams, and perhaps priorities."""

    rows: Rows
    cuts: list[int] = field(default_factory=list)  # streams whose episodes are cut before these steps
    position: int = 0  # how many steps the writer sent to this shard before

    @property
    def end(self) -> int:
        return self.position + len(self.rows[STREAMS])


class Receipt(NamedTuple):
    stored: int
    durable: int
    new_largest_priority: float | None
    refusal: str | None


class Masses(NamedTuple):
    steps: int
    total: float
    least: float
    largest_priority: float


class Shard:
    def __init__(self, path: str, index: int, options: dict[str, Any]) -> None:
        # Ray does not restart an actor whose constructor fails, so the store opens at first use.
        self._path = path
        self._index = index
        self._options = options
        self._store: replaydb.Store | None = None
        self._added = 0
        self._streams: dict[tuple[str, int], int] = {}  # a writer's stream to the store's, least recently used first
        self._flushed_at = time.monotonic()
        self._closed = False

    @cached_property
    def _folder(self) -> Path:
        return _directory.resolve(self._path) / f"shard-{self._index}"

    @property
    def store(self) -> replaydb.Store:
        if self._closed:
            raise ValueError("the sharded store was closed")
        if self._store is None:
            self._store = self._open()
        return self._store

    def _open(self) -> replaydb.Store:
        if not self._folder.exists():
            raise replaydb.NotFoundError(f"{self._folder} is gone from {socket.gethostname()}")
        with contextlib.ExitStack() as undo:
            self._ledger = Ledger(self._folder.with_suffix(".ledger"), _HANDOVER_SECONDS)
            undo.callback(self._ledger.close)
            store = undo.enter_context(replaydb.open(self._folder, **self._options))
            _take_over(store)
            self._added = store.stats()["added"]
            self._ledger.recover(self._added)
            if not store.fields and (agreed := self._ledger.fields()):
                store.close()
                store = undo.enter_context(replaydb.open(self._folder, **{**self._options, "fields": agreed}))
                _take_over(store)
            undo.pop_all()
        self._streams.clear()
        return store

    def create(self, capacity: int | None) -> None:
        replaydb.open(self._folder, capacity=capacity, **self._options).close()

    def label(self, label: _directory.Label) -> None:
        _directory.write_label(self._folder.parent, self._index, label)

    def capacity(self) -> int | None:
        return self.store.capacity

    def agree(self, proposed: Fields) -> Fields:
        """The fields, which are `proposed` if there were none."""
        if known := self.store.fields or self._ledger.fields():
            return known
        if proposed:
            replaydb.open(self._folder, mode="r", fields=proposed).close()  # refuses what contradicts a declaration
            self._ledger.save_fields(proposed)
            self._release()
        return proposed

    def write(self, writer: str, oldest: int, chunks: list[Chunk], flush: bool, fields: Fields) -> Receipt:
        """Stores those steps that come next for the writer, which can repeat any from `oldest` on.

        After a restart that lost steps, it stores nothing, and the receipt tells the writer where to go back to.
        """
        if fields:
            self.agree(fields)
        largest = self.masses().largest_priority
        position = max(self._ledger.stored(writer), oldest)
        refusal, announced = None, False
        for chunk in chunks:
            if not chunk.position <= position < chunk.end:
                continue
            if not announced:
                self._ledger.announce(writer, position, chunks[-1].end - position, self._added)
                announced = True
            try:
                self._add(writer, chunk, position)
                self._added += chunk.end - position
            except Exception as error:
                before, self._added = self._added, self.store.stats()["added"]
                self._ledger.advance(writer, position + self._added - before)
                if not isinstance(error, ValueError | TypeError):
                    raise
                refusal, announced = f"{chunk.end - position} steps were not stored: {error}", False
            position = chunk.end
            self._ledger.advance(writer, position)
        if flush or time.monotonic() > self._flushed_at + self._options["commit_interval"]:
            self.flush()
        return Receipt(position, max(self._ledger.durable(writer), oldest), self._largest_if_above(largest), refusal)

    def _add(self, writer: str, chunk: Chunk, position: int) -> None:
        if position == chunk.position:
            for stream in chunk.cuts:
                if (writer, stream) in self._streams:
                    self.store.end_episode(self._streams[writer, stream])
        rows = _rows.take(chunk.rows, slice(position - chunk.position, None))
        distinct, inverse = np.unique(rows.pop(STREAMS), return_inverse=True)
        streams = np.array([self._stream(writer, stream) for stream in distinct.tolist()])
        priority = rows.pop(PRIORITY, None)
        self.store.add_batch(_rows.to_batch(rows), streams=streams[inverse], priority=priority)

    def _stream(self, writer: str, stream: int) -> int:
        number = self._streams.pop((writer, stream), None)
        if number is None:
            number = len(self._streams)
            if number == _OPEN_STREAMS:
                number = self._streams.pop(next(iter(self._streams)))
                self.store.end_episode(number)
        self._streams[writer, stream] = number
        return number

    def flush(self) -> None:
        self.store.flush()
        self._ledger.settle()
        self._flushed_at = time.monotonic()

    def masses(self, window: tuple[int, bool, bool] | None = None) -> Masses:
        """With a `window` of length, across_episodes and pad, the total is that of the valid windows."""
        masses = Masses(*self.store._core.masses())
        return masses if window is None else masses._replace(total=self.store._core.window_mass(*window))

    def draw(self, method: str, n: int, options: dict[str, Any]) -> tuple[Rows, float] | str:
        """The rows and the mass that their weights are relative to, or why there are none."""
        try:
            return _rows.from_batch(getattr(self.store, method)(n, **options)), self.masses().least
        except replaydb.EmptyError as error:
            return str(error)

    def update_priorities(self, ids: Any, priorities: Any) -> tuple[int, float | None]:
        largest = self.masses().largest_priority
        return self.store.update_priorities(ids, priorities), self._largest_if_above(largest)

    def _largest_if_above(self, before: float) -> float | None:
        largest = self.masses().largest_priority
        return largest if largest > before else None

    def raise_largest_priority(self, priority: float) -> None:
        self.store._core.raise_largest_priority(priority)

    def stats(self) -> dict[str, Any]:
        return {**self.store.stats(), "host": socket.gethostname(), "pid": os.getpid(), "path": str(self._folder)}

    def checkpoints(self) -> dict[str, tuple[int, float]]:
        return {found.name: (found.steps, found.time) for found in self.store.checkpoints()}

    def checkpoint(self, tag: str, state: bytes | None) -> None:
        self.store.checkpoint(tag, state=state)

    def state(self, tag: str) -> bytes | None:
        for found in self.store.checkpoints():
            if found.name == tag:
                return found.state
        raise replaydb.NotFoundError("that checkpoint has been dropped or replaced")

    def drop_checkpoints(self, tags: list[str]) -> None:
        present = self.checkpoints()
        for tag in tags:
            if tag in present:
                self.store.drop_checkpoint(tag)

    def restore(self, tag: str) -> None:
        self.flush()  # the ledger must be settled before `added` goes back
        try:
            self.store.restore(tag)
        finally:
            self._release()

    def clear(self, checkpoints: bool) -> None:
        self.flush()
        self.store.clear(checkpoints=checkpoints)

    def resize(self, capacity: int) -> None:
        self.store.resize(capacity)

    def close(self) -> None:
        self._closed = True
        self._release()

    def _release(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            with contextlib.closing(self._ledger):
                store.close()


def _take_over(store: replaydb.Store) -> None:
    """Cuts the open episodes, since their writers are no longer known."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while True:
        try:
            return store.end_episode()
        except replaydb.BusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
