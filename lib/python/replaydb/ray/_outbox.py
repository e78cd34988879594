"""One handle's steps on their way to one shard. They stay here until the shard has made them durable."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable

import ray

from replaydb import _core
from replaydb.errors import SchemaError
from replaydb.ray._shard import AppendReply
from replaydb.ray._shards import ClosedError, Shards, check_connected

_LINGER_SECONDS = 0.2  # A step waits this long, so that later steps can share its message.
_RETRY_SECONDS = 0.2
_sending: set[Outbox] = set()  # An outbox stays here until its steps are durable or given up.


def flush_outboxes(session: str | None = None) -> None:
    """Flushes this process's outboxes of one session, or of all sessions, even if their handles were dropped."""
    with contextlib.ExitStack() as waits:
        for outbox in list(_sending):
            if session in (None, outbox.session):
                waits.callback(outbox.wait_for, outbox.start_sending(durable=True), durable=True)


class Outbox:
    """A thread sends one message at a time, and runs for as long as any step is not durable."""

    def __init__(
        self,
        session: str,
        shards: Shards,
        index: int,
        options: _core.WriterOptions,
        limit: int,
        commit_interval: float,
    ) -> None:
        self.session = session
        self.sender = _core.Sender(options, max(1, limit // 8))
        self.is_outdated = True  # If true, the sender needs the shard's schema.
        self._shards = shards
        self._index = index
        self._limit = limit
        self._commit_interval = commit_interval
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._rejection: str | None = None
        self._send_at = self._flush_at = math.inf
        # These are counts of steps.
        self._stored = self._durable = self._wanted_stored = self._wanted_durable = 0

    def use_schema(self, schema: bytes) -> None:
        self.sender.use_schema(schema)
        self.is_outdated = False

    def make_room(self) -> None:
        """Waits while the shard is behind. Raises what went wrong since the last call."""
        if self._failure or self._rejection or self._is_full():
            with self._changed:
                self._raise_failure()
                self._wait_until(lambda: not self._is_full())

    def put(self, steps: _core.Steps, streams: list[int] | None) -> bytes | None:
        """Buffers the steps of `streams`, or returns a new schema that the shards must accept first."""
        try:
            return self.sender.add(steps, streams, False)
        finally:  # Ctrl-C can leave some of the steps buffered.
            with self._changed:
                if self._thread is None:
                    self._flush_at = time.monotonic() + self._commit_interval
                    self._thread = threading.Thread(target=self._run, name="replaydb-outbox", daemon=True)
                    self._thread.start()
                    _sending.add(self)
                if self._send_at == math.inf or self.sender.sealed > self._stored or self._is_full():
                    self._send_at = min(self._send_at, time.monotonic() + _LINGER_SECONDS)
                    self._changed.notify_all()

    def start_sending(self, durable: bool) -> int:
        """Starts sending all steps so far, and returns the position to pass to `wait_for`."""
        with self._changed:
            self._wanted_stored = self.sender.accepted
            if durable:
                self._wanted_durable = self._wanted_stored
            if self._thread is not None:
                self._changed.notify_all()
            return self._wanted_stored

    def wait_for(self, position: int, durable: bool) -> None:
        with self._changed:
            self._wait_until(lambda: (self._durable if durable else self._stored) >= position)

    def join(self) -> None:
        """Gives up the steps that are left, after the shards' connection is closed."""
        thread = self._thread
        self.start_sending(durable=True)
        if thread is not None and ray.is_initialized():
            thread.join()
        _sending.discard(self)

    def _is_full(self) -> bool:
        return self.sender.held_bytes >= self._limit

    def _wait_until(self, done: Callable[[], bool]) -> None:
        """Waits for `done` or a failure. It needs no deadline, since each attempt to send ends within the timeout."""
        if not isinstance(self._failure, ClosedError):
            self._failure = None  # The next attempt may succeed.
        while not self._changed.wait_for(lambda: done() or self._failure, _RETRY_SECONDS):
            check_connected()  # A call that is under way when Ray shuts down may never return.
        if self._rejection or not done():
            self._raise_failure()

    def _raise_failure(self) -> None:
        if self._rejection is not None:
            rejection, self._rejection = self._rejection, None
            raise SchemaError(f"shard {self._index}: {rejection}")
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
                    return
                time.sleep(_RETRY_SECONDS)

    def _wait_for_work(self) -> bool:
        with self._changed:
            while self._durable < self.sender.accepted:
                left = min(self._flush_at, self._send_at) - time.monotonic()
                if left <= 0 or self._stored < max(self._wanted_stored, self.sender.sealed) or self._should_flush():
                    return True
                self._changed.wait(min(left, 60))
            self._thread = None
            _sending.discard(self)
            return False

    def _should_flush(self) -> bool:
        crowded = self.sender.held_bytes >= self._limit // 2
        return crowded or self._wanted_durable > self._durable or time.monotonic() >= self._flush_at

    def _send(self) -> None:
        with self._changed:
            self._send_at = math.inf
        requests, last, stored_bytes = self.sender.dispatch(self._stored)
        with self._changed:
            if not last:
                self._send_at = 0
            # A backlog is flushed once, with its last message, unless it holds the caller up.
            flush = self._should_flush() and (last or stored_bytes >= self._limit // 2)
        reply: AppendReply = self._shards.one(self._index, "write", self.sender.id, self._durable, requests, flush)
        if reply.new_largest_priority is not None:
            others = set(self._shards.indices) - {self._index}
            self._shards.notify(others, "raise_largest_priority", reply.new_largest_priority)
        self.sender.release(reply.durable)
        with self._changed:
            self._failure = None
            self._rejection = self._rejection or reply.rejection
            self.is_outdated |= reply.rejection is not None
            if reply.durable > self._durable:
                self._flush_at = time.monotonic() + self._commit_interval
            self._stored, self._durable = reply.stored, reply.durable
            self._changed.notify_all()
