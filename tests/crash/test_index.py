"""Whatever happens to the shared index, a store reads right whose table of segments does not fit the budget."""

import os
import random

import numpy as np
import pytest
from crash.mounts import hide_mounts, mount

import replaydb

STEPS = 16_000  # in about 1,000 segments, of which the budget keeps a quarter in RAM
NOISE = np.random.default_rng(0).integers(0, 256, (1000, 4000), np.uint8)
COUNTERS_BYTES = 65_536


def add(path, first, end):
    with replaydb.open(path, capacity=STEPS, memory="1MiB") as store:
        for keys in np.array_split(np.arange(first, end), 20):
            store.extend(
                key=keys,
                obs=NOISE[keys % 1000],
                next_obs=NOISE[(keys + 1) % 1000],
                reward=keys**0,
                done=keys % 90 == 89,
            )


def check(path, first):
    with replaydb.open(path, mode="r", memory="1MiB") as store:
        stored = store[:]
        assert stored["key"].tolist() == list(range(first, first + STEPS))
        assert (store.get(stored.ids[::50])["key"] == stored["key"][::50]).all()
        batch = store.sample(500, n_step=20, gamma=1)
        assert (
            batch["reward"] == np.minimum(20, np.minimum(90 - batch["key"] % 90, first + STEPS - batch["key"]))
        ).all()
        assert (batch["obs"] == NOISE[batch["key"] % 1000]).all()
        assert (batch["next_obs"] == NOISE[(batch["key"] + batch["reward"].astype(int)) % 1000]).all()
        assert store.stats()["episodes"] == len(np.unique(stored["key"] // 90))


def garble(index):
    data, rng = bytearray(index.read_bytes()), random.Random(0)
    for _ in range(200):
        data[rng.randrange(COUNTERS_BYTES, len(data) - 2000)] ^= 1
    index.write_bytes(data)


@pytest.mark.parametrize("writable", [True, False], ids=["writable", "read-only"])
@pytest.mark.parametrize(
    "fate", ["sound", "missing", "stale", "of the file before a compaction", "garbled", "cut short"]
)
def test_a_store_reads_right_with_an_index_that_is(path, fate, writable):
    index = path / "replaydb.index"
    add(path, 0, STEPS)
    stale = index.read_bytes()
    add(path, STEPS, STEPS + 5000)
    sound = index.read_bytes()
    assert len(sound) > 2 * COUNTERS_BYTES
    if fate == "missing":
        index.unlink()
    elif fate == "stale":
        index.write_bytes(stale)
    elif fate == "of the file before a compaction":
        replaydb.compact(path)
        index.write_bytes(sound)
    elif fate == "garbled":
        garble(index)
    elif fate == "cut short":
        os.truncate(index, len(sound) // 2)
    if not writable:
        hide_mounts()
        mount("--bind", "-o", "ro", path, path)
    check(path, 5000)
    if writable:
        add(path, STEPS + 5000, STEPS + 6000)
        check(path, 6000)
        assert 2 * COUNTERS_BYTES < index.stat().st_size < 3 * len(sound)
