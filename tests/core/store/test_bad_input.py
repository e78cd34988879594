"""Bad input gets an error that names the cause, and changes nothing."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_same_batch, counted, counting

GOOD = {"obs": {"camera": np.zeros((2, 3), np.uint8)}, "action": 1, "words": [[1, 2]]}


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"obs": {"camera": np.zeros((3, 2), np.uint8)}}, r"obs\.camera.*\(2, 3\).*\(3, 2\)"),
        ({"obs": {"camera": np.zeros(6, np.uint8)}}, r"obs\.camera"),
        ({"obs": {"camera": np.zeros((1, 2, 3), np.uint8)}}, r"obs\.camera"),
        ({"obs": {"camera": np.full((2, 3), 256)}}, r"obs\.camera.*256"),
        ({"obs": {"camera": [[1, 2, 3], [4]]}}, r"obs\.camera"),
        ({"obs": {**GOOD["obs"], "lidar": 1}}, r"obs\.lidar"),
        ({"obs": {**GOOD["obs"], 7: 1}}, "7"),
        ({"obs": {}}, r"obs\.camera"),
        ({"obs": np.zeros((2, 3), np.uint8)}, "obs"),
        ({"action": {"left": 1}}, "action"),
        ({"action": [1]}, "action"),
        ({"action": None}, "action"),
        ({"action": "left"}, "action"),
        ({"action": b"1"}, "action"),
        ({"action": object()}, "action"),
        ({"action": np.datetime64("2020-01-01")}, "action"),
        ({"action": 1j}, "action"),
        ({"words": [[1, 2, 3]]}, "words"),
        ({"words": 1}, "words"),
        ({"actoin": 1}, "actoin"),
    ],
)
def test_a_bad_step(open_store, fault, named):
    store = open_store(capacity=2, fields={"words": Field((None, 2), "int64")})
    store.add(GOOD)
    before = store[:]
    with pytest.raises((ValueError, TypeError), match=named):
        store.add({**GOOD, **fault})
    assert_same_batch(store[:], before)
    store.add(GOOD)
    assert [len(episode) for episode in store.episodes()] == [2]


def test_a_bad_first_step_fixes_no_fields(open_store):
    store = open_store(capacity=10, fields={"pixel": Field((), "uint8")})
    with pytest.raises(replaydb.SchemaError, match="pixel"):
        store.add(obs=[1, 2], pixel=300)
    with pytest.raises(replaydb.SchemaError, match="pixel"):
        store.add(obs=[1, 2])
    with pytest.raises(ValueError, match="stream"):
        store.add(obs=[1, 2], pixel=3, stream=-1)
    store.add(obs=[1, 2, 3], pixel=3)
    assert store.fields["obs"].shape == (3,)


def test_an_optional_field_that_the_first_step_lacks_needs_a_shape_and_dtype(open_store):
    store = open_store(capacity=10, fields={"rare": Field(optional=True)})
    with pytest.raises(replaydb.SchemaError, match="rare"):
        store.add(x=1)


CALLS = [
    (lambda store: store.add(), "field|step"),
    (lambda store: store.add([1, 2]), "dict|mapping"),
    (lambda store: store.add(counted(5), obs=5), "obs"),
    (lambda store: store.add(counted(5), stream=-1), "stream"),
    (lambda store: store.add(counted(5), stream=2**32), "stream"),
    (lambda store: store.add(counted(5), stream=2**70), "stream"),
    (lambda store: store.add(counted(5), stream="a"), "stream"),
    (lambda store: store.add(counted(5), priority=[1, 2]), "priorit"),
    (lambda store: store.extend(counted(5)), "obs"),
    (lambda store: store.extend(counting(5, 8) | {"reward": [1, 2]}), "reward"),
    (lambda store: store.extend(counting(5, 8), priority=[1, 2]), "priorit"),
    (lambda store: store.add_batch(counting(5, 8), streams=[0, 1]), "streams"),
    (lambda store: store.add_batch(counting(5, 8), streams=[0, 1, -1]), "stream"),
    (lambda store: store.add_batch(counting(5, 8), streams=[0.5, 1, 2]), "streams"),
    (lambda store: store.add_batch(counting(5, 8), streams=[]), "streams"),
    (lambda store: store.add_batch(counting(5, 8), skip=[True]), "skip"),
    (lambda store: store.end_episode(-1), "stream"),
    (lambda store: store.sample(-1), r"\bn\b"),
    (lambda store: store.sample(1.5), r"\bn\b"),
    (lambda store: store.sample(2**62), r"\bn\b"),
    (lambda store: store.sample(2**70), r"\bn\b"),
    (lambda store: store.sample(1, n_step=0), "n_step"),
    (lambda store: store.sample(1, gamma=float("nan")), "gamma"),
    (lambda store: store.sample(1, gamma=-0.1), "gamma"),
    (lambda store: store.sample(1, beta=-1), "beta"),
    (lambda store: store.sample(1, fields=["ob"]), "'ob'|\"ob\""),
    (lambda store: store.sample(1, seed="x"), "seed"),
    (lambda store: store.sample_sequences(1, 0), "length"),
    (lambda store: store.sample_sequences(2**20, 2**50, pad=True), "length"),
    (lambda store: store.batches(1, prefetch=-1), "prefetch"),
    (lambda store: store.batches(1, nstep=3), "nstep"),
    (lambda store: store.batches(1, n_step=0), "n_step"),
    (lambda store: store.update_priorities(store[:].ids, [1, 2]), "priorities"),
    (lambda store: store.update_priorities([0.5], [1]), "ids"),
    (lambda store: store[0.5], "positions"),
    (lambda store: store[np.ones(5, bool)], "positions"),
    (lambda store: store["obs"], "positions"),
    (lambda store: store[::0], "step"),
    (lambda store: store.resize(0), "capacity"),
    (lambda store: store.checkpoint(""), "name"),
    (lambda store: store.checkpoint(state={"model": 1}), "state"),
    (lambda store: store.wait(1, timeout=float("nan")), "timeout"),
]


def test_a_bad_argument(open_store, subtests):
    store = open_store(capacity=5, priority_alpha=1.0)
    store.extend(counting(0, 5))
    before = store.sample(20, seed=0)
    for index, (call, named) in enumerate(CALLS):
        with subtests.test(named, index=index):
            with pytest.raises((ValueError, TypeError), match=named):
                call(store)
            assert_same_batch(store.sample(20, seed=0), before)
            assert store.checkpoints() == []


@pytest.mark.parametrize("position", [5, -6, [0, 5], np.uint64(2**64 - 1)], ids=str)
def test_a_position_past_the_end_is_an_index_error(store, position):
    store.extend(counting(0, 5))
    with pytest.raises(IndexError):
        store[position]


@pytest.mark.parametrize("step_id", [-1, 2**47, 2**63 - 1])
def test_an_unknown_id_is_named(store, step_id):
    store.extend(counting(0, 5))
    with pytest.raises(replaydb.NotFoundError, match=str(step_id)):
        store.get([step_id])


@pytest.mark.parametrize("cleared", [False, True])
def test_an_empty_store_cannot_be_sampled(store, cleared):
    if cleared:
        store.extend(counting(0, 5))
        store.clear()
    for call in (
        lambda: store.sample(1),
        lambda: store.sample_sequences(1, 1, pad=True),
        lambda: next(store.batches(1)),
    ):
        with pytest.raises(replaydb.EmptyError, match=str(store.path)):
            call()
    assert (list(store.episodes()), store[:].ids.tolist()) == ([], [])


def test_errors_derive_from_the_built_ins_that_users_catch():
    errors = [getattr(replaydb, name) for name in replaydb.__all__ if name.endswith("Error")]
    assert all(issubclass(error, replaydb.Error) for error in errors)
    assert issubclass(replaydb.NotFoundError, FileNotFoundError)
    assert issubclass(replaydb.SchemaError, ValueError)
    assert issubclass(replaydb.DiskFullError, OSError)
