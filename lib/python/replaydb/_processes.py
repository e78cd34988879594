"""Ties stores to the life of the interpreter and of multiprocessing's children."""

from __future__ import annotations

import atexit
from multiprocessing import reduction, util
from typing import Any

from replaydb import _core
from replaydb._store import Store, _reopen


def _reduce_for_worker(store: Store) -> tuple[Any, ...]:
    """multiprocessing pickles once per worker, so each gets its own repeatable seed."""
    return _reopen, store._reference()


def _flush_when_child_exits(_: object = None) -> None:
    """A child of multiprocessing skips atexit, but runs these."""
    util.Finalize(None, _core.flush_all, exitpriority=0)


def install() -> None:
    atexit.register(_core.flush_all)
    reduction.ForkingPickler.register(Store, _reduce_for_worker)
    _flush_when_child_exits()
    util.register_after_fork(_core, _flush_when_child_exits)
