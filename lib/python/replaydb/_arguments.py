"""Turns arguments as people write them into what the C++ library takes."""

from __future__ import annotations

import numbers
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb import _core

Path = str | os.PathLike[str]
Amount = int | float | str

# The core has these limits too. Checking them here avoids converting a huge input only to refuse it.
_MAX_STEPS = 2**28
_MAX_OFFSETS = 2**18
_MAX_NESTING = 34  # 16 levels of fields, 16 axes, and two axes of steps


def integer(name: str, value: Any) -> int:
    """Accepts an integer that fits int64, or a float without a fraction, such as 1e6."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        try:
            if isinstance(value, bool):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be a whole number, got {value!r}") from None
    if not -(2**63) <= value < 2**63 or value != int(value):
        raise ValueError(f"{name} must be a whole number that fits 64 bits, got {value!r}")
    return int(value)


def _amount(name: str, value: Amount, parse: Any) -> int:
    if isinstance(value, str):
        try:
            return int(parse(value))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    number = integer(name, value)
    if number < 0:
        raise ValueError(f"{name} must not be negative, got {value!r}")
    return number


def count(name: str, value: Amount) -> int:
    return _amount(name, value, _core.parse_count)


def step_limit(value: Amount) -> int:
    """A store's capacity, which may be "unlimited"."""
    return _amount("capacity", value, _core.parse_capacity)


def positive(name: str, value: Any) -> int:
    number = integer(name, value)
    if number < 1:
        raise ValueError(f"{name} must be at least 1, got {value!r}")
    return number


def capacity(name: str, value: Amount) -> int:
    return positive(name, count(name, value) if isinstance(value, str) else value)


def size(name: str, value: Amount) -> int:
    return _amount(name, value, _core.parse_size)


def real(name: str, value: Any) -> float:
    if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def seed(value: Any) -> int | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"seed must be an integer or None, got {value!r}")
    return int(value) % 2**64


def path(value: Path) -> bytes:
    try:
        encoded = os.fsencode(os.path.expanduser(value))
    except TypeError:
        raise TypeError(f"path must be a string or a path, got {value!r}") from None
    if not encoded or b"\0" in encoded:
        raise ValueError(f"path must name a directory, got {value!r}")
    return encoded


def name(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a checkpoint's name must be a string, got {value!r}")
    return value


def names(fields: str | Iterable[str] | None) -> list[str] | None:
    if fields is None:
        return None
    listed = [fields] if isinstance(fields, str) else list(fields)
    if not all(isinstance(field, str) for field in listed):
        raise TypeError(f"fields must be names, got {fields!r}")
    return listed


def offsets(value: Any) -> list[tuple[str, list[int]]] | None:
    if value is None:
        return None
    usage = 'offsets must map names to lists of steps, such as {"obs": [-1, 0]}'
    if not isinstance(value, Mapping):
        raise TypeError(f"{usage}, got {value!r}")
    named = []
    for field, steps in value.items():
        count = len(steps) if isinstance(steps, Sequence) else to_numpy(steps).size
        if count > _MAX_OFFSETS:
            raise ValueError(f"a field may have {_MAX_OFFSETS} offsets, got {count} of {field!r}")
        if not isinstance(field, str) or (array := to_numpy(steps)).ndim != 1:
            raise TypeError(f"{usage}, got {value!r}")
        named.append((field, integers(f"the offsets of {field!r}", array).tolist()))
    return named


def sizes(value: Any) -> list[tuple[str, list[int]]] | None:
    if value is None:
        return None
    usage = 'resize must map names to (height, width), such as {"camera": (224, 224)}'
    if not isinstance(value, Mapping):
        raise TypeError(f"{usage}, got {value!r}")
    for field, size in value.items():
        if not isinstance(field, str) or to_numpy(size).shape != (2,):
            raise TypeError(f"{usage}, got {value!r}")
    return [(field, [integer(f"a side of {field!r}", side) for side in size]) for field, size in value.items()]


def check_nesting(value: list[Any] | tuple[Any, ...]) -> None:
    """Refuses a list that contains itself, which NumPy and plain loops would never finish reading."""
    level: Iterable[Any] = [value]
    for _ in range(_MAX_NESTING):
        parents = [each for each in level if any(issubclass(kind, list | tuple) for kind in set(map(type, each)))]
        if not parents:
            return
        level = {id(item): item for each in parents for item in each if isinstance(item, list | tuple)}.values()
    raise ValueError(f"a list contains itself, or is nested more than {_MAX_NESTING} levels deep")


def _check_count(count: int) -> None:
    if count > _MAX_STEPS:
        raise ValueError(f"one call may take {_MAX_STEPS} steps, got {count}; split it into several calls")


def to_numpy(value: Any) -> NDArray[Any]:
    """Converts a value to an array. It accepts torch tensors on any device, without importing torch."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "resolve_neg"):
        try:
            return value.numpy(force=True)  # type: ignore[no-any-return]
        except TypeError:
            if str(value.dtype) != "torch.bfloat16":
                raise
        return to_numpy(value.float())  # NumPy lacks bfloat16, and float32 holds it exactly.
    if isinstance(value, list | tuple):
        check_nesting(value)
    elif isinstance(value, range):
        _check_count(len(value))
    return np.asarray(value)


def vector(name: str, value: Any, dtype: type[np.generic], kinds: str) -> NDArray[Any]:
    """Converts `value` to a flat array of `dtype`. The value's own dtype must be of one of the NumPy `kinds`."""
    array = to_numpy(value)
    if array.size > _MAX_STEPS:
        _check_count(array.size)
    kind = array.dtype.kind
    if kind not in kinds and array.size:
        raise TypeError(f"{name} must hold {np.dtype(dtype).name} values, got {array.dtype}")
    if kind == "u" and array.itemsize == 8 and dtype is np.int64:
        array = np.minimum(array, 2**63 - 1)  # A huge value must not wrap around to a negative position.
    return np.ascontiguousarray(array, dtype).ravel()


def integers(name: str, value: Any) -> NDArray[np.int64]:
    return vector(name, value, np.int64, "iu")


def shaped_ids(ids: Any) -> tuple[NDArray[np.int64], tuple[int, ...]]:
    """The ids of an update, flat, and their shape."""
    if type(ids) is not np.ndarray:
        if hasattr(ids, "ids"):
            raise TypeError(f"update takes ids, got a whole {type(ids).__name__}; pass its .ids")
        ids = to_numpy(ids)
    return integers("ids", ids), ids.shape


def reals(name: str, value: Any) -> NDArray[np.float64]:
    return vector(name, value, np.float64, "fiu")
