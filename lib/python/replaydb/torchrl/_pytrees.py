"""Wraps plain tensors and pytrees in TensorDicts, whose keys tell their structure to any later process."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

import torch
from tensordict import TensorDict, is_tensor_collection, lazy_stack
from torch.utils._pytree import tree_map

from replaydb.errors import SchemaError
from replaydb.torchrl._keys import Key

# These empty entries say what a TensorDict stands for.
_PYTREE, _TENSOR = "__pytree__", "__tensor__"
_TENSOR_KEY = "data"
_ITEM_KEYS: dict[type, str] = {tuple: "({})", list: "[{}]"}
_INTEGER_KEY = re.compile(r"__int__(-?\d+)")
_OWN_KEY = re.compile(rf"\(\d+\)|\[\d+\]|{_INTEGER_KEY.pattern}")


def stacked(data: Any) -> Any:
    """Stacks a list of steps. To TorchRL, any other pytree already has a row for each step in its tensors."""
    if not isinstance(data, list):
        return data
    if all(is_tensor_collection(step) for step in data):
        return lazy_stack(data)
    for step in data:
        _entries(step)
    return tree_map(lambda *leaves: torch.stack(leaves), *data)


def to_tensordict(tree: Any, batch_axes: int) -> Any:
    if is_tensor_collection(tree):
        return tree
    entries = {_TENSOR_KEY: tree, _TENSOR: {}} if isinstance(tree, torch.Tensor) else {**_entries(tree), _PYTREE: {}}
    data = TensorDict(entries)
    sizes = {leaf.shape[:batch_axes] for leaf in data.values(include_nested=True, leaves_only=True)}
    if len(sizes) != 1 or len(size := sizes.pop()) != batch_axes:
        raise SchemaError(f"expected tensors that agree in their first {batch_axes} axes, which count the steps")
    data.batch_size = size
    return data


def is_pytree(empty_entries: Container[Key]) -> bool:
    return (_PYTREE,) in empty_entries or (_TENSOR,) in empty_entries


def from_tensordict(data: Any) -> Any:
    if not isinstance(data, TensorDict):
        return data
    keys = [str(key) for key in data.keys() if key != _PYTREE]  # noqa: SIM118 (a TensorDict iterates over its rows)
    if _TENSOR in keys:
        return data[_TENSOR_KEY]
    for kind, pattern in _ITEM_KEYS.items():
        if pattern.format(0) in keys:
            return kind(from_tensordict(data[pattern.format(index)]) for index in range(len(keys)))
    return {
        int(match[1]) if (match := _INTEGER_KEY.fullmatch(key)) else key: from_tensordict(data[key]) for key in keys
    }


def _entries(tree: Any) -> Any:
    if isinstance(tree, torch.Tensor):
        return tree
    if type(tree) in _ITEM_KEYS and tree:
        return {_ITEM_KEYS[type(tree)].format(index): _entries(item) for index, item in enumerate(tree)}
    if isinstance(tree, dict) and all(map(_can_be_key, tree)):
        return {key if isinstance(key, str) else f"__int__{key}": _entries(item) for key, item in tree.items()}
    raise TypeError(
        "this storage holds TensorDicts, tensorclasses, tensors, and plain tuples, lists and dicts of tensors with "
        f"names or integers as keys, got {tree!r:.80}; convert it to one of those"
    )


def _can_be_key(key: Any) -> bool:
    return type(key) is int or (isinstance(key, str) and not _OWN_KEY.fullmatch(key))
