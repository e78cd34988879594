"""The handle on a sharded store."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, overload

import numpy as np
import ray
from numpy.typing import NDArray

from replaydb import _arguments, _core, errors
from replaydb._arguments import Amount, Path
from replaydb._batch import Batch
from replaydb._field import Field, declare
from replaydb._sampler import Names, Offsets, sampling_options
from replaydb._store import Step, Store
from replaydb.ray import _coordinator, _sampling
from replaydb.ray._batches import Batches
from replaydb.ray._checkpoints import Checkpoint, Record
from replaydb.ray._coordinator import Connection, Settings
from replaydb.ray._outbox import flush_outboxes
from replaydb.ray._priorities import PriorityQueue
from replaydb.ray._shard import Capacity
from replaydb.ray._shards import ClosedError, Place, Shards
from replaydb.ray._writer import Writer

_SUMMED = ("steps", "added", "episodes", "raw_bytes", "live_bytes", "disk_bytes", "memory_bytes", "total_mass")
_SEED_STEP = 0xD1B54A32D192ED03  # so that iterators with neighbouring seeds share no round
_open_handles: weakref.WeakSet[ShardedStore] = weakref.WeakSet()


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

    `capacity` and `max_disk` are split evenly among `shards`, by default one per node that has the custom `resource`.
    `capacity="unlimited"` keeps every step. `memory` and `threads` are each shard's. A shard that stays away for
    `timeout` seconds raises ShardError, or with `allow_missing` is left out. The shards run until this handle is closed
    or its process ends.
    """
    location = os.fspath(path) if isinstance(path, os.PathLike) else path
    _arguments.path(location)
    declare(fields)
    store: dict[str, Any] = {
        "memory": _arguments.size("memory", memory),
        "fields": dict(fields or {}),
        "priority_alpha": None if priority_alpha is None else _arguments.real("priority_alpha", priority_alpha),
        "commit_interval": _arguments.real("commit_interval", commit_interval),
        "threads": threads,
    }
    if priority_eps is not None:
        store["priority_eps"] = _arguments.real("priority_eps", priority_eps)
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
    settings, coordinator, places = _coordinator.start(
        settings,
        None if capacity is None else _capacity(capacity),
        None if shards is None else _positive("shards", _arguments.count("shards", shards)),
    )
    return ShardedStore(settings, coordinator, places, seed, opener=True)


def _capacity(value: Amount) -> Capacity:
    steps = _arguments.step_limit(value)
    return "unlimited" if steps == _arguments.step_limit("unlimited") else steps


def _positive(name: str, value: Any) -> Any:
    if not value > 0:
        raise ValueError(f"{name} must be positive, got {value!r}")
    return value


def _refusal(call: str) -> str:
    return (
        f"a sharded store has no {call}; open one of its shards, whose paths stats() gives, with replaydb.open: "
        'with mode="r" at any time, and to change it once the sharded store is closed'
    )


def _reals(priority: Any) -> NDArray[np.float64] | None:
    return None if priority is None else _arguments.reals("priority", priority)


class ShardedStore:
    """What `replaydb.ray.open` returns. Its calls are those of a Store, and it is thread-safe.

    It can be passed to tasks and actors. Each copy is a writer with its own streams and draws its own batches.
    """

    def __init__(
        self,
        settings: Settings,
        coordinator: Connection,
        places: list[Place | None],
        seed: int | None = None,
        opener: bool = False,
    ) -> None:
        self._settings = settings
        self._coordinator = coordinator
        self._opener = opener
        self._shards = Shards(list(places), functools.partial(coordinator.submit, "relocate"), settings.timeout)
        self._writer = Writer(settings, coordinator, self._shards)
        self._options = settings.for_writers()
        self._priorities = PriorityQueue(self._shards, settings.allow_missing, settings.write_buffer)
        self._sampler = _core.ShardSampler(len(places), settings.store["memory"])
        self._answer_sizes: Callable[..., dict[int, int]] = functools.lru_cache(64)(lambda *kind_of_draw: {})
        self._lock = threading.Lock()
        self._seeds = np.random.default_rng(seed)
        self._loaders: weakref.WeakSet[Batches] = weakref.WeakSet()
        self._wait_seconds = 0.0
        self._has_updated_priorities = False
        self._closed = False
        _open_handles.add(self)
        weakref.finalize(self, self._writer.hurry).atexit = False

    def add(
        self, step: Step | None = None, /, *, stream: int = 0, priority: float | None = None, **fields: Any
    ) -> None:
        """Checks and encodes one step. It waits only while the stream's shard is behind."""
        self._check_open()
        stream = stream if type(stream) is int else _arguments.whole("stream", stream)
        self._writer.add(functools.partial(_core.Steps, step, fields, False, stream, None, None, _reals(priority)))

    def add_batch(
        self,
        steps: Step | None = None,
        /,
        *,
        streams: Any = None,
        skip: Any = None,
        priority: Any = None,
        **fields: Any,
    ) -> None:
        """Adds a step of each env: row i goes to `streams[i]`, by default i, unless `skip[i]`."""
        self._check_open()
        streams = None if streams is None else _arguments.integers("streams", streams)
        skip = None if skip is None else _arguments.vector("skip", skip, np.bool_, "biuf")
        self._writer.add(functools.partial(_core.Steps, steps, fields, True, None, streams, skip, _reals(priority)))

    def extend(
        self, steps: Step | None = None, /, *, stream: int | None = None, priority: Any = None, **fields: Any
    ) -> None:
        """Adds consecutive steps of one stream, by default 0.

        A `Batch` that was read from a store keeps its episodes, and its streams stay apart.
        """
        self._check_open()
        stream = None if stream is None else _arguments.whole("stream", stream)
        self._writer.add(
            functools.partial(_core.Steps, steps, fields, True, stream, None, None, _reals(priority), consecutive=True)
        )

    def update(self, ids: Any, values: Mapping[str, Any] | None = None, /, **fields: Any) -> int:
        """Overwrites fields of stored steps, durably, and returns how many steps it changed."""
        self._check_open()
        return self._writer.update(*_arguments.shaped_ids(ids), values, fields)

    def add_field(self, name: str, field: Field) -> None:
        """Adds an optional field to every shard. Older steps lack it until `update` gives them one."""
        declare({name: field})
        self._on_all("add_field", name, field)
        self._writer.forget_schemas()

    def end_episode(self, stream: int | None = None) -> None:
        """Cuts the open episode of that stream of this handle, or of all, without marking it terminal."""
        self._check_open()
        self._writer.end_episode(None if stream is None else _arguments.whole("stream", stream))

    def flush(self) -> None:
        """Returns when every earlier step and priority of this handle is durable."""
        self._check_open()
        self._writer.drain(durable=True)
        self._priorities.flush()

    def sample(
        self,
        n: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        beta: float = 0.4,
        fields: Names = None,
        seed: int | None = None,
        offsets: Offsets = None,
    ) -> Batch:
        """Draws `n` steps with replacement, with the distribution and the weights of one big store."""
        options = {"n_step": n_step, "gamma": gamma, "beta": beta, "fields": fields, "offsets": offsets}
        return self._rounds("sample", n, 1, options | {"seed": seed})().next_batches()[0]

    def sample_sequences(
        self,
        n: int,
        length: int,
        *,
        across_episodes: bool = False,
        pad: bool = False,
        beta: float = 0.4,
        fields: Names = None,
        seed: int | None = None,
    ) -> Batch:
        """Draws `[n, length, ...]` windows, each consecutive in one stream."""
        options = {"across_episodes": across_episodes, "pad": pad, "beta": beta, "fields": fields, "seed": seed}
        return self._rounds(
            "sample_sequences", n, 1, options | {"length": _arguments.whole("length", length)}
        )().next_batches()[0]

    def batches(self, n: int, *, prefetch: int = 2, device: Any = None, **options: Any) -> Batches:
        """An endless iterator. `prefetch` batches are fetched in one round trip while the last round's are used.

        `options` are those of `sample`, or with `length` those of `sample_sequences`. With a `device`, the
        batches hold torch tensors.
        """
        self._check_open()
        fetch = self._rounds("batches", n, max(1, _arguments.count("prefetch", prefetch)), options)
        upload = None
        if device is not None:
            from replaydb._cuda import uploader

            upload = uploader(device)
        loader = Batches(fetch, upload, self._count_wait)
        self._loaders.add(loader)
        return loader

    @overload
    def update_priorities(self, ids: Any, priorities: Any, *, wait: Literal[True] = True) -> int: ...
    @overload
    def update_priorities(self, ids: Any, priorities: Any, *, wait: bool) -> int | None: ...
    def update_priorities(self, ids: Any, priorities: Any, *, wait: bool = True) -> int | None:
        """Returns how many were applied. Ids that are gone, or on a shard that is left out, are skipped.

        With `wait=False` it returns None at once, and they travel with this handle's next draw, or within 0.2 s.
        """
        self._check_open()
        ids, priorities = _arguments.integers("ids", ids), _arguments.reals("priorities", priorities)
        if len(priorities) not in (1, len(ids)):
            raise ValueError(f"there must be a priority for each of {len(ids)} ids, got {len(priorities)}")
        self._options.check_priorities(priorities)
        update = ids, np.broadcast_to(priorities, ids.shape)
        self._has_updated_priorities |= len(ids) > 0
        if not wait:
            self._priorities.put(update)
            return None
        self._catch_up()
        return self._priorities.apply(update)

    def __len__(self) -> int:
        return sum(self._ask_all("size").values())

    def wait(self, min_size: Amount, timeout: float | None = None) -> None:
        """Blocks until the shards hold `min_size` steps, or raises TimeoutError."""
        wanted, start = _arguments.count("min_size", min_size), time.monotonic()
        while (steps := len(self)) < wanted:
            if timeout is not None and time.monotonic() - start >= _arguments.real("timeout", timeout):
                raise errors.TimeoutError(f"{self._settings.path} has {steps} of {wanted} steps after {timeout:g} s")
            time.sleep(0.05)

    def stats(self) -> dict[str, Any]:
        """Totals, with each shard's own in `shards` (None if it is left out) and those indices in `missing`."""
        found = self._ask_all("stats")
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

    def checkpoint(self, name: str | None = None, *, state: bytes | None = None, replace: bool = False) -> Checkpoint:
        """Records this handle's steps, those that others have sent, and `state`. It counts once every shard has it.

        It replaces a checkpoint of the same name. If all shards are empty, one that has steps needs `replace`.
        """
        if state is not None and not isinstance(state, bytes | bytearray | memoryview):
            raise TypeError(f"state must be bytes, got a {type(state).__name__}; serialise it first")
        if name is not None and _arguments.name(name)[:1] in ("", "#"):
            raise ValueError(f"a checkpoint's name must not be empty or start with '#', got {name!r}")
        state = None if state is None else bytes(state)
        return self._resume(self._on_all("checkpoint", name or "", self._next_seed(), state, bool(replace)))

    def restore(self, name: str | None = None) -> Checkpoint:
        """Returns every shard to that checkpoint, by default the newest, and cuts the open episodes."""
        try:
            return self._resume(self._on_all("restore", None if name is None else _arguments.name(name)))
        finally:
            self._writer.forget_schemas()

    def checkpoints(self) -> list[Checkpoint]:
        """Those that every shard has, oldest first."""
        return [Checkpoint(record, self._read_state) for record in self._on_all("checkpoints")]

    def drop_checkpoint(self, name: str) -> None:
        self._on_all("drop_checkpoint", _arguments.name(name))

    def clear(self, *, checkpoints: bool = False) -> None:
        """Empties every shard, and drops checkpoints only when asked."""
        self._on_all("clear", bool(checkpoints))

    def resize(self, capacity: Amount) -> None:
        """Splits the new capacity evenly, and a shard that shrinks keeps its newest steps. "unlimited" lifts it.

        A capacity that has room for all the steps is refused if an even split would evict some.
        """
        self._on_all("resize", _capacity(capacity))

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self, *, discard: bool = False) -> None:
        """Flushes and releases the handle. The one that `open` returned stops the shards.

        If the flush fails, the handle stays open and the shards run on, so that the call can be repeated. `discard`
        gives up what cannot be committed.
        """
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
        self._release(bool(discard))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Store, name):
            raise AttributeError(f"'ShardedStore' object has no attribute {name!r}")
        raise AttributeError(_refusal(name))

    def __getitem__(self, index: Any) -> Any:
        raise TypeError(_refusal("reading by position"))

    def __enter__(self) -> ShardedStore:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        closed = ", closed" if self._closed else ""
        return f"<replaydb.ray.ShardedStore {self._settings.path!r} of {len(self._shards.indices)} shards{closed}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._catch_up()
        self._priorities.send()
        return ShardedStore, (self._settings, self._coordinator, self._shards.places)

    def _close_at_exit(self) -> None:
        """Nobody can repeat this call, so the shards that work commit whatever has failed."""
        try:
            self.close()
        finally:
            if not self._closed:
                self._release(discard=True)

    def _release(self, discard: bool) -> None:
        if self._opener:
            self._coordinator.stop(discard)
        self._closed = True
        self._shards.close()
        self._writer.join()
        for loader in self._loaders:
            loader.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"this handle on {self._settings.path} is closed")

    def _catch_up(self) -> None:
        """A handle sees its own steps."""
        self._check_open()
        self._writer.drain(durable=False, partial=self._settings.allow_missing)

    def _ask_all(self, method: str) -> dict[int, Any]:
        self._catch_up()
        self._priorities.send()
        if found := self._shards.all(method, partial=self._settings.allow_missing):
            return found
        raise self._shards.missing(self._shards.indices)

    def _on_all(self, method: str, *arguments: Any) -> Any:
        self._check_open()
        self._writer.drain(durable=True)
        self._priorities.send()
        return self._coordinator.call(method, *arguments)

    def _next_seed(self) -> int:
        with self._lock:
            return int(self._seeds.integers(2**63))

    def _rounds(self, call: str, n: int, count: int, options: dict[str, Any]) -> Callable[[], _core.ShardedDraw]:
        """Each call of the result fetches `count` batches."""
        self._check_open()
        n, chosen = _positive("n", _arguments.whole("n", n)), sampling_options(call, count, True, options)
        seed = _arguments.seed(options.get("seed"))
        seeds = itertools.count(self._next_seed() if seed is None else seed, _SEED_STEP)
        sizes = self._answer_sizes(n * count, options.get("length"))

        def attempt(seed: int) -> _core.ShardedDraw:
            draw = _core.ShardedDraw(self._sampler, n, chosen, count, seed % 2**64)
            _sampling.fetch(draw, self._shards, self._priorities, self._settings.allow_missing, sizes)
            return draw

        def fetch() -> _core.ShardedDraw:
            self._refuse_uniform_draw()
            self._catch_up()
            try:
                return attempt(seed := next(seeds))
            except errors.SchemaError:  # a new field may have reached only some shards
                self._coordinator.call("agree")
                return attempt(seed)

        return fetch

    def _refuse_uniform_draw(self) -> None:
        """A shard draws for all handles, so it cannot keep this rule as a local store does."""
        settings = self._settings
        if self._has_updated_priorities and settings.store["priority_alpha"] is None and settings.stored_priorities:
            raise errors.SchemaError(
                f"this handle has updated priorities, but would draw uniformly; open {settings.path} with "
                f"priority_alpha={settings.stored_priorities[0]:g}, or draw from a copy of the handle"
            )

    def _count_wait(self, seconds: float) -> None:
        self._wait_seconds += seconds

    def _resume(self, record: Record) -> Checkpoint:
        self._seeds = np.random.default_rng(record.seed)
        self._sampler.forget_masses()
        return Checkpoint(record, self._read_state)

    def _read_state(self, tag: str) -> bytes | None:
        self._check_open()
        return self._shards.one(0, "state", tag)  # type: ignore[no-any-return]


@atexit.register
def _close_all() -> None:
    """It runs before Ray's own exit handler, which was registered earlier."""
    with contextlib.ExitStack() as steps:
        if ray.is_initialized():
            for handle in sorted(_open_handles, key=lambda handle: not handle._opener):
                steps.callback(handle._close_at_exit)
        try:
            flush_outboxes()
        except Exception as error:  # Ray raises all kinds while it shuts down.
            _core.fail_at_exit()
            print(f"replaydb: unflushed steps of a sharded store may be lost: {error}", file=sys.stderr)
