"""Steps as DreamerV3's driver gives them."""

import numpy as np

from support.scenes import scene


def step(t, worker=0):
    """Episodes of 7 steps, of which every third is abandoned without `is_last`."""
    return {
        "key": np.int32(1000 * worker + t),
        "image": scene(1000 * worker + t, 32, 32),
        "reward": np.float32(t),
        "is_first": np.bool_(t % 7 == 0),
        "is_last": np.bool_(t % 7 == 6 and t % 21 != 20),
        "is_terminal": np.bool_(t % 21 == 6),
        "a.dot": 0.1,
        "dyn/deter": np.full(600, t, np.float32),
        "dyn/stoch": np.eye(4, dtype=np.float32) * t,
        "log/score": np.float32(1),
    }


def feed(replay, times, workers=1):
    for t in times:
        for worker in range(workers):
            replay.add(step(t, worker), worker)
    return replay


def starts(replay, count=1500, mode="report"):
    return replay.sample(count, mode)["key"][:, 0].tolist()
