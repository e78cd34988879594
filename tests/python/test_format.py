"""Stores of released formats must keep opening. Run as a script, this writes a fixture of the current format."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import replaydb

FIXTURES = Path(__file__).parents[1] / "fixtures"
BACKGROUND = (np.arange(256) ** 2 // 7 % 251).astype(np.uint8)


def frame(t):
    pixels = np.zeros(32 * 32, np.uint8)
    pixels[:256] = BACKGROUND
    pixels[300 + t % 700] = 1 + t % 200
    return pixels.reshape(32, 32)


def step(t):
    return {
        "t": t,
        "obs": np.stack([frame(t + i) for i in range(4)]),
        "next_obs": np.stack([frame(t + i) for i in range(1, 5)]),
        "last": np.stack([frame(t + i) for i in range(2)], axis=-1),
        "tiled": np.full(140_000, t % 7, np.uint8),
        "reward": t / 4,
        "done": t % 10 == 9,
        "extra": {"words": np.arange(t % 4, dtype=np.int16), "goal": [t, -t] if t % 3 else None},
    }


def write(path):
    fields = {
        "extra.words": replaydb.Field((None,), "int16"),
        "extra.goal": replaydb.Field((2,), "float32", optional=True, store_as="float16"),
    }
    with replaydb.open(path, capacity=30, fields=fields, priority_alpha=0.5, priority_eps=0, mode="x") as store:
        for t in range(45):
            store.add(step(t), priority=t + 1)
            if t == 14:
                store.checkpoint("early", state=b"weights")
        store.update_priorities(store[:1].ids, [100])
    replaydb.compact(path)


def assert_holds(store, times):
    assert store[:]["t"].tolist() == list(times)
    for position, t in enumerate(times):
        got, wanted = store[position], step(t)
        for name in ("obs", "next_obs", "last", "tiled", "reward", "done"):
            assert np.array_equal(got[name], wanted[name]), name
        assert got["extra"]["words"].tolist() == wanted["extra"]["words"].tolist()
        assert got["extra"]["goal"].tolist() == (wanted["extra"]["goal"] or [0, 0])


@pytest.mark.parametrize("name", ["format-1", "format-1-patches"])
def test_a_released_store_opens_whole_and_goes_on(name, tmp_path):
    path = shutil.copytree(FIXTURES / name, tmp_path / "store")
    assert replaydb.verify(path, full=True)["problems"] == []
    with replaydb.open(path, priority_alpha=0.5) as store:
        assert_holds(store, range(15, 45))
        assert store.priorities(store[:].ids) == pytest.approx([100, *range(17, 46)], rel=1e-5)
        store.add(step(45))
        assert [len(episode) for episode in store.episodes()] == [4, 10, 10, 6]
        assert store.restore("early").state == b"weights"
        assert_holds(store, range(15))


if __name__ == "__main__":
    write(sys.argv[1])
