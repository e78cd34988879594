"""TorchRL's DQN on CartPole, with the replay buffer in runs/torchrl. Run again, it goes on from the stored steps."""

import torch
from tensordict.nn import TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

import replaydb.torchrl

storage = replaydb.torchrl.Storage("runs/torchrl", 1_000_000, resume=True)
buffer = TensorDictReplayBuffer(storage=storage, batch_size=64)

env = GymEnv("CartPole-v1")
actor = QValueActor(MLP(in_features=4, out_features=2, num_cells=[64]), spec=env.action_spec)
policy = TensorDictSequential(actor, EGreedyModule(env.action_spec, eps_init=0.3))
loss = DQNLoss(actor, action_space=env.action_spec, delay_value=True)
optimizer = torch.optim.Adam(loss.parameters(), 1e-3)
target = SoftUpdate(loss, tau=0.02)

for steps in Collector(env, policy, frames_per_batch=50, total_frames=200):
    buffer.extend(steps)
    for _ in range(5):
        optimizer.zero_grad()
        loss(buffer.sample())["loss"].backward()
        optimizer.step()
        target.step()

buffer.dumps("runs/torchrl-save")  # a checkpoint: no steps are copied
print(f"{len(buffer)} steps stored")
