"""A slow disk slows the caller, and Ctrl-C ends every wait."""

import contextlib
import os
import re
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from crash import effort, shim, steps
from crash.processes import Child, Mailbox, until
from crash.shim import Action, Call

import replaydb

MIB = 2**20
NOISE = np.random.default_rng(0).integers(0, 2**63, MIB // 32)


def kibibytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def hang_disk(path):
    shim.watch(path.parent)
    shim.arm(Action.HANG, Call.SYNC, lasting=True)


def test_slow_disk_slows_add_and_does_not_grow_memory(path):
    store = replaydb.open(path, capacity=200, memory="16MiB")
    store.add(key=0, noise=NOISE)
    store.flush()
    Path("/proc/self/clear_refs").write_text("5")
    before = kibibytes("VmHWM")
    hang_disk(path)
    total, added = effort.rounds(400, 2000), [0]

    def add():
        for key in range(1, total):
            store.add(key=key, noise=NOISE ^ key)
            added[0] = key

    adder = threading.Thread(target=add)
    adder.start()
    until(shim.fired)
    seen = -1
    while seen != added[0]:
        seen = added[0]
        time.sleep(0.3)
    assert added[0] * NOISE.nbytes <= 16 * MIB
    assert len(store.sample(2)["key"]) == 2  # the learner goes on meanwhile
    shim.disarm()
    time.sleep(0.05)
    shim.arm(Action.DELAY, Call.SYNC, value=10_000, lasting=True)
    adder.join()
    store.flush()
    assert (kibibytes("VmHWM") - before) * 1024 <= (16 + 32) * MIB
    assert store.read(slice(None), fields="key")["key"].tolist() == list(range(total - 200, total))


def add_for_ever(store):
    for key in range(2, 10**6):
        store.add(key=key, noise=NOISE ^ key)


def sample_for_ever(store):
    while True:
        store.sample(1, fields="key")


def next_batch_for_ever(store):
    for _ in store.batches(1, fields="key"):
        pass


def open_again_and_add(store):
    with replaydb.open(store.path, shared=True, busy_timeout=3600) as second:
        second.add(key=2, noise=NOISE)


WAITS = {
    "add": add_for_ever,
    "flush": lambda store: store.flush(),
    "checkpoint": lambda store: store.checkpoint(),
    "resize": lambda store: store.resize(500),
    "close": lambda store: store.close(),
    "first add": open_again_and_add,
    "wait": lambda store: store.wait(10),
    "sample": sample_for_ever,
    "batches": next_batch_for_ever,
}


@pytest.mark.parametrize(
    ("obstacle", "wait"),
    [
        *(("stopped writer", wait) for wait in ("add", "flush", "checkpoint", "resize", "close", "first add")),
        *(("hung disk", wait) for wait in ("add", "flush", "checkpoint", "close")),
        *(("limiter", wait) for wait in ("add", "sample", "batches")),
        ("no data", "wait"),
    ],
)
def test_ctrl_c_interrupts_a_wait(path, obstacle, wait):
    reports, orders = Mailbox(), Mailbox()

    def train():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        limiter = replaydb.Limiter(1, tolerance=5, timeout=3600) if obstacle == "limiter" else None
        options = {"memory": "16MiB", "busy_timeout": 3600, "commit_interval": 3600, "limiter": limiter}
        store = replaydb.open(path, capacity=1000, shared=True, **options)
        store.add(key=0, noise=NOISE)
        store.flush()
        store.add(key=1, noise=NOISE ^ 1)
        reports.put("ready")
        orders.take()
        if obstacle == "hung disk":
            hang_disk(path)
        with pytest.raises(KeyboardInterrupt):
            reports.put("waiting")
            WAITS[wait](store)
        shim.disarm()
        reports.put("interrupted")
        orders.take()
        store.close()

    def stop_in_mid_commit():
        store = replaydb.open(path, shared=True)
        shim.watch(path.parent)
        shim.arm(Action.STOP, Call.SYNC)
        store.add(key=-1, noise=NOISE)
        store.flush()

    trainer = Child(train)
    reports.take(trainer)
    blocker = Child(stop_in_mid_commit) if obstacle == "stopped writer" else None
    assert blocker is None or blocker.has_stopped()
    orders.put()
    reports.take(trainer)
    time.sleep(0.25)
    trainer.signal(signal.SIGINT)
    assert reports.take(trainer) == "interrupted"
    if blocker:
        blocker.kill()
    orders.put()
    trainer.result()
    with replaydb.open(path, mode="r") as store:
        keys = store.read(slice(None), fields="key")["key"].tolist()
    assert sorted(keys) == list(range(len(keys)))
    assert len(keys) >= 2
    assert replaydb.verify(path)["problems"] == []


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_ctrl_c_ends_the_search_for_a_window_that_is_not_there(path, alpha):
    with replaydb.open(path, capacity=10**6, priority_alpha=alpha) as store:
        for seed in range(110):
            store.add_batch(x=np.zeros(20_000), streams=np.random.default_rng(seed).permutation(20_000))
    store = replaydb.open(path, mode="r", memory="1MiB", priority_alpha=alpha)
    store.sample(1)
    shim.watch(path.parent)
    # Random starts take a few thousand reads, and listing the windows most of a million.
    shim.arm(Action.DELAY, Call.READ, nth=40_000, value=1000, lasting=True)

    def interrupt():
        until(shim.fired)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        store.sample_sequences(1, 100)
    assert shim.fired() < 5000


def test_wait_returns_when_another_process_has_added_enough(path):
    def write():
        with replaydb.open(path) as store:
            store.extend(steps.make(range(5)))

    with replaydb.open(path, capacity=100) as store:
        with pytest.raises(TimeoutError):
            store.wait(1, timeout=0.02)
        writer = Child(write)
        store.wait(5, timeout=60)
        assert steps.keys_of(store) == list(range(5))
        writer.result()


@pytest.mark.parametrize(("call", "hang_seconds"), [("checkpoint", 0.1), ("checkpoint", 10), ("close", 10)])
def test_signal_handler_that_saves_does_not_deadlock_a_waiting_add(path, call, hang_seconds):
    """A job's preemption handler saves in this way. The save may be refused, since the add is unfinished."""

    def on_preemption(*_):
        shim.disarm()
        with contextlib.suppress(replaydb.BusyError):
            getattr(store, call)()
        raise SystemExit

    def preempt():
        until(shim.fired)
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(hang_seconds)
        shim.disarm()

    store = replaydb.open(path, capacity=10**6, memory="16MiB")
    store.add(key=1, noise=NOISE)
    signal.signal(signal.SIGTERM, on_preemption)
    signal.alarm(60)  # ends this process if it hangs
    hang_disk(path)
    threading.Thread(target=preempt).start()
    with pytest.raises(SystemExit):
        add_for_ever(store)
    store.close()
    with replaydb.open(path, mode="r") as store:
        assert store.read(slice(None), fields="key")["key"].tolist() == list(range(1, max(len(store), 2) + 1))


def test_a_close_that_a_signal_handler_is_refused_leaves_the_handle_open_with_its_steps(path):
    def stop_in_mid_commit():
        other = replaydb.open(path, shared=True)
        shim.watch(path.parent)
        shim.arm(Action.STOP, Call.SYNC)
        other.checkpoint()

    store = replaydb.open(path, capacity=100, shared=True, commit_interval=3600)
    store.checkpoint("old")
    store.add(key=0)
    other = Child(stop_in_mid_commit)
    until(other.has_stopped)
    store.extend(key=[1, 2])
    signal.signal(signal.SIGALRM, lambda *_: store.close())
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(replaydb.BusyError, match="signal handler"):
        store.drop_checkpoint("old")
    other.kill()
    assert not store.closed
    store.close()
    assert replaydb.open(path)[:]["key"].tolist() == [0, 1, 2]
