"""What `save_transitions` writes in cpprb: a pickled dict of arrays, whose names are the user's own."""

from __future__ import annotations

from replaydb.convert import _names as names
from replaydb.convert._archive import Archive
from replaydb.convert._job import Job
from replaydb.convert._names import NEXT_OBS, Arrays
from replaydb.errors import FormatError

NAME = "cpprb"


def recognises(file: Archive) -> bool:
    return file.keys == {"safe", "version", "data", "Nstep", "cache", "next_of"}


def columns(file: Archive, job: Job) -> Arrays:
    job.require_trust()
    if not file.whole("safe"):
        raise FormatError("it was saved with safe=False; load it in cpprb, and call save_transitions with safe=True")
    if file.whole("Nstep") and job.layout != "unchanged":
        raise FormatError("its rewards are n-step sums, and its rows no single steps; --layout unchanged keeps them so")
    found = names.flatten(file.unpickled("data").item())
    if job.layout is None and not names.has(names.standardise(job.naming.edit(found)), NEXT_OBS):
        raise FormatError(
            "cpprb does not save where its ring begins, and there are no next observations to tell; "
            "pass --layout d4rl if the buffer had not wrapped"
        )
    job.note("cpprb does not save where its ring begins, so if it had wrapped, the newest steps come first")
    return found
