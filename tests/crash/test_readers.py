"""Readers beside a live writer. They see whole commits, and hold nothing up."""

import contextlib
import itertools
import mmap
import signal

import numpy as np
import pytest
from crash import effort, shim, steps
from crash.processes import Child, Mailbox, until
from crash.shim import Action, Call

import replaydb


def write_rounds(store, first, rounds, size=20):
    for start in range(first, first + rounds * size, size):
        store.extend(steps.make(range(start, start + size)))
        store.flush()
    return first + rounds * size


@pytest.mark.parametrize("alpha", [None, 0.5])
@pytest.mark.parametrize("slow", [False, True])
def test_reader_follows_a_writer_that_overwrites_what_it_reads(path, alpha, slow):
    replaydb.open(path, capacity=50, priority_alpha=alpha).close()
    total = effort.rounds(40, 600) * 20

    def write():
        with replaydb.open(path, priority_alpha=alpha) as store:
            write_rounds(store, 0, total // 20)

    writer = Child(write)
    with replaydb.open(path, mode="r", priority_alpha=alpha) as reader:
        reader.wait(1, timeout=60)
        shim.watch(path.parent)
        shim.arm(Action.DELAY, Call.READ, value=300 * slow, lasting=True)
        newest = 0
        while writer.is_running():
            keys = steps.check(reader[-10:])
            assert keys == list(range(keys[0], keys[0] + len(keys))) and keys[-1] >= newest
            newest = keys[-1]
            assert min(steps.check(reader.sample(8))) > newest - 50
            steps.check_windows(reader.sample_sequences(2, 4, pad=True))
        writer.result()
        assert steps.keys_of(reader) == list(range(total - 50, total))


def test_reader_follows_priorities_clear_restore_and_compact(path):
    with replaydb.open(path, capacity=100, priority_alpha=1, priority_eps=0) as store:
        store.extend(steps.make(range(30)))
        store.checkpoint("saved")

    def change(action):
        def run():
            with replaydb.open(path, priority_alpha=1) as store:
                action(store)

        Child(run).result()

    with replaydb.open(path, mode="r", priority_alpha=1) as reader:
        assert steps.keys_of(reader) == list(range(30))
        change(lambda store: store.update_priorities(store[:].ids, np.eye(30)[7]))
        assert set(steps.check(reader.sample(50))) == {7}
        change(lambda store: store.clear())
        with pytest.raises(replaydb.EmptyError):
            reader.sample(1)
        change(lambda store: store.extend(steps.make(range(100, 110))))
        assert steps.keys_of(reader) == list(range(100, 110))
        change(lambda store: store.restore())
        assert set(steps.check(reader.sample(1000))) == set(range(30))
        Child(replaydb.prune, path, return_below=0.5).result()
        assert steps.keys_of(reader) == list(range(23, 30))
        Child(replaydb.compact, path).result()
        change(lambda store: store.extend(steps.make(range(30, 35))))
        assert steps.keys_of(reader) == list(range(23, 35))


@pytest.mark.parametrize("index", ["kept", "lost"])
def test_reader_stopped_at_any_system_call_blocks_nothing(path, index):
    """The writer reopens, wraps the ring and clears it meanwhile. The reader then goes on with right data."""

    def read(nth):
        shim.watch(path.parent)
        shim.arm(Action.STOP, shim.CHANGES | Call.LOCK | Call.READ, nth=nth)
        with replaydb.open(path, mode="r", priority_alpha=0.5, threads=1) as reader:
            steps.check(reader.sample(2))

    options = {"capacity": 30, "priority_alpha": 0.5, "busy_timeout": 2}
    with replaydb.open(path, **options) as store:
        key = write_rounds(store, 0, 1)
    for nth in itertools.count(1, effort.rounds(3, 1)):
        print("stopped at call", nth)
        if index == "lost":
            (path / "replaydb.index").unlink()
        reader = Child(read, nth)
        if not reader.has_stopped():
            break
        with replaydb.open(path, **options) as store:
            store.clear()
            key = write_rounds(store, key, 3)
        reader.signal(signal.SIGCONT)
        reader.result()
        effort.counts["readers stopped"] += 1
    reader.result()
    assert nth > 1


def test_killed_and_stopped_readers_leave_the_disk_level(path):
    rng = effort.seeded("readers")
    started = np.frombuffer(mmap.mmap(-1, 8), np.int64)
    store = replaydb.open(path, capacity=100, threads=1)

    def read(reopen):
        reader = replaydb.open(path, mode="r", threads=1) if reopen else store
        while True:
            steps.check(reader.sample(2))
            started[0] = 1

    key = write_rounds(store, 0, 30)
    level = store.stats()["disk_bytes"]
    stopped = []
    for count in range(200):
        started[0] = 0
        reader = Child(read, rng.random() < 0.5)
        until(lambda: started[0], reader, pause=0.0005)
        if count % 50 == 0:
            reader.signal(signal.SIGSTOP)
            assert reader.has_stopped()
            stopped.append(reader)
        else:
            reader.kill()
        if count % 2 == 0:
            key = write_rounds(store, key, 1)
    for reader in stopped:
        reader.kill()
    effort.counts["readers killed"] += 200
    assert steps.keys_of(store) == list(range(key - 100, key))
    assert store.stats()["disk_bytes"] <= level + 2**20  # 2 MB have been written since `level` was taken


def test_opened_checkpoint_outlasts_the_ring_but_not_a_drop(path):
    orders, done = Mailbox(), Mailbox()

    def write():
        with replaydb.open(path, capacity=40) as store:
            key = write_rounds(store, 0, 2)
            store.checkpoint("saved")
            for action in (store.clear, lambda: store.drop_checkpoint("saved")):
                done.put()
                orders.take()
                action()
                key = write_rounds(store, key, 10)

    writer = Child(write)
    done.take(writer)
    views = [replaydb.open(path, mode="r", checkpoint="saved") for _ in range(2)]
    orders.put()
    done.take(writer)
    assert steps.keys_of(views[0]) == list(range(40))
    orders.put()
    writer.result()
    with contextlib.suppress(replaydb.NotFoundError):
        assert steps.keys_of(views[1]) == list(range(40))


def test_copy_and_verify_beside_a_live_writer(path, scratch):
    def write():
        write_rounds(replaydb.open(path), 0, 10**6)

    with replaydb.open(path, capacity=200) as store:
        writer = Child(write)
        store.wait(200, timeout=60)
    for _ in range(effort.rounds(3, 40)):
        assert replaydb.verify(path, full=True)["problems"] == []
        replaydb.copy(path, scratch / "copy")
        with replaydb.open(scratch / "copy", mode="r") as copy:
            keys = steps.keys_of(copy)
        assert keys == list(range(keys[0], keys[0] + 200))
    writer.kill()
