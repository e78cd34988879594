"""One keeper with one workload, in a process of its own."""

from __future__ import annotations

import itertools

import measure
import numpy as np
from measure import Calls, Setup

from cameras import workloads
from cameras.keepers import KEEPERS

BATCH = 32
_TURN_SECONDS = 0.06
_WORST_LOSS_DB = 25


class Trial:
    def __init__(self, setup: Setup, name: str, workload: str) -> None:
        steps = workloads.load(setup, workload)
        self.seconds = setup.seconds(_TURN_SECONDS)
        self.keeper = KEEPERS[name](steps, setup.scratch)
        self.fill_seconds = measure.seconds_of(self.keeper.fill)
        rows = [(dict(zip(steps, row, strict=True)),) for row in zip(*steps.values(), strict=True)]
        self.additions = ([row] for row in itertools.cycle(rows))

    def figures(self) -> dict[str, float | None]:
        """A keeper that gives the wrong frames back must not get a time."""
        frames = self.keeper.frames
        indices = np.linspace(0, len(frames) - 1, 12).astype(int)
        error = np.mean((self.keeper.get(indices) - frames[indices].astype(float)) ** 2)
        psnr = float(10 * np.log10(255**2 / error)) if error else None
        if psnr is not None and (self.keeper.lossless or psnr < _WORST_LOSS_DB):
            raise RuntimeError(f"its frames differ from those that it was given, at {psnr:.1f} dB")
        stored = self.keeper.stored_bytes() / self.keeper.laps
        return {
            "frame_bytes": stored / len(frames),
            "ratio": frames.nbytes / stored,
            "psnr": psnr,
            "fill": self.fill_seconds / len(frames) / self.keeper.laps,
        }

    def turn(self, call: str) -> Calls | None:
        if call == "sample":
            return measure.time_calls(self.keeper.sample, measure.repeated(BATCH, per_round=2), self.seconds)
        if self.keeper.add is None:
            return None
        calls = measure.time_calls(self.keeper.add, self.additions, self.seconds)
        self.keeper.flush()
        return calls
