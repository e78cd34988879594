"""A batch that was read from one store keeps its streams, episodes and values when it is added to another."""

import pickle

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_same_batch
from support.scenes import channels_first, scenes, stacks

WAYS = {
    "whole": lambda old: [old[:]],
    "slices": lambda old: [old[start : start + 7] for start in range(0, len(old), 7)],
    "epoch": lambda old: old.epoch(7, shuffle=False),
    "episodes": lambda old: [episode.read() for episode in old.episodes()],
    "tensors": lambda old: [old[:].torch()],
}
WAY_NAMES = [pytest.param(way, marks=pytest.mark.slow) if way == "tensors" else way for way in WAYS]  # imports torch


def episodes(store):
    return sorted(episode.read()["obs"].tolist() for episode in store.episodes())


def add_envs(store, steps, first=0, twin=False):
    for t in steps:
        obs = first + np.arange(4) * 1000 + t
        store.add_batch(obs=obs, done=np.full(4, t == 29), **({"next_obs": obs + 1} if twin else {}))
        if t == 9:
            store.end_episode(2)


def test_reads_have_each_steps_stream(store):
    ids = store.add_batch(x=[1, 2, 3], streams=[5, 0, 2**32 - 1])
    assert store[:].streams.tolist() == store.get(ids).streams.tolist() == [5, 0, 2**32 - 1]
    assert store[0].streams == 5 and store.sample(2).streams is None
    assert store.get_sequences(ids[:1], 2).streams.tolist() == [[5, -1]]
    assert next(store.epoch(3, shuffle=False)).streams.tolist() == [5, 0, 2**32 - 1]


@pytest.mark.parametrize("way", WAY_NAMES)
@pytest.mark.parametrize("twin", [False, True])
def test_each_env_keeps_its_episodes(store, open_store, way, twin):
    add_envs(store, range(40), twin=twin)
    new = open_store("new", capacity=1000)
    for batch in WAYS[way](store):
        new.extend(batch)
    assert episodes(new) == episodes(store) and len(episodes(new)) == 9
    assert sorted(new[:].streams) == sorted(store[:].streams)


@pytest.mark.parametrize("way", WAY_NAMES)
def test_writers_that_use_the_same_stream_numbers_keep_their_episodes(store, open_store, way):
    other = open_store()
    for start in range(0, 40, 5):
        for first, writer in ((0, store), (100, other)):
            add_envs(writer, range(start, start + 5), first)
            writer.flush()
    old, new = open_store(mode="r"), open_store("new", capacity=1000)
    for batch in WAYS[way](old):
        new.extend(batch)
    assert episodes(new) == episodes(old) and len(episodes(new)) == 18


def test_a_given_stream_is_the_first_of_the_batchs(store, open_store):
    add_envs(store, range(5))
    new = open_store("new", capacity=1000)
    new.extend(store[:], stream=10)
    assert new[:4].streams.tolist() == [10, 11, 12, 13] and episodes(new) == episodes(store)
    new.extend(list(store.episodes())[3].read(), stream=1)
    assert new[-5:].streams.tolist() == [1] * 5


def test_a_given_stream_keeps_envs_apart_in_pieces_that_lack_some(store, open_store):
    add_envs(store, range(6))
    new = open_store("new", capacity=1000)
    for batch in store.epoch(3, shuffle=False):
        new.extend(batch, stream=10)
    assert episodes(new) == episodes(store) and new[:].streams.tolist() == [10, 11, 12, 13] * 6


LOSSY = {
    "reduced": (Field(grayscale=True, resize=(20, 24)), lambda frames: frames),
    "jpeg": (Field(jpeg=70), lambda frames: frames),
    "large jpeg floats": (Field(jpeg=70, resize=(240, 320)), lambda frames: channels_first(frames) / np.float32(255)),
    "jpeg stacks": (Field(jpeg=70), lambda frames: stacks(frames, 2, -1)),
    "video": (Field(video=70), lambda frames: frames),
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
