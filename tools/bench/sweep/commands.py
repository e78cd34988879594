"""The commands and the calls on whole stores, beside the script that does the same with a .npz file."""

from __future__ import annotations

import functools
import pathlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from cameras import workloads
from measure import Setup
from recordings import Steps

import replaydb
from sweep import case
from sweep.case import Call, Case, Cases

_LOAD = "import os, sys, numpy as np; steps = np.load(sys.argv[1]); "
_RETURNS = "print(np.add.reduceat(steps['reward'], np.flatnonzero(steps['done'])))"
_SAVE = "file = open(sys.argv[2], 'wb'); np.savez(file, **{k: v[%s] for k, v in steps.items()}); os.fsync(file)"
_ALL = "print([values.shape for values in steps.values()])"  # Reading checks the file's CRCs.

# Each command, and its script.
_LOOKING = {
    "info STORE": "print(steps.files, len(steps['done']))",
    "episodes STORE": _RETURNS,
    "episodes STORE --sort return": _RETURNS,
    "show STORE --episode best": _RETURNS + "; print(steps['obs'][0])",
    "report STORE -o OUT": _RETURNS,
    "plan STORE --capacity 1e9": _ALL,
    "watch STORE --count 1 --interval 10ms": "print(len(steps['done']))",
    "checkpoint list STORE": "print(os.listdir())",
    "verify STORE": _ALL,
}
_MOVING = {
    "copy STORE OUT": _SAVE % ":",
    "merge STORE -o OUT": _SAVE % ":",
    "export STORE -o OUT": _SAVE % ":",
    "import steps.npz OUT --ends truncated": _SAVE % ":",
    "compact COPY": _SAVE % ":",
    "prune COPY --return-below 100 --yes": _SAVE % "np.arange(len(v)) // 200 % 2 == 0",
    "prune COPY --keep-last 100 --yes": _SAVE % "-100:",
}


def _inputs(setup: Setup) -> Iterator[tuple[str, pathlib.Path]]:
    workloads.prepare(setup, "pong")
    pong = workloads.load(setup, "pong")
    inputs: dict[str, Steps] = {
        "1,000 states": case.states(1000),
        f"{(size := case.whole_episodes(setup, 1e6)):,} states": case.states(size),
        "pong": case.states(case.count(pong)) | pong,
    }
    for number, (name, steps) in enumerate(inputs.items()):
        (folder := setup.scratch / str(number)).mkdir()
        case.stored(folder / "STORE", steps).close()
        np.savez(folder / "steps.npz", **steps)
        yield name, folder


def _reset(folder: pathlib.Path, needs_copy: bool) -> None:
    subprocess.run(["rm", "-rf", "OUT", "COPY"], cwd=folder, check=True)
    if needs_copy:
        replaydb.copy(folder / "STORE", folder / "COPY")


def _run(folder: pathlib.Path, *command: Any) -> Call:
    return functools.partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)


def _commands(setup: Setup, scripts: dict[str, str]) -> Cases:
    # `pip install --target` puts the baseline's command there.
    program = shutil.which("replaydb", path=setup.baseline / "bin" if setup.uses_baseline else None)
    for name, folder in _inputs(setup):
        for line, script in scripts.items():
            ours = _run(folder, program, *line.split())
            theirs = _run(folder, sys.executable, "-c", _LOAD + script, "steps.npz", "saved.npz")
            reset = functools.partial(_reset, folder, "COPY" in line)
            yield Case(f"{name}: replaydb {line}", ours, "a NumPy script", theirs, before=reset)


def looking(setup: Setup) -> Cases:
    return _commands(setup, _LOOKING)


def moving(setup: Setup) -> Cases:
    return _commands(setup, _MOVING)


def python(setup: Setup) -> Cases:
    """These work on the store's own bytes, so the plain tools for its data file are the measure."""
    for name, folder in _inputs(setup):
        store, out, copy = (folder / part for part in ("STORE", "OUT", "COPY"))
        copying = _run(folder, "dd", "if=STORE/data.mdb", "of=copied", "bs=1M", "conv=fsync")
        calls: dict[str, tuple[Call, str, Call]] = {
            "verify": (functools.partial(replaydb.verify, store), "cksum", _run(folder, "cksum", "STORE/data.mdb")),
            "copy": (functools.partial(replaydb.copy, store, out), "dd", copying),
            "merge": (functools.partial(replaydb.merge, [store], out), "dd", copying),
            "compact": (functools.partial(replaydb.compact, copy), "dd", copying),
            "prune": (functools.partial(replaydb.prune, copy, return_below=100), "dd", copying),
        }
        for call, (ours, against, theirs) in calls.items():
            reset = functools.partial(_reset, folder, call in ("compact", "prune"))
            yield Case(f"{name}: replaydb.{call}", ours, against, theirs, before=reset)
