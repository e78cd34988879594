"""`drop_episodes()`: the space that it frees, and the steps that are no longer drawn."""

import numpy as np
import pytest

import replaydb
from support.batches import counting, labelled


def test_dropped_steps_leave_room_and_compact_frees_their_space(open_store, path):
    store, rng = open_store(capacity=400), np.random.default_rng(0)
    ids = store.extend(t=np.arange(400), x=rng.random((400, 2000)), done=np.arange(400) % 100 == 99)
    other = open_store()
    store.checkpoint("held")  # so that the drop frees no frames itself
    assert store.drop_episodes([list(store.episodes())[1], *store.episodes(ids=ids[250])]) == 200
    store.drop_checkpoint("held")
    assert store.drop_episodes(store.episodes(ids=ids[250])) == 0
    assert len(other) == 200 and store.stats()["episodes"] == 2
    with pytest.raises(replaydb.NotFoundError, match="dropped"):
        store.get(ids[100])
    store.extend(t=np.arange(400, 601), x=np.zeros((201, 2000)), done=np.zeros(201, bool))
    wanted = [*range(1, 100), *range(300, 601)]
    assert store[:]["t"].tolist() == wanted
    before = store.stats()["live_bytes"]
    for handle in (store, other):
        handle.close()
    replaydb.compact(path)
    store = open_store()
    assert store[:]["t"].tolist() == wanted and store.stats()["live_bytes"] < 0.6 * before


def test_an_episode_of_another_store_is_refused(open_store):
    first, second = open_store("a", capacity=10), open_store("b", capacity=10)
    for store in (first, second):
        store.extend(counting(0, 3))
    with pytest.raises(ValueError, match="another store"):
        second.drop_episodes(first.episodes())
    with pytest.raises(TypeError, match="episodes"):
        second.drop_episodes(["first"])
    assert len(second) == 3


def test_queued_batches_have_no_dropped_step(store):
    ids = store.extend(t=np.arange(20), done=np.arange(20) == 9)
    with store.batches(50) as batches:
        next(batches)
        store.drop_episodes(store.episodes(ids=ids[0]))
        assert all(next(batches)["t"].min() >= 10 for _ in range(4))


def test_episodes_may_come_in_an_array(store):
    labelled(store)
    shuffled = np.random.default_rng(0).permutation(list(store.episodes()))
    assert len(store.view(episodes=shuffled[:3])) == store.drop_episodes(shuffled[:3]) == 30
