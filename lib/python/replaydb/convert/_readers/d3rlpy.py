"""What `dump` writes in d3rlpy 2: arrays whose names end with an episode's number."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from replaydb.convert._columns import end_flags
from replaydb.convert._job import Job
from replaydb.convert._names import Arrays

NAME = "d3rlpy"


def recognises(file: Any) -> bool:
    return all(key in file for key in ("columns", "num_episodes", "version", "terminated_0"))


def recordings(file: Any, job: Job) -> Iterator[Arrays]:
    keys = [key for key in file["columns"].asstr()[()] if key != "terminated"]
    for episode in range(int(file["num_episodes"][()])):
        columns: Arrays = {}
        for key in keys:
            columns |= _entry(file, key, f"{key}_{episode}")
        rows, terminated = len(file[f"actions_{episode}"]), bool(file[f"terminated_{episode}"][()])
        yield columns | end_flags(rows, terminated)


def _entry(file: Any, key: str, name: str) -> Arrays:
    """A tuple's items have their index after the episode's number."""
    indices = itertools.takewhile(lambda index: f"{name}_{index}" in file, itertools.count())
    return {(key, str(index)): file[f"{name}_{index}"] for index in indices} or {(key,): file[name]}
