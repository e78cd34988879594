"""When a buffer's store is opened, and what its pickle refers to."""

from __future__ import annotations

import inspect
import os
import secrets
from collections.abc import Callable
from typing import Any

import replaydb
from replaydb import _arguments
from replaydb._store import Store
from replaydb.errors import NotFoundError, SchemaError

_SAVE_PREFIX = "sb3-"
_MAX_ENVS = 4096
_OPTIONS = set(inspect.signature(replaydb.open).parameters) - {"path", "capacity", "seed"}


class Storage:
    """Opens the store at first use, and creates or restores it only at the first change.

    SB3 builds a buffer whenever it loads a model, and a pickle may be loaded just to look at it. Either can happen
    beside a live run.
    """

    def __init__(
        self, path: Any, buffer_size: int, n_envs: int, options: dict[str, Any], check: Callable[[Store], None]
    ) -> None:
        if path is None:
            raise TypeError('the buffer needs a directory: pass replay_buffer_kwargs={"path": "runs/name"}')
        if unknown := sorted(options.keys() - _OPTIONS):
            raise TypeError(f"the buffer got the option {unknown[0]!r}; of replaydb.open's it takes {sorted(_OPTIONS)}")
        self._given_path = os.fsdecode(_arguments.path(path))
        self.path = os.path.abspath(self._given_path)
        self._buffer_size = buffer_size
        self._n_envs = n_envs
        self._options = options
        self._check = check
        self._store: Store | None = None
        self._loaded_save: str | None = None  # the checkpoint that is read, until a change restores it

    def for_reading(self) -> Store | None:
        """None while there is no store."""
        if self._store is None or self._store.closed:
            self._store = None
            if self._loaded_save is not None:
                self._store = self._open_save(self._loaded_save)
            elif os.path.exists(self.path) and (capacity := self._stored_capacity()) is not False:
                self._store = self._open(capacity)
        return self._store

    def for_writing(self) -> Store:
        store = self._store
        if store is not None and self._loaded_save is None and not store.closed:
            return store
        if self._loaded_save is None:
            capacity = self._stored_capacity()
            self._store = self._open(_rounded(self._buffer_size, self._n_envs) if capacity is False else capacity)
            return self._store
        self.close()  # so that two handles never hold a memory budget each
        store = self._open(None)
        try:
            store.restore(self._loaded_save, cut=False)
        except BaseException:
            store.close()
            raise
        self._store, self._loaded_save = store, None
        return store

    def close(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            store.close()

    def save(self, keep: int | None) -> dict[str, Any]:
        """Makes a checkpoint, and returns the plain data that `load` takes."""
        name = self._loaded_save
        if name is None and self._options.get("mode") != "r":
            store = self.for_writing()
            name = store.checkpoint(f"{_SAVE_PREFIX}{store.stats()['added']}-{secrets.token_hex(4)}").name
            if keep is not None:
                for old in [found for found in store.checkpoints() if found.name.startswith(_SAVE_PREFIX)][:-keep]:
                    store.drop_checkpoint(old.name)
        return {
            "paths": [self._given_path, self.path],
            "buffer_size": self._buffer_size,
            "options": dict(self._options),
            "checkpoint": name,
        }

    @classmethod
    def load(cls, saved: dict[str, Any], n_envs: int, check: Callable[[Store], None]) -> Storage:
        """A relative path is tried first, so that a moved or copied project uses its own store."""
        name, (given_path, absolute_path) = saved["checkpoint"], saved["paths"]
        storage = cls(given_path, saved["buffer_size"], n_envs, saved["options"], check)
        if not _holds(storage.path, name):
            storage.path = absolute_path
        if name is not None and not _holds(storage.path, name):
            raise NotFoundError(
                f"this saved buffer refers to the checkpoint {name!r} of the store {absolute_path!r}, which is not "
                "there; the pickle holds no steps, so keep the store's directory with it, and load a save that "
                "keep_saves or `replaydb checkpoint drop` has not released"
            )
        storage._loaded_save = name
        return storage

    def _stored_capacity(self) -> Any:
        """False if there is no store. Another number of envs may have rounded the same `buffer_size` differently."""
        try:
            with replaydb.open(self.path, mode="r") as store:
                capacity = store.capacity
        except NotFoundError:
            return False
        counts = (self._n_envs, *range(1, min(self._buffer_size // 2, _MAX_ENVS) + 1))
        if capacity is not None and all(_rounded(self._buffer_size, n_envs) != capacity for n_envs in counts):
            raise SchemaError(
                f"buffer_size is {self._buffer_size}, but the store {self.path!r} has the capacity {capacity}; "
                "pass that as buffer_size, or change it with `replaydb resize` or Store.resize"
            )
        return capacity

    def _open(self, capacity: int | None) -> Store:
        store = self._checked(replaydb.open(self.path, capacity=capacity, **self._options))
        if self._options.get("mode") == "x":
            self._options["mode"] = "a"
        return store

    def _open_save(self, name: str) -> Store:
        options: dict[str, Any] = {**self._options, "mode": "r", "checkpoint": name, "shared": False}
        return self._checked(replaydb.open(self.path, **options))

    def _checked(self, store: Store) -> Store:
        try:
            self._check(store)
        except BaseException:
            store.close()
            raise
        return store


def _rounded(buffer_size: int, n_envs: int) -> int:
    """SB3 holds whole rows of one step per env."""
    return max(buffer_size // n_envs, 1) * n_envs


def _holds(path: str, checkpoint: str | None) -> bool:
    try:
        with replaydb.open(path, mode="r") as store:
            return checkpoint is None or any(found.name == checkpoint for found in store.checkpoints())
    except NotFoundError:
        return False
