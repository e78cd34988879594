"""Reads .npz files: an episode each, DreamerV3's chunks, or a whole dataset."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from replaydb.convert import _layouts
from replaydb.convert._job import BLOCK_BYTES, Block, Job, reading
from replaydb.convert._table import Table, Unreadable

_CHUNK_NAME = re.compile(r"\d{8}T\d{6}(?:F\d+)?-(?P<uuid>\w+)-(?P<successor>\w+)-(?P<rows>\d+)")


@dataclass
class _File:
    path: Path
    rows: int | None = None  # of a chunk; DreamerV3 once saved the unfilled rows too
    successor: str = ""


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    for recording in _recordings(paths):
        yield from _layouts.steps(_tables(recording, job), job)


def _recordings(paths: list[Path]) -> Iterator[list[_File]]:
    """Each env of DreamerV3 writes a chain of chunks, whose names link them. Any other file stands alone."""
    chunks: dict[str, _File] = {}
    for path in paths:
        if match := _CHUNK_NAME.fullmatch(path.stem):
            chunk = _File(path, int(match["rows"]), match["successor"])
            # A chunk that was saved while it filled is saved again later.
            rival = chunks.get(match["uuid"], chunk)
            chunks[match["uuid"]] = max(chunk, rival, key=lambda file: (file.rows, file.successor))
        else:
            yield [_File(path)]
    continued = {chunk.successor for chunk in chunks.values()}
    for uuid in sorted(chunks, key=lambda uuid: uuid in continued):
        chain = []
        while uuid in chunks:
            chain.append(chunks.pop(uuid))
            uuid = chain[-1].successor
        yield chain


def _tables(files: list[_File], job: Job) -> Iterator[Table]:
    for file in files:
        job.origin = str(file.path)
        with reading(".npz file"):
            archive = zipfile.ZipFile(file.path)
        with archive:
            with reading(".npz file"):
                members = [member for member in archive.namelist() if member.endswith(".npy")]
                columns = {tuple(member[:-4].split("/")): _open(archive.open(member)) for member in members}
            yield Table(job.origin, columns, file.path.stat().st_size, file.rows, dreamer_chunk=file.rows is not None)
            with reading(".npz file"):
                for column in columns.values():
                    if isinstance(column, _Stream):
                        column.finish()


def _open(member: IO[bytes]) -> Any:
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(member)
    if dtype.hasobject:
        return Unreadable("it holds pickled objects; save it as an array of numbers")
    if column_major:  # its rows are scattered over the whole member
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
    return _Stream(member, shape, dtype)


class _Stream:
    """An array that is unpacked as it is read; `np.load` would unpack all of it."""

    def __init__(self, member: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._member = member
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._rows_read = 0
        self._last_row = b""

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        overlap = self._last_row if rows.start < self._rows_read else b""
        data = overlap + self._member.read((rows.stop - self._rows_read) * self._row_bytes)
        self._rows_read = rows.stop
        self._last_row = data[len(data) - self._row_bytes :]
        return np.frombuffer(data, self.dtype).reshape(rows.stop - rows.start, *self.shape[1:])

    def finish(self) -> None:
        """zipfile checks a member's CRC at its end."""
        while self._rows_read and self._member.read(BLOCK_BYTES):
            pass
