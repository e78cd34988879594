"""Reads LeRobot's datasets, versions 2 and 3. Every frame becomes a step, and a last frame is its own successor."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _arrow, _depth, _layouts
from replaydb.convert import _names as names
from replaydb.convert._image_files import decode
from replaydb.convert._job import Block, Job, each_read, existing, reading
from replaydb.convert._metadata import as_json
from replaydb.convert._names import ACTION, DONE, END_FLAGS, FLAGS, OBS, REWARD, TERMINATED, TRUNCATED, Arrays, Name
from replaydb.convert._readers.lerobot_cameras import Camera
from replaydb.convert._readers.lerobot_files import Dataset, Episode, Rows
from replaydb.errors import CorruptError, SchemaError

PICTURES = ("video", "image")

_INDEX_KEYS = ("index", "frame_index", "task_index")  # A store needs no fields for these indices.
_KIND = "LeRobot dataset"


def recognises(folder: Path) -> bool:
    return (folder / "meta/info.json").is_file()


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    # All datasets are opened first, so that those which cannot be joined are refused at once.
    datasets = [_opened(root, job) for root in paths]
    frames = sum(dataset.frames for dataset, _ in datasets)
    for dataset, fields in datasets:
        job.origin = str(dataset.root)
        job.found_layout(f"LeRobot {dataset.version}")
        for name in dataset.unread_files():
            is_derived = name.startswith("meta/") and "stats" in name
            job.leave_out(
                [(name,)],
                "an export computes statistics anew" if is_derived else "no listed episode has its frames there",
            )
        job.leave_out([(key,) for key in _INDEX_KEYS[:2] if key in dataset.features], "it only numbers the frames")
        with contextlib.closing(_Reader(dataset, fields, job)) as reader:
            for episode in each_read(dataset.episodes(), _KIND):
                job.origin = f"{dataset.root}, episode {episode.number}"
                steps = _layouts.with_successors(each_read(reader.rows(episode), _KIND), job, keeps_all=True)
                yield from _layouts.with_constants(steps, job.naming.edit(names.flatten(episode.labels)), job)
                job.progress.advance(job.progress.total * episode.length / max(frames, 1))
            reader.add_notes()


def _opened(root: Path, job: Job) -> tuple[Dataset, dict[Name, str]]:
    """Opens a dataset. It also returns LeRobot's key for each field of the store."""
    job.origin = str(root)
    with reading(_KIND):
        dataset = Dataset(root)
    found = _field_names(dataset.features)
    job.naming.accept_aliases({key: name for name, key in found.items()})
    fields = job.naming.edit(found)
    for name in fields:
        is_flag = any(names.means(name[0], flag) for flag in FLAGS)
        if is_flag or (name[0].startswith("next_") and names.as_data(name, set(fields) - {name}) != name):
            raise SchemaError(f"the dataset gives the end flags and successors, so no field may be renamed {name[0]!r}")
    job.metadata.add(job.origin, _description(dataset, fields, found))
    return dataset, fields


def _field_names(features: dict[str, Any]) -> dict[Name, str]:
    """Maps a store's name to LeRobot's. Names nest at their dots, unless a feature's name begins with another's."""
    wanted: dict[str, Name] = {}
    for key in (key for key in (*features, *["task"] * ("task_index" in features)) if key not in _INDEX_KEYS):
        head, _, rest = key.partition(".")
        is_seen = key == "state" or features.get(key, {}).get("dtype") in PICTURES
        if key in ("reward", "rewards") and "next.reward" in features:
            wanted[key] = names.as_data((key,), [])
        elif key == "next.reward" or (key == "actions" and "action" not in features):
            wanted[key] = REWARD if rest else ACTION
        elif head == "next" and rest:
            wanted[key] = (f"next_{rest}",)
        else:
            root, path = (OBS, rest) if head == "observation" and rest else (OBS, key) if is_seen else ((), key)
            is_clear = not any(key.startswith(f"{other}.") for other in features)
            wanted[key] = (*root, *(path.split(".") if is_clear else [path]))
    found: dict[Name, str] = {}
    for key, name in wanted.items():
        # A flag would end an episode that the dataset goes on with, and a successor would cut it.
        is_flag = any(names.means(name[0], flag) for flag in FLAGS)
        others = [other for other in wanted.values() if other[0] != name[0]]
        name = names.as_data(name, others) if is_flag or name[0].startswith("next_") else name
        found[name if name not in found else names.as_data((key,), [*found, *wanted.values()])] = key
    return found


def feature_key(name: Name, is_picture: bool) -> str:
    """LeRobot's name for a field."""
    if name == REWARD:
        return "next.reward"
    if not names.under(name, OBS):
        return ".".join(name).replace("next_", "next.", name[0].startswith("next_"))
    path = ".".join(name[1:]).removeprefix("observation.") or ("image" if is_picture else "state")
    return f"observation.{'images.' if is_picture and not path.startswith('image') else ''}{path}"


def _description(dataset: Dataset, fields: dict[Name, str], unedited: dict[Name, str]) -> Arrays:
    """What an export needs to give the dataset back, with the user's new names."""
    described: Arrays = {("fps",): dataset.fps}
    stored = {key: names.dotted(name) for name, key in fields.items()}
    renamed = {key: name for name, key in fields.items() if unedited.get(name) != key}
    for key, feature in dataset.features.items():
        if key not in stored and key not in _INDEX_KEYS:
            continue
        exported = feature_key(renamed[key], feature["dtype"] in PICTURES) if key in renamed else key
        entries: dict[str, Any] = {**feature, "field": stored.get(key)}
        if key in stored and feature["dtype"] not in PICTURES and feature.get("names") is not None:
            described["names", stored[key]] = entries.pop("names")
        if key in stored and _depth.is_marked(feature):
            described["units", stored[key]] = (
                "mm" if feature["dtype"] == "video" else (entries.get("info") or {}).get("depth_unit")
            )
        described |= {("lerobot", "features", exported, entry): value for entry, value in entries.items()}
    others = dict(dataset.others, tasks=[dataset.tasks[index] for index in sorted(dataset.tasks)])
    described["robot_type",] = others.pop("robot_type", None)
    described |= {("lerobot", key): value for key, value in others.items()}
    return {name: as_json(value) for name, value in described.items() if value is not None}


class _Reader:
    def __init__(self, dataset: Dataset, fields: dict[Name, str], job: Job) -> None:
        self._dataset, self._fields, self._job = dataset, fields, job
        features = dataset.features
        self._cameras = {key: Camera(key, dataset, job) for key in dataset.video_keys if key in fields.values()}
        pictures = [features[key] for key in fields.values() if features.get(key, {}).get("dtype") in PICTURES]
        self._rows = Rows(sum(4 * math.prod(feature["shape"]) for feature in pictures), job)
        # RLDS's `is_last` is true at every end, and so says nothing of its kind.
        keys = [key for key in features if "last" not in key and features[key]["dtype"] != "string"]
        self._flags = {
            flag: [key for key in keys if names.means(key.removeprefix("next."), flag)] for flag in END_FLAGS
        }

    def rows(self, episode: Episode) -> Iterator[Arrays]:
        count, texts = 0, set()
        for table in self._rows.of(episode) if episode.length else ():
            if count + len(table) <= episode.length:
                block = self._block(table, episode, count)
                texts |= set(self._tasks(table)) if "task_index" in table.schema.names else set()
                yield block
            count += len(table)
        if count != episode.length:
            raise CorruptError(f"the metadata promise {episode.length} frames, but {episode.data} has {count}")
        if not count:
            self._job.note("left out the episodes that have no frames")
        elif any(task not in texts for task in as_json(episode.tasks) if isinstance(task, str)):
            self._job.note("left out the tasks that the list of episodes gives an episode, but none of its frames")

    def add_notes(self) -> None:
        self._rows.add_notes()

    def close(self) -> None:
        self._rows.close()
        for camera in self._cameras.values():
            camera.close()

    def _block(self, table: Any, episode: Episode, first_row: int) -> Arrays:
        columns, features, rows = table.schema.names, self._dataset.features, first_row + np.arange(len(table))
        unlisted = [(key,) for key in columns if key not in features]
        self._job.leave_out(unlisted, "meta/info.json does not list it among the features")
        self._job.leave_out(
            [(key,) for key in columns if key in self._dataset.video_keys], "that column only points into its video"
        )
        if "frame_index" in columns and not np.array_equal(np.ravel(self._dense(table, "frame_index")), rows):
            raise CorruptError(f"its frames from {first_row} on are not numbered in order")
        times = np.ravel(self._dense(table, "timestamp")) if "timestamp" in columns else rows / self._dataset.fps
        block: Arrays = {}
        for name, key in self._fields.items():
            if key in self._cameras:
                block[name] = self._cameras[key].frames(episode, first_row, times.astype(np.float64))
            elif key not in features:
                block[name] = self._tasks(table)
            elif key in columns:
                block[name] = self._values(table, key)
            else:
                self._job.note(f"{key!r} is a feature, but some or all of the tables lack it")
        is_last = rows == episode.length - 1
        terminated = is_last & bool(is_last[-1] and self._has_terminated(table.slice(len(table) - 1)))
        return block | {TERMINATED: terminated, TRUNCATED: is_last & ~terminated}

    def _has_terminated(self, last_row: Any) -> bool:
        """`next.done` may be true before the last frame too, as in PushT, so only the last frame's flag counts."""
        found = {
            flag: [self._dense(last_row, key).any() for key in keys if key in last_row.schema.names]
            for flag, keys in self._flags.items()
        }
        if found[TERMINATED]:
            return any(found[TERMINATED])
        if any(found[TRUNCATED]):
            return False
        self._job.has_used_ends = True
        if not self._job.ends and not any(found.values()):
            self._job.note("it does not say how its episodes ended, so they count as truncated; --ends says otherwise")
        return self._job.ends == "terminated" if self._job.ends else any(found[DONE])

    def _tasks(self, table: Any) -> NDArray[Any]:
        numbers, places = np.unique(self._dense(table, "task_index"), return_inverse=True)
        if unknown := [number for number in numbers.tolist() if number not in self._dataset.tasks]:
            raise CorruptError(
                f"a frame has the task_index {unknown[0]}, but {self._dataset.tasks_file} has no such task"
            )
        return np.array([self._dataset.tasks[number] for number in numbers.tolist()], object)[places.reshape(-1)]

    def _dense(self, table: Any, key: str) -> NDArray[Any]:
        values = _arrow.dense(table[key])
        if values is None or values.dtype.kind not in "biuf":
            raise SchemaError(f"{key!r} is not numbers of one shape in every frame; --drop leaves it out")
        return values

    def _values(self, table: Any, key: str) -> NDArray[Any]:
        feature = self._dataset.features[key]
        if feature["dtype"] == "image":
            pictures = np.stack([self._picture(item, key) for item in table[key].to_pylist()])
            return pictures[..., None] if pictures.ndim == 3 and _depth.is_marked(feature) else pictures
        if feature["dtype"] not in np.sctypeDict or np.dtype(feature["dtype"]).kind not in "biuf":
            return np.array([self._text(item, key, feature) for item in table[key].to_pylist()], object)
        values = self._dense(table, key)
        shape = () if feature["shape"] == [1] else tuple(feature["shape"])  # as in LeRobot's loader
        if values.size == len(values) * math.prod(shape):
            values = values.reshape(len(values), *shape)
        else:
            self._job.note(f"{key!r} is listed with the shape {feature['shape']}, but has {list(values.shape[1:])}")
        with np.errstate(all="ignore"):
            listed = values.astype(feature["dtype"], copy=False)
        if listed is values or np.array_equal(listed, values, equal_nan=True):
            return listed
        if listed.dtype.kind == "f" and (np.isfinite(listed) == np.isfinite(values)).all():
            self._job.note(f"{key!r} is rounded from {values.dtype} to {listed.dtype}, as which it is listed")
            return listed
        self._job.note(f"{key!r} is listed as {listed.dtype}, but has values that need {values.dtype}")
        return values

    def _picture(self, item: Any, key: str) -> NDArray[Any]:
        if isinstance(item, dict):
            item = item["bytes"] or existing(self._dataset.path(item["path"]), f", or pass --drop {key}")
        if not isinstance(item, bytes | Path):
            raise SchemaError(f"a frame has no picture in {key!r}; --drop leaves it out")
        return decode(item)

    def _text(self, item: Any, key: str, feature: dict[str, Any]) -> str | None:
        if feature["dtype"] == "string" and isinstance(item, list) and len(item) == 1:
            (item,) = item
        if item is None or isinstance(item, str):
            return item
        self._job.note(f"{key!r} became text, in JSON")
        return json.dumps(as_json(item), ensure_ascii=False)
