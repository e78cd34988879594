"""TorchRL's keys as field names, so that a store finds successors, rewards and episode ends in them.

("next", "reward") is `reward`, and likewise the end flags; any other ("next", X) is `next_X`. A top-level key that
would be mistaken for one of those moves under `root`.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase, is_leaf_nontensor

from replaydb._arguments import to_numpy
from replaydb._names import nested_name, split_name
from replaydb.errors import SchemaError

Key = tuple[str, ...]

LANE = "env"  # with ndim=2: a step's env, and the number of envs

_OUTCOMES = ("reward", "done", "terminated", "truncated")
_RESERVED = (*_OUTCOMES, "rewards", "dones", "is_last", "root", LANE)


def is_key(index: Any) -> bool:
    return isinstance(index, str) or (isinstance(index, tuple) and bool(index) and all(map(is_key, index)))


def to_leaves(data: TensorDictBase) -> dict[str, NDArray[Any]]:
    """The arrays by field name, with the batch axes made one."""
    leaves = {}
    for key, value in data.items(include_nested=True, leaves_only=True, is_leaf=is_leaf_nontensor):
        if not isinstance(value, torch.Tensor):
            raise SchemaError(f"key {key!r}: expected a tensor, got a {type(value).__name__}; encode or exclude it")
        leaves[to_field((key,) if isinstance(key, str) else key)] = to_numpy(value.flatten(0, data.ndim - 1))
    return leaves


@functools.cache
def to_field(key: Key) -> str:
    first, *rest = key
    if first == "next" and rest:
        parts = rest if rest[0] in _OUTCOMES else [f"next_{rest[0]}", *rest[1:]]
    elif first in _RESERVED or first.startswith("next_"):
        parts = ["root", *key]
    else:
        parts = list(key)
    return functools.reduce(nested_name, parts[1:], nested_name(None, parts[0]))


@functools.cache
def to_key(field: str) -> Key:
    first, *rest = split_name(field)
    if first in _OUTCOMES:
        return ("next", first, *rest)
    if first.startswith("next_"):
        return ("next", first.removeprefix("next_"), *rest)
    return tuple(rest) if first == "root" and rest else (first, *rest)
