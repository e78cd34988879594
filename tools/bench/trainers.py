"""The adapter for DreamerV3, LeRobot or AgileRL beside that trainer's own buffer, on a real camera's pictures.

`tools/dev trainers` runs it in each trainer's environment.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import pathlib
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from cameras.footage import video
from measure import Memory, Setup, disk_bytes, machine, seconds_of
from output import duration, size, table
from processes import hosted

import replaydb

TURNS = 20
MARGIN = 32


class Camera:
    """box.mp4 through a window that moves with each pass and each camera, so that no frame recurs."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._frames = video("opencv4/html/box.mp4.gz", side + MARGIN)

    def frame(self, t: int, camera: int) -> np.ndarray:
        passes, t = divmod(t, len(self._frames))
        y, x = divmod(37 * (24 * passes + camera) % MARGIN**2, MARGIN)
        return np.ascontiguousarray(self._frames[t, y : y + self._side, x : x + self._side])


class Dreamer:
    """16 envs with a 64x64 camera and the default model's latents. A draw is 16 windows of 65 steps."""

    calls, steps_per_call = 24_000, 1

    def __init__(self, folder: pathlib.Path, ours: bool) -> None:
        sys.path.insert(0, os.environ["REPLAYDB_DREAMER"])
        import embodied

        kind = replaydb.dreamer.Replay if ours else embodied.replay.Replay
        self.make = lambda: kind(65, 5_000_000, str(folder), online=True, save_wait=True)
        self._camera, self._random = Camera(64), np.random.default_rng(0)

    def added(self, call: int) -> tuple[Any, ...]:
        t, worker = divmod(call, 16)
        flags = {"is_first": t % 400 == 0, "is_last": t % 400 == 399, "is_terminal": False}
        action = self._random.random(6, np.float32)
        step = {"image": self._camera.frame(t, worker), "action": action, "reward": action[0], **flags}
        return step | self._latents(()), worker

    def timed(self, buffer: Any) -> dict[str, float]:
        batch: dict[str, Any] = {}
        seconds = {"sample": seconds_of(lambda: batch.update(buffer.sample(16, "report")))}
        update = {"stepid": batch["stepid"][:, 1:], **self._latents((16, 64))}
        return seconds | {"write back": seconds_of(buffer.update, update)}

    def save(self, buffer: Any) -> None:
        buffer.save()

    def _latents(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """Random, but with the precision of bfloat16 and the one-hot rows that the model's have."""
        deter = np.tanh(self._random.standard_normal((*shape, 8192), np.float32)).view(np.uint32) & np.uint32(
            0xFFFF0000
        )
        stoch = np.eye(64, dtype=np.float32)[self._random.integers(64, size=(*shape, 32))]
        return {"dyn/deter": deter.view(np.float32), "dyn/stoch": stoch}


class LeRobot:
    """Two 128x128 cameras, with the learner's optimize_memory. A draw is 128 transitions, with no shift."""

    calls, steps_per_call = 6000, 1

    def __init__(self, folder: pathlib.Path, ours: bool) -> None:
        import torch
        from lerobot.rl.buffer import ReplayBuffer

        options = {"capacity": 100_000, "device": "cpu", "use_drq": False, "optimize_memory": True}
        kind = replaydb.lerobot.ReplayBuffer
        self.make = lambda: kind(folder, **options) if ours else ReplayBuffer(**options | {"capacity": self.calls})
        self._torch, self._camera, self._folder = torch, Camera(128), folder

    def added(self, call: int) -> tuple[Any, ...]:
        return self._state(call), self._torch.rand(1, 4), 0.0, self._state(call + 1), call % 400 == 399, False

    def timed(self, buffer: Any) -> dict[str, float]:
        return {"sample": seconds_of(buffer.sample, 128)}

    def save(self, buffer: Any) -> None:
        buffer.to_lerobot_dataset("bench/buffer", root=self._folder / "dataset")

    def _state(self, t: int) -> dict[str, Any]:
        frames = (self._torch.from_numpy(self._camera.frame(t, camera)) for camera in range(2))
        state = {
            f"observation.images.{n}": frame.permute(2, 0, 1).contiguous()[None] / 255 for n, frame in enumerate(frames)
        }
        return {**state, "observation.state": self._torch.full((1, 18), t / 7)}


class AgileRL:
    """8 envs of three robots, each with a 64x64 camera of its own. A draw is 256 transitions."""

    calls, steps_per_call = 1000, 8

    def __init__(self, folder: pathlib.Path, ours: bool) -> None:
        import torch
        from agilerl.components import ReplayBuffer, data

        kind, capacity = replaydb.agilerl.ReplayBuffer, self.calls * self.steps_per_call
        self.make = lambda: kind(folder, capacity) if ours else ReplayBuffer(capacity)
        self._torch, self._data, self._camera, self._folder = torch, data, Camera(64), folder

    def added(self, call: int) -> tuple[Any, ...]:
        def each_robot(value: Callable[[int], Any]) -> dict[str, Any]:
            return {f"robot_{robot}": value(robot) for robot in range(3)}

        def cameras(t: int) -> dict[str, Any]:
            frame = self._camera.frame
            return each_robot(
                lambda robot: np.array([frame(t, 3 * env + robot).transpose(2, 0, 1) for env in range(8)])
            )

        transition = self._data.MultiAgentTransition(
            obs=cameras(call),
            action=each_robot(lambda _: self._torch.rand(8, 5)),
            reward=each_robot(lambda _: self._torch.rand(8)),
            next_obs=cameras(call + 1),
            done=each_robot(lambda _: np.full(8, call % 400 == 399)),
        )
        return (transition.to_tensordict().auto_batch_size_(1),)

    def timed(self, buffer: Any) -> dict[str, float]:
        return {"sample": seconds_of(buffer.sample, 256)}

    def save(self, buffer: Any) -> None:
        """AgileRL has no call for it."""
        if hasattr(buffer, "store"):
            buffer.store.checkpoint()
        else:
            self._torch.save(buffer.storage, self._folder / "memory.pt")


TRAINERS = {"dreamer": Dreamer, "lerobot": LeRobot, "agilerl": AgileRL}


class Trial:
    """One buffer in a process of its own."""

    def __init__(self, setup: Setup, trainer: str, ours: bool) -> None:
        self._folder = setup.scratch
        self._trainer = TRAINERS[trainer](setup.scratch, ours)
        self._memory = Memory()
        self._buffer = self._trainer.make()

    def fill(self, turn: int) -> float:
        """Seconds a step. The next turn does not inherit steps that are still on their way to the disk."""
        trainer, calls = self._trainer, self._trainer.calls // TURNS
        seconds = sum(seconds_of(self._buffer.add, *trainer.added(turn * calls + call)) for call in range(calls))
        if hasattr(self._buffer, "store"):
            seconds += seconds_of(self._buffer.store.flush)
        return seconds / calls / trainer.steps_per_call

    def timed(self) -> dict[str, float]:
        runs = [self._trainer.timed(self._buffer) for _ in range(5)]
        if hasattr(self._buffer, "store"):
            self._buffer.store.flush()
        return {name: statistics.median(run[name] for run in runs) for name in runs[0]}

    def finish(self) -> dict[str, float]:
        peak = self._memory.growth()
        return {
            "save": seconds_of(self._trainer.save, self._buffer),
            "peak memory": peak,
            "disk": disk_bytes(self._folder),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=TRAINERS)
    trainer = parser.parse_args().trainer
    with tempfile.TemporaryDirectory(dir="build") as folder, contextlib.ExitStack() as stack:
        setup = Setup(pathlib.Path(folder), pathlib.Path(folder))
        trials = [stack.enter_context(hosted(Trial, setup, trainer, ours)) for ours in (False, True)]
        adds = np.mean([[trial("fill", turn) for trial in trials] for turn in range(TURNS)], axis=0)
        turns = [[trial("timed") for trial in trials] for _ in range(TURNS // 2)]
        ours, stock = (  # in this order, since the disk stays busy after a trainer's own save
            {"add a step": adds[side]}
            | {name: statistics.median(turn[side][name] for turn in turns) for name in turns[0][side]}
            | trial("finish")
            for side, trial in reversed(list(enumerate(trials)))
        )
    shown = {name: size if name in ("peak memory", "disk") else duration for name in stock}
    rows = [
        [name, show(stock[name]), show(ours[name]), f"{ours[name] / stock[name]:.2g}x"] for name, show in shown.items()
    ]
    print(f"{machine()}\n{TRAINERS[trainer].__doc__}\n")
    print(table(["", f"{trainer}'s own", "replaydb", "ratio"], rows))


if __name__ == "__main__":
    main()
