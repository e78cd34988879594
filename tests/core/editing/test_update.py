"""`update()`, which overwrites the values of stored steps."""

import threading

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import counting, directory_bytes
from support.scenes import scenes

MIB = 2**20


def test_values_have_the_shape_of_the_ids_or_are_one_for_all(store):
    ids = store.extend(x=np.zeros((6, 2), np.float32), y=np.zeros(6, int), task=["a"] * 6)
    wide = np.arange(16, dtype=np.float32).reshape(2, 2, 4)
    assert store.update(ids[:4].reshape(2, 2), x=wide[..., ::2], y=7, task=[["b", "c"], ["d", ""]]) == 4
    assert store.update(ids[5], {"x": [1, 1]}, task="e") == 1
    assert store[:]["x"].tolist() == [[0, 2], [4, 6], [8, 10], [12, 14], [0, 0], [1, 1]]
    assert store[:]["y"].tolist() == [7, 7, 7, 7, 0, 0]
    assert store[:]["task"].tolist() == ["b", "c", "d", "", "a", "e"]


def test_of_duplicates_the_last_wins_and_gone_ids_are_skipped(open_store):
    store = open_store(capacity=3)
    ids = store.extend(counting(0, 5))
    assert store.update([ids[0], -1, ids[4], ids[3], ids[4], 10**9], reward=[1, 2, 3, 4, 5, 6]) == 2
    assert store[:]["reward"].tolist() == [2, 4, 5]
    assert store.update([], reward=[]) == 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rewrad": 1}, "no field 'rewrad'.*'reward'.*add_field"),
        ({"terminated": True}, "'terminated' is an end flag"),
        ({"obs": [1, 2]}, r"'obs': expected shape \(\) for all ids.*\(3,\); got \(2,\)"),
        ({"obs": [1, 2, 2.5]}, "'obs'.*int64.*2.5"),
        ({"obs": "far"}, "'obs' holds int64, got str"),
    ],
)
def test_a_wrong_update_is_named_and_changes_nothing(store, values, message):
    ids = store.extend(counting(0, 3))
    with pytest.raises(replaydb.SchemaError, match=message):
        store.update(ids, {"reward": 9} | values)
    assert store[:]["reward"].tolist() == store[:]["obs"].tolist() == [0, 1, 2]


def test_a_value_past_the_limit_is_refused(open_store):
    store = open_store(capacity=3, fields={"x": Field((None,), "uint8")})
    step_id = store.add(x=[1])
    with pytest.raises(replaydb.SchemaError, match=r"'x'.*16\.0 MiB"):
        store.update(step_id, x=np.zeros(17 * MIB, np.uint8))


def test_others_see_an_update_from_the_next_commit(open_store):
    store = open_store(capacity=10, commit_interval=3600)
    ids = store.extend(counting(0, 4, end="terminated"))
    store.flush()
    reader = open_store(mode="r")
    store.update(ids, reward=1, next_obs=-1)
    assert next(store.episodes()).total_reward == 4 and next(reader.episodes()).total_reward == 6
    store.flush()
    assert [(len(episode), episode.total_reward) for episode in reader.episodes()] == [(4, 4)]
    batch = reader.sample(20, n_step=4, gamma=1)
    assert np.array_equal(batch["reward"], 4 - batch["obs"])
    with pytest.raises(replaydb.ReadOnlyError):
        reader.update(ids, reward=0)


def test_no_reader_sees_a_step_updated_in_part(open_store):
    store = open_store(capacity=300, commit_interval=0.001, memory="4MiB")
    ids = store.extend(small=np.zeros(300, int), wide=np.zeros((300, 50), int), large=np.zeros((300, 600), int))
    store.flush()
    done = threading.Event()

    def rewrite():
        try:
            for turn in range(1, 150):
                chosen = np.random.default_rng(turn).choice(ids, 100)
                store.update(chosen, small=turn, wide=np.full(50, turn), large=np.full(600, turn))
        finally:
            done.set()

    handles = store, open_store(mode="r")
    (writer := threading.Thread(target=rewrite)).start()
    seen = set()
    while not done.is_set():
        for batch in (handle.sample(64) for handle in handles):
            assert (batch["small"] == batch["wide"].T).all() and (batch["small"] == batch["large"].T).all()
            seen.update(batch["small"].tolist())
    writer.join()
    assert len(seen) > 10 and store[:]["small"].max() == 149


def test_many_scattered_updates_are_folded_and_a_checkpoint_keeps_them(open_store, path):
    rng, steps = np.random.default_rng(0), 300_000
    store = open_store(capacity=steps)
    rewards = np.zeros(steps, np.float32)
    ids = store.extend(reward=rewards)
    follower, saved = open_store(mode="r"), None
    for turn in range(6):
        chosen = rng.permutation(steps)[:150_000]
        rewards[chosen] = rng.random(len(chosen))
        store.update(ids[chosen], reward=rewards[chosen])
        store.flush()
        assert np.array_equal(follower[:]["reward"], rewards)
        if turn == 3:
            saved = store.checkpoint("then"), rewards.copy()
    store.extend(reward=np.full(140_000, -1))
    assert np.array_equal(store[:-140_000]["reward"], rewards[140_000:])
    store.restore(saved[0].name)
    assert np.array_equal(follower[:]["reward"], saved[1])
    assert replaydb.verify(path, full=True)["problems"] == []


@pytest.mark.parametrize("wraps", [False, True])
def test_disk_levels_off_under_rewrites_and_eviction(open_store, path, wraps):
    rng = np.random.default_rng(0)
    latents = rng.random((512, 2048), np.float32)
    store = open_store(capacity=len(latents), memory="16MiB")
    store.extend(latent=latents)
    for _ in range(25):
        if wraps:
            store.extend(latent=latents[:200])
        chosen = rng.permutation(store.read(slice(None), fields=[]).ids)[:300]
        store.update(chosen, latent=latents[:300])
        assert np.array_equal(store.get(chosen)["latent"], latents[:300])
    store.flush()
    assert store.stats()["live_bytes"] < 3 * latents.nbytes
    assert directory_bytes(path) < 2 * latents.nbytes + 32 * MIB
    store.resize(1)
    assert store.stats()["live_bytes"] < 0.6 * latents.nbytes  # the last step's segment stays whole


def test_max_disk_counts_updates(open_store):
    store, rng = open_store(max_disk="4MiB"), np.random.default_rng(0)
    for _ in range(40):
        store.update(store.extend(x=rng.random((50, 500))), x=rng.random((50, 500)))
        store.flush()
    assert 3 * MIB < store.stats()["live_bytes"] < 4.5 * MIB


@pytest.mark.parametrize("loss", ["jpeg", "video"])
def test_updated_pictures_get_their_reducers_and_their_codec(open_store, path, loss):
    frames = scenes(4, 64, 64)
    store = open_store(capacity=10, fields={"obs": Field(resize=(32, 32), **{loss: 90})})
    ids = store.extend(obs=frames)
    wanted = store[::-1]["obs"]
    store.update(ids, obs=frames[::-1])
    store.close()
    replaydb.compact(path)
    assert np.array_equal(open_store()[:]["obs"], wanted)


def test_a_mix_updates_each_source_or_none(open_store):
    stores = {name: open_store(name, capacity=10) for name in "ab"}
    for store, dtype in zip(stores.values(), (np.float32, np.int8), strict=True):
        store.extend(t=np.arange(4), label=np.zeros(4, dtype))
    mixed = replaydb.mix({name: (store, 1) for name, store in stores.items()})
    batch = next(mixed.epoch(8, fields="t"))
    with pytest.raises(replaydb.SchemaError, match=r"'label'.*int8"):
        mixed.update(batch.ids, label=0.5)
    assert not stores["a"][:]["label"].any()
    assert mixed.update(batch.ids, label=batch["t"] + 10 * (batch.source == "b")) == 8
    assert [store[:]["label"].tolist() for store in stores.values()] == [[0, 1, 2, 3], [10, 11, 12, 13]]
