"""`batches()`, the iterator that prefetches."""

import gc
import itertools
import os
import time

import numpy as np
import pytest

import replaydb
from support.batches import assert_identical, assert_same_batch, counted, counting


def thread_count():
    return len(os.listdir("/proc/self/task"))


def test_batches_take_the_options_of_sample_and_of_sample_sequences(store):
    store.extend(counting(0, 100))
    batch = next(store.batches(50, n_step=2, gamma=0.5, fields=["obs", "next_obs"]))
    assert batch.keys() == {"obs", "next_obs"}
    assert_identical(batch["next_obs"], np.minimum(batch["obs"] + 2, 100))
    assert set(batch.discount.tolist()) <= {0.25, 0.5}
    batch = next(store.batches(3, length=200, pad=True))
    assert_identical(batch.mask.sum(1), 100 - batch["obs"][:, 0])


@pytest.mark.parametrize("prefetch", [1, 2, 10**6])
def test_held_batches_are_never_overwritten(open_store, prefetch):
    store = open_store(capacity=200, memory="2MiB", seed=0)
    store.extend(t=np.arange(200), image=np.arange(200, dtype=np.uint8).repeat(5000).reshape(200, 5000))
    held = []
    with store.batches(32, prefetch=prefetch) as batches:
        for index, batch in enumerate(itertools.islice(batches, 60)):
            if index % 3 == 0:
                held.append((batch["t"].tolist(), batch["image"][:, ::7]))
        assert store.stats()["memory_bytes"] <= 2 * 2**20
    assert len({tuple(times) for times, _ in held}) == 20
    for times, images in held:
        assert (times == images.T).all()


def test_a_batch_larger_than_the_budget_is_still_served(open_store):
    store = open_store(capacity=10, memory="1MiB")
    store.add(x=np.ones(10_000, np.uint8))
    assert [batch["x"].sum() for batch in itertools.islice(store.batches(500), 3)] == [5_000_000] * 3


@pytest.mark.parametrize("seed_of", ["handle", "call"])
def test_seeded_batches_repeat_whatever_the_threads_and_prefetch(open_store, store, seed_of):
    store.extend(counting(0, 1000))
    store.flush()
    runs = []
    for threads, prefetch in ((1, 1), (4, 8)):
        reader = open_store(mode="r", threads=threads, seed=1 if seed_of == "handle" else None)
        runs.append(
            list(itertools.islice(reader.batches(16, prefetch=prefetch, seed=1 if seed_of == "call" else None), 20))
        )
    for left, right in zip(*runs, strict=True):
        assert_same_batch(left, right)
    assert len({tuple(batch.ids) for batch in runs[0]}) == 20


def test_new_steps_appear_after_the_queued_batches(open_store):
    store = open_store(capacity=1)
    store.add(counted(0))
    batches = store.batches(1, prefetch=2)
    next(batches)
    store.add(counted(1))
    assert [batch["obs"].item() for batch in itertools.islice(batches, 6)][3:] == [1, 1, 1]


@pytest.mark.parametrize("change", ["clear", "restore"])
def test_no_queued_batch_outlives_a_clear_or_restore(store, change):
    store.checkpoint()
    store.extend(counting(0, 10))
    batches = store.batches(4, prefetch=4)
    next(batches)
    time.sleep(0.05)
    getattr(store, change)()
    store.extend(counting(100, 110))
    assert all(batch["obs"].min() >= 100 for batch in itertools.islice(batches, 6))


def test_it_goes_on_after_an_error(store):
    batches = store.batches(2)
    with pytest.raises(replaydb.EmptyError):
        next(batches)
    store.add(counted(7))
    assert next(batches)["obs"].tolist() == [7, 7]


def test_an_iterator_made_before_the_first_step_serves_it(store):
    batches = store.batches(2)
    time.sleep(0.05)
    store.add(counted(7))
    assert next(batches)["obs"].tolist() == [7, 7]


def test_the_wait_is_reported(store):
    store.extend(counting(0, 100))
    start = time.monotonic()
    for _ in itertools.islice(store.batches(100_000), 3):
        pass
    assert 0 < store.stats()["wait_seconds"] <= time.monotonic() - start


def test_closing_or_dropping_it_ends_its_thread(open_store):
    store = open_store(capacity=10, threads=1)
    store.add(counted(0))
    gc.collect()
    before, closed = thread_count(), []
    for _ in range(10):
        next(store.batches(1))
        with store.batches(1) as batches:
            next(batches)
        closed.append(batches)
    assert thread_count() <= before + 1  # the newest thread may still be ending
    with pytest.raises(ValueError, match="closed"):
        next(closed[0])


def test_it_keeps_its_store_alive_but_not_open(path):
    replaydb.open(path, capacity=10).add(counted(7))
    batches = replaydb.open(path).batches(1)
    gc.collect()
    assert [batch["obs"].item() for batch in itertools.islice(batches, 5)] == [7] * 5
    with replaydb.open(path) as store:
        batches = store.batches(1)
    with pytest.raises(ValueError, match="closed"):
        list(itertools.islice(batches, 5))
