"""TensorDicts taken apart into arrays, and put together again."""

from __future__ import annotations

import warnings
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from tensordict import TensorDict, TensorDictBase, is_tensor_collection
from tensordict.utils import is_non_tensor

from replaydb._arguments import to_numpy
from replaydb.errors import SchemaError
from replaydb.torchrl._keys import Key, to_field

Leaves = dict[str, NDArray[Any]]  # by field name, with the batch axes made one
# For one step, the batch size of each nested TensorDict that is empty or has more axes than its parent. A step that is
# a whole trajectory has its own under the key ().
BatchSizes = dict[Key, tuple[int, ...]]
Reader = Callable[[], torch.Tensor]


def take_apart(data: TensorDictBase, batch_axes: int) -> tuple[dict[Key, NDArray[Any]], BatchSizes]:
    """The first `batch_axes` of the data count steps."""
    leaves: dict[Key, NDArray[Any]] = {}
    batch_sizes: BatchSizes = {(): tuple(data.shape[batch_axes:])} if data.ndim > batch_axes else {}

    def visit(parent: Any, path: Key) -> None:
        for key, value in _entries(parent, path):
            if not isinstance(value, torch.Tensor) and is_tensor_collection(value) and not is_non_tensor(value):
                if value.ndim > parent.ndim or not list(value.keys()):
                    batch_sizes[key] = tuple(value.shape[batch_axes:])
                visit(value, key)
            else:
                leaves[key] = _array(key, value, data.shape)

    visit(data, ())
    return leaves, batch_sizes


def to_rows(data: TensorDictBase, batch_axes: int) -> tuple[Leaves, BatchSizes]:
    leaves, batch_sizes = take_apart(data, batch_axes)
    count = data.shape[:batch_axes].numel()
    rows = {key: leaf.reshape(count, *leaf.shape[batch_axes:]) for key, leaf in leaves.items()}
    return {to_field(key, () in batch_sizes): leaf for key, leaf in rows.items()}, batch_sizes


def put_together(leaves: Mapping[Key, Any], batch_sizes: BatchSizes, shape: torch.Size, device: Any) -> TensorDict:
    tensors = {key: torch.from_numpy(leaf) for key, leaf in leaves.items()}
    result = TensorDict(tensors, shape + batch_sizes.get((), ()), device=device)
    for key in sorted(filter(None, batch_sizes), key=len):
        if result.get(key, None) is None:
            result.create_nested(key)
        result.get(key).batch_size = shape + batch_sizes[key]
    return result


def put_together_lazily(
    readers: Mapping[Key, Reader], batch_sizes: BatchSizes, shape: torch.Size, device: Any
) -> TensorDict:
    """The result reads an entry only when it is asked for."""

    def build(path: Key, batch_size: torch.Size) -> TensorDict:
        entries = _LazyEntries()
        below = (key[: len(path) + 1] for key in (*readers, *batch_sizes) if key[: len(path)] == path != key)
        for key in dict.fromkeys(below):
            nested_size = shape + batch_sizes[key] if key in batch_sizes else batch_size
            entries[key[-1]] = readers[key] if key in readers else build(key, nested_size)
        result = TensorDict(batch_size=batch_size, device=device)
        result._tensordict = entries  # type: ignore[assignment]
        return result

    return build((), shape + batch_sizes.get((), ()))


class _LazyEntries(UserDict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        if callable(entry := self.data[key]):
            entry = self.data[key] = entry()
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _entries(parent: Any, path: Key) -> list[tuple[Key, Any]]:
    # A lazy stack lists only the keys that all its members have.
    if type(parent) is not TensorDict and (members := getattr(parent, "tensordicts", None)):
        keys = [set(member.keys()) for member in members]
        if uneven := sorted(set.union(*keys) - set.intersection(*keys)):
            warnings.warn(
                f"{', '.join(_shown((*path, name)) for name in uneven)} will not be stored, because only some of the "
                "stacked TensorDicts have it; fill it in or exclude it",
                stacklevel=2,
            )
    entries = []
    for name in parent.keys():  # noqa: SIM118 (a TensorDict iterates over its first axis)
        if not name:
            raise SchemaError(f"key {_shown((*path, name))}: a key must not be empty; rename it")
        try:
            entries.append(((*path, name), parent.get(name)))
        except RuntimeError as error:
            raise SchemaError(f"key {_shown((*path, name))}: its values do not stack; pad them to one shape") from error
    return entries


def _array(key: Key, value: Any, batch_size: torch.Size) -> NDArray[Any]:
    if not isinstance(value, torch.Tensor):
        raise SchemaError(f"key {_shown(key)}: expected a tensor, got a {type(value).__name__}; encode or exclude it")
    if value.is_nested or value.layout != torch.strided or value.shape[: len(batch_size)] != batch_size:
        raise SchemaError(f"key {_shown(key)}: expected a dense tensor with a row for each step; convert or exclude it")
    try:
        return to_numpy(value)
    except TypeError as error:
        raise SchemaError(f"key {_shown(key)}: cannot store {value.dtype}; convert it to float32") from error


def _shown(key: Key) -> str:
    return repr(key[0] if len(key) == 1 else key)
