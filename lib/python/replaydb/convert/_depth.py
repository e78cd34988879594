"""LeRobot's depth videos, whose pixels are 12-bit codes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

PIXEL_FORMAT = "gray12le"
# LeRobot uses these values where a feature's `info` has none. The distances are in metres.
DEFAULTS = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}

_TOP_CODE = 4095


def is_marked(feature: dict[str, Any]) -> bool:
    info = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def settings(feature: dict[str, Any]) -> dict[str, Any]:
    info = feature.get("info") or {}
    return {key: default if info.get(key) is None else info[key] for key, default in DEFAULTS.items()}


def millimetres(feature: dict[str, Any]) -> NDArray[np.uint16]:
    """The depth of each code. LeRobot computes in float32, which decides how the few values near a half round."""
    near, far, shift, is_logarithmic = settings(feature).values()
    low, high = (math.log(near + shift), math.log(far + shift)) if is_logarithmic else (near, far)
    line = np.arange(_TOP_CODE + 1, dtype=np.float32) * np.float32((high - low) / _TOP_CODE) + np.float32(low)
    metres = np.exp(line.astype(np.float64)).astype(np.float32) - np.float32(shift) if is_logarithmic else line
    return np.asarray(np.rint(metres.clip(near, far) * np.float32(1000)).clip(0, 65535), np.uint16)


def codes(feature: dict[str, Any]) -> NDArray[np.int16]:
    """The code for each number of millimetres, or -1 if no code gives that depth."""
    table = np.full(65536, -1, np.int16)
    table[millimetres(feature)] = np.arange(_TOP_CODE + 1)
    return table
