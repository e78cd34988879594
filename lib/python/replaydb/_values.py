"""The slow path of adding: values that the bindings cannot read in place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb._arguments import to_numpy
from replaydb.errors import SchemaError

# The array, whether Python numbers made it, and for several steps their lengths and presence.
Converted = tuple[NDArray[Any], bool, NDArray[np.int64] | None, NDArray[np.bool_] | None]


def convert(name: str, value: Any, several_steps: bool) -> tuple[Converted, bool] | dict[int, Any]:
    """Also says whether the array is text, as padded bytes. A sequence that is no array comes back as a dict."""
    if (texts := _as_texts(value)) is not None and (several_steps or texts.ndim == 0):
        return _encode(texts), True
    if texts is not None or _is_dict(value, several_steps):
        return dict(enumerate(value))
    return _convert_numbers(name, value, several_steps), False


def _convert_numbers(name: str, value: Any, several_steps: bool) -> Converted:
    try:
        if several_steps and _is_ragged(value):
            return _pad(name, list(value))
        array = _numeric(name, value)
    except SchemaError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise SchemaError(f"field {name!r}: expected an array of numbers, got {_describe(value)}: {error}") from None
    return array, _is_untyped(value), None, None


def _as_texts(value: Any) -> NDArray[Any] | None:
    """An array of str and None, if that is all that the value holds."""
    first = value
    while isinstance(first, list | tuple):
        first = next((item for item in first if item is not None), None)
    if not isinstance(first, str) and not (isinstance(first, np.ndarray) and first.dtype.kind in "UTO"):
        return None
    try:
        texts = np.asarray(value, object)
    except ValueError:
        return None
    if isinstance(value, np.ndarray) and texts.size == 0:
        return texts
    kinds = {isinstance(item, str) for item in texts.flat if item is not None}
    return texts if kinds == {True} else None


def _encode(texts: NDArray[Any]) -> Converted:
    encoded = [b"" if text is None else text.encode("utf-8", "surrogatepass") for text in texts.flat]
    lengths = np.array([len(text) for text in encoded], np.int64)
    longest = int(lengths.max(initial=0))
    padded = np.frombuffer(b"".join(text.ljust(longest, b"\0") for text in encoded), np.uint8)
    present = np.array([text is not None for text in texts.flat], bool)
    array = padded.reshape(*texts.shape, longest)
    return array, False, lengths if texts.ndim else None, None if present.all() else present


def _shape(value: Any) -> tuple[int, ...] | None:
    """None for what is no array of numbers."""
    if isinstance(value, Mapping | str):
        return None
    try:
        array = value if hasattr(value, "shape") else np.asarray([_shaped_like(item) for item in value])
    except TypeError:
        return ()
    except (ValueError, RuntimeError):
        return None
    return None if isinstance(array, np.ndarray) and array.dtype.kind in "UTO" else tuple(array.shape)


def _shaped_like(item: Any) -> Any:
    return to_numpy(item) if hasattr(item, "detach") else item


def _is_dict(value: Any, several_steps: bool) -> bool:
    """Several steps may differ in their first axis, or be None."""
    if not isinstance(value, list | tuple) or all(type(item) in (float, int, bool) for item in value):
        return False
    shapes = {_shape(item) for item in value if item is not None}
    if several_steps:
        shapes = {shape and (0, *shape[1:]) for shape in shapes if shape != (0,)}
    return None in shapes or len(shapes) > 1


def _describe(value: Any) -> str:
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


def _numeric(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [to_numpy(item) for item in value]
    array = to_numpy(value)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise SchemaError(
            f"field {name!r}: expected booleans or numbers of at most 64 bits, or a str, got {_describe(value)}"
        )
    if array.dtype == np.float64 and isinstance(value, list | tuple):
        _check_integers_survived(name, value, array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check_integers_survived(name: str, value: Any, array: NDArray[np.float64]) -> None:
    """NumPy rounds a large integer that shares a list with a float."""
    large = np.abs(array) >= 2**53
    if large.any():
        for item in np.asarray(value, dtype=object)[large]:
            if isinstance(item, int | np.integer) and int(float(item)) != int(item):
                raise SchemaError(f"field {name!r}: {item} would be rounded; pass an array of one integer dtype")


def _is_untyped(value: Any) -> bool:
    while isinstance(value, list | tuple):
        if not value:
            return True
        value = value[0]
    return type(value) in (float, int, bool, complex)


def _length(row: Any) -> int:
    if isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0:
        return len(row)
    return -1


def _is_ragged(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype == object and value.ndim == 1)
    if not isinstance(value, list | tuple):
        return False
    return any(row is None for row in value) or len({_length(row) for row in value}) > 1


def _pad(name: str, rows: list[Any]) -> Converted:
    present = np.array([row is not None for row in rows], bool)
    arrays = {index: _numeric(name, row) for index, row in enumerate(rows) if row is not None}
    filled = {index: array for index, array in arrays.items() if array.size} or arrays
    if not filled:
        return np.zeros(len(rows), np.float32), True, None, present
    first_index, first = next(iter(filled.items()))
    if any(array.shape[1:] != first.shape[1:] or array.ndim != first.ndim for array in filled.values()):
        raise SchemaError(f"field {name!r}: steps may differ in their first axis only")
    lengths = np.array([max(_length(row), 0) for row in rows], np.int64)
    shape = (int(lengths.max()), *first.shape[1:]) if first.ndim else ()
    padded = np.zeros((len(rows), *shape), np.result_type(*{array.dtype for array in filled.values()}))
    for index, array in filled.items():
        padded[(index, slice(len(array))) if array.ndim else index] = array
    return padded, _is_untyped(rows[first_index]), lengths if first.ndim else None, present
