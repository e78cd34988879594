"""Decides whether a list or tuple among a step's values is one array, or a group of values with numbers for names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from replaydb._arguments import to_numpy
from replaydb.errors import SchemaError

# What the store knows of a field, as (members, axes). Once the store has steps, `members` counts the field's numbered
# members, and is zero for a field without any. Before the first step, `axes` may give the declared number of axes of a
# variable-length value.
Expected = tuple[int | None, int | None]


def as_dict(name: str, items: Sequence[Any], several_steps: bool, expected: Expected | None) -> dict[Any, Any] | None:
    """The fields that the list stands for, or None if it is an array."""
    members, axes = expected or (None, None)
    if not members and set(map(type, items)) <= {float, int, bool}:
        return None
    if not several_steps:
        return dict(enumerate(items)) if members or _is_group(items, axes) else None
    given = [item for item in items if item is not None]
    if given and _are_steps(name, items, given, members, axes):
        steps = [{} if item is None else item if isinstance(item, Mapping) else dict(enumerate(item)) for item in items]
        return {key: [step.get(key) for step in steps] for key in dict.fromkeys(key for step in steps for key in step)}
    if members is not None:
        return dict(enumerate(items)) if members else None
    # The steps of one field may differ in their first axis.
    shapes = {shape and (0, *shape[1:]) for shape in map(_shape, given) if shape != (0,)}
    return dict(enumerate(items)) if None in shapes or len(shapes) > 1 else None


def _is_group(items: Sequence[Any], axes: int | None) -> bool:
    """Whether one step's list is a group of values, and not an array."""
    shapes = {_shape(item) for item in items if item is not None}
    return None in shapes or len(shapes) > 1 or any(shape is not None and len(shape) == axes for shape in shapes)


def _are_steps(name: str, items: Sequence[Any], given: list[Any], members: int | None, axes: int | None) -> bool:
    """Whether each item is one step's dict or group, and not one member's values in all steps."""
    if all(isinstance(item, Mapping) for item in given):
        if members is not None:
            return not members or all(str(key).isdigit() for item in given for key in item)
        return isinstance(items, list) or _tuple_holds_steps(name, given)
    if members == 0 or not all(isinstance(item, list | tuple) for item in given):
        return False
    if members:
        if any(len(item) != members for item in given):
            return False
        if isinstance(items, list) or len(items) != members:
            return True
        # A vector env's tuple of tuples has no bare numbers.
        if any(isinstance(value, Number | np.bool_) for item in given if isinstance(item, tuple) for value in item):
            raise _ambiguous(name, "tuples")
        return False
    same_length = len({len(item) for item in given}) == 1
    return isinstance(items, list) and same_length and any(_is_group(item, axes) for item in given)


def _tuple_holds_steps(name: str, dicts: list[Mapping[Any, Any]]) -> bool:
    """`zip` gives a tuple of steps, but a vector env gives a tuple of members whose arrays have a row for each env."""
    counts = {count for item in dicts for count in _first_axes(item)}
    if len(counts) > 1 or None in counts:
        return True
    if counts <= {len(dicts)} and all(item.keys() == dicts[0].keys() for item in dicts):
        raise _ambiguous(name, "dicts")
    return False


def _ambiguous(name: str, items: str) -> SchemaError:
    return SchemaError(
        f"field {name!r}: this tuple of {items} could run over the steps or over the field's members; "
        "pass list(value) for steps, or dict(enumerate(value)) for members"
    )


def _first_axes(mapping: Mapping[Any, Any]) -> set[int | None]:
    """The lengths of the arrays directly in the mapping. None stands for a scalar or a text."""
    values = (value for value in mapping.values() if not isinstance(value, Mapping))
    return {len(value) if has_axes(value) else None for value in values}


def has_axes(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _shape(value: Any) -> tuple[int, ...] | None:
    """The value's shape, or None if it is not an array of numbers."""
    if isinstance(value, Mapping | str):
        return None
    try:
        array = value if hasattr(value, "shape") else np.asarray([_without_tensor(item) for item in value])
    except TypeError:
        return ()
    except (ValueError, RuntimeError):
        return None
    return None if isinstance(array, np.ndarray) and array.dtype.kind in "UTO" else tuple(array.shape)


def _without_tensor(item: Any) -> Any:
    return to_numpy(item) if hasattr(item, "detach") else item
