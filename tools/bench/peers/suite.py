"""Runs each contender of each row, taking turns with replaydb."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import processes
import recordings
from measure import Calls, Setup
from output import Results
from processes import Remote

from peers import buffers, disk, fio, past, report, starts, training
from peers.rows import BASELINE, ROWS, Row
from peers.trial import Trial

NAMES = [row.name for row in ROWS]
DEFAULT = [row.name for row in ROWS if row.default]
CONTENDERS = [*dict.fromkeys(name for row in ROWS for name in row.contenders), BASELINE]

_TASKS: dict[str, type[Trial]] = {
    "buffer": buffers.Buffer,
    "prioritized": buffers.Buffer,
    "past": past.Warm,
    "past-pread": past.Warm,
    "held": past.Warm,
    "start": starts.Start,
    "streams": past.ColdStreams,
    "cold": disk.Cold,
    "growth": disk.Cold,
    "sustained": disk.Sustained,
    "training": training.Training,
}
_LIMITS: dict[str, type[Trial]] = {"memcpy": buffers.Memcpy, "fio": fio.Fio}


def _paired(row: Row, name: str, turns: list[dict[str, Calls]]) -> dict[str, Any]:
    ratios = [turn[name].summary()[row.statistic] / turn["replaydb"].summary()[row.statistic] for turn in turns]
    return {
        "replaydb": Calls.joined([turn["replaydb"] for turn in turns]).summary()[row.statistic],
        "middle_half": np.percentile(ratios, [25, 75]).tolist(),
    }


class _Run:
    def __init__(self, setup: Setup, results: Results, contenders: Sequence[str]) -> None:
        self.setup = setup
        self.results = results
        self.contenders = contenders
        self.failures: list[str] = []
        self.turns: dict[Row, list[dict[str, Calls]]] = collections.defaultdict(list)  # by contender
        self.own_figures: dict[Row, dict[str, Any]] = {}

    def _record(self, row: Row, name: str, figures: dict[str, Any]) -> None:
        known = {key: value for key, value in figures.items() if value is not None}
        self.results.rows.setdefault(row.name, {})[name] = known

    @contextlib.contextmanager
    def _attempt(self, name: str, rows: list[Row]) -> Iterator[None]:
        start, title = time.perf_counter(), f"{rows[0].task}, {rows[0].workload}, {name}"
        try:
            yield
        except Exception as error:
            self.failures.append(f"{title}: {error.__cause__ or repr(error)}")
            for row in rows:
                self._record(row, name, {"note": f"failed: {type(error).__name__}"})
        self.results.data["ratios"] = list(report.ratios(ROWS, self.results.rows))
        self.results.save()
        print(f"{title}: done after {time.perf_counter() - start:.1f} s", flush=True)

    def _takes_part(self, name: str, row: Row) -> bool:
        return self.setup.baseline is not None if name == BASELINE else name in row.contenders

    def _as(self, name: str) -> tuple[Setup, str]:
        return (
            (dataclasses.replace(self.setup, uses_baseline=True), "replaydb")
            if name == BASELINE
            else (self.setup, name)
        )

    @contextlib.contextmanager
    def _trial(self, name: str, rows: list[Row]) -> Iterator[Remote]:
        with processes.hosted(_LIMITS.get(name, _TASKS[rows[0].task]), *self._as(name), rows) as trial:
            yield trial
            trial("close")

    def _take_turns(self, row: Row, trials: dict[str, Remote]) -> None:
        for trial in trials.values():
            trial("prepare", row)
        for _ in range(_TASKS[row.task].turns):
            self.turns[row].append({name: trial("turn", row) for name, trial in trials.items()})
        for name, trial in trials.items():
            figures = trial("figures", row)
            turns = [turn for turn in self.turns[row] if name in turn]
            if name == "replaydb":
                # Its memory is a peak, which the rows beside later peers would raise.
                figures = self.own_figures.setdefault(row, figures)
            else:
                figures |= _paired(row, name, turns)
            self._record(row, name, Calls.joined([turn[name] for turn in turns]).summary() | figures)

    def compare(self, rows: list[Row]) -> None:
        """One replaydb meets each of the others, which are too large to be there all at once."""
        rows = sorted(rows, key=lambda row: row.call == "add")  # last, as it overwrites steps
        with self._attempt("replaydb", rows), self._trial("replaydb", rows) as own:
            for name in self.contenders:
                if name != "replaydb" and (shared := [row for row in rows if self._takes_part(name, row)]):
                    with self._attempt(name, shared), self._trial(name, shared) as other:
                        for row in shared:
                            self._take_turns(row, {"replaydb": own, name: other})
            for row in rows:
                if not self.turns[row]:
                    self._take_turns(row, {"replaydb": own})

    def resume(self, row: Row) -> None:
        for name in dict.fromkeys(["replaydb", *self.contenders]):
            if self._takes_part(name, row):
                with self._attempt(name, [row]):
                    self._record(row, name, processes.isolated(buffers.resuming, *self._as(name), row.workload))


def run(setup: Setup, results: Results, names: Sequence[str], contenders: Sequence[str]) -> list[str]:
    """Returns what could not be measured."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in ROWS:
        if row.name in names:
            groups.setdefault((row.task, row.workload), []).append(row)
    measuring = _Run(setup, results, list(dict.fromkeys(contenders)))
    for (task, workload), rows in groups.items():
        if task != "training":
            recordings.ensure(workload, setup.cache)
        if task == "resume":
            measuring.resume(rows[0])
            continue
        for _ in range(_TASKS[task].processes):
            measuring.compare(rows)
    return measuring.failures


def markdown(results: Results, names: Sequence[str]) -> str:
    return report.markdown([row for row in ROWS if row.name in names], results.rows)


def plot(results: Results) -> None:
    report.plot(ROWS, results.rows, results.path.with_suffix(".png"))
