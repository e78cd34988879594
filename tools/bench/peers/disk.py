"""Stores of noise far past the memory budget, beside what fio gets from the same disk."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import contenders
import measure
from contenders.base import Contender
from measure import MIB, Setup

from peers.buffers import Figures, additions, check, fill, footprint, use_torch_threads
from peers.rows import Row

_DEFAULT_BUDGET = 256 * MIB
_FRAME = 4 * 84 * 84  # what a step of noise adds to a store; a sample reads two
_BATCH = 256


def _fio(setup: Setup, size: int, *options: str) -> dict[str, Any]:
    if not shutil.which("fio"):
        raise FileNotFoundError("fio measures the disk's limits; install it with: apt-get install fio")
    command = ["fio", "--name=limit", "--filename=fio.data", f"--size={max(size, MIB)}", "--output-format=json"]
    command += ["--ioengine=libaio", "--direct=1", "--iodepth=32", *options]
    report = subprocess.run(command, cwd=setup.scratch, check=True, capture_output=True, text=True).stdout
    job: dict[str, Any] = json.loads(report[report.index("{") :])["jobs"][0]
    return job


def _write_rate(setup: Setup, size: int) -> float:
    job = _fio(setup, size, "--rw=write", "--bs=1M", "--end_fsync=1")
    return float(job["write"]["io_bytes"] / job["job_runtime"] * 1e3)


def _read_rate(setup: Setup, size: int, block: int) -> float:
    milliseconds = round(setup.seconds(3) * 1e3)
    job = _fio(setup, size, "--rw=randread", f"--bs={block}", "--time_based", f"--runtime={milliseconds}ms")
    return float(job["read"]["bw_bytes"])


def _limit(payload: int, rate: float, note: str) -> dict[str, Any]:
    return {"median": payload / rate, "mean": payload / rate, "note": f"{rate / MIB:,.0f} MiB/s {note}"}


def _cold_batches(setup: Setup, name: str, size: int, **settings: Any) -> dict[str, Any]:
    contender: Any = contenders.find(name)(setup.recording("noise"), size // _FRAME, setup.scratch)
    memory = fill(contender, **settings)

    def rounds() -> Iterator[list[tuple[int]]]:
        while True:
            measure.drop_page_cache(setup.scratch)
            yield [(_BATCH,)]

    # While one thread waits for a page, another can ask for the next.
    use_torch_threads(len(os.sched_getaffinity(0)))
    before = measure.bytes_read()
    timing = measure.time_calls(contender.sample, rounds(), setup.seconds(4))
    fetched = (measure.bytes_read() - before) / (timing["calls"] + 1)
    figures = timing | footprint(contender, memory) | {"note": f"reads {fetched / MIB:.1f} MiB a batch"}
    check(contender, contender.sample(64), 64)
    contender.close()
    return figures


def cold(setup: Setup, name: str, rows: list[Row]) -> Figures:
    """The page cache is dropped before every batch; replaydb keeps its own cache."""
    size = setup.scaled(10 * _DEFAULT_BUDGET)
    if name != "fio":
        return {rows[0].name: _cold_batches(setup, name, size)}
    _write_rate(setup, size)
    block = 56 << 10
    small = _read_rate(setup, size, 4096) / 4096
    note = f"in 56 KiB reads; {small:,.0f} reads/s of 4 KiB"
    return {rows[0].name: _limit(_BATCH * 2 * _FRAME, _read_rate(setup, size, block), note)}


def growth(setup: Setup, name: str, rows: list[Row]) -> Figures:
    budget = _DEFAULT_BUDGET if setup.full else 64 * MIB
    size = setup.scaled(budget * (100 if name == "replaydb" else 10))
    return {rows[0].name: _cold_batches(setup, "replaydb", size, memory=budget)}


def _add_all(contender: Contender) -> dict[str, Any]:
    # Made beforehand, so that the disk gets no time to catch up while the clock is stopped.
    loop = [arguments for calls in additions(contender, 0, len(contender.recording)) for arguments in calls]
    calls = [loop[step % len(loop)] for step in range(contender.capacity)]
    memory = measure.Memory()
    contender.create()
    start, cpu = time.perf_counter(), time.process_time()
    durations = [measure.seconds_of(contender.add, *arguments) for arguments in calls]
    contender.flush()
    mean = (time.perf_counter() - start) / len(calls)
    figures = measure.summarise(durations, time.process_time() - cpu) | footprint(contender, memory)
    return figures | {"mean": mean, "note": f"{_FRAME / mean / MIB:,.0f} MiB/s of new bytes"}


def sustained(setup: Setup, name: str, rows: list[Row]) -> Figures:
    size = setup.scaled(10 * _DEFAULT_BUDGET)
    if name == "fio":
        return {rows[0].name: _limit(_FRAME, _write_rate(setup, size), "in sequential 1 MiB writes")}
    contender = contenders.find(name)(setup.recording("noise"), size // _FRAME, setup.scratch)
    figures = _add_all(contender)
    contender.close()
    return {rows[0].name: figures}
