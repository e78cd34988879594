"""TorchRL's keys as field names, so that a store finds successors, rewards and episode ends in them.

("next", "reward") is `reward`, and likewise the end flags; any other ("next", X) is `next_X`. A top-level key that
would be mistaken for one of those moves under `root`. Where a step is a whole trajectory, its flags end no episode of
the store's, and are `next_done` and so on.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from replaydb._names import nested_name, split_name

Key = tuple[str, ...]

LANE = "env"  # with ndim=2: a step's env, and the number of envs

# An empty field for each nested TensorDict whose leaves do not tell its batch size. No key maps to these names.
_BATCH_SIZE = "root.batch_size"
_ITEM_SIZE = "root.item_size"  # that of the step itself, whose key is ()

END_FLAGS = ("done", "terminated", "truncated")
_OUTCOMES = ("reward", *END_FLAGS)
_RESERVED = (*_OUTCOMES, "rewards", "dones", "is_last", "root", LANE)


def is_key(index: Any) -> bool:
    return isinstance(index, str) or (isinstance(index, tuple) and bool(index) and all(map(is_key, index)))


@functools.cache
def to_field(key: Key, of_trajectory: bool = False) -> str:
    first, *rest = key
    if first == "next" and rest:
        is_outcome = rest[0] == "reward" or (rest[0] in END_FLAGS and not of_trajectory)
        parts = rest if is_outcome else [f"next_{rest[0]}", *rest[1:]]
    elif first in _RESERVED or first.startswith("next_"):
        parts = ["root", *key]
    else:
        parts = list(key)
    return _join(parts)


@functools.cache
def to_key(field: str) -> Key:
    first, *rest = split_name(field)
    if first in _OUTCOMES:
        return ("next", first, *rest)
    if first.startswith("next_"):
        return ("next", first.removeprefix("next_"), *rest)
    return tuple(rest) if first == "root" and rest else (first, *rest)


def to_batch_size_field(key: Key) -> str:
    return nested_name(_BATCH_SIZE, _join(key)) if key else _ITEM_SIZE


def to_batch_size_key(field: str) -> Key | None:
    """None for a field that holds a tensor."""
    if field == _ITEM_SIZE:
        return ()
    return split_name(split_name(field)[-1]) if field.startswith(f"{_BATCH_SIZE}.") else None


def _join(parts: Sequence[str]) -> str:
    return functools.reduce(nested_name, parts[1:], nested_name(None, parts[0]))
