"""DQN with hindsight experience replay on the bit-flipping task, its replay buffer on disk."""

import argparse

from stable_baselines3 import DQN
from stable_baselines3.common.envs import BitFlippingEnv

import replaydb.sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--path", default="runs/bits")
parser.add_argument("--steps", type=int, default=10_000)
arguments = parser.parse_args()

model = DQN(
    "MultiInputPolicy",
    BitFlippingEnv(n_bits=10),
    learning_rate=2e-3,
    batch_size=128,
    gamma=0.9,
    target_update_interval=200,
    replay_buffer_class=replaydb.sb3.HerReplayBuffer,
    replay_buffer_kwargs={
        "path": arguments.path,
        "resume": False,
        "n_sampled_goal": 4,
        "goal_selection_strategy": "future",
    },
    verbose=1,
)
model.learn(arguments.steps, log_interval=200)

with model.replay_buffer.store as store:
    print(f"{len(store)} steps in {store.path}")
