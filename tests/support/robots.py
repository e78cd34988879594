"""A store as a robot with two cameras would fill it."""

import numpy as np

import replaydb
from support.scenes import channels_first


def camera(t, height=64, width=96):
    """A picture that is smooth, so that a video keeps it, and differs from the pictures before and after it."""
    y, x, channel = np.ogrid[:height, :width, :3]
    return (128 + 100 * np.sin((x + 2 * y) / 30 + channel + 0.9 * t)).astype(np.uint8)


def seen(t):
    wrist = channels_first(camera(-t, 33, 47)) / np.float32(255)
    return {"top": camera(t), "wrist": wrist, "state": np.array([t, -t], np.float32)}


def record_robot(path, lengths=(5, 3, 4)):
    """The first episode terminates. A step's reward is its number."""
    with replaydb.open(path, capacity=sum(lengths)) as store:
        for episode, length in enumerate(lengths):
            for t in range(len(store), last := len(store) + length):
                ends = {"terminated": t == last - 1 and not episode, "truncated": t == last - 1 and episode > 0}
                others = {"task": f"task {episode % 2}: zurück", "grid": np.full((2, 3), t, np.int32), "note": str(t)}
                store.add(obs=seen(t), action=[t / 2, 1.0], reward=t, next_obs=seen(t + 1), **ends, **others)
    return path
