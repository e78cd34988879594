"""A single-file DQN in the style of CleanRL. Only the buffer's import, `path` and `resume` are replaydb's."""

import argparse
import copy

import gymnasium
import numpy as np
import torch
from torch import nn

from replaydb.sb3 import ReplayBuffer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--path", default="runs/cleanrl")
parser.add_argument("--steps", type=int, default=50_000)
arguments = parser.parse_args()

np.random.seed(0)
torch.manual_seed(0)
envs = gymnasium.vector.SyncVectorEnv(
    [lambda: gymnasium.make("CartPole-v1")], autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP
)
envs.action_space.seed(0)
q_network = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
target_network = copy.deepcopy(q_network)
optimizer = torch.optim.Adam(q_network.parameters(), lr=1e-3)
buffer = ReplayBuffer(
    100_000,
    envs.single_observation_space,
    envs.single_action_space,
    "cpu",
    handle_timeout_termination=False,
    path=arguments.path,
    resume=False,  # each run gets a numbered folder
)

obs, _ = envs.reset(seed=0)
for step in range(arguments.steps):
    if np.random.random() < max(0.05, 1 - 4 * step / arguments.steps):
        actions = envs.action_space.sample()
    else:
        actions = q_network(torch.as_tensor(obs)).argmax(dim=1).numpy()
    next_obs, rewards, terminations, truncations, infos = envs.step(actions)
    final_obs = next_obs.copy()
    for env in np.flatnonzero(terminations | truncations):
        final_obs[env] = infos["final_obs"][env]
    buffer.add(obs, final_obs, actions, rewards, terminations, infos)
    obs = next_obs

    if step >= 100 and step % 4 == 0:
        data = buffer.sample(128)
        with torch.no_grad():
            best_next = target_network(data.next_observations).amax(dim=1, keepdim=True)
            targets = data.rewards + 0.99 * (1 - data.dones) * best_next
        loss = nn.functional.mse_loss(q_network(data.observations).gather(1, data.actions), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if step % 250 == 0:
        target_network.load_state_dict(q_network.state_dict())

with buffer.store as store:
    print("last returns:", [episode.total_reward for episode in store.episodes()][-6:-1])
    print(f"{len(store)} steps in {store.path}")
