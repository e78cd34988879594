"""Reads the demonstrations of robomimic, MimicGen, LIBERO and Isaac Lab, each of which is a group `data/demo_N`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from replaydb.convert._columns import end_flags, read_all
from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._metadata import as_json
from replaydb.convert._table import Table, count_rows
from replaydb.errors import CorruptError

NAME = "robomimic"


def recognises(file: Container) -> bool:
    return bool(_demos(file))


def tables(file: Container, job: Job) -> Iterator[Table]:
    origin = job.origin
    file.ignore_attributes("total", "num_demos")
    masks = {key: set(as_json(file.value("mask", key).reshape(-1))) for key in file.members("mask")}
    for key in _demos(file):
        columns, constants = file.episode("data", key)
        rows = getattr(columns.get(("actions",)), "shape", (count_rows(columns, job),))[0]
        if (promised := constants.pop(("num_samples",), rows)) != rows:
            raise CorruptError(f"{key} promises {promised} steps, but has {rows}")
        if ("dones",) in columns:  # `dones` may be true from the first success on, while the demonstration continues.
            dones = columns["demo_dones",] = columns.pop(("dones",))
            has_succeeded = bool(read_all(dones, ("dones",), job)[-1:].any()) and rows != job.max_episode_steps
            columns |= {} if job.ends else end_flags(rows, has_succeeded)
        constants |= {("mask", mask): key in members for mask, members in masks.items()}
        yield Table(f"{origin}, {key}", columns, is_known=True, is_episode=True, constants=constants)


def _demos(file: Container) -> list[str]:
    keys = [key for key in file.members("data") if re.fullmatch(r"demo_[0-9]+", key)]
    return sorted(keys, key=lambda key: int(key.removeprefix("demo_")))
