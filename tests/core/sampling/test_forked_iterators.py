"""An iterator that a forked child inherits, and then uses from several threads at once."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

THREADS = 8


def in_child(body):
    child = multiprocessing.get_context("fork").Process(target=body)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


def at_once(call):
    barrier = threading.Barrier(THREADS)

    def work(_):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(THREADS)))


def test_threads_of_a_child_share_one_supply_of_batches(store):
    store.extend(t=np.arange(1000))
    batches = store.batches(64)
    next(batches)

    def draw():
        drawn = at_once(lambda: [tuple(next(batches)["t"]) for _ in range(5)])
        assert len({batch for own in drawn for batch in own}) == 5 * THREADS

    for _ in range(10):
        assert in_child(draw) == 0


def test_threads_of_a_child_get_the_rest_of_an_epoch_once(store):
    store.extend(t=np.arange(1000))
    epoch = store.epoch(10, shuffle=False)
    next(epoch)

    def finish():
        drawn = at_once(lambda: [t for batch in epoch for t in batch["t"].tolist()])
        assert sorted(t for own in drawn for t in own) == list(range(10, 1000))

    for _ in range(10):
        assert in_child(finish) == 0


@pytest.mark.parametrize("closed_in", ["parent", "child"])
def test_a_closed_iterator_stays_closed_in_a_child(store, closed_in):
    store.extend(t=np.arange(10))
    batches = store.batches(4)
    if closed_in == "parent":
        batches.close()

    def draw():
        if closed_in == "child":
            batches.close()
        with pytest.raises(ValueError, match="closed"):
            next(batches)

    assert in_child(draw) == 0
