"""A view keeps an open episode after all the steps that it saw of the episode are evicted."""

import multiprocessing
import pickle
import sys

import numpy as np
import pytest

import replaydb


def steps_of(view):
    return [t for batch in view.epoch(1000, shuffle=False) for t in batch["t"].tolist()]


def play(store, start, stop, *, stream=0, ends=()):
    t = np.arange(start, stop)
    return store.extend(t=t, done=np.isin(t, ends), stream=stream)


@pytest.mark.parametrize("flush", [False, True])
def test_an_idle_view_has_the_same_steps_as_a_busy_one(open_store, flush):
    store = open_store(capacity=100, commit_interval=1000)
    play(store, 0, 1)
    episode = next(store.episodes())
    busy, idle = store.view(episodes=episode), store.view(episodes=episode)
    pickled = pickle.dumps(idle)
    for t in range(1, 300):
        play(store, t, t + 1)
        assert len(busy) == min(t + 1, 100)
    if flush:
        store.flush()
    assert steps_of(idle) == steps_of(store.view(episodes=episode)) == list(range(200, 300))
    store.flush()
    assert steps_of(pickle.loads(pickled)) == list(range(200, 300))


@pytest.mark.parametrize(("end", "expected"), [(150, []), (199, []), (250, list(range(200, 251)))])
def test_an_idle_view_takes_no_later_episode_of_the_stream(open_store, end, expected):
    store = open_store(capacity=100)
    play(store, 0, 10)
    view = store.view(episodes=store.episodes())
    play(store, 10, 300, ends=[end])
    store.flush()
    assert steps_of(view) == expected


def test_an_idle_view_tells_the_streams_of_several_envs_apart(open_store):
    store = open_store(capacity=30)
    for t in range(100):
        store.add_batch(t=1000 * np.arange(3) + t, done=[False, t == 50, False])
        if t == 0:
            view = store.view(episodes=store.episodes(numbers=[0, 1]))
    store.flush()
    assert steps_of(view) == list(range(90, 100))


def test_an_idle_view_tells_the_equal_streams_of_two_writers_apart(open_store):
    a, b = (open_store(capacity=20, shared=True) for _ in range(2))
    for t in range(0, 100, 5):
        for first, writer in ((0, a), (1000, b)):
            play(writer, first + t, first + t + 5)
            writer.flush()
        if t == 0:
            views = [a.view(episodes=episode) for episode in a.episodes()]
    assert [steps_of(view) for view in views] == [list(range(90, 100)), list(range(1090, 1100))]


def test_a_view_does_not_guess_after_a_restore_has_handed_its_stream_to_another_writer(open_store):
    a, b = (open_store(capacity=20) for _ in range(2))
    play(a, 0, 10)
    a.checkpoint()
    b.restore()
    view = b.view(episodes=b.episodes())
    play(a, 100, 200)
    a.flush()
    with pytest.raises(replaydb.NotFoundError, match="cannot tell"):
        len(view)


@pytest.mark.parametrize("busy", [False, True])
def test_a_view_keeps_an_episode_that_pauses_while_the_ring_turns_over(open_store, busy):
    store = open_store(capacity=20)
    play(store, 0, 5)
    view = store.view(episodes=store.episodes())
    for start in range(100, 200, 10):
        play(store, start, start + 10, stream=1)
        store.flush()
        assert not busy or len(view) == (5 if start == 100 else 0)
    play(store, 5, 8)
    assert steps_of(view) == [5, 6, 7]


@pytest.mark.parametrize("how", ["dropped", "cleared"])
@pytest.mark.parametrize("later", [5, 300])
def test_what_follows_a_dropped_or_cleared_episode_is_not_in_its_view(open_store, how, later):
    store = open_store(capacity=100)
    play(store, 0, 10)
    view = store.view(episodes=store.episodes())
    store.drop_episodes(store.episodes()) if how == "dropped" else store.clear()
    play(store, 10, 10 + later)
    store.flush()
    assert len(view) == 0


@pytest.mark.parametrize("ends", [[], [149_950]], ids=["open", "ended since"])
def test_a_view_that_cannot_tell_says_so(open_store, ends):
    """A step counts the steps before it in its episode only up to 65,535."""
    store = open_store(capacity=100)
    play(store, 0, 70_000)
    near, far = store.view(episodes=store.episodes()), store.view(episodes=store.episodes())
    for stop in (110_000, 150_000):
        assert len(near) == 100
        play(store, stop - 40_000, stop, ends=ends)
        store.flush()
    assert len(near) == (51 if ends else 100)
    with pytest.raises(replaydb.NotFoundError, match="choose the episodes again"):
        len(far)
    assert len(store.view(episodes=store.episodes())) == 100


def test_a_forked_child_knows_what_its_parents_view_has_seen(open_store):
    store = open_store(capacity=100)
    play(store, 0, 70_000)
    view = store.view(episodes=store.episodes())
    for stop in (110_000, 150_000):
        play(store, stop - 40_000, stop)
        assert len(view) == 100
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(len(view)))
    child.start()
    child.join()
    assert child.exitcode == 100


def test_a_view_that_the_last_release_pickled_has_its_episodes(store):
    ids = play(store, 0, 30, ends=[9, 19])

    class AsReleased:
        def __reduce__(self):
            return replaydb.View, (store, [("t", ">", 11)], [int(ids[10]), int(ids[19])])

    assert steps_of(pickle.loads(pickle.dumps(AsReleased()))) == list(range(12, 20))
