"""One handle's priority updates on their way to the shards. They stay here until a shard has answered."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterator

import numpy as np

from replaydb.errors import Error
from replaydb.ray._shard import Priorities
from replaydb.ray._shards import ClosedError, Shards

_LINGER_SECONDS = 0.2  # An update waits this long for a draw that can carry it.


class PriorityUpdates:
    def __init__(self, shards: Shards, partial: bool, limit: int) -> None:
        self._shards = shards
        self._partial = partial
        self._limit = limit
        self._lock = threading.Lock()
        self._waiting: deque[Priorities] = deque()
        self._waiting_bytes = 0
        self._timer: threading.Timer | None = None
        self._sending = threading.RLock()  # This lock keeps the updates in order.
        self._unflushed: set[int] = set()

    def put(self, update: Priorities) -> None:
        """Queues an update. The call blocks only when the queue is full."""
        if self._waiting_bytes >= self._limit:
            self.send()
        with self._lock:
            self._waiting.append((update[0].copy(), update[1].copy()))
            self._waiting_bytes += 2 * update[0].nbytes
            if self._timer is None:
                self._timer = threading.Timer(_LINGER_SECONDS, self._send_on_timer)
                self._timer.daemon = True
                self._timer.start()

    def apply(self, update: Priorities) -> int:
        """Sends the queued updates and then this one. Returns how many of its priorities the shards applied."""
        with self._sending:
            self.send()
            return self._call(self._by_shard([update]))

    def send(self) -> None:
        with self.piggyback() as updates:
            if updates:
                self._call(updates)

    @contextlib.contextmanager
    def piggyback(self, all_shards: bool = True) -> Iterator[dict[int, Priorities]]:
        """Yields the queued updates by shard, for a call to all shards.

        If the block raises, the updates stay queued.
        """
        if not (all_shards and self._waiting):
            yield {}
            return
        with self._sending:
            with self._lock:
                waiting = list(self._waiting)
            yield self._by_shard(waiting) if waiting else {}
            with self._lock:
                self._waiting_bytes -= sum(2 * self._waiting.popleft()[0].nbytes for _ in waiting)

    def flush(self) -> None:
        with self._sending:
            self.send()
            self._shards.each("flush", dict.fromkeys(self._unflushed, ()), partial=self._partial)
            self._unflushed.clear()

    def _send_on_timer(self) -> None:
        self._timer = None
        with contextlib.suppress(Error, ClosedError):  # The handle's next call meets the error again.
            self.send()

    def _by_shard(self, updates: list[Priorities]) -> dict[int, Priorities]:
        ids, priorities = map(np.concatenate, zip(*updates, strict=True))
        local_ids, shard_of = np.divmod(ids, len(self._shards.indices))
        parts = {
            index: (local_ids[shard_of == index], priorities[shard_of == index])
            for index in np.unique(shard_of).tolist()
        }
        self._unflushed.update(parts)
        return parts

    def _call(self, updates: dict[int, Priorities]) -> int:
        arguments = {index: (update,) for index, update in updates.items()}
        replies = self._shards.each("update_priorities", arguments, partial=self._partial).values()
        if risen := [largest for _, largest in replies if largest is not None]:
            self._shards.notify(self._shards.indices, "raise_largest_priority", max(risen))
        return sum(applied for applied, _ in replies)
