"""robomimic's demonstrations, and those of MimicGen and LIBERO: a group `data/demo_N` for each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from replaydb.convert._columns import end_flags
from replaydb.convert._groups import datasets
from replaydb.convert._job import Job
from replaydb.convert._names import Arrays
from replaydb.errors import CorruptError

NAME = "robomimic"


def recognises(file: Any) -> bool:
    keys = list(getattr(file.get("data"), "keys", list)())
    return bool(keys) and all(re.fullmatch(r"demo_[0-9]+", key) for key in keys)


def recordings(file: Any, job: Job) -> Iterator[Arrays]:
    if "mask" in file:
        job.note("left out 'mask': all demonstrations are imported, in the order of their numbers")
    for key in sorted(file["data"], key=lambda key: int(key.removeprefix("demo_"))):
        demo = file["data"][key]
        columns, rows = datasets(demo), len(demo["actions"])
        if (promised := demo.attrs.get("num_samples", rows)) != rows:
            raise CorruptError(f"{key} promises {promised} steps, but has {rows}")
        # `dones` may be true from the first success on, while the demonstration continues.
        succeeded = rows > 0 and "dones" in demo and bool(demo["dones"][-1])
        if ("dones",) in columns:
            columns["demo_dones",] = columns.pop(("dones",))
        yield columns | end_flags(rows, succeeded)
