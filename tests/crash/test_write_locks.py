"""Which process may write a store, and the file locks that decide it."""

import errno
import itertools
import os
import select
import signal
import time

import pytest
from crash import shim, steps
from crash.processes import Child, Mailbox, sleep_for_ever
from crash.shim import Action, Call

import replaydb


def start_writer(path, **options):
    """A process that has flushed five steps and a checkpoint, and keeps its handle."""
    ready = Mailbox()

    def write():
        store = replaydb.open(path, capacity=100, priority_alpha=0.5, **options)
        store.extend(steps.make(range(5)))
        store.checkpoint("saved")
        ready.put()
        sleep_for_ever()

    writer = Child(write)
    ready.take(writer)
    return writer


CHANGES = {
    "add": lambda store: store.add(steps.one(5)),
    "update_priorities": lambda store: store.update_priorities(store[:1].ids, [3.0]),
    "checkpoint": lambda store: store.checkpoint(),
    "drop_checkpoint": lambda store: store.drop_checkpoint("saved"),
    "restore": lambda store: store.restore(),
    "clear": lambda store: store.clear(),
    "resize": lambda store: store.resize(2),
    "prune": lambda store: replaydb.prune(store.path, keep_last=1),
    "compact": lambda store: replaydb.compact(store.path),
}


def check_refused(path, writer, changes, **options):
    data = (path / "data.mdb").read_bytes()
    with replaydb.open(path, capacity=100, priority_alpha=0.5, **options) as store:
        for change in changes:
            with pytest.raises(replaydb.BusyError, match=rf"\b{writer.pid}\b"):
                CHANGES[change](store)
        assert steps.keys_of(store) == list(range(5))
        assert (path / "data.mdb").read_bytes() == data
        writer.kill()
        store.add(steps.one(5))
        assert steps.keys_of(store) == list(range(6))


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False)])
def test_second_run_in_one_folder_is_refused_unless_both_share(path, first, second):
    check_refused(path, start_writer(path, shared=first), CHANGES, shared=second)


def test_shared_writer_cannot_drop_steps_beside_another(path):
    check_refused(path, start_writer(path, shared=True), ["clear", "restore", "prune", "compact"], shared=True)


def test_right_to_write_dies_with_its_process_while_a_forked_child_lives(path):
    children = Mailbox()

    def write():
        store = replaydb.open(path, capacity=100)
        store.add(steps.one(0))

        def linger():
            children.put((os.getpid(), steps.keys_of(store)))
            sleep_for_ever()

        Child(linger)
        sleep_for_ever()

    writer = Child(write)
    pid, keys = children.take(writer)
    orphan = os.pidfd_open(pid)
    writer.kill()
    with replaydb.open(path) as store:
        store.add(steps.one(1))
        store.clear()
    assert keys == [0] and not select.select([orphan], [], [], 0)[0]


def test_forked_child_does_not_inherit_the_right_to_write(path):
    with replaydb.open(path, capacity=100) as store:
        store.add(steps.one(0))
        parent = os.getpid()

        def write():
            with pytest.raises(replaydb.BusyError, match=rf"\b{parent}\b"):
                store.add(steps.one(100))
            with pytest.raises(replaydb.BusyError):
                replaydb.open(path).clear()
            store.close()

        Child(write).result()
        store.add(steps.one(1))
        assert steps.keys_of(store) == [0, 1]


def test_closing_a_second_handle_keeps_the_right_to_write(path):
    def intrude():
        with pytest.raises(replaydb.BusyError):
            replaydb.open(path).add(steps.one(100))

    with replaydb.open(path, capacity=100) as first:
        first.add(steps.one(0))
        first.flush()
        with replaydb.open(path) as second:
            second.add(steps.one(1))
        replaydb.verify(path)
        Child(intrude).result()
        first.add(steps.one(2))
        assert steps.keys_of(first) == [0, 1, 2]


def test_processes_that_create_at_once_make_one_store(path):
    def write(path, lane, mode):
        try:
            with replaydb.open(path, capacity=100, shared=True, mode=mode) as store:
                store.extend(steps.make(range(lane * steps.LANE, lane * steps.LANE + 3)))
        except FileExistsError:
            return 0
        return 3

    shim.watch(path.parent)
    shim.arm(Action.DELAY, shim.CHANGES, value=500, lasting=True)
    for attempt, mode in enumerate("axaxax"):
        children = [Child(write, path / str(attempt), lane, mode) for lane in range(4)]
        assert sum(child.result() for child in children) == (12 if mode == "a" else 3)
        with replaydb.open(path / str(attempt)) as store:
            assert len(set(steps.keys_of(store))) == (12 if mode == "a" else 3)


@pytest.mark.parametrize("ending", [signal.SIGCONT, signal.SIGKILL], ids=["continued", "killed"])
def test_writer_stopped_in_mid_commit_makes_others_time_out(path, ending):
    def write():
        store = replaydb.open(path, shared=True)
        store.add(steps.one(steps.LANE))
        shim.watch(path.parent)
        shim.arm(Action.STOP, Call.SYNC)
        store.flush()

    store = replaydb.open(path, capacity=100, shared=True, busy_timeout=0.2)
    store.add(steps.one(0))
    store.flush()
    stopped = Child(write)
    assert stopped.has_stopped()

    started = time.monotonic()
    with pytest.raises(replaydb.BusyError, match=rf"\b{stopped.pid}\b"):
        store.add(steps.one(1))
        store.flush()
    assert 0.2 <= time.monotonic() - started < 20
    assert Child(lambda: steps.keys_of(replaydb.open(path, mode="r", busy_timeout=0.2))).result() == [0]

    stopped.signal(ending)
    stopped.join()
    store.close()
    with replaydb.open(path) as store:
        assert steps.keys_of(store) == ([0, steps.LANE, 1] if ending == signal.SIGCONT else [0, 1])


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
@pytest.mark.parametrize("exists", [False, True])
def test_file_system_without_locks_is_refused(path, code, exists):
    if exists:
        with replaydb.open(path, capacity=100) as store:
            store.add(steps.one(0))
    data = (path / "data.mdb").read_bytes() if exists else None
    shim.watch(path.parent)
    shim.arm(Action.FAIL, Call.LOCK, value=code, lasting=True)
    with pytest.raises(replaydb.IoError, match=rf"(?s){path}.*local"), replaydb.open(path, capacity=100) as store:
        store.add(steps.one(1))
    assert data == ((path / "data.mdb").read_bytes() if (path / "data.mdb").exists() else None)


def test_locks_that_stop_working_stop_the_writes(path):
    with replaydb.open(path, capacity=1000) as store:
        store.add(steps.one(0))
    shim.watch(path.parent)
    stored = 1
    for nth in itertools.count(1):
        shim.arm(Action.FAIL, Call.LOCK, nth=nth, value=errno.ENOLCK)
        try:
            with replaydb.open(path, busy_timeout=5) as store:
                store.add(steps.one(stored))
            stored += 1
        except replaydb.IoError as error:
            assert str(path) in str(error)
        shim.disarm()
        with replaydb.open(path, mode="r") as store:
            assert len(store) >= stored and steps.keys_of(store) == list(range(len(store)))
            stored = len(store)
        if not shim.fired():
            break
    assert nth > 2


def test_copy_to_a_file_system_without_locks(path, scratch):
    with replaydb.open(scratch / "local", capacity=100) as store:
        store.extend(steps.make(range(5)))
    shim.watch(path.parent)
    shim.arm(Action.FAIL, Call.LOCK, value=errno.ENOLCK, lasting=True)
    replaydb.copy(scratch / "local", path)
    replaydb.copy(path, scratch / "next job")
    with replaydb.open(scratch / "next job") as store:
        assert steps.keys_of(store) == list(range(5))
