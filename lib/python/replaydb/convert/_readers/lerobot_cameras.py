"""Finds each row's frame in a LeRobot dataset's videos."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _depth
from replaydb.convert._job import Job, existing
from replaydb.convert._readers.lerobot_files import Dataset, Episode
from replaydb.convert._video_reader import VideoReader, as_rgb
from replaydb.errors import CorruptError, SchemaError

_TOLERANCE = 0.25  # as a share of the time between two frames


class Camera:
    def __init__(self, key: str, dataset: Dataset, job: Job) -> None:
        self._key, self._fps, self._job = key, dataset.fps, job
        feature = dataset.features[key]
        self._millimetres = _depth.millimetres(feature) if _depth.is_marked(feature) else None
        self._video: VideoReader | None = None

    def frames(self, episode: Episode, first_row: int, timestamps: NDArray[np.float64]) -> NDArray[Any]:
        path, start, stop = episode.videos[self._key]
        if self._video is None or self._video.path != path:
            self.close()
            self._video = VideoReader(existing(path, f", or pass --drop {self._key}"))
            if self._video.has_audio:
                self._job.note(f"left out the sound of {self._key!r}")
        times, margin = self._video.times, _TOLERANCE / self._fps
        first, end = np.searchsorted(times, [start - margin, stop - margin]) if stop < math.inf else (0, len(times))
        if end - first == episode.length:
            numbers = first + first_row + np.arange(len(timestamps))
            if (np.abs(times[numbers] - start - timestamps) > margin).any():
                self._job.note(f"{self._key!r} has a frame for each row, so row t has frame t, whatever its timestamp")
        else:
            numbers = first + self._by_time(times[first:end] - start, timestamps, episode)
        return np.stack([self._pixels(self._video.frame(int(number))) for number in numbers])

    def close(self) -> None:
        if self._video is not None:
            self._video.close()

    def _by_time(self, times: NDArray[np.float64], timestamps: NDArray[np.float64], episode: Episode) -> Any:
        path, start, _ = episode.videos[self._key]
        margin = _TOLERANCE * np.diff(times).min(initial=1 / self._fps)
        numbers = np.searchsorted(times, timestamps - margin)
        if (is_off := ~(np.abs(np.append(times, np.inf)[numbers] - timestamps) <= margin)).any():
            row = int(np.argmax(is_off))
            problem = "ends before" if numbers[row] == len(times) else "has no frame at"
            raise CorruptError(
                f"{path} {problem} {start + timestamps[row]:.3f} s. It has {len(times)} frames for {episode.length} "
                "rows, and their timestamps do not tell which belongs to which; --drop leaves that camera out"
            )
        self._job.note(f"{self._key!r} does not have one frame for each row, so a row has the frame at its timestamp")
        return numbers

    def _pixels(self, frame: Any) -> Any:
        components = frame.format.components
        bits, is_marked = components[0].bits, self._millimetres is not None
        if self._millimetres is not None and bits == 12:
            self._job.note(f"{self._key!r} is depth, in millimetres as LeRobot reads it")
            return self._millimetres[frame.to_ndarray(format=_depth.PIXEL_FORMAT)][..., None]
        if bits > 8 and (is_marked or len(components) == 1):
            raise SchemaError(
                f"{self._key!r} has {frame.format.name} pixels, but only 12-bit ones that are marked `is_depth_map` "
                "can be read as depth; --drop leaves it out"
            )
        if bits > 8 or is_marked:
            cause = f"has {bits} bits a value" if bits > 8 else "is marked as depth, but has only 8 bits and no scale"
            self._job.note(f"{self._key!r} {cause}, and became 8-bit RGB")
        return as_rgb(frame)
