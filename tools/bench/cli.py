"""Times `replaydb info`, and compares each command's peak memory on a small and a large store.

python tools/bench/cli.py --small 0.5 --large 10
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import replaydb

EPISODE_STEPS = 100
INFO_LIMIT_MS = 50
# The largest budget that a command gets here, and what a process may take beyond its budget.
GROWTH_LIMIT_MIB = 64 + 32
DIFFERENCE_LIMIT_MIB = 16

# In this order on one store. Whatever a command leaves at OUT is deleted before the next.
COMMANDS = [
    "info STORE",
    "episodes STORE",
    "episodes STORE --sort return",
    "show STORE --episode best",
    "show STORE --episode -1 --png OUT",
    "report STORE -o OUT",
    "watch STORE --count 2 --interval 100ms",
    "plan STORE --capacity 1e9 --memory 64MiB",
    "verify STORE --quick",
    "verify STORE",
    "export STORE -o OUT",
    "export STORE -o OUT --by-episode",
    "copy STORE OUT",
    "merge STORE -o OUT",
    "checkpoint create STORE all",
    "checkpoint list STORE",
    "clear STORE --yes",
    "checkpoint restore STORE all --yes",
    "checkpoint drop STORE all --yes",
    "resize STORE 1e10",
    "prune STORE --return-below 10 --yes",
    "prune STORE --keep-last HALF --yes",
    "compact STORE",
]


def fill(path: Path, workload: str, size: float) -> int:
    """Records incompressible steps with priorities, and returns their number."""
    shape = (84, 84) if workload == "images" else (128,)
    run_steps = EPISODE_STEPS * (10 if workload == "images" else 500)
    runs = max(round(size / (run_steps * np.prod(shape))), 1)
    random = np.random.default_rng(0)
    with replaydb.open(path, capacity=runs * run_steps, priority_alpha=0.6) as store:
        for _ in range(runs):
            store.extend(
                obs=np.frombuffer(random.bytes(run_steps * int(np.prod(shape))), np.uint8).reshape(-1, *shape),
                reward=np.repeat(random.random(run_steps // EPISODE_STEPS, np.float32), EPISODE_STEPS),
                done=np.arange(run_steps) % EPISODE_STEPS == EPISODE_STEPS - 1,
                priority=random.random(run_steps),
            )
        return len(store)


def measure(command: list[str]) -> dict[str, float]:
    """GNU time starts the command, because a child of this process would inherit its peak."""
    start = time.perf_counter()
    done = subprocess.run(["time", "-f", "%M", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return {"seconds": time.perf_counter() - start, "peak_mib": int(done.stderr.split()[-1]) / 1024}


def median_ms(command: list[str], uncached: Path | None = None) -> float:
    times = []
    for _ in range(21):
        for file in uncached.iterdir() if uncached else ():
            with file.open("rb") as handle:
                os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def run_all(program: str, workload: str, gigabytes: float, folder: Path | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        store, out = Path(scratch, "store"), Path(scratch, "out")
        steps = fill(store, workload, gigabytes * 1e9)
        info = [program, "info", str(store)]
        results: dict[str, Any] = {
            "steps": steps,
            "info_ms": median_ms(info),
            "info_uncached_ms": median_ms(info, store),
            "commands": {},
        }
        words = {"STORE": str(store), "OUT": str(out), "HALF": str(steps // 2)}
        for line in COMMANDS:
            if workload == "images" or "--png" not in line:
                results["commands"][line] = measure([program, *(words.get(word, word) for word in line.split())])
            shutil.rmtree(out, ignore_errors=True)
            out.unlink(missing_ok=True)
        return results


def print_report(results: dict[str, Any]) -> bool:
    """Returns whether every limit was kept."""
    small, large = results["small"], results["large"]
    print(f"Starting the command (--version) takes {results['start_ms']:.1f} ms and {results['start_mib']:.1f} MiB.")
    for store in (small, large):
        print(f"info on {store['steps']:,} steps: {store['info_ms']:.1f} ms, {store['info_uncached_ms']:.1f} uncached")
    kept = large["info_ms"] < INFO_LIMIT_MS
    print(f"\n{'peak memory, MiB':<44}{'small':>8}{'large':>8}{'ratio':>8}{'seconds, large':>16}")
    for line, measured in large["commands"].items():
        low, high = small["commands"][line]["peak_mib"], measured["peak_mib"]
        flat = high - low <= DIFFERENCE_LIMIT_MIB and high - results["start_mib"] <= GROWTH_LIMIT_MIB
        kept &= flat
        print(
            f"{line:<44}{low:8.1f}{high:8.1f}{high / low:8.2f}{measured['seconds']:16.2f}{'' if flat else '  MISSED'}"
        )
    return bool(kept)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", type=float, default=0.5, help="gigabytes")
    parser.add_argument("--large", type=float, default=10, help="gigabytes; the disk needs room for twice that")
    parser.add_argument("--workload", choices=["images", "states"], default="images", help="7,056 or 128 bytes a step")
    parser.add_argument("--dir", type=Path, help="where the stores go; by default the temporary directory")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    args = parser.parse_args()
    program = shutil.which("replaydb", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if program is None or shutil.which("time") is None:
        parser.error("this needs the replaydb command and GNU time (sudo apt-get install time)")

    results = {
        "start_ms": median_ms([program, "--version"]),
        "start_mib": measure([program, "--version"])["peak_mib"],
        "small": run_all(program, args.workload, args.small, args.dir),
        "large": run_all(program, args.workload, args.large, args.dir),
    }
    if args.json:
        args.json.write_text(json.dumps(results, indent=2))
    return 0 if print_report(results) else 1


if __name__ == "__main__":
    sys.exit(main())
