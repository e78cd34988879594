"""A store beside LeRobot's own reader and its Lance reader, through the DataLoader that `lerobot-train` makes.

The dataset has two real cameras at 480x640, and LeRobot writes it with its own settings. The stores are its imports.
An item is what ACT takes: a frame of each camera, the state, and the next 100 actions. `tools/dev trainers` runs this
in LeRobot's environment.
"""

from __future__ import annotations

import itertools
import multiprocessing
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import measure
import numpy as np
import processes
from cameras.footage import CLIPS
from measure import Setup
from output import number, size, table

FPS, EPISODES, EPISODE_FRAMES = 30, 15, 200
BATCH, PREFETCH = 8, 4  # lerobot-train's defaults
WORKERS = (0, 2, 4)
TURNS, SECONDS = 3, 4
CAMERAS = {"observation.images.top": "box", "observation.images.wrist": "cup"}
NO_READER = "one item that is in RAM"  # This shows what the DataLoader itself allows.
STORES = {"replaydb, lossless": [], "replaydb, jpeg=90": ["--jpeg", "90"]}


def write_dataset(_: Setup, root: pathlib.Path) -> None:
    """Each episode shows the clips at another offset, so that no frame recurs."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    axes, random = ["height", "width", "channels"], np.random.default_rng(0)
    features = {key: {"dtype": "video", "shape": (480, 640, 3), "names": axes} for key in CAMERAS}
    features |= {key: {"dtype": "float32", "shape": (6,), "names": None} for key in ("observation.state", "action")}
    clips = {key: CLIPS[clip]() for key, clip in CAMERAS.items()}
    dataset = LeRobotDataset.create("bench/arm", FPS, features, root, image_writer_threads=2)
    for episode in range(EPISODES):
        for t in range(EPISODE_FRAMES):
            frame = {key: np.roll(clip[t], (3 * episode, 5 * episode), (0, 1)) for key, clip in clips.items()}
            frame |= {key: random.random(6, np.float32) for key in ("observation.state", "action")}
            dataset.add_frame({**frame, "task": "lift"})
        dataset.save_episode()
    dataset.finalize()


def trial(_: Setup, folder: pathlib.Path, name: str, workers: int) -> tuple[float, int]:
    """Returns the samples a second, and the memory that the reader and its workers take once they run."""
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    import replaydb.lerobot

    root = replaydb.lerobot.dataset_root(replaydb.open(folder, mode="r")) if name in STORES else folder
    deltas = {"action": [step / FPS for step in range(100)]}
    dataset = LeRobotDataset("bench/arm", root, delta_timestamps=deltas, return_uint8=True, video_backend="torchcodec")
    if name == NO_READER:
        item = dataset[0]
        dataset = [item | {key: item[key].contiguous() for key in CAMERAS}] * len(dataset)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**6)
    options = {"num_workers": workers, "prefetch_factor": PREFETCH, "multiprocessing_context": "spawn"}
    batches = iter(torch.utils.data.DataLoader(dataset, BATCH, sampler=sampler, **(options if workers else {})))
    for _batch in itertools.islice(batches, 4 * max(workers, 1) * PREFETCH):
        pass
    count, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS:
        count += len(next(batches)["action"])
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    return count / seconds, sum(map(measure.proportional_bytes, pids))


def main() -> None:
    with tempfile.TemporaryDirectory(dir="build") as scratch:
        top, programs = pathlib.Path(scratch).resolve(), pathlib.Path(sys.executable).parent
        os.environ.update(HF_HOME=str(top / "cache"), HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", SVT_LOG="1")
        setup = Setup(top, top)
        folders = {name: top / str(index) for index, name in enumerate(["LeRobot, AV1", "LeRobot, Lance", *STORES])}
        own, lance, *_ = folders.values()
        processes.isolated(write_dataset, setup, own)
        commands = [[programs / "lerobot-lance-convert", "--root", own, "--out", lance]]
        commands += [[programs / "replaydb-convert", "import", own, folders[name], *STORES[name]] for name in STORES]
        for command in commands:
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        folders[NO_READER] = own
        cases = list(itertools.product(folders, WORKERS))
        turns = [
            [processes.isolated(trial, setup, folders[name], name, workers) for name, workers in cases]
            for _ in range(TURNS)
        ]
        found = dict(zip(cases, np.median(turns, axis=0), strict=True))
        best_peer = max(rate for (name, _), (rate, _) in found.items() if name.startswith("LeRobot"))
        rows = [
            [
                name,
                str(workers),
                number(rate),
                f"{rate / best_peer:.2f}x",
                "" if name == NO_READER else size(measure.disk_bytes(folders[name])),
                size(memory),
            ]
            for (name, workers), (rate, memory) in found.items()
        ]
    print(f"{measure.machine()}\n{EPISODES * EPISODE_FRAMES:,} frames, in the kernel's page cache\n")
    print(table(["reader", "workers", "samples a second", "over the best peer", "disk", "memory (PSS)"], rows))


if __name__ == "__main__":
    main()
