"""One and two shards on a local Ray cluster beside a local store. Prints the tables of docs/clusters.md."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import pathlib
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import measure
import recordings
from output import duration, number, size, table

import replaydb

sys.path.append(str(pathlib.Path(__file__).parents[2] / "tests"))
from support import loopback_ray

BATCH, PREFETCH = 256, 8
RECORDED_STEPS = 2000
WORKLOADS = {"states": "HalfCheetah states", "pong": "Pong, 4x84x84"}
# The first has its shard on the other node, so that all of its traffic crosses the network.
CLUSTERS: dict[str, dict[str, Any]] = {"1 shard": {"shards": 1, "resource": "b"}, "2 shards": {"shards": 2}}

NODES, ADDS_PER_NODE, LEARNERS, BATCHES_PER_LEARNER = 100, 2000, 8, 20


@dataclasses.dataclass
class Cost:
    """Per step, or per call where a call has no steps."""

    seconds: float
    caller_cpu: float
    shard_cpu: float
    sent_bytes: float


def loopback_bytes() -> int:
    (line,) = (line for line in pathlib.Path("/proc/net/dev").read_text().splitlines() if "lo:" in line)
    return int(line.split(":")[1].split()[0])


def cpu_seconds(pids: list[int]) -> float:
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)  # what clock_getcpuclockid gives on Linux


def cost(store: Any, call: Callable[[], object], steps: int, seconds: float) -> Cost:
    """Repeats `call`, and includes a final flush."""
    pids = [shard["pid"] for shard in store.stats().get("shards", [])]

    def counters() -> list[float]:
        return [time.perf_counter(), time.process_time(), cpu_seconds(pids), loopback_bytes()]

    call()
    store.flush()
    before, calls = counters(), 0
    while time.perf_counter() < before[0] + seconds:
        call()
        calls += 1
    store.flush()
    return Cost(*((end - start) / (calls * steps) for start, end in zip(before, counters(), strict=True)))


def exercise(store: Any, recording: recordings.Recording, seconds: float) -> dict[str, Cost]:
    chunks = recording.chunks(0, len(recording))
    steps = [dict(zip(chunk, row, strict=True)) for chunk in chunks for row in zip(*chunk.values(), strict=True)]
    feed = itertools.cycle(steps)

    def add() -> None:
        for step in itertools.islice(feed, 50):
            store.add(step, stream=0)
            store.add(step, stream=1)

    costs = {"add": cost(store, add, 100, seconds), "sample": cost(store, lambda: store.sample(BATCH), BATCH, seconds)}
    with store.batches(BATCH, prefetch=PREFETCH) as batches:
        costs["batches"] = cost(store, lambda: next(batches), BATCH, seconds)
    return costs | {"len": cost(store, lambda: len(store), 1, seconds / 3)}


def throughput(costs: dict[tuple[str, str], dict[str, Cost]]) -> str:
    rows = []
    for (workload, contender), found in costs.items():
        local = costs[workload, "local store"]
        rates = [
            f"{number(1 / found[call].seconds)} ({local[call].seconds / found[call].seconds:.2g}x)"
            for call in ("add", "sample", "batches")
        ]
        rows.append([WORKLOADS[workload], contender, *rates])
    return table(["steps per second", "store", "`add`", f"`sample({BATCH})`", f"`batches({BATCH})`"], rows)


def by_workload(title: str, rows: dict[str, Callable[[str], str]]) -> str:
    return table([title, *WORKLOADS.values()], [[name, *map(cell, WORKLOADS)] for name, cell in rows.items()])


def unit_costs(one: dict[str, dict[str, Cost]], step_bytes: dict[str, int]) -> str:
    return by_workload(
        "with one shard on another node",
        {
            "a step as plain arrays": lambda name: size(step_bytes[name]),
            "sent per added step": lambda name: size(one[name]["add"].sent_bytes),
            "sent per sampled step": lambda name: size(one[name]["sample"].sent_bytes),
            "shard's CPU per added step": lambda name: duration(one[name]["add"].shard_cpu),
            "shard's CPU per sampled step": lambda name: duration(one[name]["batches"].shard_cpu),
            "caller's CPU per sampled step": lambda name: duration(one[name]["batches"].caller_cpu),
            "shard's CPU per empty call": lambda name: duration(one[name]["len"].shard_cpu),
            "caller's CPU per empty call": lambda name: duration(one[name]["len"].caller_cpu),
        },
    )


def estimate(one: dict[str, dict[str, Cost]]) -> str:
    sampled = BATCHES_PER_LEARNER * BATCH
    calls = BATCHES_PER_LEARNER * (1 + 2 / PREFETCH)  # per learner and shard: an update, and a round's two calls

    def shard_cores(name: str) -> str:
        steps = ADDS_PER_NODE * one[name]["add"].shard_cpu + LEARNERS * sampled / NODES * one[name]["batches"].shard_cpu
        return f"{steps + LEARNERS * calls * one[name]['len'].shard_cpu:.2f}"

    def learner_cores(name: str) -> str:
        return f"{sampled * one[name]['batches'].caller_cpu + NODES * calls * one[name]['len'].caller_cpu:.2f}"

    def inbound(name: str) -> str:
        sent = sampled * one[name]["sample"].sent_bytes + NODES * calls * one[name]["len"].sent_bytes
        return f"{number(sent * 8 / 1e6)} Mbit/s"

    rows = {"cores per shard": shard_cores, "cores per learner": learner_cores, "network per learner": inbound}
    return by_workload(f"estimate for {NODES} nodes", rows)


def run(root: pathlib.Path, seconds: float) -> None:
    for name in WORKLOADS:
        recordings.ensure(name, root, RECORDED_STEPS)
    loaded = {name: recordings.load(name, root) for name in WORKLOADS}
    cluster = loopback_ray.LocalCluster(root, ["a", "b"])
    costs = {}
    try:
        for name, recording in loaded.items():
            with replaydb.open(root / name, capacity=200_000) as local:
                costs[name, "local store"] = exercise(local, recording, seconds)
            for label, options in CLUSTERS.items():
                path = f"{loopback_ray.DISK}/{name}-{options['shards']}"
                with replaydb.ray.open(path, capacity=200_000, prefer_local=False, **options) as sharded:
                    costs[name, label] = exercise(sharded, recording, seconds)
    finally:
        cluster.stop()
    one = {name: costs[name, "1 shard"] for name in WORKLOADS}
    step_bytes = {name: recording.step_bytes for name, recording in loaded.items()}
    print(f"\n{measure.machine()}, Ray {sys.modules['ray'].__version__}\n")
    print(throughput(costs), unit_costs(one, step_bytes), estimate(one), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each measurement")
    arguments = parser.parse_args()
    if not loopback_ray.is_isolated():
        return int(loopback_ray.run_isolated([sys.executable, *sys.argv]).returncode)
    with tempfile.TemporaryDirectory(prefix="replaydb-bench-") as root:
        run(pathlib.Path(root), arguments.seconds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
