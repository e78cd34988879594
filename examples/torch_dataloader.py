"""Clones a linear controller from the steps in runs/demonstrations, read by two DataLoader workers."""

import numpy as np
import torch
from torch.utils.data import DataLoader

import replaydb.torch


def main() -> None:
    with replaydb.open("runs/demonstrations", capacity=100_000, seed=0) as store:
        obs = np.random.default_rng(0).standard_normal((1000, 3), np.float32)
        store.extend(obs=obs, action=obs @ np.array([1, -2, 3], np.float32))

        gains = torch.zeros(3, requires_grad=True)
        for batch in DataLoader(replaydb.torch.Dataset(store, 64, batches=50), batch_size=None, num_workers=2):
            loss = (batch["obs"] @ gains - batch["action"]).square().mean()
            gains.data -= 0.1 * torch.autograd.grad(loss, gains)[0]
        print("gains:", [round(gain, 2) for gain in gains.tolist()])


if __name__ == "__main__":  # workers that are spawned import this file
    main()
