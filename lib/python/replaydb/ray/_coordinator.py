"""The actor that starts the shards, finds them again, and runs whole-store operations one at a time.

No step passes through it, and it keeps nothing that it cannot read back from the shards.
"""

from __future__ import annotations

import contextlib
import secrets
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray import exceptions

from replaydb import _core
from replaydb._field import Field, declare
from replaydb.errors import NotFoundError, SchemaError
from replaydb.ray import _checkpoints, _placement
from replaydb.ray._checkpoints import Record
from replaydb.ray._directory import Manifest
from replaydb.ray._placement import Node
from replaydb.ray._shard import Capacity, Shard
from replaydb.ray._shards import (
    ClosedError,
    ShardError,
    ShardLocation,
    Shards,
    check_connected,
    fetch,
    fetch_from_coordinator,
)

_INSPECT_EVERY_SECONDS = 1
_START_SECONDS = 60  # The timeout of `open` is at least this, since starting processes is slow.

_Shard: Any = ray.remote(max_restarts=-1)(Shard)


@dataclass(frozen=True)
class Settings:
    path: str
    store: dict[str, Any]  # These options go to each shard's replaydb.open.
    max_disk: int | None
    resource: str | None
    timeout: float
    allow_missing: bool
    prefer_local: bool
    write_buffer: int
    stored_priorities: tuple[float, float] | None = None  # alpha and eps

    def for_writers(self) -> _core.WriterOptions:
        store = self.store
        alpha, eps = self.stored_priorities or (store["priority_alpha"], store["priority_eps"])
        return _core.WriterOptions(declare(store["fields"]), store["memory"], alpha, eps)


def share(total: Capacity | None, index: int, shards: int) -> Capacity | None:
    return (total + shards - 1 - index) // shards if isinstance(total, int) else total


def _require_step_per_shard(capacity: Capacity | None, shards: int) -> None:
    if isinstance(capacity, int) and capacity < shards:
        raise ValueError(f"capacity must be at least the number of shards, {shards}, got {capacity}")


class Coordinator:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store_id = ""
        self._locations: list[ShardLocation | None] = []
        self._nodes: list[Node] = []
        self._inspected_at = 0.0
        self._schemas: dict[int, bytes] = {}  # This has each shard's schema, once steps have defined it.
        self._writers: Counter[tuple[int, ...]] = Counter()
        self._partial = settings.allow_missing
        self._closed = False

    def open(self, capacity: Capacity | None, count: int | None) -> tuple[str, Settings, list[ShardLocation | None]]:
        """Starts the shards.

        Returns the store's id, the settings with the stored priorities, and the shards' locations.
        """
        settings = self._settings
        start_timeout = max(settings.timeout, _START_SECONDS)
        nodes = _placement.inspect_nodes(settings.path, settings.resource, start_timeout, strict=True)
        manifest = _placement.manifest_of(nodes, settings.path)
        creating = manifest is None or not manifest.complete
        if creating and capacity is None and settings.max_disk is None:
            raise NotFoundError(f"no node has a sharded store at {settings.path}; pass capacity to create one")
        manifest = manifest or Manifest(secrets.token_hex(8), count or len(nodes), complete=False)
        self._store_id = manifest.store_id
        if count not in (None, manifest.shards):
            raise SchemaError(f"the store at {settings.path} has {manifest.shards} shards, not {count}; omit `shards`")
        _require_step_per_shard(capacity, manifest.shards)
        holders = [_placement.holders(nodes, index, manifest.store_id) for index in range(manifest.shards)]
        absent = [index for index, found in enumerate(holders) if not found]
        if absent and not creating and not settings.allow_missing:
            raise ShardError(
                f"no node of the cluster has shard {', '.join(map(str, absent))} of {settings.path}. Add the node or "
                "the disk that holds it, or pass allow_missing=True"
            )
        used: Counter[str] = Counter()
        self._locations = [None] * manifest.shards
        for index in sorted(range(manifest.shards), key=lambda index: len(holders[index]) or len(nodes)):
            if holders[index] or creating:
                self._start(index, _placement.least_used(holders[index] or nodes, used))
        shards = self._connect(start_timeout)
        if creating:
            shards.each("create", {index: (share(capacity, index, manifest.shards),) for index in shards.indices})
            shards.all("write_manifest", manifest)
            shards.all("write_manifest", Manifest(manifest.store_id, manifest.shards, complete=True))
        self._check_capacity(shards.all("capacity", partial=settings.allow_missing), capacity)
        stored = next(iter(shards.all("priority_settings", partial=settings.allow_missing).values()), None)
        shards.close()
        return manifest.store_id, replace(settings, stored_priorities=stored), self._locations

    def _check_capacity(self, stored: dict[int, int | None], capacity: Capacity | None) -> None:
        total = "unlimited" if None in stored.values() else sum(filter(None, stored.values()))
        if capacity not in (None, total) and len(stored) == len(self._locations):
            raise SchemaError(
                f"the store at {self._settings.path} has the capacity {total}, not {capacity}; "
                "open it without one and call resize"
            )

    def _start(self, index: int, node: Node) -> None:
        options = {**self._settings.store, "max_disk": share(self._settings.max_disk, index, len(self._locations))}
        actor = _Shard.options(**_placement.on_node(node.id)).remote(self._settings.path, index, options)
        self._locations[index] = ShardLocation(actor, node.id, node.address)

    def _connect(self, timeout: float) -> Shards:
        return Shards(list(self._locations), lambda index, dead: ray.put(self.relocate(index, dead)), timeout)

    def _recent_nodes(self) -> list[Node]:
        if time.monotonic() > self._inspected_at + _INSPECT_EVERY_SECONDS:
            settings = self._settings
            self._nodes = _placement.inspect_nodes(settings.path, settings.resource, settings.timeout, strict=False)
            self._inspected_at = time.monotonic()
        return self._nodes

    def relocate(self, index: int, dead: ShardLocation | None) -> ShardLocation | None:
        """Finds the shard again, given that it is no longer at `dead`."""
        if self._locations[index] is None or self._locations[index] == dead:
            self._locations[index] = None
            if found := _placement.holders(self._recent_nodes(), index, self._store_id):
                self._start(index, _placement.least_used(found, Counter(p.node_id for p in self._locations if p)))
        return self._locations[index]

    def run(self, store_id: str, count: int, method: str, *arguments: Any) -> Any:
        """Runs a method. Every call after `open` comes this way, and brings what this actor needs after a restart."""
        if self._closed:
            raise ClosedError("the sharded store was closed")
        if not self._locations:
            self._store_id, self._locations = store_id, [None] * count
        self._shards = self._connect(self._settings.timeout)
        try:
            return getattr(self, method)(*arguments)
        finally:
            self._shards.close()

    def schema(self, index: int, proposed: bytes | None) -> bytes:
        """Returns the schema of shard `index`. Shards of version 0.1.0 may differ in their fields' order and layout."""
        if proposed is not None or not self._schemas:
            found = self.merge_schemas(proposed)
            if not self._schemas:
                return next(iter(found.values()))
        if index not in self._schemas:
            self._schemas[index], _ = self._shards.one(index, "merge_schema", next(iter(self._schemas.values())))
        return self._schemas[index]

    def merge_schemas(self, proposed: bytes | None = None) -> dict[int, bytes]:
        """Gives each shard the fields that any shard has. If several writers propose a first schema, the first wins."""
        if not (found := self._shards.all("merge_schema", None, partial=self._partial)):
            raise self._shards.missing(self._shards.indices)
        for schema in filter(
            None, dict.fromkeys([*(stored for stored, defined in found.values() if defined), proposed])
        ):
            found = self._shards.each("merge_schema", dict.fromkeys(found, (schema,)), partial=self._partial)
        self._schemas = {index: stored for index, (stored, defined) in found.items() if defined}
        return {index: stored for index, (stored, _) in found.items()}

    def add_field(self, name: str, field: Field) -> None:
        self._shards.all("capacity")  # This raises unless all shards answer, so that none changes alone.
        self.merge_schemas()
        self._schemas = {}
        self._shards.all("add_field", name, field)

    def next_writer_number(self, candidates: tuple[int, ...]) -> int:
        """Numbers the writers that choose among the same shards, so that they start at different shards."""
        self._writers[candidates] += 1
        return self._writers[candidates] - 1

    def checkpoint(self, name: str, seed: int, state: bytes | None, replace: bool) -> Record:
        return _checkpoints.create(self._shards, name, seed, state, replace)

    def checkpoints(self) -> list[Record]:
        return _checkpoints.listed(self._shards)

    def drop_checkpoint(self, name: str) -> None:
        _checkpoints.drop(self._shards, name)

    def restore(self, name: str | None) -> Record:
        record = _checkpoints.find(self._shards, name)
        self._schemas = {}
        self._shards.all("restore", record.tag)
        return record

    def clear(self, checkpoints: bool) -> None:
        self._shards.all("capacity")  # This raises unless all shards answer, so that none changes alone.
        self._shards.all("clear", checkpoints)

    def resize(self, capacity: Capacity) -> None:
        sizes = self._shards.all("size")
        count = len(sizes)
        _require_step_per_shard(capacity, count)
        needed = max((steps - 1) * count + index + 1 for index, steps in sizes.items())
        if isinstance(capacity, int) and sum(sizes.values()) <= capacity < needed:
            raise ValueError(
                f"the {sum(sizes.values())} steps would fit in {capacity}, but the shards have {list(sizes.values())} "
                f"and get equal shares, so steps would be evicted; pass at least {needed}"
            )
        self._shards.each("resize", {index: (share(capacity, index, count),) for index in range(count)})

    def close(self, discard: bool) -> None:
        """Stops the shards. Unless `discard`, all shards keep running if any of them cannot commit its steps."""
        actors = {index: location.actor for index, location in enumerate(self._locations) if location}
        answering = actors if discard else self._call_once(actors, "flush")
        self._closed = True
        try:
            self._call_once(answering, "close", discard)
        finally:
            for actor in actors.values():
                ray.kill(actor)

    def _call_once(self, actors: dict[int, Any], method: str, *arguments: Any) -> dict[int, Any]:
        """Returns the actors that answered. An unreachable shard is not started again for this call."""
        calls = {index: getattr(actor, method).remote(*arguments) for index, actor in actors.items()}
        ready, _ = ray.wait(list(calls.values()), num_returns=len(calls), timeout=self._settings.timeout)
        answered = {}
        for index, call in calls.items():
            with contextlib.suppress(exceptions.RayActorError, exceptions.ActorUnschedulableError):
                if call in ready:
                    fetch(call, f"shard {index}: ")
                    answered[index] = actors[index]
        return answered


_Coordinator: Any = ray.remote(max_restarts=-1, max_task_retries=-1)(Coordinator)


@dataclass(frozen=True)
class Connection:
    """A reference to a running coordinator."""

    actor: Any
    store_id: str
    count: int
    session: str  # Each `open` has its own, which the copies of its handle share.

    def submit(self, method: str, *arguments: Any) -> Any:
        check_connected()
        return self.actor.run.remote(self.store_id, self.count, method, *arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        return fetch_from_coordinator(self.submit(method, *arguments))

    def stop(self, discard: bool) -> None:
        """Stops the shards and the coordinator. If a shard cannot commit, the call raises and can be repeated."""
        with contextlib.suppress(ClosedError):
            self.call("close", discard)
        if ray.is_initialized():
            ray.kill(self.actor)


def start(
    settings: Settings, capacity: Capacity | None, count: int | None
) -> tuple[Settings, Connection, list[ShardLocation | None]]:
    """Starts the coordinator on the caller's node. The coordinator ends with the caller's process."""
    check_connected()
    actor = _Coordinator.options(**_placement.on_node(ray.get_runtime_context().get_node_id())).remote(settings)
    try:
        store_id, settings, locations = fetch(actor.open.remote(capacity, count))
    except BaseException:
        ray.kill(actor)
        raise
    return settings, Connection(actor, store_id, len(locations), secrets.token_hex(8)), locations
