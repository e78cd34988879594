"""A coarse check that memory stays within the budget. The measured figures come from tools/bench/."""

import subprocess
import sys

import numpy as np
import pytest

import replaydb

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
MANY_STREAMS = """
with replaydb.open(path, capacity=10**6, memory="16MiB") as store:
    step = {f"{prefix}x{i}": np.zeros(25_000, np.uint8) for prefix in ("", "next_") for i in range(24)}
    for _ in range(20):
        store.add_batch(step)
"""
LARGE_DRAWS = """
with replaydb.open(path, capacity=10**6, memory="8MiB") as store:
    obs = np.zeros((10_000, 60), np.float32)
    for _ in range(30):
        store.extend(obs=obs, next_obs=obs, reward=obs[:, 0], done=np.arange(10_000) % 300 == 0)
    for _ in range(5):
        store.sample(100_000, n_step=3, fields="reward")
        store.sample_sequences(1000, 100, fields="reward")
"""
MANY_THREADS = """
fields = {"lossy": replaydb.Field(jpeg=90)}
with replaydb.open(path, capacity=100, memory="16MiB", threads=64, fields=fields) as store:
    scene = rng.integers(0, 16, (480, 640, 3), np.uint8)
    for _ in range(30):
        frame = scene + rng.integers(0, 2, scene.shape, np.uint8)
        store.add(obs=frame, lossy=frame)
    store.flush()
    for _ in range(20):
        store.sample(32)
start += 32 * 2 * scene.nbytes
"""
MANY_VIDEOS = """
with replaydb.open(path, capacity=1000, memory="16MiB", threads=64, fields={"obs": replaydb.Field(video=75)}) as store:
    frame = rng.integers(0, 16, (480, 640, 3), np.uint8)
    for t in range(400):
        frame[t : t + 20, :20] += 60
        store.add(obs=frame, stream=t % 100)
    store.flush()
    for _ in range(20):
        store.sample(32)
start += 32 * frame.nbytes
"""
ONE_LONG_TEXT = """
texts = ["push"] * 700 + ["x" * 200_000] + ["push"] * 1299
ragged = [np.zeros(len(text), np.uint8) for text in texts]
with replaydb.open(path, capacity=10_000, memory="16MiB", fields={"tokens": replaydb.Field((None,))}) as store:
    ids = store.extend(task=texts, tokens=ragged)
    store.flush()
    assert len(store.view(where=[("task", "==", "push")])) == 1999
    store.update(ids, task=texts, tokens=ragged)
    assert store.read(slice(None), fields="task")["task"].tolist() == texts
    replaydb.mix({"a": (store, 1), "b": (store, 1)}).sample(10_000, fields="task")
"""
MANY_LONG_TEXTS = """
with replaydb.open(path, capacity=10_000, memory="16MiB") as store:
    for t in range(1000):
        store.add(task=str(t % 4) * 200_000)
    assert len(store.view(where=[("task", "==", "1" * 200_000)])) == 250
"""
MANY_OFFSETS = """
with replaydb.open(path, capacity=10**6, memory="8MiB") as store:
    store.extend(x=np.zeros(100_000, np.float32), done=np.arange(100_000) % 2000 == 1999)
    batch = store.sample(4096, offsets={"x": range(1000)})
start += batch["x"].nbytes + batch.padded["x"].nbytes
"""
POINT_CLOUD = """
with replaydb.open(path, capacity=10, memory="32MiB") as store:
    store.add(points=rng.random((640 * 480, 6), np.float32))
with replaydb.open(path, memory="32MiB") as store:
    start += 4 * store.field_stats()["points"]["mean"].nbytes
"""
MANY_CALLERS = """
from concurrent.futures import ThreadPoolExecutor
with replaydb.open(path, capacity=10**6, memory="8MiB") as store:
    for _ in range(40):
        obs = rng.random((1001, 100), np.float32)
        store.extend(obs=obs[:-1], next_obs=obs[1:], reward=obs[1:, 0], done=obs[1:, 1] < 0.002)
with replaydb.open(path, memory="8MiB") as store, ThreadPoolExecutor(64) as pool:
    list(pool.map(lambda _: len(store.sample(4096, n_step=5, fields="reward")), range(128)))
start += 64 * 4096 * 20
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
# A leak grows in all rounds. A write buffer that is first needed in some round adds up to 2 MiB once.
print(np.sort(np.diff(levels[3:]))[:6].clip(0).sum())
"""


def growth(path, script):
    return int(
        subprocess.run([sys.executable, "-c", PRELUDE + script, path], check=True, stdout=subprocess.PIPE).stdout
    )


BUDGETS = {
    "images": (IMAGES, 8),
    "priorities": (PRIORITIES, 8),
    "envs": (MANY_ENVS, 32),
    "streams": (MANY_STREAMS, 16),
    "draws": (LARGE_DRAWS, 8),
    "threads": (MANY_THREADS, 16),
    "videos": (MANY_VIDEOS, 16),
    "texts": (ONE_LONG_TEXT, 16),
    "view of texts": (MANY_LONG_TEXTS, 16),
    "offsets": (MANY_OFFSETS, 8),
    "statistics": (POINT_CLOUD, 32),
    "callers": (MANY_CALLERS, 8),
}


@pytest.mark.slow
@pytest.mark.parametrize(("script", "budget"), BUDGETS.values(), ids=BUDGETS)
def test_peak_memory_stays_within_the_budget(path, script, budget):
    assert growth(path, script + "print(status('VmHWM') - start)") <= (budget + 32) * MIB


FREED_HEAP = """
import os
with replaydb.open(path, capacity=10) as store:
    store.add(x=0)

def end_a_handle(use, end):
    stores = [replaydb.open(path)]
    use(stores[0])
    blocks = [b"x" * (60_000 + number % 2) for number in range(2000)]
    del blocks[::2]
    before = status("VmRSS")
    end(stores)
    print(before - status("VmRSS"), flush=True)

add, close = lambda store: store.add(x=1), lambda stores: stores[0].close()
"""
ENDINGS = {
    "closed": ("end_a_handle(add, close)", True),
    "dropped": ("end_a_handle(add, list.clear)", True),
    "only drew": ("end_a_handle(lambda store: store.sample(1), close)", False),
    "only updated": ("end_a_handle(lambda store: store.update(store[:].ids, x=[1]), close)", False),
    "forked": ("os.wait() if os.fork() else end_a_handle(add, close)", False),
}


@pytest.mark.slow
@pytest.mark.parametrize(("script", "is_given_back"), ENDINGS.values(), ids=ENDINGS)
def test_only_a_handle_that_committed_steps_gives_freed_heap_back(path, script, is_given_back):
    assert (growth(path, FREED_HEAP + script) > 30 * MIB) == is_given_back


@pytest.mark.slow
@pytest.mark.parametrize("call", ["merge([path], path + '2')", "prune(path, return_below=1)"])
def test_rewriting_keeps_nothing_for_streams_that_have_ended(path, call):
    with replaydb.open(path, capacity=10**6) as store:
        for streams in np.split(np.arange(600_000), 20):
            store.add_batch(reward=streams % 2, done=streams >= 0, streams=streams)
    assert growth(path, f"replaydb.{call}; print(status('VmHWM') - start)") <= 40 * MIB


@pytest.mark.slow
def test_calls_leak_nothing(path):
    assert growth(path, LEAKS) < 0.6 * MIB  # 32 bytes a round would be more
