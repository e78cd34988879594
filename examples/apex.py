"""Ape-X on CartPole: several actors fill a sharded, prioritized store, and one learner trains from it.

Start a Ray cluster, then run `python examples/apex.py`. Run again, it resumes from its last checkpoint.
"""

from __future__ import annotations

import argparse
import copy
import io
from typing import Any

import gymnasium
import numpy as np
import ray
import torch

import replaydb.ray

GAMMA, N_STEP, BATCH_SIZE, WARM_UP = 0.99, 3, 128, 1000
ROLLOUT_STEPS, TARGET_EVERY, CHECKPOINT_EVERY = 200, 100, 1000

Weights = list[np.ndarray[Any, Any]]


def q_values(weights: Weights, obs: Any) -> Any:
    """The learner's network in NumPy, so that actors need no torch."""
    for layer in range(0, len(weights) - 2, 2):
        obs = np.maximum(obs @ weights[layer].T + weights[layer + 1], 0)
    return obs @ weights[-2].T + weights[-1]


@ray.remote(num_cpus=1, scheduling_strategy="SPREAD")
class Actor:
    def __init__(self, store: replaydb.ray.ShardedStore, seed: int, epsilon: float) -> None:
        self.store = store
        self.epsilon = epsilon
        self.rng = np.random.default_rng(seed)
        self.env = gymnasium.make("CartPole-v1")
        self.obs, _ = self.env.reset(seed=seed)
        self.score = 0.0

    def play(self, weights: Weights) -> list[float]:
        """Adds a rollout to the shard on this node, and returns the scores of the episodes that ended."""
        scores = []
        for _ in range(ROLLOUT_STEPS):
            values = q_values(weights, self.obs)
            action = int(self.rng.integers(2) if self.rng.random() < self.epsilon else values.argmax())
            next_obs, reward, terminated, truncated, _ = self.env.step(action)
            error = float(reward) + GAMMA * (not terminated) * q_values(weights, next_obs).max() - values[action]
            step = {"obs": self.obs, "action": action, "reward": reward, "next_obs": next_obs}
            self.store.add(step, terminated=terminated, truncated=truncated, priority=abs(error))
            self.obs, self.score = next_obs, self.score + float(reward)
            if terminated or truncated:
                scores.append(self.score)
                self.obs, self.score = self.env.reset()[0], 0.0
        return scores

    def stop(self) -> None:
        self.store.close()


class Learner:
    def __init__(self) -> None:
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        self.online = torch.nn.Sequential(linear(4, 128), relu(), linear(128, 128), relu(), linear(128, 2))
        self.target = copy.deepcopy(self.online)
        self.optimizer = torch.optim.Adam(self.online.parameters(), 1e-3)
        self.updates = 0

    def weights(self) -> Weights:
        return [parameter.detach().numpy().copy() for parameter in self.online.parameters()]

    def update(self, batch: replaydb.Batch) -> torch.Tensor:
        """One step of double Q-learning on n-step returns. Returns the new priorities."""
        with torch.no_grad():
            best = self.online(batch["next_obs"]).argmax(1, keepdim=True)
            future = self.target(batch["next_obs"]).gather(1, best)[:, 0] * (batch["terminated"] == 0)
            target = batch["reward"] + batch.discount * future
        value = self.online(batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
        losses = torch.nn.functional.smooth_l1_loss(value, target, reduction="none")
        self.optimizer.zero_grad()
        (batch.weights / batch.weights.max() * losses).mean().backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % TARGET_EVERY == 0:
            self.target.load_state_dict(self.online.state_dict())
        return (value - target).detach().abs()

    def save(self) -> bytes:
        parts = [part.state_dict() for part in (self.online, self.target, self.optimizer)]
        torch.save([self.updates, *parts], buffer := io.BytesIO())
        return buffer.getvalue()

    def load(self, state: bytes) -> None:
        self.updates, *parts = torch.load(io.BytesIO(state))
        for part, saved in zip((self.online, self.target, self.optimizer), parts, strict=True):
            part.load_state_dict(saved)


def train(store: replaydb.ray.ShardedStore, actor_count: int, updates: int) -> None:
    learner = Learner()
    if store.checkpoints():
        learner.load(store.restore().state)
        print(f"resumed at update {learner.updates} with {len(store):,} steps")
    epsilons = 0.4 ** np.linspace(1, 4, actor_count)
    actors = [Actor.remote(store, learner.updates + index, epsilon) for index, epsilon in enumerate(epsilons)]
    rollouts = {actor.play.remote(learner.weights()): actor for actor in actors}
    scores: list[float] = []

    def restart_finished_rollouts(timeout: float | None) -> None:
        for rollout in ray.wait(list(rollouts), timeout=timeout)[0]:
            scores.extend(ray.get(rollout))
            actor = rollouts.pop(rollout)
            rollouts[actor.play.remote(learner.weights())] = actor

    while len(store) < WARM_UP:
        restart_finished_rollouts(timeout=None)
    last = learner.updates + updates
    with store.batches(BATCH_SIZE, n_step=N_STEP, gamma=GAMMA, device="cpu") as batches:
        while learner.updates < last:
            batch = next(batches)
            store.update_priorities(batch.ids, learner.update(batch), wait=False)
            if learner.updates % 5 == 0:
                restart_finished_rollouts(timeout=0)
            if learner.updates % CHECKPOINT_EVERY == 0 or learner.updates == last:
                saved = store.checkpoint(state=learner.save())
                print(f"update {learner.updates}: {saved.steps:,} steps, score {np.mean(scores[-20:] or [0]):.0f}")
    for actor in actors:
        ray.get(actor.stop.remote())
        ray.kill(actor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", default="runs/apex", help="the store's directory on each node")
    parser.add_argument("--actors", type=int, default=2, help="each takes one of the cluster's CPUs")
    parser.add_argument("--updates", type=int, default=5000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    ray.init(address="auto")
    with replaydb.ray.open(arguments.path, capacity=1_000_000, priority_alpha=0.6) as store:
        train(store, arguments.actors, arguments.updates)


if __name__ == "__main__":
    main()
