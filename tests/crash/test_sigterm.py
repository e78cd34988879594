"""A SIGTERM that the program does not handle commits, and then ends the process."""

import ctypes
import faulthandler
import itertools
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from crash import effort, shim
from crash.processes import PATIENCE, Child, Mailbox, sleep_for_ever, until

import replaydb

LIBC = ctypes.CDLL(None)


def open_with_steps(path, **options):
    store = replaydb.open(path, capacity=10**7, commit_interval=3600, **options)
    store.extend(key=list(range(1000)))
    return store


def keys_at(path):
    with replaydb.open(path, mode="r") as store:
        return store[:]["key"].tolist() if len(store) else []


def is_caught():
    """Whether the kernel has a handler for SIGTERM in this process."""
    mask = Path("/proc/self/status").read_text().partition("SigCgt:")[2].split()[0]
    return bool(int(mask, 16) >> signal.SIGTERM - 1 & 1)


def terminate(job, *arguments):
    """Sends SIGTERM once `job` has called its first argument."""
    ready = Mailbox()
    child = Child(job, ready.put, *arguments)
    ready.take(child)
    child.signal(signal.SIGTERM)
    return child


def sleep(ready, path):
    store = open_with_steps(path, priority_alpha=1.0)
    store.update_priorities(store[:1].ids, [7])
    ready()
    sleep_for_ever()


def block_in_native_code_with_the_gil(ready, path):
    _store = open_with_steps(path)
    mutex = ctypes.create_string_buffer(64)
    LIBC.pthread_mutex_lock(mutex)
    ready()
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def open_in_another_thread(ready, path):
    stores = []
    thread = threading.Thread(target=lambda: stores.append(open_with_steps(path)))
    thread.start()
    thread.join()
    ready()
    sleep_for_ever()


def set_a_handler_for_a_while(ready, path):
    _store = open_with_steps(path)
    signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))
    until(is_caught)
    ready()
    sleep_for_ever()


def let_faulthandler_chain(ready, path):
    _store = open_with_steps(path)
    faulthandler.register(signal.SIGTERM, file=os.open(os.devnull, os.O_WRONLY), chain=True)
    ready()
    sleep_for_ever()


@pytest.mark.parametrize(
    "job",
    [
        sleep,
        block_in_native_code_with_the_gil,
        open_in_another_thread,
        set_a_handler_for_a_while,
        let_faulthandler_chain,
    ],
    ids=lambda job: job.__name__,
)
def test_it_commits_quietly_and_dies_of_the_signal(path, scratch, job):
    assert terminate(job, path).join() == -signal.SIGTERM
    assert keys_at(path) == list(range(1000)) and (scratch / "output").read_text() == ""
    if job is sleep:
        with replaydb.open(path, priority_alpha=1.0) as store:
            assert store.priorities(store[:1].ids) == pytest.approx([7])


def test_every_step_that_add_accepted_is_kept_though_the_signal_comes_twice(path):
    accepted = memoryview(mmap.mmap(-1, 16)).cast("q")

    def add_for_ever(lane, folder):
        store = replaydb.open(folder / str(lane), capacity=10**7, commit_interval=3600)
        for key in itertools.count():
            store.add(key=key)
            accepted[lane] = key + 1

    def job(ready, folder):
        threading.Thread(target=add_for_ever, args=(1, folder)).start()
        threading.Thread(target=lambda: (until(lambda: min(accepted) > 100), ready())).start()
        add_for_ever(0, folder)

    for attempt in map(str, range(effort.rounds(3, 100))):
        accepted[0] = accepted[1] = 0
        child = terminate(job, path / attempt)
        time.sleep(0.001)
        child.signal(signal.SIGTERM)
        assert child.join() == -signal.SIGTERM
        for lane, count in enumerate(accepted):
            assert keys_at(path / attempt / str(lane)) in (list(range(count)), list(range(count + 1)))


def test_a_hung_disk_holds_up_neither_the_end_nor_another_store(path, scratch):
    def job(ready):
        _stores = open_with_steps(path), open_with_steps(scratch / "other")
        shim.watch(path)
        shim.arm(shim.Action.HANG, shim.Call.WRITE, file="data.mdb")
        ready()
        sleep_for_ever()

    assert terminate(job).join() == -signal.SIGTERM
    assert keys_at(scratch / "other") == list(range(1000))
    assert "1000 unflushed steps" in (scratch / "output").read_text()


@pytest.mark.parametrize("installed", ["before", "after"])
@pytest.mark.parametrize("ignored", [False, True])
def test_a_programs_own_handler_stays(path, installed, ignored):
    heard = []
    handler = signal.SIG_IGN if ignored else lambda *_: heard.append(True)
    store = open_with_steps(path) if installed == "after" else None
    assert signal.signal(signal.SIGTERM, handler) == signal.SIG_DFL
    with store or open_with_steps(path), open_with_steps(path.with_name("other")):
        time.sleep(0.25)
        signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)
    assert heard == ([] if ignored else [True, True])


def test_a_native_handler_that_calls_the_previous_one_decides_itself(path):
    handler_type = ctypes.CFUNCTYPE(None, ctypes.c_int)
    LIBC.signal.restype = handler_type
    store = open_with_steps(path)
    handler = handler_type(lambda number: previous(number))
    previous = LIBC.signal(signal.SIGTERM, handler)
    LIBC["raise"](signal.SIGTERM)
    until(lambda: len(keys_at(path)) == 1000)
    store.add(key=1000)
    store.close()


def test_only_a_process_that_writes_catches_the_signal(path):
    open_with_steps(path).close()
    with replaydb.open(path) as store:
        store.sample(1)
        assert not is_caught()
        store.add(key=1000)
        assert is_caught() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        assert terminate(lambda ready: (ready(), sleep_for_ever())).join() == -signal.SIGTERM
    assert not is_caught() and len(os.listdir("/proc/self/task")) == 1


POOL = """
import multiprocessing, sys, replaydb

def start(shared):
    global store
    store = shared

def collect(first):
    for key in range(first, first + 250):
        store.add(key=key)

if __name__ == "__main__":
    with replaydb.open(sys.argv[1], capacity=10_000, shared=True, commit_interval=3600) as store:
        store.add(key=0)
        with multiprocessing.get_context(sys.argv[2]).Pool(2, start, [store]) as pool:
            pool.map(collect, range(1, 1001, 250))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_end_of_a_pool_keeps_its_workers_steps(path, scratch, method):
    (scratch / "pool.py").write_text(POOL)
    subprocess.run([sys.executable, scratch / "pool.py", path, method], check=True, timeout=PATIENCE)
    assert sorted(keys_at(path)) == list(range(1001))
