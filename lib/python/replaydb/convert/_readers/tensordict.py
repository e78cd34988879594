"""Reads TorchRL's steps, which have their outcome under `next`, as `TensorDict.to_h5` writes them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from replaydb.convert._columns import row_range, subarray
from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._names import DONE, END_FLAGS, OBS, REWARD, Arrays, Name, successor
from replaydb.convert._table import Table
from replaydb.errors import SchemaError

NAME = "TensorDict"

_NOT_OBSERVED = ("step_count", "is_init", "episode_reward", "traj_count")


def recognises(file: Container) -> bool:
    return bool(file.members("next")) and (file.find("action") is not None or "done" in file.members("next"))


def tables(file: Container, job: Job) -> Iterator[Table]:
    """Yields a table for each env. With two batch axes, the last is time."""
    columns = as_steps(file.take(), job)
    shape: tuple[int, ...] = columns[DONE].shape if DONE in columns else ()
    batch = shape[:-1] if shape[-1:] == (1,) and len(shape) > 1 else shape
    if len(batch) > 2:
        raise SchemaError(f"its steps have the batch size {list(batch)}; reshape them to [envs, time], and save again")
    if len(batch) < 2:
        yield table(columns, job)
    else:
        yield from (
            table({name: subarray(column, env) for name, column in columns.items()}, job) for env in range(batch[0])
        )


def table(columns: Arrays, job: Job) -> Table:
    return Table(job.origin, _unpadded(columns, job), is_known=True)


def _unpadded(columns: Arrays, job: Job) -> Arrays:
    """`split_trajectories` pads trajectories to one length, and says so in a mask."""
    name = next((name for name in (("collector", "mask"), ("mask",)) if name in columns), None)
    if name is None or getattr(mask := columns[name], "dtype", None) != np.bool_ or mask.shape[1:] not in ((), (1,)):
        return columns
    filled = np.ravel(mask[:])
    if not filled[: (rows := int(filled.sum()))].all():
        raise SchemaError(f"{'/'.join(name)!r} marks padding between its steps; save only the steps where it is true")
    job.leave_out([name], "it marks padding, which is left out too")
    return {other: row_range(column, 0, rows) for other, column in columns.items() if other != name}


def as_steps(columns: Arrays, job: Job) -> Arrays:
    """Gives the columns their standard names.

    A key that is also under `next` is a part of the observation, unless it is one of TorchRL's counters.

    The reward and the flags at the top level belong to the step before, and are left out.
    """
    observed = [name for name in columns if ("next", *name) in columns and name[:1] not in (REWARD, *END_FLAGS)]
    observed = [name for name in observed if name[0] not in _NOT_OBSERVED]
    is_alone = {name[0] for name in observed} == {"observation"}

    def renamed(name: Name) -> Name:
        return name if name not in observed else (*OBS, *name[1:]) if is_alone else (*OBS, *name)

    steps: Arrays = {}
    for name, column in columns.items():
        if name[0] == "next":
            steps[name[1:] if name[1:2] in (REWARD, *END_FLAGS) else successor(renamed(name[1:]))] = column
        elif name[:1] not in (REWARD, *END_FLAGS):
            steps[renamed(name)] = column
        else:
            job.leave_out([name], "at the top it is that of the step before; a step has the one under 'next'")
    return steps
