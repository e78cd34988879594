"""`replaydb.copy`, which makes or updates a copy of a store."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replaydb
from support.batches import assert_same_batch, counting

ROWS = np.frombuffer(np.random.default_rng(0).bytes(1000 * 10_000), np.uint8).reshape(1000, 10_000)


@pytest.fixture
def destination(tmp_path):
    return tmp_path / "copy"


def test_a_copy_has_the_steps_priorities_and_checkpoints_and_can_be_resumed(open_store, path, destination):
    store = open_store(capacity=10, priority_alpha=1.0)
    store.extend(counting(0, 5))
    store.checkpoint("early", state=b"model")
    store.extend(counting(5, 20), priority=np.arange(15.0))
    store.flush()
    assert replaydb.copy(path, destination)["steps"] == 10
    copy = open_store("copy", priority_alpha=1.0)
    assert_same_batch(copy.sample(50, seed=0), store.sample(50, seed=0))
    copy.extend(counting(20, 22))
    assert [len(episode) for episode in copy.episodes()] == [10]
    assert (copy.restore("early").state, len(copy), len(store)) == (b"model", 5, 10)


def test_a_copy_of_one_checkpoint(open_store, store, path, destination):
    for name, start in (("first", 0), ("second", 500)):
        store.extend(x=ROWS[start : start + 100])
        store.checkpoint(name)
        store.clear()
    assert replaydb.copy(path, destination, checkpoint="first")["bytes_copied"] < 1.2e6
    copy = open_store("copy")
    np.testing.assert_array_equal(copy[:]["x"], ROWS[:100])
    assert [checkpoint.name for checkpoint in copy.checkpoints()] == ["first"]


def test_a_repeat_copies_only_what_is_new(open_store, store, path, destination):
    store.extend(x=ROWS)
    store.flush()
    assert replaydb.copy(path, destination)["bytes_copied"] >= ROWS.nbytes
    assert replaydb.copy(path, destination)["bytes_copied"] < 0.01 * ROWS.nbytes
    store.extend(x=~ROWS[:100])
    store.flush()
    repeat = replaydb.copy(path, destination)
    assert repeat["bytes_copied"] < 0.15 * ROWS.nbytes and repeat["bytes_reused"] > 0.85 * ROWS.nbytes
    assert_same_batch(open_store("copy", mode="r")[:], store[:])


def test_copies_beside_a_live_writer_are_consistent(open_store, path, destination):
    store, stop = open_store(capacity=300, commit_interval=0.005), threading.Event()

    def write():
        t = 0
        while not stop.wait(0.002):
            store.extend(counting(t, t + 20), x=ROWS[t % 1000 : t % 1000 + 20])
            t += 20

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            open_store(mode="r").wait(300, timeout=60)
            for _ in range(6):
                replaydb.copy(path, destination)
                assert replaydb.verify(path, full=True)["problems"] == []
                with replaydb.open(destination, mode="r") as copy:
                    steps = copy[:]
                assert np.diff(steps["obs"]).tolist() == [1] * 299
                assert (steps["x"] == ROWS[steps["obs"] % 1000]).all()
        finally:
            stop.set()
        writing.result()


@pytest.mark.parametrize("holding", ["a file", "another store", "a copy that went on", "the source"])
def test_a_copy_never_overwrites_other_work(open_store, store, path, destination, holding):
    store.extend(counting(0, 5))
    store.flush()
    if holding == "a file":
        destination.mkdir()
        (destination / "notes.txt").write_text("keep")
    elif holding == "the source":
        destination.symlink_to(path)
    else:
        if holding == "a copy that went on":
            replaydb.copy(path, destination)
        with open_store("copy", capacity=1000) as other:
            other.extend(counting(5, 7))
    before = {file: file.read_bytes() for file in destination.iterdir() if file.suffix != ".index"}
    with pytest.raises((replaydb.Error, ValueError), match="copy"):
        replaydb.copy(path, destination)
    assert {file: file.read_bytes() for file in before} == before
