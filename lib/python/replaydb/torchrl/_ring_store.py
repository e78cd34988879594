"""The store behind a `Storage`: the trainers' rule for saves and `resume`, with what TorchRL adds to it."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import torch

from replaydb import _maintenance
from replaydb._arguments import Path
from replaydb._buffer_store import BufferStore
from replaydb._files import sync
from replaydb._saves import Save
from replaydb._store import Store
from replaydb.errors import NotFoundError
from replaydb.torchrl._ring import capacity_of
from replaydb.torchrl._scratch import Scratch

TRAINER = "torchrl"

_DUMP_FILE = "replaydb-checkpoint.json"


class RingStore(BufferStore):
    """Only a deep copy has a `scratch`."""

    scratch: Scratch | None = None
    _restored_flag: torch.Tensor | None = None  # This flag in shared memory exists while a loaded save is only read.

    @property
    def shared(self) -> bool:
        return bool(self.options.get("shared"))

    @contextlib.contextmanager
    def saving(self, file: Path | None = None) -> Iterator[dict[str, Any]]:
        with super().saving(file) as save:
            if self.scratch is not None:
                self.scratch.keep()
            yield save

    def dump(self, folder: Path, ring_state: dict[str, Any]) -> None:
        """Writes a save into the dump's folder.

        The file is written in one piece and the earlier save is released last, so a crash leaves one of the two saves.
        """
        file = pathlib.Path(os.fsdecode(folder), _DUMP_FILE)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        with self.saving(file) as save:
            with file.open("r+b") as stream:
                stream.write(json.dumps(save | ring_state).encode().ljust(file.stat().st_size))
            sync(file)
            sync(file.parent)

    def load(self, save: Save, file: Path | None = None) -> None:
        super().load(save, file)
        if self.loaded is not None and not self.read_only and self._restored_flag is None:
            self._restored_flag = torch.zeros((), dtype=torch.bool).share_memory_()  # type: ignore[no-untyped-call]

    def load_and_restore(self, save: Save, file: Path | None) -> None:
        """Loads a save. If this call raises, nothing has changed.

        Workers and collectors read the store itself, so the save is restored at once, unless that would drop the
        later steps of a run that the caller may only want to look at.
        """
        previous = self.loaded
        self.load(save, file)
        if self.read_only or not (self.owns_steps or self.shared or self._save_is_foreign):
            return
        try:
            self.for_writing()
        except BaseException:
            if previous is None:
                self._read_live()
            else:
                self.load(previous)
            raise

    def follow_restore(self) -> None:
        """Moves the workers on from a loaded save to the live store, once their parent has restored the save."""
        if self._restored_flag is None:
            return
        if self.loaded is None:
            self._restored_flag.fill_(True)
            self._restored_flag = None
        elif self._restored_flag:
            self.owns_steps = True
            self._read_live()

    def copy(self) -> RingStore:
        """A temporary store with the same steps. A read-only store needs no copy."""
        duplicate = self.duplicate()
        if self.read_only:
            return duplicate
        if self.loaded is None:
            self.store.flush()
        # A copy of a copy lies beside it, so that either can go first.
        home, given_home = pathlib.Path(self.path), pathlib.Path(self.given_path)
        if self.scratch is not None:
            home, given_home = home.parent, given_home.parent
        duplicate.scratch = scratch = Scratch(home)
        _maintenance.copy(self.path, scratch.path, checkpoint=self.loaded["checkpoint"] if self.loaded else None)
        duplicate.path, duplicate.given_path = str(scratch.path), str(given_home / scratch.path.name)
        duplicate.owns_steps, duplicate.loaded, duplicate._restored_flag = (
            self.owns_steps or self.loaded is not None,
            None,
            None,
        )
        return duplicate

    def state_for_worker(self) -> dict[str, Any]:
        """The state to send to a worker. The store pickles as it does for any worker: flushed, and with a new seed."""
        return {**vars(self.duplicate()), "scratch": None, "_store": self.store}

    @classmethod
    def of_worker(cls, state: dict[str, Any]) -> RingStore:
        worker = object.__new__(cls)
        vars(worker).update(state, _store=None)
        worker._use(state["_store"])
        return worker

    def delete(self) -> bool:
        """Deletes this run's steps, and then the store unless it holds saves. Returns whether it did."""
        store = self._store
        if store is None or store.closed or self.read_only or self.loaded is not None:
            return False
        if len(store) and not (self.owns_steps or self.resume):
            return False
        with store:
            store.clear()
            if store.checkpoints():
                return True
        folder = pathlib.Path(self.path)
        for name in "data.mdb", "replaydb.json", "replaydb.index", "replaydb.lock", "replaydb.reserve":
            (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # The user's own files stay, and the folder with them.
            folder.rmdir()
        return True

    def _use(self, opened: Store) -> Store:
        if self.scratch is not None:
            self.scratch.handles.append(opened._core)
        return super()._use(opened)

    def _read_live(self) -> None:
        self.loaded = self._restored_flag = None
        self._use(self._open_live())

    def _check(self, store: Store) -> None:
        capacity_of(store)


def read_dump(folder: Path) -> tuple[dict[str, Any], pathlib.Path]:
    """Returns the save in a dump's folder, and the file that holds it."""
    file = pathlib.Path(os.fsdecode(folder), _DUMP_FILE)
    if not file.is_file() or not file.stat().st_size:
        raise NotFoundError(f"{folder!s}: expected a dump of a replaydb storage, but there is no {_DUMP_FILE}")
    save = json.loads(file.read_text())
    return {"path_from_file": save.get("path_from_dump"), **save}, file  # Version 0.2.0 used the other key.
