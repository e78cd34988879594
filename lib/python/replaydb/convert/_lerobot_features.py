"""A store's fields as the features of a LeRobot dataset."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb.convert import _names as names
from replaydb.convert._job import Job
from replaydb.convert._names import ACTION, DONE, OBS, REWARD, TERMINATED, TRUNCATED, Arrays, Name, show
from replaydb.convert._pictures import holds_bytes, is_picture, newest_frame
from replaydb.errors import SchemaError

TASK = ("task",)
_OWN = ("timestamp", "frame_index", "episode_index", "index", "task_index")  # LeRobot numbers its frames itself


@dataclass
class Feature:
    source: Name
    dtype: str  # NumPy's name, "string", "video" or "image"
    shape: tuple[int, ...]
    white: int = 255  # of a picture, as stored

    @property
    def is_picture(self) -> bool:
        return self.dtype in ("video", "image")

    def pixels(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Of one step, as `[height, width, 3]`."""
        frame = newest_frame(values)
        if frame.dtype != np.uint8:
            frame = (frame * (255 / self.white)).round().clip(0, 255).astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(frame, self.shape))


def choose(store: replaydb.Store, job: Job, *, lossless: bool) -> tuple[dict[str, Feature], dict[Name, Name]]:
    """The features by LeRobot's names, and the store's name for each standard one."""
    example = names.flatten(store[:1])
    stored = names.standardise(job.naming.edit({name: name for name in example}))
    job.naming.check_all_used(example)
    features: dict[str, Feature] = {}
    for name, source in stored.items():
        is_successor = name[0].startswith("next_") and (name[0].removeprefix("next_"), *name[1:]) in stored
        if is_successor:
            job.note("LeRobot has no next observations, so each episode's final one is left out")
        if is_successor or name in (TASK, TERMINATED, TRUNCATED, DONE) or show(name) in _OWN:
            continue
        feature = _feature(store, source, example, "image" if lossless else "video")
        if feature.is_picture and math.prod(example[source].shape) not in (size := math.prod(feature.shape), size // 3):
            job.note(f"{show(source)!r} is a stack, of which only the newest frame is exported")
        if (key := _key(name, feature)) in features or "/" in key:
            raise SchemaError(f"cannot export {show(source)!r} as {key!r}; use --drop or --rename")
        features[key] = feature
    return features, stored


def stats(store: replaydb.Store, features: dict[str, Feature]) -> dict[str, Any]:
    """What LeRobot's policies normalise with. Pictures run from 0 to 1 there, and have their channels first."""
    numeric = {key: feature for key, feature in features.items() if feature.dtype != "string"}
    found = store.field_stats([names.dotted(feature.source) for feature in numeric.values()])
    result: dict[str, Any] = {}
    for key, feature in numeric.items():
        own = found[names.dotted(feature.source)]
        result[key] = {"count": [own["count"]]}
        for kind in ("min", "max", "mean", "std"):
            values = np.ravel(own[kind])
            if feature.is_picture:
                values = np.broadcast_to(values if len(values) == 3 else values.mean(), 3) / feature.white
            shape = (3, 1, 1) if feature.is_picture else feature.shape if values.size == np.prod(feature.shape) else -1
            result[key][kind] = values.reshape(shape).tolist()
    return result


def _feature(store: replaydb.Store, source: Name, example: Arrays, picture: str) -> Feature:
    field, values = store.fields[names.dotted(source)], example[source][0]
    if field.dtype.kind == "U" and not field.optional:
        return Feature(source, "string", (1,))
    shape: Any = field.shape
    if field.optional or None in shape or field.dtype.kind == "c" or values.ndim > 5 or not values.size:
        raise SchemaError(
            f"cannot export {show(source)!r}: LeRobot has no optional, variable-length, empty or complex features; "
            "use --drop"
        )
    if is_picture(values.shape, values.dtype):
        height, width, _ = newest_frame(values).shape
        spread = store.read(np.linspace(0, len(store) - 1, 8).astype(int), fields=names.dotted(source))
        if holds_bytes(frames := names.flatten(spread)[source]):
            return Feature(
                source, picture, (height, width, 3), 1 if frames.dtype.kind == "f" and frames.max() <= 1 else 255
            )
    return Feature(source, values.dtype.name, values.shape or (1,))


def _key(name: Name, feature: Feature) -> str:
    if name == REWARD:
        return "next.reward"
    if not names.under(name, OBS):
        return (
            ".".join(name)
            if name[:1] == ACTION
            else ".".join(name).replace("next_", "next.", name[0].startswith("next_"))
        )
    path = ".".join(name[1:]).removeprefix("observation.") or ("image" if feature.is_picture else "state")
    return f"observation.{'images.' if feature.is_picture and not path.startswith('image') else ''}{path}"
