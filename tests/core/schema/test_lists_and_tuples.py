"""How a list or tuple among a step's values is read."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import flatten

POSITIONS = np.arange(9.0).reshape(3, 3)


def group(*lengths):
    return [np.full(length, member, np.int32) for member, length in enumerate(lengths)]


def lengths_of(store):
    return np.array(list(store[:].lengths.values())).T.tolist()


@pytest.mark.parametrize("call", ["extend", "add_batch"])
def test_a_list_of_dicts_runs_over_the_steps(store, call):
    for _ in range(2):
        getattr(store, call)(obs=[{"pos": row, "arm": {"task": f"row {row[0]}"}} for row in POSITIONS])
    assert list(store.fields) == ["obs.pos", "obs.arm.task"]
    assert store[3:]["obs"]["pos"].tolist() == POSITIONS.tolist()
    assert store[3:]["obs"]["arm"]["task"].tolist() == ["row 0.0", "row 3.0", "row 6.0"]


def test_a_step_in_a_list_of_dicts_may_lack_an_optional_key(open_store):
    store = open_store(capacity=9, fields={"info": Field(optional=True)})
    store.extend(info=[{"a": 1, "b": 2}, {"a": 3}, None])
    assert {name: has.tolist() for name, has in store[:].present.items()} == {
        "info.a": [True, True, False],
        "info.b": [True, False, False],
    }


def test_an_update_takes_a_list_of_dicts(store):
    ids = store.extend(obs={"pos": np.zeros((3, 3))})
    store.update(ids, obs=[{"pos": row} for row in POSITIONS])
    assert store[:]["obs"]["pos"].tolist() == POSITIONS.tolist()


def test_a_tuple_of_dicts_that_could_be_read_both_ways_is_refused_until_the_store_knows(store):
    steps = tuple({"pos": row} for row in POSITIONS)
    with pytest.raises(replaydb.SchemaError, match=r"list\(value\) for steps"):
        store.extend(obs=steps)
    store.extend(obs=list(steps))
    store.extend(obs=steps)
    assert store[3:]["obs"]["pos"].tolist() == POSITIONS.tolist()


def test_a_vector_envs_tuple_of_dicts_has_members(store):
    for _ in range(2):
        store.add_batch(obs=({"pos": POSITIONS}, {"pos": POSITIONS + 1}))
    assert store[3:]["obs"]["1"]["pos"].tolist() == (POSITIONS + 1).tolist()


def test_a_list_of_tuples_runs_over_the_steps(store):
    for _ in range(2):
        store.extend(obs=[(np.full(2, t), t) for t in range(2)])
    assert store[2:]["obs"]["0"].tolist() == [[0, 0], [1, 1]] and store[2:]["obs"]["1"].tolist() == [0, 1]


def test_a_tuple_of_as_many_steps_as_members_is_not_transposed(store):
    store.add(obs={0: 0, 1: 0})
    steps = ((1, 2), (3, 4))
    with pytest.raises(replaydb.SchemaError, match=r"pass list\(value\) for steps"):
        store.extend(obs=steps)
    store.extend(obs=list(steps))
    store.extend(obs=dict(enumerate(steps)))
    store.extend(obs=(np.array([5, 6]), np.array([7, 8])))
    assert store[1:]["obs"]["0"].tolist() == [1, 3, 1, 2, 5, 6]


def test_an_undeclared_group_that_began_with_equal_lengths_is_told_what_to_declare(store):
    store.add(tokens=group(4, 4, 4))
    with pytest.raises(replaydb.SchemaError, match=r'fields=\{"tokens": Field\(\(None,\)\)\}'):
        store.add(tokens=group(1, 2, 3))


@pytest.mark.parametrize("order", [1, -1])
def test_a_group_of_ragged_arrays_may_happen_to_have_equal_lengths(open_store, order):
    store = open_store(capacity=9, fields={"tokens": Field((None,), "int32")})
    lengths = [[10, 11, 12], [512, 512, 512]][::order]
    for each in lengths:
        store.add(tokens=group(*each))
    assert lengths_of(store) == lengths and store[0]["tokens"]["2"][0] == 2


@pytest.mark.parametrize("order", [1, -1])
def test_the_groups_of_several_steps_may_happen_to_have_equal_lengths(open_store, order):
    store = open_store(capacity=9, fields={"tokens": Field((None,), "int32")})
    calls = [[[1, 2], [3, 3]], [[4, 4], [4, 4]], [[5, 5], [6, 6]]][::order]
    for steps in calls:
        store.extend(tokens=[group(*step) for step in steps])
    store.update(store[0].ids, tokens=group(7, 7))
    assert lengths_of(store) == [[7, 7], *[step for steps in calls for step in steps][1:]]


def test_a_list_of_equal_arrays_is_one_array_where_the_store_has_one(store):
    store.add(x=group(2, 2))
    assert store[0]["x"].tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("times", [1, 2])
def test_a_list_that_contains_itself_is_refused(store, times):
    endless = []
    endless += [endless] * times
    for call in (store.add, store.extend, store.add_batch):
        with pytest.raises(replaydb.SchemaError, match="contains itself"):
            call(x=endless)
    for call in (store.get, store.read, lambda steps: store.sample(1, offsets={"x": steps})):
        with pytest.raises(ValueError, match="contains itself"):
            call(endless)
    endless[:] = [{"again": endless}] * times
    for call in (store.add, store.extend):
        with pytest.raises(replaydb.SchemaError, match="nesting"):
            call(x=endless)
    assert len(store) == 0


@pytest.mark.parametrize(
    ("value", "shapes"),
    [
        ([np.zeros(3), np.zeros(5)], {"x.0": (3,), "x.1": (5,)}),
        ((np.zeros((2, 2)), 1), {"x.0": (2, 2), "x.1": ()}),
        ([{"a": 1}, {"a": [1, 2]}], {"x.0.a": (), "x.1.a": (2,)}),
        (([1, 2], ([3], [4, 5])), {"x.0": (2,), "x.1.0": (1,), "x.1.1": (2,)}),
        (("left", 0.5), {"x.0": (), "x.1": ()}),
        ({3: 1.0, np.int64(10): [1, 2]}, {"x.3": (), "x.10": (2,)}),
        ([np.zeros(3), np.ones(3)], {"x": (2, 3)}),
    ],
)
def test_sequences_that_are_no_arrays_are_dicts(store, value, shapes):
    store.add(x=value)
    assert {name: array.shape[1:] for name, array in flatten(store[:]).items()} == shapes


def test_several_steps_take_a_tuple_of_unlike_arrays_and_ragged_lists(open_store):
    store = open_store(capacity=10, fields={"words": Field((None,), int)})
    store.add_batch(obs=(np.zeros((2, 3)), np.ones((2, 5)), np.arange(2)), words=[[1], [2, 3]])
    assert {name: array.shape for name, array in store[:]["obs"].items()} == {"0": (2, 3), "1": (2, 5), "2": (2,)}
    assert store[:].lengths["words"].tolist() == [1, 2]
