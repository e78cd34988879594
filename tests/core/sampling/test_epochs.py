"""`epoch()`, which gives each step once."""

import time

import numpy as np
import pytest

import replaydb
from support.batches import labelled
from support.frequencies import assert_uniform
from support.threads import repeating


def test_an_epoch_repeats_with_a_seed_and_puts_any_step_anywhere(store):
    labelled(store, 12)

    def order(**options):
        return np.concatenate([batch["obs"] for batch in store.epoch(5, **options)]).tolist()

    assert len(store.epoch(5)) == 3 and order(shuffle=False) == list(range(12))
    assert order(seed=1) == order(seed=1, prefetch=0) != order(seed=2) and order() != order()
    orders = np.array([next(store.epoch(12, seed=seed, prefetch=0, fields="obs"))["obs"] for seed in range(20_000)])
    assert_uniform(orders[:, 0] * 12 + orders[:, 1], [pair for pair in range(144) if pair % 13])


@pytest.mark.parametrize("how", ["evicted", "dropped", "cleared"])
def test_steps_that_go_are_left_out_of_an_epoch_also_from_queued_batches(open_store, how):
    store = open_store(capacity=120)
    ids = labelled(store)
    epoch = store.epoch(7, prefetch=4)
    first = set(next(epoch).ids.tolist())
    {
        "evicted": lambda: labelled(store, 50),
        "dropped": lambda: store.drop_episodes(store.episodes(ids=ids[:50])),
        "cleared": store.clear,
    }[how]()
    rest = list(epoch)
    kept = set() if how == "cleared" else set(ids[50:].tolist()) - first
    assert sorted(step_id for batch in rest for step_id in batch.ids.tolist()) == sorted(kept)
    assert all(len(batch.ids) == 7 for batch in rest[:-1]) and next(epoch, None) is None


def test_a_second_pass_over_one_epoch_warns(store):
    labelled(store, 12)
    assert len(list(epoch := store.epoch(5))) == 3
    with pytest.warns(RuntimeWarning, match="does not start again"):
        assert not list(epoch)


def test_an_epoch_of_windows_needs_padding(store):
    labelled(store, 20)
    assert sum(batch.mask.sum() for batch in store.epoch(8, length=2, pad=True)) == 38
    with pytest.raises(ValueError, match="pad=True"):
        store.epoch(8, length=2)


def test_an_epoch_gives_no_step_twice_beside_other_writers(open_store):
    store, other = (open_store(capacity=10**6, shared=True, commit_interval=1000) for _ in range(2))
    store.add(t=0)
    with repeating(lambda: (store.add(t=1), time.sleep(1e-4))):
        for _ in range(30):
            epoch = store.epoch(4096, prefetch=0)
            other.extend(t=[2] * 5)
            other.flush()
            batches = list(epoch)
            ids = np.concatenate([batch.ids for batch in batches])
            assert len(set(ids.tolist())) == len(ids)


def test_an_epoch_does_not_end_early_when_the_file_is_rewritten(open_store, path):
    with open_store(capacity=120) as store:
        store.drop_episodes(store.episodes(ids=labelled(store)[50]))
    epoch = open_store(mode="r").epoch(2, prefetch=0)
    next(epoch)
    replaydb.compact(path)
    with pytest.raises(replaydb.NotFoundError, match="start another epoch"):
        list(epoch)
