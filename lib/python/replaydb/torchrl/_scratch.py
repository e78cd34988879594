"""Temporary stores inside a store's directory, since a buffer writes nowhere else.

The store `copy-X` is temporary while the file `copy-X.temporary` lies beside it. Its owner holds a lock on that file,
so a file that nobody has locked was left by a process that was killed.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pathlib
import shutil
import uuid
import warnings
import weakref

from replaydb import _core
from replaydb._files import sync

_MARKER = ".temporary"


class Scratch:
    """A place for a store under `home`. It is deleted with this object, or at exit, unless it is kept."""

    def __init__(self, home: pathlib.Path) -> None:
        remove_abandoned(home)
        self.path = home / f"copy-{uuid.uuid4().hex[:12]}"
        # These are closed before the deletion. A Python Store would keep its owner alive.
        self.handles: list[_core.Store] = []
        self._warned = False
        self._marker = self.path.with_suffix(_MARKER)
        lock = os.open(self._marker, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        self.release = weakref.finalize(self, _release, self._marker, lock, self.handles, os.getpid())
        fcntl.flock(lock, fcntl.LOCK_EX)

    def warn_once(self) -> None:
        """Warns at the first write to a deep copy that its steps are temporary."""
        if not self._warned and self._marker.exists():
            warnings.warn(
                f"this buffer is a deep copy: its steps go to {self.path}, which is deleted with it unless you save it",
                stacklevel=2,
            )
        self._warned = True

    def keep(self) -> None:
        self._marker.unlink(missing_ok=True)
        sync(self._marker.parent)


def remove_abandoned(home: pathlib.Path) -> None:
    for marker in home.glob(f"copy-*{_MARKER}"):
        with contextlib.suppress(OSError), marker.open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if marker.exists():  # The owner may have kept the store meanwhile.
                _remove(marker)


def _release(marker: pathlib.Path, lock: int, handles: list[_core.Store], owner: int) -> None:
    try:
        if os.getpid() == owner and marker.exists():
            for handle in handles:
                handle.close(True)
            _remove(marker)
    finally:
        os.close(lock)


def _remove(marker: pathlib.Path) -> None:
    shutil.rmtree(marker.with_suffix(""), ignore_errors=True)
    marker.unlink(missing_ok=True)
