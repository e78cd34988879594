"""Draws among the newest steps, and draws without replacement."""

import itertools

import numpy as np
import pytest

import replaydb
from support.batches import assert_same_batch, labelled
from support.frequencies import assert_frequencies, assert_uniform


def test_the_newest_live_steps_are_drawn_uniformly(open_store):
    store = open_store(capacity=100, seed=0)
    ids = labelled(store, 150)
    store.drop_episodes(store.episodes(ids=ids[135]))
    newest = [*range(115, 130), *range(140, 150)]
    assert_uniform(store.sample(40_000, last=25)["obs"], newest)
    with store.batches(40_000, last=25) as batches:
        assert_uniform(next(batches)["obs"], newest)
    assert_uniform(store.view(where=[("third", "==", 0)]).sample(40_000, last=6)["obs"], [123, 126, 129, 141, 144, 147])
    assert sorted(t for batch in store.epoch(7, last=25) for t in batch["obs"]) == newest
    assert_same_batch(store.sample(50, last="1000M", seed=1), store.sample(50, seed=1))


@pytest.mark.parametrize("memory", ["1MiB", "64MiB"])
@pytest.mark.parametrize("where", [None, [("third", "<", 2)]])
def test_the_newest_are_drawn_by_priority_however_large_the_older_ones_are(open_store, memory, where):
    store = open_store(capacity=100_000, seed=0, priority_alpha=1, priority_eps=0, memory=memory)
    t = np.arange(131_500)  # The newest steps wrap around the end of the sum tree's ring.
    priorities = np.where(t < 130_000, 1e30, 1 + t % 5)
    labelled(store, len(t), priority=np.where(t == 129_000, 1e-3, priorities))
    newest = t[t % 3 < (2 if where else 3)][-900:]
    batch = (store.view(where=where) if where else store).sample(100_000, last=900, beta=1)
    masses = dict(zip(newest.tolist(), priorities[newest], strict=True))
    assert_frequencies(batch["obs"], masses, unlike={"is uniform": dict.fromkeys(masses, 1)})
    np.testing.assert_allclose(batch.weights, 1 / priorities[batch["obs"]], rtol=1e-5)


@pytest.mark.parametrize("alpha", [None, 1])
@pytest.mark.parametrize("short_episodes", [0, 3000])  # So many make windows too rare to find by trial.
def test_windows_start_among_the_newest(open_store, alpha, short_episodes):
    store = open_store(capacity=10_000, seed=0, priority_alpha=alpha)
    labelled(store, 40, length=20)
    labelled(store, short_episodes, length=1)
    for last, starts in [(30, [*range(10, 17), *range(20, 37)]), (12, range(28, 37))]:
        assert_uniform(store.sample_sequences(20_000, 4, last=short_episodes + last)["obs"][:, 0], starts)
    with pytest.raises(replaydb.EmptyError, match=f"among the newest {short_episodes + 3} steps"):
        store.sample_sequences(1, 4, last=short_episodes + 3)


def test_newest_steps_without_mass_are_refused(open_store):
    store = open_store(capacity=100, priority_alpha=1, priority_eps=0)
    labelled(store, 10, priority=[1] * 7 + [0] * 3)
    with pytest.raises(replaydb.EmptyError, match="among the newest 3 steps has mass 0"):
        store.sample(1, last=3)
    assert set(store.sample(20, last=4)["obs"]) == {6}


@pytest.mark.parametrize(("last", "error"), [(0, ValueError), (-1, ValueError), (2.5, ValueError), ([3], TypeError)])
def test_a_wrong_last_is_refused(store, last, error):
    labelled(store)
    with pytest.raises(error, match="last must"):
        store.sample(1, last=last)


@pytest.mark.parametrize("steps", [3, 5, 17])
def test_every_order_of_distinct_steps_is_as_likely(store, steps):
    labelled(store, steps)
    drawn = np.array([store.sample(3, replace=False, fields="obs")["obs"] for _ in range(30_000)])
    count = 3 if steps < 10 else 2
    orders = [np.polyval(order, 20) for order in itertools.permutations(range(steps), count)]
    assert_uniform(np.polyval(drawn[:, -count:].T, 20), orders)


def test_distinct_steps_go_with_the_other_options(open_store):
    store = open_store(capacity=100, seed=0)
    ids = labelled(store, 150)
    store.drop_episodes(store.episodes(ids=ids[70]))
    whole = store.sample(90, replace=False, n_step=3, offsets={"third": [-1, 0]}, seed=1)
    assert sorted(whole["obs"]) == store[:]["obs"].tolist() and (whole.weights == 1).all()
    again = store.get(whole.ids, n_step=3, offsets={"third": [-1, 0]})
    assert all(np.array_equal(whole[name], again[name]) for name in whole)
    view = store.view(where=[("third", "==", 0)])
    assert sorted(view.sample(4, replace=False, last=4)["obs"]) == [138, 141, 144, 147]
    with view.batches(10, replace=False) as batches:
        drawn = [next(batches)["obs"] for _ in range(3000)]
    assert {len(set(batch)) for batch in drawn} == {10}
    assert_uniform(drawn, view[:]["obs"].tolist())


def test_too_few_distinct_steps_and_priorities_are_refused(open_store):
    store = open_store(capacity=100)
    labelled(store, 10)
    for source, options, count in [
        (store, {}, 10),
        (store, {"last": 4}, 4),
        (store.view(where=[("obs", "<", 2)]), {}, 2),
    ]:
        with pytest.raises(replaydb.EmptyError, match=f"has {count} steps to draw from.*, not {count + 1} distinct"):
            source.sample(count + 1, replace=False, **options)
    with pytest.raises(TypeError, match="replace"):
        store.batches(2, length=2, replace=False)
    prioritized = open_store("other", capacity=100, priority_alpha=0.5)
    labelled(prioritized, 10)
    with pytest.raises(ValueError, match="priority_alpha"):
        prioritized.sample(2, replace=False)
