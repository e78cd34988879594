"""Reads Minari datasets, an episode at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _layouts
from replaydb.convert._columns import Unreadable
from replaydb.convert._job import Block, Job, import_optional, reading, refuse_lfs_pointer
from replaydb.convert._metadata import as_json
from replaydb.convert._names import Arrays, flatten
from replaydb.convert._table import Table
from replaydb.errors import CorruptError, FormatError

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
_OWN = re.compile(r"id|seed|options|total_steps|rewards_(sum|mean|std|max|min)")
_FILE_LAYOUT_KEYS = ("total_episodes", "total_steps", "dataset_size", "data_format", "jpeg_encoding", "minari_version")


def data_directory(path: Path) -> Path | None:
    """Finds a dataset's `data` directory, given the dataset's directory, `data` itself, or a file in `data`."""
    inside = [path.parent] if path.name in ("main_data.hdf5", "metadata.json") else []
    return next((data for data in (path / "data", path, *inside) if _is_data(data)), None)


def _is_data(path: Path) -> bool:
    return (path / "metadata.json").is_file() and ((path / "main_data.hdf5").exists() or (path / "0").is_dir())


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    job.found_layout("Minari")
    for data in paths:
        job.origin = str(data)
        storage, episodes, promised = _open(data, job)
        found = 0
        for index in range(episodes):
            job.origin = f"{data}, episode {index}"
            with reading("dataset"):
                (episode,), (described,) = storage.get_episodes([index]), storage.get_episode_metadata([index])
            leaves = flatten({**{key: episode[key] for key in _FIELDS}, "infos": episode.get("infos") or {}})
            columns = {name: _column(leaf) for name, leaf in leaves.items()}
            constants = labels(flatten(described), job)
            yield from _layouts.steps(
                [Table(job.origin, columns, is_known=True, is_episode=True, constants=constants)], job
            )
            found += len(episode["rewards"])
        if found != promised:
            job.origin = str(data)
            raise CorruptError(f"metadata.json promises {promised} steps, but Minari read {found}")


def labels(described: Arrays, job: Job) -> Arrays:
    """What an episode's metadata have beside Minari's own entries, such as `success`."""
    job.leave_out([name for name in described if name[0] in ("seed", "options")], "it only serves to reset the env")
    return {name: value for name, value in described.items() if not _OWN.fullmatch(name[0])}


def _open(data: Path, job: Job) -> tuple[Any, int, int]:
    storages = import_optional("minari.dataset.minari_storage").MinariStorage
    for file in (data / "metadata.json", data / "main_data.hdf5"):
        if file.exists():
            refuse_lfs_pointer(file)
    with reading("dataset's metadata.json"):
        metadata = storages.read_raw_metadata(data)
        if not metadata.keys() >= {"observation_space", "action_space"}:
            raise FormatError(
                "metadata.json lacks the observation or action space. Minari would run the environment that it names "
                "to find them; save the dataset again with both spaces"
            )
        described: Arrays = {
            ("minari", key): as_json(value) for key, value in metadata.items() if key not in _FILE_LAYOUT_KEYS
        }
        job.metadata.add(job.origin, described)
        return storages.read(data), int(metadata["total_episodes"]), int(metadata["total_steps"])


def _column(leaf: Any) -> Any:
    try:
        array = np.asarray(leaf)
    except ValueError:
        return Unreadable("its rows differ in shape")
    if array.dtype == object and all(isinstance(item, str | bytes) for item in array.flat):
        return np.array(array.tolist())
    return array
