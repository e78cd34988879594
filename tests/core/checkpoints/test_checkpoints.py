"""Checkpoint, restore, clear and resize."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import replaydb
from support.batches import assert_identical, assert_same_batch, counting


def names(store):
    return [checkpoint.name for checkpoint in store.checkpoints()]


def test_a_checkpoint_restores_whole_after_wraps_and_a_clear(open_store):
    store = open_store(capacity=200, memory="1MiB")
    rng = np.random.default_rng(0)

    def play(steps):
        frames = rng.integers(0, 256, (steps + 4, 40, 40), np.uint8)
        for t in range(steps):
            store.add(obs=frames[t : t + 4], next_obs=frames[t + 1 : t + 5])
        store.flush()

    play(330)
    saved = store[:]
    store.checkpoint("phase")
    for _ in range(5):
        play(200)
    store.clear()
    assert len(store) == 0
    play(300)
    store.close()
    store = open_store()
    assert store.restore("phase").steps == 200
    assert_same_batch(store[:], saved)


def test_named_checkpoints_stay_and_of_unnamed_ones_the_newest_two(store):
    store.checkpoint("a", state=b"old")
    store.checkpoint("b")
    unnamed = [store.checkpoint().name for _ in range(4)]
    store.checkpoint("a", state=b"new")
    assert names(store) == ["b", *unnamed[2:], "a"]
    assert store.restore().state == b"new"
    store.drop_checkpoint("a")
    assert store.restore().name == unnamed[3]


def test_a_checkpoint_and_verify_read_no_more_for_each_earlier_one(store, path):
    def reads(call, *arguments):
        def count():
            with open("/proc/self/io") as counts:
                return next(int(line.split()[1]) for line in counts if line.startswith("syscr"))

        before = count()
        call(*arguments)
        return count() - before

    making, verifying = [], []
    for number in range(1, 301):
        store.extend(counting(0, 3))
        store.flush()
        making.append(reads(store.checkpoint, f"phase {number}"))
        if number in (30, 300):
            verifying.append(reads(replaydb.verify, path))
    assert min(making[-10:]) < 2 * min(making[20:30])
    assert verifying[1] < 20 * verifying[0]


def test_any_phase_can_be_returned_to(store):
    for phase in range(3):
        store.extend(counting(10 * phase, 10 * phase + 2))
        store.checkpoint(f"phase {phase}")
        store.clear()
    for phase in (0, 2, 1):
        store.restore(f"phase {phase}")
        assert store[:]["obs"].tolist() == [10 * phase, 10 * phase + 1]
        assert store.stats()["added"] == 2 * (phase + 1)
    store.clear(checkpoints=True)
    assert (len(store), names(store)) == (0, [])


@pytest.mark.parametrize("size", [None, 0, 10, 20_000_000])
def test_state_of_any_size_loads_without_restoring(open_store, size):
    state = None if size is None else np.random.default_rng(0).bytes(size)
    with open_store(capacity=10, memory="1MiB") as store:
        store.checkpoint(state=state)
        store.extend(counting(0, 3))
    with open_store(mode="r") as reader:
        (checkpoint,) = reader.checkpoints()
        assert len(reader) == 3
    assert checkpoint.state == state


def test_the_state_of_a_replaced_checkpoint_is_never_its_successors(store):
    store.checkpoint("best", state=b"first")
    (stale,) = store.checkpoints()
    store.checkpoint("best", state=b"other")
    with pytest.raises(replaydb.NotFoundError, match="best"):
        _ = stale.state


@pytest.mark.parametrize("name", ["../up", "ü <b>\n", "a" * 200, "0"])
def test_a_name_is_just_text(open_store, tmp_path, name):
    with open_store(capacity=10) as store:
        store.checkpoint(name)
    assert open_store().restore(name).name == name
    assert [entry.name for entry in tmp_path.iterdir()] == ["store"]


def test_a_missing_checkpoint_is_named(open_store, store):
    store.extend(counting(0, 3))
    with pytest.raises(replaydb.NotFoundError):
        store.restore()
    store.checkpoint("there")
    for call in (store.restore, store.drop_checkpoint, lambda name: open_store(mode="r", checkpoint=name)):
        with pytest.raises(replaydb.NotFoundError, match="elsewhere"):
            call("elsewhere")
    assert len(store) == 3


@pytest.mark.parametrize(("cut", "expected"), [(True, [2, 1]), (False, [3])])
def test_restore_cuts_unless_told_otherwise(open_store, cut, expected):
    with open_store(capacity=10) as store:
        store.extend(obs=[0, 1])
        store.checkpoint()
        store.extend(obs=[7, 8])
        store.end_episode()
    store = open_store()
    store.restore(cut=cut)
    store.add(obs=2)
    assert [len(episode) for episode in store.episodes()] == expected


def test_an_opened_checkpoint_stays_as_it_was_and_keeps_its_priorities(open_store):
    store = open_store(capacity=5, priority_alpha=1.0, priority_eps=0)
    store.extend(counting(0, 5), priority=[0, 0, 1, 0, 0])
    store.checkpoint("then")
    view = open_store(mode="r", checkpoint="then", priority_alpha=1.0)
    store.update_priorities(store[:].ids, np.ones(5))
    store.extend(counting(5, 50))
    store.clear()
    assert view[:]["obs"].tolist() == [0, 1, 2, 3, 4]
    assert set(view.sample(50, n_step=9)["reward"].round(1).tolist()) == {np.float32(8.9).item()}
    assert pickle.loads(pickle.dumps(view))[:]["obs"].tolist() == [0, 1, 2, 3, 4]


def test_an_opened_checkpoint_that_is_dropped_gives_its_steps_or_says_so(open_store):
    store, rng = open_store(capacity=100), np.random.default_rng(0)
    store.extend(x=rng.integers(0, 256, (100, 10_000), np.uint8))
    store.checkpoint("then")
    view = open_store(mode="r", checkpoint="then", memory="1MiB")
    store.drop_checkpoint("then")
    for _ in range(8):
        store.extend(x=rng.integers(0, 256, (100, 10_000), np.uint8))
        store.flush()
    with pytest.raises(replaydb.NotFoundError, match="then"):
        view[:]


RESUME = """
import pickle, sys
import replaydb
with replaydb.open(sys.argv[1], priority_alpha=0.6, memory="1MiB") as store:
    store.restore(cut=False)
    batches = []
    for _ in range(5):
        batches.append(store.sample(32))
        store.update_priorities(batches[-1].ids, batches[-1]["obs"] % 7)
sys.stdout.buffer.write(pickle.dumps(batches))
"""


def test_a_new_process_draws_the_same_batches_after_restoring(open_store, path):
    with open_store(capacity=500, priority_alpha=0.6) as store:
        store.extend(counting(0, 700), priority=np.random.default_rng(0).exponential(1, 700))
        store.sample(32)
        store.checkpoint()
        batches = []
        for _ in range(5):
            batches.append(store.sample(32))
            store.update_priorities(batches[-1].ids, batches[-1]["obs"] % 7)
    resumed = pickle.loads(
        subprocess.run([sys.executable, "-c", RESUME, path], check=True, stdout=subprocess.PIPE).stdout
    )
    for actual, expected in zip(resumed, batches, strict=True):
        assert_same_batch(actual, expected)


def test_growing_keeps_everything_and_brings_nothing_back(open_store):
    store = open_store(capacity=10)
    store.extend(counting(0, 15))
    store.resize(4)
    store.resize("1k")
    store.extend(counting(15, 30))
    store.close()
    assert_identical(open_store(capacity=1000)[:]["obs"], np.arange(11, 30))


@pytest.mark.parametrize(("resized", "restored"), [(2, 10), (6, 6), (50, 50)])
def test_a_checkpoint_restores_whole_after_a_resize(open_store, resized, restored):
    store = open_store(capacity=10)
    store.extend(counting(0, 5))
    store.checkpoint()
    store.resize(resized)
    store.restore()
    assert (len(store), store.capacity) == (5, restored)
