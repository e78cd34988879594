"""Successor fields: `next_of`, and stores in which X is not the next_X of the step before."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.scenes import scenes

RAW = np.random.default_rng(1).random((501, 4))
FOLLOWING_CALLS = {
    "n_step": lambda store: store.sample(8, n_step=3),
    "windows": lambda store: store.sample_sequences(8, 4),
    "padded": lambda store: store.sample_sequences(8, 4, pad=True),
    "across": lambda store: store.sample_sequences(8, 4, across_episodes=True),
    "offsets": lambda store: store.sample(8, offsets={"obs": [-1, 0]}),
    "get": lambda store: store.get(store[:2].ids, offsets={"obs": [1]}),
    "get_sequences": lambda store: store.get_sequences(store[:2].ids, 4),
    "epoch": lambda store: next(store.epoch(8, n_step=3)),
    "view": lambda store: store.view(where=[("reward", "==", 1)]).sample(8, n_step=3),
    "mix": lambda store: replaydb.mix({"only": (store, 1)}).sample(8, n_step=3),
}


def add_normalised(store):
    for t in range(500):
        mean = RAW[: t + 2].mean(0)
        store.add(obs=RAW[t] - mean, next_obs=RAW[t + 1] - mean, reward=1.0, terminated=t % 100 == 99)


def add_estimates(store):
    values = np.random.default_rng(0).random((2, 500))
    ends = np.arange(500) % 100 == 99
    store.extend(obs=RAW[:-1], next_obs=RAW[1:], value=values[0], next_value=values[1], reward=[1] * 500, done=ends)


@pytest.mark.parametrize("call", FOLLOWING_CALLS)
@pytest.mark.parametrize(("add", "name"), [(add_normalised, "obs"), (add_estimates, "value")])
def test_calls_that_follow_episodes_raise_and_name_the_field(store, open_store, add, name, call):
    add(store)
    message = f"field '{name}' differs from the 'next_{name}'.*\"{name}\": Field\\(inexact=True\\)"
    with pytest.raises(replaydb.SchemaError, match=message):
        FOLLOWING_CALLS[call](store)
    store.flush()
    with pytest.raises(replaydb.SchemaError, match=message):
        FOLLOWING_CALLS[call](open_store(mode="r"))
    assert len(store.sample(8, offsets={"obs": [0]}).ids) == 8


def test_shorter_than_drops_nothing(store, path, open_store):
    add_normalised(store)
    store.close()
    with pytest.raises(replaydb.SchemaError, match="field 'obs' differs"):
        replaydb.prune(path, shorter_than=10)
    assert len(open_store()) == 500


@pytest.mark.parametrize(("add", "name"), [(add_normalised, "obs"), (add_estimates, "next_value")])
def test_an_inexact_field_cuts_no_episode(open_store, add, name):
    open_store(capacity=1000, fields={name: Field(inexact=True)}).close()
    store = open_store(seed=0)
    add(store)
    assert store.fields[name].inexact
    assert [len(episode) for episode in store.episodes()] == [100] * 5
    assert store.sample(1000, n_step=3, gamma=1)["reward"].mean() > 2.9


def test_the_other_fields_still_cut_beside_an_inexact_one(open_store):
    store = open_store(capacity=9, fields={"value": Field(inexact=True)})
    store.extend(obs=[0, 1, 7], next_obs=[1, 2, 8], value=[1, 2, 3], next_value=[9, 9, 9])
    assert [len(episode) for episode in store.episodes()] == [2, 1]


def test_reopening_cuts_an_episode_that_has_only_inexact_successors(open_store):
    for _ in range(2):
        with open_store(capacity=9, fields={"obs": Field(inexact=True)}) as store:
            store.extend(obs=[0, 1], next_obs=[5, 5])
    assert [len(episode) for episode in open_store().episodes()] == [2, 2]


def test_a_store_with_steps_cannot_become_inexact(store, open_store):
    add_normalised(store)
    with pytest.raises(replaydb.SchemaError, match="inexact False, not True"):
        open_store(fields={"obs": Field(inexact=True)})


def test_the_steps_move_to_an_inexact_store_as_the_guide_says(store, open_store):
    noise = np.random.default_rng(0).random((50, 2, 3))
    for t in range(50):
        store.add_batch(obs=noise[t, 0], next_obs=noise[t, 1], done=[t % 25 == 24] * 3)
    new = open_store("new", capacity=1000, fields={"obs": Field(inexact=True)})
    for batch in store.epoch(16, shuffle=False):
        batch.is_first = None
        new.extend(batch)
    assert [len(episode) for episode in new.episodes()] == [25] * 6


@pytest.mark.parametrize("way", ["flags", "end_episode", "few mismatches"])
def test_short_episodes_for_other_reasons_are_no_error(store, way):
    for t in range(300):
        jump = t // 3 if way == "few mismatches" else t if way == "flags" else 0
        store.add(obs=t + jump, next_obs=t + jump + 1, reward=1.0, done=way == "flags")
        if way == "end_episode":
            store.end_episode()
    assert store.sample(100, n_step=3, gamma=1)["reward"].max() == (3 if way == "few mismatches" else 1)


def test_the_error_ends_when_the_cut_steps_are_evicted(store):
    add_normalised(store)
    obs = np.random.default_rng(0).random((1001, 4))
    store.extend(obs=obs[:-1], next_obs=obs[1:], reward=np.ones(1000), terminated=np.zeros(1000, bool))
    assert store.sample(100, n_step=3, gamma=1)["reward"].max() == 3


def test_frames_of_different_dtypes_are_compared_by_value(store):
    frames = np.random.default_rng(0).integers(0, 256, (41, 32, 32), np.uint8)
    for t in range(40):
        store.add(obs=frames[t], next_obs=frames[t + 1].astype(np.float32), reward=1.0, done=False)
        store.end_episode()
    assert store.sample(8, n_step=3)["reward"].tolist() == [1] * 8


def test_next_of_makes_a_successor_of_any_name(open_store, path):
    frames = scenes(7)
    fields = {"obs_n": Field(resize=(24, 32)), "new_obs_n": Field(next_of="obs_n")}
    with replaydb.open(path, capacity=10, fields=fields) as store:
        for t in (0, 1, 2, 4, 5):
            store.add(obs_n={"a": frames[t]}, new_obs_n={"a": frames[t + 1]}, reward=1, done=False, t=t)
    store = open_store(fields=fields)
    assert [len(episode) for episode in store.episodes()] == [3, 2]
    assert store.fields["new_obs_n.a"].next_of == "obs_n.a"
    batch = store.view(where=[("t", "==", 0)]).sample(1, n_step=3)
    assert np.array_equal(batch["new_obs_n"]["a"][0], store[2]["new_obs_n"]["a"])
    with pytest.raises(replaydb.SchemaError, match="'after' is declared as next_of 'befor'"):
        open_store("other", capacity=1, fields={"after": Field(next_of="befor")}).add(before=0, after=1)
