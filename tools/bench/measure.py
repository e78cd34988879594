"""Clocks, memory and disk readings."""

from __future__ import annotations

import ctypes
import dataclasses
import gc
import itertools
import mmap
import os
import pathlib
import platform
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import recordings

MIB = 1 << 20
_PROJECT = pathlib.Path(__file__).resolve().parents[2]
_libc = ctypes.CDLL(None, use_errno=True)


@dataclasses.dataclass(frozen=True)
class Setup:
    """What every measurement is told."""

    cache: pathlib.Path
    scratch: pathlib.Path
    scale: float = 1.0
    full: bool = False
    baseline: pathlib.Path | None = None  # a folder with another build of the package
    uses_baseline: bool = False

    def scaled(self, size: float, full: float | None = None) -> int:
        return max(1, round((full if self.full and full else size) * self.scale))

    def seconds(self, usual: float) -> float:
        return usual * min(self.scale**0.5, 1) * (3 if self.full else 1)

    def recording(self, name: str) -> recordings.Recording:
        return recordings.load(name, self.cache)

    def built(self, program: str) -> pathlib.Path:
        """Builds one of the benchmarks' C++ programs, always from this checkout."""
        build = self.cache.parent / "tools"
        configure = ["cmake", "-S", _PROJECT, "-B", build, "-G", "Ninja", "-DREPLAYDB_BENCH=ON", "-DREPLAYDB_CLI=OFF"]
        for command in (configure, ["cmake", "--build", build, "--target", program]):
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        return build / program


@dataclasses.dataclass(frozen=True)
class Calls:
    """Seconds that some calls took."""

    durations: recordings.Array
    cpu: float
    flush: float = 0  # after the last of them; it counts towards the mean

    @staticmethod
    def joined(parts: Sequence[Calls]) -> Calls:
        durations = np.concatenate([part.durations for part in parts])
        return Calls(durations, sum(part.cpu for part in parts), sum(part.flush for part in parts))

    def summary(self) -> dict[str, float]:
        count = len(self.durations)
        return {
            "median": float(np.median(self.durations)),
            "p99": float(np.percentile(self.durations, 99)),
            "mean": float(self.durations.sum() + self.flush) / count,
            "cpu": self.cpu / count,
            "calls": count,
        }


def time_calls(
    call: Callable[..., Any], rounds: Iterable[Sequence[tuple[Any, ...]]], seconds: float, warm_up: bool = True
) -> Calls:
    """Times `call` on each tuple of arguments, until `seconds` have passed or `rounds` ends.

    The first round warms up. Making a round is left out of both clocks, but what other threads do meanwhile
    counts as CPU time. Each result lives until the next arrives, as a trainer's batch does.
    """
    rounds = iter(rounds)
    for arguments in next(rounds) if warm_up else ():
        held = call(*arguments)
    durations: list[float] = []
    clock = time.perf_counter
    deadline = clock() + seconds
    cpu = -time.process_time()
    while not durations or clock() < deadline:
        cpu += time.thread_time()
        calls = next(rounds, None)
        cpu -= time.thread_time()
        if calls is None:
            break
        for arguments in calls:
            start = clock()
            held = call(*arguments)
            durations.append(clock() - start)
    cpu += time.process_time()
    del held
    return Calls(np.array(durations), cpu)


def repeated(*arguments: Any, per_round: int = 8) -> Iterator[list[tuple[Any, ...]]]:
    return itertools.repeat([arguments] * per_round)


def seconds_of(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def medians_in_turns(*calls: Callable[[], Any], turns: int = 21) -> list[float]:
    """Of their seconds. They take turns, as the machine drifts."""
    return np.median([[seconds_of(call) for call in calls] for _ in range(turns)], axis=0).tolist()  # type: ignore[no-any-return]


def _kibibytes(path: str, key: str) -> int:
    return int(re.findall(rf"^{key}:\s+(\d+) kB", pathlib.Path(path).read_text(), re.MULTILINE)[0]) << 10


def resident_bytes() -> int:
    return _kibibytes("/proc/self/status", "VmRSS")


def anonymous_bytes() -> int:
    return _kibibytes("/proc/self/status", "RssAnon")


def proportional_bytes(process: int | str = "self") -> int:
    """The resident memory, with each page divided among the processes that map it."""
    return _kibibytes(f"/proc/{process}/smaps_rollup", "Pss")


class Memory:
    """How far this process's peak resident memory, mapped files included, has grown since this was made."""

    def __init__(self) -> None:
        # Free heap that is still resident would hide growth.
        gc.collect()
        _libc.malloc_trim(0)
        pathlib.Path("/proc/self/clear_refs").write_text("5")
        self._start = resident_bytes()
        self._anonymous_start = anonymous_bytes()

    def growth(self) -> int:
        return _kibibytes("/proc/self/status", "VmHWM") - self._start

    def anonymous_growth(self) -> int:
        """Of the memory that the kernel cannot take back. The kernel keeps no peak of it."""
        return anonymous_bytes() - self._anonymous_start


def _files(folder: pathlib.Path) -> list[pathlib.Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def disk_bytes(folder: pathlib.Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in _files(folder))


def _io(key: str) -> int:
    return int(re.findall(rf"^{key}: (\d+)", pathlib.Path("/proc/self/io").read_text(), re.MULTILINE)[0])


def bytes_read() -> int:
    """What this process has fetched from a disk."""
    return _io("read_bytes")


def bytes_written() -> int:
    """What this process has passed to the kernel to write."""
    return _io("wchar")


def drop_page_cache(folder: pathlib.Path) -> None:
    """Evicts the files under `folder`, but for replaydb's cache, which is mapped read-only and within its budget.

    The kernel keeps mapped and dirty pages, so the others are released first.
    """
    for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
        span, permissions = line.split()[:2]
        if f" {folder.resolve()}/" in line and permissions == "rw-s":
            start, stop = (int(address, 16) for address in span.split("-"))
            if _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED):
                raise OSError(ctypes.get_errno(), f"cannot release the mapping {line}")
    for path in _files(folder):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def machine() -> str:
    models = re.findall(r"^model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{_kibibytes('/proc/meminfo', 'MemTotal') / 2**30:.0f} GiB, Linux {platform.release()}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}"
    )
