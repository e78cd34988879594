"""Selects the episodes and the fields that an export writes, and reads them a block at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb._names import entry_of
from replaydb.convert import _names as names
from replaydb.convert._job import BLOCK_BYTES, Job
from replaydb.convert._names import DONE, END_FLAGS, TERMINATED, TRUNCATED, Arrays, Name
from replaydb.errors import EmptyError

_MAX_ROWS = 65536
_MAX_RAGGED_ROWS = 256  # The sizes of variable-length rows are not known beforehand.


@dataclass
class Rows:
    """Steps in the order of their episodes. The dicts are keyed by the store's names."""

    values: Arrays
    present: Arrays  # of the optional fields
    lengths: Arrays  # of the variable-length fields
    ids: NDArray[np.int64]
    episodes: NDArray[np.int64]  # as `replaydb episodes` numbers them
    frames: NDArray[np.int64]  # each step's place in its episode

    def __len__(self) -> int:
        return len(self.frames)

    def by_episode(self) -> Iterator[Rows]:
        for start, stop in itertools.pairwise(np.union1d(np.flatnonzero(self.frames == 0), [0, len(self)])):
            parts = (
                {name: rows[start:stop] for name, rows in arrays.items()}
                for arrays in (self.values, self.present, self.lengths)
            )
            places = (rows[start:stop] for rows in (self.ids, self.episodes, self.frames))
            yield Rows(*parts, *places)  # type: ignore[arg-type]


class Selection:
    def __init__(
        self, source: replaydb.Store | replaydb.View, job: Job, where: list[str], match: str | None, episodes: list[str]
    ) -> None:
        """A view chooses the episodes by itself."""
        if where and episodes:
            raise ValueError("pass either --where or --episode")
        self.source, self._choice = source, (where, match, episodes)
        self.store = store = source if isinstance(source, replaydb.Store) else source._store
        self.count = self.steps = self.longest = 0
        for length in map(len, self.episodes()) if len(store) else ():
            self.count, self.steps, self.longest = self.count + 1, self.steps + length, max(self.longest, length)
        if not self.steps:
            raise EmptyError(f"{store.path} has no {'episode that meets --where' if len(store) else 'steps to export'}")
        self.example = names.flatten(store[:1])
        declared = store.fields
        self.fields = {name: declared[names.dotted(name)] for name in self.example}
        self.stored: dict[Name, Name] = job.naming.edit({name: name for name in self.example})  # by the exported names
        job.naming.check_all_used(self.example)
        job.progress.total = self.steps

    def episodes(self) -> Iterator[replaydb.Episode]:
        return self.store._choose_episodes(*self._choice) if self.source is self.store else self.source.episodes()

    def standard(self) -> dict[Name, Name]:
        """As `stored`, with the standard names. A field is not an end flag just because it is spelled like one."""
        ends = [source[0] for source, field in self.fields.items() if field.role == "end"]
        # A store has no role for `timeout`, and may be older than the meaning of `terminals`.
        candidates = [TRUNCATED] if ends else END_FLAGS
        wanted = [flag for flag in candidates if not any(names.means(end, flag) for end in ends)]
        data = {}
        for name, source in self.stored.items():
            role = self.fields[source].role
            is_end = (
                role == "end" or name != source or (role is None and any(names.means(name[0], flag) for flag in wanted))
            )
            if not is_end and (name[0] == "d" or any(names.means(name[0], flag) for flag in END_FLAGS)):
                data[name] = source
        standard = names.standardise({name: source for name, source in self.stored.items() if name not in data})
        return standard | {names.as_data(name, standard): source for name, source in data.items()}

    def blocks(self, fields: Iterable[Name], *, whole_episodes: bool = False) -> Iterator[Rows]:
        """Reads the steps in blocks.

        Short episodes share a block, and a long one takes several, unless `whole_episodes`.
        """
        fields = list(dict.fromkeys(fields))
        size = min(_MAX_ROWS, 2 * BLOCK_BYTES // max(1, sum(self.example[name].nbytes for name in fields)) + 1)
        if any(self.is_ragged(name) or self.fields[name].dtype.kind == "U" for name in fields):
            size = min(size, _MAX_RAGGED_ROWS)
        held: list[NDArray[np.int64]] = []
        count = 0
        for episode in self.episodes():
            ids = episode.ids
            for start in range(0, len(ids), step := len(ids) if whole_episodes else size):
                part = ids[start : start + step]
                held.append(np.stack([part, np.full(len(part), episode.number), start + np.arange(len(part))]))
                if (count := count + len(part)) >= size:
                    yield self._read(held, fields)
                    held, count = [], 0
        if held:
            yield self._read(held, fields)

    def is_ragged(self, name: Name) -> bool:
        shape: Any = self.fields[name].shape
        return None in shape and self.fields[name].dtype.kind != "U"

    def _read(self, held: list[NDArray[np.int64]], fields: list[Name]) -> Rows:
        ids, episodes, frames = np.concatenate(held, axis=1)
        if not fields:
            return Rows({}, {}, {}, ids, episodes, frames)
        batch = self.store.get(ids, fields=[names.dotted(name) for name in fields])
        present = {name: entry_of(batch.present, name) for name in fields if self.fields[name].optional}
        lengths = {name: entry_of(batch.lengths, name) for name in fields if self.is_ragged(name)}
        return Rows(names.flatten(batch), present, lengths, ids, episodes, frames)

    def lacking(self, fields: Iterable[Name]) -> list[Name]:
        """Returns those of the fields that some step lacks."""
        optional = [name for name in fields if self.fields[name].optional]
        blocks = self.blocks(optional) if optional else ()
        found = {name for rows in blocks for name, present in rows.present.items() if not present.all()}
        return [name for name in optional if name in found]

    def result(self, kind: str, dataset: str, path: object, job: Job) -> dict[str, Any]:
        counts = {"steps": self.steps, "episodes": self.count}
        return {"format": kind, "dataset": dataset, "path": str(path), **counts, "notes": job.all_notes()}


def end_flags(rows: Rows, stored: dict[Name, Name]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """`terminated` and `truncated`, from whichever flags the store has.

    With several agents, a flag counts only if all agents have it.
    """
    done, terminated, truncated = (
        rows.values[stored[name]].reshape(len(rows), -1).all(1) if name in stored else np.zeros(len(rows), bool)
        for name in (DONE, TERMINATED, TRUNCATED)
    )
    if TERMINATED not in stored:
        terminated = done & ~truncated
    return terminated, truncated | (done & ~terminated)
