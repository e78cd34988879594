"""One handle's connection to the shards. Its calls are those of `_core.Store`, so `BaseStore` can use either."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from replaydb import _arguments, _core, errors
from replaydb._base_store import Step
from replaydb._batch import Batch
from replaydb._field import describe
from replaydb._sampler import sampling_options
from replaydb.ray import _sampling
from replaydb.ray._checkpoints import Record
from replaydb.ray._coordinator import Connection, Settings
from replaydb.ray._outbox import flush_outboxes
from replaydb.ray._prefetcher import Prefetcher
from replaydb.ray._priorities import PriorityUpdates
from replaydb.ray._shard import Capacity
from replaydb.ray._shards import ClosedError, ShardLocation, Shards
from replaydb.ray._writer import Writer

_SUMMED = ("steps", "added", "episodes", "raw_bytes", "live_bytes", "disk_bytes", "memory_bytes", "total_mass")
_SEED_STEP = 0xD1B54A32D192ED03  # Iterators with neighbouring seeds must share no round.
_open_clients: weakref.WeakSet[Client] = weakref.WeakSet()

_Integers = NDArray[np.int64]
_Reals = NDArray[np.float64]
_Offsets = Sequence[tuple[str, Sequence[int]]] | None


def shard_capacity(steps: int) -> Capacity:
    """The core has a very large number for "unlimited", which must not be split among the shards."""
    return "unlimited" if steps == _arguments.step_limit("unlimited") else steps


class Client:
    """The arguments of its calls have been checked and converted by the handle."""

    def __init__(
        self,
        settings: Settings,
        coordinator: Connection,
        locations: list[ShardLocation | None],
        seed: int | None,
        opener: bool,
    ) -> None:
        self._settings = settings
        self._coordinator = coordinator
        self._opener = opener
        self._shards = Shards(list(locations), functools.partial(coordinator.submit, "relocate"), settings.timeout)
        self._writer = Writer(settings, coordinator, self._shards)
        self._options = settings.for_writers()
        self._priorities = PriorityUpdates(self._shards, settings.allow_missing, settings.write_buffer)
        self._sampler = _core.ShardSampler(len(locations), settings.store["memory"])
        self._reply_sizes: Callable[..., dict[int, int]] = functools.lru_cache(64)(lambda *kind_of_draw: {})
        self._lock = threading.Lock()
        self._seeds = np.random.default_rng(seed)
        self._prefetchers: weakref.WeakSet[Prefetcher] = weakref.WeakSet()
        self._wait_seconds = 0.0
        self._has_updated_priorities = False
        self._closed = False
        _open_clients.add(self)
        weakref.finalize(self, self._writer.start_sending).atexit = False

    def add(self, step: Step | None, fields: Step, stream: int, priority: _Reals | None) -> None:
        self._check_open()
        self._writer.add(functools.partial(_core.Steps, step, fields, False, stream, None, None, priority))

    def add_batch(
        self, steps: Step | None, fields: Step, streams: _Integers | None, skip: Any, priority: _Reals | None
    ) -> None:
        self._check_open()
        self._writer.add(functools.partial(_core.Steps, steps, fields, True, None, streams, skip, priority))

    def extend(self, steps: Step | None, fields: Step, stream: int | None, priority: _Reals | None) -> None:
        self._check_open()
        self._writer.add(
            functools.partial(_core.Steps, steps, fields, True, stream, None, None, priority, consecutive=True)
        )

    def update(self, ids: _Integers, id_shape: tuple[int, ...], values: Step | None, fields: Step) -> int:
        self._check_open()
        return self._writer.update(ids, id_shape, values, fields)

    def add_field(self, field: _core.Field) -> None:
        self._call_coordinator("add_field", field.name, describe([field])[field.name])
        self._writer.forget_schemas()

    def end_episode(self, stream: int | None) -> None:
        self._check_open()
        self._writer.end_episode(stream)

    def flush(self) -> None:
        self._check_open()
        self._writer.drain(durable=True)
        self._priorities.flush()

    def sample(
        self,
        n: int,
        n_step: int,
        gamma: float,
        beta: float,
        fields: list[str] | None,
        seed: int | None,
        offsets: _Offsets,
        resize: object,
        last: int | None,
        replace: bool,
    ) -> Batch:
        options: dict[str, Any] = {"n_step": n_step, "gamma": gamma, "beta": beta, "fields": fields, "seed": seed}
        options |= {"resize": resize, "last": last, "replace": replace}
        return self._draw_one("sample", n, options | {"offsets": None if offsets is None else dict(offsets)})

    def sample_sequences(
        self,
        n: int,
        length: int,
        across_episodes: bool,
        pad: bool,
        beta: float,
        fields: list[str] | None,
        seed: int | None,
        resize: object,
        last: int | None,
    ) -> Batch:
        options = {"across_episodes": across_episodes, "pad": pad, "beta": beta, "fields": fields, "seed": seed}
        return self._draw_one("sample_sequences", n, options | {"length": length, "resize": resize, "last": last})

    def batches(self, n: int, prefetch: int, options: dict[str, Any]) -> Prefetcher:
        prefetcher = Prefetcher(self._round_fetcher("batches", n, max(1, prefetch), options), self._count_wait)
        self._prefetchers.add(prefetcher)
        return prefetcher

    def update_priorities(self, ids: _Integers, priorities: _Reals, wait: bool) -> int | None:
        self._check_open()
        if len(priorities) not in (1, len(ids)):
            raise ValueError(f"there must be a priority for each of {len(ids)} ids, got {len(priorities)}")
        self._options.check_priorities(priorities)
        update = ids, np.broadcast_to(priorities, ids.shape)
        self._has_updated_priorities |= len(ids) > 0
        if not wait:
            self._priorities.put(update)
            return None
        self._send_buffered_steps()
        return self._priorities.apply(update)

    def size(self) -> int:
        return sum(self._call_shards("size").values())

    def wait(self, min_size: int, timeout: float | None) -> None:
        start = time.monotonic()
        while (steps := self.size()) < min_size:
            if timeout is not None and time.monotonic() - start >= timeout:
                raise errors.TimeoutError(f"{self._settings.path} has {steps} of {min_size} steps after {timeout:g} s")
            time.sleep(0.05)

    def stats(self) -> dict[str, Any]:
        found = self._call_shards("stats")
        stats: dict[str, Any] = {key: sum(shard[key] for shard in found.values()) for key in _SUMMED}
        return stats | {
            "least_mass": min(
                (shard["least_mass"] for shard in found.values() if shard["least_mass"] > 0), default=0.0
            ),
            "cache_hit_rate": sum(shard["cache_hit_rate"] for shard in found.values()) / len(found),
            "wait_seconds": self._wait_seconds,
            "shards": [found.get(index) for index in self._shards.indices],
            "missing": [index for index in self._shards.indices if index not in found],
        }

    def checkpoint(self, name: str | None, state: bytes | None, replace: bool) -> Record:
        if name is not None and name[:1] in ("", "#"):
            raise ValueError(f"a checkpoint's name must not be empty or start with '#', got {name!r}")
        return self._reseed(self._call_coordinator("checkpoint", name or "", self.next_seed(), state, replace))

    def restore(self, name: str | None) -> Record:
        try:
            return self._reseed(self._call_coordinator("restore", name))
        finally:
            self._writer.forget_schemas()

    def checkpoints(self) -> list[Record]:
        return self._call_coordinator("checkpoints")  # type: ignore[no-any-return]

    def state(self, checkpoint: Record) -> bytes:
        self._check_open()
        return self._shards.one(0, "state", checkpoint.tag)  # type: ignore[no-any-return]

    def drop_checkpoint(self, name: str) -> None:
        self._call_coordinator("drop_checkpoint", name)

    def clear(self, checkpoints: bool) -> None:
        self._call_coordinator("clear", checkpoints)

    def resize(self, capacity: int) -> None:
        self._call_coordinator("resize", shard_capacity(capacity))

    def closed(self) -> bool:
        return self._closed

    def close(self, discard: bool) -> None:
        if self._closed:
            return
        try:
            with contextlib.suppress(*((errors.Error, ClosedError) if discard else ())):
                self.flush()
                if self._opener:
                    flush_outboxes(self._coordinator.session)
        except ClosedError:  # The shards have gone for good, so a repeat could not succeed.
            self._release(discard=True)
            raise
        self._release(discard)

    def arguments_for_copy(self) -> tuple[Settings, Connection, list[ShardLocation | None]]:
        """First sends the waiting steps and priorities, so that the copy sees them."""
        self._send_buffered_steps()
        self._priorities.send()
        return self._settings, self._coordinator, self._shards.locations

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint refers to its client, and may be sent to another process."""
        return Client, (*self.arguments_for_copy(), None, False)

    def next_seed(self) -> int:
        with self._lock:
            return int(self._seeds.integers(2**63))

    def _draw_one(self, call: str, n: int, options: dict[str, Any]) -> Batch:
        fetch = self._round_fetcher(call, n, 1, options)
        return fetch().next_batches()[0]

    def _close_at_exit(self) -> None:
        """Closes the client. Nobody can repeat this call, so the working shards commit even if the flush fails."""
        try:
            self.close(discard=False)
        finally:
            if not self._closed:
                self._release(discard=True)

    def _release(self, discard: bool) -> None:
        if self._opener:
            self._coordinator.stop(discard)
        self._closed = True
        self._shards.close()
        self._writer.join()
        for prefetcher in self._prefetchers:
            prefetcher.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"this handle on {self._settings.path} is closed")

    def _send_buffered_steps(self) -> None:
        """Waits until the shards have this handle's steps, so that the handle sees its own writes."""
        self._check_open()
        self._writer.drain(durable=False, partial=self._settings.allow_missing)

    def _call_shards(self, method: str) -> dict[int, Any]:
        self._send_buffered_steps()
        self._priorities.send()
        if found := self._shards.all(method, partial=self._settings.allow_missing):
            return found
        raise self._shards.missing(self._shards.indices)

    def _call_coordinator(self, method: str, *arguments: Any) -> Any:
        self._check_open()
        self._writer.drain(durable=True)
        self._priorities.send()
        return self._coordinator.call(method, *arguments)

    def _round_fetcher(self, call: str, n: int, count: int, options: dict[str, Any]) -> Callable[[], _core.ShardedDraw]:
        """Returns a function that fetches `count` batches from the shards at each call."""
        self._check_open()
        _sampling.refuse_local_options(options)
        n, chosen = _arguments.positive("n", n), sampling_options(call, count, options)
        seed = _arguments.seed(options.get("seed"))
        seeds = itertools.count(self.next_seed() if seed is None else seed, _SEED_STEP)
        sizes = self._reply_sizes(n * count, options.get("length"))

        def attempt(seed: int) -> _core.ShardedDraw:
            draw = _core.ShardedDraw(self._sampler, n, chosen, count, seed % 2**64)
            _sampling.fetch(draw, self._shards, self._priorities, self._settings.allow_missing, sizes)
            return draw

        def fetch() -> _core.ShardedDraw:
            self._refuse_uniform_draw()
            self._send_buffered_steps()
            try:
                return attempt(seed := next(seeds))
            except errors.SchemaError:  # A new field may have reached only some shards.
                self._coordinator.call("merge_schemas")
                return attempt(seed)

        return fetch

    def _refuse_uniform_draw(self) -> None:
        """Refuses a uniform draw after a priority update, as a local store does.

        A shard draws for all handles, so it cannot check this rule itself.
        """
        settings = self._settings
        if self._has_updated_priorities and settings.store["priority_alpha"] is None and settings.stored_priorities:
            raise errors.SchemaError(
                f"this handle has updated priorities, but would draw uniformly; open {settings.path} with "
                f"priority_alpha={settings.stored_priorities[0]:g}, or draw from a copy of the handle"
            )

    def _count_wait(self, seconds: float) -> None:
        self._wait_seconds += seconds

    def _reseed(self, record: Record) -> Record:
        self._seeds = np.random.default_rng(record.seed)
        self._sampler.forget_masses()
        return record


@atexit.register
def _close_all() -> None:
    """Closes all clients. This runs before Ray's own exit handler, which was registered earlier."""
    with contextlib.ExitStack() as steps:
        if ray.is_initialized():
            for client in sorted(_open_clients, key=lambda client: not client._opener):
                steps.callback(client._close_at_exit)
        try:
            flush_outboxes()
        except Exception as error:  # Ray raises all kinds of errors while it shuts down.
            _core.fail_at_exit()
            print(f"replaydb: unflushed steps of a sharded store may be lost: {error}", file=sys.stderr)
