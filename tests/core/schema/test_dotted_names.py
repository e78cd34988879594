"""How a key with a dot in it is spelled in `fields`, `field_stats`, the commands and a batch."""

import pickle

import numpy as np
import pytest

import replaydb
from support.command import result

STATE, JOINT = "observation\\.state", "obs.joint\\.pos"


@pytest.fixture
def store(open_store):
    fields = {STATE: replaydb.Field((None,)), JOINT: replaydb.Field((), "int64", optional=True)}
    store = open_store(capacity=10, fields=fields)
    store.add({"observation.state": [1.0], "obs": {"joint.pos": 4, "t": 0}})
    store.add({"observation.state": [2.0, 3.0], "obs": {"t": 1}})
    store.flush()
    return store


def test_statistics_and_commands_spell_them_as_fields_does(store, path, tmp_path):
    names = {STATE, JOINT, "obs.t"}
    assert set(store.fields) == set(store.field_stats()) == set(store.view().field_stats()) == names
    assert (list(store[:].lengths), list(store[:].present)) == (["observation.state"], ["obs.joint.pos"])
    described = result("info", path, "--stats")
    assert {field["name"] for field in described["fields"]} == set(described["stats"]) == names
    assert {field["name"] for field in result("export", path, "-o", tmp_path / "npy")["fields"]} == names
    assert result("episodes", path, "--column", "obs.joint.pos")["episodes"][0]["columns"] == {JOINT: None}


@pytest.mark.parametrize("name", [JOINT, "obs.joint.pos"])
def test_offsets_take_either_spelling(store, name):
    padded = store.get(store[:].ids, offsets={name: [1]}).padded
    assert padded["obs.joint.pos"].tolist() == [[False], [True]]


def test_the_results_are_plain_dicts(store):
    stats = store.field_stats()
    assert type(stats) is dict and stats[STATE]["mean"] == 2
    for batch in (store[:], store[[[0, 1]]], pickle.loads(pickle.dumps(store[:]))):
        assert type(batch.lengths) is type(batch.present) is dict
        assert batch.lengths["observation.state"].ravel().tolist() == [1, 2]
        assert batch.present["obs.joint.pos"].ravel().tolist() == [True, False]


def test_a_batch_is_added_again_with_its_lengths_and_absences(store):
    batch = store[:]
    store.extend(batch)
    batch.lengths = {"observation.state": np.array([1, 1])}
    store.extend(batch)
    assert store[:].lengths["observation.state"].tolist() == [1, 2, 1, 2, 1, 1]
    assert store[:].present["obs.joint.pos"].tolist() == [True, False] * 3


def test_a_batch_is_not_compressed_with_loss_again(open_store):
    store = open_store(capacity=10, fields={"a\\.b": replaydb.Field(jpeg=30, resize=(24, 24))})
    store.add({"a.b": np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)})
    store.extend(store[:])
    np.testing.assert_array_equal(*store[:]["a.b"])


def test_a_dotted_key_and_a_nested_key_stay_apart(open_store):
    store = open_store(capacity=10, fields={"a\\.b": replaydb.Field((), "int64", optional=True)})
    store.add({"a.b": 1, "a": {"b": 10}})
    store.add({"a": {"b": 20}})
    store.extend(store[:])
    assert {name: stats["mean"] for name, stats in store.field_stats().items()} == {"a\\.b": 1, "a.b": 15}
    assert store[:]["a"]["b"].tolist() == [10, 20, 10, 20]
    assert "a.b" not in store[:].present and "a.b" not in store.field_stats("a\\.b")


def test_a_name_selects_its_own_fields_among_many_that_begin_alike(open_store):
    store = open_store("many", capacity=1)
    store.add({"a": {"b": 0, "c.d": 1}, "a-b": 2, "a.x": 3, "ab": 4} | {f"f{i}": i for i in range(4000)})
    assert store.sample(1, fields="a").keys() == {"a"}
    assert store.sample(1, fields=["a.c.d", "a.x", "ab", "ab"]).keys() == {"a", "a.x", "ab"}
    assert list(store.sample(1, fields=[f"f{i}" for i in range(3999, 0, -3)])) == [f"f{i}" for i in range(3, 4000, 3)]
