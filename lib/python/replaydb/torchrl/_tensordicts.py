"""Flattens TensorDicts into arrays, and builds them again."""

from __future__ import annotations

import functools
import sys
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from tensordict import TensorDict, TensorDictBase, is_tensor_collection, is_tensorclass
from tensordict.utils import is_non_tensor

from replaydb._arguments import to_numpy
from replaydb.errors import SchemaError
from replaydb.torchrl._keys import Key

Leaves = dict[Key, NDArray[Any]]
Reader = Callable[[], NDArray[Any]]

_classes: dict[str, Any] = {}  # the tensorclasses that this process has stored, local ones included


class Structure(NamedTuple):
    """What the arrays of one item do not tell. The item itself has the key ()."""

    batch_sizes: dict[Key, tuple[int, ...]]  # for each TensorDict that is empty or has more axes than its parent
    dtypes: dict[Key, torch.dtype]  # the original dtype of each tensor that a store holds in another dtype
    classes: dict[Key, str]  # each tensorclass as "module:name"


def flatten(data: Any, batch_axes: int) -> tuple[Leaves, Structure]:
    """Returns the data's arrays and its structure. The first `batch_axes` axes of the data count steps."""
    leaves: Leaves = {}
    structure = Structure({(): tuple(data.shape[batch_axes:])} if data.ndim > batch_axes else {}, {}, {})

    def visit(parent: Any, path: Key) -> None:
        if type(parent) is not TensorDict and is_tensorclass(parent):
            structure.classes[path] = name = f"{type(parent).__module__}:{type(parent).__qualname__}"
            _classes[name], parent = type(parent), parent._tensordict
        for key, value in _entries(parent, path):
            if not isinstance(value, torch.Tensor) and is_tensor_collection(value) and not is_non_tensor(value):
                if value.ndim > parent.ndim or not list(value.keys()):
                    structure.batch_sizes[key] = tuple(value.shape[batch_axes:])
                visit(value, key)
            else:
                leaves[key] = _array(key, value, data.shape)
                if value.dtype == torch.bfloat16 or (key[:2] == ("next", "reward") and leaves[key].dtype.kind in "biu"):
                    structure.dtypes[key] = value.dtype

    visit(data, ())
    return leaves, structure


def to_rows(data: TensorDictBase, batch_axes: int) -> tuple[Leaves, Structure]:
    """As `flatten`, with the batch axes merged into one."""
    leaves, structure = flatten(data, batch_axes)
    count = data.shape[:batch_axes].numel()
    return {key: leaf.reshape(count, *leaf.shape[batch_axes:]) for key, leaf in leaves.items()}, structure


def unflatten(leaves: Leaves, structure: Structure, shape: torch.Size, device: Any) -> Any:
    batch_sizes = structure.batch_sizes
    tensors = {key: _tensor(leaf, structure.dtypes.get(key)) for key, leaf in leaves.items()}
    result = TensorDict(tensors, shape + batch_sizes.get((), ()), device=device)
    for key in sorted(filter(None, batch_sizes), key=len):
        if result.get(key, None) is None:
            result.create_nested(key)
        result.get(key).batch_size = shape + batch_sizes[key]
    for key in sorted(filter(None, structure.classes), key=len, reverse=True):
        result.set(key, _as_class(result.get(key), structure.classes[key]))
    return _as_class(result, structure.classes.get(()))


def unflatten_lazily(readers: Mapping[Key, Reader], structure: Structure, shape: torch.Size, device: Any) -> Any:
    """As `unflatten`, but the result reads an entry only when the entry is asked for."""
    batch_sizes = structure.batch_sizes

    def read(key: Key) -> torch.Tensor:
        return _tensor(readers[key](), structure.dtypes.get(key)).to(device)

    def build(path: Key, batch_size: torch.Size) -> Any:
        entries = _LazyEntries()
        below = (key[: len(path) + 1] for key in (*readers, *batch_sizes) if key[: len(path)] == path != key)
        for key in dict.fromkeys(below):
            nested_size = shape + batch_sizes[key] if key in batch_sizes else batch_size
            entries[key[-1]] = functools.partial(read, key) if key in readers else build(key, nested_size)
        result = TensorDict(batch_size=batch_size, device=device)
        result._tensordict = entries  # type: ignore[assignment]
        return _as_class(result, structure.classes.get(path))

    return build((), shape + batch_sizes.get((), ()))


def _tensor(leaf: NDArray[Any], dtype: torch.dtype | None) -> torch.Tensor:
    return torch.from_numpy(leaf) if dtype is None else torch.from_numpy(leaf).to(dtype)


def _as_class(data: Any, name: str | None) -> Any:
    """Wraps the data in the named tensorclass. A name from a store never causes an import.

    The data stays a TensorDict if the program has no such class, or if the class lacks some of the keys.
    """
    if name is None:
        return data
    found: Any = _classes.get(name)
    if found is None:
        module, _, path = name.partition(":")
        found = functools.reduce(
            lambda outer, part: getattr(outer, part, None), path.split("."), sys.modules.get(module)
        )
    fits = found is not None and is_tensorclass(found) and set(data.keys()) <= found.__dataclass_fields__.keys()
    return found.from_tensordict(data) if fits else data


class _LazyEntries(UserDict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        if isinstance(entry := self.data[key], functools.partial):
            entry = self.data[key] = entry()
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _entries(parent: Any, path: Key) -> list[tuple[Key, Any]]:
    # A lazy stack lists only the keys that all its members have.
    if type(parent) is not TensorDict and (members := getattr(parent, "tensordicts", None)):
        keys = [set(member.keys()) for member in members]
        if uneven := sorted(set.union(*keys) - set.intersection(*keys)):
            raise SchemaError(
                f"key {_shown((*path, uneven[0]))}: only some of the stacked TensorDicts have it; fill it in, exclude "
                "it, or add those steps in a call of their own"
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
