"""Ratios against the targets, as tables and a plot."""

from __future__ import annotations

import pathlib
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from output import duration, number, pyplot, size, table, verdict

from peers.rows import BASELINE, LIMITS, Row

_COLUMNS = {
    "steps": ("steps", "{:,}".format),
    "median": ("median", duration),
    "p99": ("p99", duration),
    "mean": ("mean", duration),
    "cpu": ("mean CPU", duration),
    "speed": ("replaydb's speed", lambda ratio: f"{number(ratio)}x"),
    "in_buffer": ("in the buffer", duration),
    "memory": ("peak memory", size),
    "anonymous": ("anonymous memory", size),
    "checkpoint": ("checkpoint", duration),
    "resume": ("resume", duration),
    "disk": ("disk", size),
    "torch_threads": ("torch threads", str),
    "note": ("note", str),
}


def _times(row: Row, measured: dict[str, Any]) -> dict[str, float]:
    figures = measured.get(row.name, {})
    return {name: figures[name][row.statistic] for name in row.contenders if row.statistic in figures.get(name, {})}


def _speeds(row: Row, figures: dict[str, Any]) -> dict[str, float]:
    """Each contender's time over replaydb's in the same turns."""
    return {name: entry[row.statistic] / entry["replaydb"] for name, entry in figures.items() if "replaydb" in entry}


def ratios(rows: Sequence[Row], measured: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for row in rows:
        speeds = _speeds(row, measured.get(row.name, {}))
        for target in row.targets:
            rivals = target.among or [name for name in row.contenders if name not in ("replaydb", *LIMITS)]
            if found := [name for name in rivals if name in speeds]:
                rival = min(found, key=speeds.__getitem__)
                entry = measured[row.name][rival]
                yield {
                    "row": row.name,
                    "work": row.title,
                    "seconds": entry["replaydb"],
                    "rival": rival,
                    "rival_seconds": entry[row.statistic],
                    "ratio": speeds[rival],
                    "middle_half": entry["middle_half"],
                    "target": target.ratio,
                    "met": speeds[rival] >= target.ratio,
                    "unmeasured": [name for name in rivals if name not in speeds],
                }


def _summary(found: dict[str, Any]) -> list[str]:
    without = f" (without {', '.join(found['unmeasured'])})" if found["unmeasured"] else ""
    return [
        found["work"],
        duration(found["seconds"]),
        found["rival"],
        duration(found["rival_seconds"]),
        f"{number(found['ratio'])}x",
        " to ".join(map(number, found["middle_half"])),
        f"{found['target']:.2g}x",
        verdict(found["met"]) + without,
    ]


def _details(row: Row, figures: dict[str, Any]) -> str:
    figures = figures | {name: figures[name] | {"speed": speed} for name, speed in _speeds(row, figures).items()}
    keys = [key for key in _COLUMNS if any(key in entry for entry in figures.values())]
    lines = [
        [name + (" (limit)" if name in LIMITS else "")]
        + [_COLUMNS[key][1](figures[name][key]) if key in figures[name] else "" for key in keys]
        for name in (*row.contenders, BASELINE)
        if name in figures
    ]
    return f"### {row.title}\n\n" + table(["contender", *(_COLUMNS[key][0] for key in keys)], lines)


def markdown(rows: Sequence[Row], measured: dict[str, Any]) -> str:
    header = ["work", "replaydb", "against", "its time", "speed", "half the turns", "target", ""]
    versions = {entry.get("version") for row in rows for entry in measured.get(row.name, {}).values()}
    parts = [_details(row, measured[row.name]) for row in rows if row.name in measured]
    parts.append(", ".join(sorted(filter(None, versions))) + "\n")
    return "\n".join([*parts, "### Targets\n", table(header, map(_summary, ratios(rows, measured)))])


def plot(rows: Sequence[Row], measured: dict[str, Any], path: pathlib.Path) -> None:
    shown = [(row, times) for row in rows if (times := _times(row, measured))]
    if not shown:
        return
    columns = min(3, len(shown))
    lines = -(-len(shown) // columns)
    figure, panels = pyplot().subplots(
        lines, columns, figsize=(5 * columns, 2.8 * lines), squeeze=False, layout="constrained"
    )
    for panel, (row, times) in zip(panels.flat, shown, strict=False):
        names = sorted(times, key=times.__getitem__, reverse=True)
        colours = ["#d9541e" if name == "replaydb" else "#cccccc" if name in LIMITS else "#4c78a8" for name in names]
        # One slow contender must not flatten the rest; its label still gives its time.
        longest = min(max(times.values()), 6 * sorted(times.values())[len(times) // 2])
        bars = panel.barh(names, [min(times[name], longest) for name in names], color=colours)
        panel.bar_label(bars, [" " + duration(times[name]) for name in names], fontsize=8)
        panel.set(xticks=[], xlim=(0, longest * 1.25))
        panel.set_title(textwrap.fill(row.title, 48), fontsize=10, loc="left")
        panel.tick_params(labelsize=8)
    for panel in panels.flat[len(shown) :]:
        panel.remove()
    figure.suptitle("Time per call; shorter is better. Grey bars are limits, not libraries.")
    figure.savefig(path)
