"""TorchRL's saves, as small references to checkpoints."""

from __future__ import annotations

import json
import os
import pathlib
import uuid
from typing import Any

from replaydb._arguments import Path
from replaydb._store import Store
from replaydb.errors import NotFoundError, SchemaError

_FILE = "replaydb-checkpoint.json"


def save(store: Store, head: int, name: str | None = None) -> dict[str, Any]:
    checkpoint = store.checkpoint(name)
    where = {"path": str(store.path), "checkpoint": checkpoint.name, "time": checkpoint.time}
    return {**where, "head": head, "max_size": store.capacity}


def restore(store: Store, saved: dict[str, Any]) -> int:
    """Returns the ring's head at the time."""
    if "checkpoint" not in saved:
        raise ValueError(f"expected the state of a replaydb storage, got one with the keys {sorted(saved)}")
    name = saved["checkpoint"]
    if (name, saved["time"]) not in [(checkpoint.name, checkpoint.time) for checkpoint in store.checkpoints()]:
        raise NotFoundError(
            f"{store.path} lacks the checkpoint {name!r} that was made in {saved['path']}: "
            "open that store or a copy of it, or load a newer save"
        )
    if saved["max_size"] != store.capacity:
        raise SchemaError(f"{name!r} was saved with max_size {saved['max_size']}, not {store.capacity}: resize first")
    store.restore(name)
    return int(saved["head"])


def dump(store: Store, head: int, folder: Path) -> None:
    """The earlier dump's checkpoint is dropped last, so that a crash leaves one of the two loadable."""
    file = pathlib.Path(folder) / _FILE
    file.parent.mkdir(parents=True, exist_ok=True)
    replaced = read(folder)["checkpoint"] if file.exists() else None
    _write_durably(file, json.dumps(save(store, head, f"torchrl-{uuid.uuid4().hex[:12]}")))
    if replaced in [checkpoint.name for checkpoint in store.checkpoints()]:
        store.drop_checkpoint(replaced)


def read(folder: Path) -> dict[str, Any]:
    file = pathlib.Path(folder) / _FILE
    if not file.exists():
        raise NotFoundError(f"{folder}: expected a dump of a replaydb storage, but there is no {_FILE}")
    return dict(json.loads(file.read_text()))


def _write_durably(file: pathlib.Path, text: str) -> None:
    draft = file.with_suffix(".new")
    draft.write_text(text)
    _sync(draft)
    draft.replace(file)
    _sync(file.parent)


def _sync(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
