"""Text, sequences that are no arrays, successors by any name, and batches that are added again."""

import pickle

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_same_batch, flatten
from support.scenes import channels_first, scenes, stacks

TEXTS = ["push", "", "é 🤖 左", "ends in zero\0", "\ud800 alone", "x" * 300_000]


def test_text_comes_back_as_it_was(open_store):
    store = open_store(capacity=100)
    for text in TEXTS:
        store.add(task=text)
    store.extend(task=TEXTS)
    store.add_batch(task=np.array(["a", "bc"]))
    store.close()
    batch = open_store()[:]
    assert batch["task"].dtype == object and batch["task"].tolist() == [*TEXTS, *TEXTS, "a", "bc"]
    assert batch.lengths == {} and open_store().fields == {"task": Field((), str)}


def test_a_repeated_text_costs_a_few_bytes(open_store):
    sizes = []
    for name, more in (("plain", {}), ("text", {"task": ["put the red block into the bowl on the left"] * 20_000})):
        store = open_store(name, capacity=20_000)
        store.extend(t=np.arange(20_000), **more)
        store.flush()
        sizes.append(store.stats()["live_bytes"] / 20_000)
    assert sizes[1] - sizes[0] < 16


def test_text_and_numbers_do_not_mix(store):
    store.add(task="a", t=0)
    with pytest.raises(replaydb.SchemaError, match="'task' holds str, got int64"):
        store.add(task=1, t=1)
    with pytest.raises(replaydb.SchemaError, match="'t' holds int64, got str"):
        store.add(task="b", t="1")
    with pytest.raises(replaydb.SchemaError, match="'task': expected a text for each step"):
        store.extend(task="ab", t=[1, 2])
    assert len(store) == 1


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


LOSSY = {
    "reduced": (Field(grayscale=True, resize=(20, 24)), lambda frames: frames),
    "jpeg": (Field(jpeg=70), lambda frames: frames),
    "large jpeg floats": (Field(jpeg=70, resize=(240, 320)), lambda frames: channels_first(frames) / np.float32(255)),
    "jpeg stacks": (Field(jpeg=70), lambda frames: stacks(frames, 2, -1)),
    "float16": (Field(store_as="float16"), lambda frames: frames / 7),
}


@pytest.mark.parametrize("name", LOSSY)
def test_a_batch_that_was_read_is_added_without_a_second_loss(open_store, tmp_path, name):
    field, form = LOSSY[name]
    frames = form(scenes(8))
    source, target = (open_store(name, capacity=100, fields={"obs": field}) for name in ("source", "target"))
    for first in (0, 3):
        source.extend(obs=frames[first : first + 3], task=["a", "b", "c"])
        source.end_episode()
    target.extend(pickle.loads(pickle.dumps(source[:])))
    assert_same_batch(target[:], source[:], ids=False)
    target.add(obs=frames[0], task="new")
    assert np.array_equal(target[-1]["obs"], source[0]["obs"])
    target.flush()
    replaydb.merge([target.path], tmp_path / "merged")
    assert_same_batch(open_store("merged")[:], target[:], ids=False)


def test_a_batch_of_exact_pictures_still_becomes_jpeg(open_store):
    source, target = (
        open_store("source", capacity=10),
        open_store("target", capacity=10, fields={"obs": Field(jpeg=50)}),
    )
    source.extend(obs=scenes(3))
    target.extend(source[:])
    assert not np.array_equal(target[:]["obs"], source[:]["obs"])


@pytest.mark.parametrize("reducers", [{"resize": (8, 8)}, {"grayscale": True}])
def test_a_batch_that_was_read_can_be_reduced_further(open_store, reducers):
    source = open_store("source", capacity=4, fields={"obs": Field(resize=(16, 16))})
    source.extend(obs=np.full((4, 32, 32, 3), 7, np.uint8))
    target = open_store("target", capacity=4, fields={"obs": Field(**reducers)})
    target.extend(source[:])
    assert target[0]["obs"].shape == ((8, 8, 3) if "resize" in reducers else (16, 16, 1))


def test_a_batch_whose_values_were_cut_is_added(open_store):
    source, target = open_store("source", capacity=20), open_store("target", capacity=20)
    source.extend(t=np.arange(20), done=np.arange(20) % 5 == 4)
    batch = source[:]
    for name in batch:
        batch[name] = batch[name][:7]
    target.extend(batch)
    assert [len(episode) for episode in target.episodes()] == [5, 2]
