"""What `batches()` returns: one thread fetches the next round, while another decodes the next batch of this one."""

from __future__ import annotations

import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from replaydb import _core
from replaydb._batch import Batch

T = TypeVar("T")


class _Ahead(Generic[T]):
    """Makes the next item on a thread while the last is used. After an error, it waits to be asked."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._orders: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._deliveries: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()
        self.stop = weakref.finalize(self, self._orders.put, False)
        self.thread = threading.Thread(target=_serve, args=(make, self._orders, self._deliveries), daemon=True)
        self.thread.start()
        self._ordered = False
        self._order()

    def _order(self) -> None:
        if not self._ordered:
            self._ordered = True
            self._orders.put(True)

    def take(self) -> T:
        self._order()
        delivery = self._deliveries.get()
        self._ordered = False
        if isinstance(delivery, Exception):
            raise delivery
        self._order()
        return delivery


def _serve(make: Callable[[], Any], orders: queue.SimpleQueue[bool], deliveries: queue.SimpleQueue[Any]) -> None:
    while orders.get():
        try:
            deliveries.put(make())
        except Exception as error:
            deliveries.put(error)
    deliveries.put(ValueError("these batches are closed"))


class Prefetcher:
    """Does for shards what `_core.Batches` does for a local store. Dropping or closing it stops its threads."""

    def __init__(self, fetch: Callable[[], _core.ShardedDraw], waited: Callable[[float], None]) -> None:
        self._waited = waited
        self._ready: deque[Batch] = deque()
        self._lock = threading.Lock()
        rounds = _Ahead(fetch)
        draw: _core.ShardedDraw | None = None

        def decode() -> list[Batch]:
            nonlocal draw
            while draw is None or not (batches := draw.next_batches()):
                draw = rounds.take()
            return batches

        self._rounds, self._decoded = rounds, _Ahead(decode)

    def next(self) -> Batch:
        """Raises what sampling raised, and can be called again afterwards."""
        with self._lock:
            if not self._decoded.stop.alive:
                raise ValueError("these batches are closed")
            if not self._ready:
                start = time.perf_counter()
                try:
                    self._ready.extend(self._decoded.take())
                finally:
                    self._waited(time.perf_counter() - start)
            return self._ready.popleft()

    def close(self) -> None:
        for stage in (self._decoded, self._rounds):
            stage.stop()
            stage.thread.join()
