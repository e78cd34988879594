"""Imports and exports of some data and of ten times as much: their time, and their peak memory.

Each runs in a process of its own. An import stands beside the format's own library, which only reads the same files.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import io
import multiprocessing
import os
import pathlib
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import av
import h5py
import minari
import numpy as np
import pyarrow.parquet as pq
import zarr
from cameras.footage import video
from measure import machine
from output import duration, number, size, table
from PIL import Image

import replaydb
from replaydb.convert import main as convert

EPISODE = 200
STEPS = {"states": 200_000, "camera": 2_000}


def episodes(work: str, steps: int) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    frames = video("opencv4/html/box.mp4.gz", 128) if work == "camera" else None
    for episode in range(steps // EPISODE):
        obs = random.random((EPISODE + 1, 17), np.float32)
        if frames is not None:  # shifted, so that no frame recurs
            obs = np.roll(frames[: EPISODE + 1], divmod(episode, 16), (1, 2))
        action, is_last = random.random((EPISODE, 6), np.float32), np.arange(EPISODE) == EPISODE - 1
        yield {"obs": obs[:-1], "next_obs": obs[1:], "action": action, "reward": action[:, 0], "terminated": is_last}


def write_sources(folder: pathlib.Path, work: str, steps: int) -> None:
    with replaydb.open(folder / "store", capacity="unlimited") as store, h5py.File(folder / "hdf5", "w") as file:
        root = zarr.open_group(folder / "zarr", mode="w", zarr_format=2)
        root["meta/episode_ends"] = np.arange(EPISODE, steps + 1, EPISODE)
        for count, episode in enumerate(episodes(work, steps)):
            store.extend(episode)
            file.create_group(f"data/demo_{count}").update({"obs/x": episode["obs"], "actions": episode["action"]})
        for name in ("obs", "action"):
            row = store[0][name]
            chunk = min(steps, (2 << 20) // row.nbytes)  # as diffusion_policy chooses
            array = root.create_array(
                f"data/{name}", shape=(steps, *row.shape), dtype=row.dtype, chunks=(chunk, *row.shape)
            )
            for start in range(0, steps, chunk):
                array[start : start + chunk] = store.read(slice(start, start + chunk), fields=name)[name]


def read_hdf5(path: pathlib.Path) -> None:
    def read(_: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            item[()]

    with h5py.File(path) as file:
        file.visititems(read)


def read_zarr(path: pathlib.Path) -> None:
    for _, array in zarr.open_group(path / "data", mode="r").arrays():
        for start in range(0, array.shape[0], array.chunks[0]):
            array[start : start + array.chunks[0]]


def read_parquet(path: pathlib.Path) -> None:
    for batch in pq.ParquetFile(path).iter_batches(4096):
        for column in (column for column in batch.columns if hasattr(column, "field")):
            for file in column.field("bytes").to_pylist():
                np.asarray(Image.open(io.BytesIO(file)))


def read_lerobot(path: pathlib.Path) -> None:
    for file in path.glob("data/*/*"):
        read_parquet(file)
    for file in path.glob("videos/*/*/*"):
        with av.open(str(file)) as container:
            for frame in container.decode(video=0):
                frame.to_ndarray(format="rgb24")


def read_minari(path: pathlib.Path) -> None:
    for _ in minari.MinariDataset(path / "data"):
        pass


READERS = {
    "hdf5": read_hdf5,
    "zarr": read_zarr,
    "parquet": read_parquet,
    "lerobot": read_lerobot,
    "minari-v0": read_minari,
}
EXPORTS = {"parquet": ["--format", "parquet"], "lerobot": ["--format", "lerobot", "--task", "go"], "minari-v0": []}


def command(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if convert([*map(str, arguments), "--memory", "32MiB"]):
            raise RuntimeError(f"{arguments} failed")


def peak() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[0]) << 10


def timed(function: Callable[..., None], *arguments: object) -> tuple[float, int]:
    before, start = peak(), time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start, peak() - before


def measured(function: Callable[..., None], *arguments: object) -> tuple[float, int]:
    """The seconds, and the growth of the peak memory."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, function, *arguments).result()


def measure(folder: pathlib.Path, work: str, steps: int) -> dict[str, tuple[float, int, float | None]]:
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    write_sources(folder, work, steps)
    results: dict[str, tuple[float, int, float | None]] = {}
    for name, options in EXPORTS.items():
        results[f"export {name}"] = (
            *measured(command, "export", folder / "store", folder / name if options else name, *options),
            None,
        )
    for name, read in READERS.items():
        results[f"import {name}"] = (
            *measured(command, "import", folder / name, folder / "new"),
            measured(read, folder / name)[0],
        )
        shutil.rmtree(folder / "new")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=pathlib.Path, help="where the files go; they take up to 6 GB")
    parser.add_argument("--work", choices=STEPS, action="append", help="default: all")
    arguments, rows = parser.parse_args(), []
    for work in arguments.work or STEPS:
        both = []
        for steps in (STEPS[work], 10 * STEPS[work]):
            with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
                both.append(measure(pathlib.Path(folder), work, steps))
        for name, (seconds, growth, reading) in both[1].items():
            small_seconds, small_growth, _ = both[0][name]
            times = (
                duration(seconds),
                f"{number(seconds / small_seconds)}x",
                f"{number(seconds / reading)}x" if reading else "",
            )
            rows.append([f"{work}: {name.removesuffix('-v0')}", *times, size(small_growth), size(growth)])
    print(machine())
    print(table(["work", "time", "over a tenth's", "over reading alone", "memory, a tenth", "memory"], rows))


if __name__ == "__main__":
    main()
