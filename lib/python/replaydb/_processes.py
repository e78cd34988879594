"""Ties stores to the life of the interpreter and of multiprocessing's children."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from multiprocessing import parent_process, reduction, util
from typing import Any

from replaydb import _core
from replaydb._store import Store, _reopen


def _reduce_for_worker(store: Store) -> tuple[Any, ...]:
    """multiprocessing pickles once per worker, so each gets its own repeatable seed."""
    return _reopen, store._reference()


def _fail_child_that_lost_steps() -> None:
    """multiprocessing ignores what a finalizer raises, so this one sets the exit status itself."""
    if parent_process() is None or not _core.flush_at_exit():
        return
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    os._exit(1)


def _flush_when_child_exits(_: object = None) -> None:
    """A child of multiprocessing skips atexit, but runs these: the first before it waits for its own children."""
    util.Finalize(None, _core.flush_all, exitpriority=0)
    util.Finalize(None, _fail_child_that_lost_steps, exitpriority=-sys.maxsize)


def install() -> None:
    atexit.register(_core.flush_all)
    reduction.ForkingPickler.register(Store, _reduce_for_worker)
    _flush_when_child_exits()
    util.register_after_fork(_core, _flush_when_child_exits)
