"""A replay buffer on disk, with flat memory. Start with `replaydb.open`."""

import importlib
from types import ModuleType

from replaydb import _core, _processes
from replaydb._batch import Batch
from replaydb._field import Field, Limiter
from replaydb._maintenance import compact, copy, merge, prune, verify
from replaydb._records import Checkpoint, Episode
from replaydb._sampler import Batches, Epoch, Mix, mix
from replaydb._store import Store, open
from replaydb._view import View
from replaydb.errors import (
    BusyError,
    CorruptError,
    DiskFullError,
    EmptyError,
    Error,
    ExistsError,
    FormatError,
    IoError,
    NotFoundError,
    ReadOnlyError,
    SchemaError,
    TimeoutError,
)

__all__ = [
    "Batch", "Batches", "BusyError", "Checkpoint", "CorruptError", "DiskFullError", "EmptyError", "Episode",
    "Epoch", "Error", "ExistsError", "Field", "FormatError", "IoError", "Limiter", "Mix", "NotFoundError",
    "ReadOnlyError", "SchemaError", "Store", "TimeoutError", "View", "compact", "copy", "merge", "mix", "open",
    "prune", "verify",
]  # fmt: skip
__version__ = _core.version()

_INTEGRATIONS = (
    "agilerl", "dreamer", "gymnasium", "lerobot", "pettingzoo", "ray", "sb3", "tensorflow", "torch", "torchrl",
)  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    """Imports an integration on first use, since each one imports its framework."""
    if name in _INTEGRATIONS:
        return importlib.import_module(f"replaydb.{name}")
    raise AttributeError(f"module 'replaydb' has no attribute {name!r}")


_processes.install()
