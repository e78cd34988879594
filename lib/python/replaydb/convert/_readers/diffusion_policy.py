"""Reads the ReplayBuffer of diffusion_policy and UMI: all episodes in a row under `data`, and `meta/episode_ends`."""

from __future__ import annotations

from collections.abc import Iterator

from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._table import Table

NAME = "diffusion_policy"


def recognises(file: Container) -> bool:
    return bool(file.members("data")) and file.find("meta", "episode_ends") is not None


def tables(file: Container, job: Job) -> Iterator[Table]:
    job.naming.accept_prefix("data")
    columns = file.take("data") | {("episode_ends",): file.take("meta", "episode_ends")[()]}
    episodes = getattr(columns["episode_ends",], "shape", ())[:1]
    for key in file.members("meta"):
        if key != "episode_ends" and getattr(file.find("meta", key), "shape", ())[:1] == episodes:
            columns["meta", key] = file.take("meta", key)[()]  # This array has a value for each episode.
    yield Table(job.origin, columns, is_known=True, has_bare_observations=True)
