"""The files of a LeRobot dataset: its metadata, its tables and its videos."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._job import load
from replaydb.errors import CorruptError, FormatError

_SEEK_SECONDS = 2  # a frame that lies further ahead is not reached by decoding


@dataclass
class Episode:
    number: int
    length: int
    data: Path
    videos: dict[str, tuple[Path, float]]  # the file, and the time at which the episode starts in it


class Dataset:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._info = info = json.loads((root / "meta/info.json").read_bytes())
        self.version = str(info.get("codebase_version")).removeprefix("v")
        if self.version not in ("2.0", "2.1", "3.0"):
            raise FormatError(
                f"its version is {self.version}, but only LeRobot's 2.1 and 3.0 are read; convert it there"
            )
        self.features: dict[str, Any] = info["features"]
        self.fps, self.frames = float(info["fps"]), int(info["total_frames"])
        self.video_keys = [key for key, feature in self.features.items() if feature["dtype"] == "video"]
        self.tasks, episodes = self._read_version_3() if self.version == "3.0" else self._read_version_2()
        self.episodes = sorted(episodes, key=lambda episode: episode.number)
        found = len({episode.number for episode in episodes}), sum(episode.length for episode in episodes)
        if found != (info["total_episodes"], self.frames):
            raise CorruptError(
                f"meta/info.json promises {info['total_episodes']} episodes and {self.frames} frames, but the list of "
                f"episodes has {found[0]} and {found[1]}"
            )

    def path(self, relative: str) -> Path:
        """A download's files may be links that lead elsewhere, but the metadata must not."""
        if os.path.isabs(relative) or os.pardir in Path(relative).parts:
            raise FormatError(f"it names the file {relative!r}, which lies outside its folder")
        return self._root / relative

    def _read_version_2(self) -> tuple[dict[int, str], list[Episode]]:
        def lines(name: str) -> Iterator[Any]:
            with (self._root / "meta" / name).open("rb") as file:
                yield from (json.loads(line) for line in file if line.strip())

        def episode(number: int, length: int) -> Episode:
            place = {"episode_chunk": number // self._info["chunks_size"], "episode_index": number}
            videos = {key: (self._file("video_path", video_key=key, **place), 0.0) for key in self.video_keys}
            return Episode(number, length, self._file("data_path", **place), videos)

        tasks = {line["task_index"]: line["task"] for line in lines("tasks.jsonl")}
        return tasks, [episode(line["episode_index"], line["length"]) for line in lines("episodes.jsonl")]

    def _read_version_3(self) -> tuple[dict[int, str], list[Episode]]:
        def rows(path: Path) -> Any:
            with load("pyarrow.parquet").ParquetFile(path) as file:
                return file.read(
                    [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                ).to_pylist()

        def episode(row: dict[str, Any]) -> Episode:
            def file(template: str, prefix: str, **others: str) -> Path:
                return self._file(
                    template, **{key: row[f"{prefix}/{key}"] for key in ("chunk_index", "file_index")}, **others
                )

            videos = {
                key: (file("video_path", f"videos/{key}", video_key=key), row[f"videos/{key}/from_timestamp"])
                for key in self.video_keys
            }
            return Episode(row["episode_index"], row["length"], file("data_path", "data"), videos)

        # The text is the index of a pandas table, under any name.
        listed = rows(self._root / "meta/tasks.parquet")
        tasks = {row["task_index"]: next(text for text in row.values() if isinstance(text, str)) for row in listed}
        return tasks, [episode(row) for path in self._root.glob("meta/episodes/*/*.parquet") for row in rows(path)]

    def _file(self, template: str, **place: Any) -> Path:
        return self.path(self._info[template].format(**place))


class Rows:
    """Reads the episodes' rows, and goes on in a file where the last episode ended."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: Any = None
        self._batches: Iterator[Any] = iter(())
        self._rest: Any = None

    def of(self, episode: Episode, most_rows: int) -> Iterator[Any]:
        if episode.data != self._path:
            self.close()
            self._path = _existing(episode.data)
            self._file = load("pyarrow.parquet").ParquetFile(episode.data, buffer_size=1 << 20, pre_buffer=False)
            self._batches, self._rest = self._file.iter_batches(most_rows, use_threads=False), None
        while (batch := self._rest if self._rest else next(self._batches, None)) is not None:
            numbers = np.array(batch["episode_index"].to_pylist()).reshape(-1)
            end = int(np.argmax(numbers > episode.number)) if (numbers > episode.number).any() else len(batch)
            self._rest = batch.slice(end)
            if own := batch.slice(0, end).filter(numbers[:end] == episode.number):
                yield own
            if self._rest:
                return

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


class Video:
    """Decodes one camera's frames, each once as long as their times ascend."""

    def __init__(self, fps: float) -> None:
        self._tolerance = 0.5 / fps
        self._path: Path | None = None
        self._container: Any = None
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None

    def at(self, path: Path, time: float) -> NDArray[np.uint8]:
        if path != self._path:
            self.close()
            self._path, self._container, self._frame = (
                path,
                load("av").open(str(_existing(path, ", or --drop that camera")), format="mp4"),
                None,
            )
        if self._frame is None or not -self._tolerance < time - self._frame.time < _SEEK_SECONDS:
            stream = self._container.streams.video[0]
            self._container.seek(max(0, int((time - self._tolerance) / stream.time_base)), stream=stream)
            self._frames, self._frame = self._container.decode(stream), None
        while self._frame is None or self._frame.time < time - self._tolerance:
            if (frame := next(self._frames, None)) is None:
                raise CorruptError(f"{path} ends before {time:.3f} s")
            self._frame = frame
        if self._frame.time > time + self._tolerance or self._frame.is_corrupt:
            raise CorruptError(f"{path} has no sound frame at {time:.3f} s")
        return self._frame.to_ndarray(format="rgb24")  # type: ignore[no-any-return]

    def close(self) -> None:
        if self._container is not None:
            self._container.close()


def _existing(path: Path, remedy: str = "") -> Path:
    if not path.is_file():
        raise CorruptError(f"{path} is missing; download the whole dataset{remedy}")
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise FormatError(f"{path} is a Git LFS pointer; `git lfs pull` fetches the data")
    return path
