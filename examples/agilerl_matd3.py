"""MATD3 for three robots with cameras, in AgileRL's own loop. Kill it at any time, and run it again to resume."""

import argparse
import io
from typing import Any

import numpy as np
from agilerl.algorithms import MATD3
from agilerl.training.train_multi_agent_off_policy import train_multi_agent_off_policy
from agilerl.vector.pz_async_vec_env import AsyncPettingZooVecEnv
from gymnasium import spaces
from mpe2.simple_spread import simple_spread
from pettingzoo.utils import BaseParallelWrapper

import replaydb.agilerl

ENVS = 2
SIDE = 48  # pixels
REACH = 2.0  # of a camera, to each side


class Cameras(BaseParallelWrapper):
    """Gives each robot of simple_spread a camera in place of its sensors: the scene from above, centred on it."""

    def __init__(self) -> None:
        super().__init__(simple_spread.parallel_env(continuous_actions=True))

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        _, infos = self.env.reset(seed, options)
        return self._pictures(), infos

    def step(self, actions: Any) -> tuple[Any, ...]:
        _, *outcome = self.env.step(actions)
        return self._pictures(), *outcome

    def _pictures(self) -> dict[str, Any]:
        world, pictures = self.unwrapped.world, {}
        x, y = np.meshgrid(*[np.linspace(-REACH, REACH, SIDE)] * 2)
        for robot in world.agents:
            pixels = np.full((SIDE, SIDE, 3), 255, np.uint8)
            for thing in [*world.landmarks, *world.agents]:
                right, up = thing.state.p_pos - robot.state.p_pos
                pixels[np.hypot(x - right, y - up) < max(thing.size, 0.1)] = 200 * thing.color
            pictures[robot.name] = pixels.transpose(2, 0, 1)
        return pictures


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
    vect_noise_dim=ENVS,
    batch_size=32,
    learn_step=10,
    lr_critic=1e-3,
)

# In place of AgileRL's ReplayBuffer(max_size). A run that was killed before its first checkpoint keeps its steps too.
memory = replaydb.agilerl.ReplayBuffer(args.path, max_size=1_000_000, resume=True)
if memory.store.checkpoints():
    agent.load_checkpoint(io.BytesIO(memory.store.restore().state))
print(f"starting at step {agent.steps} with {len(memory)} transitions", flush=True)

while agent.steps < args.steps:
    envs, until = AsyncPettingZooVecEnv([Cameras] * ENVS, context="fork"), agent.steps + args.interval
    (agent,), returns = train_multi_agent_off_policy(
        envs, "spread", "MATD3", [agent], memory, max_steps=until, evo_steps=args.interval, verbose=False
    )
    agent.save_checkpoint(state := io.BytesIO())
    memory.store.checkpoint(state=state.getvalue())  # the networks and the transitions, all or nothing
    print(f"checkpoint at step {agent.steps}, with a return of {returns[0]:.1f}", flush=True)
