"""Finds the files to import, and tells their format by their contents."""

from __future__ import annotations

import os
import re
import zipfile
from pathlib import Path

from replaydb.convert._pickle import RESAVE
from replaydb.convert._readers import lerobot, minari, torchrl
from replaydb.errors import FormatError, NotFoundError

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_SUFFIXES = {".npz": "npz", ".hdf5": "hdf5", ".h5": "hdf5"}
_FOLDERS = {"lerobot": lerobot, "torchrl": torchrl}
_EXPECTED = (
    "expected an SB3 buffer pickle, a LeRobot or Minari dataset, a TorchRL dump, an HDF5 or .npz file, or a directory "
    "of such files"
)
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x78": "zlib, as by joblib"}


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


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())


def _dataset(path: Path) -> tuple[str, Path] | None:
    if data := minari.data_directory(path):
        return "minari", data
    if (path / "data/main_data.hdf5").is_file():  # of Minari up to 0.4
        return "hdf5", path / "data/main_data.hdf5"
    return next(((kind, path) for kind, reader in _FOLDERS.items() if reader.recognises(path)), None)


def _expand(path: Path) -> list[tuple[str, Path]]:
    if not path.exists():
        root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
        if dataset := _dataset(root / path):
            return [dataset]
        hint = f", nor is it a Minari dataset in {root}; `minari download` fetches one"
        raise NotFoundError(f"{path} does not exist{hint if re.search(r'-v[0-9]+$', path.name) else ''}")
    if dataset := _dataset(path):
        return [dataset]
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
        members = _members(path)
        if any(member.endswith("/data.pkl") for member in members):
            raise FormatError(f"{path} was saved with torch.save; {RESAVE}")
        if "_stable_baselines3_version" in members:
            raise FormatError(f"{path} is an SB3 model, which holds no steps; import what save_replay_buffer writes")
        return "npz"
    if head.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} is a Git LFS pointer; `git lfs pull` fetches the data")
    for magic, compression in _COMPRESSIONS.items():
        if head.startswith(magic) and (magic != b"\x78" or int.from_bytes(head[:2], "big") % 31 == 0):
            raise FormatError(f"{path} is compressed with {compression}; unpack it first")
    if path.suffix.lower() in _SUFFIXES:  # its reader says what is wrong; HDF5 may also start with a user block
        return _SUFFIXES[path.suffix.lower()]
    raise FormatError(f"{path} is in no known format; {_EXPECTED}")


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []
