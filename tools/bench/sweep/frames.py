"""Lossless draws of real cameras' frames, beside np.take into an array that is reused."""

from __future__ import annotations

import functools
import os
import pathlib
from collections.abc import Callable

import numpy as np
from cameras.footage import CLIPS, video
from measure import MIB, Setup
from recordings import Array

from sweep import case
from sweep.case import Case, Cases

# The height and width, the batch and the target.
_SIZES = (((480, 640), 32, 0.9), ((224, 224), 64, 0.9), ((128, 128), 256, 0.7), ((84, 84), 256, 0.7))
_RAW_BYTES = 256 * MIB  # far more than the processor's cache holds
_MARGIN = 16


def _looped(frames: Array, size: tuple[int, int], count: int) -> Array:
    """Each pass through the clip is cropped elsewhere, so that no frame recurs."""
    import cv2

    looped = np.empty((count, *size, 3), np.uint8)
    for step, out in enumerate(looped):
        passes, time = divmod(step, len(frames))
        top, left = divmod(passes * 37 % _MARGIN**2, _MARGIN)
        cv2.resize(frames[time, top : top - _MARGIN, left : left - _MARGIN], size[::-1], out, 0, 0, cv2.INTER_AREA)
    return looped


def _draws(setup: Setup, name: str, load: Callable[[], Array]) -> Cases:
    clip, random = load()[: setup.scaled(300)], np.random.default_rng(0)
    for size, n, target in _SIZES:
        frames = _looped(clip, size, setup.scaled(_RAW_BYTES / (3 * size[0] * size[1])))
        out = np.empty((n, *size, 3), np.uint8)

        def take(frames: Array = frames, out: Array = out) -> Array:
            # The default mode would gather into a buffer first.
            return np.take(frames, random.integers(len(frames), size=len(out)), 0, out, "clip")

        with case.stored(setup.scratch / f"{name}-{size[0]}", {"camera": frames}) as store:
            title = f"{name} at {size[0]}x{size[1]}: sample({n})"
            yield Case(title, functools.partial(store.sample, n), "np.take", take, target)


def clips(setup: Setup) -> Cases:
    for name in ("box", "cup"):
        yield from _draws(setup, name, CLIPS[name])


def robots(setup: Setup) -> Cases:
    """The videos in the folder that REPLAYDB_CLIPS names, if it is set."""
    folder = os.environ.get("REPLAYDB_CLIPS")
    for path in sorted(pathlib.Path(folder).resolve().glob("*.mp4")) if folder else ():
        yield from _draws(setup, path.stem, functools.partial(video, str(path)))
