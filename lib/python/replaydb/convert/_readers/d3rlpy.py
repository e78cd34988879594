"""Reads what `dump` writes in d3rlpy 2: arrays whose names end with an episode's number."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from replaydb.convert._columns import end_flags
from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._metadata import as_json
from replaydb.convert._names import Arrays
from replaydb.convert._table import Table

NAME = "d3rlpy"


def recognises(file: Container) -> bool:
    return all(file.find(key) is not None for key in ("columns", "num_episodes", "version", "terminated_0"))


def tables(file: Container, job: Job) -> Iterator[Table]:
    file.take("version")
    keys = [key for key in as_json(file.value("columns")) if key != "terminated"]
    for episode in range(int(file.value("num_episodes"))):
        columns: Arrays = {}
        for key in keys:
            columns |= _entry(file, key, f"{key}_{episode}")
        flags = end_flags(columns["actions",].shape[0], bool(file.value(f"terminated_{episode}")))
        yield Table(job.origin, columns | flags, is_known=True, is_episode=True)


def _entry(file: Container, key: str, name: str) -> Arrays:
    """A tuple's items have their index after the episode's number."""
    indices = itertools.takewhile(lambda index: file.find(f"{name}_{index}") is not None, itertools.count())
    return {(key, str(index)): file.take(f"{name}_{index}")[()] for index in indices} or {(key,): file.take(name)[()]}
