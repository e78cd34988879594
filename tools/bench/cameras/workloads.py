"""The steps of each row: a clip as a trainer might pass it, or a simulator's frames."""

from __future__ import annotations

import pathlib
from collections.abc import Callable

import numpy as np
import recordings
from measure import Setup
from recordings import Array, Steps

from cameras.footage import CLIPS

SIMULATED = {"pong": "pong", "breakout": "breakout", "seaquest": "seaquest", "pusht": "pusht", "mujoco": "camera"}
_SIMULATED_STEPS = 4000


def _channels_first(frames: Array) -> Array:
    return np.ascontiguousarray(frames.transpose(0, 3, 1, 2))


# Of box.mp4.
FORMS: dict[str, Callable[[Array], Steps]] = {
    "box-chw": lambda frames: {"obs": _channels_first(frames)},
    "box-float32": lambda frames: {"obs": _channels_first(frames) / np.float32(255)},
    "box-shared": lambda frames: {"obs": frames, "left": frames, "right": frames},
}
NAMES = [*CLIPS, *FORMS, *SIMULATED]


def _clip_file(name: str, setup: Setup) -> pathlib.Path:
    clip = "box" if name in FORMS else name
    path = setup.cache / f"{clip}.npy"
    if not path.exists():
        setup.cache.mkdir(parents=True, exist_ok=True)
        np.save(partial := path.with_suffix(".partial.npy"), CLIPS[clip]())
        partial.rename(path)
    return path


def prepare(setup: Setup, name: str) -> None:
    if name in SIMULATED:
        recordings.ensure(SIMULATED[name], setup.cache)
    else:
        _clip_file(name, setup)


def load(setup: Setup, name: str) -> Steps:
    if name in SIMULATED:
        recording = setup.recording(SIMULATED[name])
        steps = recording.take(np.arange(min(len(recording), setup.scaled(_SIMULATED_STEPS))))
        return {field: steps[field] for field in ("obs", "next_obs")}
    frames = np.load(_clip_file(name, setup), mmap_mode="r")
    frames = np.array(frames[: max(2, setup.scaled(len(frames)))])
    return FORMS[name](frames) if name in FORMS else {"obs": frames}
