"""`sample_sequences()` and `episodes()`, and where episodes begin and end."""

import numpy as np
import pytest

import replaydb
from support.batches import counting, labelled


def windows(store, length, **options):
    return sorted(set(map(tuple, store.sample_sequences(500, length, **options)["obs"].tolist())))


def lengths(store):
    return [len(episode) for episode in store.episodes()]


def test_only_whole_windows_of_live_steps_are_drawn(open_store):
    store = open_store(capacity=10, seed=0)
    store.extend(counting(0, 7, end="terminated"))
    store.extend(counting(7, 14, end="terminated"))
    assert windows(store, 4) == [tuple(range(t, t + 4)) for t in (7, 8, 9, 10)]
    batch = store.sample_sequences(64, 4)
    assert batch.mask.shape == (64, 4) and batch.mask.all()
    assert [(len(episode), episode.complete) for episode in store.episodes()] == [(3, False), (7, True)]


def test_interleaved_envs_never_share_a_window(open_store):
    store = open_store(capacity=1500, seed=0)
    env = np.arange(16)
    for t in range(120):
        store.add_batch(env=env, t=np.full(16, t), done=t % (env + 5) == 0)
        if t % 25 == 0:
            store.flush()
    batch = store.sample_sequences(2000, 5)
    assert set(batch["env"][:, 0].tolist()) == set(range(16))
    assert (np.diff(batch["env"]) == 0).all() and (np.diff(batch["t"]) == 1).all()
    assert not batch["done"][:, :-1].any()


def test_padding(store):
    store.extend(counting(1, 3, end="terminated"))
    batch = store.sample_sequences(50, 3, pad=True)
    row = np.argmax(batch["obs"][:, 0] == 1)
    assert windows(store, 3, pad=True) == [(1, 2, 0), (2, 0, 0)]
    assert batch.mask[row].tolist() == [True, True, False]
    assert batch.is_first[row].tolist() == [True, False, False]
    assert batch.ids[row].tolist() == [*store[:].ids, -1]
    assert batch.weights.shape == (50,)


def test_across_episodes_crosses_ends_cuts_and_reopens_but_not_streams(open_store):
    with open_store(capacity=100) as store:
        store.extend(obs=[0, 1], done=[False, True])
        store.extend(obs=[100, 101], done=[False, False], stream=1)
        store.extend(obs=[2, 3], done=[False, False])
        store.end_episode(0)
        store.add(obs=4, done=False)
    store = open_store(seed=0)
    store.add(obs=5, done=False)
    batch = store.sample_sequences(3, 6, across_episodes=True)
    assert batch["obs"].tolist() == [[0, 1, 2, 3, 4, 5]] * 3
    assert batch.is_first[0].tolist() == [True, False, True, False, True, True]


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_a_window_longer_than_every_episode_raises_until_one_grows(open_store, alpha):
    store = open_store(capacity=100_000, priority_alpha=alpha)
    store.extend(obs=np.arange(50_000), done=np.arange(50_000) % 10 == 9)
    store.extend(obs=np.arange(10), done=np.zeros(10, bool))
    with pytest.raises(replaydb.EmptyError, match="11"):
        store.sample_sequences(1, 11)
    store.add(obs=10, done=False)
    assert windows(store, 11) == [tuple(range(11))]


@pytest.mark.parametrize(("resume_at", "expected"), [(50, [3, 7]), (3, [10])])
def test_after_a_reopen_the_observation_decides_whether_an_episode_goes_on(open_store, resume_at, expected):
    with open_store(capacity=100) as store:
        store.extend(counting(0, 3))
    store = open_store()
    store.extend(counting(resume_at, resume_at + 7, end="terminated"))
    assert lengths(store) == expected
    assert [episode.complete for episode in store.episodes()] == [False, True][-len(expected) :]


def test_without_a_successor_field_a_reopen_cuts(open_store):
    with open_store(capacity=100) as store:
        store.extend(obs=[0, 1, 2])
    store = open_store()
    store.extend(obs=[3, 4])
    assert lengths(store) == [3, 2]


@pytest.mark.parametrize("name", ["terminated", "truncated", "done", "dones", "is_last"])
@pytest.mark.parametrize("dtype", ["bool", "float32", "int8"])
def test_each_end_flag_ends_an_episode(store, name, dtype):
    store.extend({name: np.array([0, 1, 0, 0, 1, 0], dtype), "info": {name: np.ones(6, dtype)}})
    assert lengths(store) == [2, 3, 1]


def test_the_number_of_envs_may_change_between_runs(open_store):
    for run, envs in enumerate([2, 4, 1]):
        with open_store(capacity=100) as store:
            for t in range(2):
                obs = 100 * run + 10 * np.arange(envs) + t
                store.add_batch(obs=obs, next_obs=obs + 1)
    assert windows(open_store(seed=0), 2) == [(t, t + 1) for t in (0, 10, 100, 110, 120, 130, 200)]


def test_an_episode_spans_many_commits(open_store):
    store = open_store(capacity=10_000, memory="1MiB")
    for start in range(0, 3000, 30):
        store.extend(counting(start, start + 30))
        store.extend(counting(-5, -2, end="truncated"), stream=1)
        store.flush()
    episode = next(store.episodes())
    assert episode.read()["obs"].tolist() == list(range(3000))
    assert episode.total_reward == sum(range(3000))
    assert windows(store, 3000) == [tuple(range(3000))]


def test_reading_an_episode_that_has_been_evicted_raises(open_store):
    store = open_store(capacity=4)
    store.extend(counting(0, 4, end="terminated"))
    episode = next(store.episodes())
    store.extend(counting(10, 14))
    with pytest.raises(replaydb.NotFoundError):
        episode.read()


def test_iterating_episodes_goes_on_while_steps_are_evicted(open_store):
    store = open_store(capacity=8)
    store.extend(obs=np.arange(8), done=np.arange(8) % 2)
    episodes = store.episodes()
    assert next(episodes).read()["obs"].tolist() == [0, 1]
    store.extend(obs=np.arange(8, 12), done=np.arange(4) % 2)
    assert [episode.read()["obs"][0] for episode in episodes] == [4, 6, 8, 10]


def test_a_wrapped_ring_has_windows_only_as_long_as_its_streams(open_store):
    store = open_store(capacity=300 * 250 + 1, seed=0, memory="1MiB")
    for t in range(700):
        store.add_batch(obs=1000 * np.arange(300) + t)
        if t in (400, 600):
            with pytest.raises(replaydb.EmptyError, match="252"):
                store.sample_sequences(1, 252)
    for t in range(700, 702):
        store.add(obs=299_000 + t, stream=299)
    assert windows(store, 252) == [tuple(range(299_450, 299_702))]


def test_a_rare_window_of_more_than_65535_steps(open_store):
    store = open_store(capacity=200_000, seed=0)
    store.extend(obs=np.arange(70_002), done=np.arange(70_002) == 70_001)
    store.extend(obs=np.arange(100_000), done=np.ones(100_000, bool))
    store.flush()
    batch = store.sample_sequences(1, 70_002)
    assert batch["obs"][0].tolist() == list(range(70_002))


def test_an_episodes_ids_leave_out_what_has_gone(open_store):
    store = open_store(capacity=20)
    ids = labelled(store, 20)
    first, _ = store.episodes()
    labelled(store, 7)
    assert first.ids.tolist() == ids[7:10].tolist()
    with pytest.raises(TypeError, match=r"pass its \.ids"):
        store.update(first, third=0)
    labelled(store, 7)
    assert store.update(first.ids, third=0) == 0


@pytest.mark.parametrize("streams", ["one", "in turns", "at random"])
def test_seeded_windows_stay_the_same_once_failed_starts_have_paid_for_a_list(path, streams):
    """A handle that keeps drawing rare windows comes to test their starts by its list. A new handle has none yet."""
    rng = np.random.default_rng(0)
    with replaydb.open(path, capacity=150_000) as store:
        for _ in range(4):
            t = np.arange(60_000)
            of = {"one": t * 0, "in turns": t % 3, "at random": rng.integers(3, size=len(t))}[streams]
            store.add_batch(t=t, done=rng.random(len(t)) < 0.1, streams=of)
            store.flush()
            for seed in range(100):
                store.sample_sequences(16, 35, seed=seed, fields=())
            for seed in range(10):
                with replaydb.open(path, mode="r") as fresh:
                    wanted = fresh.sample_sequences(16, 35, seed=seed).ids
                assert np.array_equal(store.sample_sequences(16, 35, seed=seed).ids, wanted)
