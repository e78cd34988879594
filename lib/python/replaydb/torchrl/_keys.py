"""Maps TorchRL's keys to field names, so that a store finds successors, rewards and episode ends in them.

("next", "reward") is `reward`, and likewise the end flags; any other ("next", X) is `next_X`. A top-level key that
would be mistaken for one of those moves under `root`. The flags of a whole trajectory, and those that appear late,
end no episode of the store's, and are `next_done` and so on.
"""

from __future__ import annotations

import functools
from typing import Any

from replaydb._names import join_name, split_name

Key = tuple[str, ...]

ENV_FIELD = "env"  # With ndim=2, this field holds a step's env and the number of envs.

END_FLAGS = ("done", "terminated", "truncated")
_OUTCOMES = ("reward", *END_FLAGS)
_OTHER_END_FLAGS = (
    "dones",
    "is_last",
    "is_terminal",
    "terminal",
    "terminals",
    "terminations",
    "timeouts",
    "truncations",
)
_RESERVED = (*_OUTCOMES, "rewards", *_OTHER_END_FLAGS, "root", ENV_FIELD)


def is_key(index: Any) -> bool:
    return isinstance(index, str) or (isinstance(index, tuple) and bool(index) and all(map(is_key, index)))


@functools.cache
def to_field(key: Key, flags_are_data: bool = False) -> str:
    first, *rest = key
    if first == "next" and rest:
        is_outcome = rest[0] == "reward" or (rest[0] in END_FLAGS and not flags_are_data)
        parts = rest if is_outcome else [f"next_{rest[0]}", *rest[1:]]
    elif first in _RESERVED or first.startswith("next_"):
        parts = ["root", *key]
    else:
        parts = list(key)
    return join_name(parts)


@functools.cache
def to_key(field: str) -> Key:
    first, *rest = split_name(field)
    if first in _OUTCOMES:
        return ("next", first, *rest)
    if first.startswith("next_"):
        return ("next", first.removeprefix("next_"), *rest)
    return tuple(rest) if first == "root" and rest else (first, *rest)
