"""Trains SB3's DQN on Pong for a minute, with a replay buffer of a million steps on disk.

Run it again to continue: the steps stay in the store's directory, and the model in a .zip file beside it.
"""

from __future__ import annotations

import argparse
import pathlib
import time

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from tqdm import tqdm

import replaydb
import replaydb.sb3

CAPACITY = 1_000_000
TRAINING_STEPS = 10_000_000  # what the exploration schedule is laid out for, over all runs
MIB = 2**20


def resident_bytes() -> int:
    status = dict(line.split(":", 1) for line in pathlib.Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) * 1024


class Progress(BaseCallback):
    """Draws the bar, and stops training when the time or the steps are used up."""

    def __init__(self, store: replaydb.Store, seconds: float, steps: int | None) -> None:
        super().__init__()
        self.store, self.seconds, self.steps = store, seconds, steps
        self.start = time.monotonic()
        self.bar = tqdm(total=100, bar_format="{percentage:3.0f}%|{bar}| {elapsed} {desc}", mininterval=0.5)

    def _on_step(self) -> bool:
        done = (time.monotonic() - self.start) / self.seconds
        if self.steps is not None:
            done = max(done, self.n_calls / (self.steps + 1))  # SB3 does not store the step that stops it
        if self.n_calls % 20 == 0 or done >= 1:
            stats = self.store.stats()
            memory, disk = resident_bytes() / MIB, stats["disk_bytes"] / MIB
            self.bar.desc = f"{stats['steps']:,} steps, {memory:.0f} MiB resident, {disk:.1f} MiB on disk"
            self.bar.update(min(100 * done, 100) - self.bar.n)
        return done < 1


def make_model(path: pathlib.Path, model_file: pathlib.Path, learning_starts: int) -> DQN:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    gymnasium.register_envs(ale_py)
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4"), n_stack=4)
    buffer = {"replay_buffer_class": replaydb.sb3.ReplayBuffer, "replay_buffer_kwargs": {"path": path, "resume": True}}
    if model_file.exists() and path.exists():
        return DQN.load(model_file, env, **buffer)
    return DQN(
        "CnnPolicy",
        env,
        buffer_size=CAPACITY,
        learning_starts=learning_starts,
        target_update_interval=1000,
        exploration_final_eps=0.01,
        **buffer,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--path", type=pathlib.Path, default="runs/pong", help="the store (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=60, help="how long to train (default: %(default)s)")
    parser.add_argument("--steps", type=int, help="stop sooner, after this many new steps")
    parser.add_argument("--learning-starts", type=int, default=2000, help="a new model's random steps")
    arguments = parser.parse_args()
    if not arguments.seconds > 0 or (arguments.steps is not None and arguments.steps < 1):
        parser.error("--seconds and --steps must be positive")

    model_file = pathlib.Path(f"{arguments.path.resolve()}.zip")
    model = make_model(arguments.path, model_file, arguments.learning_starts)
    with model.replay_buffer.store as store:
        before = len(store)
        print(f"{'Continuing' if before else 'Starting'} with {before:,} of {CAPACITY:,} steps in {arguments.path}")
        progress = Progress(store, arguments.seconds, arguments.steps)
        try:
            model.learn(max(TRAINING_STEPS - model.num_timesteps, 1), progress, reset_num_timesteps=False)
        except KeyboardInterrupt:
            pass
        finally:
            progress.bar.close()
        store.flush()
        stats = store.stats()

    unfinished = model_file.with_suffix(".partial")
    model.save(unfinished)
    unfinished.replace(model_file)

    stored_bytes, plain_bytes = (stats[key] / max(stats["steps"], 1) for key in ("live_bytes", "raw_bytes"))
    print(
        f"Stored {stats['steps']:,} steps in {stats['disk_bytes'] / MIB:.1f} MiB of disk: "
        f"{stored_bytes:,.0f} bytes a step, against {plain_bytes:,.0f} as plain arrays.\n"
        f"Full, an in-RAM buffer would take {plain_bytes * CAPACITY / 2**30:.0f} GiB. Run again to continue."
    )


if __name__ == "__main__":
    try:
        main()
    except replaydb.Error as error:
        raise SystemExit(f"error: {error}") from None
