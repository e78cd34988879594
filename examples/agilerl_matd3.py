"""MATD3 for three robots with cameras, in AgileRL's own loop. Kill it at any time, and run it again to resume."""

import argparse
import io
from typing import Any

import numpy as np
import pygame
from agilerl.algorithms import MATD3
from agilerl.training.train_multi_agent_off_policy import train_multi_agent_off_policy
from gymnasium import spaces
from mpe2 import simple_spread_v3
from pettingzoo.utils import BaseParallelWrapper

import replaydb.agilerl

SIDE = 48


class Cameras(BaseParallelWrapper):
    """Gives each robot of simple_spread the picture of an overhead camera, beside its sensors."""

    def __init__(self) -> None:
        super().__init__(simple_spread_v3.parallel_env(continuous_actions=True))

    def observation_space(self, agent: str) -> spaces.Dict:
        camera = spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8)
        return spaces.Dict({"camera": camera, "sensors": self.env.observation_space(agent)})

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        sensors, infos = self.env.reset(seed, options)
        return self._observe(sensors), infos

    def step(self, actions: Any) -> tuple[Any, ...]:
        sensors, *outcome = self.env.step(actions)
        return self._observe(sensors), *outcome

    def _observe(self, sensors: dict[str, Any]) -> dict[str, Any]:
        self.unwrapped.draw()
        camera = pygame.surfarray.array3d(pygame.transform.scale(self.unwrapped.screen, (SIDE, SIDE))).T
        return {robot: {"camera": camera, "sensors": values} for robot, values in sensors.items()}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--path", default="runs/agilerl")
parser.add_argument("--steps", type=int, default=20_000)
parser.add_argument("--interval", type=int, default=1000, help="steps between checkpoints")
args = parser.parse_args()

env = Cameras()
robots = env.possible_agents
agent = MATD3(
    [env.observation_space(robot) for robot in robots],
    [env.action_space(robot) for robot in robots],
    agent_ids=robots,
    batch_size=32,
    learn_step=10,
    lr_critic=1e-3,
)

memory = replaydb.agilerl.ReplayBuffer(args.path, max_size=1_000_000)  # in place of AgileRL's ReplayBuffer(max_size)
if memory.store.checkpoints():
    agent.load_checkpoint(io.BytesIO(memory.store.restore().state))
print(f"starting at step {agent.steps} with {len(memory)} transitions", flush=True)

while agent.steps < args.steps:
    until = agent.steps + args.interval
    (agent,), returns = train_multi_agent_off_policy(
        Cameras(), "spread", "MATD3", [agent], memory, max_steps=until, evo_steps=args.interval, verbose=False
    )
    agent.save_checkpoint(state := io.BytesIO())
    memory.store.checkpoint(state=state.getvalue())  # the networks and the transitions, all or nothing
    print(f"checkpoint at step {agent.steps}, with a return of {returns[0]:.1f}", flush=True)
