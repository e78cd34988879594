"""Views and epochs keep their steps when another handle's commit moves uncommitted steps."""

import multiprocessing
import threading

import numpy as np
import pytest

import replaydb

GOOD = [("good", "==", True)]


@pytest.fixture(params=[False, True], ids=["one process", "shared"])
def open_writer(request, open_store):
    return lambda **options: open_store(capacity=1000, shared=request.param, commit_interval=1000, **options)


def add(store, start, stop, *, good, stream=0):
    return store.extend(x=np.arange(start, stop), good=np.full(stop - start, good), stream=stream)


def values(batches):
    return [x for batch in batches for x in batch["x"].tolist()]


@pytest.mark.parametrize("alpha", [None, 1.0])
@pytest.mark.parametrize("commits", ["ba", "ab", "b", "bab"])
@pytest.mark.parametrize("chosen_by", ["where", "episodes"])
def test_a_view_has_exactly_its_steps_in_any_order_of_commits(open_writer, chosen_by, commits, alpha):
    a, b = open_writer(priority_alpha=alpha), open_writer(priority_alpha=alpha)
    add(a, -1, 0, good=False, stream=1)
    a.flush()
    ids = add(a, 0, 5, good=True)
    view = a.view(where=GOOD) if chosen_by == "where" else a.view(episodes=a.episodes(ids=ids))
    assert set(view.sample(200)["x"]) == set(range(5))
    for name in commits:
        if name == "b":
            add(b, 100, 103, good=False)
        (a if name == "a" else b).flush()
    assert values(view.epoch(4, shuffle=False)) == list(range(5))
    assert set(view.sample(200)["x"]) == set(range(5))
    assert set(view.sample_sequences(200, 4)["x"][:, 0]) == {0, 1}


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("commits", ["b", "ba"])
@pytest.mark.parametrize("of_view", [False, True])
def test_an_epoch_keeps_the_uncommitted_steps_that_it_began_with(open_writer, of_view, commits, prefetch):
    a = open_writer()
    add(a, 0, 3, good=True)
    a.flush()
    add(a, 3, 12, good=True)
    epoch = (a.view(where=GOOD) if of_view else a).epoch(2, shuffle=False, prefetch=prefetch)
    first = next(epoch)
    b = open_writer()
    add(b, 100, 110, good=False)
    for name in commits:
        (a if name == "a" else b).flush()
    assert values([first, *epoch]) == list(range(12))


def act(path, turns):
    with replaydb.open(path, shared=True) as store:
        while turns.recv():
            add(store, 100, 102, good=False)
            store.flush()
            turns.send(True)


def test_a_view_and_an_epoch_beside_an_actor_process(open_store, path):
    learner = open_store(capacity=1000, shared=True, commit_interval=1000)
    view = learner.view(where=GOOD)
    context = multiprocessing.get_context("fork")
    turns, actors_end = context.Pipe()
    actor = context.Process(target=act, args=(path, actors_end), daemon=True)
    actor.start()
    actors_end.close()
    for t in range(0, 30, 3):
        add(learner, t, t + 3, good=True)
        epoch = view.epoch(7, shuffle=False, prefetch=0)
        turns.send(True)
        turns.recv()
        if t % 2:
            learner.flush()
        assert values(epoch) == list(range(t + 3))
        assert view.sample(64)["good"].all() and len(view) == t + 3
    turns.send(False)
    actor.join()


def test_a_view_beside_threads_that_commit_at_their_own_pace(open_store):
    learner, actor = (open_store(capacity=10**6, shared=True, commit_interval=0.002) for _ in range(2))
    add(learner, 0, 1, good=True)
    view, stop = learner.view(where=GOOD), threading.Event()

    def act():
        while not stop.wait(0.0005):
            add(actor, -2, 0, good=False)

    thread = threading.Thread(target=act)
    thread.start()
    try:
        for t in range(1, 300):
            add(learner, t, t + 1, good=True)
            assert view.sample(64)["good"].all()
            stop.wait(0.001)
    finally:
        stop.set()
        thread.join()
    assert values(view.epoch(100, shuffle=False)) == list(range(300))


@pytest.mark.parametrize("reader", [False, True])
@pytest.mark.parametrize("later", ["turned over", "cleared and refilled", "empty"])
def test_an_epoch_raises_after_a_restore_to_a_later_checkpoint(open_store, later, reader):
    store = open_store(capacity=10)
    add(store, 0, 10, good=True)
    store.checkpoint("early")
    if later != "turned over":
        store.clear()
    if later != "empty":
        add(store, 10, 30, good=True)
    store.checkpoint("late")
    store.restore("early")
    epoch = (open_store(mode="r") if reader else store).epoch(2)
    next(epoch)
    store.restore("late")
    with pytest.raises(replaydb.NotFoundError, match="start another epoch"):
        next(epoch)


def test_an_epoch_raises_after_a_compaction_that_takes_out_more_steps_than_it_has(open_store, path):
    with open_store(capacity=1000) as store:
        add(store, 0, 10, good=True)
        store.flush()
        epoch = open_store(mode="r").epoch(2)
        next(epoch)
        store.drop_episodes(store.episodes(ids=add(store, 10, 40, good=False, stream=1)))
    replaydb.compact(path)
    with pytest.raises(replaydb.NotFoundError, match="start another epoch"):
        list(epoch)


def test_a_clear_ends_the_epochs_of_other_handles(open_store):
    a, b = (open_store(capacity=100, commit_interval=1000) for _ in range(2))
    add(a, 0, 10, good=True)
    a.flush()
    add(b, 10, 20, good=True)
    epochs = [handle.epoch(2) for handle in (b, open_store(mode="r"))]
    assert [len(next(epoch).ids) for epoch in epochs] == [2, 2]
    a.clear()
    add(a, 20, 50, good=True)
    a.flush()
    assert [list(epoch) for epoch in epochs] == [[], []]
