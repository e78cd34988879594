"""Reads the .npz files of imitation up to 0.3: trajectories in a row, each with one more observation than actions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from replaydb.convert._columns import end_flags, row_range
from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._names import Arrays
from replaydb.convert._table import Table
from replaydb.errors import CorruptError

NAME = "imitation"

_ALWAYS = {"obs", "acts", "infos", "terminal", "indices"}


def recognises(file: Container) -> bool:
    return _ALWAYS <= {*file.members()} <= _ALWAYS | {"rews"}


def tables(file: Container, job: Job) -> Iterator[Table]:
    terminal, indices, arrays = file.value("terminal"), file.value("indices"), file.take()
    obs, rows = arrays.pop(("obs",)), arrays["acts",].shape[0]
    bounds = [0, *map(int, indices), rows]
    if len(bounds) != len(terminal) + 1 or obs.shape[0] != rows + len(terminal) or sorted(bounds) != bounds:
        raise CorruptError(f"its `indices` and `obs` do not fit {len(terminal)} trajectories of {rows} steps")
    for index, (start, stop) in enumerate(itertools.pairwise(bounds)):
        count, ended = stop - start, bool(terminal[index])
        columns: Arrays = {name: row_range(column, start, count) for name, column in arrays.items()}
        columns["obs",] = row_range(obs, start + index, count + 1)
        yield Table(job.origin, columns | end_flags(count, ended), is_known=True, is_episode=True)
