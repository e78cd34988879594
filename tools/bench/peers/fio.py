"""What the disk can do, as the time that it needs for a call's bytes."""

from __future__ import annotations

import json
import shutil
import subprocess
from typing import Any

import numpy as np
from measure import MIB, Calls, Setup

from peers import disk
from peers.rows import Row
from peers.trial import Trial


class Fio(Trial):
    """Direct I/O at depth 32. A turn yields one duration, from its rate."""

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        super().__init__(setup, name, rows)
        if not shutil.which("fio"):
            raise FileNotFoundError("fio measures the disk's limits; install it with: apt-get install fio")
        self.files = 0

    def _run(self, *options: str) -> dict[str, Any]:
        size = max(disk.store_bytes(self.setup), MIB)
        command = ["fio", "--name=limit", f"--filename={self.files}.data", f"--size={size}", "--output-format=json"]
        command += ["--ioengine=libaio", "--direct=1", "--iodepth=32", *options]
        report = subprocess.run(command, cwd=self.setup.scratch, check=True, capture_output=True, text=True).stdout
        job: dict[str, Any] = json.loads(report[report.index("{") :])["jobs"][0]
        return job

    def _write_rate(self) -> float:
        job = self._run("--rw=write", "--bs=1M", "--end_fsync=1")
        return float(job["write"]["io_bytes"] / job["job_runtime"] * 1e3)

    def _read_rate(self, block: int) -> float:
        milliseconds = round(self.setup.seconds(disk.COLD_TURN_SECONDS) * 1e3)
        job = self._run("--rw=randread", f"--bs={block}", "--time_based", f"--runtime={milliseconds}ms")
        return float(job["read"]["bw_bytes"])

    def prepare(self, row: Row) -> None:
        if row.call != "grow" and not any(self.setup.scratch.iterdir()):
            self._write_rate()

    def turn(self, row: Row) -> Calls:
        if row.task == "cold":
            return Calls(np.array([disk.BATCH * 2 * disk.FRAME / self._read_rate(56 << 10)]), 0)
        self.files += row.call == "grow"
        return Calls(np.array([disk.FRAME / self._write_rate()]), 0)

    def figures(self, row: Row) -> dict[str, Any]:
        reads = f"56 KiB reads; {self._read_rate(4096) / 4096:,.0f} reads/s of 4 KiB" if row.task == "cold" else None
        return {"p99": None, "cpu": None, "note": reads or "sequential 1 MiB writes"}
