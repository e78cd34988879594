"""Reads by position and id: of views, and with the options of a draw."""

import numpy as np
import pytest

import replaydb
from support.batches import assert_identical, assert_same_batch, flatten, labelled


def test_a_view_counts_its_own_steps(open_store):
    store = open_store(capacity=100)
    ids = labelled(store, 130)
    store.drop_episodes(store.episodes(ids=ids[55]))
    view = store.view(where=[("third", "==", 1)])
    members = np.array([t for t in range(30, 130) if t % 3 == 1 and not 50 <= t < 60])
    for index in (0, -1, slice(None), slice(-3, 2, -4), [[2, -2], [0, 0]], []):
        assert_same_batch(view[index], store.get(ids[members[index]]))
    assert_same_batch(view.get(ids[members]), view[:])
    assert view.read(0, offsets={"obs": [-1, 1]})["obs"].tolist() == [30, 32]
    assert view.get_sequences(ids[37], 4)["obs"].tolist() == [37, 38, 39, 0]
    with pytest.raises(IndexError, match=f"out of range for {len(members)} steps"):
        view[len(members)]
    with pytest.raises(replaydb.NotFoundError, match="not in the view"):
        view.get(ids[30:32])
    store.update(ids[30], third=1)
    assert view[0]["obs"] == 30


@pytest.mark.parametrize(
    "options",
    [{"n_step": 1}, {"gamma": 0.5}, {"n_step": 4, "gamma": 0.5, "offsets": {"third": [-2, 0, 3], "task": [0, 1]}}],
)
def test_a_read_gives_what_a_draw_of_those_steps_gives(store, options):
    ids = labelled(store)
    drawn = store.sample(200, **options)
    view = store.view(where=[("obs", ">=", 0)])
    for read in (store.get(drawn.ids, **options), view.read(drawn["obs"], **options)):
        expected = flatten({**drawn, "padded": drawn.padded, "discount": drawn.discount})
        found = flatten({**read, "padded": read.padded, "discount": read.discount})
        assert found.keys() == expected.keys()
        for name, array in expected.items():
            assert_identical(found[name], array, name)
    assert_same_batch(next(store.episodes()).read(**options), store.get(ids[:10], **options))
    assert store.read([], **options).discount.shape == (0,) and store.read(3, **options).discount.shape == ()
    assert store[:].discount is None


def test_wrong_options_are_refused(store):
    labelled(store)
    with pytest.raises(ValueError, match="n_step must be at least 1"):
        store.read(0, n_step=0)
    with pytest.raises(ValueError, match="gamma must be"):
        store.get([], gamma=2)


def test_a_single_steps_text_is_a_str(open_store):
    store = open_store(capacity=10)
    first = store.add(task="zurück", info={"note": ""})
    for step in (store[0], store.get(first), store.view(where=[("task", "!=", "")])[-1]):
        assert (type(step["task"]), step["task"], step["info"]["note"]) == (str, "zurück", "")
    store.add(store[0])
    assert store[:]["task"].tolist() == store.read(0, offsets={"task": [0, 1]})["task"].tolist() == ["zurück"] * 2
