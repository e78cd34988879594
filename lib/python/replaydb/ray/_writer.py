"""Routes one handle's steps: each stream to one shard's outbox."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import replaydb
from replaydb import _arguments
from replaydb.ray import _rows, _schema
from replaydb.ray._coordinator import Connection, Settings
from replaydb.ray._outbox import Outbox
from replaydb.ray._rows import Rows
from replaydb.ray._schema import Schema
from replaydb.ray._shard import PRIORITY, STREAMS, Chunk
from replaydb.ray._shards import ShardError, Shards


def check_priorities(priorities: NDArray[np.float64]) -> None:
    if not (valid := np.isfinite(priorities) & (priorities >= 0)).all():
        raise ValueError(f"priorities must be finite and not negative, got {priorities[~valid][0]}")


class Writer:
    def __init__(self, settings: Settings, coordinator: Connection, shards: Shards) -> None:
        self._settings = settings
        self._coordinator = coordinator
        self._shards = shards
        self._lock = threading.Lock()  # keeps a call's steps together
        self._schema: Schema | None = None
        self._outboxes: dict[int, Outbox] = {}
        self._homes: dict[int, int] = {}  # a stream's shard
        self._cuts: set[int] = set()  # streams whose next step starts an episode
        self._turns: dict[tuple[int, ...], int] = {}

    def schema(self, add: Callable[[replaydb.Store], object]) -> Schema | None:
        """The store's fields. If there are none yet, `add` shows them, unless it adds nothing."""
        if self._schema is None:
            options = self._settings.store
            fields = self._coordinator.call("agree", {})
            if not fields and (proposed := _schema.infer(options["fields"], options["memory"], add)):
                Schema(proposed)  # refuses what it could not check, before the shards are bound to it
                fields = self._coordinator.call("agree", proposed)
            self._schema = Schema(fields) if fields else None
        return self._schema

    def priorities(self, priority: Any, count: int, skip: NDArray[np.bool_] | None = None) -> Rows:
        if priority is None:
            return {}
        if self._settings.store["priority_alpha"] is None:
            raise ValueError("a priority needs a store opened with priority_alpha")
        given = _arguments.reals("priority", priority)
        if len(given) not in (1, count):
            raise ValueError(f"priority must be one number, or one for each of {count} steps, got {len(given)}")
        priorities = np.broadcast_to(given, count)[slice(None) if skip is None else ~skip].copy()
        check_priorities(priorities)
        return {PRIORITY: priorities}

    def put(self, rows: Rows, streams: NDArray[np.int64]) -> None:
        """All of the steps, or after an error none."""
        if not len(streams):
            return
        distinct = streams.tolist() if len(streams) == 1 else list(dict.fromkeys(streams.tolist()))
        if wrong := [stream for stream in distinct if not 0 <= stream < 2**32]:
            raise ValueError(f"a stream must be between 0 and 2^32 - 1, got {wrong[0]}")
        rows[STREAMS] = streams
        with self._lock:
            routes = self._route(distinct)
            for index, theirs in routes.items():
                part = rows if len(routes) == 1 else _rows.take(rows, np.isin(streams, theirs))
                self._outboxes[index].put(Chunk(part, [stream for stream in theirs if stream in self._cuts]))
            self._cuts.difference_update(distinct)

    def end_episode(self, stream: int | None) -> None:
        with self._lock:
            self._cuts.update(self._homes if stream is None else self._homes.keys() & {stream})

    def hurry(self) -> None:
        for outbox in list(self._outboxes.values()):
            outbox.hurry(durable=True)

    def drain(self, *, durable: bool, partial: bool = False) -> None:
        """Returns when the shards have every earlier step. With `partial`, those that are there."""
        positions = [(index, outbox, outbox.hurry(durable)) for index, outbox in list(self._outboxes.items())]
        failures = []
        for index, outbox, position in positions:
            try:
                if not (partial and index in self._shards.away()):
                    outbox.settle(position, durable)
            except replaydb.Error as error:
                if not (partial and isinstance(error, ShardError)):
                    failures.append(error)
        if failures:
            raise failures[0]

    def join(self) -> None:
        for outbox in self._outboxes.values():
            outbox.join()

    def _route(self, streams: list[int]) -> dict[int, list[int]]:
        """The streams by shard, each of which has room."""
        while True:
            away = self._shards.away() if self._settings.allow_missing else set()
            routes: dict[int, list[int]] = {}
            for stream in streams:
                if stream not in self._homes or self._homes[stream] in away:
                    self._move(stream, away)
                routes.setdefault(self._homes[stream], []).append(stream)
            try:
                for index in routes:
                    self._outboxes[index].make_room()
                return routes
            except ShardError:
                if not self._settings.allow_missing:
                    raise

    def _move(self, stream: int, away: set[int]) -> None:
        settings, shards = self._settings, self._shards
        present = [index for index in shards.indices if index not in away]
        if not present:
            raise shards.missing(away)
        here = ray.get_runtime_context().get_node_id() if settings.prefer_local else ""
        local = [index for index in present if getattr(shards.places[index], "node_id", None) == here]
        candidates = tuple(local or present)
        if candidates not in self._turns:
            self._turns[candidates] = 0 if len(candidates) == 1 else self._coordinator.call("turn", candidates)
        index = candidates[self._turns[candidates] % len(candidates)]
        self._turns[candidates] += 1
        if index not in self._outboxes:
            assert self._schema is not None
            interval = settings.store["commit_interval"]
            self._outboxes[index] = Outbox(shards, index, self._schema.fields, settings.write_buffer, interval)
        if stream in self._homes:  # it may have been on that shard before
            self._cuts.add(stream)
        self._homes[stream] = index
