"""Routes one handle's steps, each stream to one shard's outbox, and its updates to the shards of their steps."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import replaydb
from replaydb import _core
from replaydb.ray._coordinator import Connection, Settings
from replaydb.ray._outbox import Outbox
from replaydb.ray._shards import ShardError, Shards


class Writer:
    def __init__(self, settings: Settings, coordinator: Connection, shards: Shards) -> None:
        self._settings = settings
        self._options = settings.for_writers()
        self._coordinator = coordinator
        self._shards = shards
        self._lock = threading.Lock()  # This lock keeps a call's steps together.
        self._schemas: dict[int, bytes] = {}  # These are the schemas that the shards last reported.
        self._outboxes: dict[int, Outbox] = {}
        self._shard_of: dict[int, int] = {}  # by stream
        self._round_robin: dict[tuple[int, ...], int] = {}

    def add(self, read: Callable[..., _core.Steps]) -> None:
        """Adds all of the steps that `read(schema=...)` gives, or after an error none."""
        with self._lock:
            schema = self._any_schema()
            steps = read(schema=schema)
            routes = self._route(steps.streams())
            if self._any_schema() is not schema:  # The stored fields decide how a list is read.
                steps = read(schema=self._any_schema())
                routes = self._route(steps.streams())
            if len(routes) > 1:
                self._with_schemas(routes, lambda index: self._outboxes[index].sender.add(steps, routes[index], True))
            self._with_schemas(
                routes, lambda index: self._outboxes[index].put(steps, routes[index] if len(routes) > 1 else None)
            )

    def update(self, ids: NDArray[np.int64], shape: tuple[int, ...], values: Any, fields: Mapping[str, Any]) -> int:
        """Sends an update to the shards of its ids, after checking the values for all shards."""
        local_ids, shard_of = np.divmod(ids, len(self._shards.indices))
        messages = {}

        def encode(index: int) -> bytes | None:
            shard_ids = np.where(shard_of == index, local_ids, -1)
            message, is_schema = _core.encode_update(
                self._schemas[index], self._options, shard_ids, shape, values, fields
            )
            messages[index] = (message,)
            return message if is_schema else None

        indices = np.unique(shard_of[ids >= 0]).tolist() or [0]
        while True:
            with self._lock:
                self._with_schemas(indices, encode)
            try:
                return sum(self._shards.each("update", messages).values())
            except replaydb.SchemaError:  # Another handle may have restored, and added the field anew.
                with self._lock:
                    changed = [index for index in indices if self._fetch_schema(index)]
                if not changed:
                    raise

    def end_episode(self, stream: int | None) -> None:
        with self._lock:
            for outbox in self._outboxes.values() if stream is None or stream in self._shard_of else ():
                outbox.sender.end_episode(stream)

    def forget_schemas(self) -> None:
        with self._lock:
            self._schemas.clear()

    def start_sending(self) -> None:
        for outbox in list(self._outboxes.values()):
            outbox.start_sending(durable=True)

    def drain(self, *, durable: bool, partial: bool = False) -> None:
        """Returns when the shards have every earlier step. With `partial`, it skips the unreachable shards."""
        positions = [(index, outbox, outbox.start_sending(durable)) for index, outbox in list(self._outboxes.items())]
        failures = []
        for index, outbox, position in positions:
            try:
                if not (partial and index in self._shards.unreachable()):
                    outbox.wait_for(position, durable)
            except replaydb.Error as error:
                if not (partial and isinstance(error, ShardError)):
                    failures.append(error)
        if failures:
            raise failures[0]

    def join(self) -> None:
        for outbox in self._outboxes.values():
            outbox.join()

    def _any_schema(self) -> bytes | None:
        return next(iter(self._schemas.values()), None)

    def _with_schemas(self, indices: Iterable[int], encode: Callable[[int], bytes | None]) -> None:
        """Calls `encode` for each shard until it returns no schema that the shards must accept first."""
        for index in indices:
            self._ensure_schema(index)
            while True:
                try:
                    if (proposed := encode(index)) is None:
                        break
                except replaydb.SchemaError:
                    if not self._fetch_schema(index):  # Another handle may have added the field.
                        raise
                else:
                    self._fetch_schema(index, proposed)

    def _ensure_schema(self, index: int) -> None:
        if index not in self._schemas or (index in self._outboxes and self._outboxes[index].is_outdated):
            self._fetch_schema(index)

    def _fetch_schema(self, index: int, proposed: bytes | None = None) -> bool:
        """Fetches the shard's schema, and returns whether it has changed."""
        before = self._schemas.get(index)
        try:
            self._schemas[index] = self._coordinator.call("schema", index, proposed)
        except ShardError:
            self._shards.mark_unreachable(index)
            raise
        if index in self._outboxes:
            self._outboxes[index].use_schema(self._schemas[index])
        return self._schemas[index] != before

    def _route(self, streams: list[int]) -> dict[int, list[int]]:
        """Groups the streams by shard, and makes sure that each of those shards' outboxes has room and a schema."""
        while True:
            unreachable = self._shards.unreachable() if self._settings.allow_missing else set()
            routes: dict[int, list[int]] = {}
            for stream in streams:
                if stream not in self._shard_of or self._shard_of[stream] in unreachable:
                    self._assign_shard(stream, unreachable)
                routes.setdefault(self._shard_of[stream], []).append(stream)
            try:
                for index in routes:
                    self._outboxes[index].make_room()
                    self._ensure_schema(index)
                return routes
            except ShardError:
                if not self._settings.allow_missing:
                    raise

    def _assign_shard(self, stream: int, unreachable: set[int]) -> None:
        settings, shards = self._settings, self._shards
        present = [index for index in shards.indices if index not in unreachable]
        if not present:
            raise shards.missing(unreachable)
        here = ray.get_runtime_context().get_node_id() if settings.prefer_local else ""
        local = [index for index in present if getattr(shards.locations[index], "node_id", None) == here]
        candidates = tuple(local or present)
        if candidates not in self._round_robin:
            self._round_robin[candidates] = (
                0 if len(candidates) == 1 else self._coordinator.call("next_writer_number", candidates)
            )
        index = candidates[self._round_robin[candidates] % len(candidates)]
        self._round_robin[candidates] += 1
        if index not in self._outboxes:
            session, interval = self._coordinator.session, settings.store["commit_interval"]
            self._outboxes[index] = Outbox(session, shards, index, self._options, settings.write_buffer, interval)
        self._outboxes[index].sender.end_episode(stream)  # The stream may have been on this shard before.
        self._shard_of[stream] = index
