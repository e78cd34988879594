"""Reads the files of a LeRobot dataset: its metadata and its tables."""

from __future__ import annotations

import collections
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _arrow
from replaydb.convert._job import BLOCK_BYTES, Job, existing, reading
from replaydb.convert._json_files import Record, read_lines, read_object
from replaydb.errors import FormatError

# The entries of info.json that describe the files, and no longer hold in a store.
_FILE_LAYOUT_KEYS = (
    *("codebase_version", "storage_format", "features", "data_path", "video_path", "chunks_size"),
    *("total_frames", "total_tasks", "total_videos", "total_chunks", "data_files_size_in_mb", "video_files_size_in_mb"),
)
_STANDARD_EPISODE_KEYS = ("episode_index", "length", "tasks", "dataset_from_index", "dataset_to_index")
_READ = ("meta/info.json", "meta/tasks.jsonl", "meta/tasks.parquet", "meta/episodes.jsonl", "meta/episodes")
_MAX_ROWS = 2048


@dataclass
class Episode:
    number: int
    length: int
    data: Path
    videos: dict[str, tuple[Path, float, float]]  # by camera: the file, and the episode's start and end in it
    labels: dict[str, Any]  # the other entries that the list of episodes has for the episode
    tasks: list[str]


class Dataset:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._info = info = read_object(root / "meta/info.json")
        self.version = str(info.values.get("codebase_version")).removeprefix("v")
        if self.version not in ("2.0", "2.1", "3.0"):
            raise FormatError(
                f"its version is {self.version}, but only LeRobot's 2.0, 2.1 and 3.0 are read; convert it there"
            )
        if (storage := info.values.get("storage_format")) not in (None, "lerobot"):
            raise FormatError(
                f"its storage_format is {storage!r}; import the dataset in Parquet and MP4 that it was made from"
            )
        listed = info.member("features")
        self.features = {key: _feature(listed.member(key)) for key in listed.values}
        self.fps, self.frames = info.get("fps", float), info.get("total_frames", int)
        if not 0 < self.fps < math.inf:
            raise info.error("fps", f"must be above 0, but is {self.fps}")
        self.others = {key: value for key, value in info.values.items() if key not in (*_FILE_LAYOUT_KEYS, "fps")}
        self.others["total_episodes"] = info.get("total_episodes", int)
        self.video_keys = [key for key, feature in self.features.items() if feature["dtype"] == "video"]
        self.tasks_file = root / ("meta/tasks.parquet" if self.version == "3.0" else "meta/tasks.jsonl")
        self.tasks = self._read_tasks()
        self._is_in_order = self._check_episodes()
        self.features |= self._unlisted_features()

    def episodes(self) -> Iterator[Episode]:
        """Yields the episodes in the order of their numbers."""
        found = map(self._episode, self._records())
        return found if self._is_in_order else iter(sorted(found, key=lambda episode: episode.number))

    def path(self, relative: str) -> Path:
        """Resolves a path from the metadata, which must stay inside the folder. The file itself may be a link."""
        if os.path.isabs(relative) or os.pardir in Path(relative).parts:
            raise FormatError(f"it names the file {relative!r}, which lies outside its folder")
        return self.root / relative

    def unread_files(self) -> list[str]:
        """What the folder holds beside the metadata that were read, and the files of the listed episodes."""
        read = {os.fspath(self.root / name) for name in _READ}
        for episode in self.episodes():
            read |= {os.fspath(episode.data), *(os.fspath(video[0]) for video in episode.videos.values())}
        folders = {Path(os.path.dirname(path)) for path in read}
        needed = folders | {parent for folder in folders for parent in folder.parents}

        def walk(folder: Path) -> Iterator[Path]:
            for entry in sorted(folder.iterdir()):
                if os.fspath(entry) not in read and not entry.name.startswith("."):
                    if entry in needed:
                        yield from walk(entry)
                    elif not entry.is_dir() or any(files for _, _, files in os.walk(entry)):
                        yield entry

        return [os.fspath(path.relative_to(self.root)) for path in walk(self.root)]

    def _unlisted_features(self) -> dict[str, Any]:
        """Finds the columns that info.json lacks. People add one, such as `next.done`, and forget to list it."""
        if (episode := next((episode for episode in self.episodes() if episode.length), None)) is None:
            return {}
        with _arrow.open_parquet(existing(episode.data)) as file:
            keys = [key for key in file.schema_arrow.names if key not in self.features]
            rows = next(file.iter_batches(episode.length, columns=keys, use_threads=False), None) if keys else None
        found = {key: _arrow.dense(rows[key]) for key in keys} if rows else {}
        return {
            key: {
                "dtype": "string" if values.dtype == object else values.dtype.name,
                "shape": [*values.shape[1:]] or [1],
            }
            for key, values in found.items()
            if values is not None and (values.dtype.kind in "biuf" or isinstance(values[0], str))
        }

    def _read_tasks(self) -> dict[int, str]:
        tasks: dict[int, str] = {}
        if not self.tasks_file.exists() and "task_index" not in self.features:
            return tasks
        for record in _rows(self.tasks_file) if self.version == "3.0" else read_lines(self.tasks_file):
            # In a table, the text is the index of a pandas frame, under any name.
            key = (
                "task"
                if "task" in record.values
                else next((key for key in record.values if key != "task_index"), "task")
            )
            text = record.get(key, str)
            if tasks.setdefault(record.get("task_index", int), text) != text:
                raise record.error("task_index", "is that of another task too")
        return tasks

    def _records(self) -> Iterator[Record]:
        if self.version != "3.0":
            return read_lines(self.root / "meta/episodes.jsonl")
        return (record for path in sorted(self.root.glob("meta/episodes/*/*.parquet")) for record in _rows(path))

    def _check_episodes(self) -> bool:
        """Checks the list of episodes against the totals, and returns whether the list is in order."""
        found = np.fromiter(
            ((episode.number, episode.length) for episode in map(self._episode, self._records())), "i8,i8"
        )
        numbers, counts = np.unique(found["f0"], return_counts=True)
        if (counts > 1).any():
            *_, record = (
                record for record in self._records() if record.get("episode_index", int) == numbers[counts > 1][0]
            )
            raise record.error("episode_index", "is that of an earlier episode too")
        promised = self.others["total_episodes"], self.frames
        if (listed := (len(found), int(found["f1"].sum()))) != promised:
            raise self._info.error(
                "total_episodes" if listed[0] != promised[0] else "total_frames",
                f"promises {promised[0]} episodes and {promised[1]} frames, but the list of episodes has {listed[0]} "
                f"and {listed[1]}; download the whole dataset, or correct the two totals",
            )
        return bool((numbers == found["f0"]).all())

    def _episode(self, record: Record) -> Episode:
        number, length = record.get("episode_index", int), record.get("length", int)
        if self.version == "3.0":

            def place(prefix: str) -> dict[str, int]:
                return {key: record.get(f"{prefix}/{key}", int) for key in ("chunk_index", "file_index")}

            def video(key: str) -> tuple[Path, float, float]:
                start, stop = (record.get(f"videos/{key}/{end}_timestamp", float) for end in ("from", "to"))
                return self._file("video_path", video_key=key, **place(f"videos/{key}")), start, stop

            data, videos = self._file("data_path", **place("data")), {key: video(key) for key in self.video_keys}
        else:
            if (size := self._info.get("chunks_size", int)) < 1:
                raise self._info.error("chunks_size", "must be at least 1")
            where = {"episode_chunk": number // size, "chunk_index": number // size, "episode_index": number}
            data = self._file("data_path", **where)
            videos = {key: (self._file("video_path", video_key=key, **where), 0.0, math.inf) for key in self.video_keys}
        is_own = ("data/", "videos/", "meta/")
        labels = {
            key: value
            for key, value in record.values.items()
            if key not in _STANDARD_EPISODE_KEYS and not key.startswith(is_own)
        }
        tasks = record.values.get("tasks") or []
        return Episode(number, length, data, videos, labels, tasks if isinstance(tasks, list) else [tasks])

    def _file(self, key: str, **place: Any) -> Path:
        try:
            relative = self._info.get(key, str).format(**place)
        except (KeyError, IndexError, ValueError, AttributeError) as error:
            raise self._info.error(
                key, f"cannot be filled in ({error}); version {self.version} gives {', '.join(place)}"
            ) from None
        return self.path(relative)


def _feature(record: Record) -> dict[str, Any]:
    record.get("dtype", str)
    shape = record.get("shape", list)
    if not all(isinstance(size, int | float) and size % 1 == 0 and size >= 0 for size in shape):
        raise record.error("shape", f"must be a list of whole numbers, but is {shape}")
    return record.values | {"shape": [int(size) for size in shape]}


def _rows(path: Path) -> Iterator[Record]:
    with reading(f"dataset's {path.name}"), _arrow.open_parquet(existing(path)) as file:
        keys = [key for key in file.schema_arrow.names if not key.startswith("stats/")]
        rows = (row for batch in file.iter_batches(1024, columns=keys, use_threads=False) for row in batch.to_pylist())
        yield from (Record(row, f"{path}, row {number}") for number, row in enumerate(rows))


class Rows:
    """Reads the episodes' rows, and goes on in a file where the last episode ended."""

    def __init__(self, frame_bytes: int, job: Job) -> None:
        self._frame_bytes, self._job = frame_bytes, job
        self._path: Path | None = None
        self._file: Any = None
        self._batches: Iterator[Any] = iter(())
        self._rest: Any = None
        self._unread: collections.Counter[Path] = collections.Counter()

    def of(self, episode: Episode) -> Iterator[Any]:
        """Yields the episode's rows, which are the first unbroken run of rows with its number."""
        if episode.data != self._path:
            self._open(episode.data)
        has_begun = False
        for is_again in (False, True):
            while (batch := self._rest if self._rest else next(self._batches, None)) is not None:
                is_own = np.ones(len(batch), bool)
                if "episode_index" in batch.schema.names:
                    is_own = np.ravel(_arrow.dense(batch["episode_index"])) == episode.number  # type: ignore[arg-type]
                start = 0 if has_begun else int(np.argmax(np.append(is_own, True)))
                stop = start + int(np.argmin(np.append(is_own[start:], False)))
                self._rest = batch.slice(stop)
                if stop > start:
                    has_begun = True
                    self._unread[episode.data] -= stop - start
                    yield batch.slice(start, stop - start)
                if self._rest:
                    return
            if has_begun or is_again:
                return
            self._open(episode.data)  # This episode's rows may lie before those of the previous episode.

    def add_notes(self) -> None:
        if count := sum(self._unread.values()):
            self._job.note(f"left out {count:,} rows of its tables that belong to no listed episode")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _open(self, path: Path) -> None:
        self.close()
        self._path, self._file = path, _arrow.open_parquet(existing(path))
        self._unread.setdefault(path, self._file.metadata.num_rows)
        size = max(1, 4 * BLOCK_BYTES // (self._frame_bytes + _arrow.row_bytes(self._file)))
        size = min(size, _MAX_ROWS)  # A repeated text takes no room in the file, but does in memory.
        self._batches, self._rest = self._file.iter_batches(size, use_threads=False), None
