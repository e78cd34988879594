"""A key with a dot in it has one name in `fields`, `field_stats`, a batch's attributes and the commands."""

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


def test_every_result_spells_them_as_fields_does(store, path, tmp_path):
    names = {STATE, JOINT, "obs.t"}
    assert set(store.fields) == set(store.field_stats()) == set(store.view().field_stats()) == names
    assert (list(store[:].lengths), list(store[:].present)) == ([STATE], [JOINT])
    described = result("info", path, "--stats")
    assert {field["name"] for field in described["fields"]} == set(described["stats"]) == names
    assert {field["name"] for field in result("export", path, "-o", tmp_path / "npy")["fields"]} == names
    assert result("episodes", path, "--column", "obs.joint.pos")["episodes"][0]["columns"] == {JOINT: None}


@pytest.mark.parametrize("name", [JOINT, "obs.joint.pos"])
def test_padded_has_the_name_that_offsets_was_given(store, name):
    padded = store.get(store[:].ids, offsets={name: [1]}).padded
    assert list(padded) == [name] and padded[name].tolist() == [[False], [True]]


def test_the_results_are_plain_dicts(store):
    stats = store.field_stats()
    assert type(stats) is dict and stats[STATE]["mean"] == 2
    for batch in (store[:], store[[[0, 1]]], pickle.loads(pickle.dumps(store[:]))):
        assert type(batch.lengths) is type(batch.present) is dict
        assert batch.lengths[STATE].ravel().tolist() == [1, 2]
        assert batch.present[JOINT].ravel().tolist() == [True, False]


def test_a_batch_is_added_again_with_its_lengths_and_absences(store):
    batch = store[:]
    store.extend(batch)
    batch.lengths = {STATE: np.array([1, 1])}
    store.extend(batch)
    assert store[:].lengths[STATE].tolist() == [1, 2, 1, 2, 1, 1]
    assert store[:].present[JOINT].tolist() == [True, False] * 3


def test_a_dotted_key_and_a_nested_key_stay_apart(open_store):
    store = open_store(capacity=10, fields={"a\\.b": replaydb.Field((), "int64", optional=True)})
    store.add({"a.b": 1, "a": {"b": 10}})
    store.add({"a": {"b": 20}})
    store.extend(store[:])
    assert {name: stats["mean"] for name, stats in store.field_stats().items()} == {"a\\.b": 1, "a.b": 15}
    assert store[:]["a"]["b"].tolist() == [10, 20, 10, 20]
    assert "a.b" not in store[:].present and "a.b" not in store.field_stats("a\\.b")
