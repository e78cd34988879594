"""The arrays of a .npz file, unpacked as they are read; `np.load` would unpack all of each."""

from __future__ import annotations

import copy
import functools
import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from replaydb.convert._columns import Unreadable
from replaydb.convert._job import BLOCK_BYTES
from replaydb.convert._names import Arrays
from replaydb.convert._pickle import load_arrays


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        keys = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
        self.keys = set(keys)
        self.columns: Arrays = {tuple(key.split("/")): _column(archive.open(f"{key}.npy")) for key in keys}

    def whole(self, key: str) -> NDArray[Any]:
        return np.asarray(npy.read_array(self._archive.open(f"{key}.npy"), allow_pickle=False))

    def unpickled(self, key: str) -> Any:
        member = self._archive.open(f"{key}.npy")
        _header(member)
        return load_arrays(member)

    def finish(self) -> None:
        """zipfile checks a member's CRC at its end."""
        for column in self.columns.values():
            if isinstance(column, _Stream):
                column.finish()


def _header(member: IO[bytes]) -> Any:
    if npy.read_magic(member) == (1, 0):
        return npy.read_array_header_1_0(member)
    return npy.read_array_header_2_0(member)


def _column(member: IO[bytes]) -> Any:
    shape, column_major, dtype = _header(member)
    if dtype.hasobject:
        return Unreadable("it holds pickled objects; save it as an array of numbers")
    if column_major or not shape:  # its rows are scattered over the whole member, or it has none
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
    return _Stream(member, shape, dtype)


class _Stream:
    """It is sliced front to back, with at most one row of overlap."""

    def __init__(self, member: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._member = member
        self._first_byte = member.tell()
        self._rows_read = 0
        self._last_row = b""

    @functools.cached_property
    def flattened(self) -> _Stream:
        """With its first two axes made one. Only one of the two may be read."""
        flat = copy.copy(self)
        flat.shape = (self.shape[0] * self.shape[1], *self.shape[2:])
        return flat

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        overlap = self._last_row if rows.start < self._rows_read else b""
        data = overlap + self._member.read((rows.stop - self._rows_read) * row_bytes)
        self._rows_read = rows.stop
        self._last_row = data[len(data) - row_bytes :]
        return np.frombuffer(data, self.dtype).reshape(rows.stop - rows.start, *self.shape[1:])

    def finish(self) -> None:
        while self._member.tell() > self._first_byte and self._member.read(BLOCK_BYTES):
            pass
