"""The builds take turns, each on a new cluster that has only loopback. A figure is the median of the turns."""

from __future__ import annotations

import json
import os
import pathlib
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import recordings
from cameras import workloads as footage
from measure import Setup
from output import Results, duration, number, size, table, verdict

_BENCH = pathlib.Path(__file__).resolve().parents[1]
_TESTS = _BENCH.parents[1] / "tests"
sys.path.append(str(_TESTS))
from cluster.trial import CLUSTERS, FEW_STEPS, PREFETCH, WORKLOADS  # noqa: E402
from support import loopback_ray  # noqa: E402

NAMES = DEFAULT = list(WORKLOADS)
CONTENDERS = ["local store", "baseline"]
_TURNS = 3
_SPEEDUPS = {"states": 2, "pong": 4}  # of batches from two shards, over the baseline's
_PONG_BYTES = {"add": 1024, "sample": 3072}
_FOOTAGE_EXCESS = 1.2  # of the bytes sent over the stored ones that a step needs
_NODES, _ADDS_PER_NODE, _LEARNERS, _BATCHES_PER_LEARNER = 100, 2000, 8, 20


def _turn(setup: Setup, names: Sequence[str], stores: list[str], baseline: bool) -> dict[str, Any]:
    setup.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=setup.scratch) as scratch:
        job = {"scratch": scratch, "cache": str(setup.cache), "workloads": names, "stores": stores}
        job |= {"scale": setup.scale, "seconds": setup.seconds(1.5)}
        path = os.pathsep.join(map(str, [*[setup.baseline] * baseline, _BENCH, _TESTS]))
        command = ["env", f"PYTHONPATH={path}", sys.executable, "-m", "cluster.trial", json.dumps(job)]
        loopback_ray.run_isolated(command, check=True)
        return json.loads(pathlib.Path(scratch, "found.json").read_text())


def _median(turns: list[Any]) -> Any:
    if isinstance(turns[0], dict):
        return {key: _median([turn[key] for turn in turns]) for key in turns[0]}
    return statistics.median(turns)


def run(setup: Setup, results: Results, rows: Sequence[str], contenders: Sequence[str]) -> list[str]:
    for name in rows:
        recordings.ensure(name, setup.cache) if name in _SPEEDUPS else footage.prepare(setup, name)
    compared = [name for name in rows if name in _SPEEDUPS and setup.baseline and "baseline" in contenders]
    ours, theirs = [], []
    for turn in range(_TURNS):
        print(f"turn {turn + 1} of {_TURNS}", flush=True)
        ours.append(_turn(setup, rows, [*["local store"] * ("local store" in contenders), *CLUSTERS], False))
        theirs.append(_turn(setup, compared, ["2 shards"], True) if compared else {})
    results.rows.update(_median(ours))
    for name, found in _median(theirs).items():
        results.rows[name]["2 shards of the baseline"] = found["2 shards"]
    results.save()
    return []


def _throughput(rows: dict[str, Any]) -> str:
    calls = {"add": "`add`", "sample": "`sample`", "default batches": "`batches`", "batches": f"`prefetch={PREFETCH}`"}
    lines = []
    for name, stores in rows.items():
        for store, found in stores.items():
            times = [(found[call]["seconds"], stores["2 shards"][call]["seconds"]) for call in calls]
            rates = [f"{number(1 / own)} ({usual / own:.2f}x)" for own, usual in times]
            lines.append([f"{WORKLOADS[name].title}, batches of {WORKLOADS[name].batch}", store, *rates])
    return table(["steps per second", "store", *calls.values()], lines)


def _by_workload(title: str, rows: dict[str, Any], cells: dict[str, Callable[[Any], str]]) -> str:
    lines = [[label, *(cell(stores["1 shard"]) for stores in rows.values())] for label, cell in cells.items()]
    return table([title, *(WORKLOADS[name].title for name in rows)], lines)


def _unit_costs(rows: dict[str, Any]) -> str:
    cells = {
        "a step as plain arrays": lambda one: size(one["raw_bytes"]),
        "a step as stored": lambda one: size(one["live_bytes"]),
        "read from disk per sampled step": lambda one: size(one["read_bytes"]),
        "sent per added step": lambda one: size(one["add"]["sent_bytes"]),
        f"the same, if the handle reads after every {FEW_STEPS}": lambda one: size(one["add few"]["sent_bytes"]),
        "sent per sampled step": lambda one: size(one["sample"]["sent_bytes"]),
        "shard's CPU per added step": lambda one: duration(one["add"]["shard_cpu"]),
        "shard's CPU per sampled step": lambda one: duration(one["batches"]["shard_cpu"]),
        "caller's CPU per sampled step": lambda one: duration(one["batches"]["caller_cpu"]),
        "shard's CPU per empty call": lambda one: duration(one["len"]["shard_cpu"]),
        "caller's CPU per empty call": lambda one: duration(one["len"]["caller_cpu"]),
    }
    return _by_workload("with one shard on another node", rows, cells)


def _targets(rows: dict[str, Any]) -> str:
    lines = []
    for name, stores in rows.items():
        title, one = WORKLOADS[name].title, stores["1 shard"]
        for call, label in (("add", "added"), ("sample", "sampled")):
            sent = one[call]["sent_bytes"]
            if name == "pong":
                bound = _PONG_BYTES[call]
                lines.append([f"{title}: sent per {label} step", size(sent), f"at most {size(bound)}", sent <= bound])
            elif name not in _SPEEDUPS:
                excess = sent / one["live_bytes" if call == "add" else "read_bytes"]
                what = (
                    f"{title}: sent per {label} step, against what {'is stored' if call == 'add' else 'a draw reads'}"
                )
                lines.append([what, f"{excess:.2f}x", f"at most {_FOOTAGE_EXCESS}x", excess <= _FOOTAGE_EXCESS])
        for call, label in (("default batches", "`batches`"), ("batches", f"`prefetch={PREFETCH}`")):
            if baseline := stores.get("2 shards of the baseline"):
                speedup, least = baseline[call]["seconds"] / stores["2 shards"][call]["seconds"], _SPEEDUPS[name]
                what = f"{title}: speed of {label} from 2 shards, against the baseline"
                lines.append([what, f"{speedup:.2f}x", f"at least {least}x", speedup >= least])
    return table(["figure", "measured", "target", ""], [[*line[:-1], verdict(line[-1])] for line in lines])


def _estimate(rows: dict[str, Any]) -> str:
    sampled = _BATCHES_PER_LEARNER * 256
    calls = _BATCHES_PER_LEARNER / PREFETCH  # per learner and shard: one a round, which has the priorities too

    def shard_cores(one: Any) -> str:
        steps = _ADDS_PER_NODE * one["add"]["shard_cpu"] + _LEARNERS * sampled / _NODES * one["batches"]["shard_cpu"]
        return f"{steps + _LEARNERS * calls * one['len']['shard_cpu']:.2f}"

    def learner_cores(one: Any) -> str:
        return f"{sampled * one['batches']['caller_cpu'] + _NODES * calls * one['len']['caller_cpu']:.2f}"

    def traffic(one: Any) -> str:
        priorities = 16  # bytes of an id and its priority
        sent = sampled * (one["sample"]["sent_bytes"] + priorities) + _NODES * calls * one["len"]["sent_bytes"]
        return f"{number(sent * 8 / 1e6)} Mbit/s"

    cells = {"cores per shard": shard_cores, "cores per learner": learner_cores, "network per learner": traffic}
    simulated = {name: stores for name, stores in rows.items() if name in _SPEEDUPS}
    return _by_workload(f"estimate for {_NODES} nodes", simulated, cells)


def markdown(results: Results, names: Sequence[str]) -> str:
    rows = {name: results.rows[name] for name in names if name in results.rows}
    return "\n".join(part(rows) for part in (_targets, _throughput, _unit_costs, _estimate))


def plot(results: Results) -> None:
    """The tables say it all."""
