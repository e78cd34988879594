"""Writes video files through PyAV."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb.convert._job import load

_USUAL_FPS = 30


def frame_rate(store: replaydb.Store, fps: float | None) -> Fraction:
    """By default that of the first episode's `timestamp`, which an imported LeRobot dataset has."""
    if fps is None and getattr(store.fields.get("timestamp"), "shape", None) == () and len(store) > 1:
        times = store.get(next(store.episodes()).ids[:64], fields="timestamp")["timestamp"]
        if times.dtype.kind == "f" and len(times) > 1 and 1e-3 < (period := np.median(np.diff(times))) <= 10:
            fps = round(1 / float(period), 2)
    return Fraction(fps or _USUAL_FPS).limit_denominator(1001)


class Movie:
    """A GIF, or H.264 in an MP4, by the file's extension. `options` are the encoder's. All frames have one size."""

    def __init__(self, path: Path, fps: Fraction, **options: str) -> None:
        self._av = load("av")
        self._is_gif = path.suffix.lower() == ".gif"
        self._container = self._av.open(str(path), "w")
        options = {} if self._is_gif else {"crf": "18", **options}
        self._stream = self._container.add_stream("gif" if self._is_gif else "libx264", fps, options=options)
        self.frames = 0

    def add(self, pixels: NDArray[np.uint8]) -> None:
        """`[height, width, 3]`."""
        if not self.frames:
            height, width = self._stream.height, self._stream.width = pixels.shape[:2]
            self._stream.pix_fmt = "pal8" if self._is_gif else "yuv444p" if height % 2 or width % 2 else "yuv420p"
        frame = self._with_palette(pixels) if self._is_gif else self._av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts = self.frames
        self._container.mux(self._stream.encode(frame))
        self.frames += 1

    @property
    def pixel_format(self) -> str:
        return str(self._stream.pix_fmt)

    def __enter__(self) -> Movie:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._container:
            if self.frames and exception[0] is None:
                self._container.mux(self._stream.encode())

    def _with_palette(self, pixels: NDArray[np.uint8]) -> Any:
        image = load("PIL.Image").fromarray(pixels).quantize(256)
        colours = np.reshape(image.getpalette(), (-1, 3))
        palette = np.full((256, 4), 255, np.uint8)  # alpha first
        palette[: len(colours), 1:] = colours
        return self._av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")
