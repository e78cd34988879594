"""Runs each contender of each row in turn."""

from __future__ import annotations

import time
from collections.abc import Sequence

import measure
import recordings
from measure import Setup
from output import Results

from peers import buffers, disk, report, training
from peers.rows import ROWS, Row

NAMES = [row.name for row in ROWS]
DEFAULT = [row.name for row in ROWS if row.default]
CONTENDERS = list(dict.fromkeys(name for row in ROWS for name in row.contenders))

_TASKS = {
    "buffer": buffers.buffer,
    "prioritized": buffers.prioritized,
    "cold": disk.cold,
    "growth": disk.growth,
    "sustained": disk.sustained,
    "training": training.training,
}


def run(setup: Setup, results: Results, names: Sequence[str], contenders: Sequence[str]) -> list[str]:
    """Returns what could not be measured."""
    jobs: dict[tuple[str, str, str], list[Row]] = {}
    for row in ROWS:
        for name in row.contenders:
            if row.name in names and name in contenders:
                jobs.setdefault((row.task, row.workload, name), []).append(row)
    failures = []
    for (task, workload, name), rows in jobs.items():
        start = time.perf_counter()
        try:
            if task != "training":
                recordings.ensure(workload, setup.cache)
            figures = measure.isolated(_TASKS[task], setup, name, rows)
        except Exception as error:
            figures = {row.name: {"note": f"failed: {type(error).__name__}"} for row in rows}
            failures.append(f"{task}, {workload}, {name}: {error.__cause__ or repr(error)}")
        for row_name, entry in figures.items():
            results.rows.setdefault(row_name, {})[name] = entry
        results.data["ratios"] = list(report.ratios(ROWS, results.rows))
        results.save()
        print(f"{task}, {workload}, {name}: {time.perf_counter() - start:.1f} s", flush=True)
    return failures


def markdown(results: Results, names: Sequence[str]) -> str:
    return report.markdown([row for row in ROWS if row.name in names], results.rows)


def plot(results: Results) -> None:
    report.plot(ROWS, results.rows, results.path.with_suffix(".png"))
