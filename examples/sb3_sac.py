"""SAC on Pendulum with two envs, VecNormalize and 3-step returns, its replay buffer on disk."""

import argparse

from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import replaydb.sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--path", default="runs/pendulum")
parser.add_argument("--steps", type=int, default=10_000)
arguments = parser.parse_args()

model = SAC(
    "MlpPolicy",
    VecNormalize(make_vec_env("Pendulum-v1", n_envs=2)),
    learning_rate=3e-3,
    gamma=0.98,
    policy_kwargs={"net_arch": [64, 64]},
    replay_buffer_class=replaydb.sb3.ReplayBuffer,
    replay_buffer_kwargs={"path": arguments.path, "resume": False, "n_steps": 3},
    verbose=1,
)
model.learn(arguments.steps)

with model.replay_buffer.store as store:
    print(f"{len(store)} steps in {store.path}")
