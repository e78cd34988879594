"""Maps the values of Gymnasium's spaces to a store's fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from replaydb._arguments import to_numpy
from replaydb._field import Field
from replaydb._names import nested_name
from replaydb.errors import SchemaError

Space = spaces.Space[Any]

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def space_fields(name: str, space: Space) -> Iterator[tuple[str, Field]]:
    """The fields that hold the values of a space."""
    if (subspaces := _subspaces(space)) is not None:
        for key, subspace in subspaces.items():
            yield from space_fields(nested_name(name, str(key)), subspace)
    elif isinstance(space, _ARRAYS):
        yield name, Field(space.shape, space.dtype)
    elif isinstance(space, spaces.Text):
        yield name, Field((None,), np.uint8)
    elif isinstance(space, spaces.Sequence) and isinstance(item := space.feature_space, _ARRAYS):
        yield name, Field((None, *(item.shape or ())), item.dtype)
    else:
        raise TypeError(
            f"cannot record {name!r}, whose space is {space}: expected Box, Discrete, MultiBinary, MultiDiscrete, "
            "a Sequence of one of those, Text, Dict or Tuple; convert or drop it in a wrapper under the recorder"
        )


def convert(name: str, space: Space, value: Any, envs: int | None = None) -> Any:
    """Converts a value, or a value for each of `envs`, for the store. It copies, since envs reuse their arrays."""
    if (subspaces := _subspaces(space)) is not None:
        given = _entries(name, subspaces, value)
        return {
            str(key): convert(nested_name(name, str(key)), subspace, given[key], envs)
            for key, subspace in subspaces.items()
        }
    if isinstance(space, _ARRAYS):
        return _array(name, space, value, () if envs is None else (envs,))
    if envs is not None:
        return [convert(name, space, row) for row in value]
    if isinstance(space, spaces.Sequence):
        return _array(name, space.feature_space, value, (len(value),))
    if not isinstance(value, str):
        raise SchemaError(f"field {name!r}: expected a string for the space {space}, got {value!r}")
    return np.frombuffer(value.encode(), np.uint8)


def _subspaces(space: Space) -> Mapping[Any, Space] | None:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else None


def _entries(name: str, subspaces: Mapping[Any, Space], value: Any) -> dict[Any, Any]:
    try:
        given = {key: value[key] for key in subspaces}
    except (LookupError, TypeError):
        raise SchemaError(
            f"field {name!r}: expected the entries {list(subspaces)} of its space, got {value!r}"
        ) from None
    if isinstance(value, Mapping | tuple | list) and len(value) > len(subspaces):
        extra = [key for key in (value if isinstance(value, Mapping) else range(len(value))) if key not in subspaces]
        raise SchemaError(
            f"field {name!r}: its space does not list the entries {extra}; add them to the space, or drop them in a "
            "wrapper under the recorder"
        )
    return given


def _array(name: str, space: Space, value: Any, leading: tuple[int, ...]) -> NDArray[Any]:
    given = to_numpy(value)
    shape = (*leading, *(space.shape or ()))
    # Envs accept an action with or without axes of length 1.
    if given.shape != shape and _long_axes(given.shape) != _long_axes(shape) and (given.size or 0 not in shape):
        raise SchemaError(f"field {name!r}: expected shape {shape} for the space {space}, got {given.shape}")
    if given.dtype == space.dtype:
        return given.reshape(shape).copy()
    if given.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = given.astype(space.dtype)
        rounded = array.dtype.kind == "f" and np.array_equal(np.isfinite(array), np.isfinite(given))
        if rounded or np.array_equal(array, given):
            return array.reshape(shape)
    raise SchemaError(f"field {name!r}: expected values that fit {space.dtype} for the space {space}, got {value!r}")


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [axis for axis in shape if axis != 1]
