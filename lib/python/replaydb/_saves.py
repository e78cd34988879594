"""A trainer's saves: making, finding, copying and releasing them. `BufferStore` is the caller.

A save is a checkpoint, and a dict of plain values that the trainer writes to its own files:

    checkpoint       the checkpoint's name; None if a read-only buffer was saved, which can make none
    time             the checkpoint's time, which tells it from another store's checkpoint of that name
    path             the store's absolute path
    given_path       the store's path as the user gave it, which may be relative
    path_from_file   the store's path from the folder of the save's file

Only `checkpoint` is required. The sidecar file `NAME.file` in the store's directory says which file holds the save
NAME.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
import secrets
import tempfile
import weakref
from collections.abc import Collection, Mapping
from typing import Any

from replaydb import _arguments, _core, _maintenance, _store
from replaydb._arguments import Path
from replaydb._records import Checkpoint
from replaydb._store import Store
from replaydb._warning import warn_caller
from replaydb.errors import Error, FormatError, NotFoundError

Save = Mapping[str, Any]

_SIDECAR = ".file"


def checkpoint(store: Store, prefix: str) -> Checkpoint:
    """Makes a checkpoint that replaces no other checkpoint, in this store or in any that it is copied to."""
    return store.checkpoint(f"{prefix}-{store._core.added()}-{secrets.token_hex(4)}")


def holds(directory: str, save: Save | None = None) -> bool:
    """Whether the directory has a store, and, if `save` is given, whether that store has its checkpoint."""
    if not os.path.isdir(directory) or not os.access(directory, os.R_OK | os.X_OK):
        return False
    try:
        with _store.open(directory, mode="r") as store:
            return save is None or save["checkpoint"] is None or any(_is_of(save, kept) for kept in store.checkpoints())
    except (NotFoundError, FormatError):
        return False


def path_beside_file(save: Save, file: Path | None) -> str | None:
    """Where the store is if it has moved together with the save's file."""
    if file is None or save.get("path_from_file") is None:
        return None
    return os.path.normpath(os.path.join(folder_of(file), save["path_from_file"]))


def folder_of(file: Path) -> str:
    return os.path.dirname(os.path.realpath(os.fsdecode(file)))


def find(save: Save, own_path: str | None, file: Path | None) -> str:
    """Returns the directory of the first store that holds the save. Every adapter finds its saves this way.

    The order is: the buffer's own path, the path from the save's file, the path as it was given, and the absolute path.
    """
    candidates = own_path, path_beside_file(save, file), save.get("given_path"), save.get("path")
    directories = list(dict.fromkeys(os.path.abspath(directory) for directory in candidates if directory is not None))
    if found := next((directory for directory in directories if holds(directory, save)), None):
        return found
    what = "store" if save["checkpoint"] is None else f"checkpoint {save['checkpoint']}"
    released = (
        " It may have been released by keep_saves, or its file saved over." if any(map(holds, directories)) else ""
    )
    raise NotFoundError(
        f"{what} not found. Looked in: {', '.join(directories)}.{released} Pass the store's directory as `path`."
    )


def copy_in(save: Save, directory: str) -> Save:
    """Gives the store in `directory` the save's checkpoint, and returns the copy.

    The copied steps may have other ids.
    """
    source, name = find(save, None, None), save["checkpoint"]
    with contextlib.ExitStack() as cleanup:
        if holds(directory, {"checkpoint": name}):  # All stores number their unnamed checkpoints alike.
            renamed = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="copy-", dir=directory))
            _maintenance.copy(source, renamed, checkpoint=name)
            with _store.open(renamed) as store:
                source, name = renamed, checkpoint(store, "copy").name
        _core.adopt_checkpoint(_arguments.path(source), name, _arguments.path(directory))
    return {"checkpoint": name, "time": save.get("time") if name == save["checkpoint"] else None, "path": directory}


def record_file(directory: str, name: str, file: Path) -> None:
    with open(os.path.join(directory, name + _SIDECAR), "xb") as sidecar:
        sidecar.write(_identity(file))


def forget_file(directory: str, name: str, unless: Path | None = None) -> None:
    """Forgets which file holds the save, unless it is the file `unless`.

    Once a second file holds the save too, saving over the first file must not release it.
    """
    sidecar = pathlib.Path(directory, name + _SIDECAR)
    if sidecar.is_file() and (unless is None or sidecar.read_bytes() != _identity(unless)):
        sidecar.unlink()


def saves_in_file(directory: str, file: Path) -> set[str]:
    """The names of the saves that were written to this file."""
    identity = _identity(file)
    return {
        sidecar.stem for sidecar in pathlib.Path(directory).glob("*" + _SIDECAR) if sidecar.read_bytes() == identity
    }


def release(store: Store, names: Collection[str]) -> None:
    present = {kept.name for kept in store.checkpoints()}
    for name in names:
        if name in present:
            store.drop_checkpoint(name)
        forget_file(str(store.path), name)


class Lease:
    """Drops a snapshot's checkpoint when the last snapshot that reads it has gone."""

    def __init__(self, save: Save, options: Mapping[str, Any]) -> None:
        needed = {name: options[name] for name in ("memory", "shared", "busy_timeout") if name in options}
        self.keep = weakref.finalize(self, _drop_checkpoint, save, needed, os.getpid()).detach


def _drop_checkpoint(save: Save, options: dict[str, Any], owner: int) -> None:
    if os.getpid() != owner:  # A forked child only borrows the snapshot.
        return
    try:
        with _store.open(save["path"], **options) as store:
            store.drop_checkpoint(save["checkpoint"])
    except NotFoundError:
        pass
    except Error as error:
        warn_caller(f"a deep copy's checkpoint stays on disk: {error}. Run `replaydb checkpoint drop` to release it.")


def _is_of(save: Save, kept: Checkpoint) -> bool:
    return kept.name == save["checkpoint"] and save.get("time") in (None, kept.time)


def _identity(file: Path) -> bytes:
    """Identifies a file by inode and path. A renamed file still holds its save when a new file takes its name."""
    return b"%d %s" % (os.stat(file).st_ino, os.fsencode(os.path.realpath(file)))
