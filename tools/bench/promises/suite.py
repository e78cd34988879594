"""Runs each promise's measurement in a process of its own."""

from __future__ import annotations

from collections.abc import Sequence

import processes
import recordings
from measure import Setup
from output import Results, table

from promises import changes, cliffs, curve, latency, memory, reading, segments, sharing, space, threads, video
from promises.figure import cells

# The measurement, and the recordings that it needs.
_ROWS = {
    "memory-images": (memory.images, ()),
    "memory-states": (memory.states, ("states",)),
    "memory-priorities": (memory.priorities, ("states",)),
    "memory-level": (memory.level, ("states",)),
    "memory-envs": (memory.many_envs, ("states",)),
    "memory-bursts": (memory.bursts, ()),
    "memory-workers": (sharing.workers, ("states",)),
    "memory-phases": (sharing.phases, ()),
    "memory-reading": (reading.memory, ("states",)),
    "memory-plot": (curve.curves, ("pong",)),
    "disk-density": (space.density, ("pong", "breakout")),
    "disk-widths": (space.widths, ()),
    "disk-scattered": (space.scattered, ()),
    "disk-wraps": (space.wraps, ("states", "pong")),
    "disk-new": (space.new_store, ("states",)),
    "time-phases": (latency.phases, ("states",)),
    "time-windows": (latency.rare_windows, ("states",)),
    "time-waiting": (latency.waiting, ("atari",)),
    "threads-add": (threads.adding, ("camera",)),
    "threads-draw": (threads.drawing, ("camera", "atari", "states")),
    "segments": (segments.many, ()),
    "change-scalars": (changes.scalars, ()),
    "change-latents": (changes.latents, ()),
    "change-offsets": (changes.offsets, ()),
    "change-at-scale": (changes.at_scale, ()),
    "read-resize": (reading.resizing, ()),
    "read-choice": (reading.choosing, ("states",)),
    "video-av1": (video.beside_av1, ()),
    "video-lossless": (video.lossless, ()),
    "video-merge": (video.merging, ()),
    "cliff-agents": (cliffs.agents, ()),
    "cliff-whole-episodes": (cliffs.whole_episodes, ()),
    "cliff-no-window": (cliffs.no_window, ()),
    "cliff-priority-at-ends": (cliffs.priority_at_ends, ()),
    "cliff-beside-writer": (cliffs.beside_writer, ()),
    "cliff-streams": (cliffs.streams_rewritten, ()),
    "cliff-checkpoints": (cliffs.checkpoints, ()),
    "cliff-hindsight": (cliffs.hindsight, ()),
    "cliff-mix": (cliffs.mixes, ()),
}
NAMES = DEFAULT = list(_ROWS)
CONTENDERS = ["replaydb"]


def run(setup: Setup, results: Results, names: Sequence[str], contenders: Sequence[str]) -> list[str]:
    """Returns what could not be measured."""

    def measure(name: str) -> object:
        measurement, workloads = _ROWS[name]
        for workload in workloads:
            recordings.ensure(workload, setup.cache)
        return processes.isolated(measurement, setup)

    return results.record(names, measure, empty=[])


def markdown(results: Results, names: Sequence[str]) -> str:
    lines = []
    for name in NAMES:
        if name in names and name in results.rows:
            lines += [cells(entry) for entry in results.rows[name]] or [[name, "", "", "failed"]]
    return table(["figure", "measured", "at most", ""], lines)


def plot(results: Results) -> None:
    if figures := results.rows.get("memory-plot"):
        curve.plot(figures, results.path.with_suffix(".png"))
