"""One handle, or several, used from many threads."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import TimeoutError as StillRunning

import numpy as np
import pytest

import replaydb

FRAMES = np.random.default_rng(0).integers(0, 256, (3000, 24, 24), np.uint8)


def write(store, stream, label, steps):
    for t in range(steps):
        at = 500 * label + t
        store.add(
            label=label,
            t=t,
            obs=FRAMES[at : at + 4],
            next_obs=FRAMES[at + 1 : at + 5],
            reward=1.0,
            done=False,
            stream=stream,
        )
        if t % 97 == 0:
            store.flush()


def check_once(store):
    batch = store.sample(16, n_step=3, gamma=1.0)
    at = 500 * batch["label"] + batch["t"]
    assert (batch["obs"][:, 0] == FRAMES[at]).all()
    assert (batch["next_obs"][:, 0] == FRAMES[at + batch["reward"].astype(int)]).all()
    windows = store.sample_sequences(4, 3, pad=True)
    assert (np.diff(windows["t"]) == 1)[windows.mask[:, 1:]].all()
    store.update_priorities(batch.ids, batch["t"] + 1.0)


def keep_doing(call, stop):
    calls = 0
    while not stop.wait(0.001) or not calls:
        try:
            call()
            calls += 1
        except replaydb.EmptyError:
            pass


@pytest.mark.parametrize("capacity", [50, 2000])
@pytest.mark.parametrize("handles", ["one", "one each"])
def test_writers_samplers_and_checkpoints_at_once(open_store, capacity, handles):
    settings = {"capacity": capacity, "memory": "1MiB", "priority_alpha": 0.5, "commit_interval": 0.005, "shared": True}
    store, stop = open_store(**settings), threading.Event()
    writers = [(store, label) if handles == "one" else (open_store(**settings), 0) for label in range(3)]
    with ThreadPoolExecutor(6) as pool:
        chores = [lambda: check_once(store), lambda: check_once(store), lambda: (store.checkpoint(), stop.wait(0.02))]
        background = [pool.submit(keep_doing, chore, stop) for chore in chores]
        try:
            for future in [pool.submit(write, *writer, label, 400) for label, writer in enumerate(writers)]:
                future.result()
        finally:
            stop.set()
        for future in background:
            future.result()
    for handle, _ in writers:
        handle.flush()
    assert (len(store), store.stats()["added"]) == (min(capacity, 1200), 1200)
    for episode in store.episodes():
        assert episode.read()["t"].tolist() == list(range(400 - len(episode), 400))
    assert replaydb.verify(store.path, full=True)["problems"] == []


def test_sampling_beside_clear_restore_and_resize(open_store):
    store, stop = open_store(capacity=300, memory="1MiB", priority_alpha=0.5), threading.Event()
    write(store, 0, 0, 300)
    store.checkpoint()
    with ThreadPoolExecutor() as pool:
        sampling = pool.submit(keep_doing, lambda: check_once(store), stop)
        try:
            for index in range(15):
                store.clear()
                store.resize(50)
                write(store, 0, 1 + index % 3, 100)
                store.resize(300)
                store.restore()
        finally:
            stop.set()
        sampling.result()
    assert len(store) == 300


def test_waiting_lets_other_threads_use_the_handle(store):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(store.wait, 3, 60)
        for _ in range(3):
            with pytest.raises(StillRunning):
                waiting.result(0.02)
            store.add(x=1)
        waiting.result(30)


def test_sampling_releases_the_gil(store):
    store.add(x=1)
    ticks, stop, interval = [], threading.Event(), sys.getswitchinterval()
    sys.setswitchinterval(100)  # the other thread then runs only if a call releases the GIL
    try:
        with ThreadPoolExecutor() as pool:
            pool.submit(keep_doing, lambda: ticks.append(1), stop)
            ticks.clear()
            for _ in range(20):
                store.sample(100_000)
            during = len(ticks)
            stop.set()
    finally:
        sys.setswitchinterval(interval)
    assert during > 0


def test_closing_under_busy_threads_keeps_every_acknowledged_step(open_store):
    store, added = open_store(capacity=10**7), []

    def until_closed(call):
        with pytest.raises(ValueError, match="closed"):
            while True:
                call()

    store.add(x=0)
    batches = store.batches(8)
    with ThreadPoolExecutor() as pool:
        calls = [
            lambda: added.append(store.add(x=1)),
            lambda: store.sample(8),
            lambda: next(batches),
            lambda: store.wait(10**7),
        ]
        futures = [pool.submit(until_closed, call) for call in calls]
        store.wait(200)
        store.close()
        for future in futures:
            future.result(30)
    assert len(open_store()) == 1 + len(added)


@pytest.mark.slow
@pytest.mark.parametrize("replace", ["restore", "clear"])
@pytest.mark.parametrize("alpha", [0.6, None])
def test_replacing_the_steps_beside_another_handles_sampler(open_store, replace, alpha):
    options, stop = {"commit_interval": 1000, "priority_alpha": alpha}, threading.Event()
    first, second = open_store(capacity=100_000, **options), open_store(**options)
    first.extend(t=np.arange(100))
    first.checkpoint("start")

    def sample_until_stopped():
        while not stop.is_set():
            with contextlib.suppress(replaydb.EmptyError):
                second.sample(64)

    with ThreadPoolExecutor() as pool:
        sampling = pool.submit(sample_until_stopped)
        try:
            for _ in range(100):
                second.extend(t=np.arange(500))
                getattr(first, replace)()
                second.add(t=-1)
                first.add(t=-2)
                first.flush()
                second.add(t=-3)
                second.flush()
                assert second[:]["t"].tolist() == [*range(100 if replace == "restore" else 0), -2, -1, -3]
        finally:
            stop.set()
        sampling.result()


def test_a_draw_under_way_does_not_keep_a_closed_writers_place(open_store):
    store = open_store(capacity=100, threads=1)
    store.extend(obs=FRAMES[:39], next_obs=FRAMES[1:40])
    with store.batches(40_000, prefetch=1) as batches:
        next(batches)
        store.close()
        again = open_store()
        again.add(obs=FRAMES[39], next_obs=FRAMES[40])
    assert [len(episode) for episode in again.episodes()] == [40]


MANY_CALLERS_OF_A_VIEW = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, replaydb

with replaydb.open(sys.argv[1], capacity=10**6, memory="2MiB") as store, ThreadPoolExecutor(48) as pool:
    store.extend(good=np.ones(10, bool), obs=np.zeros((10, 64, 64, 3), np.uint8))
    view = store.view(where=[("good", "==", True)])

    def work(turn):
        store.add(good=True, obs=np.zeros((64, 64, 3), np.uint8))
        return len(view) if turn % 2 else view.sample(16)["good"].all()

    assert all(pool.map(work, range(10_000))) and len(view) == 10_010
"""


def test_a_view_does_not_wait_for_buffers_that_its_other_callers_hold(path):
    """More threads draw than the budget has buffers for. A deadlock would leave threads behind, hence the process."""
    subprocess.run([sys.executable, "-c", MANY_CALLERS_OF_A_VIEW, path], check=True, timeout=120)
