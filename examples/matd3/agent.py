"""MATD3: each robot acts on what it sees, and learns from twin critics that see every robot."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from world import CAMERA_SIDE, FORCES, ROBOTS, SENSORS, Observation

GAMMA = 0.85
TAU = 0.05
CRITIC_LEARNING_RATE = 4e-3
ACTOR_LEARNING_RATE = 3e-3
TARGET_NOISE = 0.2
POLICY_DELAY = 2
FORCE_PENALTY = 0.05  # keeps the actor's tanh from saturating
REWARD_OFFSET = 1.0  # rewards start near -1, and values near 0 are learnt sooner
HIDDEN = 64
CAMERA_FEATURES = 4

# Row i lists the robots as robot i's critic sees them: itself first.
SELF_FIRST = torch.tensor([[i, *(j for j in range(ROBOTS) if j != i)] for i in range(ROBOTS)])


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs)
    )


class Networks(nn.Module):
    """The robots are alike, so they share their weights. Tensors are [batch, robot, ...]."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 4, kernel_size=8, stride=8),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(4 * (CAMERA_SIDE // 8) ** 2, CAMERA_FEATURES),
            nn.Tanh(),
        )
        self.actor = mlp(SENSORS + CAMERA_FEATURES, FORCES)
        self.critics = nn.ModuleList(mlp(SENSORS + CAMERA_FEATURES + ROBOTS * (2 + FORCES), 1) for _ in range(2))

    def see(self, obs: Mapping[str, Tensor]) -> Tensor:
        ink = (255 - obs["camera"]).permute(0, 3, 1, 2).float().div_(255)
        return torch.cat([obs["sensors"], self.encoder(ink)[:, None].expand(-1, ROBOTS, -1)], -1)

    def act(self, seen: Tensor) -> Tensor:
        return self.actor(seen).tanh()

    def value(self, critic: int, seen: Tensor, action: Tensor) -> Tensor:
        # A robot's sensors give all positions. Its critic is also told everyone's velocity and action.
        motion = torch.cat([seen[..., :2], action], -1)[:, SELF_FIRST].flatten(2)
        return self.critics[critic](torch.cat([seen, motion], -1)).squeeze(-1)


class Matd3:
    def __init__(self) -> None:
        self.online = Networks()
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.updates = 0
        self._critic_weights = [*self.online.encoder.parameters(), *self.online.critics.parameters()]
        self._actor_weights = list(self.online.actor.parameters())
        self._critic_optimizer = torch.optim.Adam(self._critic_weights, CRITIC_LEARNING_RATE, fused=True)
        self._actor_optimizer = torch.optim.Adam(self._actor_weights, ACTOR_LEARNING_RATE, fused=True)

    @torch.no_grad()
    def act(self, obs: Observation, noise: float = 0) -> NDArray[np.float32]:
        action = self.online.act(self.online.see({name: torch.from_numpy(x)[None] for name, x in obs.items()}))[0]
        return (action + noise * torch.randn_like(action)).clamp(-1, 1).numpy()

    def learn(self, batch: Mapping[str, Any]) -> None:
        with torch.no_grad():
            next_seen = self.target.see(batch["next_obs"])
            smoothing = (TARGET_NOISE * torch.randn_like(batch["action"])).clamp(-0.5, 0.5)
            next_action = (self.target.act(next_seen) + smoothing).clamp(-1, 1)
            next_value = torch.minimum(*(self.target.value(i, next_seen, next_action) for i in range(2)))
            goal = batch["reward"] + REWARD_OFFSET + GAMMA * ~batch["terminated"] * next_value
        seen = self.online.see(batch["obs"])
        errors = [(self.online.value(i, seen, batch["action"]) - goal).square().mean() for i in range(2)]
        _descend(self._critic_optimizer, errors[0] + errors[1], self._critic_weights)

        self.updates += 1
        if self.updates % POLICY_DELAY == 0:
            seen = seen.detach()
            action = self.online.act(seen)
            loss = FORCE_PENALTY * action.square().mean() - self.online.value(0, seen, action).mean()
            _descend(self._actor_optimizer, loss, self._actor_weights)
            for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
                target.lerp_(online.detach(), TAU)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**parts, "updates": self.updates, "random": torch.get_rng_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.updates = state["updates"]
        torch.set_rng_state(state["random"])

    def _parts(self) -> dict[str, Any]:
        return {
            "online": self.online,
            "target": self.target,
            "critic_optimizer": self._critic_optimizer,
            "actor_optimizer": self._actor_optimizer,
        }


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor, weights: list[nn.Parameter]) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=weights)
    optimizer.step()
