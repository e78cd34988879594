"""Reads an ALOHA or ACT episode: `action` beside `observations/qpos`, with raw pictures or a JPEG in each row."""

from __future__ import annotations

import os
from collections.abc import Iterator

from replaydb.convert import _ambiguity
from replaydb.convert import _names as names
from replaydb.convert._container import Container
from replaydb.convert._job import Job
from replaydb.convert._names import FLAGS, NEXT_OBS
from replaydb.convert._table import Table

NAME = "ALOHA"


def recognises(file: Container) -> bool:
    if file.find("action") is None or file.find("observations", "qpos") is None:
        return False
    flags = [key for key in file.members() if getattr(file.find(key), "shape", (0, 0))[1:] in ((), (1,))]
    has_meanings = any(names.means(key, meaning) for key in file.members() for meaning in (NEXT_OBS, *FLAGS))
    return not has_meanings and (
        file.find("compress_len") is not None or not any(map(_ambiguity.may_mark_episodes, flags))
    )


def tables(file: Container, job: Job) -> Iterator[Table]:
    file.ignore_attributes("compress")
    if file.find("compress_len") is not None:
        file.leave_out("compress_len", reason="it only has the sizes of the JPEG files")
    # ALOHA hands RGB pictures to OpenCV's encoder, so only OpenCV's decoder gives them back as they were.
    yield Table(
        job.origin, file.take(), os.path.getsize(job.origin), is_known=True, is_episode=True, channel_order="bgr"
    )
