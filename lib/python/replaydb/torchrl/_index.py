"""Turns TorchRL's indices into slots of the ring."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb._arguments import to_numpy

Slots = NDArray[np.int64]


def select(index: tuple[Any, ...], shape: tuple[int, ...]) -> Slots:
    """Indexes a grid of slot numbers, [time] or [time, env], without building it."""
    index = _for_each_axis(index, shape)
    times = _along_axis(index[0], shape[0])
    if len(shape) == 1:
        return times
    envs = _along_axis(index[1], shape[1])
    if any(isinstance(part, slice) for part in index):
        times = times.reshape(times.shape + (1,) * envs.ndim)
    return np.asarray(times * shape[1] + envs)


def sliced_shape(slices: tuple[slice, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of what `select` returns for slices."""
    return tuple(len(range(size)[part]) for part, size in zip(_for_each_axis(slices, shape), shape, strict=True))


def _for_each_axis(index: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    if len(index) > len(shape):
        raise IndexError(f"expected at most {len(shape)} indices, got {len(index)}")
    return (*index, *[slice(None)] * (len(shape) - len(index)))


def _along_axis(part: Any, size: int) -> Slots:
    if isinstance(part, slice):
        return np.arange(*part.indices(size))
    chosen = to_numpy(part)
    if chosen.dtype == bool and chosen.shape == (size,):
        return np.flatnonzero(chosen)
    slots = chosen.astype(np.int64) if chosen.dtype.kind in "iu" or not chosen.size else None
    # Seen without a sign, a negative slot is huge, so one pass clears the usual index.
    if slots is not None and slots.view(np.uint64).max(initial=0) < size:
        return slots
    if slots is None or chosen.min() < -size or chosen.max() >= size:
        raise IndexError(f"expected whole numbers from {-size} to {size - 1}, a slice or a mask, got {part!r}")
    return np.asarray(slots % size)
