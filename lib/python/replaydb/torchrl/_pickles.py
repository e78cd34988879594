"""What a pickle keeps of a ring. It holds no steps, so the store may have changed by the time it is loaded."""

from __future__ import annotations

import warnings
import zlib
from typing import Any

import numpy as np

from replaydb._store import Store
from replaydb.torchrl._ring import Extent, Ring


def ring_state(ring: Ring) -> dict[str, Any]:
    return {"head": ring.head, "extent": tuple(ring.extent), "added": ring.added, "checksum": _newest_checksum(ring)}


def ring_from(store: Store, state: dict[str, Any], *, warn: bool) -> Ring:
    """The ring as it was. Its next `follow` tells the buffer's sampler what has changed since."""
    ring, extent = Ring(store), Extent(*state["extent"])
    if warn and (ring.extent, _newest_checksum(ring)) != (extent, state["checksum"]):
        warnings.warn(
            f"{store.path} has changed since this buffer was pickled, and the buffer goes on from the "
            f"{ring.extent.size} steps that are there now; a pickle holds no steps, so use dumps and loads to go back",
            stacklevel=2,
        )
    ring.head, ring.extent, ring.added = state["head"], extent, state["added"]
    return ring


def ring_from_version_0_1(store: Store, ndim: int, newest_time: int | None) -> tuple[Ring, int]:
    """Those pickles tell only where the newest step was. Also returns the cursor that their writer has."""
    ring = Ring(store)
    envs = (ring.envs() or 1) if ndim == 2 else 1
    head = 0 if newest_time is None else (newest_time + 1) * envs % ring.extent.capacity
    ring.start_over(head)
    if ring.head != head:
        ring.extent = Extent(ring.extent.capacity, head, None)  # so that `follow` starts the sampler afresh
    return ring, head // envs


def _newest_checksum(ring: Ring) -> int:
    """Tells apart two stores with the same numbers of steps."""
    if not ring.extent.size:
        return 0
    leaves = ring.read(np.array([ring.head - 1]))
    return zlib.crc32(b"".join(leaves[name].tobytes() for name in sorted(leaves)))
