"""The expert trajectories of Stable Baselines' GAIL, in which `episode_starts` alone marks the episodes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from replaydb.convert._archive import Archive
from replaydb.convert._job import Job
from replaydb.convert._names import TERMINATED, Arrays

NAME = "GAIL"

_ALWAYS = {"obs", "actions", "rewards", "episode_starts"}


def recognises(file: Archive) -> bool:
    return _ALWAYS <= file.keys <= _ALWAYS | {"episode_returns"} and len(file.columns["episode_starts",].shape) == 1


def recordings(file: Archive, job: Job) -> Iterator[Arrays]:
    job.note("the file does not say how its episodes ended, so each counts as terminated")
    columns = {name: column for name, column in file.columns.items() if not name[0].startswith("episode_")}
    starts = file.whole("episode_starts")
    yield {**columns, TERMINATED: np.append(starts[1:], True)[: len(starts)]}
