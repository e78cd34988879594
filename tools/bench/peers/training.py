"""SB3's own training loop, with its buffer and with replaydb's."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import measure
from measure import Calls, Setup

from peers.rows import Row
from peers.trial import Trial

_GROUP = 4  # steps that always hold the same number of updates


def _model(algorithm: str, **options: Any) -> Any:
    from stable_baselines3 import DQN, SAC

    if algorithm == "sac":
        return SAC("MlpPolicy", "HalfCheetah-v5", buffer_size=1_000_000, **options)
    import ale_py
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = VecFrameStack(make_atari_env("ALE/Pong-v5", seed=0, env_kwargs={"frameskip": 1}), 4)
    # A fixed exploration rate makes every step cost the same.
    return DQN("CnnPolicy", env, buffer_size=200_000, exploration_fraction=1e-9, **options)


class Training(Trial):
    """Times the steps after learning has started."""

    turns = 30
    processes = 5  # where its memory lies changes a process's speed by more than a buffer does

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        from stable_baselines3.common.logger import Logger  # before the memory baseline

        super().__init__(setup, name, rows)
        options: dict[str, Any] = {}
        if name == "replaydb":
            import replaydb.sb3

            options["replay_buffer_class"] = replaydb.sb3.ReplayBuffer
            options["replay_buffer_kwargs"] = {"path": setup.scratch / "store"}
        random_steps = _GROUP * setup.scaled(500, 10_000)
        self.memory = measure.Memory()
        self.model = _model(rows[0].workload, learning_starts=random_steps, seed=0, device="cpu", **options)
        self.model.set_logger(Logger(None, []))
        self.model.learn(random_steps + 10 * _GROUP)
        self.untimed_steps = self.model.num_timesteps
        # The networks take nearly all the time, and vary by more than a buffer takes; this part can be told apart.
        self.in_buffer = 0.0
        self.model.replay_buffer.add = self._timed(self.model.replay_buffer.add)
        self.model.replay_buffer.sample = self._timed(self.model.replay_buffer.sample)

    def _timed(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = call(*arguments, **keywords)
            self.in_buffer += time.perf_counter() - start
            return result

        return wrapper

    def turn(self, row: Row) -> Calls:
        learn = functools.partial(self.model.learn, _GROUP, reset_num_timesteps=False)
        # No warm-up, which would hide a commit that fell due while the process was stopped.
        groups = measure.time_calls(learn, measure.repeated(per_round=1), self.setup.seconds(0.2), warm_up=False)
        return Calls(groups.durations.repeat(_GROUP) / _GROUP, groups.cpu)

    def figures(self, row: Row) -> dict[str, Any]:
        return {
            "steps": self.model.num_timesteps,
            "memory": self.memory.growth(),
            "disk": measure.disk_bytes(self.setup.scratch),
            "in_buffer": self.in_buffer / (self.model.num_timesteps - self.untimed_steps),
        }

    def close(self) -> None:
        if self.name == "replaydb":
            self.model.replay_buffer.close()
