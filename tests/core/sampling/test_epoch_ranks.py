"""Epochs that several ranks share, and that start in the middle."""

import itertools

import numpy as np
import pytest

import replaydb
from support.batches import labelled


def listed(epoch):
    count, batches = len(epoch), [batch["obs"].tolist() for batch in epoch]
    assert len(batches) == count
    return batches


@pytest.mark.parametrize("drop_last", [False, True])
def test_the_ranks_get_each_step_once_in_equally_many_batches_from_any_start(store, drop_last):
    labelled(store, 26)
    for steps, ranks, n in itertools.product(range(27), (1, 2, 3, 5), (1, 2, 4)):
        view = store.view(where=[("obs", "<", steps)])
        options = {"seed": 3, "world_size": ranks, "drop_last": drop_last, "prefetch": steps % 2, "fields": "obs"}
        if not drop_last and (steps % ranks if n == 1 else 0 < steps < ranks):
            with pytest.raises(ValueError, match="drop_last=True"):
                view.epoch(n, **options)
            continue
        of_ranks = [listed(view.epoch(n, rank=rank, **options)) for rank in range(ranks)]
        (count,) = {len(batches) for batches in of_ranks}
        sizes = {len(batch) for batches in of_ranks for batch in batches}
        seen = sorted(t for batches in of_ranks for batch in batches for t in batch)
        if drop_last:
            assert count == steps // (n * ranks) and sizes <= {n} and len(set(seen)) == len(seen)
        else:
            assert count == -(-steps // (n * ranks)) and sizes <= set(range(1, n + 1)) and seen == list(range(steps))
        for start in {min(count, 1), max(count - 1, 0), count}:
            assert listed(view.epoch(n, rank=ranks - 1, start=start, **options)) == of_ranks[-1][start:]


def test_the_ranks_batches_make_up_a_single_ranks_batch_on_any_handle(open_store):
    store = open_store(capacity=100)
    labelled(store, 48)
    store.checkpoint("saved")
    sources = [store, open_store(mode="r"), open_store(mode="r", checkpoint="saved")]
    of_ranks = [listed(source.epoch(4, seed=1, rank=rank, world_size=3)) for rank, source in enumerate(sources)]
    assert np.transpose(of_ranks, (1, 2, 0)).reshape(4, 12).tolist() == listed(store.epoch(12, seed=1))
    mixed = replaydb.mix({"a": store.view(where=[("obs", "<", 9)]), "b": store.view(where=[("obs", ">", 40)])})
    windows = (mixed.epoch(3, shuffle=False, rank=rank, world_size=2, length=2, pad=True) for rank in (0, 1))
    assert sorted(t for epoch in windows for batch in epoch for t in batch["obs"][:, 0]) == [*range(9), *range(41, 48)]


def test_evictions_shorten_the_batches_of_ranks_but_not_their_number(open_store):
    store = open_store(capacity=200)
    labelled(store, 200)
    epochs = [store.epoch(20, seed=0, rank=rank, world_size=2) for rank in (0, 1)]
    alone, doomed = store.epoch(20, drop_last=True), store.epoch(20, shuffle=False, world_size=2)
    skipping = store.epoch(20, shuffle=False, world_size=2, start=1)
    labelled(store, 50)
    assert sorted(t for epoch in epochs for batch in listed(epoch) for t in batch) == list(range(50, 200))
    assert [len(batch.ids) for batch in alone] == [20] * 7
    with pytest.raises(replaydb.NotFoundError, match="equally many batches"):
        next(doomed)
    assert listed(skipping)[0] == list(range(50, 80, 2))  # It never reads the batch that is gone.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2, "world_size": 2, "seed": 0}, "rank must be from 0 to 1, got 2"),
        ({"rank": -1, "world_size": 2, "seed": 0}, "rank must be"),
        ({"world_size": 0}, "world_size must be"),
        ({"start": -1}, "start must not"),
        ({"start": 31, "seed": 0}, "start is 31, but the epoch has 30 batches"),
        ({"world_size": 2}, "needs a seed"),
        ({"start": 1}, "needs a seed"),
    ],
)
def test_wrong_options_are_refused(store, options, message):
    labelled(store)
    with pytest.raises(ValueError, match=message):
        store.epoch(4, **options)
