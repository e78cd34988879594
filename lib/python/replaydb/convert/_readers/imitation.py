"""The .npz files of imitation up to 0.3: trajectories in a row, each with one more observation than actions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from replaydb.convert._archive import Archive
from replaydb.convert._columns import end_flags, part
from replaydb.convert._job import Job
from replaydb.convert._names import Arrays
from replaydb.errors import CorruptError

NAME = "imitation"

_ALWAYS = {"obs", "acts", "infos", "terminal", "indices"}


def recognises(file: Archive) -> bool:
    return _ALWAYS <= file.keys <= _ALWAYS | {"rews"}


def recordings(file: Archive, job: Job) -> Iterator[Arrays]:
    terminal, rows = file.whole("terminal"), file.columns["acts",].shape[0]
    bounds = [0, *map(int, file.whole("indices")), rows]
    if (
        len(bounds) != len(terminal) + 1
        or file.columns["obs",].shape[0] != rows + len(terminal)
        or sorted(bounds) != bounds
    ):
        raise CorruptError(f"its `indices` and `obs` do not fit {len(terminal)} trajectories of {rows} steps")
    for index, (start, stop) in enumerate(itertools.pairwise(bounds)):
        count, ended = stop - start, bool(terminal[index])
        columns: Arrays = {
            (key,): part(file.columns[key,], start, count) for key in ("acts", "rews", "infos") if key in file.keys
        }
        columns["obs",] = part(file.columns["obs",], start + index, count + 1)
        yield columns | end_flags(count, ended)
