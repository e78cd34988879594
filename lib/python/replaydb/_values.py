"""The slow path of adding: values that the bindings cannot read in place."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replaydb._arguments import check_nesting, to_numpy
from replaydb._lists import Expected, as_dict, has_axes
from replaydb.errors import SchemaError


class Converted(NamedTuple):
    """The bindings read these members by position."""

    array: NDArray[Any]
    is_text: bool = False  # If true, the array holds UTF-8.
    untyped: bool = False  # If true, the array was made from Python numbers.
    present: NDArray[np.bool_] | None = None
    # Steps of different lengths lie packed in the array, since padding could take many times their size.
    lengths: NDArray[np.int64] | None = None
    starts: NDArray[np.int64] | None = None
    padded_shape: tuple[int, ...] = ()


def convert(name: str, value: Any, several_steps: bool, expected: Expected | None) -> Converted | dict[Any, Any]:
    """Converts one field's value. A sequence that is not an array comes back as a dict of its members."""
    try:
        if isinstance(value, list | tuple):
            check_nesting(value)
            texts = _as_texts(value) if several_steps and not (expected and expected[0]) else None
            if texts is None and (fields := as_dict(name, value, several_steps, expected)) is not None:
                return fields
        else:
            texts = _as_texts(value)
        if texts is not None:
            return _encode(texts) if several_steps or texts.ndim == 0 else dict(enumerate(value))
        if several_steps and _is_ragged(value):
            rows = list(value)
            if isinstance(value, np.ndarray):
                check_nesting(rows)
            return _pack(name, rows)
        return Converted(_numeric(name, value), untyped=_is_untyped(value))
    except SchemaError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise SchemaError(f"field {name!r}: expected an array of numbers, got {_describe(value)}: {error}") from None


def _as_texts(value: Any) -> NDArray[Any] | None:
    """The value as an array of str and None, or None if it holds anything else."""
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
    """Encodes texts as UTF-8. A text that several steps share is encoded once."""
    numbers: dict[str | None, int] = {}
    chosen = np.array([numbers.setdefault(text, len(numbers)) for text in texts.flat], np.int64)
    encoded = [b"" if text is None else text.encode("utf-8", "surrogatepass") for text in numbers]
    array = np.frombuffer(b"".join(encoded), np.uint8)
    if texts.ndim == 0:
        return Converted(array, is_text=True)
    lengths = np.array([len(text) for text in encoded], np.int64)
    present = chosen != numbers[None] if None in numbers else None
    starts = np.cumsum(lengths) - lengths
    shape = (*texts.shape, int(lengths.max(initial=0)))
    return Converted(array, True, False, present, lengths[chosen], starts[chosen], shape)


def _describe(value: Any) -> str:
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


def _numeric(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [to_numpy(item) for item in value]
    # `convert` has checked a list's nesting, which `to_numpy` would do again.
    array = np.asarray(value) if isinstance(value, list | tuple) else to_numpy(value)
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
    return len(row) if has_axes(row) else -1


def _is_ragged(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype == object and value.ndim == 1)
    if not isinstance(value, list | tuple):
        return False
    return any(row is None for row in value) or len({_length(row) for row in value}) > 1


def _pack(name: str, rows: list[Any]) -> Converted:
    present = np.array([row is not None for row in rows], bool)
    arrays = {index: _numeric(name, row) for index, row in enumerate(rows) if row is not None}
    filled = {index: array for index, array in arrays.items() if array.size} or arrays
    if not filled:
        return Converted(np.zeros(len(rows)), untyped=True, present=present)
    first_index, first = next(iter(filled.items()))
    if any(array.shape[1:] != first.shape[1:] or array.ndim != first.ndim for array in filled.values()):
        raise SchemaError(f"field {name!r}: steps may differ in their first axis only")
    untyped = _is_untyped(rows[first_index])
    if first.ndim == 0:
        scalars = np.zeros(len(rows), np.result_type(*{array.dtype for array in filled.values()}))
        scalars[list(filled)] = list(filled.values())
        return Converted(scalars, untyped=untyped, present=present)
    lengths = np.array([len(filled.get(index, ())) for index in range(len(rows))], np.int64)
    packed = np.ascontiguousarray(np.concatenate(list(filled.values())))
    shape = (len(rows), int(lengths.max()), *first.shape[1:])
    return Converted(packed, False, untyped, present, lengths, np.cumsum(lengths) - lengths, shape)
