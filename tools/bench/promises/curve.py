"""Resident memory against steps of Pong, for replaydb at its defaults and for SB3's buffer."""

from __future__ import annotations

import pathlib

import contenders
import measure
import numpy as np
import output
import processes
from measure import MIB, Setup

from promises.figure import Figure, figure


def _curve(setup: Setup, name: str, steps: int) -> Figure:
    recording = setup.recording("pong")
    contender = contenders.find(name)(recording, steps, setup.scratch)
    memory = measure.Memory()
    start = measure.resident_bytes()
    contender.create()
    points = [(0, 0)]
    for stop in np.unique(np.linspace(1, steps, 101, dtype=int)).tolist():
        for chunk in recording.chunks(points[-1][0], stop):
            contender.extend(chunk)
            contender.sample(32)
        points.append((stop, measure.resident_bytes() - start))
    contender.close()
    # The steps on their way in are the caller's too: two chunks of 4 MiB.
    bound = (256 + 32 + 8) * MIB + 32 * recording.step_bytes if name == "replaydb" else None
    return figure(f"{steps:,} steps of Pong in {name}: peak memory", "bytes", memory.growth(), bound, points=points)


def curves(setup: Setup) -> list[Figure]:
    """SB3 stops early, as a million steps would take it 53 GiB."""
    sizes = {"replaydb": setup.scaled(1e6), "sb3": setup.scaled(1e5)}
    return [processes.isolated(_curve, setup, name, steps) for name, steps in sizes.items()]


def plot(figures: list[Figure], path: pathlib.Path) -> None:
    ours, theirs = (np.array(entry["points"]).T / [[1], [2**30]] for entry in figures)
    end = ours[0, -1]
    projected = float(np.polyval(np.polyfit(theirs[0], theirs[1], 1), end))
    picture, axes = output.pyplot().subplots(figsize=(7, 3.4), layout="constrained")
    axes.plot(*theirs, color="#4c78a8", linewidth=2.5, label="SB3's ReplayBuffer")
    axes.plot([theirs[0, -1], end], [theirs[1, -1], projected], "--", color="#4c78a8", label="the same, extrapolated")
    axes.plot(*ours, color="#d9541e", linewidth=2.5, label="replaydb, default settings")
    for height, colour in ((projected, "#4c78a8"), (ours[1, -1], "#d9541e")):
        axes.text(end, height, f"  {output.size(height * 2**30)}", color=colour, va="center", weight="bold")
    axes.set(xlabel="steps of Pong stored (4x84x84)", ylabel="growth of resident memory (GiB)", xlim=(0, end))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False)
    picture.savefig(path)
