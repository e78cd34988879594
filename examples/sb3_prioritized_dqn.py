"""DQN with prioritized replay and 5-step returns on CartPole."""

import argparse

import replaydb.sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--path", default="runs/prioritized-dqn")
parser.add_argument("--steps", type=int, default=20_000)
arguments = parser.parse_args()

model = replaydb.sb3.PrioritizedDQN(
    "MlpPolicy",
    "CartPole-v1",
    learning_rate=2e-3,
    batch_size=128,
    n_steps=5,
    target_update_interval=128,
    replay_buffer_kwargs={"path": arguments.path, "resume": False, "priority_alpha": 0.6},
    verbose=1,
)
model.learn(arguments.steps, log_interval=20)

with model.replay_buffer.store as store:
    print(f"{len(store)} steps in {store.path}")
