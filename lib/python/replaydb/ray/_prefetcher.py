"""Prefetches from shards: one thread fetches the next round of batches, while another decodes the current round."""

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


class _Stage(Generic[T]):
    """Makes the next item on a thread while the last item is in use. After an error, it waits for `take`."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()
        self.stop = weakref.finalize(self, self._requests.put, False)
        self.thread = threading.Thread(target=_serve, args=(make, self._requests, self._results), daemon=True)
        self.thread.start()
        self._is_requested = False
        self._request()

    def _request(self) -> None:
        if not self._is_requested:
            self._is_requested = True
            self._requests.put(True)

    def take(self) -> T:
        self._request()
        result = self._results.get()
        self._is_requested = False
        if isinstance(result, Exception):
            raise result
        self._request()
        return result


def _serve(make: Callable[[], Any], requests: queue.SimpleQueue[bool], results: queue.SimpleQueue[Any]) -> None:
    while requests.get():
        try:
            results.put(make())
        except Exception as error:
            results.put(error)
    results.put(ValueError("these batches are closed"))


class Prefetcher:
    """Does for shards what `_core.Batches` does for a local store. Dropping or closing it stops its threads."""

    def __init__(self, fetch: Callable[[], _core.ShardedDraw], waited: Callable[[float], None]) -> None:
        self._waited = waited
        self._ready: deque[Batch] = deque()
        self._lock = threading.Lock()
        rounds = _Stage(fetch)
        draw: _core.ShardedDraw | None = None

        def decode() -> list[Batch]:
            nonlocal draw
            while draw is None or not (batches := draw.next_batches()):
                draw = rounds.take()
            return batches

        self._rounds, self._decoded = rounds, _Stage(decode)

    def next(self) -> Batch:
        """Returns the next batch. It raises what sampling raised, and can be called again afterwards."""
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
