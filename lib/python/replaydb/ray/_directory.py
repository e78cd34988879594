"""A sharded store's files on one node: the store `shard-N`, and `shard-N.json`, which names its sharded store."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from replaydb._files import sync
from replaydb.errors import CorruptError, FormatError

_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    store_id: str
    shards: int
    complete: bool  # If true, all shards were created, so an absent shard has been lost.


@dataclass(frozen=True)
class Contents:
    identity: tuple[str, int, int] | None  # This is the same on all nodes that share the directory.
    manifests: dict[int, Manifest]


def resolve(path: str) -> Path:
    """Expands the path on this node, since each node has its own `~` and variables."""
    expanded = os.path.expandvars(os.path.expanduser(path))
    if unset := re.search(r"\$(\w+|\{[^}]*\})", expanded):
        raise ValueError(f"path {path!r}: the variable {unset[0]} is not set on this node")
    if not os.path.isabs(expanded):
        raise ValueError(f"path {path!r} must be absolute on each node, got {expanded!r}")
    return Path(expanded)


def inspect(path: str) -> Contents:
    root = resolve(path)
    if not root.exists():
        return Contents(None, {})
    names = os.listdir(root) if root.is_dir() else [root.name]
    indices = [int(match[1]) for name in names if (match := re.fullmatch(r"shard-(\d+)\.json", name))]
    foreign = [name for name in names if not root.is_dir() or not re.match(r"\.|shard-\d|lost\+found$", name)]
    if foreign and not indices:
        raise FormatError(f"{root} holds something other than a sharded store, such as {foreign[0]!r}; use a new path")
    machine = Path("/proc/sys/kernel/random/boot_id").read_text()
    identity = (machine, root.stat().st_dev, root.stat().st_ino)
    return Contents(identity, {index: _read_manifest(root / f"shard-{index}.json") for index in indices})


def _read_manifest(file: Path) -> Manifest:
    try:
        found = json.loads(file.read_bytes())
        if found["format"] > _FORMAT:
            raise FormatError(f"{file} has the format {found['format']}; this replaydb reads {_FORMAT}, so upgrade it")
        return Manifest(str(found["store_id"]), int(found["shards"]), bool(found["complete"]))
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptError(f"{file} is damaged ({error}); replace it with a copy of another shard's") from None


def write_manifest(root: Path, index: int, manifest: Manifest) -> None:
    temporary = root / f"shard-{index}.json.new"
    temporary.unlink(missing_ok=True)  # Writing through a symbolic link would overwrite another file.
    with temporary.open("x") as file:
        json.dump({"format": _FORMAT, **vars(manifest)}, file)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(root / f"shard-{index}.json")
    sync(root)
