"""Reads arrays in no library's layout by their names: as one table, or as a table for each numbered group."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from replaydb.convert import _names as names
from replaydb.convert._container import Container, is_group
from replaydb.convert._job import Job
from replaydb.convert._names import ACTION, NEXT_OBS, OBS, Arrays, Name
from replaydb.convert._table import Table

NAME = ""

# D4RL keeps the policy's weights in `metadata`, and other views of the same steps in `virtual`.
_NOT_STEPS = ("metadata", "virtual")


def recognises(file: Container) -> bool:
    return True


def tables(file: Container, job: Job) -> Iterator[Table]:
    origin = job.origin
    for key in (key for key in _NOT_STEPS if is_group(file.find(key))):
        file.leave_out(key, reason="it does not hold steps")
    if groups := _numbered_groups(file, (), job):
        for path in groups:
            columns, constants = file.episode(*path)
            is_named = names.is_of_one_episode(path[-1]) or names.is_of_one_episode(path[0].rstrip("s") + path[-1])
            yield Table(f"{origin}, {names.show(path)}", columns, is_named_episode=is_named, constants=constants)
        return
    whole = {key: value for key, value in file.find().attrs.items() if isinstance(value, numbers.Integral)}
    counts: Arrays = {(key,): np.asarray(value) for key, value in whole.items()}
    weight = os.path.getsize(origin) if os.path.isfile(origin) else None
    yield Table(
        origin,
        file.take(),
        weight,
        is_named_episode=names.is_of_one_episode(Path(origin).stem),
        is_whole_file=True,
        attributes=counts,
    )


def _numbered_groups(file: Container, path: Name, job: Job) -> list[Name]:
    """Finds groups such as `traj_0` and `traj_1`, in the order of their numbers. They may share a parent group."""
    keys = [key for key in file.members(*path) if key not in _NOT_STEPS]
    renamed = {old.replace(".", "/").split("/")[0] for old, _ in job.naming.renames}
    numbered = {key: match for key in keys if (match := re.fullmatch(r"(\D*)([0-9]+)", key))}
    if any(key in renamed or any(names.means(key, name) for name in (OBS, NEXT_OBS, ACTION)) for key in keys):
        return []
    if len({match[1] for match in numbered.values()}) == 1 and all(is_group(file.find(*path, key)) for key in numbered):
        return [(*path, key) for key in sorted(numbered, key=lambda key: int(numbered[key][2]))]
    found = [groups for key in keys if not path and (groups := _numbered_groups(file, (key,), job))]
    return found[0] if len(found) == 1 else []
