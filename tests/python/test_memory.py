"""A coarse guard of flat memory. The figures come from tools/bench/."""

import subprocess
import sys

import pytest

MIB = 2**20

PRELUDE = """
import re, sys
import numpy as np
import replaydb

def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

path, rng = sys.argv[1], np.random.default_rng(0)
start = status("VmRSS")
"""
IMAGES = """
with replaydb.open(path, capacity=10**6, memory="8MiB") as store:
    for _ in range(250):
        store.extend(obs=np.frombuffer(rng.bytes(10**6), np.uint8).reshape(100, 100, 100), done=np.arange(100) % 9 == 0)
    store.checkpoint()
with replaydb.open(path, memory="8MiB") as store, store.batches(64) as batches:
    for _ in range(400):
        next(batches)
    assert sum(map(len, store.episodes())) == 25_000
    store.clear(checkpoints=True)
"""
PRIORITIES = """
with replaydb.open(path, capacity=10**7, memory="8MiB", priority_alpha=0.6) as store:
    for _ in range(60):
        store.extend(x=np.zeros(100_000, np.uint8), done=np.arange(100_000) % 5 == 0)
    for _ in range(100):
        store.update_priorities(store.sample(256).ids, rng.random(256))
        store.sample_sequences(16, 4)
    store.checkpoint()
    store.restore()
"""
MANY_ENVS = """
with replaydb.open(path, capacity=10**6, memory="32MiB") as store:
    obs = rng.random((4096, 60), np.float32)
    for _ in range(60):
        next_obs = rng.random((4096, 60), np.float32)
        store.add_batch(obs=obs, next_obs=next_obs, reward=obs[:, 0], done=obs[:, 1] < 0.01)
        obs = next_obs
        store.sample(256, n_step=3)
"""
LEAKS = """
with replaydb.open(path, capacity=100, memory="1MiB", priority_alpha=1, fields={"v": replaydb.Field((None,))}) as store:
    try:  # the first exception maps the unwinder's tables, and a draw that starts again may throw one
        store.sample(1)
    except replaydb.EmptyError:
        pass
    def work(rounds):
        for _ in range(rounds):
            store.add(obs={"x": 0}, v=[1.0], priority=1)
            store.update_priorities(store.sample(2).ids, [1, 2])
            store.sample_sequences(1, 1)
        store.flush()
        return status("VmRSS")
    levels = [work(5000) for _ in range(12)]
print(min(levels[-3:]) - min(levels[3:6]))  # write buffers come and go
"""


def growth(path, script):
    return int(
        subprocess.run([sys.executable, "-c", PRELUDE + script, path], check=True, stdout=subprocess.PIPE).stdout
    )


@pytest.mark.parametrize(
    ("script", "budget"), [(IMAGES, 8), (PRIORITIES, 8), (MANY_ENVS, 32)], ids=["images", "priorities", "envs"]
)
def test_peak_memory_stays_within_the_budget(path, script, budget):
    assert growth(path, script + "print(status('VmHWM') - start)") <= (budget + 32) * MIB


def test_calls_leak_nothing(path):
    assert growth(path, LEAKS) < 0.9 * MIB  # 32 bytes a round would be more
