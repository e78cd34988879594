"""Where a storage's steps are: its store, the path that it was given, and how a copy or a pickle gets its own."""

from __future__ import annotations

import contextlib
import os
import pathlib
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

from replaydb import _arguments, _finding, _maintenance, _store
from replaydb._store import Store
from replaydb.errors import NotFoundError
from replaydb.torchrl._scratch import Scratch

# An empty file of such a name tells a store and its copies from others that are called the same.
_TAG = "torchrl-{}.tag"


class Location:
    """`given_path` may be relative. Only the store of a deep copy has a `scratch`."""

    def __init__(self, store: Store, given_path: str, scratch: Scratch | None = None) -> None:
        self.store = store
        self.given_path = given_path
        self._scratch = scratch
        self._warned = False

    @property
    def read_only(self) -> bool:
        return bool(self.store._settings["mode"] == "r")

    def copy(self) -> Location:
        """A temporary store with the same steps. What cannot be written needs no copy."""
        _, fields, settings = self.store._reference()
        if self.read_only:
            return Location(_store._reopen(os.fsencode(self.store.path), fields, settings), self.given_path)
        # A copy of a copy lies beside it, so that either can go first.
        home, given_home = self.store.path, pathlib.Path(self.given_path)
        if self._scratch is not None:
            home, given_home = home.parent, given_home.parent
        scratch = Scratch(home)
        _maintenance.copy(self.store.path, scratch.path)
        scratch.stores.append(store := _store._reopen(os.fsencode(scratch.path), fields, settings))
        return Location(store, str(given_home / scratch.path.name), scratch)

    def keep(self) -> None:
        """For when a save is about to refer to the store."""
        if self._scratch is not None:
            self._scratch.keep()

    def warn_if_temporary(self) -> None:
        if self._scratch is not None and not self._warned and not self._scratch.kept:
            warnings.warn(
                f"this buffer is a deep copy: its steps go to {self.store.path}, which is deleted with it unless you "
                "save it with dumps",
                stacklevel=2,
            )
        self._warned = True

    @contextlib.contextmanager
    def closed(self) -> Iterator[None]:
        """Gives up the right to write for a while. The same `store` object works again afterwards."""
        reference = self.store._reference()
        try:
            self.store.close()
            yield
        finally:
            self.store._core = _store._reopen(*reference)._core

    def to_reference(self) -> dict[str, Any]:
        self.keep()
        path, fields, settings = self.store._reference()
        paths = [self.given_path, os.fsdecode(path)]
        return {"paths": paths, "fields": fields, "settings": settings, "tag": self._tag(), "process": os.getpid()}

    @classmethod
    def from_reference(cls, reference: dict[str, Any]) -> Location:
        """A store that is not at the saved path must have the tag."""
        (given_path, saved_path), tag = reference["paths"], reference["tag"]
        places = () if tag is None else _finding.places(given_path, saved_path)
        for path in *(place for place in places if os.path.exists(os.path.join(place, tag))), saved_path:
            if _finding.checkpoints_at(path) is not None:
                settings = dict(reference["settings"])
                store = _store._reopen(_arguments.path(path), reference["fields"], settings, reference["process"])
                return cls(store, path if os.path.isabs(given_path) else given_path)
        raise NotFoundError(
            f"this pickle holds no steps, and its store is neither at {saved_path} nor near the pickle; put the "
            "store back, or make a new buffer with a Storage on the store's present path"
        )

    def _tag(self) -> str | None:
        """None if the store has none and this handle only reads."""
        tag = min(self.store.path.glob(_TAG.format("*")), default=None)
        if tag is None and not self.read_only:
            (tag := self.store.path / _TAG.format(uuid.uuid4().hex[:12])).touch()
        return None if tag is None else tag.name
