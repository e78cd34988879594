"""Writes an episode's cameras, side by side, as an MP4 or a GIF."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb.convert import _names as names
from replaydb.convert._job import Job
from replaydb.convert._pictures import display_range, is_picture, newest_frame
from replaydb.convert._video_writer import VideoWriter, frame_rate
from replaydb.errors import SchemaError

_MIN_HEIGHT = 256  # Smaller frames are enlarged by a whole factor.
_GAP = 4
_MAX_GIF_FPS = 50
_FRAMES_FOR_RANGE = 8


def run(
    store: replaydb.Store, file: Path, job: Job, *, episode: str, fields: list[str], fps: float | None
) -> dict[str, Any]:
    if file.suffix.lower() not in (".mp4", ".gif"):
        raise ValueError(f"FILE must end with .mp4 or .gif, got {file.name!r}; `replaydb show --png` draws a PNG")
    cameras, (chosen,) = _cameras(store, fields), store._choose_episodes([], None, [episode])
    ids, rate = chosen.ids, frame_rate(store, [chosen], fps, job)
    if file.suffix.lower() == ".gif" and rate > _MAX_GIF_FPS:
        raise ValueError(f"a GIF plays at most {_MAX_GIF_FPS} frames a second; pass a lower --fps, or write an .mp4")
    job.progress.total = len(ids)
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".replaydb-convert-", dir=file.parent) as scratch:
        with VideoWriter(temporary := Path(scratch, file.name), rate) as writer:
            for frame in _frames(store, ids, cameras):
                writer.add(frame)
                job.progress.advance(1)
        temporary.replace(file)
    return {
        "path": str(file),
        "steps": len(ids),
        "episodes": 1,
        "fields": cameras,
        "fps": float(rate),
        "notes": job.all_notes(),
    }


def _cameras(store: replaydb.Store, wanted: list[str]) -> list[str]:
    """Chooses the fields to show. A wanted name may be a group's. A field that is named exactly may be of any size."""
    shapes = {name: np.shape(values)[1:] for name, values in _leaves(store[:1]).items()}
    pictures = [name for name, shape in shapes.items() if is_picture(shape, store.fields[name].dtype)]
    chosen = [name for name in pictures if name.removeprefix("next_") == name or name[5:] not in shapes]
    if wanted:
        chosen = []
        for typed in wanted:
            found = [name for name in pictures if name.startswith(f"{typed}.")]
            found += [typed] if len(shapes.get(typed, ())) >= 2 else []
            if not found:
                raise SchemaError(f"--field {typed!r} is not a picture; the store has {', '.join(pictures) or 'none'}")
            chosen += found
    if not chosen:
        raise SchemaError(f"{store.path} has no pictures; --field takes any field of two or more axes")
    return chosen


def _frames(store: replaydb.Store, ids: NDArray[np.int64], cameras: list[str]) -> Iterator[NDArray[np.uint8]]:
    def read(step: int) -> dict[str, NDArray[Any]]:
        return {name: newest_frame(values) for name, values in _leaves(store.get(step, fields=cameras)).items()}

    examples = [read(step) for step in ids[:: max(1, len(ids) // _FRAMES_FOR_RANGE)]]
    ranges = {name: display_range([one[name] for one in examples], name) for name in cameras}
    tallest = max(map(len, examples[0].values()))
    height = tallest * max(1, _MIN_HEIGHT // tallest)
    for frames in map(read, ids):
        panels = [_panel(frames[name], *ranges[name], height) for name in cameras]
        row = np.hstack([np.pad(panel, ((0, 0), (0, _GAP), (0, 0))) for panel in panels])[:, :-_GAP]
        yield np.pad(row, ((0, row.shape[0] % 2), (0, row.shape[1] % 2), (0, 0)))  # Players need even sides.


def _panel(frame: NDArray[Any], black: float, white: float, height: int) -> NDArray[np.uint8]:
    shares = np.nan_to_num((frame.astype(np.float32) - black) / (white - black), posinf=1).clip(0, 1)
    pixels = np.broadcast_to((255 * shares).round().astype(np.uint8), (*frame.shape[:2], 3))
    width = frame.shape[1] * height // len(frame)
    rows, columns = np.arange(height) * len(frame) // height, np.arange(width) * frame.shape[1] // width
    return np.asarray(pixels[rows][:, columns], np.uint8)


def _leaves(batch: replaydb.Batch) -> dict[str, Any]:
    return {names.dotted(name): values for name, values in names.flatten(batch).items()}
