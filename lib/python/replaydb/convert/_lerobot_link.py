"""Writes a LeRobot dataset that has only its `meta` folder, and whose frames stay in a store.

Beside LeRobot's own files, `LINK_PATH` says where the store is and which field each feature comes from, and
`FRAMES_PATH` has a row for each frame. `replaydb.lerobot.reader` reads both.
"""

from __future__ import annotations

import dataclasses
import os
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
from replaydb.convert._selection import Selection, end_flags
from replaydb.convert._video_writer import frame_rate

STORAGE_FORMAT = "replaydb"
LINK_PATH, FRAMES_PATH = "meta/replaydb.json", "meta/replaydb_frames.npy"
FRAME = np.dtype([("id", "<i8"), ("task_index", "<i4"), ("next.done", "?")])

_SCANNED_BLOCKS = 16  # These show what kind of picture a field holds. The reader loses nothing if later ones differ.
_PICTURES_IN_STATS = 1000


def write(
    selection: Selection, root: Path, job: Job, *, fps: float | None, task: str | None, resize: tuple[int, int] | None
) -> None:
    store = selection.store
    rate = frame_rate(store, selection.episodes(), fps, job)
    features = Features(selection, rate, job, lossless=False, scanned_blocks=_SCANNED_BLOCKS)
    features.keep_recorded_timestamps()
    pictures = {key: feature for key, feature in features.by_key.items() if feature.picture}
    if resize is not None:
        features.by_key |= {key: _resized(feature, resize) for key, feature in pictures.items()}
    sizes = {names.dotted(feature.source): resize for feature in pictures.values() if resize is not None}

    (root / meta.EPISODES_PATH).parent.mkdir(parents=True)
    tasks = features.numbered_tasks() if task is None else {}
    frames, starts = _list_frames(selection, features, task, tasks, job)
    np.save(root / FRAMES_PATH, frames)
    _write_episodes(root, frames, starts, list(tasks))
    meta.write_tasks(root, list(tasks))
    meta.write_json(root / "meta/stats.json", _stats(selection, features, frames, starts, rate, sizes))
    counts = {"episodes": len(starts) - 1, "frames": len(frames), "total_tasks": len(tasks)}
    meta.write_info(root, features, rate, **counts, storage_format=STORAGE_FORMAT)
    link = {
        "path": os.fspath(store.path),
        "options": {name: store._settings[name] for name in ("checkpoint", "memory", "threads")},
        "resize": sizes,
        "features": {key: _link(feature) for key, feature in features.by_key.items()},
    }
    meta.write_json(root / LINK_PATH, link)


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


def _list_frames(
    selection: Selection, features: Features, task: str | None, tasks: dict[str, int], job: Job
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Returns the frames, and each episode's first frame followed by their number. New tasks are added to `tasks`."""
    source = features.stored.get(TASK)
    has_texts = task is None and source is not None and selection.fields[source].dtype.kind == "U"
    if task is None and not has_texts:
        job.note("the store has no text named task, so the task is empty; --task gives one")
    blocks, starts, count = [], [], 0
    for rows in selection.blocks([*features.flags, *([source] if has_texts and source else [])]):
        texts = rows.values[source].tolist() if has_texts and source else [task or ""]
        blocks.append(block := np.empty(len(rows), FRAME))
        block["id"], block["next.done"] = rows.ids, end_flags(rows, features.stored)[0]
        block["task_index"] = [tasks.setdefault(text, len(tasks)) for text in texts]
        starts.append(count + np.flatnonzero(rows.frames == 0))
        count += len(rows)
    return np.concatenate(blocks), np.concatenate([*starts, [count]])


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
    numeric = {
        key: names.dotted(feature.source)
        for key, feature in features.by_key.items()
        if not (feature.picture or feature.is_presence or feature.dtype in ("string", "language"))
    }
    found = selection.steps_view().field_stats(numeric.values(), quantiles=np.divide(QUANTILES, 100))
    stats = {}
    for key, field in numeric.items():
        of_field = found[field]
        kinds = [*(of_field[kind] for kind in ("min", "max", "mean", "std")), *of_field["quantiles"]]
        stats[key] = as_listed(np.stack([np.atleast_1d(kind) for kind in kinds]), of_field["count"])
    # As in LeRobot, a sample of the pictures stands for all.
    sample = frames["id"][np.unique(np.linspace(0, len(frames) - 1, _PICTURES_IN_STATS).astype(np.int64))]
    for key, feature in features.by_key.items():
        if feature.picture:
            stats[key] = _picture_stats(selection, feature, sample, sizes)
    counted = generated(frames, starts, float(fps), np.arange(len(frames)))
    return stats | {key: Stats(counted[key]).result(1) for key in features.generated}


def _picture_stats(selection: Selection, feature: Feature, ids: NDArray[np.int64], sizes: dict[str, Any]) -> Any:
    assert feature.picture is not None
    most = BLOCK_BYTES // selection.example[feature.source].nbytes + 1
    stats = None
    for start in range(0, len(ids), most):
        batch = selection.store.get(ids[start : start + most], fields=names.dotted(feature.source), resize=sizes)
        pixels = feature.picture.frames(names.flatten(batch)[feature.source])
        more = Stats(pixels, is_picture=True)
        stats = more if stats is None else stats.merge(more)
    assert stats is not None
    return stats.result(feature.picture.white or 1)
