"""Real cameras' frames, from Debian's opencv-doc (OpenCV's samples) and visp-images-data (Inria's ViSP)."""

from __future__ import annotations

import gzip
import io
import itertools
import pathlib
from collections.abc import Callable

import numpy as np
from recordings import Array

_OPENCV = pathlib.Path("/usr/share/doc/opencv-doc")
_VISP = pathlib.Path("/usr/share/visp-images-data/ViSP-images")
_MOST_FRAMES = 400


def video(name: str, side: int | None = None) -> Array:
    import av

    path = _OPENCV / name
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    with av.open(io.BytesIO(data), "r") as container:
        frames = itertools.islice(container.decode(video=0), _MOST_FRAMES)
        return np.array(
            [
                frame.to_ndarray(format="rgb24", width=side, height=side, interpolation="AREA" if side else None)
                for frame in frames
            ]
        )


def _shrunk(frames: Array, side: int) -> Array:
    import cv2

    return np.array([cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA) for frame in frames])


def _files(pattern: str) -> list[pathlib.Path]:
    if not (paths := sorted(_VISP.glob(pattern))):
        raise FileNotFoundError(f"{_VISP / pattern} is missing; install visp-images-data")
    return paths[:_MOST_FRAMES]


def _grey(folder: str) -> Array:
    import cv2

    return np.array([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in _files(f"{folder}/*.pgm")])


def _depth(folder: str) -> Array:
    """A file is its height and width as u32, and then the pixels."""
    files = [path.read_bytes() for path in _files(f"{folder}/depth_image_*.bin")]
    return np.array([np.frombuffer(data, "<u2", offset=8).reshape(np.frombuffer(data, "<u4", 2)) for data in files])


CLIPS: dict[str, Callable[[], Array]] = {
    "box": lambda: video("opencv4/html/box.mp4.gz"),
    "cup": lambda: video("opencv4/html/cup.mp4.gz"),
    "vtest": lambda: video("examples/data/vtest.avi"),
    "box128": lambda: _shrunk(CLIPS["box"](), 128),
    "cube": lambda: _grey("mbt/cube"),
    "mire-2": lambda: _grey("mire-2"),
    "castel": lambda: _depth("mbt-depth/castel/castel"),
}
