"""What the Gymnasium and PettingZoo recorders share: values of spaces as fields, and their store."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from replaydb import _store
from replaydb._arguments import Path, to_numpy
from replaydb._field import Field
from replaydb._names import nested_name
from replaydb.errors import SchemaError

Space = spaces.Space[Any]

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def leaves(name: str, space: Space) -> Iterator[tuple[str, Field]]:
    """The fields that hold the values of a space."""
    if (parts := _parts(space)) is not None:
        for key, part in parts.items():
            yield from leaves(nested_name(name, str(key)), part)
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
    """A copy of a value, or of one for each of `envs`, as its fields take it. Envs reuse their arrays."""
    if (parts := _parts(space)) is not None:
        given = _given_parts(name, parts, value)
        return {str(key): convert(nested_name(name, str(key)), part, given[key], envs) for key, part in parts.items()}
    if isinstance(space, _ARRAYS):
        return _array(name, space, value, () if envs is None else (envs,))
    if envs is not None:
        return [convert(name, space, row) for row in value]
    if isinstance(space, spaces.Sequence):
        return _array(name, space.feature_space, value, (len(value),))
    if not isinstance(value, str):
        raise SchemaError(f"field {name!r}: expected a string for the space {space}, got {value!r}")
    return np.frombuffer(value.encode(), np.uint8)


def reward(value: Any) -> Any:
    """Python floats, which become float32 unless the field is declared otherwise."""
    given = to_numpy(value)
    if given.dtype.kind == "c" or (given.dtype == object and any(item is None for item in given.flat)):
        raise SchemaError(f"field 'reward': expected real numbers, got {value!r}")
    return given.astype(np.float64).tolist()


def open_store(store: _store.Store | Path, needed: Mapping[str, Field], options: Mapping[str, Any]) -> _store.Store:
    """Returns an open store as it is. For a path, declares what a first step cannot tell."""
    if not isinstance(store, str | os.PathLike):
        if not hasattr(store, "add_batch"):
            raise TypeError(f"store must be a replaydb store or a path, got {store!r}")
        if options:
            raise TypeError(f"{next(iter(options))!r} is an option for opening a path, but the store is already open")
        return store
    fields = {name: field for name, field in needed.items() if field.optional or _is_variable(field)}
    for name, field in (options.get("fields") or {}).items():
        fields[name] = _override(fields[name], field) if name in fields else field
    return _store.open(store, **{**options, "fields": fields})


class CopyWarning:
    """An attribute of each recorder. Planners deep-copy an env to try moves, which would be stored as if played."""

    def __deepcopy__(self, memo: dict[int, Any]) -> CopyWarning:
        warnings.warn(
            "a deep copy of a recorder adds its steps to the same store; to leave them out, copy `recorder.env`",
            stacklevel=1,
        )
        return self


def _is_variable(field: Field) -> bool:
    return isinstance(field.shape, tuple) and None in field.shape


def _override(field: Field, declared: Field) -> Field:
    given = {key: value for key, value in vars(declared).items() if value is not None and value is not False}
    return dataclasses.replace(field, **given)


def _parts(space: Space) -> Mapping[Any, Space] | None:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else None


def _given_parts(name: str, parts: Mapping[Any, Space], value: Any) -> dict[Any, Any]:
    try:
        given = {key: value[key] for key in parts}
    except (LookupError, TypeError):
        raise SchemaError(f"field {name!r}: expected the entries {list(parts)} of its space, got {value!r}") from None
    if isinstance(value, Mapping | tuple | list) and len(value) > len(parts):
        extra = [key for key in (value if isinstance(value, Mapping) else range(len(value))) if key not in parts]
        warnings.warn(f"field {name!r}: {extra} will not be stored, because its space does not list them", stacklevel=1)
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
