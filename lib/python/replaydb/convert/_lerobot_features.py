"""Maps a store's fields to the features of a LeRobot dataset."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from replaydb.convert import _depth
from replaydb.convert import _names as names
from replaydb.convert._job import Job
from replaydb.convert._lerobot_pictures import Picture, PictureScan
from replaydb.convert._names import END_FLAGS, OBS, Name, show
from replaydb.convert._readers.lerobot import PICTURES, feature_key
from replaydb.convert._selection import Rows, Selection, end_flags
from replaydb.errors import SchemaError

TASK = ("task",)
LANGUAGE_KEYS = ("language_persistent", "language_events")
# LeRobot numbers its frames itself.
INDEX_FEATURES = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
TIME_TOLERANCE = 1e-4  # seconds, within which LeRobot's loader must find a frame
_STEPS_TO_TELL_A_STACK = 4


@dataclass
class Feature:
    source: Name
    dtype: str  # NumPy's name, "string", "language", "video" or "image"
    shape: tuple[int, ...]
    picture: Picture | None = None
    is_presence: bool = False  # If true, the feature says which steps have the source field.
    described: dict[str, Any] = field(default_factory=dict)  # the rest of the feature's entry in info.json
    was_av1: bool = False


class Features:
    """`by_key` has the features by LeRobot's names, and `stored` maps each standard name to the store's name."""

    def __init__(
        self, selection: Selection, fps: Fraction, job: Job, *, lossless: bool, writes_pictures: bool = True
    ) -> None:
        """Unless `writes_pictures`, a picture's steps are read only until its kind is clear."""
        self._selection, self._job, self._metadata = selection, job, selection.store.metadata
        self.recorded: dict[str, Any] = _member(self._metadata, "lerobot")  # what an import of LeRobot kept
        self.recorded_features: dict[str, Any] = _member(self.recorded, "features")
        self._keys = {feature.get("field"): key for key, feature in self.recorded_features.items()}
        self.stored = selection.standard()
        self.flags = [self.stored[name] for name in END_FLAGS if name in self.stored]
        exported = self._without_successors_and_flags()
        self._scans = {
            name: PictureScan(name, selection.example[source][0, ...], self._recorded(source))
            for name, source in exported.items()
            if PictureScan.suits(selection.example[source][0, ...], self._recorded(source))
        }
        self._index_fields = {name: exported.pop(name) for name in list(exported) if show(name) in INDEX_FEATURES}
        self.has_terminated = False
        self._scan_pictures(writes_pictures)
        exported |= self._scan_steps(fps)
        self.by_key: dict[str, Feature] = {}
        for name, source in exported.items():
            feature = self._feature(name, source, lossless)
            self._add(
                self._keys[names.dotted(source)]
                if self._recorded(source) and name not in self._renumbered
                else feature_key(name, feature.picture is not None),
                feature,
            )
        self._mark_lacking()
        # An imported dataset has its own flags among the features, or had none.
        has_flags = any(key in self.by_key for key in ("next.done", "next.terminated"))
        needs_done = self.has_terminated and not has_flags if self.recorded else "next.done" not in self.by_key
        self.generated = ({"next.done": "bool"} if needs_done else {}) | INDEX_FEATURES  # with their dtypes

    @property
    def robot_type(self) -> Any:
        return self._metadata.get("robot_type")

    def numbered_tasks(self) -> dict[str, int]:
        """The tasks of an imported dataset, which keep their numbers."""
        return {text: number for number, text in enumerate(dict.fromkeys(self.recorded.get("tasks", [])))}

    def keep_recorded_timestamps(self) -> None:
        """Takes `timestamp` from an imported dataset's own values. An export cannot, since it times its videos anew."""
        source = self._index_fields.get(("timestamp",))
        if source is not None and self._recorded(source):
            self.by_key = {key: feature for key, feature in self.by_key.items() if feature.source != source}
            self.by_key["timestamp"] = self._feature(source, source, lossless=True)
            del self.generated["timestamp"]

    def described(self) -> dict[str, Any]:
        """The features for info.json. They keep an imported dataset's order, in which a policy takes its cameras."""
        described = {
            key: {"dtype": feature.dtype, "shape": list(feature.shape), **feature.described}
            for key, feature in self.by_key.items()
        }
        for key, dtype in self.generated.items():
            others = {entry: value for entry, value in self.recorded_features.get(key, {}).items() if entry != "field"}
            described[key] = {"names": None} | others | {"dtype": dtype, "shape": [1]}
        return {key: described[key] for key in (*self.recorded_features, *described) if key in described}

    def _recorded(self, source: Name) -> dict[str, Any]:
        """The feature that the field was imported from, unless this export renames the field."""
        is_same = self._selection.stored.get(source) == source
        return _member(self.recorded_features, self._keys.get(names.dotted(source), "")) if is_same else {}

    def _without_successors_and_flags(self) -> dict[Name, Name]:
        fields, exported = self._selection.fields, dict(self.stored)
        for name in names.twins(self.stored):
            if not fields[self.stored[name]].inexact or names.under(name, OBS):
                self._job.note("left out the `next_` fields: LeRobot has the following frame in their place")
                del exported[names.successor(name)]
        for name in (TASK, *END_FLAGS):
            if name in exported and self._selection.example[exported[name]].size == 1:
                del exported[name]
        return exported

    def _scan_pictures(self, reads_all: bool) -> None:
        for name, scan in self._scans.items():
            blocks = self._selection.blocks([source := self.stored[name]])
            while scan.needs_values and (block := next(blocks, None)) is not None:
                scan.add(block.values[source], block.frames)
                if scan.is_clear and not reads_all and block.frames[-1] >= _STEPS_TO_TELL_A_STACK:
                    break

    def _scan_steps(self, fps: Fraction) -> dict[Name, Name]:
        """Reads every step. Returns the fields that are named like LeRobot's index features, but hold other values."""
        differing: set[Name] = set()
        steps = episodes = 0
        for rows in self._selection.blocks([*self._index_fields.values(), *self.flags]):
            numbers = episodes - 1 + np.cumsum(rows.frames == 0)
            generated = {"timestamp": rows.frames / float(fps), "frame_index": rows.frames, "episode_index": numbers}
            generated |= {"index": steps + np.arange(len(rows)), "task_index": np.full(len(rows), np.nan)}
            differing |= {
                name for name, source in self._index_fields.items() if _differs(rows, source, generated[show(name)])
            }
            self.has_terminated |= bool(end_flags(rows, self.stored)[0].any())
            steps, episodes = steps + len(rows), int(numbers[-1]) + 1
        if ("episode_index",) in differing and self._recorded(self._index_fields["episode_index",]):
            differing.remove(("episode_index",))
            self._job.note("'episode_index' numbers the exported episodes anew")
        self._renumbered = {
            names.as_data(name, self.stored): self._index_fields[name]
            for name in self._index_fields
            if name in differing
        }
        for name, source in self._renumbered.items():
            self._job.note(f"LeRobot counts {show(source)!r} itself, so the store's other values are in {show(name)!r}")
        return self._renumbered

    def _feature(self, name: Name, source: Name, lossless: bool) -> Feature:
        declared, values = self._selection.fields[source], self._selection.example[source][0, ...]
        recorded = self._recorded(source)
        described = {key: value for key, value in recorded.items() if key not in ("dtype", "shape", "field")}
        described.setdefault("names", _member(self._metadata, "names").get(names.dotted(source)))
        if declared.dtype.kind == "U":
            return Feature(source, "language" if show(name) in LANGUAGE_KEYS else "string", (1,), described=described)
        if self._selection.is_ragged(source) or declared.dtype.kind == "c" or values.ndim > 5 or not values.size:
            raise SchemaError(
                f"cannot export {show(source)!r}: LeRobot has no variable-length, empty or complex features, and none "
                "of over five axes; use --drop, or export to Parquet"
            )
        if name not in self._scans or (picture := self._scans[name].picture(lossless)) is None:
            if name in self._scans:
                self._job.note(f"{show(source)!r} is an array and no camera, since no picture could hold its values")
            described = {"names": None} if recorded.get("dtype") in PICTURES else described
            return Feature(source, values.dtype.name, values.shape or (1,), described=described)
        if self._scans[name].is_stack:
            self._job.note(f"{show(source)!r} is a stack, of which only the newest frame is exported")
        elif math.prod(picture.shape) != values.size:
            self._job.note(f"left out the alpha channel of {show(source)!r}, which is opaque throughout")
        if picture.white and values.dtype.kind == "f":
            self._job.note(
                f"{show(source)!r} has floats from 0 to {picture.white} in 256 levels, and became an 8-bit picture"
            )
        height, width, channels = picture.shape
        axes = recorded.get("names")
        is_first = isinstance(axes, list) and axes[:1] in (["channel"], ["channels"])
        described = {key: value for key, value in described.items() if key not in ("info", "video_info")}
        described["names"] = recorded.get("names", ["height", "width", "channels"])
        video = recorded.get("info") or recorded.get("video_info") or {}
        if picture.white is None:
            described["info"] = self._depth_info(source, picture, recorded, values.dtype)
        shape = (
            (channels, height, width)
            if is_first or recorded.get("shape") == [channels, height, width]
            else picture.shape
        )
        return Feature(
            source, picture.dtype, shape, picture, described=described, was_av1=video.get("video.codec") == "av1"
        )

    def _depth_info(self, source: Name, picture: Picture, recorded: dict[str, Any], dtype: np.dtype[Any]) -> Any:
        unit = _member(self._metadata, "units").get(names.dotted(source))
        if unit not in ("m", "mm"):
            unit = "m" if dtype.kind == "f" else "mm"
            self._job.note(
                f"{show(source)!r} is depth in {unit}, as {dtype} is in LeRobot; metadata['units'] can give another"
            )
        return {"is_depth_map": True, "depth_unit": unit} | (
            _depth.settings(recorded) if picture.dtype == "video" else {}
        )

    def _mark_lacking(self) -> None:
        lacking = self._selection.lacking(feature.source for feature in self.by_key.values())
        for key, feature in list(self.by_key.items()):
            if feature.source in lacking:
                self._add(f"present.{key}", Feature(feature.source, "bool", (1,), None, True, {"names": None}))
                self._job.note(
                    f"the steps that lack {show(feature.source)!r} have zeros or no text, and a false 'present.{key}'"
                )

    def _add(self, key: str, feature: Feature) -> None:
        if key in self.by_key or "/" in key or key in ("", ".", ".."):
            raise SchemaError(f"cannot export {show(feature.source)!r} as {key!r}; use --drop or --rename")
        self.by_key[key] = feature


def _member(values: dict[str, Any], key: str) -> dict[str, Any]:
    """Returns the dict under `key`, or an empty dict, since users may set any metadata."""
    return found if isinstance(found := values.get(key), dict) else {}


def _differs(rows: Rows, source: Name, wanted: Any) -> bool:
    values = rows.values[source]
    if values.dtype.kind not in "iuf" or values.size != len(rows):
        return True
    return not ((np.abs(values.reshape(-1) - wanted) < 1e-6) | (values.reshape(-1) == np.float32(wanted))).all()
