"""Times a training step on a GPU, fed from a store in each way, beside data that is already on the GPU."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch
from measure import machine
from output import duration, table

import replaydb

# The shape of an observation, the steps in the store, and the size of a batch.
WORKLOADS = {
    "17 floats": ((17,), 100_000, 256),
    "4x84x84": ((4, 84, 84), 4000, 256),
    "3x480x640": ((3, 480, 640), 300, 32),
}
ROUNDS = 5
STEPS = 100

Feed = Callable[[], torch.Tensor]


def observations(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Random values, so that no codec flatters the store."""
    random = np.random.default_rng(0)
    if len(shape) == 1:
        return random.standard_normal((count, *shape), np.float32)
    return random.integers(0, 256, (count, *shape), np.uint8)


def trainer(shape: tuple[int, ...]) -> Callable[[torch.Tensor], None]:
    nn = torch.nn
    if len(shape) == 1:
        layers = [nn.Linear(shape[0], 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    else:
        layers = [nn.Conv2d(shape[0], 64, 5, 2), nn.ReLU()]
        layers += [layer for _ in range(3) for layer in (nn.Conv2d(64, 64, 3), nn.ReLU())]
    model = nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters())

    def train(obs: torch.Tensor) -> None:
        optimizer.zero_grad()
        model(obs.float()).mean().backward()
        optimizer.step()

    return train


def seconds_per_step(feed: Feed, train: Callable[[torch.Tensor], None]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(STEPS):
        train(feed())
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / STEPS


def measure(shape: tuple[int, ...], count: int, n: int) -> dict[str, float]:
    obs = observations(shape, count)
    resident = torch.from_numpy(obs).cuda()
    random = np.random.default_rng(0)
    train = trainer(shape)
    with tempfile.TemporaryDirectory() as folder, replaydb.open(folder, capacity=count, memory="1GiB") as store:
        store.extend(obs=obs)
        store.flush()
        on_host, on_gpu = store.batches(n), store.batches(n, device="cuda")
        feeds: dict[str, Feed] = {
            "on the GPU": lambda: resident[torch.randint(count, (n,), device="cuda")],
            "NumPy in RAM": lambda: torch.from_numpy(obs[random.integers(count, size=n)]).cuda(),
            "`sample`": lambda: store.sample(n).torch("cuda")["obs"],
            "`batches`": lambda: next(on_host).torch("cuda")["obs"],
            "`batches(device=)`": lambda: next(on_gpu)["obs"],
        }
        rounds = [{name: seconds_per_step(feed, train) for name, feed in feeds.items()} for _ in range(1 + ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in feeds}


def main() -> None:
    results = {f"{n} of {name}": measure(shape, count, n) for name, (shape, count, n) in WORKLOADS.items()}
    rows = [
        [name, *(f"{duration(seconds)} ({seconds / times['on the GPU']:.2f}x)" for seconds in times.values())]
        for name, times in results.items()
    ]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {machine()}\n")
    print(table(["batch", *next(iter(results.values()))], rows))


if __name__ == "__main__":
    main()
