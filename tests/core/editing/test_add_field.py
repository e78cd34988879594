"""`add_field()`, which adds a field to a store that may already have steps."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import counting


def test_a_late_field_is_absent_until_it_is_given(open_store):
    store = open_store(capacity=10)
    ids = store.extend(counting(0, 3))
    store.checkpoint("before")
    for _ in range(2):
        store.add_field("success", Field(dtype=bool))
    store.update(ids[1], success=True)
    store.extend(counting(3, 5), success=[None, False])
    store.close()
    store = open_store()
    assert store.fields["success"] == Field((), bool, optional=True)
    assert store[:].present["success"].tolist() == [False, True, False, False, True]
    store.checkpoint("after")
    store.restore("before")
    assert "success" not in store.fields
    store.restore("after")
    store.clear()
    assert "success" in store.fields


def test_a_late_reward_is_summed(store):
    ids = store.extend(obs=[0, 1], next_obs=[1, 2], done=[False, True])
    store.add_field("reward", Field(dtype="float32"))
    store.update(ids[1], reward=4)
    batch = store.sample(20, n_step=2, gamma=0.5)
    assert np.array_equal(batch["reward"], 2 + 2 * batch["obs"])


def test_a_field_may_be_added_before_the_first_step(store):
    store.add_field("note", Field(dtype=str))
    store.update(store.add(t=0), note="first")
    assert store[0]["note"] == "first"


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("obs", Field(dtype="float32"), "'obs' is stored with dtype int64.*another name"),
        ("label", Field(), "'label' needs a dtype"),
        ("done", Field(dtype=bool), "'done'.*end flag cannot be added"),
        ("obs.x", Field(dtype=bool), "'obs' is both an array and a dict"),
        ("label", Field((2,), str), "'label'.*no axes"),
    ],
)
def test_a_wrong_late_field_is_named_and_changes_nothing(store, name, field, message):
    store.extend(counting(0, 3))
    before = store.fields
    with pytest.raises(replaydb.SchemaError, match=message):
        store.add_field(name, field)
    assert store.fields == before


def test_merge_takes_the_late_fields_of_every_source(tmp_path):
    for name in "ab":
        with replaydb.open(tmp_path / name, capacity=10) as store:
            step_id = store.add(t=0)
            store.add_field(name, Field(dtype=str))
            store.update(step_id, {name: name})
    replaydb.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "both")
    with replaydb.open(tmp_path / "both") as store:
        assert (store[:]["a"].tolist(), store[:]["b"].tolist()) == (["a", ""], ["", "b"])
