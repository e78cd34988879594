"""A store's episodes and checkpoints, which are read lazily."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from replaydb import _arguments, _core
from replaydb._batch import Batch
from replaydb._reading import reading

if TYPE_CHECKING:
    from replaydb.ray._checkpoints import Record
    from replaydb.ray._client import Client

Match = Literal["any", "all", "last"] | None


class Episode:
    """The steps of one episode, as they were stored when it was found."""

    def __init__(self, store: _core.Store, episode: _core.Episode) -> None:
        self._store = store
        self._episode = episode

    def __len__(self) -> int:
        return self._episode.length

    @property
    def number(self) -> int:
        """The number that `replaydb episodes` printed when the search began: 0 is the oldest stored episode."""
        return self._episode.number

    @property
    def complete(self) -> bool:
        """Whether the episode is stored from its start to an end flag."""
        return self._episode.complete

    @property
    def stream(self) -> int:
        return self._episode.stream

    @property
    def total_reward(self) -> float:
        """The sum over all steps, agents and reward fields."""
        return self._episode.total_reward

    @property
    def ids(self) -> NDArray[np.int64]:
        """The ids of the episode's live steps, in order. Use them as in `store.update(episode.ids, success=True)`."""
        return self._store.episode_ids(self._episode)

    def read(self, **options: Any) -> Batch:
        """The episode's steps. `options` are those of `Store.read`."""
        return self._store.read(self._episode, reading(**options))

    def __repr__(self) -> str:
        return f"<replaydb.Episode of {len(self)} steps, {'complete' if self.complete else 'incomplete'}>"


def each_episode(store: _core.Store, episodes: _core.Episodes) -> Iterator[Episode]:
    while (found := episodes.next()) is not None:
        yield Episode(store, found)


def check_match(match: Match) -> Match:
    if match is not None and not isinstance(match, str):
        raise TypeError(f"match must be 'any', 'all' or 'last', got {match!r}")
    return match


def unwrap_episodes(store: _core.Store, episodes: Any) -> Iterator[_core.Episode]:
    """Yields the core's objects for one Episode of the store, or for several."""
    if hasattr(episodes, "shape"):
        episodes = _arguments.to_numpy(episodes).flat
    for episode in episodes if isinstance(episodes, Iterable) and not isinstance(episodes, str) else [episodes]:
        if not isinstance(episode, Episode):
            raise TypeError(
                f"episodes must be Episode objects, got {episode!r}; "
                "pass store.episodes(ids=...) or store.episodes(numbers=...)"
            )
        if episode._store.path() != store.path():
            raise ValueError(f"{episode!r} is of another store, {os.fsdecode(episode._store.path())!r}")
        yield episode._episode


class Checkpoint:
    """A saved state of a store, to which `restore` can return."""

    def __init__(self, store: _core.Store | Client, checkpoint: _core.Checkpoint | Record) -> None:
        self._store = store
        self._checkpoint: Any = checkpoint
        self.name: str = checkpoint.name
        self.steps: int = checkpoint.steps
        self.time: float = checkpoint.time

    @cached_property
    def state(self) -> bytes | None:
        """The bytes that the caller saved. They are read on first use, which a local store allows after `close`."""
        return self._store.state(self._checkpoint) if self._checkpoint.has_state else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and (self.name, self.time) == (other.name, other.time)

    def __hash__(self) -> int:
        return hash((self.name, self.time))

    def __repr__(self) -> str:
        return f"<replaydb.Checkpoint {self.name!r} of {self.steps} steps>"
