"""Calls to the shards' actors, repeated across restarts until a deadline."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import ray
from ray import exceptions

from replaydb.errors import Error

_RETRY_SECONDS = 0.1


class ShardError(Error, ConnectionError):
    """A shard was unreachable for longer than `timeout`."""


class ClosedError(ValueError):
    """The handle, the sharded store or the connection to Ray is closed, so a retry cannot succeed."""


class ShardLocation(NamedTuple):
    actor: Any
    node_id: str
    address: str


def check_connected() -> None:
    """Raises unless Ray is connected. Without a connection, any call to Ray would start a new cluster."""
    if not ray.is_initialized():
        raise ClosedError("this process is not connected to Ray; call ray.init() first, and close() before shutdown")


def fetch(reference: Any, prefix: str = "") -> Any:
    """Gets a remote result. It raises replaydb's errors as their own types, without Ray's wrapper."""
    check_connected()  # Another thread may have shut Ray down during the wait for this result.
    try:
        return ray.get(reference)
    except exceptions.RayTaskError as error:
        cause = error.cause
        if isinstance(cause, Error) or type(cause) in (ValueError, TypeError, ClosedError):
            raise type(cause)(f"{prefix}{cause}") from None
        raise


def fetch_from_coordinator(reference: Any) -> Any:
    try:
        return fetch(reference)
    except (exceptions.ActorDiedError, exceptions.ActorUnschedulableError):
        raise ClosedError("the sharded store was closed, or the process that opened it has ended") from None


class Shards:
    """Calls the shards' actors, and tracks which are unreachable.

    `relocate(index, dead)` returns a reference to the shard's new location, or to None while no node has its data.
    """

    def __init__(
        self,
        locations: list[ShardLocation | None],
        relocate: Callable[[int, ShardLocation | None], Any],
        timeout: float,
    ) -> None:
        self.locations = locations
        self.indices = range(len(locations))
        self._relocate = relocate
        self._timeout = timeout
        self._dead = {index for index in self.indices if locations[index] is None}
        self._unreachable: dict[int, threading.Thread | None] = dict.fromkeys(
            self._dead
        )  # Each unreachable shard has a thread that probes it.
        self._lock = threading.Lock()
        self._closed = False

    def one(self, index: int, method: str, *arguments: Any) -> Any:
        return self.each(method, {index: arguments})[index]

    def all(self, method: str, *arguments: Any, partial: bool = False) -> dict[int, Any]:
        return self.each(method, dict.fromkeys(self.indices, arguments), partial=partial)

    def each(
        self,
        method: str,
        arguments: Mapping[int, tuple[Any, ...]],
        *,
        partial: bool = False,
        returns: Mapping[int, int] | None = None,
    ) -> dict[int, Any]:
        """Calls `method` on each shard in `arguments`.

        With `partial`, unreachable shards are left out, and are not waited for again until they are back.

        `returns` says how many values each shard's call returns. Several values come as a list.
        """

        def submit(index: int) -> Any:
            location: Any = self.locations[index]
            call = getattr(location.actor, method)
            if returns and returns[index] > 1:
                call = call.options(num_returns=returns[index])
            return call.remote(*arguments[index])

        deadline = time.monotonic() + self._timeout
        wanted = arguments.keys() - (self.unreachable() if partial else ())
        results: dict[int, Any] = {}
        while True:
            self._attempt(submit, wanted - results.keys(), results, deadline)
            if len(results) == len(wanted) or time.monotonic() >= deadline:
                break
            time.sleep(_RETRY_SECONDS)
        with self._lock:
            for index in wanted:
                if index in results:
                    self._unreachable.pop(index, None)
                else:
                    self._unreachable.setdefault(index, None)
        if not partial and len(results) < len(wanted):
            raise self.missing(wanted - results.keys())
        return dict(sorted(results.items()))

    def notify(self, indices: Iterable[int], method: str, *arguments: Any) -> None:
        """Calls `method` on the reachable shards, and waits for nothing. The call may be lost."""
        for index in set(indices) - self.unreachable():
            if location := self.locations[index]:
                getattr(location.actor, method).remote(*arguments)

    def unreachable(self) -> set[int]:
        """The shards that did not answer in time, and have not answered since."""
        if not self._unreachable:
            return set()
        with self._lock:
            for index, thread in self._unreachable.items():
                if not self._closed and (thread is None or not thread.is_alive()):
                    self._unreachable[index] = thread = threading.Thread(target=self._probe, args=(index,), daemon=True)
                    thread.start()
            return set(self._unreachable)

    def mark_unreachable(self, index: int) -> None:
        """Records that a shard did not answer the coordinator."""
        with self._lock:
            self._unreachable.setdefault(index, None)

    def missing(self, indices: Iterable[int]) -> ShardError:
        locations = [(index, self.locations[index]) for index in sorted(indices)]
        named = ", ".join(
            f"shard {index}{f' (last on {location.address})' if location else ''}" for index, location in locations
        )
        return ShardError(
            f"{named} did not answer within {self._timeout:g} s. A shard comes back when a node with its directory is "
            "in the cluster; until then, allow_missing=True samples from and adds to the others"
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            threads = [thread for thread in self._unreachable.values() if thread]
        for thread in threads:
            thread.join()

    def _probe(self, index: int) -> None:
        with contextlib.suppress(Error, ClosedError, exceptions.RayError):
            self.one(index, "size")

    def _attempt(
        self, submit: Callable[[int], Any], indices: set[int], results: dict[int, Any], deadline: float
    ) -> None:
        self._check_open()
        searches = {self._relocate(index, self.locations[index]): index for index in indices & self._dead}
        calls = {index: submit(index) for index in indices.difference(searches.values())}
        for search in self._wait(list(searches), deadline):
            with contextlib.suppress(exceptions.ActorUnavailableError):
                if location := fetch_from_coordinator(search):
                    index = searches[search]
                    self.locations[index] = location
                    self._dead.discard(index)
                    calls[index] = submit(index)
        by_last = {call[-1] if isinstance(call, list) else call: index for index, call in calls.items()}
        for index in map(by_last.__getitem__, self._wait(list(by_last), deadline)):
            try:
                results[index] = fetch(calls[index], f"shard {index}: ")
            except (exceptions.ActorDiedError, exceptions.ActorUnschedulableError):
                self._dead.add(index)  # Ray restarts a process, but gives up when its node is gone.
            except exceptions.RayTaskError:
                raise
            except exceptions.RayError:
                pass

    def _wait(self, references: list[Any], deadline: float) -> list[Any]:
        """Returns the references that are ready by the deadline."""
        ready: list[Any] = []
        while len(ready) < len(references):
            self._check_open()
            ready, _ = ray.wait(references, num_returns=len(references), timeout=_RETRY_SECONDS)
            if time.monotonic() >= deadline:
                break
        return ready

    def _check_open(self) -> None:
        if self._closed:
            raise ClosedError("the handle is closed")
        check_connected()
