"""What the readers and writers of one conversion share."""

from __future__ import annotations

import contextlib
import enum
import importlib
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from replaydb._files import sync
from replaydb.convert._metadata import Metadata
from replaydb.convert._names import Arrays, Name, Naming, listing
from replaydb.errors import CorruptError, Error, ExistsError, FormatError

BLOCK_BYTES = 4 << 20
UNLIMITED = 1 << 62  # This stands for a time limit of "unlimited".

Item = TypeVar("Item")


class _UntrustedError(ValueError):
    pass


class Finding(enum.Enum):
    INEXACT = enum.auto()  # a field differs from its successor of the step before, within an episode
    EARLY_FLAG = enum.auto()  # an end flag is true before the end of an episode
    VARYING = enum.auto()  # an attribute differs from file to file


@dataclass
class Block:
    """Consecutive steps of one stream, or with `envs` of several: `[time, env, ...]`."""

    steps: Arrays
    envs: bool = False
    cut: bool = False  # If true, the next block begins another episode.


class Progress:
    """A bar on stderr, if that is a terminal."""

    def __init__(self) -> None:
        self.total = 1.0
        self._done = 0.0
        self._drawn_at: float | None = None

    def restart(self, total: float) -> None:
        self.total, self._done = total, 0.0

    @property
    def share(self) -> float:
        return min(self._done / (self.total or 1), 1)

    def advance(self, amount: float) -> None:
        self._done += amount
        if (self._drawn_at is None or time.monotonic() > self._drawn_at + 0.1) and sys.stderr.isatty():
            self._drawn_at = time.monotonic()
            print(f"\r[{'#' * round(30 * self.share):<30}] {self.share:4.0%}", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._drawn_at is not None:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@dataclass
class Job:
    naming: Naming
    memory: int
    layout: str | None = None
    first_axis: str | None = None
    max_episode_steps: int | None = None
    ends: str | None = None
    jumps: str | None = None
    channel_order: str | None = None
    trust_pickle: bool = False
    progress: Progress = field(default_factory=Progress)
    # The conversion fills in the members below as it runs.
    source_count: int = 1
    origin: str = ""  # the file being read
    buffer_capacities: list[int] = field(default_factory=list)  # one for each source that is a replay buffer
    rows_left_out: int = 0
    cuts: int = 0  # This counts the jumps in the observations where no flag ends an episode.
    has_used_ends: bool = False
    # Among the episodes that only `done` ends, this has the greatest length and how many have it.
    longest_done: tuple[int, int] = (0, 0)
    metadata: Metadata = field(default_factory=Metadata)
    declared: dict[str, dict[str, Any]] = field(default_factory=dict)  # arguments of Field that a source gives
    layouts: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    left_out: dict[str, dict[Name, None]] = field(default_factory=dict)  # by the reason
    # A finding may show only at the last step, but affects the first, so it takes another pass over the sources.
    findings: dict[Finding, set[Name]] = field(default_factory=lambda: {finding: set() for finding in Finding})
    new_findings: set[tuple[Finding, Name]] = field(default_factory=set)  # These apply from the next pass on.

    def start_pass(self, source_bytes: int) -> None:
        self.progress.restart(source_bytes)
        self.buffer_capacities, self.rows_left_out, self.cuts, self.longest_done = [], 0, 0, (0, 0)
        self.metadata, self.notes, self.left_out = Metadata(), {}, {}
        while self.new_findings:
            finding, name = self.new_findings.pop()
            self.findings[finding].add(name)

    def add_finding(self, finding: Finding, name: Name) -> None:
        if name not in self.findings[finding]:
            self.new_findings.add((finding, name))

    def found_layout(self, name: str) -> None:
        self.layouts[name] = None

    def require_trust(self) -> None:
        if not self.trust_pickle:
            raise _UntrustedError(
                "a pickle can run any code when it is loaded; if you trust this one, pass --trust-pickle"
            )

    def note(self, text: str) -> None:
        self.notes[text] = None

    def leave_out(self, names: Iterable[Name], reason: str) -> None:
        self.left_out.setdefault(reason, {}).update(dict.fromkeys(names))

    def all_notes(self) -> list[str]:
        left_out = [f"left out {listing(names, 200)}: {reason}" for reason, names in self.left_out.items() if names]
        return [*left_out, *self.notes]


def import_optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this format needs {module} ({error}); install it, or replaydb's `convert` extra") from None


@contextlib.contextmanager
def reading(kind: str) -> Iterator[None]:
    """Turns errors into CorruptError, since other libraries raise all kinds of exceptions for a damaged file."""
    try:
        yield
    except (Error, ImportError, MemoryError, PermissionError, _UntrustedError):
        raise
    except Exception as error:
        raise CorruptError(f"this {kind} is damaged or incomplete ({type(error).__name__}: {error})") from error


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise FormatError(f"{path} is a Git LFS pointer; `git lfs pull` fetches the data")


def existing(path: Path, remedy: str = "") -> Path:
    if not path.is_file():
        raise CorruptError(f"{path} is missing; download the whole dataset{remedy}")
    refuse_lfs_pointer(path)
    return path


def each_read(items: Iterator[Item], kind: str) -> Iterator[Item]:
    """As `reading`, for each item, but not for what the caller does with the item."""
    with reading(kind):
        yield from items


@contextlib.contextmanager
def staged(destination: Path, kind: str = "directory") -> Iterator[Path]:
    """Yields a temporary path to fill, which becomes `destination` only if the block succeeds."""
    target = destination.resolve()
    is_empty = kind == "directory" and target.is_dir() and not any(target.iterdir()) and not target.is_mount()
    if target.exists() and not is_empty:
        raise ExistsError(f"{destination} already exists and was left untouched; name a new {kind}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".replaydb-convert-", dir=target.parent) as scratch:
        yield Path(scratch, "new")
        Path(scratch, "new").rename(target)
    sync(target.parent)
