"""A store's episodes and checkpoints, which are read lazily."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb import _arguments, _core
from replaydb._batch import Batch
from replaydb._sampler import Names


class Episode:
    """The steps of one episode, as they were stored when it was found."""

    def __init__(self, store: _core.Store, episode: _core.Episode) -> None:
        self._store = store
        self._episode = episode

    def __len__(self) -> int:
        return self._episode.length

    @property
    def complete(self) -> bool:
        """Whether it is stored from its start to an end flag."""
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
        """Of its live steps, in order. They label it, as in `store.update(episode.ids, success=True)`."""
        return self._store.episode_ids(self._episode)

    def read(self, *, fields: Names = None) -> Batch:
        return self._store.read(self._episode, _arguments.names(fields))

    def __repr__(self) -> str:
        return f"<replaydb.Episode of {len(self)} steps, {'complete' if self.complete else 'incomplete'}>"


def each_episode(store: _core.Store, source: _core.Store | _core.View) -> Iterator[Episode]:
    found = None
    while (found := source.next_episode(found)) is not None:
        yield Episode(store, found)


def episode_ids(store: _core.Store, episodes: Any) -> NDArray[np.int64]:
    """Ids that name those episodes. An Episode gives both its ends, since either may be gone."""
    if isinstance(episodes, np.ndarray) and episodes.dtype == object:
        episodes = list(episodes.flat)
    if isinstance(episodes, Episode) or hasattr(episodes, "shape") or not isinstance(episodes, Iterable):
        episodes = [episodes]
    ids: list[int] = []
    for episode in episodes:
        if not isinstance(episode, Episode):
            ids += _arguments.integers("episodes that are no Episode", episode).tolist()
        elif episode._store.path() != store.path():
            raise ValueError(f"{episode!r} is of another store, {os.fsdecode(episode._store.path())!r}")
        else:
            ids += episode._episode.first_id, episode._episode.last_id
    return np.array(ids, np.int64)


class Checkpoint:
    """A recorded moment of a store."""

    def __init__(self, store: _core.Store, checkpoint: _core.Checkpoint) -> None:
        self._store = store
        self._checkpoint = checkpoint
        self.name: str = checkpoint.name
        self.steps: int = checkpoint.steps
        self.time: float = checkpoint.time

    @cached_property
    def state(self) -> bytes | None:
        """What the caller saved with it. It is read on first use, also after the store is closed."""
        return self._store.state(self._checkpoint) if self._checkpoint.has_state else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and (self.name, self.time) == (other.name, other.time)

    def __hash__(self) -> int:
        return hash((self.name, self.time))

    def __repr__(self) -> str:
        return f"<replaydb.Checkpoint {self.name!r} of {self.steps} steps>"
