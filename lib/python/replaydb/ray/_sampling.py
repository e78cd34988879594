"""Draws from all shards as from one store."""

from __future__ import annotations

import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from replaydb._batch import Batch
from replaydb.errors import EmptyError
from replaydb.ray import _rows
from replaydb.ray._rows import Rows
from replaydb.ray._shard import Masses
from replaydb.ray._shards import Shards

_ATTEMPTS = 4  # a shard can be cleared, or go away, between the two rounds of a draw


def draw(
    shards: Shards, sizes: list[int], options: dict[str, Any], rng: np.random.Generator, partial: bool
) -> list[Batch]:
    """A batch for each of `sizes`. `options` are those of `sample`, or with `length` of `sample_sequences`.

    Each row picks a shard in proportion to its mass, and that shard picks the step.
    """
    method, window = "sample", None
    if "length" in options:
        method, window = "sample_sequences", (options["length"], options["across_episodes"], options["pad"])
    reason = ""
    for _ in range(_ATTEMPTS):
        masses = _survey(shards, window, partial)
        totals = np.array([masses[index].total if index in masses else 0 for index in shards.indices], float)
        if not totals.any():
            # Its own message says what is wrong, with an argument or with the contents.
            totals[max(masses, key=lambda index: masses[index].steps)] = 1
        sources = rng.choice(len(totals), sum(sizes), p=totals / totals.sum())
        counts, seeds = np.bincount(sources, minlength=len(totals)), rng.integers(2**63, size=len(totals))
        asked = {int(i): (method, int(counts[i]), {**options, "seed": int(seeds[i])}) for i in np.flatnonzero(counts)}
        replies = shards.each("draw", asked, partial=partial)
        reason = next((reply for reply in replies.values() if isinstance(reply, str)), "")
        if len(replies) == len(asked) and not reason:
            return _assemble(_globalise(replies, masses, options["beta"], len(totals)), sources, sizes)
        if reason and not any(found.total for found in masses.values()):
            break
    raise EmptyError(f"no shard can be sampled; of the fullest: {reason}") if reason else shards.missing(shards.away())


def _survey(shards: Shards, window: tuple[int, bool, bool] | None, partial: bool) -> dict[int, Masses]:
    if len(shards.indices) == 1:
        return {0: Masses(0, 0, 0, 0)}
    masses: dict[int, Masses] = shards.all("masses", window, partial=partial)
    if not masses:
        raise shards.missing(shards.indices)
    # A shard that was away has missed the news.
    largest = max(found.largest_priority for found in masses.values())
    behind = [index for index, found in masses.items() if found.largest_priority < largest]
    shards.tell(behind, "raise_largest_priority", largest)
    return masses


def _globalise(
    replies: dict[int, tuple[Rows, float]], masses: dict[int, Masses], beta: float, count: int
) -> dict[int, Rows]:
    """Makes ids unique across shards, and weights relative to the least mass of them all."""
    leasts = {index: found.least for index, found in masses.items()} | {
        index: own for index, (_, own) in replies.items()
    }
    least = min(mass for mass in leasts.values() if mass > 0)
    for index, (rows, own) in replies.items():
        rows["ids",] = np.where(rows["ids",] < 0, -1, rows["ids",] * count + index)
        rows["weights",] = rows["weights",] * np.float32((own / least) ** -beta)
    return {index: rows for index, (rows, _) in replies.items()}


def _assemble(parts: dict[int, Rows], sources: Any, sizes: list[int]) -> list[Batch]:
    used = dict.fromkeys(parts, 0)
    batches = []
    for theirs in np.split(sources, np.cumsum(sizes)[:-1]):
        pieces, places = [], []
        for index, rows in parts.items():
            places.append(np.flatnonzero(theirs == index))
            pieces.append(_rows.take(rows, slice(used[index], used[index] + len(places[-1]))))
            used[index] += len(places[-1])
        batches.append(_rows.to_batch(_rows.join(pieces, places)))
    return batches


class Batches(Iterator[Batch]):
    """What `batches()` returns. Dropping or closing it stops its thread."""

    def __init__(
        self, fetch: Callable[[], list[Batch]], upload: Callable[[Batch], Batch] | None, waited: Callable[[float], None]
    ) -> None:
        self._upload = upload
        self._waited = waited
        self._ready: list[Batch] = []
        self._lock = threading.Lock()
        self._orders: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._deliveries: queue.SimpleQueue[list[Batch] | Exception] = queue.SimpleQueue()
        self._stop = weakref.finalize(self, self._orders.put, False)
        self._thread = threading.Thread(target=_serve, args=(fetch, self._orders, self._deliveries), daemon=True)
        self._thread.start()
        self._ordered = False
        self._order()

    def _order(self) -> None:
        if not self._ordered:
            self._ordered = True
            self._orders.put(True)

    def __next__(self) -> Batch:
        """Raises what sampling raised, and can be called again afterwards."""
        with self._lock:
            if not self._stop.alive:
                raise ValueError("these batches are closed")
            if not self._ready:
                start = time.perf_counter()
                self._order()
                delivery = self._deliveries.get()
                self._ordered = False
                self._waited(time.perf_counter() - start)
                if isinstance(delivery, Exception):
                    raise delivery
                self._ready = delivery
                self._order()
            batch = self._ready.pop()
        return batch if self._upload is None else self._upload(batch)

    def close(self) -> None:
        self._stop()
        self._thread.join()

    def __enter__(self) -> Batches:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _serve(
    fetch: Callable[[], list[Batch]], orders: queue.SimpleQueue[bool], deliveries: queue.SimpleQueue[Any]
) -> None:
    while orders.get():
        try:
            deliveries.put(fetch())
        except Exception as error:
            deliveries.put(error)
    deliveries.put(ValueError("these batches are closed"))
