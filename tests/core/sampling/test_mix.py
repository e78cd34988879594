"""Sampling from several stores at once."""

import collections
import pickle

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_identical, assert_same_batch, counted, counting


@pytest.fixture
def sources(open_store):
    stores = {name: open_store(name, capacity=10, seed=0, priority_alpha=1.0, priority_eps=0) for name in "abc"}
    for index, store in enumerate(stores.values()):
        store.extend(counting(100 * index, 100 * index + 10))
    return stores


def mixed(sources, *shares):
    return replaydb.mix({name: (store, share) for (name, store), share in zip(sources.items(), shares, strict=False)})


def test_demonstrations_survive_and_fill_half_of_each_batch(open_store):
    demo, online = open_store("demo", capacity=20), open_store("online", capacity=50, seed=0)
    demo.extend(counting(-20, 0))
    both, seen = replaydb.mix({"online": (online, 0.5), "demo": (demo, 0.5)}), set()
    for t in range(500):
        online.add(counted(t))
        batch = both.sample(8)
        assert (batch.source == "demo").sum() == (batch.source == "online").sum() == 4
        assert_identical(batch.source == "demo", batch["obs"] < 0)
        seen.update(batch["obs"].tolist())
    assert seen >= set(range(-20, 0))
    assert len(both) == 70


@pytest.mark.parametrize(
    ("shares", "n", "expected"),
    [
        ((0.5, 0.3, 0.2), 7, (4, 2, 1)),
        ((1, 1, 2), 8, (2, 2, 4)),
        ((0.14, 0.14, 0.72), 5, (1, 1, 3)),
        ((0.9, 0, 0.1), 10, (9, 0, 1)),
    ],
)
def test_shares_go_by_the_largest_remainder(sources, shares, n, expected):
    counts = collections.Counter(mixed(sources, *shares).sample(n).source.tolist())
    assert tuple(counts[name] for name in "abc") == expected


def test_ids_are_unique_and_route_priorities_home(sources):
    every = mixed(sources, 1, 1, 1)
    batch = every.sample(900)
    ids, rows = np.unique(batch.ids, return_index=True)
    assert len(ids) == 30
    assert every.update_priorities([*ids, -1], [*batch["obs"][rows] + 1.0, 5]) == 30
    for store in sources.values():
        assert store.priorities(store[:].ids) == pytest.approx(store[:]["obs"] + 1)
    batch = every.sample(100, beta=1)
    assert batch.weights == pytest.approx((batch["obs"] // 100 * 100 + 1) / (batch["obs"] + 1))


ID_CALLS = {
    "get": lambda store, ids: store.get(ids),
    "get_sequences": lambda store, ids: store.get_sequences(ids, 2),
    "priorities": lambda store, ids: store.priorities(ids),
    "episodes": lambda store, ids: store.episodes(ids=ids),
    "update": lambda store, ids: store.update(ids, reward=-1.0),
    "update_priorities": lambda store, ids: store.update_priorities(ids, 9.0),
    "a view's update": lambda store, ids: store.view().update(ids, reward=-1.0),
    "a view's update_priorities": lambda store, ids: store.view().update_priorities(ids, 9.0),
}


def assert_unchanged(sources):
    for store in sources.values():
        assert store.stats()["total_mass"] == 10 and (store[:]["reward"] >= 0).all()


@pytest.mark.parametrize("call", ID_CALLS)
@pytest.mark.parametrize("shares", [(1,), (1, 1)], ids=str)
def test_a_store_refuses_the_ids_of_its_mix(sources, shares, call):
    batch = mixed(sources, *shares).sample(8)
    with pytest.raises(ValueError, match="is of a mix"):
        ID_CALLS[call](sources["a"], [*sources["a"][:2].ids.tolist(), *batch.ids[batch.source == "a"].tolist()])
    assert_unchanged(sources)


@pytest.mark.parametrize("call", ["update", "update_priorities"])
def test_a_mix_refuses_the_ids_of_a_store_and_of_other_mixes(sources, call):
    inner = mixed(sources, 1, 1)
    outer = replaydb.mix({"a": (inner, 1), "b": (sources["c"], 1)})
    swapped = replaydb.mix({name: (sources[name], 1) for name in "ba"})
    drawn = {source: source.sample(8).ids for source in (sources["a"], inner, outer, swapped)}
    for mix in (inner, outer, swapped):
        for ids in [ids for source, ids in drawn.items() if source is not mix] + [drawn[mix].astype(np.int32)]:
            with pytest.raises(ValueError, match="not of this mix"):
                ID_CALLS[call](mix, ids)
    assert_unchanged(sources)


def test_ids_reach_their_steps_through_a_nested_mix_that_is_unpickled_or_has_other_shares(sources):
    def nested(*shares):
        return replaydb.mix({"old": (mixed(sources, *shares), 1), "new": (sources["c"], 1)})

    batch = pickle.loads(pickle.dumps(nested(1, 1))).sample(12, seed=0)
    assert nested(1, 5).update(batch.ids, reward=-1.0) == len(set(batch["obs"]))
    changed = [obs for store in sources.values() for obs in store[:]["obs"][store[:]["reward"] < 0]]
    assert set(changed) == set(batch["obs"])


def test_a_bad_priority_changes_no_source(sources):
    both = mixed(sources, 1, 1)
    batch = both.sample(20)
    with pytest.raises(ValueError, match="priorit"):
        both.update_priorities(batch.ids, np.where(batch.source == "a", 5, np.nan))
    assert sources["a"].stats()["total_mass"] == 10


def test_priorities_of_a_uniform_read_only_source_are_skipped(open_store, sources):
    with open_store("demo", capacity=10) as demo:
        demo.extend(counting(0, 10))
    both = replaydb.mix({"online": (sources["a"], 1), "demo": (open_store("demo", mode="r"), 1)})
    assert both.update_priorities(both.sample(2).ids, [5, 5]) == 1


def test_n_step_sequences_and_batches_keep_their_rows_together(sources):
    both = mixed(sources, 1, 1)
    batch = both.sample(100, n_step=3, gamma=0.5)
    assert_identical(batch.discount, (0.5 ** (batch["next_obs"] - batch["obs"])).astype(np.float32))
    for batch in (both.sample_sequences(100, 4, pad=True), next(both.batches(100, length=4, pad=True))):
        assert_identical(batch.source == "b", batch["obs"][:, 0] >= 100)
        assert_identical(batch.mask.sum(1), np.minimum(10 - batch["obs"][:, 0] % 100, 4))
        assert_identical(batch.ids == -1, ~batch.mask)


def test_variable_and_optional_fields_in_any_order(open_store):
    fields = {"words": Field((None,), "int64"), "rare": Field((), "int64", optional=True)}
    short, long = (open_store(name, capacity=10, fields=fields) for name in ("short", "long"))
    short.add(words=[1], rare=7, t=0)
    long.add(t=1, words=[2, 3, 4])
    batch = replaydb.mix({"short": (short, 1), "long": (long, 1)}).sample(2)
    order = np.argsort(batch["t"])
    assert batch["words"][order].tolist() == [[1, 0, 0], [2, 3, 4]]
    assert batch.lengths["words"][order].tolist() == [1, 3]
    assert batch.present["rare"][order].tolist() == [True, False]


def test_a_seed_repeats_a_draw_also_after_pickling_and_sources_draw_independently(sources):
    both = mixed(sources, 1, 1)
    batch = both.sample(64, seed=1)
    assert_same_batch(pickle.loads(pickle.dumps(both)).sample(64, seed=1), batch)
    assert sorted(batch["obs"][batch.source == "a"]) != sorted(batch["obs"][batch.source == "b"] - 100)


def test_a_mix_can_be_a_source(sources):
    outer = replaydb.mix({"old": (mixed(sources, 1, 1), 1), "new": (sources["c"], 1)})
    batch = outer.sample(4)
    assert sorted(batch["obs"] // 100) == [0, 1, 2, 2]
    outer.update_priorities(batch.ids, np.full(4, 3.0))
    assert sources["b"].stats()["total_mass"] == 12


def test_a_field_that_a_source_gains_after_a_draw_is_noticed(open_store):
    stores = {name: open_store(name, capacity=10, fields={"x": replaydb.Field(optional=True)}) for name in "ab"}
    for store in stores.values():
        store.add(x=1.0)
    mixed = replaydb.mix({name: (store, 1) for name, store in stores.items()})
    mixed.sample(2)
    stores["b"].add(x=1.0, next_x=2.0)
    assert set(mixed.sample(2, fields="x")) == {"x"}
    with pytest.raises(replaydb.SchemaError, match="next_x"):
        mixed.sample(2)


def test_an_empty_source_is_named(sources):
    sources["b"].clear()
    with pytest.raises(replaydb.EmptyError, match=r"\bb\b"):
        mixed(sources, 1, 1).sample(4)


@pytest.mark.parametrize("difference", [{"obs": np.int32(0)}, {"reward": [0.0]}, {"extra": 1}], ids=str)
def test_differing_fields_are_named(open_store, sources, difference):
    other = open_store("other", capacity=10)
    other.add(counted(0) | difference)
    with pytest.raises(replaydb.SchemaError, match=next(iter(difference))):
        replaydb.mix({"a": (sources["a"], 1), "other": (other, 1)}).sample(2)


@pytest.mark.parametrize("shares", [(), (0, 0), (1, -1), (1, float("nan")), (1, float("inf"))], ids=str)
def test_bad_shares_are_refused(sources, shares):
    with pytest.raises(ValueError, match=r"share|source"):
        mixed(sources, *shares)


@pytest.mark.parametrize("other", [{"y": [1, 2]}, {"y": 1, "reward": [1.0, 2.0]}, {"reward": {"a": 1.0}}], ids=str)
def test_sources_may_differ_in_fields_that_are_not_drawn(open_store, other):
    a, b = open_store("a", capacity=10), open_store("b", capacity=10)
    a.add(x=1, y=1, reward=1.0)
    b.add(x=2, **other)
    both = replaydb.mix({"a": (a, 1), "b": (b, 1)})
    batch = both.sample(4, fields="x", gamma=0.5)
    assert sorted(batch["x"].tolist()) == [1, 1, 2, 2] and batch.discount.tolist() == [0.5] * 4
    assert both.sample_sequences(4, 1, fields="x")["x"].shape == (4, 1)
    with pytest.raises(replaydb.SchemaError):
        both.sample(4)
