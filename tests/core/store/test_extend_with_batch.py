"""A batch that was read from one store keeps its streams and episodes in another."""

import numpy as np
import pytest

WAYS = {
    "whole": lambda old: [old[:]],
    "slices": lambda old: [old[start : start + 7] for start in range(0, len(old), 7)],
    "epoch": lambda old: old.epoch(7, shuffle=False),
    "episodes": lambda old: [episode.read() for episode in old.episodes()],
    "tensors": lambda old: [old[:].torch()],
}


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


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("twin", [False, True])
def test_each_env_keeps_its_episodes(store, open_store, way, twin):
    add_envs(store, range(40), twin=twin)
    new = open_store("new", capacity=1000)
    for batch in WAYS[way](store):
        new.extend(batch)
    assert episodes(new) == episodes(store) and len(episodes(new)) == 9
    assert sorted(new[:].streams) == sorted(store[:].streams)


@pytest.mark.parametrize("way", WAYS)
def test_so_do_those_of_writers_that_use_the_same_stream_numbers(store, open_store, way):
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
