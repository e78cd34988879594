"""One turn of one build: it starts a cluster, measures every workload, and writes the costs as JSON."""

from __future__ import annotations

import dataclasses
import itertools
import json
import pathlib
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import recordings

import replaydb
from support import loopback_ray
from support.containers import refuse_io_uring

# The first has its shard on the other node, so that all of its traffic crosses the network.
CLUSTERS: dict[str, dict[str, Any]] = {"1 shard": {"shards": 1, "resource": "b"}, "2 shards": {"shards": 2}}
PREFETCH = 8
FEW_STEPS = 4


class Workload(NamedTuple):
    title: str
    batch: int
    steps: int  # that the store is filled with; so many that few of a batch's frames are repeats


WORKLOADS = {
    "states": Workload("HalfCheetah states", 256, 50_000),
    "pong": Workload("Pong, 4x84x84", 256, 24_000),
    "box": Workload("box, 480x640x3", 16, 800),
    "vtest": Workload("vtest, 576x768x3", 16, 800),
}


@dataclasses.dataclass
class Cost:
    """Per step, or per call where a call has no steps."""

    seconds: float
    caller_cpu: float
    shard_cpu: float
    sent_bytes: float


def _loopback_bytes() -> int:
    (line,) = (line for line in pathlib.Path("/proc/net/dev").read_text().splitlines() if "lo:" in line)
    return int(line.split(":")[1].split()[0])


def _cpu_seconds(pids: list[int]) -> float:
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)  # what clock_getcpuclockid gives on Linux


def _cost(store: Any, call: Callable[[], object], steps: int, seconds: float, least_calls: int = 1) -> Cost:
    """Repeats `call`, and includes a final flush."""
    pids = [shard["pid"] for shard in store.stats().get("shards", [])]

    def counters() -> list[float]:
        return [time.perf_counter(), time.process_time(), _cpu_seconds(pids), _loopback_bytes()]

    call()
    store.flush()
    before, calls = counters(), 0
    while time.perf_counter() < before[0] + seconds or calls < least_calls:
        call()
        calls += 1
    store.flush()
    return Cost(*((end - start) / (calls * steps) for start, end in zip(before, counters(), strict=True)))


def _steps(name: str, cache: pathlib.Path) -> list[dict[str, Any]]:
    if name in recordings.LENGTHS:
        recording = recordings.load(name, cache)
        chunks = recording.chunks(0, min(len(recording), 6000))
        return [dict(zip(chunk, row, strict=True)) for chunk in chunks for row in zip(*chunk.values(), strict=True)]
    return [{"obs": frame} for frame in np.load(cache / f"{name}.npy")]


def _read_per_step(path: pathlib.Path, n: int) -> float:
    """What a draw reads of a local store that it has next to no cache for: rows, frames and their keys."""

    def read_bytes() -> int:
        return int(pathlib.Path("/proc/self/io").read_text().split()[1])

    refuse_io_uring()  # whose reads that file does not count
    with replaydb.open(path, mode="r", memory="1MiB", threads=1) as store:
        store.sample(n)
        before = read_bytes()
        steps = sum(len(store.sample(n).ids) for _ in range(30))
        return (read_bytes() - before) / steps


def _exercise(store: Any, steps: list[dict[str, Any]], workload: Workload, seconds: float) -> dict[str, Any]:
    feeds = [itertools.cycle(steps), itertools.cycle(steps)]
    n = workload.batch

    def add() -> None:
        for stream, feed in enumerate(feeds):
            for step in itertools.islice(feed, 10):
                store.add(step, stream=stream)

    costs = {"add": _cost(store, add, 20, 0, workload.steps // 20)}
    stats = store.stats()
    costs["sample"] = _cost(store, lambda: store.sample(n), n, seconds)
    for label, prefetch in (("batches", PREFETCH), ("default batches", 2)):
        with store.batches(n, prefetch=prefetch) as batches:
            costs[label] = _cost(store, lambda: [next(batches) for _ in range(PREFETCH)], n * PREFETCH, seconds)

    def add_and_send() -> None:
        for step in itertools.islice(feeds[0], FEW_STEPS):
            store.add(step)
        len(store)

    costs["add few"] = _cost(store, add_and_send, FEW_STEPS, seconds / 3)
    costs["len"] = _cost(store, lambda: len(store), 1, seconds / 3)
    sizes = {key: stats[key] / stats["steps"] for key in ("raw_bytes", "live_bytes")}
    return sizes | {call: vars(cost) for call, cost in costs.items()}


def main(job: dict[str, Any]) -> None:
    root, cache = pathlib.Path(job["scratch"]), pathlib.Path(job["cache"])
    cluster = loopback_ray.LocalCluster(root, ["a", "b"])
    found: dict[str, dict[str, Any]] = {}
    try:
        for name in job["workloads"]:
            steps, workload = _steps(name, cache), WORKLOADS[name]
            workload = workload._replace(steps=max(20, int(workload.steps * job["scale"])))
            for label in job["stores"]:
                with (
                    replaydb.ray.open(f"{loopback_ray.DISK}/run", capacity=1e6, prefer_local=False, **CLUSTERS[label])
                    if label in CLUSTERS
                    else replaydb.open(root / "a/run", capacity=1e6)
                ) as store:
                    found.setdefault(name, {})[label] = _exercise(store, steps, workload, job["seconds"])
                if label == "1 shard":
                    with ThreadPoolExecutor(1) as thread:
                        read = thread.submit(_read_per_step, root / "b/run/shard-0", workload.batch)
                    found[name][label]["read_bytes"] = read.result()
                for folder in root.glob("*/run"):
                    shutil.rmtree(folder)
    finally:
        cluster.stop()
    (root / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
