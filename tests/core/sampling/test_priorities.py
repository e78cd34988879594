"""Priorities, weights and their updates."""

import numpy as np
import pytest

import replaydb
from support.batches import counted, counting


@pytest.fixture
def store(open_store):
    return open_store(capacity=10, seed=0, priority_alpha=0.5, priority_eps=0)


def priorities(store):
    return store.priorities(store[:].ids).tolist()


def weights(store, beta=1.0):
    batch = store.sample(2000, beta=beta)
    return dict(zip(batch["obs"].tolist(), batch.weights.tolist(), strict=True))


def test_a_new_step_gets_the_largest_priority_so_far(store):
    store.extend(counting(0, 2))
    assert priorities(store) == [1, 1]
    store.update_priorities(store[1:].ids, [16])
    store.update_priorities(store[1:].ids, [4])
    store.add(counted(2))
    assert store.stats()["total_mass"] == pytest.approx(1 + 2 + 4)
    assert weights(store) == pytest.approx({0: 1, 1: 1 / 2, 2: 1 / 4})


def test_weights_follow_the_least_positive_live_mass(store):
    store.extend(counting(0, 10), priority=[1, 0, *[16] * 7, 64])
    assert weights(store, 0.5) == pytest.approx({0: 1, **dict.fromkeys(range(2, 9), 0.5), 9: 8**-0.5})
    store.add(counted(10), priority=16)
    assert weights(store) == pytest.approx({**dict.fromkeys(range(2, 11), 1), 9: 0.5})


def test_of_duplicates_the_last_wins(store):
    store.extend(counting(0, 2))
    store.update_priorities(store[[0, 1, 0]].ids, [9, 4, 0.25])
    assert priorities(store) == pytest.approx([0.25, 4])


def test_the_padded_ids_of_sequences_can_be_updated(store):
    store.extend(counting(0, 1))
    batch = store.sample_sequences(1, 3, pad=True)
    assert store.update_priorities(batch.ids, [[4, 9, 9]]) == 1
    assert priorities(store) == pytest.approx([4])


@pytest.mark.parametrize("fate", ["evicted", "cleared", "restored away", "restored away and reopened"])
def test_a_late_update_changes_nothing(open_store, store, fate):
    store.checkpoint()
    store.extend(counting(0, 10))
    late = store.sample(100).ids
    if fate == "cleared":
        store.clear()
    elif fate.startswith("restored"):
        store.restore()
    if fate.endswith("reopened"):
        store.close()
        store = open_store(priority_alpha=0.5)
    store.extend(counting(10, 20))
    assert store.update_priorities(late, np.full(100, 99.0)) == 0
    store.add(counted(20))
    assert priorities(store) == [1] * 10
    assert np.isnan(store.priorities(late)).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_a_bad_priority_rejects_the_whole_call(store, bad):
    store.extend(counting(0, 3))
    for call in (
        lambda: store.update_priorities(store[:].ids, [5, 5, bad]),
        lambda: store.extend(counting(3, 6), priority=[5, 5, bad]),
        lambda: store.add_batch(counting(3, 6), priority=[5, 5, bad]),
        lambda: store.add(counted(3), priority=bad),
    ):
        with pytest.raises(ValueError, match="priorit"):
            call()
    store.add(counted(3))
    assert priorities(store) == [1] * 4


def test_extreme_priorities_give_finite_weights(open_store):
    store = open_store(capacity=10, seed=0, priority_alpha=1.0, priority_eps=0)
    store.extend(counting(0, 4), priority=[1e-30, 3e38, 3e38, 3e38])
    batch = store.sample(300)
    assert set(batch["obs"].tolist()) == {1, 2, 3}
    assert np.isfinite(batch.weights).all()


def test_a_store_without_mass_is_empty(store):
    store.extend(counting(0, 3), priority=0)
    with pytest.raises(replaydb.EmptyError):
        store.sample(1)
    store.update_priorities(store[1:2].ids, [1])
    assert weights(store) == {1: 1}


def test_shrinking_keeps_the_priorities_of_the_newest(open_store, store):
    store.extend(counting(0, 10), priority=np.arange(1, 11) ** 2)
    store.resize(4)
    store.close()
    assert weights(open_store(priority_alpha=0.5)) == pytest.approx({t: 7 / (t + 1) for t in range(6, 10)})


def test_a_store_can_gain_priorities(open_store):
    with open_store(capacity=10) as store:
        store.extend(counting(0, 3))
        store.checkpoint("uniform")
    with open_store(priority_alpha=1.0, priority_eps=0) as store:
        store.update_priorities(store[:1].ids, [4])
    store = open_store(priority_alpha=1.0)
    assert weights(store) == pytest.approx({0: 0.25, 1: 1, 2: 1})
    store.restore("uniform")
    assert weights(store) == {0: 1, 1: 1, 2: 1}


def test_a_writer_without_alpha_keeps_the_priorities_going(open_store, store):
    store.extend(counting(0, 2), priority=[1, 16])
    store.close()
    with open_store() as actor:
        actor.add(counted(2))
        actor.add(counted(3), priority=4)
    assert weights(open_store(priority_alpha=0.5)) == pytest.approx({0: 1, 1: 1 / 4, 2: 1 / 4, 3: 1 / 2})


def test_updates_reach_other_handles_at_a_flush(open_store, store):
    store.extend(counting(0, 2))
    store.flush()
    reader = open_store(mode="r", priority_alpha=0.5)
    assert weights(reader) == {0: 1, 1: 1}
    store.update_priorities(store[:].ids, [4, 1])
    store.flush()
    assert weights(reader) == pytest.approx({0: 0.5, 1: 1})


def test_many_updates_survive_checkpoints_and_reopening_in_a_small_budget(open_store):
    settings = {"capacity": 300_000, "memory": "1MiB", "priority_alpha": 1.0}
    store, rng = open_store(**settings), np.random.default_rng(0)
    store.extend(x=np.zeros(300_000, np.uint8))
    ids, expected, saved = store[:].ids, np.ones(300_000), {}
    for name in "abc":
        for _ in range(3):
            chosen = rng.choice(300_000, 40_000, replace=False)
            expected[chosen] = rng.uniform(1, 9, 40_000)
            store.update_priorities(ids[chosen], expected[chosen])
        store.checkpoint(name)
        saved[name] = expected.copy()
    store.close()
    store = open_store(**settings)
    for name in "cab":
        store.restore(name)
        np.testing.assert_allclose(store.priorities(ids[::17]), saved[name][::17], rtol=1e-5)
        assert store.stats()["total_mass"] == pytest.approx(saved[name].sum(), rel=1e-4)


def test_a_handle_that_updates_priorities_does_not_draw_uniformly(open_store):
    t = np.arange(100)
    with open_store(capacity=100, priority_alpha=0.5) as first:
        ids = first.extend(t=t, done=t % 10 == 9)
    store = open_store()
    store.sample(4)
    store.update_priorities(ids, 1.0 * (t == 7))
    view = store.view(where=[("t", "<", 50)])
    for draw in (store.sample, view.sample, lambda n: store.sample_sequences(n, 2), lambda n: next(store.batches(n))):
        with pytest.raises(replaydb.SchemaError, match=r"priority_alpha=0\.5"):
            draw(4)
    assert sum(len(batch.ids) for batch in store.epoch(30)) == 100
    store.flush()
    assert len(set(open_store(mode="r", seed=0).sample(50)["t"])) > 20
    assert np.mean(open_store(priority_alpha=0.5, seed=0).sample(100)["t"] == 7) > 0.8
