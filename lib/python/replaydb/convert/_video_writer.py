"""Writes video files through PyAV."""

from __future__ import annotations

import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb.convert import _depth
from replaydb.convert._job import Job, import_optional

_USUAL_FPS = 30
_MIN_AV1_SIDE = 32


def frame_rate(store: replaydb.Store, episodes: Iterable[replaydb.Episode], fps: float | None, job: Job) -> Fraction:
    """Returns `fps`, or else the rate in the store's metadata, or else the rate of the episodes' `timestamp`."""
    rate: Any = fps or store.metadata.get("fps") or _rate_of_timestamps(store, episodes)
    if rate is None:
        job.note(f"the store does not say its frame rate, so it counts as {_USUAL_FPS} a second; --fps gives another")
    elif not isinstance(rate, int | float) or not 0.01 <= rate <= 1000:
        raise ValueError(
            f"the store's metadata have the fps {rate!r}, which is not a number from 0.01 to 1000; pass --fps"
        )
    return Fraction(rate or _USUAL_FPS).limit_denominator(1001)


def _rate_of_timestamps(store: replaydb.Store, episodes: Iterable[replaydb.Episode]) -> float | None:
    """Estimates the rate from the usual time between two steps, which a pause does not change."""
    field = store.fields.get("timestamp")
    if field is None or field.shape != () or field.dtype.kind != "f":
        return None
    times = (store.get(episode.ids, fields="timestamp")["timestamp"] for episode in episodes if len(episode) > 1)
    periods = np.fromiter((_usual_gap(episode_times.astype(np.float64)) for episode_times in times), np.float64)
    return round(1 / float(period), 2) if len(periods) and 1e-3 < (period := np.median(periods)) <= 10 else None


def _usual_gap(times: NDArray[np.float64]) -> float:
    """The mean of the gaps near the median gap. The median alone is too coarse for large float32 times."""
    gaps = np.diff(times)
    median = np.sort(gaps)[len(gaps) // 2]
    return float(gaps[np.abs(gaps - median) <= abs(median) / 4].mean()) if np.isfinite(median) else 0.0


class VideoWriter:
    """Writes a GIF or an MP4, by the file's extension.

    `options` go to the encoder. All frames must have one size and dtype.
    """

    def __init__(self, path: Path, fps: Fraction, *, prefers_av1: bool = False, **options: str) -> None:
        self._prefers_av1 = prefers_av1
        self._av, self._fps, self._options = import_optional("av"), fps, options
        self._is_gif = path.suffix.lower() == ".gif"
        self._container = self._av.open(str(path), "w")
        self._stream: Any = None
        self.frames = 0

    def add(self, pixels: NDArray[Any]) -> None:
        """Adds a frame. An MP4 stores RGB as H.264 or AV1, and 12-bit depth codes as lossless HEVC."""
        if not self.frames:
            self._add_stream(pixels)
        layout = _depth.PIXEL_FORMAT if pixels.ndim == 2 else "rgb24"
        frame = self._with_palette(pixels) if self._is_gif else self._av.VideoFrame.from_ndarray(pixels, layout)
        frame.pts = self.frames
        self._container.mux(self._stream.encode(frame))
        self.frames += 1

    @property
    def format(self) -> dict[str, str]:
        return {"codec": self._stream.codec_context.codec.canonical_name, "pix_fmt": self._stream.pix_fmt}

    def _add_stream(self, pixels: NDArray[Any]) -> None:
        height, width = pixels.shape[:2]
        codec, layout, options = "libx264", "yuv444p" if height % 2 or width % 2 else "yuv420p", {"crf": "18"}
        if self._is_gif:
            codec, layout, options = "gif", "pal8", {}
        elif pixels.ndim == 2:  # x265 is not always lossless between frames, so each is a key frame
            codec, layout, options = (
                "libx265",
                _depth.PIXEL_FORMAT,
                {"x265-params": "lossless=1:keyint=1:log-level=none"},
            )
        elif self._prefers_av1 and layout == "yuv420p" and min(height, width) >= _MIN_AV1_SIDE:
            os.environ.setdefault("SVT_LOG", "1")  # Otherwise the encoder prints its settings.
            codec, options = "libsvtav1", {"crf": "20", "preset": "10"}
        self._stream = self._container.add_stream(codec, self._fps, options=options | self._options)
        self._stream.height, self._stream.width, self._stream.pix_fmt = height, width, layout

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._container:
            if self.frames and exception[0] is None:
                self._container.mux(self._stream.encode())

    def _with_palette(self, pixels: NDArray[np.uint8]) -> Any:
        image = import_optional("PIL.Image").fromarray(pixels).quantize(256)
        colours = np.reshape(image.getpalette(), (-1, 3))
        palette = np.full((256, 4), 255, np.uint8)  # alpha first
        palette[: len(colours), 1:] = colours
        return self._av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")
