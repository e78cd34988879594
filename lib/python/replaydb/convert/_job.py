"""What the readers and writers of one conversion share."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from replaydb.convert._names import Arrays, Naming
from replaydb.errors import CorruptError, Error, ExistsError

BLOCK_BYTES = 4 << 20

Item = TypeVar("Item")


class _UntrustedError(ValueError):
    pass


@dataclass
class Block:
    """Consecutive steps of one stream, or with `envs` of several: `[time, env, ...]`."""

    steps: Arrays
    envs: bool = False
    cut: bool = False  # what follows is another episode


class Progress:
    """A bar on stderr, if that is a terminal."""

    def __init__(self) -> None:
        self.total = 1.0
        self._done = 0.0
        self._drawn_at: float | None = None

    def restart(self, total: float) -> None:
        self.total, self._done = total, 0.0

    def advance(self, amount: float) -> None:
        self._done += amount
        if (self._drawn_at is None or time.monotonic() > self._drawn_at + 0.1) and sys.stderr.isatty():
            self._drawn_at = time.monotonic()
            share = min(self._done / (self.total or 1), 1)
            print(f"\r[{'#' * round(30 * share):<30}] {share:4.0%}", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._drawn_at is not None:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@dataclass
class Job:
    naming: Naming
    layout: str | None = None
    first_axis: str | None = None
    max_episode_steps: int | None = None
    trust_pickle: bool = False
    progress: Progress = field(default_factory=Progress)
    # The rest is filled in on the way.
    origin: str = ""  # the file being read
    buffer_capacities: list[int] = field(default_factory=list)  # of the sources that are replay buffers
    rows_left_out: int = 0
    layouts: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)

    def start_pass(self, source_bytes: int) -> None:
        self.progress.restart(source_bytes)
        self.buffer_capacities, self.rows_left_out = [], 0

    def found_layout(self, name: str) -> None:
        self.layouts[name] = None

    def require_trust(self) -> None:
        if not self.trust_pickle:
            raise _UntrustedError(
                "a pickle can run any code when it is loaded; if you trust this one, pass --trust-pickle"
            )

    def note(self, text: str) -> None:
        self.notes[text] = None


def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this format needs {module} ({error}); install it, or replaydb's `convert` extra") from None


@contextlib.contextmanager
def reading(kind: str) -> Iterator[None]:
    """Other libraries answer a damaged file with any kind of exception."""
    try:
        yield
    except (Error, ImportError, MemoryError, PermissionError, _UntrustedError):
        raise
    except Exception as error:
        raise CorruptError(f"this {kind} is damaged or incomplete ({type(error).__name__}: {error})") from error


def each_read(items: Iterator[Item], kind: str) -> Iterator[Item]:
    """As `reading`, for each item, but not for what the caller does with it."""
    with reading(kind):
        yield from items


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path to fill, which becomes `destination` only if all goes well."""
    target = destination.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir()) or target.is_mount()):
        raise ExistsError(f"{destination} already exists and was left untouched; name a new directory")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".replaydb-convert-", dir=target.parent) as scratch:
        yield Path(scratch, "new")
        Path(scratch, "new").rename(target)
    directory = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
