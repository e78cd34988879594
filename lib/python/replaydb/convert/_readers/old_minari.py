"""Reads Minari up to 0.4, which kept its metadata in the HDF5 file: a group `episode_N` for each episode."""

from __future__ import annotations

from collections.abc import Iterator

from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._readers import minari
from replaydb.convert._table import Table
from replaydb.errors import CorruptError

NAME = "Minari 0.4"


def recognises(file: Container) -> bool:
    return file.find("episode_0") is not None and file.find().attrs.keys() >= {"total_episodes", "total_steps"}


def tables(file: Container, job: Job) -> Iterator[Table]:
    attributes, found = file.find().attrs, 0
    episodes, promised = int(attributes["total_episodes"]), int(attributes["total_steps"])
    file.ignore_attributes("total_episodes", "total_steps")
    if len(file.members()) != episodes:
        raise CorruptError(f"it promises {episodes} episodes, but has {len(file.members())}")
    for index in range(episodes):
        columns, described = file.episode(f"episode_{index}")
        found += columns["rewards",].shape[0]
        columns = {tuple(key.removeprefix("_index_") for key in name): column for name, column in columns.items()}
        yield Table(job.origin, columns, is_known=True, is_episode=True, constants=minari.labels(described, job))
    if found != promised:
        raise CorruptError(f"it promises {promised} steps, but has {found}")
