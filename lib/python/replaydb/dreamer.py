"""DreamerV3's replay, in a store. It imports nothing of Dreamer's."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb import _arguments
from replaydb._batch import Batch
from replaydb._buffer_store import BufferStore
from replaydb._call_stack import frames
from replaydb._field import Field
from replaydb._names import nested_name
from replaydb.errors import EmptyError, ExistsError, NotFoundError

__all__ = ["Replay"]

_STEPID_BYTES = 20  # The last eight bytes are the step's id.
_LATENTS = ("enc/", "dyn/", "dec/")
_POLL_SECONDS = 0.01
_LOAD_SECONDS = 600  # how long a prefetching thread waits for Dreamer to load its save
_SAVES = "dreamer"  # The names of the saves begin with this prefix.
_REFUSED_OPTIONS = ("mode", "checkpoint", "shared", "priority_alpha")


class Replay:
    """Takes the place of `embodied.replay.Replay`. Its length and `capacity` count windows of `length` steps.

    Steps of another run raise ExistsError, unless `load` or `resume=True` goes on with them, or `resume=False` starts
    in a numbered folder. `options` go to `replaydb.open`, and `store` is the store. Any thread may call it.
    """

    def __init__(
        self,
        length: int,
        capacity: _arguments.Amount | None,
        directory: Any,
        *,
        online: bool = False,
        seed: int | None = 0,
        selector: Any = None,
        name: str = "unnamed",
        chunksize: int | None = None,
        save_wait: bool = True,
        resume: bool | None = None,
        keep_saves: int | None = None,
        **options: Any,
    ) -> None:
        _require_uniform(selector)
        if refused := [option for option in _REFUSED_OPTIONS if option in options]:
            raise TypeError(f"Dreamer's replay is its store's only writer, and draws uniformly: leave out {refused[0]}")
        self.length = _arguments.positive("length", length)
        self.capacity = None if capacity is None else _arguments.capacity("capacity", capacity)
        self.directory, self.online, self.name = directory, online, name
        self._storage = BufferStore(
            _local_path(directory),
            {"seed": seed, **options},
            trainer=_SAVES,
            resume=resume,
            keep_saves=keep_saves,
            new_capacity=self.capacity or "unlimited",  # An existing store has room for its streams' tails too.
        )
        self._keep_saves = self._storage.keep_saves
        self.store = self._storage.store
        self._lock = threading.Lock()
        self._metrics: Counter[str] = Counter()
        self._start_streams()

    def __len__(self) -> int:
        with self._lock:
            oldest = self._oldest_id()
            unstarted = sum(_count_from(oldest, tail) for tail in self._tails.values())
            return max(len(self.store) - unstarted, 0)

    def add(self, step: Mapping[str, Any], worker: Hashable = 0) -> None:
        step = {key: np.asarray(value) for key, value in step.items() if not key.startswith("log/") and key != "stepid"}
        with self._lock:
            self._storage.for_writing()
            if (stream := self._streams.get(worker)) is None:
                stream = self._new_stream(worker)
            tail, count = self._tails[stream], self._added[stream]
            # A window may run into this step from an earlier run's steps.
            if not count and tail and "is_first" in step:
                step["is_first"] = np.ones_like(step["is_first"])
            tail.append(self.store.add(step, stream=stream) if self._added else self._add_first(step, stream))
            self._added[stream] += 1
            if len(tail) == self.length:
                start = tail.popleft()
                self._metrics["inserts"] += 1
                if self.online and count % self.length == 0 and count + 1 >= self.length:
                    self._queue.append(start)

    def sample(self, batch: int, mode: str = "train") -> dict[str, NDArray[Any]]:
        """Returns `[batch, length, ...]`, waiting until there is a window.

        Mode "train" serves the online queue first.
        """
        if mode not in ("train", "report", "eval"):
            raise ValueError(f"mode must be 'train', 'report' or 'eval', got {mode!r}")
        batch = _arguments.positive("batch", batch)
        queued: list[int] = []
        self._require_own_steps()
        if mode == "train":
            with self._lock:
                self._metrics["samples"] += batch
                oldest = self._oldest_id()
                while self._queue and len(queued) < batch:
                    if (start := self._queue.popleft()) >= oldest:
                        queued.append(start)
        while (windows := self._windows(batch, queued)) is None:
            queued = []
            time.sleep(_POLL_SECONDS)
        return _annotated(windows)

    def update(self, data: Mapping[str, Any]) -> None:
        """Writes values back to the steps of `data["stepid"]`. Draws are uniform, so a `priority` is left out."""
        ids = _from_stepids(data["stepid"])
        values = {key: value for key, value in data.items() if key not in ("stepid", "priority")}
        with self._lock:
            if values and len(self.store):  # Loading an empty save removes the latents' fields.
                self.store.update(ids, values)
            self._metrics["updates"] += ids.size

    def stats(self) -> dict[str, Any]:
        """Returns the replay's metrics. As in Dreamer, the counts are those since the last call."""
        with self._lock:
            metrics, self._metrics = self._metrics, Counter()
            stored = self.store.stats()
        return {
            "items": len(self),
            "streams": len(self._streams),
            "ram_gb": stored["memory_bytes"] / 2**30,
            "disk_gb": stored["disk_bytes"] / 2**30,
            **{name: metrics[name] for name in ("inserts", "samples", "updates")},
            "replay_ratio": self.length * metrics["samples"] / metrics["inserts"] if metrics["inserts"] else math.nan,
        }

    def save(self) -> dict[str, Any]:
        """Makes a checkpoint, which copies no steps. It outlasts the file that Dreamer writes for it."""
        with self._lock:  # A save must not fall between a first step and its latents.
            storage = self._storage
            storage.for_writing()
            storage.trainer, storage.keep_saves = _saves_to_keep(self._keep_saves)
            return storage.save()

    def load(self, data: Mapping[str, Any] | None = None) -> None:
        """Returns to the steps of the save `data`. Without a save, it continues with the steps that the store has."""
        with self._lock:
            if data is None:
                self._storage.owns_steps = True
            else:
                self._storage.load(data)
                self.store = self._storage.store  # The ids, and so the streams' tails, now outlast the first write.
                self._start_streams()

    def _require_own_steps(self) -> None:
        """Dreamer's prefetching threads start before it loads its save, so they wait where other callers raise."""
        deadline = time.monotonic() + _LOAD_SECONDS
        while True:
            try:
                with self._lock:
                    self._storage.for_drawing()
                return
            except ExistsError:
                if not _is_prefetching() or time.monotonic() > deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def _start_streams(self) -> None:
        # The ids of each stream's newest steps, which start no window yet.
        self._tails = {stream: deque(ids) for stream, ids in self.store._core.stream_tails(self.length - 1)}
        self._streams: dict[Hashable, int] = {}  # by worker
        self._added: Counter[int] = Counter()  # by stream
        self._queue: deque[int] = deque(maxlen=self.capacity and self.capacity // self.length + 1024)

    def _new_stream(self, worker: Hashable) -> int:
        """Gives a worker its stream. The store grows by the stream's tail, whose steps start no window."""
        stream = len(self._streams)
        self._tails.setdefault(stream, deque())
        steps = self.capacity + len(self._tails) * (self.length - 1) if self.capacity else None
        if steps != self.store.capacity:
            self.store.resize(steps or "unlimited")
        self._streams[worker] = stream
        return stream

    def _add_first(self, step: dict[str, NDArray[Any]], stream: int) -> int:
        """Adds the first step, with its latents as late fields.

        An update replaces a late field's value on disk, but would be stored beside an ordinary field's value.
        """
        stored = self.store.fields
        latents = {key: step[key] for key in step if key.startswith(_LATENTS) and nested_name(None, key) not in stored}
        first = self.store.add({key: value for key, value in step.items() if key not in latents}, stream=stream)
        for key, value in latents.items():
            self.store.add_field(nested_name(None, key), Field(value.shape, value.dtype))
        if latents:
            self.store.update(first, latents)
        return first

    def _oldest_id(self) -> float:
        ids = self.store.read(slice(1), fields=()).ids
        return int(ids[0]) if len(ids) else math.inf

    def _windows(self, count: int, queued: list[int]) -> Batch | None:
        """Reads the queued windows, and draws the rest. Returns None if there is none yet, or if steps were evicted."""
        handle = self.store._core
        try:
            if not queued:
                return self.store.sample_sequences(count, self.length, across_episodes=True)
            starts = list(queued)
            if count > len(queued):
                drawn = self.store.sample_sequences(count - len(queued), self.length, across_episodes=True, fields=())
                starts += drawn.ids[:, 0].tolist()
            windows = self.store.get_sequences(starts, self.length, across_episodes=True)
        except (EmptyError, NotFoundError):
            return None
        except Exception:
            with self._lock:  # A load, or the first write after a load, closes the handle and opens another.
                if handle is self.store._core:
                    raise
            return None
        return windows if windows.mask.all() else None


def _saves_to_keep(keep_saves: int | None) -> tuple[str, int | None]:
    """Returns the prefix for the name of the new save, and how many saves with that prefix are kept."""
    for frame in frames("save"):
        checkpointer: Any = frame.f_locals.get("self")
        # Dreamer's checkpointer deletes only folders that it named itself, and only when the new folder is complete.
        if frame.f_locals.get("folder") and (keep := getattr(checkpointer, "_keep", None)):
            return f"{_SAVES}.{checkpointer._directory.name}", max(keep + 1, keep_saves or 0)
    return _SAVES, keep_saves


def _is_prefetching() -> bool:
    """Whether this is a thread of `embodied.streams.Prefetch`."""
    return any(type(frame.f_locals.get("self")).__name__ == "Prefetch" for frame in frames("_worker"))


def _require_uniform(selector: Any) -> None:
    parts = selector.selectors if type(selector).__name__ == "Mixture" else [] if selector is None else [selector]
    if others := [type(part).__name__ for part in parts if type(part).__name__ != "Uniform"]:
        raise NotImplementedError(
            f"this replay draws uniformly, and cannot honour the selector {' or '.join(others)}; "
            "leave replay.fracs at uniform: 1.0"
        )


def _local_path(directory: Any) -> str:
    """Dreamer has a class of paths of its own, which may be URLs."""
    if directory is None or "://" in str(directory):
        raise ValueError(f"directory must be a folder on a local disk, got {directory}")
    return str(directory)


def _count_from(oldest: float, ids: deque[int]) -> int:
    """Removes the evicted ids, and counts the rest. One writer's ids ascend, so the evicted ids come first."""
    while ids and ids[0] < oldest:
        ids.popleft()
    return len(ids)


def _annotated(windows: Batch) -> dict[str, NDArray[Any]]:
    data = dict(windows)
    data["stepid"] = np.zeros((*windows.ids.shape, _STEPID_BYTES), np.uint8)
    data["stepid"][..., -8:] = windows.ids.astype(">i8")[..., None].view(np.uint8)
    if "is_first" in data:
        data["is_first"][:, 0] = True
        if "is_last" in data:  # This marks the end of an abandoned episode too.
            data["is_last"][:, :-1] |= data["is_first"][:, 1:]
    return data


def _from_stepids(stepids: Any) -> NDArray[np.int64]:
    stepids = np.asarray(stepids)
    if stepids.dtype != np.uint8 or stepids.shape[-1:] != (_STEPID_BYTES,) or stepids[..., :-8].any():
        raise ValueError(f"stepid must be as this replay's sample gave it, got {stepids.dtype} {stepids.shape}")
    return np.ascontiguousarray(stepids[..., -8:]).view(">i8")[..., 0].astype(np.int64)
