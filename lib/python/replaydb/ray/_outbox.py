"""One handle's steps on their way to one shard. They stay here until the shard has made them durable."""

from __future__ import annotations

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from replaydb.errors import SchemaError
from replaydb.ray import _rows
from replaydb.ray._schema import Fields
from replaydb.ray._shard import PRIORITY, Chunk, Receipt
from replaydb.ray._shards import ClosedError, Shards

_LINGER_SECONDS = 0.2  # how long a step waits for company
_RETRY_SECONDS = 0.2
_ARRAY_OVERHEAD = 256  # bytes, for a small array and its place in a dict
_sending: set[Outbox] = set()


def sending() -> list[Outbox]:
    """The outboxes of this process that hold steps."""
    return list(_sending)


class Outbox:
    """A thread sends one message at a time, and runs for as long as any step is not durable."""

    def __init__(self, shards: Shards, index: int, fields: Fields, limit: int, commit_interval: float) -> None:
        self._shards = shards
        self._index = index
        self._fields = fields  # sent until the first receipt
        self._limit = limit
        self._message_bytes = max(1, limit // 8)
        self._commit_interval = commit_interval
        self._writer = secrets.token_hex(12)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._refusal: str | None = None
        self._waiting: list[Chunk] = []  # as they were added
        self._kept: deque[Chunk] = deque()  # merged; only the thread touches it
        self._waiting_bytes = self._kept_bytes = 0
        self._send_at = self._flush_at = 0.0
        # Counts of steps.
        self._accepted = self._stored = self._durable = 0
        self._wanted_stored = self._wanted_durable = 0

    def make_room(self) -> None:
        """Waits while the shard is behind. Raises what went wrong since the last call."""
        if self._failure or self._refusal or self._is_full():
            with self._changed:
                self._raise_failure()
                self._wait_until(lambda: not self._is_full())

    def put(self, chunk: Chunk) -> None:
        with self._changed:
            if not self._waiting:
                self._send_at = time.monotonic() + min(_LINGER_SECONDS, self._commit_interval)
                self._changed.notify_all()
            chunk.position, self._accepted = self._accepted, self._accepted + _rows.count(chunk.rows)
            self._waiting.append(chunk)
            self._waiting_bytes += _footprint(chunk)
            if self._thread is None:
                self._flush_at = time.monotonic() + self._commit_interval
                self._thread = threading.Thread(target=self._run, name="replaydb-outbox", daemon=True)
                self._thread.start()
                _sending.add(self)
            elif self._waiting_bytes >= self._message_bytes or self._is_full():
                self._changed.notify_all()

    def hurry(self, durable: bool) -> int:
        """Starts sending all steps so far, and returns what `settle` takes."""
        with self._changed:
            self._wanted_stored = self._accepted
            if durable:
                self._wanted_durable = self._accepted
            self._changed.notify_all()
            return self._accepted

    def settle(self, position: int, durable: bool) -> None:
        with self._changed:
            self._wait_until(lambda: (self._durable if durable else self._stored) >= position)

    def join(self) -> None:
        """After the shards' connection is closed."""
        thread = self._thread
        self.hurry(durable=True)
        if thread is not None:
            thread.join()

    def _is_full(self) -> bool:
        return self._waiting_bytes + self._kept_bytes >= self._limit

    def _wait_until(self, done: Callable[[], bool]) -> None:
        """Each attempt to send ends within the timeout, with progress or a failure."""
        if not isinstance(self._failure, ClosedError):
            self._failure = None  # the next attempt may succeed
        self._changed.wait_for(lambda: done() or self._failure)
        if self._refusal or not done():
            self._raise_failure()

    def _raise_failure(self) -> None:
        if self._refusal is not None:
            refusal, self._refusal = self._refusal, None
            raise SchemaError(f"shard {self._index}: {refusal}")
        if (failure := self._failure) is not None:
            self._failure = failure if isinstance(failure, ClosedError) else None
            raise failure

    def _run(self) -> None:
        while self._wait_for_work():
            try:
                self._send()
            except Exception as error:
                with self._changed:
                    self._failure = error
                    self._changed.notify_all()
                if isinstance(error, ClosedError):
                    _sending.discard(self)
                    return
                time.sleep(_RETRY_SECONDS)

    def _wait_for_work(self) -> bool:
        with self._changed:
            while self._durable < self._accepted:
                unsent = self._stored < max(self._wanted_stored, self._kept[-1].end if self._kept else 0)
                due = min(self._flush_at, self._send_at) if self._waiting else self._flush_at
                if unsent or self._waiting_bytes >= self._message_bytes or self._should_flush():
                    return True
                if time.monotonic() >= due:
                    return True
                self._changed.wait(min(due - time.monotonic(), 60))
            self._thread = None
            _sending.discard(self)
            return False

    def _should_flush(self) -> bool:
        crowded = self._kept_bytes >= self._limit // 2 or self._is_full()
        return crowded or self._wanted_durable > self._durable or time.monotonic() >= self._flush_at

    def _send(self) -> None:
        with self._changed:
            waiting, waiting_bytes = list(self._waiting), self._waiting_bytes
        merged = list(_merge(waiting, self._message_bytes))
        with self._changed:
            del self._waiting[: len(waiting)]
            self._kept.extend(merged)
            self._waiting_bytes -= waiting_bytes
            self._kept_bytes += sum(map(_footprint, merged))
            message, size = [], 0
            for chunk in self._kept:
                if chunk.end > self._stored and size < self._message_bytes:
                    message.append(chunk)
                    size += _footprint(chunk)
            # A backlog is flushed once, with its last message, unless it holds the caller up.
            last = not message or message[-1] is self._kept[-1]
            flush = self._should_flush() and (last or self._stored_bytes() >= self._limit // 2)
        del waiting, merged
        arguments = (self._writer, self._durable, message, flush, self._fields)
        receipt: Receipt = self._shards.one(self._index, "write", *arguments)
        if receipt.new_largest_priority is not None:
            others = set(self._shards.indices) - {self._index}
            self._shards.tell(others, "raise_largest_priority", receipt.new_largest_priority)
        self._receive(receipt)

    def _stored_bytes(self) -> int:
        return sum(_footprint(chunk) for chunk in self._kept if chunk.end <= self._stored)

    def _receive(self, receipt: Receipt) -> None:
        with self._changed:
            self._fields, self._failure = {}, None
            self._refusal = self._refusal or receipt.refusal
            if receipt.durable > self._durable:
                self._flush_at = time.monotonic() + self._commit_interval
            self._stored, self._durable = receipt.stored, receipt.durable
            while self._kept and self._kept[0].end <= self._durable:
                self._kept_bytes -= _footprint(self._kept.popleft())
            self._changed.notify_all()


def _footprint(chunk: Chunk) -> int:
    return _rows.size(chunk.rows) + _ARRAY_OVERHEAD * len(chunk.rows)


def _merge(chunks: list[Chunk], limit: int) -> Iterator[Chunk]:
    """Chunks of up to `limit` bytes, padding included, or of one step."""
    group: list[Chunk] = []
    count = widest = 0
    for chunk in chunks:
        steps = chunk.end - chunk.position
        step_bytes = _rows.size(chunk.rows) // steps
        alike = group and not chunk.cuts and (PRIORITY in chunk.rows) == (PRIORITY in group[0].rows)
        if group and (not alike or (count + steps) * max(widest, step_bytes) > limit):
            yield from _split(group, limit)
            group, count, widest = [], 0, 0
        group.append(chunk)
        count, widest = count + steps, max(widest, step_bytes)
    if group:
        yield from _split(group, limit)


def _split(group: list[Chunk], limit: int) -> Iterator[Chunk]:
    rows = group[0].rows if len(group) == 1 else _rows.join([chunk.rows for chunk in group])
    count = _rows.count(rows)
    most = max(1, limit * count // _rows.size(rows))
    for start in range(0, count, most):
        yield Chunk(
            _rows.take(rows, slice(start, start + most)), [] if start else group[0].cuts, group[0].position + start
        )
