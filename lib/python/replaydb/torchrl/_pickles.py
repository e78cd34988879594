"""Writes the reference to a `Storage`'s store into its pickle, and opens that store again.

A pickle is a save, unless it goes to a worker. The pickles of versions 0.1.0 and 0.2.0 name a store and no checkpoint
in it.
"""

from __future__ import annotations

import os
import zlib
from typing import Any

import numpy as np

from replaydb import _call_stack, _saves
from replaydb._field import Limiter
from replaydb.errors import NotFoundError
from replaydb.torchrl._ring import Extent, Ring
from replaydb.torchrl._ring_store import TRAINER, RingStore

KEYS = ("worker", "ring", "save", "options", "keep_saves", "location")  # This module adds these keys to a state.


def for_worker(source: RingStore, ring: Ring) -> dict[str, Any]:
    return {"worker": source.state_for_worker(), "ring": (ring.head, ring.extent)}


def as_save(source: RingStore, ring: Ring) -> dict[str, Any]:
    save = source.save(_file_being_saved(source.path))
    return {"save": save | ring.state(), "options": source.options, "keep_saves": source.keep_saves}


def reopen(state: dict[str, Any]) -> tuple[RingStore, Ring, int | None]:
    """Opens a pickle's store and ring. The third result is the writer's stale cursor, for a pickle of version 0.1."""
    if "worker" in state:
        ring = Ring((source := RingStore.of_worker(state["worker"])).store)
        ring.head, ring.extent = state["ring"]
        return source, ring, None
    if "store" in state:
        return _open_version_0_1(state)
    try:
        return *(_open_save(state) if "save" in state else _open_version_0_2(state)), None
    except NotFoundError as error:
        cause = str(error).partition(" Pass ")[0]
        raise NotFoundError(f"{cause} A pickle has a fixed path: put its store, or a link to it, back there.") from None


def _open_save(state: dict[str, Any]) -> tuple[RingStore, Ring]:
    settings = {"trainer": TRAINER, "keep_saves": state["keep_saves"]}
    source = RingStore.from_save(state["save"], state["options"], _file_of_torch("load"), **settings)
    return source, Ring(source.store, state["save"]["head"])


def _file_being_saved(store_path: str) -> str | None:
    """The file that `torch.save` is writing, or None.

    It is also None if the file has other contents, since the new save then replaces no earlier save.
    """
    name, pickler = _file_of_torch("save"), _local_of_torch("pickler", "_save", "_legacy_save")
    if name is None or pickler is None or not _call_stack.is_first_save(pickler, store_path):
        return None
    file = _local_of_torch("f", "save")
    return None if hasattr(file, "tell") and file.tell() else name


def _file_of_torch(function: str) -> str | None:
    """The file of the running `torch.save` or `torch.load`, which do not pass the file to the objects in it."""
    file = _local_of_torch("f", function)
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) and os.path.isfile(name) else None


def _local_of_torch(name: str, *functions: str) -> Any:
    frames = (frame for frame in _call_stack.frames(*functions) if frame.f_globals["__name__"] == "torch.serialization")
    return next((frame.f_locals.get(name) for frame in frames), None)


class _OldRingStore(RingStore):
    def _resume_advice(self) -> str:
        return "A pickle of version 0.2.0 cannot go back. Set buffer.storage.resume = True to go on with them."


def _open_version_0_2(state: dict[str, Any]) -> tuple[RingStore, Ring]:
    """Restores the ring as it was pickled. Its next `refresh` tells the buffer's sampler what has changed since."""
    location, saved = state["location"], state["ring"]
    (given_path, path), tag = location["paths"], location["tag"]
    # Version 0.2.0 put an empty file in a store, to tell the store and its copies from others at the same path.
    if tag is not None and os.path.exists(os.path.join(given_path, tag)):
        path = given_path
    source = _open(_saves.find({"checkpoint": None, "path": path}, None, None), location["settings"])
    ring, extent = Ring(source.store), Extent._make((*saved["extent"], saved["added"]))
    if extent.size and not ring.extent.size:
        raise NotFoundError(f"{source.path} has been emptied since this pickle was written.")
    source.owns_steps = (ring.extent[:3], _newest_checksum(ring)) == (extent[:3], saved["checksum"])
    ring.head, ring.extent = saved["head"], extent
    return source, ring


def _open_version_0_1(state: dict[str, Any]) -> tuple[RingStore, Ring, int]:
    """Opens a pickle of version 0.1, which tells only where the newest step was."""
    with state["store"] as store:
        source = _open(str(store.path), {**store._settings, "shared": state["_shared"]})
    source.owns_steps = True
    ring, newest_time = Ring(source.store), state["last_cursor_index__context"]
    envs = (ring.envs() or 1) if state["ndim"] == 2 else 1
    head = 0 if newest_time is None else (newest_time + 1) * envs % ring.extent.capacity
    ring.reset(head)
    if ring.head != head:
        ring.extent = ring.extent._replace(size=head, newest_id=None)  # `refresh` then starts the sampler afresh.
    return source, ring, head // envs


def _open(path: str, settings: dict[str, Any]) -> RingStore:
    if (limiter := settings.get("limiter")) is not None:
        rate, min_size, tolerance, timeout = limiter
        settings = {**settings, "limiter": Limiter(rate, min_size=min_size, tolerance=tolerance, timeout=timeout)}
    return _OldRingStore(path, settings, trainer=TRAINER)


def _newest_checksum(ring: Ring) -> int:
    """Tells apart two stores with the same numbers of steps."""
    if not ring.extent.size:
        return 0
    leaves = ring.read(np.array([ring.head - 1]))
    return zlib.crc32(b"".join(leaves[key].tobytes() for key in sorted(leaves, key=ring.layout.names.__getitem__)))
