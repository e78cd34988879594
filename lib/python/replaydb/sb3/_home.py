"""The one directory that a buffer may write, and the settings that it was given for it."""

from __future__ import annotations

import inspect
import os
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np

import replaydb
from replaydb import _arguments
from replaydb.errors import FormatError

STORE_OPTIONS = frozenset(inspect.signature(replaydb.open).parameters) - {"path", "capacity", "seed"}


class Home:
    """A model keeps its home when a loaded buffer takes the place of the one that it built."""

    def __init__(
        self,
        path: Any,
        buffer_size: int,
        options: Mapping[str, Any],
        *,
        resume: bool | None,
        keep_saves: int | None = None,
    ) -> None:
        if path is None:
            raise TypeError('the buffer needs a directory: pass replay_buffer_kwargs={"path": "runs/name"}')
        if unknown := sorted(options.keys() - STORE_OPTIONS):
            raise TypeError(
                f"the buffer got the option {unknown[0]!r}; of replaydb.open's it takes {sorted(STORE_OPTIONS)}"
            )
        if not isinstance(resume, bool | np.bool_ | None):
            raise TypeError(f"resume must be True, False or None, got {resume!r}")
        self.buffer_size = buffer_size
        self.options = dict(options)
        self.resume = None if resume is None else bool(resume)
        self.keep_saves = keep_saves
        self.given_path = os.fsdecode(_arguments.path(path))
        self.path = os.path.abspath(self.given_path)
        self.needs_folder = self.resume is False  # until it has one, `path` is the numbered folders' parent
        self.opened = False
        self.written = False
        self.zip_file: pathlib.Path | None = None  # of a loaded model that has no path but its zip's
        if self.needs_folder and self.read_only:
            raise ValueError('resume=False starts a new store, which mode="r" cannot write; leave one of them out')

    @property
    def read_only(self) -> bool:
        return self.options.get("mode") == "r"

    def is_at(self, directory: str) -> bool:
        return not self.needs_folder and os.path.realpath(self.path) == os.path.realpath(directory)

    def claim_folder(self) -> None:
        """With resume=False, moves into a new numbered folder. Of runs that want one number, `mkdir` lets one win."""
        if not self.needs_folder:
            return
        os.makedirs(self.path, exist_ok=True)
        number = _last_number(self.path)
        while True:
            number += 1
            try:
                os.mkdir(os.path.join(self.path, str(number)))
            except FileExistsError:
                continue
            break
        self.given_path, self.path = (os.path.join(parent, str(number)) for parent in (self.given_path, self.path))
        self.needs_folder = False

    def refuse_numbered_runs(self) -> None:
        """Explains a directory that is no store because resume=False has filled it."""
        if os.path.isdir(self.path) and (number := _last_number(self.path)):
            raise FormatError(
                f"{self.path!r} is not a store: it holds numbered folders, as resume=False makes them; pass "
                f"resume=False for a new run, or the path {os.path.join(self.path, str(number))!r} to continue the last"
            ) from None


def _last_number(parent: str) -> int:
    return max((int(name) for name in os.listdir(parent) if name.isascii() and name.isdigit()), default=0)
