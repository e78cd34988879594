"""Converts between Arrow's columns and NumPy's arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._image_files import encode
from replaydb.convert._job import import_optional, refuse_lfs_pointer
from replaydb.convert._names import Name


def open_parquet(path: Path) -> Any:
    """Opens a Parquet file so that it is read a page at a time, however large its row groups are."""
    refuse_lfs_pointer(path)
    return import_optional("pyarrow.parquet").ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def row_bytes(file: Any) -> int:
    """Estimates the bytes that a row of a Parquet file takes in memory."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    total = sum(8 * chunk.num_values + chunk.total_uncompressed_size for chunk in chunks)
    return int(total // max(1, file.metadata.num_rows) + 1)


def unwrap(array: Any) -> Any:
    """Removes the wrapper of an extension type or a dictionary."""
    array = getattr(array, "storage", array)
    return array.dictionary_decode() if hasattr(array, "dictionary_decode") else array


def leaves(array: Any, root: Name = ()) -> Iterator[tuple[Name, Any]]:
    """Yields the members of nested structs. For a picture in Hugging Face's format, it yields only the bytes."""
    array = unwrap(array)
    if not import_optional("pyarrow").types.is_struct(array.type):
        yield root, array
        return
    members = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    if members.keys() == {"bytes", "path"}:
        yield root, members["bytes"]
        return
    for key, member in members.items():
        yield from leaves(member, (*root, key))


def unnest(array: Any) -> tuple[Any, list[NDArray[np.int64]]]:
    """The values within nested lists, and for each level the lengths of its lists. Missing rows are skipped."""
    lengths, array = [], unwrap(array).drop_null()
    while hasattr(array, "value_lengths") and not hasattr(array, "keys"):
        lengths.append(array.value_lengths().fill_null(-1).to_numpy())
        array = unwrap(array.flatten())
    return array, lengths


def dense(array: Any) -> NDArray[Any] | None:
    """Converts to one NumPy array. Returns None if a value is missing, or if the rows differ in shape."""
    values, lengths = unnest(array)
    if (
        array.null_count
        or values.null_count
        or any(len(level) and not 0 <= level.min() == level.max() for level in lengths)
    ):
        return None
    shape = [int(level[0]) if len(level) else 0 for level in lengths]
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(len(array), *shape)


def each_row(array: Any, inner: tuple[int, ...]) -> NDArray[Any]:
    """Converts to an object array. Each row is None, or its values, whose axes after the first are `inner`."""
    values, lengths = unnest(array)
    values, rows = values.to_numpy(zero_copy_only=False), np.full(len(array), None, object)
    values = values.astype(np.int64) if values.dtype.kind in "mM" else values
    if lengths:
        values = np.split(values.reshape(int(lengths[0].sum()), *inner), np.cumsum(lengths[0]))[:-1]
    for row, value in zip(np.flatnonzero(array.is_valid().to_numpy(zero_copy_only=False)), values, strict=True):
        rows[row] = value
    return rows


def nested_lists(values: NDArray[Any], *, lengths: Any = None, present: Any = None, is_fixed: bool = False) -> Any:
    """Converts to Arrow's nested lists. With `lengths`, each row is cut short. A row that is not `present` is null."""
    arrow = import_optional("pyarrow")
    missing = None if present is None else ~present
    if values.ndim == 1:
        return arrow.array(values, arrow.string() if values.dtype == object else None, missing)
    if lengths is None:
        lengths = np.full(len(values), values.shape[1])
    else:
        is_fixed = False
    lengths = lengths if present is None else lengths * present
    items = values[np.arange(values.shape[1]) < lengths[:, None]] if (lengths != values.shape[1]).any() else values
    column = nested_lists(items.reshape(int(lengths.sum()), *values.shape[2:]), is_fixed=is_fixed)
    if is_fixed and present is None and math.prod(values.shape[1:]):
        return arrow.FixedSizeListArray.from_arrays(column, values.shape[1])
    offsets = arrow.array(np.append(0, np.cumsum(lengths)), arrow.int32())
    return arrow.ListArray.from_arrays(offsets, column, mask=None if missing is None else arrow.array(missing))


def picture_files(pictures: NDArray[Any], present: Any = None, known: dict[bytes, bytes] | None = None) -> Any:
    """Encodes pictures without loss, in Hugging Face's format. `known` caches files, which a `next_` field repeats."""
    arrow, known = import_optional("pyarrow"), {} if known is None else known
    keys = [repr(pixels.shape).encode() + pixels.tobytes() for pixels in pictures]
    new = {key: pixels for key, pixels in zip(keys, pictures, strict=True) if key not in known}
    with ThreadPoolExecutor() as pool:
        known |= zip(new, pool.map(encode, new.values()), strict=True)
    files = [{"bytes": known[key]} if present is None or present[row] else None for row, key in enumerate(keys)]
    return arrow.array(files, arrow.struct({"bytes": arrow.binary(), "path": arrow.string()}))
