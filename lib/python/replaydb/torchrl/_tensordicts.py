"""Flattens TensorDicts into arrays, and builds them again."""

from __future__ import annotations

import functools
import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from tensordict import TensorDict, TensorDictBase, UnbatchedTensor, is_tensor_collection, is_tensorclass
from tensordict.utils import is_non_tensor

from replaydb._arguments import to_numpy
from replaydb.errors import SchemaError
from replaydb.torchrl._keys import Key

Leaves = dict[Key, NDArray[Any]]
Reader = Callable[[], NDArray[Any]]

_NOT_DENSE = "expected a dense tensor with a row for each step; convert or exclude it"
_CPU = torch.device("cpu")
_classes: dict[str, Any] = {}  # the tensorclasses that this process has stored, local ones included


class Structure(NamedTuple):
    """What the arrays of one item do not tell. The item itself has the key ()."""

    batch_sizes: dict[Key, tuple[int, ...]]  # for each TensorDict that is empty or has more axes than its parent
    dtypes: dict[Key, torch.dtype]  # the original dtype of each tensor that a store holds in another dtype
    classes: dict[Key, str]  # each tensorclass as "module:name"


def flatten(data: Any, batch_axes: int) -> tuple[Leaves, Structure]:
    """Returns the data's arrays and its structure. The first `batch_axes` axes of the data count steps."""
    leaves: Leaves = {}
    item_size = tuple(data.batch_size)[batch_axes:]
    structure = Structure({(): item_size} if item_size else {}, {}, {})

    def visit(parent: Any, path: Key) -> None:
        if type(parent) is not TensorDict and is_tensorclass(parent):
            structure.classes[path] = name = f"{type(parent).__module__}:{type(parent).__qualname__}"
            _classes[name], parent = type(parent), parent._tensordict
        for name, value in _entries(parent, path):
            key = (*path, name)
            if not name:
                raise SchemaError(f"key {_shown(key)}: a key must not be empty; rename it")
            if isinstance(value, torch.Tensor):
                leaves[key] = leaf = _array(key, value)
                if value.dtype is torch.bfloat16 or (leaf.dtype.kind in "biu" and key[:2] == ("next", "reward")):
                    structure.dtypes[key] = value.dtype
            elif type(value) is TensorDict or (is_tensor_collection(value) and not is_non_tensor(value)):
                if len(value.batch_size) > len(parent.batch_size) or not len(value.keys()):
                    structure.batch_sizes[key] = tuple(value.batch_size)[batch_axes:]
                visit(value, key)
            else:
                raise SchemaError(
                    f"key {_shown(key)}: expected a tensor, got a {type(value).__name__}; encode or exclude it"
                )

    visit(data, ())
    return leaves, structure


def to_rows(data: TensorDictBase, batch_axes: int) -> tuple[Leaves, Structure]:
    """As `flatten`, with the batch axes merged into one."""
    leaves, structure = flatten(data, batch_axes)
    if batch_axes == 1:
        return leaves, structure
    count = data.batch_size[:batch_axes].numel()
    return {key: leaf.reshape(count, *leaf.shape[batch_axes:]) for key, leaf in leaves.items()}, structure


def unflatten(leaves: Leaves, structure: Structure, shape: tuple[int, ...], device: Any) -> Any:
    tensors = {key: _tensor(leaf, structure.dtypes.get(key), device) for key, leaf in leaves.items()}
    return _build(tensors, dict, structure, shape, device)


def unflatten_lazily(readers: Mapping[Key, Reader], structure: Structure, shape: tuple[int, ...], device: Any) -> Any:
    """As `unflatten`, but the result reads an entry only when the entry is asked for."""

    def read(key: Key) -> torch.Tensor:
        return _tensor(readers[key](), structure.dtypes.get(key), device)

    return _build({key: functools.partial(read, key) for key in readers}, _LazyEntries, structure, shape, device)


def _build(
    values: Mapping[Key, Any], entries_class: Any, structure: Structure, shape: tuple[int, ...], device: Any
) -> Any:
    """Nests the values in TensorDicts. It skips their checks of each shape, which the store has made."""
    below: dict[Key, dict[str, None]] = {(): {}}  # the names in each TensorDict
    for key in (*values, *structure.batch_sizes):
        while key and key[-1] not in (names := below.setdefault(key[:-1], {})):
            names[key[-1]], key = None, key[:-1]

    def build(path: Key, batch_size: torch.Size) -> Any:
        if path in structure.batch_sizes:
            batch_size = torch.Size(shape + structure.batch_sizes[path])
        entries = entries_class()
        for name in below.get(path, ()):
            key = (*path, name)
            entries[name] = values[key] if key in values else build(key, batch_size)
        result = TensorDict._new_unsafe(batch_size=batch_size, device=device)
        result._tensordict = entries
        return _as_class(result, structure.classes.get(path))

    return build((), torch.Size(shape))


def _tensor(leaf: NDArray[Any], dtype: torch.dtype | None, device: Any) -> torch.Tensor:
    tensor = torch.from_numpy(leaf)
    return tensor if dtype is None and device == _CPU else tensor.to(device, dtype)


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


def _entries(parent: Any, path: Key) -> Iterable[tuple[str, Any]]:
    if type(parent) is TensorDict:
        return parent._tensordict.items()
    # A lazy stack lists only the keys that all its members have.
    if members := getattr(parent, "tensordicts", None):
        keys = [set(member.keys()) for member in members]
        if uneven := sorted(set.union(*keys) - set.intersection(*keys)):
            raise SchemaError(
                f"key {_shown((*path, uneven[0]))}: only some of the stacked TensorDicts have it; fill it in, exclude "
                "it, or add those steps in a call of their own"
            )
    entries = []
    for name in parent.keys():  # noqa: SIM118 (a TensorDict iterates over its first axis)
        try:
            entries.append((name, parent.get(name)))
        except RuntimeError as error:
            raise SchemaError(f"key {_shown((*path, name))}: its values do not stack; pad them to one shape") from error
    return entries


def _array(key: Key, value: torch.Tensor) -> NDArray[Any]:
    if type(value) is UnbatchedTensor:
        raise SchemaError(f"key {_shown(key)}: {_NOT_DENSE}")
    try:
        return to_numpy(value)
    except (TypeError, RuntimeError) as error:
        if value.is_nested or value.layout != torch.strided:
            problem = _NOT_DENSE
        elif isinstance(error, TypeError):
            problem = f"cannot store {value.dtype}; convert it to float32"
        else:
            raise
        raise SchemaError(f"key {_shown(key)}: {problem}") from error


def _shown(key: Key) -> str:
    return repr(key[0] if len(key) == 1 else key)
