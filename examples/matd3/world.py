"""mpe2's simple_spread as three robots under a camera: they must cover three landmarks without colliding."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pygame
from mpe2.simple_spread import simple_spread
from numpy.typing import NDArray

ROBOTS = 3
SENSORS = 18
FORCES = 2
CAMERA_SIDE = 48
EPISODE_STEPS = 25

Observation = dict[str, NDArray[Any]]
Policy = Callable[[Observation], NDArray[np.float32]]


class World:
    def __init__(self) -> None:
        self._env = simple_spread.parallel_env(N=ROBOTS, max_cycles=EPISODE_STEPS, continuous_actions=True)
        self._robots = self._env.possible_agents

    def play(self, policy: Policy, seed: int) -> Iterator[dict[str, Any]]:
        """The steps of one episode. Vectors have a row per robot."""
        obs = self._observe(self._env.reset(seed=seed)[0])
        while self._env.agents:
            action = policy(obs)
            thrusters = {robot: _thrusters(force) for robot, force in zip(self._robots, action, strict=True)}
            sensors, reward, terminated, truncated, _ = self._env.step(thrusters)
            next_obs = self._observe(sensors)
            yield {
                "obs": obs,
                "action": action,
                "reward": self._rows(reward).astype(np.float32),
                "next_obs": next_obs,
                "terminated": self._rows(terminated),
                "truncated": self._rows(truncated),
            }
            obs = next_obs

    def evaluate(self, policy: Policy, episodes: int) -> list[float]:
        """A robot's mean return in each of a fixed set of episodes, none of which training sees."""
        return [sum(float(step["reward"].mean()) for step in self.play(policy, seed)) for seed in range(episodes)]

    def _rows(self, by_robot: dict[str, Any]) -> NDArray[Any]:
        return np.array([by_robot[robot] for robot in self._robots])

    def _observe(self, sensors: dict[str, Any]) -> Observation:
        # Scaling the scene before it leaves pygame is many times faster than scaling what render() returns.
        scene = self._env.unwrapped
        scene.draw()
        pixels = pygame.image.tobytes(pygame.transform.scale(scene.screen, (CAMERA_SIDE, CAMERA_SIDE)), "RGB")
        camera = np.frombuffer(bytearray(pixels), np.uint8).reshape(CAMERA_SIDE, CAMERA_SIDE, 3)
        return {"camera": camera, "sensors": self._rows(sensors)}


def random_policy(rng: np.random.Generator) -> Policy:
    """Uniform over the env's action space, in which a force is the difference of two thrusters."""
    return lambda _: np.subtract(*rng.random((2, ROBOTS, FORCES), np.float32))


def _thrusters(force: NDArray[np.float32]) -> NDArray[np.float32]:
    x, y = force
    return np.maximum(np.array([0, -x, x, -y, y], np.float32), 0)
