"""File systems that share no locks or map no files, and hosts with larger pages."""

import itertools
import os
import shutil
import signal
import threading
import time
import warnings

import pytest
from crash import effort, shim, steps
from crash.mounts import fuse_view, hide_mounts
from crash.processes import Child, Mailbox, sleep_for_ever

import replaydb
from support.paths import FIXTURES

HOST_AT = 16  # the offset of the host in the lock file


def open_remote(path, capacity=100_000, **options):
    with pytest.warns(RuntimeWarning, match="FUSE"):
        return replaydb.open(path, capacity=capacity, **options)


def keys_at(path):
    assert replaydb.verify(path, full=True)["problems"] == []
    with replaydb.open(path, mode="r") as store:
        return steps.keys_of(store)


@pytest.mark.parametrize("shared", [False, True])
def test_a_second_writer_is_refused_where_locks_are_not_shared(path, shared):
    hide_mounts()
    with fuse_view(path.parent, "a") as a, fuse_view(path.parent, "b") as b:
        first = open_remote(a / path.name, shared=shared)
        first.add(steps.one(0))
        first.flush()
        second = open_remote(b / path.name, shared=shared)
        with pytest.raises(replaydb.BusyError, match="locks"):
            second.add(steps.one(50))
        with pytest.raises(replaydb.BusyError, match="locks"):
            replaydb.prune(b / path.name, keep_last=0)
        first.add(steps.one(1))
        first.close()
        second.add(steps.one(2))
        second.close()
    assert keys_at(path) == [0, 1, 2]


def test_writers_that_start_together_lose_no_flushed_step(path):
    def write(view, lane):
        flushed = []
        try:
            # The loser may be refused while it creates the store, before any warning.
            warnings.simplefilter("ignore", RuntimeWarning)
            with replaydb.open(view, capacity=100_000) as store:
                deadline = time.monotonic() + 1.5
                for key in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(lane)):
                    store.add(steps.one(key))
                    store.flush()
                    flushed.append(key)
        except replaydb.BusyError:
            pass
        return flushed

    hide_mounts()
    with fuse_view(path.parent, "a") as a, fuse_view(path.parent, "b") as b:
        for name in map(str, range(effort.rounds(1, 20))):
            writers = [Child(write, view / name, lane * steps.LANE) for lane, view in enumerate((a, b))]
            flushed = sorted(key for writer in writers for key in writer.result())
            assert flushed and sorted(keys_at(path.parent / name)) == flushed


@pytest.mark.parametrize(("magic", "name"), [(0x18031977, "WEKA"), (0x6B414653, "AFS"), (0x12345678, "unknown")])
def test_only_known_file_systems_count_as_local(path, magic, name):
    shim.set_file_system(magic)
    with pytest.warns(RuntimeWarning, match=name), replaydb.open(path, capacity=10) as store:
        store.add(steps.one(0))
        assert any((path / "replaydb.lock").read_bytes()[:8]), "there is no heartbeat"


class StillWaiting(Exception):
    pass


def add_within(seconds, store, key):
    def give_up(*_):
        raise StillWaiting

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    store.add(steps.one(key))
    signal.alarm(0)


@pytest.mark.parametrize("writer", ["dead", "dead on another host", "stopped"])
def test_a_silent_writer_is_taken_for_dead_at_once_only_if_it_died_here(path, writer):
    def write(view):
        store = open_remote(view)
        store.add(steps.one(0))
        store.flush()
        ready.put()
        sleep_for_ever()

    hide_mounts()
    with fuse_view(path.parent, "a") as a, fuse_view(path.parent, "b") as b:
        ready = Mailbox()
        first = Child(write, a / path.name)
        ready.take(first)
        first.signal(signal.SIGSTOP if writer == "stopped" else signal.SIGKILL)
        assert first.has_stopped() == (writer == "stopped")
        if writer == "dead on another host":
            with open(path / "replaydb.lock", "r+b") as lock:
                os.pwrite(lock.fileno(), b"far away", HOST_AT)
        with open_remote(b / path.name) as second:
            if writer == "dead":
                add_within(30, second, 1)
            else:
                with pytest.raises(StillWaiting):
                    add_within(4, second, 1)
            if writer == "stopped":
                threading.Timer(0.2, first.signal, [signal.SIGCONT]).start()
                with pytest.raises(replaydb.BusyError, match="locks"):
                    second.add(steps.one(1))
            elif effort.SOAK:
                add_within(90, second, 1 + (writer == "dead"))
        first.kill()


def test_a_writer_that_was_taken_for_dead_notices_at_its_commit(path):
    def write_across_a_stop(view):
        store = open_remote(view)
        store.add(steps.one(0))
        store.flush()
        os.kill(os.getpid(), signal.SIGSTOP)
        store.add(steps.one(50))
        with pytest.raises(replaydb.BusyError, match="locks"):
            store.flush()

    hide_mounts()
    with fuse_view(path.parent, "a") as a, fuse_view(path.parent, "b") as b:
        stopped = Child(write_across_a_stop, a / path.name)
        assert stopped.has_stopped()
        os.truncate(path / "replaydb.lock", 0)  # in place of a minute of silence
        with open_remote(b / path.name) as store:
            store.add(steps.one(1))
            store.flush()
            time.sleep(1.5)  # the other mount caches the file's attributes for a second
            stopped.signal(signal.SIGCONT)
            stopped.result()
            store.add(steps.one(2))
    assert keys_at(path) == [0, 1, 2]


def test_a_writer_whose_lock_file_was_deleted_notices_the_next(path):
    def write(key):
        store = replaydb.open(path, capacity=100)
        store.add(steps.one(key))
        store.flush()
        return store

    first = write(0)
    (path / "replaydb.lock").unlink()
    Child(lambda: write(1).close()).result()
    first.add(steps.one(50))
    with pytest.raises(replaydb.BusyError):
        first.close()
    assert keys_at(path) == [0, 1]


def test_copies_go_to_a_file_system_that_cannot_map(path, scratch):
    hide_mounts()
    source = replaydb.open(scratch / "source", capacity=100, priority_alpha=0.5)
    with fuse_view(path.parent, "view", "-o", "direct_io") as view, warnings.catch_warnings():
        warnings.simplefilter("error")
        for first in (0, 80):
            source.extend(steps.make(range(first, first + 80)), priority=3)
            source.checkpoint("last", state=b"model")
            assert replaydb.copy(source.path, view / path.name)["steps"] == len(source)
            assert keys_at(view / path.name) == steps.keys_of(source)
        with pytest.raises(replaydb.IoError, match="replaydb copy"), open_remote(view / path.name, None) as store:
            store.add(steps.one(160))
    with replaydb.open(path, priority_alpha=0.5) as store:
        assert store.restore().state == b"model" and set(steps.priorities_of(store, store[:].ids)) == {3}
        store.add(steps.one(160))
    assert keys_at(path) == list(range(61, 161))


@pytest.mark.parametrize("copier", ["this version", "the release"])
def test_a_copy_to_a_host_with_larger_pages_reads_right(path, scratch, copier):
    """Small segments must be padded anew there, or they lie in tree pages and move with each commit."""
    if copier == "the release":
        shutil.copytree(FIXTURES / "format-1-large-pages", path)
    else:
        with replaydb.open(scratch / "source", capacity=100) as store:
            store.extend(steps.make(range(3)))
        shim.set_page_bytes(65536)
        replaydb.copy(scratch / "source", path)
    assert int.from_bytes((path / "data.mdb").read_bytes()[40:44], "little") > 4096
    with replaydb.open(path) as store:
        readers = [store]
        for name in range(8):
            readers.append(replaydb.open(path, mode="r"))
            store.checkpoint(str(name), state=bytes(9000))
        assert [steps.keys_of(reader) for reader in readers] == [[0, 1, 2]] * 9


def test_a_copy_to_a_slow_disk_ends_beside_a_faster_writer(path, scratch):
    """The copy stalls at its first large write until the ring has turned three times."""

    def write(store, first, end):
        for key in range(first, end, 100):
            store.extend(steps.make(range(key, key + 100)))
            store.flush()

    def copy():
        shim.watch(path.parent)
        shim.arm(shim.Action.STOP, shim.Call.SYNC, nth=2, file="replaydb.new")
        results.put(replaydb.copy(store.path, path))

    results = Mailbox()
    store = replaydb.open(scratch / "source", capacity=20_000)
    write(store, 0, 20_000)
    live_bytes = store.stats()["live_bytes"]
    copier = Child(copy)
    assert copier.has_stopped() and live_bytes > 3 * 2**22
    write(store, 20_000, 80_000)
    assert store.stats()["disk_bytes"] < 2 * live_bytes + 2**24
    copier.signal(signal.SIGCONT)
    assert results.take(copier)["bytes_copied"] < 1.1 * live_bytes
    assert keys_at(path) == list(range(20_000))
    copier.result()
    held = store.stats()["disk_bytes"]
    write(store, 80_000, 120_000)
    assert store.stats()["disk_bytes"] <= held + 2**22
