"""LeRobot's datasets, versions 2.1 and 3.0. Every frame becomes a step; an episode's last is its own successor."""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _names as names
from replaydb.convert._job import BLOCK_BYTES, Block, Job, each_read, load, reading
from replaydb.convert._layouts import with_following
from replaydb.convert._names import ACTION, IS_FIRST, OBS, REWARD, TERMINATED, TRUNCATED, Arrays, Name
from replaydb.convert._readers.lerobot_files import Dataset, Episode, Rows, Video
from replaydb.errors import CorruptError, SchemaError

_PLACES = ("index", "frame_index", "task_index")  # the store knows these itself
_END_FLAGS = ("done", "dones", "terminated", "truncated", "is_last", "is_first")
_PICTURES = ("video", "image")
_DONE = ("",)  # `next.done` once more, whatever the options do to its field


def recognises(folder: Path) -> bool:
    return (folder / "meta/info.json").is_file()


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    for root in paths:
        job.origin = str(root)
        with reading("LeRobot dataset"):
            dataset = Dataset(root)
        job.found_layout(f"LeRobot {dataset.version}")
        found = _field_names(dataset.features)
        fields = job.naming.edit(found)
        job.naming.check_all_used(found)
        if flags := [name for name in fields if name[0] in _END_FLAGS]:
            raise SchemaError(f"the dataset's episodes give the end flags, so no field may be renamed {flags[0][0]!r}")
        fields |= {_DONE: "next.done"} if "next.done" in dataset.features else {}
        weight = job.progress.total / len(paths) / max(dataset.frames, 1)
        with contextlib.ExitStack() as stack:
            rows = stack.enter_context(contextlib.closing(Rows()))
            videos = {key: stack.enter_context(contextlib.closing(Video(dataset.fps))) for key in dataset.video_keys}
            for episode in dataset.episodes:
                job.origin = f"{root}, episode {episode.number}"
                frames = each_read(_frames(dataset, episode, fields, rows, videos), "LeRobot dataset")
                for block in _steps(frames) if episode.length else ():
                    job.progress.advance(weight * len(block[TERMINATED]))
                    yield Block(block)


def _field_names(features: dict[str, Any]) -> dict[Name, str]:
    """Maps a store's name to LeRobot's. Names nest at their dots, unless a feature's name begins with another's."""
    found: dict[Name, str] = {}
    for key in (key for key in (*features, "task") if key not in _PLACES):
        head, _, rest = key.partition(".")
        is_seen = key == "state" or features.get(key, {}).get("dtype") in _PICTURES
        name: Name
        if key in ("next.reward", "actions"):
            name = REWARD if rest else ACTION
        elif head == "next" and rest:
            name = (f"next_{rest}",)
        elif head in _END_FLAGS:
            name = (f"recorded_{key}",)  # or it would end an episode that the dataset goes on with
        else:
            root, path = (OBS, rest) if head == "observation" and rest else (OBS, key) if is_seen else ((), key)
            is_clear = not any(key.startswith(f"{other}.") for other in features)
            name = (*root, *(path.split(".") if is_clear else [path]))
        found[name if name not in found else (key,)] = key
    return found


def _frames(
    dataset: Dataset, episode: Episode, fields: dict[Name, str], rows: Rows, videos: dict[str, Video]
) -> Iterator[Arrays]:
    frame_bytes = sum(8 * math.prod(dataset.features.get(key, {}).get("shape", ())) for key in fields.values())
    done = 0
    for table in rows.of(episode, max(1, 4 * BLOCK_BYTES // max(frame_bytes, 1))):
        if table["frame_index"].to_pylist() != list(range(done, done + len(table))):
            raise CorruptError(f"its frames from {done} on are not numbered in order")
        done += len(table)
        block: Arrays = {}
        for name, key in fields.items():
            if key in videos:
                path, start = episode.videos[key]
                block[name] = np.stack([videos[key].at(path, start + time) for time in table["timestamp"].to_pylist()])
            elif key == "task" and key not in dataset.features:
                block[name] = np.array([dataset.tasks[index] for index in table["task_index"].to_pylist()], object)
            else:
                block[name] = _values(table[key], dataset.features[key], dataset)
        yield block
    if done != episode.length:
        raise CorruptError(f"the metadata promise {episode.length} frames, but {episode.data} has {done}")


def _values(column: Any, feature: dict[str, Any], dataset: Dataset) -> NDArray[Any]:
    """As in LeRobot's loader, the shape `[1]` is a scalar."""
    if column.null_count:
        raise CorruptError("a value is missing")
    if feature["dtype"] == "image":
        sources = (
            io.BytesIO(item["bytes"]) if item["bytes"] else dataset.path(item["path"]) for item in column.to_pylist()
        )
        return np.stack([np.asarray(load("PIL.Image").open(source)) for source in sources])
    if feature["dtype"] == "string":
        return np.array(column.to_pylist(), object).reshape(len(column))
    flat = getattr(column, "storage", column)
    while hasattr(flat, "flatten"):
        flat = flat.flatten()
    shape = () if list(feature["shape"]) == [1] else feature["shape"]
    return np.asarray(flat.to_numpy(zero_copy_only=False), feature["dtype"]).reshape(len(column), *shape)


def _steps(frames: Iterator[Arrays]) -> Iterator[Arrays]:
    """`next.done` may be true before the last frame too, as in PushT, so only the last one's ends the episode."""
    for now, later in with_following(frames):
        is_last = later[IS_FIRST]
        step = {name: values for name, values in now.items() if name not in (IS_FIRST, _DONE)}
        step |= {names.successor(name): later[name] for name in now if names.under(name, OBS)}
        step[TERMINATED] = is_last & (now[_DONE] != 0 if _DONE in now else False)
        step[TRUNCATED] = is_last & ~step[TERMINATED]
        if len(is_last):
            yield step
