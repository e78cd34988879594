"""Records which field of a store holds which key, and what else is needed to give items back as they came.

What arrays cannot tell, such as a nested batch size, bfloat16 or a tensorclass, is in the name and shape of an empty
field under `root`. Such a marker takes no room in a step, and follows the steps through checkpoints and copies.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from replaydb._field import Field
from replaydb._names import join_name, split_name
from replaydb.errors import SchemaError
from replaydb.torchrl._keys import ENV_FIELD, Key, to_field, to_key
from replaydb.torchrl._pytrees import is_pytree
from replaydb.torchrl._tensordicts import Leaves, Structure


class Layout:
    """`names` has the field of each key that holds a tensor. A layout never changes; a new field makes a new one."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = fields
        self.paths = {name: split_name(name) for name in fields}
        self.optional = {name for name, field in fields.items() if field.optional}
        self.names: dict[Key, str] = {}
        self.structure = Structure({}, {}, {})
        self._markers: dict[str, tuple[int, ...]] = {}  # Every step must bring these markers, in these shapes.
        for name, field in self.fields.items():
            if _read_marker(self.paths[name], field.shape, self.structure):
                self._markers |= {} if field.optional else {name: field.shape}
            elif name != ENV_FIELD and field.dtype.kind != "U":  # A tensor cannot hold text.
                self.names[to_key(name)] = name

    @classmethod
    def of_first_steps(cls, leaves: Leaves, structure: Structure) -> Layout:
        return cls(_fields(leaves, structure, 1, late=False))

    def late_fields(self, leaves: Leaves, structure: Structure, batch_axes: int) -> dict[str, Field]:
        """The fields that the store must gain to hold these leaves, whose first `batch_axes` axes count steps."""
        new = {key: leaf for key, leaf in leaves.items() if key not in self.names}
        sizes = {key: size for key, size in structure.batch_sizes.items() if key not in self.structure.batch_sizes}
        of_pytrees = is_pytree(self.structure.batch_sizes) or is_pytree(structure.batch_sizes)
        if not new and (of_pytrees or not sizes):
            return {}
        if of_pytrees:
            raise SchemaError("tensors and pytrees must keep their first structure; only TensorDicts can gain keys")
        parents = {key[:length] for key in self.names for length in range(len(key))}
        dtypes = {key: dtype for key, dtype in structure.dtypes.items() if key in new}
        classes = {key: name for key, name in structure.classes.items() if key not in parents}
        return _fields(new, Structure(sizes, dtypes, classes), batch_axes, late=True)

    def check_fit(self, rows: Leaves) -> None:
        """Checks the keys and shapes of new steps.

        The store checks them too, but by then the late fields of the refused steps would have been added.
        """
        for key, name in self.names.items():
            field = self.fields[name]
            if key not in rows and not field.optional:
                raise SchemaError(f"key {key}: the stored steps have it, and these lack it")
            if key in rows and None not in field.shape and rows[key].shape[1:] != field.shape:
                raise SchemaError(f"key {key}: expected the shape {field.shape}, got {rows[key].shape[1:]}")

    def as_values(self, leaves: Leaves) -> dict[str, Any]:
        """The leaves as nested dicts, for the store."""
        values: dict[str, Any] = {}
        for key, dtype in self.structure.dtypes.items():
            if key in leaves and not dtype.is_floating_point:
                leaves = leaves | {key: _integer_reward(key, leaves[key], dtype)}
        for key, leaf in leaves.items():
            _set_nested(values, self.paths[self.names[key]], leaf)
        return values

    def as_steps(self, rows: Leaves, count: int) -> dict[str, Any]:
        steps = self.as_values(rows)
        for name, shape in self._markers.items():
            _set_nested(steps, self.paths[name], np.empty((count, *shape), bool))
        return steps

    def column(self, batch: Any, key: Key) -> NDArray[Any]:
        return functools.reduce(operator.getitem, self.paths[self.names[key]], batch)  # type: ignore[no-any-return]


def _fields(leaves: Leaves, structure: Structure, batch_axes: int, *, late: bool) -> dict[str, Field]:
    # An end flag that comes late is plain data, as the flags within a trajectory are: episodes keep their bounds.
    flags_are_data = late or () in structure.batch_sizes
    fields = {}
    for key, leaf in leaves.items():
        dtype = np.float64 if key in structure.dtypes and leaf.dtype.kind != "f" else leaf.dtype
        fields[to_field(key, flags_are_data)] = Field(leaf.shape[batch_axes:], dtype)
    for key, size in structure.batch_sizes.items():
        fields[join_name(("root", "batch_size", join_name(key)) if key else ("root", "item_size"))] = Field(
            (0, *size), bool
        )
    for key, stored_dtype in structure.dtypes.items():
        fields[join_name(("root", "dtype", str(stored_dtype).removeprefix("torch."), join_name(key)))] = Field(
            (0,), bool
        )
    for key, name in structure.classes.items():
        fields[join_name(("root", "class", name, join_name(key)) if key else ("root", "item_class", name))] = Field(
            (0,), bool
        )
    return fields


def _read_marker(path: tuple[str, ...], shape: tuple[int, ...], structure: Structure) -> bool:
    match path:
        case ("root", "item_size"):
            structure.batch_sizes[()] = shape[1:]
        case ("root", "batch_size", key):
            structure.batch_sizes[split_name(key)] = shape[1:]
        case ("root", "item_class", name):
            structure.classes[()] = name
        case ("root", "class", name, key):
            structure.classes[split_name(key)] = name
        case ("root", "dtype", name, key):
            structure.dtypes[split_name(key)] = getattr(torch, name)
        case _:
            return False
    return True


def _integer_reward(key: Key, leaf: NDArray[Any], dtype: torch.dtype) -> NDArray[Any]:
    """Converts integer rewards to floats, as a store needs, and refuses values that would not convert back."""
    stored = leaf.astype(np.float64)
    if not np.array_equal(torch.as_tensor(stored).to(dtype).numpy(), leaf):
        raise SchemaError(
            f"key {key}: the first rewards were {dtype}, and these do not fit; give floats from the start"
        )
    return stored


def _set_nested(tree: dict[str, Any], parts: tuple[str, ...], leaf: Any) -> None:
    for part in parts[:-1]:
        tree = tree.setdefault(part, {})
    tree[parts[-1]] = leaf
