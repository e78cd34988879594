"""Writes a dataset with whichever LeRobot is on the path, and pickles what its loader gives. Takes the folder."""

import inspect
import pathlib
import pickle
import sys

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from support.robots import camera

root = pathlib.Path(sys.argv[1])
shapes = {
    "observation.images.top": ("video", (64, 96, 3)),
    "observation.images.wrist": ("image", (20, 30, 3)),
    "observation.state": ("float32", (2,)),
    "action": ("float32", (2,)),
    "grid": ("int32", (2, 3)),
    "next.reward": ("float32", (1,)),
    "next.done": ("bool", (1,)),
}
features = {key: {"dtype": dtype, "shape": shape, "names": None} for key, (dtype, shape) in shapes.items()}
dataset, t = LeRobotDataset.create("tests/robot", 10, features, root), 0
for episode in range(12):
    for left in reversed(range(3 + episode % 3)):
        values = [
            camera(t),
            camera(-t, 20, 30),
            [t, -t],
            [t / 2, 1],
            np.full((2, 3), t),
            [t],
            [left < 2 and episode % 2],
        ]
        frame = {
            key: np.asarray(value, None if kind in ("video", "image") else kind)
            for (key, (kind, _)), value in zip(shapes.items(), values, strict=True)
        }
        task, t = f"zurück {episode % 2}", t + 1
        if "task" in inspect.signature(dataset.add_frame).parameters:
            dataset.add_frame(frame, task)
        else:
            dataset.add_frame({**frame, "task": task})
    dataset.save_episode()
getattr(dataset, "finalize", list)()

loaded = LeRobotDataset("tests/robot", root, video_backend="pyav")
root.with_suffix(".pkl").write_bytes(pickle.dumps([loaded[index] for index in range(len(loaded))]))
