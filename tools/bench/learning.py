"""Whether learning is unharmed: the returns that SB3 reaches with its own buffer and with replaydb's.

    python tools/bench/learning.py [--tasks dqn sac] [--buffers stock replaydb] [--seeds 3] [--json FILE]

A run's return is that of its best policy out of ten evaluations, measured again on fresh episodes: DQN on CartPole
forgets and relearns with any buffer, so its last policy says little. The last policy's return is shown too.
"""

from __future__ import annotations

import argparse
import copy
import json
import pathlib
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

EVALUATIONS = 10
SELECTION_EPISODES = 5
TEST_EPISODES = 20


@dataclass(frozen=True)
class Task:
    algorithm: Any
    env: str
    steps: int
    settings: dict[str, Any]


# The buffers are smaller than the runs, so that eviction takes part.
TASKS = {
    "dqn": Task(
        DQN,
        "CartPole-v1",
        20_000,
        dict(
            buffer_size=15_000,
            learning_rate=4e-3,
            learning_starts=1000,
            batch_size=128,
            train_freq=256,
            gradient_steps=64,
            n_steps=5,
            target_update_interval=256,
            exploration_fraction=0.2,
            exploration_final_eps=0.04,
            policy_kwargs=dict(net_arch=[64, 64]),
        ),
    ),
    "sac": Task(
        SAC,
        "Pendulum-v1",
        5000,
        dict(
            buffer_size=4000,
            learning_rate=5e-3,
            learning_starts=600,
            batch_size=128,
            gamma=0.96,
            tau=0.04,
            train_freq=10,
            gradient_steps=6,
            policy_kwargs=dict(net_arch=[64, 64]),
        ),
    ),
}


def mean_return(model: OffPolicyAlgorithm, task: Task, episodes: int, seed: int) -> float:
    env = make_vec_env(task.env, episodes, seed=seed)
    mean, _ = evaluate_policy(model, env, episodes)
    return float(mean)


class KeepBest(BaseCallback):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.best_return = float("-inf")
        self.best_weights: dict[str, Any] = {}

    def _on_step(self) -> bool:
        if self.num_timesteps % max(self.task.steps // EVALUATIONS, 1) == 0:
            found = mean_return(self.model, self.task, SELECTION_EPISODES, seed=1000)
            if found >= self.best_return:
                self.best_return, self.best_weights = found, copy.deepcopy(self.model.policy.state_dict())
        return True


def train(task: Task, buffer: str, seed: int, directory: pathlib.Path) -> dict[str, float]:
    settings = copy.deepcopy(task.settings)
    if buffer == "replaydb":
        from replaydb.sb3 import ReplayBuffer

        settings.update(replay_buffer_class=ReplayBuffer, replay_buffer_kwargs={"path": directory / "store"})
    model = task.algorithm("MlpPolicy", task.env, seed=seed, device="cpu", **settings)
    keeper = KeepBest(task)
    start = time.process_time()
    model.learn(task.steps, callback=keeper)
    cpu_seconds = time.process_time() - start
    if buffer == "replaydb":
        model.replay_buffer.close()
    last = mean_return(model, task, TEST_EPISODES, seed=2000)
    model.policy.load_state_dict(keeper.best_weights)
    return {"best": mean_return(model, task, TEST_EPISODES, seed=2000), "last": last, "cpu_seconds": cpu_seconds}


def describe(runs: list[dict[str, float]], key: str) -> str:
    values = [run[key] for run in runs]
    return f"{statistics.mean(values):.0f} ({', '.join(f'{value:.0f}' for value in values)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--buffers", nargs="+", choices=["stock", "replaydb"], default=["stock", "replaydb"])
    parser.add_argument("--seeds", type=int, default=3, help="how many seeds, counted from 0")
    parser.add_argument("--json", type=pathlib.Path, help="also write every run's figures to this file")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "`n_steps=")  # SB3 says that custom buffers ignore it; replaydb's does not

    results = []
    print("| task | buffer | return: mean (seeds) | last policy | CPU seconds |\n| --- | --- | --- | --- | --- |")
    for name in arguments.tasks:
        task = TASKS[name]
        for buffer in arguments.buffers:
            runs = []
            for seed in range(arguments.seeds):
                with tempfile.TemporaryDirectory() as directory:
                    runs.append(train(task, buffer, seed, pathlib.Path(directory)))
                results.append({"task": name, "buffer": buffer, "seed": seed, **runs[-1]})
            figures = " | ".join(describe(runs, key) for key in ("best", "last", "cpu_seconds"))
            print(f"| {task.algorithm.__name__}, {task.env} | {buffer} | {figures} |", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
