"""The same seed and the same calls give the same batches."""

import numpy as np
import pytest

import replaydb
from support.batches import assert_same_batch, counting

TUNINGS = [
    {"memory": "1MiB", "threads": 1},
    {"memory": "2MiB", "threads": 4, "commit_interval": 0.001},
    {"flush_every": 1},
    {"flush_every": 7, "memory": "1MiB"},
]


def train(store, rounds, prioritized, flush_every=None):
    """Adds, samples in every way and updates priorities. The steps depend only on the round."""
    batches = []
    for index in rounds:
        rng = np.random.default_rng(index)
        for _ in range(5):
            obs = rng.integers(0, 256, (8, 40, 40), np.uint8)
            done = rng.random(8) < 0.1
            store.add_batch(image=obs, x=np.zeros(8), next_x=np.zeros(8), reward=rng.random(8), done=done)
        if flush_every and index % flush_every == 0:
            store.flush()
        batches += [store.sample(16, n_step=3), store.sample_sequences(2, 4), store.sample_sequences(2, 9, pad=True)]
        batches.append(store.sample_sequences(2, 5, across_episodes=True))
        if prioritized:
            store.update_priorities(batches[-4].ids, rng.exponential(1, 16))
    return batches


def assert_same_batches(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        assert_same_batch(left, right, ids=False)


@pytest.mark.parametrize("alpha", [None, 0.7])
def test_memory_threads_and_commit_timing_change_nothing(open_store, alpha):
    def run(name, flush_every=None, **tuning):
        return train(
            open_store(name, capacity=1000, seed=5, priority_alpha=alpha, **tuning), range(50), alpha, flush_every
        )

    expected = run("default")
    for index, tuning in enumerate(TUNINGS):
        assert_same_batches(run(f"tuned{index}", **tuning), expected)


@pytest.mark.parametrize("alpha", [None, 0.7])
def test_a_restored_run_repeats_itself_also_after_compacting_and_copying(open_store, path, alpha):
    with open_store(capacity=500, priority_alpha=alpha) as store:
        train(store, range(20), alpha, flush_every=3)
        store.checkpoint("here")
        expected = train(store, range(20, 40), alpha)
        store.restore(cut=False)
        assert_same_batches(train(store, range(20, 40), alpha, flush_every=2), expected)
    replaydb.compact(path)
    replaydb.copy(path, path.with_name("copy"), checkpoint="here")
    for name in ("store", "copy"):
        store = open_store(name, priority_alpha=alpha, memory="1MiB", seed=99)
        store.restore(cut=False)
        assert_same_batches(train(store, range(20, 40), alpha), expected)


@pytest.mark.parametrize("alpha", [None, 0.7])
def test_a_calls_seed_depends_only_on_the_contents(open_store, alpha):
    wrapped, fresh = (open_store(name, capacity=3000, priority_alpha=alpha) for name in ("wrapped", "fresh"))
    for store, start in ((wrapped, 0), (fresh, 7000)):
        for t in range(start, 10_000, 500):
            store.extend(counting(t, t + 500, end="truncated"), priority=alpha and np.arange(t, t + 500) % 13 / 7)
            if store is wrapped:
                store.sample(3)
                store.flush()
    for draw in (lambda store: store.sample(64, seed=3), lambda store: store.sample_sequences(64, 499, seed=3)):
        assert_same_batch(draw(wrapped), draw(fresh), ids=False)
    assert wrapped.sample(64, seed=3).ids.tolist() != wrapped.sample(64, seed=4).ids.tolist()


def test_reads_seeded_calls_and_failed_calls_leave_the_random_stream_alone(open_store):
    plain, busy = (open_store(name, capacity=100, seed=1) for name in ("plain", "busy"))
    for store in (plain, busy):
        store.extend(counting(0, 100))
    busy.sample(5, seed=7)
    busy.checkpoint()
    list(busy.episodes())
    with pytest.raises(ValueError, match="nothing"):
        busy.sample(5, fields="nothing")
    assert_same_batch(busy.sample(64), plain.sample(64), ids=False)


def test_handles_with_other_seeds_or_none_draw_differently(open_store, store):
    store.extend(counting(0, 100))
    store.flush()
    draws = [tuple(open_store(mode="r", seed=seed).sample(32)["obs"]) for seed in (None, None, 0, 1, 1)]
    assert len(set(draws)) == 4 and draws[3] == draws[4]
