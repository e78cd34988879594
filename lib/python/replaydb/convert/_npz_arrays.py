"""Unpacks the arrays of a .npz file as they are read. `np.load` would unpack each array whole."""

from __future__ import annotations

import copy
import functools
import math
import zipfile
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from replaydb.convert._columns import Unreadable
from replaydb.convert._container import Group
from replaydb.convert._job import BLOCK_BYTES


@dataclass
class Pickled(Unreadable):
    """An array of pickled objects, which is loaded only with --trust-pickle. `member` stands at the pickle's start."""

    member: Any = None


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.root = Group()
        self._streams: list[_Stream] = []
        for member in (member for member in archive.namelist() if not member.endswith("/")):
            *groups, key = member.removesuffix(".npy").split("/")
            column = _column(archive.open(member)) if member.endswith(".npy") else Unreadable("it is not an array")
            self.root.subgroup(groups)[key] = column
            self._streams += [column] if isinstance(column, _Stream) else []

    def finish(self) -> None:
        """Reads each started member to its end, where zipfile checks the CRC."""
        for stream in self._streams:
            stream.finish()


def _column(member: IO[bytes]) -> Any:
    is_first_version = npy.read_magic(member) == (1, 0)
    shape, column_major, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(member)
    if dtype.hasobject:
        return Pickled("it holds pickled objects; save it as an array of numbers", member=member)
    return _InMemory(member, shape, dtype) if column_major or not shape else _Stream(member, shape, dtype)


@dataclass
class _InMemory:
    """An array that must be read whole, because it is column-major or has no axes."""

    member: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @functools.cached_property
    def _values(self) -> Any:
        self.member.seek(0)
        return npy.read_array(self.member, allow_pickle=False)

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]


class _Stream:
    """An array that is unpacked in order. It is fast when sliced front to back, with at most one row of overlap."""

    def __init__(self, member: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._member = member
        self._first_byte = member.tell()
        self._rows_read = 0
        self._last_row = b""

    @functools.cached_property
    def flattened(self) -> _Stream:
        """The array with its first two axes merged. It shares the file position, so only one of the two may be read."""
        flat = copy.copy(self)
        flat.shape = (self.shape[0] * self.shape[1], *self.shape[2:])
        return flat

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        count = rows.stop - rows.start
        overlap = self._last_row if count and rows.start == self._rows_read - 1 else b""
        self._member.seek(self._first_byte + rows.start * row_bytes + len(overlap))
        data = overlap + self._member.read(count * row_bytes - len(overlap))
        self._rows_read, self._last_row = rows.stop, data[len(data) - row_bytes :]
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])

    def finish(self) -> None:
        while self._member.tell() > self._first_byte and self._member.read(BLOCK_BYTES):
            pass
