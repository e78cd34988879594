"""Trains once with replaydb and once with a buffer in RAM, each in its own process, and plots their resident memory.

    python examples/matd3/plot_memory.py runs/matd3-memory

The folder gets the store, each run's results and memory.png. Other options go to train.py.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

LINES = {"ram": ("NumPy arrays in RAM", "#d1603d"), "replaydb": ("replaydb", "#1f6fb2")}


def train(folder: Path, buffer: str, options: list[str]) -> dict[str, Any]:
    results = folder / f"{buffer}.json"
    script = Path(__file__).with_name("train.py")
    subprocess.run(
        [sys.executable, script, folder / "store", "--buffer", buffer, "--json", results, *options], check=True
    )
    return json.loads(results.read_text())


def plot(runs: dict[str, dict[str, Any]], file: Path) -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for buffer, (label, color) in LINES.items():
        steps, resident = zip(*runs[buffer]["resident_mib"], strict=True)
        axes.plot(steps, resident, color=color, linewidth=2)
        text = f"{label}\npeak {max(resident):,.0f} MiB"
        axes.annotate(text, (steps[-1], resident[-1]), (6, 0), textcoords="offset points", color=color, va="center")
    phase_steps = runs["replaydb"]["phase_steps"]
    for phase, start in enumerate(range(0, steps[-1], phase_steps)):
        axes.axvline(start, color="0.85", zorder=0)
        axes.text(start + phase_steps / 2, 0.03, f"phase {phase}", transform=axes.get_xaxis_transform(), ha="center")
    axes.set(title="MATD3, three robots with a camera", xlabel="steps", ylabel="resident memory of the process (MiB)")
    axes.set(xlim=(0, steps[-1]), ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    arguments, options = parser.parse_known_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    plot({buffer: train(arguments.folder, buffer, options) for buffer in LINES}, arguments.folder / "memory.png")
    print(f"wrote {arguments.folder / 'memory.png'}")


if __name__ == "__main__":
    main()
