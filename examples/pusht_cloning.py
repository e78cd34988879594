"""Behaviour cloning with action chunks on PushT, from episodes that a scripted pusher records.

It needs `pip install gym-pusht "pymunk<7" torch`. Run it again to train on the same recordings.
"""

from __future__ import annotations

import argparse
from typing import Any

import gym_pusht  # noqa: F401
import gymnasium
import numpy as np
import torch

import replaydb

OFFSETS = {"state": [-1, 0], "action": range(16)}  # two observations in, sixteen actions out


def record(store: replaydb.Store, episodes: int) -> None:
    """The pusher gets behind the block and leans on it. An episode is labelled once its outcome is known."""
    env = gymnasium.make("gym_pusht/PushT-v0", obs_type="state", max_episode_steps=80)
    store.add_field("progressed", replaydb.Field(dtype=bool))
    for seed in range(episodes):
        state, _ = env.reset(seed=seed)
        ids, distances, done = [], [], False
        while not done:
            pusher, block = state[:2], state[2:4]
            distances.append(np.linalg.norm(block - 256))
            behind = block + 60 * (block - 256) / (distances[-1] + 1)
            target = block if np.linalg.norm(pusher - behind) < 45 else behind
            action = np.clip(pusher + np.clip(target - pusher, -20, 20), 0, 512).astype(np.float32)
            next_state, reward, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
            ids.append(store.add(state=np.float32(state), action=action, reward=reward, done=done, task="push the T"))
            state = next_state
        store.update(ids, progressed=distances[-1] < distances[0])


def loss_of(policy: torch.nn.Module, batch: replaydb.Batch, stats: dict[str, Any]) -> torch.Tensor:
    state, action = (
        torch.from_numpy(np.float32((batch[name] - stats[name]["mean"]) / stats[name]["std"])) for name in OFFSETS
    )
    errors: torch.Tensor = (policy(state.flatten(1)).view_as(action) - action).square().mean(-1)
    return errors[~torch.from_numpy(batch.padded["action"])].mean()  # none past the episode's end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with replaydb.open("runs/pusht", capacity=1_000_000, seed=0) as store:
        if not len(store):
            record(store, arguments.episodes)
        episodes = list(store.view(where=[("progressed", "==", True)]).episodes())
        held_out = store.view(episodes=episodes[::5])
        train = store.view(episodes=[episode for index, episode in enumerate(episodes) if index % 5])
        stats = train.field_stats(OFFSETS)
        print(f"{len(train)} steps to train on, {len(held_out)} held out, of {len(store)}")

        policy = torch.nn.Sequential(torch.nn.Linear(2 * 5, 256), torch.nn.ReLU(), torch.nn.Linear(256, 16 * 2))
        optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
        for epoch in range(arguments.epochs):
            for batch in train.epoch(64, offsets=OFFSETS, fields=OFFSETS):
                optimizer.zero_grad()
                torch.autograd.backward(loss_of(policy, batch, stats))
                optimizer.step()
            with torch.no_grad():
                losses = [loss_of(policy, batch, stats) for batch in held_out.epoch(4096, offsets=OFFSETS)]
            print(f"epoch {epoch + 1}: held-out loss {np.mean(losses):.4f}")


if __name__ == "__main__":
    main()
