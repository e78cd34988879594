"""The calls that a local store and a sharded store share.

Each call checks its arguments, and passes them to `_core`: the C++ store, or the client of the shards on Ray.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from replaydb import _arguments, _core
from replaydb._arguments import Amount
from replaydb._field import Field, declare
from replaydb._records import Checkpoint
from replaydb._sampler import BaseSampler

if TYPE_CHECKING:
    from replaydb.ray._client import Client

Step = Mapping[str, Any]

# What adding returns. A sharded store returns None, since a step gets its id only when it reaches its shard.
Id = TypeVar("Id")
Ids = TypeVar("Ids")
Self = TypeVar("Self")


class BaseStore(BaseSampler, Generic[Id, Ids]):
    if TYPE_CHECKING:  # Importing the client would import Ray.
        _core: _core.Store | Client

    def add(self, step: Step | None = None, /, *, stream: int = 0, priority: float | None = None, **fields: Any) -> Id:
        """Adds one step, given as a dict, as keywords, or both. A local store returns its id."""
        return self._core.add(  # type: ignore[return-value]
            step,
            fields,
            stream if type(stream) is int else _arguments.integer("stream", stream),
            None if priority is None else _arguments.reals("priority", priority),
        )

    def add_batch(
        self,
        steps: Step | None = None,
        /,
        *,
        streams: Any = None,
        skip: Any = None,
        priority: Any = None,
        **fields: Any,
    ) -> Ids:
        """Adds a step of each env: row i goes to `streams[i]`, by default i, unless `skip[i]`.

        A local store returns the ids, with -1 for a skipped row.
        """
        return self._core.add_batch(  # type: ignore[return-value]
            steps,
            fields,
            None if streams is None else _arguments.integers("streams", streams),
            None if skip is None else _arguments.vector("skip", skip, np.bool_, "biuf"),
            None if priority is None else _arguments.reals("priority", priority),
        )

    def extend(
        self, steps: Step | None = None, /, *, stream: int | None = None, priority: Any = None, **fields: Any
    ) -> Ids:
        """Adds consecutive steps of one stream, by default 0. A local store returns their ids.

        A `Batch` that was read from a store keeps its episodes, and its streams stay apart.
        """
        return self._core.extend(  # type: ignore[return-value]
            steps,
            fields,
            None if stream is None else _arguments.integer("stream", stream),
            None if priority is None else _arguments.reals("priority", priority),
        )

    def end_episode(self, stream: int | None = None) -> None:
        """Cuts the open episode of `stream`, or of all streams, without marking it terminal."""
        self._core.end_episode(None if stream is None else _arguments.integer("stream", stream))

    def add_field(self, name: str, field: Field) -> None:
        """Adds an optional field, which older steps lack until `update` gives them a value."""
        self._core.add_field(declare({name: field})[0])

    def flush(self) -> None:
        """Returns when every earlier step, update and priority of this handle is durable."""
        self._core.flush()

    def wait(self, min_size: Amount, timeout: float | None = None) -> None:
        """Blocks until the store holds `min_size` steps, or raises TimeoutError."""
        self._core.wait(
            _arguments.count("min_size", min_size), None if timeout is None else _arguments.real("timeout", timeout)
        )

    def checkpoint(self, name: str | None = None, *, state: bytes | None = None, replace: bool = False) -> Checkpoint:
        """Records steps, priorities, open episodes, the random state and `state`, all or nothing.

        It replaces a checkpoint of the same name. If the store is empty and the old checkpoint has steps, that takes
        `replace=True`. On a sharded store, a checkpoint counts once every shard has it.
        """
        if state is not None and not isinstance(state, bytes | bytearray | memoryview):
            raise TypeError(f"state must be bytes, got a {type(state).__name__}; serialise it first")
        name = None if name is None else _arguments.name(name)
        state = None if state is None else bytes(state)
        return Checkpoint(self._core, self._core.checkpoint(name, state, bool(replace)))

    def checkpoints(self) -> list[Checkpoint]:
        """Lists the checkpoints, oldest first. A sharded store lists only those that every shard has."""
        return [Checkpoint(self._core, checkpoint) for checkpoint in self._core.checkpoints()]

    def drop_checkpoint(self, name: str) -> None:
        self._core.drop_checkpoint(_arguments.name(name))

    def clear(self, *, checkpoints: bool = False) -> None:
        """Empties the live store, and drops checkpoints only when asked."""
        self._core.clear(bool(checkpoints))

    def resize(self, capacity: Amount) -> None:
        """Changes the capacity. Growing keeps everything, shrinking keeps the newest steps, and "unlimited" lifts it.

        A sharded store splits the capacity evenly. It refuses a capacity that has room for all the steps if an even
        split would evict some.
        """
        self._core.resize(_arguments.step_limit(capacity))

    def stats(self) -> dict[str, Any]:
        """Returns the store's counts and sizes.

        A sharded store returns totals. Its `shards` has each shard's own stats, or None if `missing` lists the shard.
        """
        return self._core.stats()

    @property
    def closed(self) -> bool:
        return self._core.closed()

    def close(self, *, discard: bool = False) -> None:
        """Flushes and releases the handle. Batches stay valid.

        If the commit fails, the handle stays open, so that the call can be repeated. `discard` gives up what
        cannot be committed. Closing the handle that `replaydb.ray.open` returned also stops the shards.
        """
        self._core.close(bool(discard))

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __bool__(self) -> bool:
        return True
