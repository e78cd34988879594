"""Reads a video's frames by their numbers, through PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._job import import_optional
from replaydb.errors import CorruptError

_MAX_SKIPPED = 64  # A frame that lies further ahead is reached by a seek.
_LIMITED_RANGE, _FULL_RANGE = 1, 2  # FFmpeg's AVColorRange


class VideoReader:
    """Reads one video file. It decodes each frame only once, as long as the requested numbers ascend."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # With a fixed format, a playlist under this name cannot make FFmpeg open other files.
        self._container = import_optional("av").open(str(path), format="mp4")
        self._stream = self._container.streams.video[0]
        self.has_audio = bool(self._container.streams.audio)
        packets = (packet for packet in self._container.demux(self._stream) if packet.pts is not None)
        found = np.fromiter(((packet.pts, packet.is_keyframe, packet.is_discard) for packet in packets), "i8,?,?")
        self._stamps = np.sort(found["f0"][~found["f2"]])
        self._key_frame_stamps = np.sort(found["f0"][found["f1"]])
        # Each frame's time is in seconds.
        self.times: NDArray[np.float64] = self._stamps * float(self._stream.time_base)
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None
        self._number = 0

    def frame(self, number: int) -> Any:
        stamp = self._stamps[number]
        if self._frame is None or not 0 <= number - self._number <= _MAX_SKIPPED:
            self._seek(stamp)
        while self._frame is not None and self._frame.pts < stamp:
            self._frame = next(self._frames, None)
        if self._frame is None or self._frame.pts != stamp or self._frame.is_corrupt:
            raise CorruptError(f"{self.path} has no intact frame at {self.times[number]:.3f} s")
        self._number = number
        return self._frame

    def close(self) -> None:
        self._container.close()

    def _seek(self, stamp: int) -> None:
        """Seeks to a key frame at or before `stamp`.

        In an open group of pictures, a seek may land past the frame, which then needs the previous key frame.
        """
        for key_frame in self._key_frame_stamps[: max(1, np.searchsorted(self._key_frame_stamps, stamp, "right"))][
            ::-1
        ]:
            self._container.seek(int(key_frame), stream=self._stream)
            self._frames = self._container.decode(self._stream)
            self._frame = next(self._frames, None)
            if self._frame is not None and self._frame.pts <= stamp:
                return


def as_rgb(frame: Any) -> NDArray[np.uint8]:
    """Converts a frame to RGB.

    PyAV 15 follows a frame's colour tags only if the source and target ranges differ, so the target gets the opposite
    range. RGB has the full range either way.
    """
    other = _LIMITED_RANGE if frame.color_range == _FULL_RANGE else _FULL_RANGE
    ranges = (
        {}
        if frame.format.is_rgb or len(frame.format.components) < 3
        else {"src_color_range": frame.color_range, "dst_color_range": other}
    )
    return np.asarray(frame.to_ndarray(format="rgb24", **ranges))
