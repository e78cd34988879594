"""Whole-store operations. Each returns a dict, works in a fixed amount of memory and is safe to kill."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from replaydb import _arguments, _core
from replaydb._arguments import Amount, Path
from replaydb._field import Field, declare


def prune(
    path: Path,
    *,
    keep_last: Amount | None = None,
    older_than: float | str | None = None,
    max_size: Amount | None = None,
    return_below: float | None = None,
    shorter_than: Amount | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Drops the steps that any rule selects. `return_below` and `shorter_than` select whole episodes.

    Steps that checkpoints hold stay on disk. The call raises BusyError while the store has a writer.
    """
    if isinstance(older_than, str):
        older_than = _core.parse_duration(older_than)
    return _core.prune(
        _arguments.path(path),
        None if keep_last is None else _arguments.count("keep_last", keep_last),
        None if older_than is None else _arguments.real("older_than", older_than),
        None if max_size is None else _arguments.size("max_size", max_size),
        None if return_below is None else _arguments.real("return_below", return_below),
        None if shorter_than is None else _arguments.count("shorter_than", shorter_than),
        bool(dry_run),
    )


def compact(path: Path) -> dict[str, Any]:
    """Gives free space back to the file system. It needs room for a copy of what is kept."""
    return _core.compact(_arguments.path(path))


def verify(path: Path, *, full: bool = True, repair: bool = False, dry_run: bool = False) -> dict[str, Any]:
    """Checks every checksum, or with `full=False` only the records and some steps. `repair` drops the damage."""
    return _core.verify(_arguments.path(path), bool(full), bool(repair), bool(dry_run))


def copy(source: Path, destination: Path, *, checkpoint: str | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Makes a consistent copy, even while a writer is running. A repeat copies only what is new.

    A copy that is newer than the source, or has been written to, raises ExistsError unless `overwrite` is given.
    """
    name = None if checkpoint is None else _arguments.name(checkpoint)
    return _core.copy(_arguments.path(source), _arguments.path(destination), name, bool(overwrite))


def merge(
    sources: Iterable[Path],
    destination: Path,
    *,
    capacity: Amount | None = None,
    fields: Mapping[str, Field] | None = None,
) -> dict[str, Any]:
    """Creates a store of the sources' live steps. It has no limit unless `capacity` is given.

    `fields` stores the steps under new declarations: `video`, `jpeg`, `resize`, a wider `dtype` or a `role`.

    The store gets the metadata that all sources agree on, and the result's `metadata_left_out` names the other keys.
    """
    if isinstance(sources, str):
        raise TypeError(f"sources must be a list of paths, got {sources!r}")
    limit = None if capacity is None else _arguments.step_limit(capacity)
    return _core.merge(
        [_arguments.path(source) for source in sources], _arguments.path(destination), limit, declare(fields)
    )
