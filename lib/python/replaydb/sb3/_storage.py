"""When a buffer's store is opened, and how a loaded save becomes that store's contents."""

from __future__ import annotations

import copy
import gc
import os
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import replaydb
from replaydb import _arguments, _core
from replaydb._store import Store
from replaydb.errors import FormatError, NotFoundError, ReadOnlyError
from replaydb.sb3 import _mistakes, _saves
from replaydb.sb3._capacity import check_capacity, rounded
from replaydb.sb3._home import Home
from replaydb.sb3._layout import Layout
from replaydb.sb3._saves import Save

_writers: weakref.WeakSet[Storage] = weakref.WeakSet()


class Storage:
    """Opens the store at first use, and creates or restores it only at the first change.

    SB3 builds a buffer whenever it loads a model, and a pickle may be loaded just to look at it. Either can happen
    beside a live run. A save is read from whichever store holds it, but only the one at `home` is ever written.
    """

    def __init__(self, home: Home, layout: Layout) -> None:
        self.home = home
        self.layout = layout
        self.steps_found: int | None = None  # before the first change
        self._store: Store | None = None
        self._writing = False
        self._save: Save | None = None  # what is read, until a change restores it
        self._saved_options: dict[str, Any] = {}  # the pickle's, for what `home` leaves open
        self._saved_paths: list[str] = []  # the store's, as given and absolute, when the pickle was written
        self._keeps_replaced_steps = False
        self._original: Home | None = None  # of a deep copy

    @classmethod
    def load(cls, saved: dict[str, Any], layout: Layout, model_path: str | None) -> Storage:
        """Until `move_to` gives it a model's home, its home is the store that holds the save."""
        name, (given_path, saved_path) = saved["checkpoint"], saved["paths"]
        directory = _saves.find_store(name, given_path, saved_path, model_path)
        home = Home(directory, saved["buffer_size"], saved["options"], resume=True, keep_saves=saved["keep_saves"])
        home.given_path, home.opened = (directory if os.path.isabs(given_path) else given_path), True
        storage = cls(home, layout)
        storage._save = None if name is None else Save(directory, name)
        storage._saved_options, storage._saved_paths = saved["options"], saved["paths"]
        return storage

    @property
    def reads_a_save(self) -> bool:
        return self._save is not None

    @property
    def reads_another_store(self) -> bool:
        return self._save is not None and not self.home.is_at(self._save.directory)

    def declares(self, field: str) -> bool:
        return field in (self._options.get("fields") or {})

    def move_to(self, home: Home) -> bool:
        """Makes a model's home the place of this buffer's changes. False for a read-only buffer that stays one."""
        same_store = home.is_at(self.home.path)
        if self.home.read_only and self._save is None:
            return False
        if self._original is not None and (same_store or home is self._original or home.is_at(self._original.path)):
            return False
        if self._save is None and not same_store:  # it was changed before the model got it
            self._save = _saves.make_copy(self.for_writing(), self._options)
        elif self._save is not None and self._saved_paths and not same_store:
            home = _mistakes.follow_zip(home, self._save, self._saved_paths)
            same_store = home.is_at(self.home.path)
        if same_store and home.keep_saves is None:
            home.keep_saves = self.home.keep_saves
        if self._save is not None and not same_store:
            self._keeps_replaced_steps = _mistakes.warn_of_replacing(home, self._save, self._saved_paths)
        if self._save is not None:
            self.close()
        self.home, self._original = home, None
        return True

    def for_reading(self) -> Store | None:
        """None while there is no store."""
        if self._store is None or self._store.closed:
            self._store, self._writing = None, False
            if self._save is not None:
                self._store = self._open_save(self._save)
            elif self._home_has_store():
                self._store = self._open_live()
        return self._store

    def for_writing(self) -> Store:
        store = self._store
        if store is not None and self._writing and not store.closed:
            return store
        self.home.claim_folder()
        self._warn_of_other_writers()
        store = (self.for_reading() or self._open_live()) if self._save is None else self._restore(self._save)
        self._store, self._writing, self._save = store, True, None
        self.home.written = True
        _writers.add(self)
        if self.steps_found is None:
            self.steps_found = len(store)
        return store

    def close(self) -> None:
        store, self._store, self._writing = self._store, None, False
        if store is not None:
            store.close()

    def save(self) -> dict[str, Any]:
        """Makes a checkpoint, and returns the plain data that `load` takes."""
        home, save = self.home, self._save
        if save is None and not home.read_only:
            save = _saves.make_save(self.for_writing(), home.keep_saves)
        elif save is not None and self.reads_another_store and not home.read_only:
            self._copy_in(save)  # so that the new pickle needs no store but its own model's
            save = Save(home.path, save.name)
        if save is not None and save.lease is not None:
            save.lease.keep()
        at_home = save is None or home.is_at(save.directory)
        return {
            "paths": [home.given_path, home.path] if save is None or at_home else [save.directory] * 2,
            "buffer_size": home.buffer_size,
            "options": self._options,
            "keep_saves": home.keep_saves,
            "checkpoint": None if save is None else save.name,
        }

    def snapshot(self) -> Storage:
        """Reads the steps as they are now, and cannot write: that would take the original's store back."""
        save = self._save
        if save is None and not self.home.read_only:
            save = _saves.make_copy(self.for_writing(), self._options)
        options = {**self._options, "mode": "r"}
        home = Home(self.home.path if save is None else save.directory, self.home.buffer_size, options, resume=True)
        home.opened = True
        snapshot = Storage(home, self.layout)
        snapshot._save, snapshot._saved_options, snapshot._original = save, options, self._original or self.home
        return snapshot

    def without_lease(self) -> Storage:
        """The same snapshot, which can be saved without keeping its checkpoint for good."""
        twin = copy.copy(self)
        twin._save = self._save and Save(self._save.directory, self._save.name)
        return twin

    @property
    def _options(self) -> dict[str, Any]:
        of_old_store = ("mode", "checkpoint", "max_disk")
        return {key: value for key, value in self._saved_options.items() if key not in of_old_store} | self.home.options

    def _home_has_store(self) -> bool:
        if self.home.needs_folder or not os.path.exists(self.home.path):
            return False
        try:
            replaydb.open(self.home.path, mode="r").close()
        except NotFoundError:
            return False
        except FormatError:
            self.home.refuse_numbered_runs()
            raise
        return True

    def _open_live(self) -> Store:
        def check_size(store: Store) -> None:
            if not self.home.opened:
                check_capacity(store, self.home.buffer_size, self.layout.n_envs, strict=True)
                self.home.opened = True

        return _prepared(self._open_home(), check_size)

    def _open_home(self) -> Store:
        capacity = None if self._home_has_store() else rounded(self.home.buffer_size, self.layout.n_envs)
        store = replaydb.open(self.home.path, capacity=capacity, **self._options)
        if self.home.options.get("mode") == "x":
            self.home.options["mode"] = "a"
        return _prepared(store, self.layout.check)

    def _open_save(self, save: Save) -> Store:
        options = {key: value for key, value in self._saved_options.items() if key.startswith("priority_")}
        options.update({key: value for key, value in self._options.items() if key in ("memory", "threads")})
        return _prepared(replaydb.open(save.directory, mode="r", checkpoint=save.name, **options), self.layout.check)

    def _restore(self, save: Save) -> Store:
        def go_back(store: Store) -> None:
            store.restore(save.name, cut=False)
            if copied and save.of_copy:
                store.drop_checkpoint(save.name)
            if not self.home.opened:
                self.home.opened = True
                check_capacity(store, self.home.buffer_size, self.layout.n_envs, strict=False)

        self.close()  # so that two handles never hold a memory budget each
        copied = self._copy_in(save)
        return _prepared(self._open_home(), go_back)

    def _copy_in(self, save: Save) -> bool:
        """Gives the store at home the save's checkpoint. False if it had it."""
        home = self.home
        if home.read_only:
            raise ReadOnlyError(
                f'this buffer only reads {home.path!r}: it is a deep copy, or has mode="r"; to change its steps, '
                "assign it to a model that has a `path` of its own"
            )
        home.claim_folder()
        held = _saves.holds(home.path, save.name)
        if held and home.options.get("mode") == "x":  # the run is going on in the store that it created
            home.options["mode"] = "a"
        if self._keeps_replaced_steps:
            with self._open_home() as store:
                _saves.make_numbered(store, _mistakes.BEFORE_LOAD)
            self._keeps_replaced_steps = False
        if held:
            return False
        if not _saves.holds(save.directory, save.name):
            raise NotFoundError(
                f"the checkpoint {save.name!r} of the store {save.directory!r} has gone since this buffer was loaded "
                "from it; bring the store back, or load another save"
            )
        for replaced in list(_writers):
            if replaced.home is home:
                replaced.close()
        self._open_home().close()  # creates it with the model's own limits
        _core.adopt_checkpoint(_arguments.path(save.directory), save.name, _arguments.path(home.path))
        return True

    def _warn_of_other_writers(self) -> None:
        if self.home.read_only or self._options.get("shared") or not self._has_other_writer():
            return
        gc.collect()  # a model that was dropped may linger in a reference cycle
        if self._has_other_writer():
            warnings.warn(
                f"two live buffers write the store {self.home.path!r}, so they share its steps, and a reset or a "
                "loaded save of one replaces the other's; give each model a `path` of its own or resume=False, or "
                "call replay_buffer.close() on the one that is done",
                stacklevel=2,
            )

    def _has_other_writer(self) -> bool:
        return any(
            other._writing and other.home is not self.home and self.home.is_at(other.home.path)
            for other in _writers
            if other._store is not None and not other._store.closed
        )


def _prepared(store: Store, prepare: Callable[[Store], None]) -> Store:
    """Closes a store that turns out to be unusable, so that an exception does not keep it open."""
    try:
        prepare(store)
    except BaseException:
        store.close()
        raise
    return store
