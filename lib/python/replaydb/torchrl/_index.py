"""Turns TorchRL's indices into slots of the ring."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb._arguments import to_numpy

Slots = NDArray[np.int64]


def select(index: tuple[Any, ...], shape: tuple[int, ...]) -> Slots:
    """Indexes a grid of slot numbers, [time] or [time, env], without building it."""
    if len(index) > len(shape):
        raise IndexError(f"expected at most {len(shape)} indices, got {len(index)}")
    index = (*index, *[slice(None)] * (len(shape) - len(index)))
    times, *envs = (_along_axis(part, size) for part, size in zip(index, shape, strict=True))
    if not envs:
        return times
    if any(isinstance(part, slice) for part in index):
        times = times.reshape(times.shape + (1,) * envs[0].ndim)
    return np.asarray(times * shape[1] + envs[0])


def _along_axis(part: Any, size: int) -> Slots:
    if isinstance(part, slice):
        return np.arange(*part.indices(size))
    chosen = to_numpy(part)
    if chosen.dtype == bool and chosen.shape == (size,):
        return np.flatnonzero(chosen)
    if chosen.size and (chosen.dtype.kind not in "iu" or chosen.min() < -size or chosen.max() >= size):
        raise IndexError(f"expected whole numbers from {-size} to {size - 1}, a slice or a mask, got {part!r}")
    return np.asarray(chosen.astype(np.int64) % size)
