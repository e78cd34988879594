"""Lets `LeRobotDataset` read its frames from a store. Importing this module registers the reader with LeRobot."""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.configs import DEFAULT_DEPTH_UNIT
from lerobot.datasets import video_utils
from lerobot.datasets.dataset_reader import BaseDatasetReader
from lerobot.datasets.feature_utils import check_delta_timestamps, get_delta_indices
from lerobot.datasets.storage import register_dataset_reader
from lerobot.datasets.utils import resolve_episode_indices
from numpy.typing import NDArray

import replaydb
from replaydb._names import entry_of
from replaydb.convert import _depth
from replaydb.convert import _lerobot_link as link
from replaydb.convert import _names as names
from replaydb.convert._lerobot_pictures import newest_frames


class Reader(BaseDatasetReader):  # type: ignore[misc]
    """Gives the items that LeRobot's own reader would give. `LeRobotDataset` makes it, for a `dataset_root`."""

    def __init__(
        self,
        *,
        meta: Any,
        episodes: list[int] | None = None,
        delta_timestamps: dict[str, list[float]] | None = None,
        image_transforms: Callable[..., Any] | None = None,
        tolerance_s: float = 1e-4,
        return_uint8: bool = False,
        depth_output_unit: str = DEFAULT_DEPTH_UNIT,
        **_for_remote_datasets: Any,
    ) -> None:
        self._meta, self._return_uint8, self._depth_unit = meta, return_uint8, depth_output_unit
        self._link = json.loads((meta.root / link.LINK_PATH).read_text())
        self._store = _open_store(self._link)
        self._tasks = list(meta.tasks.index)
        self.set_image_transforms(image_transforms)
        self.episodes = resolve_episode_indices(episodes, meta.total_episodes)
        self._starts = np.append(meta.episodes.data["dataset_from_index"].to_numpy(), meta.total_frames)
        self._chosen = np.arange(meta.total_episodes) if self.episodes is None else np.unique(np.int64(self.episodes))
        self._chosen_starts = np.append(0, np.cumsum(np.diff(self._starts)[self._chosen]))
        if unknown := sorted((delta_timestamps or {}).keys() - meta.features.keys()):
            raise ValueError(f"delta_timestamps has {unknown[0]!r}, but the features are {', '.join(meta.features)}")
        check_delta_timestamps(delta_timestamps or {}, meta.fps, tolerance_s)
        offsets = get_delta_indices(delta_timestamps or {}, meta.fps)
        self._keys_by_offsets: dict[tuple[int, ...] | None, list[str]] = {}
        for key in meta.features:
            self._keys_by_offsets.setdefault(tuple(offsets[key]) if key in offsets else None, []).append(key)

    @property
    def num_frames(self) -> int:
        return int(self._chosen_starts[-1])

    @property
    def num_episodes(self) -> int:
        return len(self._chosen)

    @property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        if self.episodes is None:
            return None
        return dict(zip(self._absolute(np.arange(self.num_frames))[0].tolist(), range(self.num_frames), strict=True))

    def get_item(self, idx: int) -> dict[str, Any]:
        return self.get_items([idx])[0]

    def get_items(self, indices: list[int]) -> list[dict[str, Any]]:
        if not len(indices):
            return []
        index, episode = self._absolute(np.array([operator.index(each) for each in indices]))
        columns: dict[str, Any] = {"task": [self._tasks[task] for task in self._frames["task_index"][index]]}
        for offsets, keys in self._keys_by_offsets.items():
            window = index
            if offsets is not None:
                wanted = index[:, None] + np.array(offsets, np.int64)
                window = wanted.clip(self._starts[episode, None], self._starts[episode + 1, None] - 1)
                columns |= dict.fromkeys((f"{key}_is_pad" for key in keys), torch.from_numpy(window != wanted))
            columns |= self._read(keys, window)
        items = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        cameras, depths = self._meta.camera_keys, self._meta.depth_keys
        for item in items:
            video_utils.apply_rgb_transforms(item, self._image_transforms, cameras, depths)
        return items

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_frames"}

    @functools.cached_property
    def _frames(self) -> Any:
        return link.map_frames(self._meta.root)

    def _absolute(self, relative: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Returns the frames' indices in the whole dataset, and their episodes."""
        if len(outside := relative[(relative < -self.num_frames) | (relative >= self.num_frames)]):
            raise IndexError(f"index {outside[0]} is out of range for {self.num_frames} frames")
        relative = np.where(relative < 0, relative + self.num_frames, relative)
        nth = np.searchsorted(self._chosen_starts, relative, side="right") - 1
        return self._starts[self._chosen[nth]] + relative - self._chosen_starts[nth], self._chosen[nth]

    def _read(self, keys: list[str], index: NDArray[np.int64]) -> dict[str, Any]:
        """Reads features at some frames. Each result begins with the axes of `index`."""
        sources = {key: self._link["features"][key] for key in keys if key in self._link["features"]}
        fields = [names.dotted(source["field"]) for source in sources.values()]
        batch = self._store.get(self._frames["id"][index], fields=fields, resize=self._link["resize"])
        counted = link.generated(self._frames, self._starts, self._meta.fps, index)
        columns: dict[str, Any] = {key: torch.from_numpy(counted[key].copy()) for key in keys if key not in sources}
        for key, source in sources.items():
            values: Any = functools.reduce(operator.getitem, source["field"], batch)
            if source["is_presence"]:
                columns[key] = torch.from_numpy(entry_of(batch.present, source["field"]))
            elif "white" in source:
                columns[key] = self._pictures(key, source, values, index.shape)
            else:
                columns[key] = _plain(self._meta.features[key], values, index.shape)
        return columns

    def _pictures(self, key: str, source: dict[str, Any], values: Any, lead: tuple[int, ...]) -> torch.Tensor:
        feature, white = self._meta.features[key], source["white"]
        steps = values.reshape(-1, *values.shape[len(lead) :])
        frames = newest_frames(steps, source["channels_first"])[..., slice(*source["channels"])]
        planes = np.moveaxis(frames, -1, 1)
        if frames.dtype == np.uint8 and frames.flags.c_contiguous:  # A DataLoader stacks contiguous items sooner.
            planes = self._store._core.channels_first(frames)
        is_video = feature["dtype"] == "video"
        planes = planes.reshape(*(lead[:1] if is_video and lead[1:] == (1,) else lead), *planes.shape[1:])
        if white is None:
            return self._depths(key, planes)
        pictures = torch.from_numpy(planes)
        if pictures.dtype == torch.uint8 and is_video and self._return_uint8:
            return pictures
        return pictures.to(torch.float32).div_(white)

    def _depths(self, key: str, stored: NDArray[Any]) -> torch.Tensor:
        feature = self._meta.features[key]
        if feature["dtype"] == "video" and self._depth_unit == "m":
            return torch.from_numpy(self._metres[key][stored])
        depths = {key: torch.from_numpy(stored.astype(np.float32))}
        video_utils.convert_image_depth_units(depths, {key: feature["info"]["depth_unit"]}, self._depth_unit)
        return depths[key]

    @functools.cached_property
    def _metres(self) -> dict[str, NDArray[np.float32]]:
        """For each depth video, the metres that a number of millimetres stands for. LeRobot does not round those."""
        tables: dict[str, Any] = {}
        for key, encoder in video_utils.depth_encoder_configs(self._meta).items():
            millimetres = _depth.millimetres(self._meta.features[key])
            codes = torch.arange(len(millimetres)).reshape(1, 1, -1)
            tables[key] = np.arange(2**16, dtype=np.float32) / 1000
            tables[key][millimetres] = video_utils.dequantize_depth_frames(codes, encoder, "m").flatten().numpy()
        return tables


def _open_store(described: dict[str, Any]) -> replaydb.Store:
    remedy = "call dataset_root again, or give `python -m replaydb.lerobot` the store and its options first"
    try:
        store = replaydb.open(described["path"], mode="r", **described["options"])
    except replaydb.NotFoundError as error:
        raise replaydb.NotFoundError(
            f"the dataset's store or checkpoint at {described['path']} is gone; {remedy}"
        ) from error
    if store._core.store_id() != described["store_id"]:
        raise replaydb.NotFoundError(f"another store has replaced the dataset's at {described['path']}; {remedy}")
    return store


def _plain(feature: dict[str, Any], values: NDArray[Any], lead: tuple[int, ...]) -> Any:
    """LeRobot passes all but pictures through Python's own types, so numbers become float32 or int64."""
    if feature["dtype"] == "language":
        values = np.frompyfunc(_annotations, 1, 1)(values)
    if values.dtype == object:
        return values.tolist()
    values = values.astype({"f": np.float32, "b": np.bool_}.get(values.dtype.kind, np.int64), copy=False)
    return torch.from_numpy(values.reshape(lead) if feature["shape"] == (1,) else values)


def _annotations(text: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(text or "[]")
    for row in rows:
        if row.get("tool_calls"):
            row["tool_calls"] = [json.loads(call) if isinstance(call, str) else call for call in row["tool_calls"]]
    return rows


def localize_root(repo_id: str | None, root: object, *_: object, **__: object) -> NoReturn:
    """LeRobot asks each reader whether a URI is one of its datasets."""
    raise FileNotFoundError(f"a store is read from a local folder, not from {root}")


DATASET_READER = Reader
register_dataset_reader(link.STORAGE_FORMAT, __name__)
