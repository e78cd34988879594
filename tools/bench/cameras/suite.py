"""Runs each keeper of each workload, taking turns with replaydb."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import processes
from measure import Calls, Setup
from output import Results, duration, number, pyplot, size, table

from cameras import workloads
from cameras.keepers import KEEPERS
from cameras.trial import BATCH, Trial

NAMES = DEFAULT = workloads.NAMES
CONTENDERS = list(KEEPERS)

_TURNS = 15
# Keys and trials make some adds dearer than most.
_STATISTICS = {"sample": "median", "add": "mean"}


def _takes_part(setup: Setup, name: str, workload: str) -> bool:
    if name == "baseline":
        return setup.baseline is not None
    if name in ("replaydb", "numpy"):
        return True
    if name in ("replaydb-past", "lance-threads"):
        return workload == "box"
    return workload in workloads.CLIPS and workload != "castel"  # whose 16 bits neither JPEG nor this AV1 holds


def _compare(setup: Setup, workload: str, names: Sequence[str]) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        trials = {
            name: stack.enter_context(
                processes.hosted(Trial, dataclasses.replace(setup, uses_baseline=name == "baseline"), name, workload)
            )
            for name in names
        }
        figures = {name: trial("figures") for name, trial in trials.items()}
        for call, statistic in _STATISTICS.items():
            # The first turns fill the caches.
            turns = [{name: trial("turn", call) for name, trial in trials.items()} for _ in range(3 + _TURNS)][3:]
            for name in names:
                if turns[0][name] is not None:
                    figures[name][call] = Calls.joined([turn[name] for turn in turns]).summary()[statistic]
    return figures


def run(setup: Setup, results: Results, names: Sequence[str], contenders: Sequence[str]) -> list[str]:
    """Returns what could not be measured."""

    def measure(workload: str) -> object:
        keepers = [name for name in dict.fromkeys(["replaydb", *contenders]) if _takes_part(setup, name, workload)]
        processes.isolated(workloads.prepare, setup, workload)
        return _compare(setup, workload, keepers)

    return results.record(names, measure, empty={})


def _cells(figures: dict[str, Any], own: dict[str, Any]) -> list[str]:
    def timed(call: str) -> str:
        if call not in figures:
            return ""
        return duration(figures[call]) + ("" if figures is own else f" ({number(figures[call] / own[call])}x)")

    loss = "" if figures["psnr"] is None else f"{figures['psnr']:.0f} dB"
    sizes = [size(figures["frame_bytes"]), number(figures["ratio"]), loss]
    return [*sizes, timed("sample"), timed("add"), duration(figures["fill"])]


def markdown(results: Results, names: Sequence[str]) -> str:
    lines = [
        [workload, name, *_cells(figures, results.rows[workload]["replaydb"])]
        for workload in NAMES
        if workload in names
        for name, figures in results.rows.get(workload, {}).items()
    ]
    return table(["frames", "kept in", "a step", "ratio", "PSNR", f"sample({BATCH})", "add", "fill, a step"], lines)


def plot(results: Results) -> None:
    plots = pyplot()
    figure, grid = plots.subplots(math.ceil(len(results.rows) / 3), 3, squeeze=False, layout="constrained")
    figure.set_size_inches(12, 3 * len(grid))
    for axes, (workload, keepers) in zip(grid.flat, results.rows.items(), strict=False):
        for name, figures in keepers.items():
            point = figures["frame_bytes"] / 1024, figures["sample"] * 1e3
            axes.plot(*point, "o" if figures["psnr"] is None else "x")
            axes.annotate(name, point, (4, 2), textcoords="offset points", fontsize=7)
        axes.set(title=workload, xscale="log", yscale="log", xlabel="KiB a step", ylabel=f"ms for sample({BATCH})")
    figure.savefig(results.path.with_suffix(".png"))
    plots.close(figure)
