"""Which of each writer's steps a shard has stored, so that a write can be repeated safely.

A writer numbers the steps that it sends to a shard. Before steps go into the store, the ledger durably notes whose
they are and how many the store had added until then. After a crash the store holds a gapless prefix of what was
added, so its `added` count and these notes give each writer's exact position, even in the middle of a message.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from replaydb._field import Field
from replaydb.errors import BusyError, CorruptError, DiskFullError, IoError

_WRITERS_KEPT = 1_000_000  # a writer is forgotten after this many later entries
_SET_UP = """
PRAGMA locking_mode=EXCLUSIVE;
PRAGMA journal_mode=WAL;
PRAGMA synchronous=FULL;
CREATE TABLE IF NOT EXISTS runs (writer TEXT, position INTEGER, count INTEGER, added INTEGER);
CREATE TABLE IF NOT EXISTS durable (writer TEXT UNIQUE, position INTEGER);
CREATE TABLE IF NOT EXISTS fields (json TEXT);
"""


class Ledger:
    def __init__(self, path: Path, patience: float) -> None:
        """Locks the file, waiting up to `patience` seconds for another process to let go."""
        self._path = path
        self._unsettled: dict[str, int] = {}
        with self._translating_errors():
            self._database = sqlite3.connect(path, timeout=patience, check_same_thread=False)
            try:
                self._database.executescript(_SET_UP)
            except BaseException:
                self._database.close()
                raise

    def recover(self, added: int) -> None:
        """`added` is that of the store, just opened."""
        with self._translating_errors():
            runs = self._database.execute("SELECT * FROM runs WHERE added < ? ORDER BY rowid", (added,)).fetchall()
        # A run that failed halfway is shorter than announced: it ends where the next one starts.
        ends = [*(start for *_, start in runs[1:]), added]
        for (writer, position, count, start), end in zip(runs, ends, strict=False):
            self._unsettled[writer] = position + min(count, end - start)
        self._settle()

    def durable(self, writer: str) -> int:
        with self._translating_errors():
            found = self._database.execute("SELECT position FROM durable WHERE writer = ?", (writer,)).fetchone()
        return int(found[0]) if found else 0

    def stored(self, writer: str) -> int:
        return self._unsettled[writer] if writer in self._unsettled else self.durable(writer)

    def announce(self, writer: str, position: int, count: int, added: int) -> None:
        self._unsettled[writer] = position
        with self._translating_errors(), self._database:
            self._database.execute("INSERT INTO runs VALUES (?, ?, ?, ?)", (writer, position, count, added))

    def advance(self, writer: str, position: int) -> None:
        self._unsettled[writer] = position

    def settle(self) -> None:
        """Call it after the store's flush. From then on, the ledger does not depend on `added`."""
        if self._unsettled:
            self._settle()

    def _settle(self) -> None:
        with self._translating_errors(), self._database as database:
            database.executemany("INSERT OR REPLACE INTO durable VALUES (?, ?)", self._unsettled.items())
            database.execute("DELETE FROM runs")
            database.execute(
                "DELETE FROM durable WHERE rowid <= (SELECT max(rowid) FROM durable) - ?", (_WRITERS_KEPT,)
            )
        self._unsettled.clear()

    def fields(self) -> dict[str, Field]:
        """Those agreed for all shards, which a shard needs before its own first step."""
        with self._translating_errors():
            found = self._database.execute("SELECT json FROM fields").fetchone()
        return {name: Field(**field) for name, field in json.loads(found[0]).items()} if found else {}

    def save_fields(self, fields: dict[str, Field]) -> None:
        text = json.dumps({name: dataclasses.asdict(field) for name, field in fields.items()}, default=str)
        with self._translating_errors(), self._database:
            self._database.execute("INSERT INTO fields VALUES (?)", (text,))

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                raise BusyError(f"another process holds {self._path}; open a store once, and pass its handle") from None
            raise (DiskFullError if "full" in str(error) else IoError)(f"{self._path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise CorruptError(f"{self._path}: {error}; it holds no steps, so delete it while nothing writes") from None
