"""Minari up to 0.4, which kept its metadata in the HDF5 file: a group `episode_N` for each episode."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from replaydb.convert._groups import datasets
from replaydb.convert._job import Job
from replaydb.convert._names import Arrays
from replaydb.errors import CorruptError

NAME = "Minari 0.4"


def recognises(file: Any) -> bool:
    return "episode_0" in file and file.attrs.keys() >= {"total_episodes", "total_steps"}


def recordings(file: Any, job: Job) -> Iterator[Arrays]:
    episodes, promised, found = int(file.attrs["total_episodes"]), int(file.attrs["total_steps"]), 0
    if len(file) != episodes:
        raise CorruptError(f"it promises {episodes} episodes, but has {len(file)}")
    for index in range(episodes):
        episode = file[f"episode_{index}"]
        found += len(episode["rewards"])
        columns = datasets(episode)
        yield {tuple(key.removeprefix("_index_") for key in name): column for name, column in columns.items()}
    if found != promised:
        raise CorruptError(f"it promises {promised} steps, but has {found}")
