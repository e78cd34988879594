"""Behaviour cloning with action chunks on PushT, from episodes that a scripted pusher records.

It needs `pip install gym-pusht "pymunk<7" torch`. Two ranks share each epoch. Kill it at any time: the same command
goes on in the middle of the epoch, and ends with the weights of an unbroken run.
"""

from __future__ import annotations

import argparse
import os
import pathlib
import tempfile
from typing import Any

import gym_pusht  # noqa: F401
import gymnasium
import numpy as np
import torch
from torch import distributed

import replaydb

STORE, SAVE = pathlib.Path("runs/pusht"), pathlib.Path("runs/pusht.pt")
SAVE_EVERY = 10  # batches
OFFSETS = {"state": [-1, 0], "action": range(16)}  # two observations in, sixteen actions out


def record(store: replaydb.Store, episodes: int) -> None:
    """The pusher gets behind the block and leans on it. An episode is labelled once its outcome is known."""
    env = gymnasium.make("gym_pusht/PushT-v0", obs_type="state", max_episode_steps=80)
    store.add_field("progressed", replaydb.Field(dtype=bool))
    store.drop_episodes(episode for episode in store.episodes() if not episode.complete)  # which a kill has cut short
    for seed in range(sum(1 for _ in store.episodes()), episodes):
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


def train(rank: int, arguments: argparse.Namespace, rendezvous: str) -> None:
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=arguments.ranks)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    say = print if rank == 0 else lambda *_, **__: None
    store = replaydb.open(STORE, mode="r")
    episodes = list(store.episodes(where=[("progressed", "==", True)]))
    held_out = store.view(episodes=episodes[::5])
    steps = store.view(episodes=[episode for index, episode in enumerate(episodes) if index % 5])
    stats = steps.field_stats(OFFSETS)
    say(f"{len(steps)} steps to train on, {len(held_out)} held out, of {len(store)}")

    policy = torch.nn.Sequential(torch.nn.Linear(2 * 5, 256), torch.nn.ReLU(), torch.nn.Linear(256, 16 * 2))
    optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
    first_epoch = done = 0  # `done` counts the epoch's batches.
    if SAVE.exists():
        first_epoch, done, weights, moments = torch.load(SAVE)
        policy.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        say(f"resumed in epoch {first_epoch + 1}, after batch {done}")
    parallel = torch.nn.parallel.DistributedDataParallel(policy)

    def save(epoch: int, done: int) -> None:
        if rank == 0:
            torch.save((epoch, done, policy.state_dict(), optimizer.state_dict()), SAVE.with_suffix(".new"))
            SAVE.with_suffix(".new").replace(SAVE)

    share = {"rank": rank, "world_size": arguments.ranks}
    for epoch in range(first_epoch, arguments.epochs):
        for batch in steps.epoch(32, seed=epoch, start=done, **share, offsets=OFFSETS, fields=OFFSETS):
            optimizer.zero_grad()
            torch.autograd.backward(loss_of(parallel, batch, stats))
            optimizer.step()
            if (done := done + 1) % SAVE_EVERY == 0:
                save(epoch, done)
        done = 0
        with torch.no_grad():
            batches = held_out.epoch(4096, shuffle=False, offsets=OFFSETS)
            loss = np.mean([loss_of(policy, batch, stats) for batch in batches])
        say(f"epoch {epoch + 1}: held-out loss {loss:.4f}", flush=True)
    save(max(first_epoch, arguments.epochs), done)
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--ranks", type=int, default=2)
    arguments = parser.parse_args()
    with replaydb.open(STORE, capacity="unlimited") as store:
        record(store, arguments.episodes)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # All ranks are on this machine.
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (arguments, f"file://{folder}/rendezvous"), arguments.ranks)


if __name__ == "__main__":
    main()
