"""Observations that are vectors: each is stored once from 32 floats up, and reads as any other value does."""

import numpy as np
import pytest

import replaydb


def transitions(times, envs, floats):
    """In the order of arrival, in episodes of 100 steps."""
    random, steps = np.random.default_rng(floats), times * envs
    obs = random.standard_normal((steps + envs, floats), np.float32)
    return {
        "obs": obs[:steps],
        "action": random.random((steps, 6), np.float32),
        "reward": random.random(steps, np.float32),
        "next_obs": obs[envs:],
        "done": np.arange(steps) // envs % 100 == 99,
    }


def fill(store, steps, envs):
    count = len(steps["reward"])
    ids = store.add_batch(steps, streams=np.arange(count) % envs)
    store.flush()
    return ids


def assert_same(batch, steps, positions):
    for name, values in steps.items():
        assert np.array_equal(batch[name], values[positions]), name


@pytest.mark.parametrize("envs", [1, 50])
def test_from_32_floats_a_store_is_smaller_than_its_arrays_and_grows_with_the_width(tmp_path, envs):
    sizes = []
    for floats in (32, 33, 64, 100, 127, 128, 200):
        steps = transitions(20_000 // envs, envs, floats)
        with replaydb.open(tmp_path / str(floats), capacity="unlimited") as store:
            fill(store, steps, envs)
            sizes.append(store.stats()["live_bytes"])
            assert sizes[-1] <= 0.8 * sum(values.nbytes for values in steps.values())
            assert_same(store[:], steps, slice(None))
    assert sizes == sorted(sizes)


@pytest.mark.parametrize(("keys", "copies"), [(16, 1), (17, 2)])
def test_only_a_few_vectors_of_a_dict_are_stored_once(path, keys, copies):
    obs = np.random.default_rng(0).random((keys, 1001, 32), np.float32)
    with replaydb.open(path, capacity=1000) as store:
        store.extend(obs=dict(enumerate(obs[:, :-1])), next_obs=dict(enumerate(obs[:, 1:])))
        store.flush()
        assert round(store.stats()["live_bytes"] / obs.nbytes) == copies


def test_narrower_floats_are_stored_once_too(path):
    steps = transitions(5000, 1, 200)
    with replaydb.open(path, capacity=5000, fields={"obs": replaydb.Field(store_as="float16")}) as store:
        fill(store, steps, 1)
        assert store.stats()["live_bytes"] < 5000 * 520
        for name in ("obs", "next_obs"):
            assert np.array_equal(store[:][name], steps[name].astype(np.float16).astype(np.float32))


@pytest.mark.parametrize("memory", ["1MiB", "64MiB"])
@pytest.mark.parametrize("floats", [40, 1000])
def test_draws_are_right_in_the_cache_past_it_and_after_eviction(path, memory, floats):
    steps = transitions(300, 20, floats)
    for name in ("obs", "next_obs"):  # Some wide values are compressed, and lie among those that are not.
        steps[name][::7, 20:] = 0
    with replaydb.open(path, capacity=5000, memory=memory) as store:
        first_id = fill(store, steps, 20)[0]
        for n in (1, 100, 3000, 3000):
            batch = store.sample(n)
            assert_same(batch, steps, batch.ids - first_id)
        assert_same(store[:], steps, slice(1000, None))


def test_a_window_is_padded_with_zeros(path):
    steps = transitions(100, 1, 40)
    with replaydb.open(path, capacity=100) as store:
        window = store.get_sequences(fill(store, steps, 1)[-2:-1], 4)
    assert np.array_equal(window["obs"][0], [*steps["obs"][-2:], np.zeros(40), np.zeros(40)])


@pytest.mark.parametrize("updated", [False, True])
@pytest.mark.parametrize("memory", ["1MiB", "64MiB"])
def test_a_damaged_vector_never_reaches_a_batch(path, memory, updated):
    steps = transitions(5000, 1, 40)
    with replaydb.open(path, capacity=5000) as store:
        ids = fill(store, steps, 1)
        if updated:
            steps["obs"] = steps["obs"] + 1
            for _ in range(4):  # until the values lie in overlays
                store.update(ids, obs=steps["obs"])
                store.flush()
            store.update(ids[0], reward=steps["reward"][0])
    data = (path / "data.mdb").read_bytes()
    value = steps["obs"][2500].tobytes()
    assert value in data
    (path / "data.mdb").write_bytes(data.replace(value, value[:-1] + bytes([value[-1] ^ 1])))
    with pytest.raises(replaydb.CorruptError), replaydb.open(path, mode="r", memory=memory) as store:
        for _ in range(3):
            assert_same(store[:2000], steps, slice(2000))
        store[2400:2600]


@pytest.mark.parametrize("share", [1, 0.7])
def test_sums_over_thousands_of_envs_follow_each_env(path, share):
    """Most hops lead into later segments. Where envs skip steps, the hops differ in length."""
    envs, times, random = 3000, 8, np.random.default_rng(0)
    obs, rewards = random.random((envs, times + 1, 40), np.float32), random.random((envs, times), np.float32)
    clock, places = np.zeros(envs, int), {}
    with replaydb.open(path, capacity="unlimited", memory="64MiB") as store:
        for _ in range(times):
            active = np.flatnonzero(random.random(envs) < share)
            now = clock[active]
            step = {"obs": obs[active, now], "next_obs": obs[active, now + 1], "reward": rewards[active, now]}
            ids = store.add_batch(step, done=now < 0, streams=active)
            places |= zip(ids.tolist(), zip(active, now, strict=True), strict=True)
            clock[active] += 1
            store.flush()
        for _ in range(3):
            batch = store.sample(4000, n_step=3, gamma=1)
            env, first = np.array([places[each] for each in batch.ids.tolist()]).T
            end = np.minimum(first + 3, clock[env])
            sums = np.pad(rewards.astype(float).cumsum(1), ((0, 0), (1, 0)))
            assert np.array_equal(batch["next_obs"], obs[env, end])
            assert np.allclose(batch["reward"], sums[env, end] - sums[env, first], atol=1e-5)
