"""The handle on a store's directory."""

from __future__ import annotations

import json
import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from replaydb import _arguments, _core
from replaydb._arguments import Amount, Path
from replaydb._base_store import BaseStore
from replaydb._batch import register_collate
from replaydb._core import Field as Declaration
from replaydb._field import Field, Limiter, declare, describe
from replaydb._metadata import encode_metadata
from replaydb._reading import Readable
from replaydb._records import Checkpoint, Episode, Match, check_match, each_episode, unwrap_episodes
from replaydb._view import View, Where, parse_where


def open(
    path: Path,
    *,
    capacity: Amount | None = None,
    max_disk: Amount | None = None,
    memory: Amount = "256MiB",
    seed: int | None = None,
    fields: Mapping[str, Field] | None = None,
    mode: Literal["a", "x", "r"] = "a",
    shared: bool = False,
    priority_alpha: float | None = None,
    priority_eps: float | None = None,
    commit_interval: float = 5.0,
    threads: int | None = None,
    checkpoint: str | None = None,
    limiter: Limiter | None = None,
    busy_timeout: float = 30.0,
) -> Store:
    """Opens the store in the directory `path`, or creates it when `capacity` or `max_disk` is given.

    `capacity="unlimited"` keeps every step. `memory` is the handle's whole RAM budget. Opening never destroys
    anything, and stored limits and fields apply when omitted.
    """
    if mode not in ("a", "x", "r"):
        raise ValueError(f"mode must be 'a', 'x' or 'r', got {mode!r}")
    if limiter is not None and not isinstance(limiter, Limiter):
        raise TypeError(f"limiter must be a replaydb.Limiter, got {limiter!r}")
    settings = {
        "capacity": None if capacity is None else _arguments.step_limit(capacity),
        "max_disk": None if max_disk is None else _arguments.size("max_disk", max_disk),
        "memory": _arguments.size("memory", memory),
        "seed": _arguments.seed(seed),
        "mode": mode,
        "shared": bool(shared),
        "priority_alpha": None if priority_alpha is None else _arguments.real("priority_alpha", priority_alpha),
        "priority_eps": None if priority_eps is None else _arguments.real("priority_eps", priority_eps),
        "commit_interval": _arguments.real("commit_interval", commit_interval),
        "threads": None if threads is None else _arguments.count("threads", threads),
        "checkpoint": None if checkpoint is None else _arguments.name(checkpoint),
        "limiter": None
        if limiter is None
        else (
            _arguments.real("samples_per_insert", limiter.samples_per_insert),
            _arguments.count("min_size", limiter.min_size),
            _arguments.real("tolerance", limiter.tolerance),
            _arguments.real("timeout", limiter.timeout),
        ),
        "busy_timeout": _arguments.real("busy_timeout", busy_timeout),
    }
    return Store(_arguments.path(path), declare(fields), settings)


class Store(BaseStore[int, NDArray[np.int64]], Readable):
    """What `replaydb.open` returns. It is thread-safe, survives `fork`, and pickles as a small reference."""

    _core: _core.Store

    def __init__(self, path: bytes, fields: list[Declaration], settings: dict[str, Any]) -> None:
        register_collate()
        self._core = _core.open(path, fields, **settings)
        self._declared, self._settings = fields, settings

    def drop_episodes(self, episodes: Episode | Iterable[Episode], *, match: Match = None) -> int:
        """Drops the steps that these episodes have now, and returns how many.

        If a condition chose an episode and only some of its steps meet it, nothing is dropped and ValueError is
        raised, unless `match` was given here or to `episodes`.
        """
        return self._core.drop_episodes(unwrap_episodes(self._core, episodes), check_match(match))

    def view(self, *, where: Where = None, episodes: Episode | Iterable[Episode] | None = None) -> View:
        """The steps that meet all of `where`, such as `[("success", "==", True)]`, and belong to `episodes`."""
        return View(self, where, None if episodes is None else unwrap_episodes(self._core, episodes))

    def priorities(self, ids: Any) -> Any:
        """The steps' priorities, to float32 precision; NaN for an id that is gone."""
        ids = _arguments.to_numpy(ids)
        return np.array(self._core.priorities(_arguments.integers("ids", ids))).reshape(ids.shape)

    def episodes(
        self, *, where: Where = None, match: Match = None, numbers: Any = None, ids: Any = None
    ) -> Iterator[Episode]:
        """The episodes that meet all the arguments, lazily, in the order of their first steps.

        Any step of an episode must meet `where`, or as `match` says, all its steps or the last. `numbers` are as
        `Episode.number`, and `ids` are those of any of the episodes' steps.
        """
        numbers = None if numbers is None else _arguments.integers("numbers", _listed(numbers))
        ids = None if ids is None else _arguments.integers("ids", _listed(ids))
        return each_episode(self._core, self._core.episodes(parse_where(where), check_match(match), numbers, ids))

    def _choose_episodes(self, where: list[str], match: str | None, episodes: list[str]) -> Iterator[Episode]:
        """The episodes that the command line's --where, --match and --episode choose, each once and oldest first."""
        chosen = self._core.choose_episodes([*map(os.fsencode, where)], match, [*map(os.fsencode, episodes)])
        return each_episode(self._core, chosen)

    def restore(self, name: str | None = None, *, cut: bool = True) -> Checkpoint:
        """Returns the store to the named checkpoint, by default the newest. Later steps are dropped.

        `cut=False` keeps episodes without a `next_` field open, for a caller who restores the env too.
        """
        return Checkpoint(self._core, self._core.restore(None if name is None else _arguments.name(name), bool(cut)))

    @property
    def metadata(self) -> dict[str, Any]:
        """What `set_metadata` stored, as a new dict. Changing that dict does not change the store."""
        metadata: dict[str, Any] = json.loads(self._core.metadata())
        return metadata

    def set_metadata(self, mapping: Mapping[str, Any]) -> None:
        """Replaces the store's description, such as `{"fps": 30}`, by up to 1 MiB of JSON. It is durable on return."""
        self._core.set_metadata(encode_metadata(mapping))

    @property
    def path(self) -> pathlib.Path:
        return pathlib.Path(os.fsdecode(self._core.path()))

    @property
    def capacity(self) -> int | None:
        return self._core.capacity()

    @property
    def fields(self) -> dict[str, Field]:
        """Every stored field by its dotted name. The dict is empty before the first step."""
        return describe(self._core.fields())

    def __repr__(self) -> str:
        return f"<replaydb.Store {str(self.path)!r}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # These bytes may be loaded by many processes, which must not draw the same batches.
        return _reopen, (*self._reference(), os.getpid())

    def _reference(self) -> tuple[bytes, dict[str, Field], dict[str, Any]]:
        seed, fields = self._core.worker_settings()
        mode = "r" if self._settings["mode"] == "r" else "a"
        settings = {**self._settings, "capacity": None, "max_disk": None, "mode": mode, "seed": seed}
        return self._core.path(), describe(fields), settings


def _reopen(path: bytes, fields: dict[str, Field], settings: dict[str, Any], origin: int | None = None) -> Store:
    if origin not in (None, os.getpid()) and settings["seed"] is not None:
        settings["seed"] ^= os.getpid() << 32
    return Store(path, declare(fields), settings)


def _listed(integers: Any) -> Any:
    """Turns a set or a generator into a list, since NumPy would not make an array of its items."""
    is_lazy = isinstance(integers, Iterable) and not isinstance(integers, Sequence) and not hasattr(integers, "shape")
    return list(integers) if is_lazy else integers
