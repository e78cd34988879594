"""Where the store that a pickle refers to may be, after the two were moved or copied."""

from __future__ import annotations

import itertools
import os
import pathlib
import stat
from collections.abc import Iterator

from replaydb import _store
from replaydb.errors import FormatError, NotFoundError

# How a pickle begins: plain, or in a zip, gzip, bzip2 or xz file.
_PICKLE_STARTS = (b"\x80", b"PK", b"\x1f\x8b", b"BZh", b"\xfd7z")


def places(given_path: str, saved_path: str) -> list[str]:
    """For a pickle that is being loaded, the likeliest first. Any of them may hold an unrelated store.

    A copy that came along with the pickle or with the working directory goes before the original.
    """
    near = [place for file in _pickles_being_read() for place in places_near(file, saved_path)]
    nearer = itertools.takewhile(lambda place: place != saved_path, near)
    return list(dict.fromkeys([*nearer, os.path.abspath(given_path), saved_path, *near]))


def places_near(file: pathlib.Path, saved_path: str) -> Iterator[str]:
    """Each ending of the store's old path, under each folder above the file, the nearest folder first."""
    parts = pathlib.Path(saved_path).parts[1:]
    for folder in file.parents:
        for start in range(len(parts) + 1):
            yield str(folder.joinpath(*parts[start:]))


def checkpoints_at(directory: str) -> dict[str, float] | None:
    """Their times by name, or None if there is no store."""
    if not os.path.isdir(directory) or not os.access(directory, os.R_OK | os.X_OK):
        return None
    try:
        with _store.open(directory, mode="r") as store:
            return {checkpoint.name: checkpoint.time for checkpoint in store.checkpoints()}
    except (NotFoundError, FormatError):
        return None


def _pickles_being_read() -> list[pathlib.Path]:
    """`pickle` does not tell an object of its file. One that is loaded from bytes has none."""
    listing = pathlib.Path("/proc/self/fd")
    files = []
    for descriptor in sorted(map(int, os.listdir(listing)), reverse=True) if listing.is_dir() else ():
        try:
            if (
                stat.S_ISREG(os.fstat(descriptor).st_mode)
                and os.lseek(descriptor, 0, os.SEEK_CUR) > 0
                and os.pread(descriptor, 3, 0).startswith(_PICKLE_STARTS)
            ):
                files.append((listing / str(descriptor)).readlink())
        except OSError:  # not open for reading, or closed meanwhile, as the listing's own is
            continue
    return files
