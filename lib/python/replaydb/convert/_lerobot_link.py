"""Writes a LeRobot dataset that has only its `meta` folder, and whose frames stay in a store.

Beside LeRobot's own files, `LINK_PATH` says where the store is and which field each feature comes from, and
`FRAMES_PATH` has a row for each frame. `replaydb.lerobot.reader` reads both.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _lerobot_meta as meta
from replaydb.convert import _names as names
from replaydb.convert._job import BLOCK_BYTES, Job, import_optional
from replaydb.convert._lerobot_features import TASK, Feature, Features
from replaydb.convert._lerobot_stats import QUANTILES, Stats, as_listed
from replaydb.convert._names import OBS
from replaydb.convert._readers.lerobot import feature_key
from replaydb.convert._selection import Selection, end_flags
from replaydb.convert._video_writer import frame_rate

STORAGE_FORMAT = "replaydb"
LINK_PATH, FRAMES_PATH = "meta/replaydb.json", "meta/replaydb_frames.bin"
FRAME = np.dtype([("id", "<i8"), ("task_index", "<i4"), ("next.done", "?")])

_PICTURES_IN_STATS = 1000
_FRAMES_AT_ONCE = 65536


def write(
    selection: Selection, root: Path, job: Job, *, fps: float | None, task: str | None, resize: tuple[int, int] | None
) -> None:
    store = selection.store
    rate = frame_rate(store, selection.episodes(), fps, job)
    features = Features(selection, rate, job, lossless=False, writes_pictures=False)
    features.keep_recorded_timestamps()
    _name_for_policies(features, job)
    pictures = {key: feature for key, feature in features.by_key.items() if feature.picture}
    if resize is not None:
        features.by_key |= {key: _resized(feature, resize) for key, feature in pictures.items()}
    sizes = {names.dotted(feature.source): resize for feature in pictures.values() if resize is not None}

    (root / meta.EPISODES_PATH).parent.mkdir(parents=True)
    tasks = features.numbered_tasks() if task is None else {}
    starts = _write_frames(root, selection, features, task, tasks, job)
    frames = map_frames(root)
    _write_episodes(root, frames, starts, list(tasks))
    meta.write_tasks(root, list(tasks))
    meta.write_json(root / "meta/stats.json", _stats(selection, features, frames, starts, rate, sizes))
    counts = {"episodes": len(starts) - 1, "frames": len(frames), "total_tasks": len(tasks)}
    meta.write_info(root, features, rate, **counts, storage_format=STORAGE_FORMAT)
    link = {
        "path": os.fspath(store.path),
        "store_id": store._core.store_id(),
        "options": {name: store._settings[name] for name in ("checkpoint", "memory", "threads")},
        "resize": sizes,
        "features": {key: _link(feature) for key, feature in features.by_key.items()},
    }
    meta.write_json(root / LINK_PATH, link)


def map_frames(root: Path) -> NDArray[Any]:
    return np.asarray(np.memmap(root / FRAMES_PATH, FRAME, "r"))


def generated(
    frames: NDArray[Any], starts: NDArray[np.int64], fps: float, index: NDArray[np.int64]
) -> dict[str, NDArray[Any]]:
    """The features that LeRobot counts itself, for the frames at `index`. `starts` has each episode's first frame."""
    episode, rows = np.searchsorted(starts, index, side="right") - 1, frames[index]
    frame = index - starts[episode]
    return {
        "next.done": rows["next.done"],
        "timestamp": (frame / fps).astype(np.float32),
        "frame_index": frame,
        "episode_index": episode,
        "index": index,
        "task_index": rows["task_index"].astype(np.int64),
    }


def _name_for_policies(features: Features, job: Job) -> None:
    """LeRobot's policies know their inputs by name, and crash on a camera that is not an observation."""
    for key, feature in list(features.by_key.items()):
        wanted = feature_key((*OBS, *feature.source), feature.picture is not None)
        is_input = (feature.picture or key == "state") and not key.startswith("observation.")
        if is_input and wanted not in features.by_key and key not in features.recorded_features:
            features.by_key = {wanted if each == key else each: value for each, value in features.by_key.items()}
    vectors = [feature.source for feature in features.by_key.values() if len(feature.shape) == 1]
    for key, name in {"observation.state": "obs/state", "action": "action"}.items():
        if key not in features.by_key:
            job.note(f"most policies need {key}; --rename FIELD={name} makes it of one of {names.listing(vectors)}")


def _resized(feature: Feature, size: tuple[int, int]) -> Feature:
    assert feature.picture is not None
    channels = feature.picture.shape[2]
    shape = (*size, channels) if feature.shape == feature.picture.shape else (channels, *size)
    return dataclasses.replace(feature, shape=shape)


def _link(feature: Feature) -> dict[str, Any]:
    link: dict[str, Any] = {"field": feature.source, "is_presence": feature.is_presence}
    if (picture := feature.picture) is not None:
        link |= {"channels": [picture.channels.start, picture.channels.stop], "white": picture.white}
        link["channels_first"] = picture.channels_first
    return link


def _write_frames(
    root: Path, selection: Selection, features: Features, task: str | None, tasks: dict[str, int], job: Job
) -> NDArray[np.int64]:
    """Returns each episode's first frame, followed by the number of frames. New tasks are added to `tasks`."""
    source = features.stored.get(TASK)
    has_texts = task is None and source is not None and selection.fields[source].dtype.kind == "U"
    if task is None and not has_texts:
        job.note("the store has no text named task, so the task is empty; --task gives one")
    starts, count = [], 0
    with (root / FRAMES_PATH).open("wb") as file:
        for rows in selection.blocks([*features.flags, *([source] if has_texts and source else [])]):
            texts = rows.values[source].tolist() if has_texts and source else [task or ""]
            block = np.empty(len(rows), FRAME)
            block["id"], block["next.done"] = rows.ids, end_flags(rows, features.stored)[0]
            block["task_index"] = [tasks.setdefault(text, len(tasks)) for text in texts]
            file.write(block.tobytes())
            starts += (count + np.flatnonzero(rows.frames == 0)).tolist()
            count += len(rows)
    return np.array([*starts, count])


def _write_episodes(root: Path, frames: NDArray[Any], starts: NDArray[np.int64], tasks: list[str]) -> None:
    numbers = (dict.fromkeys(part.tolist()) for part in np.split(frames["task_index"], starts[1:-1]))
    table = {
        "episode_index": np.arange(len(starts) - 1),
        "tasks": [[tasks[number] for number in of_episode] for of_episode in numbers],
        "length": np.diff(starts),
        "dataset_from_index": starts[:-1],
        "dataset_to_index": starts[1:],
    }
    import_optional("pyarrow.parquet").write_table(import_optional("pyarrow").table(table), root / meta.EPISODES_PATH)


def _stats(
    selection: Selection,
    features: Features,
    frames: NDArray[Any],
    starts: NDArray[np.int64],
    fps: Fraction,
    sizes: dict[str, Any],
) -> dict[str, Any]:
    stats = {}
    # As in LeRobot, a sample of the pictures stands for all, and an array's other axes are pooled with the steps.
    sample = frames["id"][np.unique(np.linspace(0, len(frames) - 1, _PICTURES_IN_STATS).astype(np.int64))]
    for key, feature in features.by_key.items():
        if feature.picture:
            stats[key] = _picture_stats(selection, feature, sample, sizes)
        elif feature.is_presence or len(feature.shape) > 1:
            blocks = selection.blocks([feature.source])
            values = ((rows.present if feature.is_presence else rows.values)[feature.source] for rows in blocks)
            stats[key] = _merged(map(Stats, values)).result(1)
        elif feature.dtype not in ("string", "language"):
            (found,) = selection.source.field_stats(
                names.dotted(feature.source), quantiles=np.divide(QUANTILES, 100)
            ).values()
            kinds = [*(found[kind] for kind in ("min", "max", "mean", "std")), *found["quantiles"]]
            stats[key] = as_listed(np.reshape(kinds, (len(kinds), -1)), found["count"])
    for key in features.generated:
        indices = (
            np.arange(at, min(at + _FRAMES_AT_ONCE, len(frames))) for at in range(0, len(frames), _FRAMES_AT_ONCE)
        )
        stats[key] = _merged(Stats(generated(frames, starts, float(fps), index)[key]) for index in indices).result(1)
    return stats


def _picture_stats(selection: Selection, feature: Feature, ids: NDArray[np.int64], sizes: dict[str, Any]) -> Any:
    assert feature.picture is not None
    most, field = BLOCK_BYTES // selection.example[feature.source].nbytes + 1, names.dotted(feature.source)
    batches = (selection.store.get(ids[at : at + most], fields=field, resize=sizes) for at in range(0, len(ids), most))
    pixels = (feature.picture.frames(names.flatten(batch)[feature.source]) for batch in batches)
    return _merged(Stats(each, is_picture=True) for each in pixels).result(feature.picture.white or 1)


def _merged(parts: Iterable[Stats]) -> Stats:
    return functools.reduce(Stats.merge, parts)
