"""SB3's own training loop, with its buffer and with replaydb's."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import measure
import numpy as np
from measure import Setup

from peers.buffers import Figures
from peers.rows import Row

_WARM_UP = 40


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


def training(setup: Setup, name: str, rows: list[Row]) -> Figures:
    """Times the steps after learning has started, in groups that each hold the same number of updates."""
    import stable_baselines3  # noqa: F401  # before the memory baseline

    (row,) = rows
    options: dict[str, Any] = {}
    if name == "replaydb":
        import replaydb.sb3

        options["replay_buffer_class"] = replaydb.sb3.ReplayBuffer
        options["replay_buffer_kwargs"] = {"path": setup.scratch / "store"}
    random_steps = 4 * setup.scaled(250, 5_000)
    timed_steps = 4 * setup.scaled(150 if row.workload == "dqn" else 100, 2_500)
    memory = measure.Memory()
    model = _model(row.workload, learning_starts=random_steps, seed=0, device="cpu", **options)
    clocks = []
    in_buffer = 0.0

    def timed(call: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            nonlocal in_buffer
            start = time.perf_counter()
            result = call(*arguments, **keywords)
            in_buffer += time.perf_counter() - start
            return result

        return wrapper

    # The networks take nearly all the time, and vary by more than a buffer takes; this part can be told apart.
    model.replay_buffer.add = timed(model.replay_buffer.add)
    model.replay_buffer.sample = timed(model.replay_buffer.sample)

    def on_step(*_: Any) -> bool:
        clocks.append((time.perf_counter(), time.process_time(), in_buffer))
        return True

    model.learn(random_steps + _WARM_UP + timed_steps + 1, callback=on_step)
    wall, cpu, buffer = np.array(clocks[random_steps + _WARM_UP :: 4]).T / 4
    timing = measure.summarise(list(np.diff(wall)), cpu[-1] - cpu[0])
    figures = {"steps": model.num_timesteps, "memory": memory.growth(), "disk": measure.disk_bytes(setup.scratch)}
    figures["in_buffer"] = float(np.diff(buffer).mean())
    return {row.name: timing | figures | {"note": f"{1 / timing['mean']:.1f} steps/s"}}
