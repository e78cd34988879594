"""Decides which arrays are pictures, and how a picture is shown."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MIN_SIDE = 16
_MAX_CHANNELS = 32


def is_picture(shape: tuple[Any, ...], dtype: np.dtype[Any]) -> bool:
    """Whether one step's value looks like a picture.

    Floats need an axis of channels, or larger sides, so that a chunk of actions does not count as a picture.
    """
    if len(shape) < 2 or None in shape or dtype.kind not in "uf":
        return False
    height, width, channels = newest_frame(np.broadcast_to(0, shape), all_channels=True).shape
    least = 64 if dtype.kind == "f" and len(shape) == 2 else _MIN_SIDE
    return bool(min(height, width) >= least and 0 < channels <= _MAX_CHANNELS)


def newest_frame(values: NDArray[Any], *, all_channels: bool = False) -> NDArray[Any]:
    """Returns the newest frame of a stack as `[height, width, channels]`.

    Unless `all_channels`, it keeps the last three channels if they come in threes, or else the last channel.
    """
    frame = values[..., None] if values.ndim == 2 else values[(-1,) * (values.ndim - 3)]
    if frame.shape[0] < frame.shape[2] and frame.shape[0] != frame.shape[1]:
        frame = np.moveaxis(frame, 0, -1)
    if all_channels:
        return frame
    if frame.shape[2] == 4 and frame[..., 3].min() == frame[..., 3].max() in (1, 255):  # an opaque alpha
        return frame[..., :3]
    return frame[..., -3:] if frame.shape[2] % 3 == 0 else frame[..., -1:]


def holds_bytes(values: NDArray[Any]) -> bool:
    """Whether the values are uint8, or floats that `Field(jpeg=...)` takes."""
    if values.dtype.kind != "f":
        return bool(values.dtype == np.uint8)
    levels = values * (255 if values.max(initial=0) <= 1 else 1)
    return bool(((np.abs(levels - levels.round()) < 1e-3) & (levels >= 0) & (levels <= 255)).all())


def display_range(frames: list[NDArray[Any]], name: str) -> tuple[float, float]:
    """The values that show as black and as white. They match `replaydb show --png`."""
    values = np.concatenate([frame[np.isfinite(frame)] for frame in frames]).astype(float)
    least, most = (values.min(), values.max()) if values.size else (0, 0)
    is_grey, is_bytes = frames[0].shape[-1] == 1, frames[0].dtype == np.uint8
    if is_grey and not is_bytes and ("depth" in name or least < 0 or most > 1):
        scene = values[(values != most) & (values != 0)]  # This leaves out the far plane and the holes.
        low, high = np.percentile(scene, [2, 98]) if scene.size else (0, 0)
        if low < high:
            return low, high
    if least >= 0 and most <= 1:
        return 0, 1
    return (min(least, 0), most) if least < most and (not is_bytes or most < 16) else (0, 255)
