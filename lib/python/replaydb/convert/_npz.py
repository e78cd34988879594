"""Opens .npz files, joins DreamerV3's chunks, and finds the reader for any other file."""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from replaydb.convert import _layouts
from replaydb.convert._container import Container
from replaydb.convert._job import Block, Job, reading
from replaydb.convert._npz_arrays import Archive
from replaydb.convert._readers import arrays, cpprb, imitation, ogbench
from replaydb.convert._table import Table

_CHUNK_NAME = re.compile(r"\d{8}T\d{6}(?:F\d+)?-(?P<uuid>\w+)-(?P<successor>\w+)-(?P<rows>\d+)")


@dataclass
class _File:
    path: Path
    rows: int | None = None  # This counts a chunk's filled rows, since older DreamerV3 saved the unfilled rows too.
    successor: str = ""


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    for recording in _recordings(paths):
        if recording and recording[0].rows is None:
            yield from _single(recording[0].path, job)
        else:
            yield from _layouts.steps(_chunks(recording, job), job)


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


@contextlib.contextmanager
def _opened(path: Path, job: Job) -> Iterator[Container]:
    job.origin = str(path)
    with reading(".npz file"):
        file = zipfile.ZipFile(path)
    with file:
        with reading(".npz file"):
            archive = Archive(file)
        yield Container(archive.root, job)
        with reading(".npz file"):
            archive.finish()


def _chunks(chain: list[_File], job: Job) -> Iterator[Table]:
    for chunk in chain:
        with _opened(chunk.path, job) as file:
            yield Table(job.origin, file.take(), chunk.path.stat().st_size, chunk.rows, dreamer_chunk=True)


def _single(path: Path, job: Job) -> Iterator[Block]:
    with _opened(path, job) as file:
        # Only the arrays' names tell OGBench's file from a user's own, so --layout overrules that reader.
        readers = [imitation, cpprb, *([] if job.layout else [ogbench]), arrays]
        yield from _layouts.steps_of_file(file, readers, ".npz file", job)
