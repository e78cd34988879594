"""Flushes stores when the interpreter or a child of multiprocessing exits, and pickles stores for workers."""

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
    """multiprocessing ignores what a finalizer raises, so this finalizer sets the exit status itself."""
    if parent_process() is None or not _core.flush_at_exit():
        return
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    os._exit(1)


def _flush_when_child_exits(_: object = None) -> None:
    """A child of multiprocessing skips atexit, but runs finalizers.

    The flush runs before the child waits for its own children, and the check for lost steps runs last.
    """
    util.Finalize(None, _core.flush_all, exitpriority=0)
    util.Finalize(None, _fail_child_that_lost_steps, exitpriority=-sys.maxsize)


def install() -> None:
    atexit.register(_core.flush_all)
    reduction.ForkingPickler.register(Store, _reduce_for_worker)
    _flush_when_child_exits()
    util.register_after_fork(_core, _flush_when_child_exits)
