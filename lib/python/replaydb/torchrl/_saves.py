"""TorchRL's dumps and state dicts, as small references to checkpoints.

A checkpoint is known by its name and its time together, which it keeps in every copy of its store.
"""

from __future__ import annotations

import json
import os
import pathlib
import uuid
from typing import Any

from replaydb import _arguments, _core, _maintenance, _store
from replaydb._arguments import Path
from replaydb._finding import checkpoints_at
from replaydb.errors import NotFoundError, ReadOnlyError, SchemaError
from replaydb.torchrl._location import Location
from replaydb.torchrl._scratch import Scratch, sync

_FILE = "replaydb-checkpoint.json"


def save(location: Location, head: int, name: str | None = None) -> dict[str, Any]:
    checkpoint = location.store.checkpoint(name)
    location.keep()
    where = {"path": str(location.store.path), "given_path": location.given_path}
    what = {"checkpoint": checkpoint.name, "time": checkpoint.time, "head": head, "max_size": location.store.capacity}
    return {**where, **what}


def restore(location: Location, saved: dict[str, Any]) -> int:
    """Returns the ring's head at the time. A save from another store is copied in."""
    if "checkpoint" not in saved:
        raise ValueError(
            f"expected the state of a replaydb storage, got one with the keys {sorted(saved)}; load it into the kind "
            "of storage that saved it, and extend this buffer from that one"
        )
    store, name = location.store, saved["checkpoint"]
    if location.read_only:
        raise ReadOnlyError(f"{store.path} is open with mode='r'; to read this save, also pass checkpoint={name!r}")
    own = {checkpoint.name: checkpoint.time for checkpoint in store.checkpoints()}
    source = None if own.get(name) == saved["time"] else _find_source(location, saved)
    if saved["max_size"] != store.capacity:
        raise SchemaError(
            f"{name!r} was saved with max_size {saved['max_size']}, not {store.capacity}: "
            f"call storage.store.resize({saved['max_size']}) first"
        )
    if source is None:
        store.restore(name)
    elif name in own:
        _restore_under_another_name(location, source, name)
    else:
        _copy_in_and_restore(location, source, name)
    return int(saved["head"])


def dump(location: Location, head: int, folder: Path) -> None:
    """The earlier dump's checkpoint is dropped last, so that a crash leaves one of the two loadable."""
    store, file = location.store, pathlib.Path(folder).resolve() / _FILE
    file.parent.mkdir(parents=True, exist_ok=True)
    replaced = read(folder)["checkpoint"] if file.exists() else None
    saved = {**save(location, head, _new_name()), "path_from_dump": os.path.relpath(store.path, file.parent)}
    _write_durably(file, json.dumps(saved))
    if replaced in [checkpoint.name for checkpoint in store.checkpoints()]:
        store.drop_checkpoint(replaced)


def read(folder: Path) -> dict[str, Any]:
    file = pathlib.Path(folder).resolve() / _FILE
    if not file.exists():
        raise NotFoundError(f"{folder}: expected a dump of a replaydb storage, but there is no {_FILE}")
    saved = dict(json.loads(file.read_text()))
    if "path_from_dump" in saved:
        saved["moved_path"] = os.path.normpath(file.parent / saved["path_from_dump"])
    return saved


def _find_source(location: Location, saved: dict[str, Any]) -> str:
    name = saved["checkpoint"]
    paths = list(dict.fromkeys(saved[key] for key in ("moved_path", "given_path", "path") if key in saved))
    for path in paths:
        if (checkpoints_at(path) or {}).get(name) == saved["time"]:
            return str(path)
    raise NotFoundError(
        f"{location.store.path} lacks the checkpoint {name!r} of this save, and it is not at {' or '.join(paths)}: "
        "give the Storage the present path of the store that made the save, or load a newer save"
    )


def _copy_in_and_restore(location: Location, source: Path, name: str) -> None:
    with location.closed():
        _core.adopt_checkpoint(_arguments.path(source), name, _arguments.path(location.store.path))
    location.store.restore(name)


def _restore_under_another_name(location: Location, source: Path, name: str) -> None:
    """Every store numbers its unnamed checkpoints alike, and this store's own of that name may be a save too."""
    scratch, other_name = Scratch(location.store.path), _new_name()
    try:
        _maintenance.copy(source, scratch.path, checkpoint=name)
        with _store.open(scratch.path) as renaming:
            renaming.checkpoint(other_name)
        _copy_in_and_restore(location, scratch.path, other_name)
        location.store.drop_checkpoint(other_name)
    finally:
        scratch.release()


def _new_name() -> str:
    return f"torchrl-{uuid.uuid4().hex[:12]}"


def _write_durably(file: pathlib.Path, text: str) -> None:
    draft = file.with_suffix(".new")
    draft.write_text(text)
    sync(draft)
    draft.replace(file)
    sync(file.parent)
