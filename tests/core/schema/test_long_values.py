"""A few long texts or arrays among many short ones, which are read packed instead of padded."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support import wire

TEXTS = [f"step {t}" * (30_000 if t % 97 == 5 else t % 3) for t in range(300)]


def assert_right(batch):
    assert batch["task"].tolist() == np.array(TEXTS, object)[batch["t"]].tolist()


@pytest.fixture
def filled(store):
    store.extend(t=np.arange(300), task=TEXTS)
    return store


@pytest.mark.parametrize("flushed", [False, True])
def test_every_call_gives_the_texts(filled, flushed):
    if flushed:
        filled.flush()
    mixed = replaydb.mix({"all": (filled, 1), "few": (filled.view(where=[("t", "<", 4)]), 1)})
    offsets = dict.fromkeys(["t", "task"], (-1, 0, 2))
    for source in (filled, mixed):
        assert_right(source.sample(400))
        assert_right(source.sample_sequences(100, 4))
        assert_right(source.sample(200, offsets=offsets))
        assert_right(next(source.epoch(1000)))
    assert_right(filled[:])
    assert filled.view(where=[("task", "==", TEXTS[5])]).sample(1)["t"] == 5


def test_an_update_takes_them_for_ids_of_two_axes(store):
    ids = store.extend(t=np.arange(300), task=[""] * 300)
    store.update(ids.reshape(30, 10), task=np.array(TEXTS, object).reshape(30, 10))
    assert_right(store[:])


def test_a_shard_sends_them(tmp_path):
    shard = wire.new_shard(tmp_path)
    writer = wire.Writer(shard)
    writer.extend({"t": np.arange(300), "task": TEXTS})
    writer.send()
    assert_right(wire.Learner([shard]).sample(400))
    assert_right(wire.Learner([shard]).sample(100, length=4))
    shard.store.close()


def test_ragged_arrays_with_gaps_keep_their_values(open_store):
    store = open_store(capacity=9, fields={"x": Field((None, 2), "int16", optional=True)})
    store.extend(x=[None, np.full((3, 2), 1), [], np.full((1, 2), 2.0)])
    batch = store[:]
    assert batch["x"][:, :, 0].tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0], [2, 0, 0]]
    assert batch.present["x"].tolist() == [False, True, True, True]


def test_very_many_offsets_are_read_in_pieces_with_the_same_result(open_store):
    store = open_store(capacity=1000, fields={"ragged": Field((None,), "uint8")})
    ragged = [np.full(t // 100, t % 256) for t in range(300)]
    store.extend(t=np.arange(300), task=[f"task {t}" for t in range(300)], ragged=ragged)
    offsets = dict.fromkeys(store.fields, range(-100, 100))
    whole = store.get(store[:].ids, offsets=offsets)
    steps = np.arange(300)[:, None] + np.arange(-100, 100)
    t = steps.clip(0, 299)
    assert (whole["t"] == t).all() and (whole.padded["task"] == (steps != t)).all()
    assert whole["task"].tolist() == [[f"task {each}" for each in row] for row in t]
    assert (whole.lengths["ragged"] == t // 100).all()
    assert (whole["ragged"] == np.where(np.arange(2) < t[..., None] // 100, t[..., None] % 256, 0)).all()
