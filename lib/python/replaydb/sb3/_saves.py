"""The checkpoints that pickles and deep copies refer to: making them, finding them, releasing them."""

from __future__ import annotations

import itertools
import os
import secrets
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import replaydb
from replaydb import _finding
from replaydb._store import Store
from replaydb.errors import Error, NotFoundError

_SAVE_PREFIX = "sb3-"
_COPY_PREFIX = "copy-"


class Lease:
    """Drops a deep copy's checkpoint when the last copy that reads it has gone."""

    def __init__(self, directory: str, name: str, options: Mapping[str, Any]) -> None:
        needed = {key: options[key] for key in ("memory", "shared", "busy_timeout") if key in options}
        self._release = weakref.finalize(self, _drop_copy, directory, name, needed, os.getpid())

    def keep(self) -> None:
        self._release.detach()


@dataclass(frozen=True)
class Save:
    """A checkpoint, and the store that it is read from."""

    directory: str
    name: str
    lease: Lease | None = None  # a deep copy's

    @property
    def of_copy(self) -> bool:
        return self.name.startswith(_COPY_PREFIX)


def make_save(store: Store, keep: int | None) -> Save:
    name = _checkpoint(store, _SAVE_PREFIX)
    if keep is not None:
        for old in [found for found in store.checkpoints() if found.name.startswith(_SAVE_PREFIX)][:-keep]:
            store.drop_checkpoint(old.name)
    return Save(str(store.path), name)


def make_copy(store: Store, options: Mapping[str, Any]) -> Save:
    directory, name = str(store.path), _checkpoint(store, _COPY_PREFIX)
    return Save(directory, name, Lease(directory, name, options))


def make_numbered(store: Store, name: str) -> None:
    """A checkpoint that replaces none: `name`, or else `name-2`, and so on."""
    taken = {found.name for found in store.checkpoints()}
    names = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
    store.checkpoint(next(free for free in names if free not in taken))


def holds(directory: str, name: str | None) -> bool:
    """Whether a store is there, with that checkpoint if one is named."""
    found = _finding.checkpoints_at(directory)
    return found is not None and (name is None or name in found)


def find_store(name: str | None, given_path: str, saved_path: str, model_path: str | None) -> str:
    """Where the store of a pickle that is being loaded is now. A save's name is random, so it tells its store."""
    places = _finding.places(given_path, saved_path)
    if name is None:  # a read-only buffer's pickle: nothing tells its store from another of that name
        places = [os.path.abspath(given_path), saved_path, *places]
    elif model_path is not None:
        places.append(model_path)
    found = next((place for place in places if holds(place, name)), None)
    if found is None and name is not None:
        raise NotFoundError(
            f"this saved buffer refers to the checkpoint {name!r} of the store {saved_path!r}, which is neither there "
            "nor near the pickle; the pickle holds no steps, so keep the store's directory with it, or make that "
            "directory the model's `path` and call model.load_replay_buffer, and load a save that keep_saves or "
            "`replaydb checkpoint drop` has not released"
        )
    return found or saved_path


def _checkpoint(store: Store, prefix: str) -> str:
    return store.checkpoint(f"{prefix}{store.stats()['added']}-{secrets.token_hex(4)}").name


def _drop_copy(directory: str, name: str, options: dict[str, Any], owner_pid: int) -> None:
    if os.getpid() != owner_pid:  # a forked child only borrows the copy
        return
    try:
        with replaydb.open(directory, **options) as store:
            store.drop_checkpoint(name)
    except NotFoundError:
        pass
    except Error as error:
        warnings.warn(
            f"the checkpoint {name!r} of a deep copy stays on disk: {error}; release it with "
            "`replaydb checkpoint drop`",
            stacklevel=1,
        )
