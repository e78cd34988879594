"""replaydb.copy and replaydb.merge."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replaydb
from replaydb import Field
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


@pytest.fixture
def halves(open_store):
    """The second goes on where the first stops, on the same stream, but is another run."""
    for name, start in (("first", 0), ("second", 5)):
        with open_store(name, capacity=10, priority_alpha=1.0) as store:
            store.extend(counting(start, start + 2, end="terminated"), priority=start + 1)
            store.extend(counting(start + 2, start + 5), priority=start + 2)
    return [store.path.with_name(name) for name in ("first", "second")]


def test_merge_joins_steps_episodes_and_priorities(open_store, halves, path):
    assert replaydb.merge(halves, path)["steps"] == 10
    merged = open_store(priority_alpha=1.0, seed=0)
    assert merged[:]["obs"].tolist() == list(range(10))
    assert [(len(episode), episode.complete) for episode in merged.episodes()] == [(2, True), (3, False)] * 2
    assert merged.priorities(merged[:].ids) == pytest.approx([1, 1, 2, 2, 2, 6, 6, 7, 7, 7])
    assert set(merged.sample_sequences(50, 5, across_episodes=True)["obs"][:, 0].tolist()) == {0, 5}


def test_merge_into_a_smaller_capacity_keeps_the_last(open_store, halves, path):
    assert replaydb.merge(halves, path, capacity=7)["steps"] == 7
    assert open_store()[:]["obs"].tolist() == list(range(3, 10))


def test_merge_keeps_reduced_variable_and_optional_fields(open_store, path):
    fields = {
        "image": Field(grayscale=True, resize=(4, 4)),
        "depth": Field(store_as="float16"),
        "words": Field((None,), "int32", optional=True),
    }
    with open_store("source", capacity=10, fields=fields) as source:
        source.extend(image=ROWS[:3, :1200].reshape(3, 20, 20, 3), depth=[0.1, 0.2, 0.3], words=[[1], None, [2, 3]])
        expected = source[:], source.fields
    replaydb.merge([source.path], path)
    assert_same_batch(open_store()[:], expected[0], ids=False)
    assert open_store().fields == expected[1]


def test_merge_refuses_differing_fields_and_an_existing_destination(open_store, halves, path):
    with open_store("odd", capacity=10) as odd:
        odd.extend(counting(0, 2), extra=[1, 2])
    with pytest.raises(replaydb.SchemaError, match="extra"):
        replaydb.merge([*halves, odd.path], path)
    assert not path.exists()
    with pytest.raises(FileExistsError):
        replaydb.merge(halves, halves[0])
    assert len(open_store("first")) == 5
