"""Decides which fields an export to LeRobot writes as pictures, and how. The decision covers every exported step."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _depth
from replaydb.convert._names import Name
from replaydb.convert._pictures import is_picture, newest_frame
from replaydb.convert._readers.lerobot import PICTURES

_NO_CAMERA = re.compile(
    r"(^|[^a-z])(seg|segmentations?|masks?|labels?|depths?|normals?|flow|tactile|touch|forces?)([^a-z]|$)"
)
_MIN_CAMERA_SIDE = 32


@dataclass(frozen=True)
class Picture:
    dtype: str  # "video" or "image"
    shape: tuple[int, ...]  # height, width and channels
    channels: slice  # the channels of a step that make up the picture
    white: int | None  # This is the stored value of white, or None for depth.
    channels_first: bool  # in the store
    depth_codes: NDArray[np.int16] | None = None

    @property
    def is_lossy(self) -> bool:
        return self.dtype == "video" and self.white is not None

    def frames(self, steps: NDArray[Any]) -> NDArray[Any]:
        """The pictures of some steps, with their channels last and their values as stored."""
        return newest_frames(steps, self.channels_first)[..., self.channels]

    def pixels(self, values: NDArray[Any]) -> NDArray[Any]:
        """Converts one step's values to the pixels to write."""
        frame = self.frames(values[None])[0]
        if self.white is not None and frame.dtype != np.uint8:
            frame = (frame * np.float32(255 / self.white)).round().astype(np.uint8)
        return np.ascontiguousarray(frame)


def newest_frames(steps: NDArray[Any], channels_first: bool) -> NDArray[Any]:
    """As `newest_frame` with all channels, for several steps whose order of axes is known."""
    newest: Any = (slice(None), *(-1,) * (steps.ndim - 4))
    frames = steps[..., None] if steps.ndim == 3 else steps[newest]
    return np.moveaxis(frames, 1, -1) if channels_first else frames


class PictureScan:
    """Scans the values of one field that is shaped like a picture, or was a picture in LeRobot."""

    def __init__(self, name: Name, example: NDArray[Any], recorded: dict[str, Any]) -> None:
        self._name, self._recorded, self._dtype = ".".join(name).lower(), recorded, example.dtype
        self._shape = newest_frame(example, all_channels=True).shape
        self._channels_first = example.ndim > 2 and self._shape != example.shape[-3:]
        channels, self._has_leading_axes = self._shape[2], example.ndim > 3
        # The channels may be a frame stack that shifts by one frame at each step. These are the numbers of channels per
        # frame that fit the steps so far.
        widths = [] if recorded else [width for width in (3, 1) if channels % width == 0 and channels > width]
        self._widths = [channels] if self._has_leading_axes else widths
        self._has_moved = self._has_shades = False
        self._frames = math.prod(example.shape[:-3])
        self._last: NDArray[Any] | None = None
        self._whites = {1, 255} if self._dtype.kind == "f" else {255} if self._dtype == np.uint8 else set()
        self._is_opaque = channels == 4 and self._dtype == np.uint8 and not recorded
        was_depth_video = recorded.get("dtype") == "video" and _depth.is_marked(recorded) and self._dtype == np.uint16
        self._codes = _depth.codes(recorded) if was_depth_video else None

    @staticmethod
    def suits(example: NDArray[Any], recorded: dict[str, Any]) -> bool:
        was_picture = recorded.get("dtype") in PICTURES and example.ndim in (2, 3)
        return was_picture or (not recorded and is_picture(example.shape, example.dtype))

    @property
    def needs_values(self) -> bool:
        return bool(
            self._widths or self._is_opaque or self._codes is not None or (self._whites and self._dtype.kind == "f")
        )

    @property
    def is_clear(self) -> bool:
        """Whether further values could show only that the picture cannot be written without loss."""
        is_blank = self._dtype.kind == "f" and not self._has_shades
        return not (is_blank or self._is_opaque or (self._widths and not self._has_moved))

    def add(self, values: NDArray[Any], frames: NDArray[np.int64]) -> None:
        if self._dtype.kind == "f":
            self._whites = {white for white in self._whites if _holds_levels(values, white)}
            self._has_shades = self._has_shades or bool(((values != 0) & (values != 1)).any())
        if self._codes is not None and (self._codes[values] < 0).any():
            self._codes = None
        for step, frame in zip(values, frames, strict=True) if self._widths or self._is_opaque else ():
            # The axis along which a stack would move comes first.
            now = step if self._has_leading_axes else np.moveaxis(newest_frame(step, all_channels=True), 2, 0)
            self._is_opaque = self._is_opaque and not self._has_leading_axes and bool((now[3] == 255).all())
            if frame and (last := self._last) is not None:
                shifts = {width: 1 if self._has_leading_axes else width for width in self._widths}
                self._widths = [width for width, by in shifts.items() if np.array_equal(now[:-by], last[by:])]
                self._has_moved = self._has_moved or not np.array_equal(now, last)
            self._last = now

    @property
    def is_stack(self) -> bool:
        return bool(self._widths) and self._has_moved

    def picture(self, lossless: bool) -> Picture | None:
        """How to write the field as a picture, or None if only an array can keep its values."""
        height, width, channels = self._shape
        if self._has_leading_axes and not self.is_stack and self._frames > 1:
            return None
        kept = slice(-self._widths[0], None) if self.is_stack else slice(3 if self._is_opaque else None)
        shape = height, width, len(range(channels)[kept])
        is_depth = _depth.is_marked(self._recorded) or "depth" in self._name
        if is_depth and shape[2] == 1 and self._dtype in (np.uint16, np.float32):
            is_video = self._codes is not None and not lossless and min(height, width) >= 16  # as HEVC needs
            return Picture(
                "video" if is_video else "image",
                shape,
                kept,
                None,
                self._channels_first,
                self._codes if is_video else None,
            )
        is_camera = shape[2] == 3 and min(height, width) >= _MIN_CAMERA_SIDE and not _NO_CAMERA.search(self._name)
        # LeRobot divides a picture by 255, which suits floats from 0 to 255 only if they are a camera's.
        whites = self._whites - {255} if self._dtype.kind == "f" and not is_camera else self._whites
        if not whites or shape[2] not in (1, 3, 4) or (self._dtype.kind == "f" and not self._has_shades):
            return None
        is_video = shape[2] == 3 and self._recorded["dtype"] == "video" if self._recorded else is_camera
        return Picture(
            "video" if is_video and not lossless else "image", shape, kept, min(whites), self._channels_first
        )


def _holds_levels(values: NDArray[Any], white: int) -> bool:
    """Whether the values are exactly `k * white / 255`, for whole k from 0 to 255."""
    with np.errstate(all="ignore"):
        levels = (values * np.float32(255 / white)).round().clip(0, 255).astype(values.dtype)
    if white == 255:
        return bool(np.array_equal(levels, values))
    return bool(((levels / values.dtype.type(255) == values) | (levels * values.dtype.type(1 / 255) == values)).all())
