"""Reads what `save_transitions` writes in cpprb: a pickled dict of arrays, whose names are the user's own."""

from __future__ import annotations

from collections.abc import Iterator

from replaydb.convert import _names as names
from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._names import NEXT_OBS
from replaydb.convert._pickle import load_arrays
from replaydb.convert._table import Table
from replaydb.errors import FormatError

NAME = "cpprb"


def recognises(file: Container) -> bool:
    return {*file.members()} == {"safe", "version", "data", "Nstep", "cache", "next_of"}


def tables(file: Container, job: Job) -> Iterator[Table]:
    job.require_trust()
    if not file.value("safe"):
        raise FormatError("it was saved with safe=False; load it in cpprb, and call save_transitions with safe=True")
    if file.value("Nstep") and job.layout != "unchanged":
        raise FormatError(
            "its rows are not single steps, since its rewards are n-step sums; --layout unchanged keeps them"
        )
    for key in ("version", "cache", "next_of"):  # These entries only serve safe=False.
        file.take(key)
    found = names.flatten(load_arrays(file.take("data")[()].member).item())
    if job.layout is None and not names.has(names.standardise(job.naming.edit(found)), NEXT_OBS):
        raise FormatError(
            "cpprb does not save where its ring begins, and there are no next observations to tell; "
            "pass --layout d4rl if the buffer had not wrapped"
        )
    job.note("cpprb does not save where its ring begins, so if it had wrapped, the newest steps come first")
    yield Table(job.origin, found)
