"""Finds the files to import, and tells their format by their contents."""

from __future__ import annotations

import os
import re
import zipfile
from pathlib import Path

from replaydb.convert import _minari
from replaydb.errors import FormatError, NotFoundError

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_SUFFIXES = {".npz": "npz", ".hdf5": "hdf5", ".h5": "hdf5"}
_EXPECTED = "expected an SB3 buffer pickle, a Minari dataset, an HDF5 or .npz file, or a directory of such files"


def find(sources: list[str]) -> tuple[str, list[Path]]:
    """The format and the paths, each once."""
    found: dict[Path, tuple[str, Path]] = {}
    for source in sources:
        for kind, path in _expand(Path(source).expanduser()):
            found.setdefault(path.resolve(), (kind, path))
    kinds = {kind: path for kind, path in found.values()}
    if len(kinds) > 1:
        mixed = " and ".join(f"{path} is {kind}" for kind, path in kinds.items())
        raise FormatError(f"{mixed}; import each format to its own store, and join them with `replaydb merge`")
    return next(iter(kinds)), [path for _, path in found.values()]


def _expand(path: Path) -> list[tuple[str, Path]]:
    if not path.exists():
        root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
        if data := _minari.data_directory(root / path):
            return [("minari", data)]
        hint = f", nor is it a Minari dataset in {root}; `minari download` fetches one"
        raise NotFoundError(f"{path} does not exist{hint if re.search(r'-v[0-9]+$', path.name) else ''}")
    if data := _minari.data_directory(path):
        return [("minari", data)]
    if not path.is_dir():
        return [(_format(path), path)]
    # Hidden files include the `._name.npz` that macOS leaves beside each file.
    files = [file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]
    if not files:
        if (path / "replaydb.json").exists():
            raise FormatError(f"{path} is a store already; the sources come first, and the new store last")
        raise FormatError(f"{path} has no .npz or HDF5 files directly in it; {_EXPECTED}")
    return [(_SUFFIXES[file.suffix.lower()], file) for file in sorted(files, key=_natural_order)]


def _natural_order(path: Path) -> list[str | int]:
    """episode_2 comes before episode_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]


def _format(path: Path) -> str:
    if not path.is_file():
        raise FormatError(f"{path} is not a regular file; {_EXPECTED}")
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(_HDF5_MAGIC):
        return "hdf5"
    if head.startswith(b"\x80"):
        return "sb3"
    if head.startswith(b"PK"):
        if _is_sb3_model(path):
            raise FormatError(f"{path} is an SB3 model, which holds no steps; import what save_replay_buffer writes")
        return "npz"
    if head.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} is a Git LFS pointer; `git lfs pull` fetches the data")
    if head.startswith(b"\x1f\x8b"):
        raise FormatError(f"{path} is compressed with gzip; unpack it first")
    if path.suffix.lower() in _SUFFIXES:  # its reader says what is wrong; HDF5 may also start with a user block
        return _SUFFIXES[path.suffix.lower()]
    raise FormatError(f"{path} is in no known format; {_EXPECTED}")


def _is_sb3_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "_stable_baselines3_version" in archive.namelist()
    except zipfile.BadZipFile:
        return False
