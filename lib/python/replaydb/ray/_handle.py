"""The handle on a sharded store."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal, overload

from replaydb import _arguments
from replaydb._arguments import Amount, Path
from replaydb._base_store import BaseStore
from replaydb._field import Field, declare
from replaydb._records import Checkpoint
from replaydb._sampler import Batches
from replaydb._store import Store
from replaydb.ray import _coordinator
from replaydb.ray._client import Client, shard_capacity
from replaydb.ray._coordinator import Connection, Settings
from replaydb.ray._shards import ShardLocation


def open(
    path: Path,
    *,
    capacity: Amount | None = None,
    shards: int | None = None,
    max_disk: Amount | None = None,
    memory: Amount = "256MiB",
    seed: int | None = None,
    fields: Mapping[str, Field] | None = None,
    priority_alpha: float | None = None,
    priority_eps: float | None = None,
    commit_interval: float = 5.0,
    threads: int | None = None,
    resource: str | None = None,
    prefer_local: bool = True,
    write_buffer: Amount = "32MiB",
    timeout: float = 60.0,
    allow_missing: bool = False,
) -> ShardedStore:
    """Opens the sharded store at `path` on the nodes of the connected Ray cluster, or creates it.

    `capacity` and `max_disk` are split evenly among `shards`, by default one for each node that has the custom
    `resource`. `capacity="unlimited"` keeps every step. `memory` and `threads` are each shard's. A shard that is
    unreachable for `timeout` seconds raises ShardError, or with `allow_missing` is left out. The shards run until this
    handle is closed or its process ends.
    """
    location = os.fspath(path) if isinstance(path, os.PathLike) else path
    _arguments.path(location)
    declare(fields)
    store: dict[str, Any] = {
        "memory": _arguments.size("memory", memory),
        "fields": dict(fields or {}),
        "priority_alpha": None if priority_alpha is None else _arguments.real("priority_alpha", priority_alpha),
        "priority_eps": None if priority_eps is None else _arguments.real("priority_eps", priority_eps),
        "commit_interval": _arguments.real("commit_interval", commit_interval),
        "threads": threads,
    }
    settings = Settings(
        path=location if location.startswith(("~", "$")) else os.path.abspath(location),
        store=store,
        max_disk=None if max_disk is None else _arguments.size("max_disk", max_disk),
        resource=resource,
        timeout=_positive("timeout", _arguments.real("timeout", timeout)),
        allow_missing=bool(allow_missing),
        prefer_local=bool(prefer_local),
        write_buffer=_positive("write_buffer", _arguments.size("write_buffer", write_buffer)),
    )
    seed = _arguments.seed(seed)
    settings, coordinator, locations = _coordinator.start(
        settings,
        None if capacity is None else shard_capacity(_arguments.step_limit(capacity)),
        None if shards is None else _positive("shards", _arguments.count("shards", shards)),
    )
    return ShardedStore(settings, coordinator, locations, seed, opener=True)


def _positive(name: str, value: Any) -> Any:
    if not value > 0:
        raise ValueError(f"{name} must be positive, got {value!r}")
    return value


def _refusal(call: str) -> str:
    return (
        f"a sharded store has no {call}; open one of its shards, whose paths stats() gives, with replaydb.open: "
        'with mode="r" at any time, and to change it once the sharded store is closed'
    )


class ShardedStore(BaseStore[None, None]):
    """What `replaydb.ray.open` returns. Its calls are those of a Store, and it is thread-safe.

    Adding returns no ids, and waits only while a shard is behind. `update` is durable when it returns. The handle can
    be passed to tasks and actors. Each copy is a writer with its own streams and draws its own batches.
    """

    _core: Client

    def __init__(
        self,
        settings: Settings,
        coordinator: Connection,
        locations: list[ShardLocation | None],
        seed: int | None = None,
        opener: bool = False,
    ) -> None:
        self._core = Client(settings, coordinator, locations, seed, opener)
        self._description = f"{settings.path!r} of {len(locations)} shards"

    def batches(self, n: int, *, prefetch: int = 2, device: Any = None, **options: Any) -> Batches:
        """As `Store.batches`. One round trip fetches `prefetch` batches, while those of the last round are used."""
        return Batches(self, device, self._core.batches(n, _arguments.count("prefetch", prefetch), options))

    @overload
    def update_priorities(self, ids: Any, priorities: Any, *, wait: Literal[True] = True) -> int: ...
    @overload
    def update_priorities(self, ids: Any, priorities: Any, *, wait: bool) -> int | None: ...
    def update_priorities(self, ids: Any, priorities: Any, *, wait: bool = True) -> int | None:
        """Returns how many priorities were applied. Ids that are gone, or on a shard that is left out, are skipped.

        With `wait=False` it returns None at once, and the priorities travel with this handle's next draw, or within
        0.2 s.
        """
        ids, priorities = _arguments.integers("ids", ids), _arguments.reals("priorities", priorities)
        return self._core.update_priorities(ids, priorities, wait)

    def restore(self, name: str | None = None) -> Checkpoint:
        """Returns every shard to the named checkpoint, by default the newest, and cuts the open episodes."""
        return Checkpoint(self._core, self._core.restore(None if name is None else _arguments.name(name)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Store, name):
            raise AttributeError(f"'ShardedStore' object has no attribute {name!r}")
        raise AttributeError(_refusal(name))

    def __getitem__(self, index: Any) -> Any:
        raise TypeError(_refusal("reading by position"))

    def __repr__(self) -> str:
        return f"<replaydb.ray.ShardedStore {self._description}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardedStore, self._core.arguments_for_copy()
