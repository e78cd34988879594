"""Writes a store's episodes as a LeRobot dataset of version 3.0."""

from __future__ import annotations

import contextlib
import io
import json
import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb.convert import _lerobot_features
from replaydb.convert import _names as names
from replaydb.convert._encoding import Movie, frame_rate
from replaydb.convert._job import BLOCK_BYTES, Job, load, staged
from replaydb.convert._lerobot_features import TASK, Feature
from replaydb.convert._names import DONE, TERMINATED, TRUNCATED, Arrays, Name
from replaydb.errors import EmptyError, SchemaError

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_FILES_IN_CHUNK = 1000
_FILE_MEGABYTES = 100
_FILE_SECONDS = 500  # LeRobot finds frames by times in float32, to 0.1 ms
_PLACES = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}


def run(
    store: replaydb.Store, folder: Path, job: Job, *, fps: float | None, task: str | None, lossless: bool
) -> dict[str, Any]:
    if not len(store):
        raise EmptyError(f"{store.path} has no steps to export")
    features, stored = _lerobot_features.choose(store, job, lossless=lossless)
    own = store.fields[names.dotted(stored[TASK])] if TASK in stored else None
    if task is None and (own is None or own.dtype.kind != "U" or own.optional):
        raise SchemaError("LeRobot needs a task's text for each frame: pass --task TEXT, or --rename a text to task")
    job.progress.total = total = len(store)
    with staged(folder) as root:
        with contextlib.closing(_Writer(root, features, frame_rate(store, fps))) as writer:
            for episode in store.episodes():
                _write_episode(store, episode.ids, writer, stored, task)
                job.progress.advance(len(episode))
                if writer.frames >= total:  # beside a running trainer, there is always another episode
                    break
            writer.write_metadata()
        _write_json(root / "meta/stats.json", _lerobot_features.stats(store, features))
    counts = {"steps": writer.frames, "episodes": len(writer.episodes)}
    return {"format": "lerobot", "dataset": folder.name, "path": str(folder), **counts, "notes": list(job.notes)}


def _write_episode(
    store: replaydb.Store, ids: NDArray[np.int64], writer: _Writer, stored: dict[Name, Name], task: str | None
) -> None:
    extras = [stored[name] for name in (TASK, TERMINATED, TRUNCATED, DONE) if name in stored]
    fields = [names.dotted(name) for name in (*(feature.source for feature in writer.features.values()), *extras)]
    size = max(1, 4 * BLOCK_BYTES // max(1, sum(4 * math.prod(feature.shape) for feature in writer.features.values())))
    writer.begin_episode()
    for start in range(0, len(ids), size):
        count = len(chosen := ids[start : start + size])
        leaves = names.flatten(store.get(chosen, fields=fields))
        flags = {
            name: leaves[stored[name]].reshape(count, -1).all(1)
            for name in (TERMINATED, TRUNCATED, DONE)
            if name in stored
        }
        no = np.zeros(count, bool)
        done = flags.get(TERMINATED, flags.get(DONE, no) & ~flags.get(TRUNCATED, no))
        writer.add(leaves, done, [task] * count if task is not None else leaves[stored[TASK]].tolist())
    writer.end_episode()


class _Writer:
    """The table and the videos begin a new file together, between two episodes."""

    def __init__(self, root: Path, features: dict[str, Feature], fps: Fraction) -> None:
        self.features, self.frames = features, 0
        self.episodes: list[dict[str, Any]] = []
        self._root, self._fps, self._arrow = root, fps, load("pyarrow")
        self._tasks: dict[str, int] = {}
        self._files, self._file_number, self._frames_before_file = contextlib.ExitStack(), -1, 0
        self._table: Any = None
        self._movies: dict[str, Movie] = {}
        self._paths: list[Path] = []

    def begin_episode(self) -> None:
        seconds = (self.frames - self._frames_before_file) / self._fps
        largest = max((path.stat().st_size for path in self._paths if path.exists()), default=math.inf)
        if seconds > _FILE_SECONDS or largest > _FILE_MEGABYTES << 20:
            self._begin_files()
        chunk, file = divmod(self._file_number, _FILES_IN_CHUNK)
        row = {"episode_index": len(self.episodes), "tasks": [], "dataset_from_index": self.frames}
        for prefix in ("data", *(f"videos/{key}" for key in self._movies)):
            row |= {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}
        self.episodes.append(
            row | self._times("from") | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        )

    def add(self, leaves: Arrays, done: NDArray[np.bool_], tasks: list[str]) -> None:
        episode, columns = self.episodes[-1], {"next.done": self._arrow.array(done)}
        for key, feature in self.features.items():
            if feature.dtype == "video":
                for values in leaves[feature.source]:
                    self._movies[key].add(feature.pixels(values))
            else:
                columns[key] = self._column(feature, leaves[feature.source])
        index = self.frames + np.arange(len(done))
        within = index - episode["dataset_from_index"]
        numbers = [self._tasks.setdefault(task, len(self._tasks)) for task in tasks]
        places = [within / float(self._fps), within, np.full(len(done), episode["episode_index"]), index, numbers]
        columns |= {key: np.asarray(values, _PLACES[key]) for key, values in zip(_PLACES, places, strict=True)}
        table = self._arrow.table(columns)
        if self._table is None:
            self._table = self._files.enter_context(load("pyarrow.parquet").ParquetWriter(self._paths[0], table.schema))
        self._table.write_table(table)
        episode["tasks"] = list(dict.fromkeys([*episode["tasks"], *tasks]))
        self.frames += len(done)

    def end_episode(self) -> None:
        episode = self.episodes[-1]
        episode |= {"dataset_to_index": self.frames, "length": self.frames - episode["dataset_from_index"]}
        episode |= self._times("to")

    def write_metadata(self) -> None:
        write_table = load("pyarrow.parquet").write_table
        (self._root / "meta/episodes/chunk-000").mkdir(parents=True)
        write_table(
            self._arrow.Table.from_pylist(self.episodes), self._root / "meta/episodes/chunk-000/file-000.parquet"
        )
        # LeRobot reads the tasks with pandas, and takes their texts from its index.
        column = {
            "name": "task",
            "field_name": "task",
            "pandas_type": "unicode",
            "numpy_type": "object",
            "metadata": None,
        }
        for_pandas = {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": [column]})}
        tasks = self._arrow.table(
            {"task_index": list(self._tasks.values()), "task": list(self._tasks)}, metadata=for_pandas
        )
        write_table(tasks, self._root / "meta/tasks.parquet")
        scalars = {
            key: {"dtype": dtype, "shape": [1], "names": None}
            for key, dtype in {"next.done": "bool", **_PLACES}.items()
        }
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": len(self.episodes),
            "total_frames": self.frames,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_IN_CHUNK,
            "data_files_size_in_mb": _FILE_MEGABYTES,
            "video_files_size_in_mb": _FILE_MEGABYTES,
            "fps": self._rate,
            "splits": {"train": f"0:{len(self.episodes)}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if self._movies else None,
            "features": scalars | {key: self._describe(key, feature) for key, feature in self.features.items()},
        }
        _write_json(self._root / "meta/info.json", info)

    def close(self) -> None:
        self._files.close()

    @property
    def _rate(self) -> float:
        return int(self._fps) if self._fps.denominator == 1 else float(self._fps)

    def _begin_files(self) -> None:
        self._files.close()
        self._file_number, self._frames_before_file, self._table = self._file_number + 1, self.frames, None
        place = dict(zip(("chunk_index", "file_index"), divmod(self._file_number, _FILES_IN_CHUNK), strict=True))
        keys = [key for key, feature in self.features.items() if feature.dtype == "video"]
        videos = {key: self._root / _VIDEO_PATH.format(video_key=key, **place) for key in keys}
        self._paths = [self._root / _DATA_PATH.format(**place), *videos.values()]
        for path in self._paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        # A key frame every two frames, as LeRobot has, keeps its random reads short.
        self._movies = {
            key: self._files.enter_context(Movie(path, self._fps, g="2", bf="0")) for key, path in videos.items()
        }

    def _times(self, end: str) -> dict[str, float]:
        return {f"videos/{key}/{end}_timestamp": float(movie.frames / self._fps) for key, movie in self._movies.items()}

    def _column(self, feature: Feature, values: NDArray[Any]) -> Any:
        if feature.dtype == "string":
            return self._arrow.array(values.tolist(), self._arrow.string())
        if feature.dtype == "image":
            kind = self._arrow.struct({"bytes": self._arrow.binary(), "path": self._arrow.string()})
            return self._arrow.array([{"bytes": _png(feature.pixels(frame))} for frame in values], kind)
        column = self._arrow.array(values.ravel())
        for size in () if feature.shape == (1,) else reversed(feature.shape):
            column = self._arrow.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
        return column

    def _describe(self, key: str, feature: Feature) -> dict[str, Any]:
        axes = ["height", "width", "channels"] if feature.is_picture else None
        described: dict[str, Any] = {"dtype": feature.dtype, "shape": list(feature.shape), "names": axes}
        if key in self._movies:
            video: dict[str, Any] = dict(zip(axes or (), feature.shape, strict=True)) | {
                "fps": self._rate,
                "is_depth_map": False,
            }
            video |= {"codec": "h264", "pix_fmt": self._movies[key].pixel_format}
            described["info"] = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False}
        return described


def _png(pixels: NDArray[np.uint8]) -> bytes:
    load("PIL.Image").fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=4))
