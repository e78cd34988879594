"""Finds the files to import, and tells their format by their contents."""

from __future__ import annotations

import os
import re
import zipfile
from pathlib import Path

from replaydb.convert import _zarr
from replaydb.convert._job import refuse_lfs_pointer
from replaydb.convert._names import Name
from replaydb.convert._pickle import RESAVE
from replaydb.convert._readers import lerobot, minari, torchrl
from replaydb.errors import FormatError, NotFoundError

_MAGICS = {b"\x89HDF\r\n\x1a\n": "hdf5", b"\x80": "sb3", b"PAR1": "parquet"}
# These are the suffixes to look for in a folder. A later group counts only if no file matches an earlier group.
_SUFFIXES = ((".npz", ".hdf5", ".h5"), (".zarr", ".zarr.zip"), (".parquet",))
_BY_SUFFIX = {".npz": "npz", ".hdf5": "hdf5", ".h5": "hdf5", ".parquet": "parquet"}
_FOLDERS = {"lerobot": lerobot, "torchrl": torchrl, "zarr": _zarr}
_EXPECTED = (
    "expected a LeRobot or Minari dataset, an SB3 buffer pickle, a TorchRL dump, an HDF5, .npz, Zarr or Parquet file, "
    "or a directory of such files"
)
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x78": "zlib, as by joblib"}
_EXTEND_ADVICE = "read it with its own library, and give each episode to `store.extend`"
# The pattern of a file's name, what that file is, and how its steps can come in.
_NOT_IMPORTED = (
    (
        r".*\.tfrecord(-.*|s)?|.*\.array_record-.*",
        "RLDS or TFRecord",
        f"convert it to LeRobot's format, or {_EXTEND_ADVICE}",
    ),
    (r".*\.(mcap|bag|db3)", "MCAP or a ROS bag", f"its topics must first be lined up as steps, so {_EXTEND_ADVICE}"),
    (r".*\.(csv|tsv)", "CSV", "save it as Parquet, with a list column for each vector"),
    (r".*\.(arrow|feather)", "Arrow", "save it as Parquet"),
    (r".*\.lance", "Lance", "save it as Parquet"),
    (r".*\.npy", "a single NumPy array", "save all the arrays in one file with numpy.savez"),
)


def find(sources: list[str]) -> tuple[str, list[Path], list[Name]]:
    """Returns the format, the paths without repeats, and the other files in the given folders."""
    found: dict[Path, tuple[str, Path]] = {}
    ignored: list[Path] = []
    for source in sources:
        for kind, path in _expand(Path(source).expanduser(), ignored):
            found.setdefault(path.resolve(), (kind, path))
    kinds = {kind: path for kind, path in found.values()}
    if len(kinds) > 1:
        mixed = " and ".join(f"{path} is {kind}" for kind, path in kinds.items())
        raise FormatError(f"{mixed}; import each format to its own store, and join them with `replaydb merge`")
    others: list[Name] = [(path.name,) for path in ignored if path.resolve() not in found]
    return next(iter(kinds)), [path for _, path in found.values()], others


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())


def _dataset(path: Path) -> tuple[str, Path] | None:
    if data := minari.data_directory(path):
        return "minari", data
    if (path / "data/main_data.hdf5").is_file():  # Minari up to 0.4 has this layout.
        return "hdf5", path / "data/main_data.hdf5"
    return next(((kind, path) for kind, reader in _FOLDERS.items() if reader.recognises(path)), None)


def _expand(path: Path, ignored: list[Path]) -> list[tuple[str, Path]]:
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
    if (path / "replaydb.json").exists():
        raise FormatError(f"{path} is a store already; the sources come first, and the new store last")
    # Hidden files include the `._name.npz` that macOS leaves beside each file.
    entries = sorted((entry for entry in path.iterdir() if not entry.name.startswith(".")), key=_natural_order)
    for suffixes in _SUFFIXES:
        if files := [entry for entry in entries if entry.name.lower().endswith(suffixes)]:
            ignored += [entry for entry in entries if not entry.name.lower().endswith(suffixes)]
            return [_dataset(file) or (_format(file), file) for file in files]
    for entry in (path, *entries, *path.glob("[0-9]*.*.*/*")):  # TensorFlow Datasets has a folder for each version
        _refuse_if_not_imported(entry)
    below = next((file for suffix in _BY_SUFFIX for file in path.glob(f"*/*{suffix}")), None)
    remedy = f"name those in its folders, as in {path}/*/*{below.suffix}" if below else _EXPECTED
    raise FormatError(f"{path} has no .npz or HDF5 files directly in it, nor Zarr or Parquet; {remedy}")


def _refuse_if_not_imported(path: Path) -> None:
    for pattern, kind, remedy in _NOT_IMPORTED:
        if re.fullmatch(pattern, path.name.lower()):
            raise FormatError(f"{path} is {kind}, which is not imported; {remedy}")


def _natural_order(path: Path) -> list[str | int]:
    """episode_2 comes before episode_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]


def _format(path: Path) -> str:
    if not path.is_file():
        raise FormatError(f"{path} is not a regular file; {_EXPECTED}")
    with path.open("rb") as file:
        head = file.read(64)
    refuse_lfs_pointer(path)
    _refuse_if_not_imported(path)
    if kind := next((kind for magic, kind in _MAGICS.items() if head.startswith(magic)), None):
        return kind
    if head.startswith(b"PK"):
        members = _members(path)
        if any(member.endswith("/data.pkl") for member in members):
            raise FormatError(f"{path} was saved with torch.save; {RESAVE}")
        if "_stable_baselines3_version" in members:
            raise FormatError(f"{path} is an SB3 model, which holds no steps; import what save_replay_buffer writes")
        if _zarr.is_among(members):
            return "zarr"
        if members and not any(member.endswith(".npy") for member in members):
            raise FormatError(f"{path} is a zip of other files; unpack it first")
        return "npz"
    for magic, compression in _COMPRESSIONS.items():
        if head.startswith(magic) and (magic != b"\x78" or int.from_bytes(head[:2], "big") % 31 == 0):
            raise FormatError(f"{path} is compressed with {compression}; unpack it first")
    if path.suffix.lower() in _BY_SUFFIX:  # The reader will say what is wrong. HDF5 may also start with a user block.
        return _BY_SUFFIX[path.suffix.lower()]
    raise FormatError(f"{path} is in no known format; {_EXPECTED}")


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []
