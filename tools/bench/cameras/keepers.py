"""The ways to keep frames. Each is made full, and then gives random ones back."""

from __future__ import annotations

import abc
import functools
import os
import pathlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import measure
import numpy as np
from recordings import Array, Steps

QUALITY = 90


class Keeper(abc.ABC):
    lossless = True
    laps = 1  # how often it holds the steps
    add: Callable[[Steps], Any] | None = None  # of one step, if it can

    def __init__(self, steps: Steps, folder: pathlib.Path) -> None:
        self.steps = steps
        self.frames = steps["obs"]
        self.folder = folder
        self.random = np.random.default_rng(0)

    @abc.abstractmethod
    def fill(self) -> None: ...

    @abc.abstractmethod
    def get(self, indices: Array) -> Array: ...

    def sample(self, n: int) -> Any:
        return self.get(self.random.integers(len(self.frames), size=n))

    def stored_bytes(self) -> int:
        return measure.disk_bytes(self.folder)

    def flush(self) -> None:  # noqa: B027
        """Ends the work that `add` has left to other threads."""


class Replaydb(Keeper):
    def __init__(self, steps: Steps, folder: pathlib.Path, laps: int = 1, **loss: Any) -> None:
        import replaydb

        super().__init__(steps, folder)
        self.lossless = not loss
        self.laps = laps
        fields = {name: replaydb.Field(**loss) for name in steps if loss}
        self.store = replaydb.open(folder / "store", capacity=laps * len(self.frames), fields=fields)
        self.add = self.store.add

    def fill(self) -> None:
        for _ in range(self.laps):
            self.store.extend(self.steps)
        self.flush()

    def get(self, indices: Array) -> Array:
        return np.array([self.store[int(index)]["obs"] for index in indices])

    def sample(self, n: int) -> Any:
        return self.store.sample(n)

    def stored_bytes(self) -> int:
        return int(self.store.stats()["live_bytes"])

    def flush(self) -> None:
        self.store.flush()


class Numpy(Keeper):
    def fill(self) -> None:
        self.arrays = {name: values.copy() for name, values in self.steps.items()}

    def get(self, indices: Array) -> Array:
        return self.arrays["obs"][indices]

    def sample(self, n: int) -> Any:
        indices = self.random.integers(len(self.frames), size=n)
        return [values[indices] for values in self.arrays.values()]

    def stored_bytes(self) -> int:
        return sum(values.nbytes for values in self.arrays.values())


class Lance(Keeper):
    """A JPEG file in each row, coded by OpenCV with libjpeg-turbo."""

    lossless = False

    def __init__(self, steps: Steps, folder: pathlib.Path, threads: bool = False) -> None:
        super().__init__(steps, folder)
        self.map: Any = ThreadPoolExecutor(len(os.sched_getaffinity(0))).map if threads else map

    def fill(self) -> None:
        import cv2
        import lance
        import pyarrow

        def encode(frame: Array) -> bytes:
            # OpenCV takes blue first.
            pixels = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) if frame.ndim == 3 else frame
            return bytes(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes())

        table = pyarrow.table({"obs": list(self.map(encode, self.frames))})
        self.dataset = lance.write_dataset(table, self.folder / "frames.lance")

    def get(self, indices: Array) -> Array:
        import cv2

        files = self.dataset.take(indices, columns=["obs"])["obs"]
        batch = np.empty((len(indices), *self.frames.shape[1:]), np.uint8)
        mode = cv2.IMREAD_COLOR_RGB if batch.ndim == 4 else cv2.IMREAD_GRAYSCALE

        def decode(row: int) -> None:
            batch[row] = cv2.imdecode(np.frombuffer(files[row].as_buffer(), np.uint8), mode)

        list(self.map(decode, range(len(batch))))
        return batch


class Av1(Keeper):
    """A video with LeRobot's settings. It stays open, and each frame is a seek."""

    lossless = False
    _RATE = 30

    def fill(self) -> None:
        import av

        os.environ["SVT_LOG"] = "1"
        self.format = "rgb24" if self.frames.ndim == 4 else "gray"
        with av.open(self.folder / "frames.mp4", "w") as video:
            stream: Any = video.add_stream("libsvtav1", self._RATE, options={"g": "2", "crf": "30", "preset": "12"})
            stream.height, stream.width = self.frames.shape[1:3]
            stream.pix_fmt = "yuv420p"
            for frame in self.frames:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=self.format)))
            video.mux(stream.encode())
        self.video: Any = av.open(self.folder / "frames.mp4")

    def frame(self, index: int) -> Any:
        stream = self.video.streams.video[0]
        time = round(int(index) / stream.time_base / self._RATE)
        self.video.seek(time, stream=stream)
        return next(frame for frame in self.video.decode(stream) if frame.pts >= time)

    def get(self, indices: Array) -> Array:
        batch = np.empty((len(indices), *self.frames.shape[1:]), np.uint8)
        for row, index in enumerate(indices):
            batch[row] = self.frame(index).to_ndarray(format=self.format)
        return batch


KEEPERS: dict[str, Callable[[Steps, pathlib.Path], Keeper]] = {
    "replaydb": Replaydb,
    "replaydb-past": functools.partial(Replaydb, laps=10),
    "replaydb-jpeg": functools.partial(Replaydb, jpeg=QUALITY),
    "replaydb-video": functools.partial(Replaydb, video=75),
    "baseline": Replaydb,
    "numpy": Numpy,
    "lance": Lance,
    "lance-threads": functools.partial(Lance, threads=True),
    "av1": Av1,
}
