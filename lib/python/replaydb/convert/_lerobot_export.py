"""Writes a store's episodes as a LeRobot dataset of version 3.0."""

from __future__ import annotations

import contextlib
import json
import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _arrow
from replaydb.convert import _lerobot_meta as meta
from replaydb.convert._job import Job, import_optional, staged
from replaydb.convert._lerobot_features import TASK, TIME_TOLERANCE, Feature, Features
from replaydb.convert._lerobot_stats import Stats
from replaydb.convert._names import listing, show
from replaydb.convert._selection import Rows, Selection, end_flags
from replaydb.convert._video_writer import VideoWriter, frame_rate
from replaydb.errors import SchemaError

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_FILES_IN_CHUNK = 1000
_FILE_MEGABYTES = 100
_FILE_SECONDS = 500  # LeRobot finds frames by times in float32
_HELD_STATS = 20_000  # At most about this many entries of statistics wait to be written.


def run(
    selection: Selection, folder: Path, job: Job, *, fps: float | None, task: str | None, lossless: bool
) -> dict[str, Any]:
    with staged(folder) as root:
        rate = frame_rate(selection.store, selection.episodes(), fps, job)
        features = Features(selection, rate, job, lossless=lossless)
        if lossy := [each.source for each in features.by_key.values() if each.picture and each.picture.is_lossy]:
            job.note(f"{listing(lossy)} became video, with loss; --lossless keeps every pixel")
        _check_task(selection, features, task, job)
        if any(feature.dtype == "video" for feature in features.by_key.values()):
            _check_length(selection.longest, rate)
        sources = [*(feature.source for feature in features.by_key.values()), *features.flags]
        sources += [features.stored[TASK]] if task is None else []
        with contextlib.closing(_Writer(root, features, rate, task, selection.longest)) as writer:
            for rows in (episode for block in selection.blocks(sources) for episode in block.by_episode()):
                writer.add(rows)
                job.progress.advance(len(rows))
            writer.finish()
    return selection.result("lerobot", folder.name, folder, job)


def _check_task(selection: Selection, features: Features, task: str | None, job: Job) -> None:
    source = features.stored.get(TASK)
    if task is not None:
        job.leave_out([source] if source else [], "--task takes its place")
    elif source is None or selection.fields[source].dtype.kind != "U" or selection.lacking([source]):
        raise SchemaError("LeRobot needs a task's text for each frame: pass --task TEXT, or --rename a text to task")


def _check_length(frames: int, fps: Fraction) -> None:
    times = np.arange(frames) / float(fps)
    if (is_off := np.abs(np.float32(times) - times) > 0.9 * TIME_TOLERANCE).any():
        raise SchemaError(
            f"an episode has {frames:,} frames, but past frame {np.argmax(is_off):,} LeRobot's timestamps are too "
            "coarse to find a frame in a video; pass --lossless, which writes no videos"
        )


class _Writer:
    """Writes the dataset's files. The table and the videos begin a new file together, between two episodes."""

    def __init__(self, root: Path, features: Features, fps: Fraction, task: str | None, longest: int) -> None:
        # A long episode must start at time 0.
        self._file_seconds = _FILE_SECONDS if longest / fps <= _FILE_SECONDS else 0
        self._root, self._features, self._fps, self._task, self._arrow = (
            root,
            features,
            fps,
            task,
            import_optional("pyarrow"),
        )
        self._frames = self._episode_count = self._frames_before_file = 0
        self._episodes: list[dict[str, Any]] = []  # These episodes are not written yet.
        self._tasks = features.numbered_tasks() if task is None else {}
        self._files, self._file_number = contextlib.ExitStack(), -1
        self._tables: dict[Path, Any] = {}
        self._video_writers: dict[str, VideoWriter] = {}
        self._paths: list[Path] = []
        self._dataset_stats: dict[str, Stats] = {}
        self._episode_stats: dict[str, Stats] = {}

    def add(self, rows: Rows) -> None:
        """Writes rows, which must all belong to one episode."""
        if rows.frames[0] == 0:
            self._begin_episode()
        columns = {}
        for key, feature in self._features.by_key.items():
            values = (rows.present if feature.is_presence else rows.values)[feature.source]
            if (picture := feature.picture) is None:
                columns[key] = _column(key, feature, values)
                if values.dtype != object:
                    _count(self._episode_stats, key, Stats(values))
                continue
            pixels = np.stack([picture.pixels(step) for step in values])
            _count(self._episode_stats, key, Stats(pixels, is_picture=True))
            if key not in self._video_writers:
                columns[key] = _arrow.picture_files(pixels)
                continue
            for frame in (
                pixels if picture.depth_codes is None else picture.depth_codes[pixels[..., 0]].astype(np.uint16)
            ):
                self._video_writers[key].add(frame)
        tasks = (
            [self._task] * len(rows) if self._task is not None else rows.values[self._features.stored[TASK]].tolist()
        )
        generated = {
            "next.done": end_flags(rows, self._features.stored)[0],
            "timestamp": rows.frames / float(self._fps),
            "frame_index": rows.frames,
            "episode_index": np.full(len(rows), self._episode_count - 1),
            "index": self._frames + np.arange(len(rows)),
            "task_index": [self._tasks.setdefault(task, len(self._tasks)) for task in tasks],
        }
        columns |= {key: np.asarray(generated[key], dtype) for key, dtype in self._features.generated.items()}
        for key in self._features.generated:
            _count(self._episode_stats, key, Stats(columns[key]))
        self._append(self._paths[0], self._arrow.table(columns))
        self._frames += len(rows)
        episode = self._episodes[-1]
        episode |= {"tasks": list(dict.fromkeys([*episode["tasks"], *tasks])), "length": int(rows.frames[-1]) + 1}
        episode |= {"dataset_to_index": self._frames} | self._times("to")

    def finish(self) -> None:
        self._end_episode()
        self._write_episodes()
        meta.write_json(self._root / "meta/stats.json", self._results(self._dataset_stats))
        meta.write_tasks(self._root, list(self._tasks))
        for key, writer in self._video_writers.items():
            self._describe_video(self._features.by_key[key], writer)
        meta.write_info(
            self._root,
            self._features,
            self._fps,
            episodes=self._episode_count,
            frames=self._frames,
            total_tasks=len(self._tasks),
            chunks_size=_FILES_IN_CHUNK,
            data_files_size_in_mb=_FILE_MEGABYTES,
            video_files_size_in_mb=_FILE_MEGABYTES,
            data_path=_DATA_PATH,
            video_path=_VIDEO_PATH if self._video_writers else None,
        )

    def close(self) -> None:
        with self._files:
            for table in self._tables.values():
                table.close()

    def _results(self, stats: dict[str, Stats]) -> dict[str, dict[str, Any]]:
        """Finishes the statistics, with 8-bit pictures scaled to the range from 0 to 1, as LeRobot expects."""
        scaled = [key for key, feature in self._features.by_key.items() if feature.picture and feature.picture.white]
        return {key: entry.result(255 if key in scaled else 1) for key, entry in stats.items()}

    def _end_episode(self) -> None:
        """LeRobot's tools need each episode's statistics to record on, to delete episodes or to merge."""
        for key, found in self._results(self._episode_stats).items():
            self._episodes[-1] |= {f"stats/{key}/{kind}": values for kind, values in found.items()}
            _count(self._dataset_stats, key, self._episode_stats.pop(key))

    def _begin_episode(self) -> None:
        self._end_episode()
        seconds = (self._frames - self._frames_before_file) / self._fps
        largest = max((path.stat().st_size for path in self._paths if path.exists()), default=math.inf)
        if seconds > self._file_seconds or largest > _FILE_MEGABYTES << 20:
            self._begin_files()
        entries = sum(feature.shape[-1] for feature in self._features.by_key.values()) + 10 * len(
            self._features.generated
        )
        if len(self._episodes) * entries >= _HELD_STATS:
            self._write_episodes()
        chunk, file = divmod(self._file_number, _FILES_IN_CHUNK)
        row = {"episode_index": self._episode_count, "tasks": [], "dataset_from_index": self._frames}
        for prefix in ("data", *(f"videos/{key}" for key in self._video_writers)):
            row |= {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}
        row |= self._times("from") | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        self._episodes.append(row)
        self._episode_count += 1

    def _write_episodes(self) -> None:
        self._append(self._root / meta.EPISODES_PATH, self._arrow.Table.from_pylist(self._episodes))
        self._episodes = []

    def _append(self, path: Path, table: Any) -> None:
        if path not in self._tables:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._tables[path] = import_optional("pyarrow.parquet").ParquetWriter(path, table.schema)
        self._tables[path].write_table(table)

    def _begin_files(self) -> None:
        self._files.close()
        for path in self._paths[:1]:
            self._tables.pop(path).close()
        self._file_number, self._frames_before_file = self._file_number + 1, self._frames
        place = dict(zip(("chunk_index", "file_index"), divmod(self._file_number, _FILES_IN_CHUNK), strict=True))
        keys = [key for key, feature in self._features.by_key.items() if feature.dtype == "video"]
        videos = {key: self._root / _VIDEO_PATH.format(video_key=key, **place) for key in keys}
        self._paths = [self._root / _DATA_PATH.format(**place), *videos.values()]
        for key, path in videos.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            # A key frame every two frames keeps LeRobot's random reads short. LeRobot merges only datasets of one
            # codec.
            writer = VideoWriter(path, self._fps, prefers_av1=self._features.by_key[key].was_av1, g="2", bf="0")
            self._video_writers[key] = self._files.enter_context(writer)

    def _times(self, end: str) -> dict[str, float]:
        return {
            f"videos/{key}/{end}_timestamp": float(writer.frames / self._fps)
            for key, writer in self._video_writers.items()
        }

    def _describe_video(self, feature: Feature, writer: VideoWriter) -> None:
        assert feature.picture is not None
        video: dict[str, Any] = dict(zip(("height", "width", "channels"), feature.picture.shape, strict=True))
        video |= {"fps": meta.rate(self._fps), **writer.format}
        info = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False, "is_depth_map": False}
        feature.described["info"] = info | feature.described.get("info", {})


def _count(stats: dict[str, Stats], key: str, more: Stats) -> None:
    stats[key] = stats[key].merge(more) if key in stats else more


def _column(key: str, feature: Feature, values: Any) -> Any:
    if feature.dtype != "language":
        return _arrow.nested_lists(values.reshape(len(values)) if feature.shape == (1,) else values)
    arrow = import_optional("pyarrow")
    members = dict.fromkeys(("role", "content", "style"), arrow.string())
    members |= {"timestamp": arrow.float32()} if key == "language_persistent" else {}
    members |= {"camera": arrow.string(), "tool_calls": arrow.list_(arrow.string())}
    try:
        return arrow.array([json.loads(text or "[]") for text in values], arrow.list_(arrow.struct(members)))
    except (ValueError, TypeError) as error:
        raise SchemaError(
            f"cannot export {show(feature.source)!r}: LeRobot takes it for a list of annotations, but it is not such "
            f"JSON ({error}); use --drop or --rename"
        ) from None
