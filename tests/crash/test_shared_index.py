"""A store whose segment table exceeds the memory budget reads correctly, whatever happens to its shared index file."""

import os
import random
import signal
import threading

import numpy as np
import pytest
from crash import shim
from crash.mounts import hide_mounts, mount
from crash.processes import Child

import replaydb

NOISE = np.random.default_rng(0).integers(0, 256, (1000, 4000), np.uint8)
COUNTERS_BYTES = 65_536
PAGES_BYTES = 65_536  # about 300 segments, which is more than the budget keeps in RAM


def add(store, count):
    keys = np.arange(len(store), len(store) + count)
    obs, next_obs = NOISE[keys % 1000], NOISE[(keys + 1) % 1000]
    store.extend(key=keys, obs=obs, next_obs=next_obs, reward=np.ones(count), done=keys % 90 == 89)
    store.flush()


def grow_index(path, size):
    """Adds steps until the index has `size` bytes. Where a table block ends depends on the timing of commits."""
    with replaydb.open(path, capacity=10**6, memory="1MiB") as store:
        while (path / "replaydb.index").stat().st_size < size:
            assert len(store) < 200_000
            add(store, 500)
        return len(store), (path / "replaydb.index").read_bytes()


def check(path, steps):
    with replaydb.open(path, mode="r", memory="1MiB") as store:
        stored = store[::50]
        assert len(store) == steps and stored["key"].tolist() == list(range(0, steps, 50))
        assert (store.get(stored.ids)["key"] == stored["key"]).all()
        batch = store.sample(500, n_step=20, gamma=1)
        keys, hops = batch["key"], batch["reward"].astype(int)
        assert (hops == np.minimum(20, np.minimum(90 - keys % 90, steps - keys))).all()
        assert (batch["obs"] == NOISE[keys % 1000]).all() and (batch["next_obs"] == NOISE[(keys + hops) % 1000]).all()
        assert store.stats()["episodes"] == -(-steps // 90)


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
    _, stale = grow_index(path, COUNTERS_BYTES + 1)
    steps, sound = grow_index(path, len(stale) + PAGES_BYTES)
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
        os.truncate(index, (COUNTERS_BYTES + len(sound)) // 2)
    if not writable:
        hide_mounts()
        mount("--bind", "-o", "ro", path, path)
    check(path, steps)
    if writable:
        with replaydb.open(path, memory="1MiB") as store:
            add(store, 500)
        check(path, steps + 500)
        assert index.stat().st_size > COUNTERS_BYTES + PAGES_BYTES


def test_a_limiter_stays_whole_when_the_index_is_replaced(path):
    limiter = replaydb.Limiter(1, min_size=1, tolerance=10, timeout=0.01)
    with replaydb.open(path, capacity=1000, limiter=limiter) as actor:
        actor.add(key=0)
        actor.flush()
        (path / "replaydb.index").unlink()
        with replaydb.open(path, limiter=limiter) as learner:
            for _ in range(50):
                actor.add(key=0)
                learner.sample(1)
            with pytest.raises(replaydb.TimeoutError):
                actor.extend(key=[0] * 20)
                actor.add(key=0)


@pytest.mark.parametrize("meanwhile", ["another thread forks", "a signal handler reads"])
def test_a_handle_that_reopens_after_a_fork_blocks_nobody(path, meanwhile):
    def reopen_slowly():
        (path / "replaydb.index").unlink()  # so that the whole table is read from LMDB
        shim.watch(path)
        shim.arm(shim.Action.DELAY, shim.Call.READ, value=10_000, lasting=True, file="data.mdb")
        if meanwhile == "another thread forks":
            threading.Timer(0.03, lambda: Child(int).result()).start()
        else:
            signal.signal(signal.SIGALRM, lambda *_: (shim.disarm(), len(store)))
            signal.setitimer(signal.ITIMER_REAL, 0.03)
        return len(store)

    steps, _ = grow_index(path, COUNTERS_BYTES + PAGES_BYTES)  # only a long table is read with checks for Ctrl-C
    with replaydb.open(path) as store:
        assert Child(reopen_slowly).result() == steps
