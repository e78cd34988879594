"""The samples-per-insert limiter."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import TimeoutError as StillRunning

import pytest

import replaydb
from replaydb import Limiter


def calls_until_blocked(call):
    for count in range(10_000):
        try:
            call()
        except replaydb.TimeoutError:
            return count
    raise AssertionError("the limiter never blocked")


def test_each_side_may_run_the_tolerance_ahead(open_store):
    store = open_store(capacity=1000, limiter=Limiter(2, min_size=10, tolerance=20, timeout=0.01))
    store.extend(x=range(9))
    assert calls_until_blocked(lambda: store.sample(1)) == 0
    store.add(x=9)
    assert calls_until_blocked(lambda: store.sample(1)) == pytest.approx(20, abs=1)
    added = calls_until_blocked(lambda: store.add(x=0))
    assert added == pytest.approx(20, abs=1)
    assert len(store) == 10 + added
    assert calls_until_blocked(lambda: store.sample(4)) == pytest.approx(10, abs=1)


def test_calls_larger_than_the_tolerance_do_not_deadlock(open_store):
    store = open_store(capacity=1000, limiter=Limiter(1, tolerance=1, timeout=30))
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(lambda: [store.extend(x=range(50)) for _ in range(20)])
        sampled = sum(len(store.sample(64).ids) for _ in range(15))
        adding.result()
    assert (len(store), sampled) == (1000, 960)


def test_prefetched_batches_are_limited_too(open_store):
    store = open_store(capacity=1000, limiter=Limiter(1, tolerance=40, timeout=0.05))
    store.add(x=0)
    with store.batches(10) as batches:
        assert calls_until_blocked(lambda: next(batches)) == pytest.approx(4, abs=1)


def test_a_handle_without_a_limiter_is_not_held_up(open_store):
    limited = open_store(capacity=1000, limiter=Limiter(1, tolerance=5, timeout=0.01))
    calls_until_blocked(lambda: limited.add(x=0))
    free = open_store()
    free.extend(x=range(100))
    assert len(list(itertools.islice(free.batches(100), 5))) == 5


def test_closing_wakes_a_blocked_call(open_store):
    store = open_store(capacity=10, limiter=Limiter(1, min_size=5, timeout=200))
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(store.sample, 1)
        with pytest.raises(StillRunning):
            blocked.result(0.05)
        store.close()
        with pytest.raises(ValueError, match="closed"):
            blocked.result(30)


ACTOR = """
import sys
import replaydb
with replaydb.open(sys.argv[1], limiter=replaydb.Limiter(4, min_size=20, tolerance=100, timeout=60)) as store:
    for t in range(520):
        store.add(t=t)
"""


def test_an_actor_and_a_learner_process_stay_in_step(open_store, path):
    learner = open_store(capacity=1000, limiter=Limiter(4, min_size=20, tolerance=100, timeout=60))
    with subprocess.Popen([sys.executable, "-c", ACTOR, path]) as actor:
        for sampled in range(0, 2000, 10):
            learner.sample(10)
            assert 4 * (len(learner) - 20) <= sampled + 10 + 100 + 4
    assert actor.returncode == 0
    assert len(learner) == 520
    impatient = open_store(limiter=Limiter(4, min_size=20, tolerance=100, timeout=0.01))
    assert calls_until_blocked(lambda: impatient.sample(10)) == pytest.approx(10, abs=1)


@pytest.mark.parametrize("way", ["sample", "batches", "mix"])
def test_a_draw_that_fails_does_not_count(open_store, way):
    store = open_store(capacity=1000, limiter=Limiter(1, tolerance=20, timeout=0.01))
    store.add(x=0)
    draws = {
        "sample": lambda: store.sample_sequences(4, 2),
        "batches": lambda: next(store.batches(4, length=2)),
        "mix": lambda: replaydb.mix({"a": (store, 1), "b": (open_store("empty", capacity=1), 1)}).sample(8),
    }
    for _ in range(10):
        with pytest.raises(replaydb.EmptyError):
            draws[way]()
    assert calls_until_blocked(lambda: store.sample(1)) == 21


def test_a_mix_that_one_limiter_holds_up_counts_for_none(open_store):
    ready = open_store(capacity=10, limiter=Limiter(1, tolerance=20, timeout=0.01))
    waiting = open_store("waiting", capacity=10, limiter=Limiter(1, min_size=5, timeout=0.01))
    ready.add(x=0)
    assert calls_until_blocked(lambda: replaydb.mix({"a": (ready, 1), "b": (waiting, 1)}).sample(20)) == 0
    assert calls_until_blocked(lambda: ready.sample(1)) == 21


def test_steps_that_are_refused_do_not_count(open_store):
    store = open_store(capacity=10, limiter=Limiter(1, tolerance=20, timeout=0.01))
    store.add(x=0)
    with pytest.raises(ValueError, match="65536"):
        store.add_batch(x=range(70_000))
    assert calls_until_blocked(lambda: store.add(x=0)) == 21
