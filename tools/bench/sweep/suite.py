"""Runs each group of cases in a process of its own, and lists the rows by their gap."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import statistics
from collections.abc import Sequence
from typing import Any

import processes
from measure import Setup
from output import Results, duration, number, table, verdict

_GROUPS = {
    "adding": ("states", "pictures", "updates", "saves"),
    "drawing": ("states", "options", "widths", "envs", "windows", "rare", "kinds"),
    "reading": ("positions", "episodes", "statistics"),
    "frames": ("clips", "robots"),
    "adapters": ("sb3", "her", "torchrl", "loaders", "recorders"),
    "commands": ("looking", "moving", "python"),
    "native": ("calls",),
}
NAMES = DEFAULT = [f"{module}-{group}" for module, groups in _GROUPS.items() for group in groups]
CONTENDERS = ["replaydb"]
_TURNS = 9
_TURN_SECONDS = 0.03


class _Runner:
    def __init__(self, setup: Setup, name: str) -> None:
        module, group = name.split("-")
        self._cases = getattr(importlib.import_module(f"sweep.{module}"), group)(setup)
        self._seconds = setup.seconds(_TURN_SECONDS)

    def advance(self) -> dict[str, Any] | None:
        if (case := next(self._cases, None)) is None:
            return None
        self._case = case
        self.turn()  # to warm up
        return {"title": case.title, "against": case.against, "target": case.target}

    def turn(self) -> tuple[float, float]:
        return self._case.time_ours(self._seconds), self._case.time_theirs(self._seconds)


def _measure(setup: Setup, name: str) -> list[dict[str, Any]]:
    """Each ratio is the median of the turns' own ratios, since the machine drifts."""
    setups = [setup, dataclasses.replace(setup, uses_baseline=True)] if setup.baseline else [setup]
    entries = []
    with contextlib.ExitStack() as stack:
        runners = [stack.enter_context(processes.hosted(_Runner, each, name)) for each in setups]
        while (entry := [runner("advance") for runner in runners][0]) is not None:  # noqa: RUF015
            turns = [[runner("turn") for runner in runners] for _ in range(_TURNS)]
            entry["seconds"] = statistics.median(turn[0][0] for turn in turns)
            entry["their_seconds"] = statistics.median(turn[0][1] for turn in turns)
            entry["speed"] = statistics.median(turn[0][1] / turn[0][0] for turn in turns)
            entry["gain"] = statistics.median(turn[1][0] / turn[0][0] for turn in turns) if setup.baseline else None
            entries.append(entry)
    return entries


def run(setup: Setup, results: Results, names: Sequence[str], contenders: Sequence[str]) -> list[str]:
    """Returns what could not be measured."""
    return results.record(names, lambda name: _measure(setup, name), empty=[])


def _cells(entry: dict[str, Any]) -> list[str]:
    target = entry["target"]
    return [
        entry["title"],
        duration(entry["seconds"]),
        entry["against"],
        duration(entry["their_seconds"]),
        f"{number(entry['speed'])}x",
        "" if target is None else f"{target:g}x: {verdict(entry['speed'] >= target)}",
        "" if entry["gain"] is None else f"{number(entry['gain'])}x",
    ]


def markdown(results: Results, names: Sequence[str]) -> str:
    entries = [entry for name in dict.fromkeys(names) for entry in results.rows.get(name, ())]
    lines = map(_cells, sorted(entries, key=lambda entry: entry["speed"]))
    return table(["work", "replaydb", "against", "its time", "speed", "target", "over the baseline"], lines)


def plot(results: Results) -> None:
    """The table is too long for a picture."""
