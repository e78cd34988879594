"""Dropping an episode soon after it was added frees the space of its frames."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_identical, directory_bytes
from support.scenes import passing_by

LENGTH = 40


def frame(key, side=96):
    """Each run of 30 frames is mostly alike, so the later frames depend on a key frame."""
    pixels = np.random.default_rng(key // 30).integers(0, 256, (side, side // 4, 3), np.uint8).repeat(4, 1)
    pixels[: side // 8] = np.random.default_rng(key).integers(0, 256, (side // 8, side, 3), np.uint8)
    return pixels


def add(store, key, stream=0, side=96):
    done = key % LENGTH == LENGTH - 1
    note = {"note": f"step {key}" * (key % 3)} if key % 5 else {}
    return store.add(key=key, obs=frame(key, side), next_obs=frame(key + 1, side), done=done, stream=stream, **note)


def check(store, side=96):
    keys = []
    for batch in store.epoch(64, shuffle=False):
        keys += batch["key"].tolist()
        assert_identical(batch["obs"], np.array([frame(key, side) for key in batch["key"]]))
        assert_identical(batch["next_obs"], np.array([frame(key + 1, side) for key in batch["key"]]))
        assert batch["note"].tolist() == [f"step {key}" * (key % 3) if key % 5 else "" for key in batch["key"]]
    assert replaydb.verify(store.path, full=True)["problems"] == []
    return keys


FIELDS = {"note": Field(dtype=str, optional=True)}


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 3])
def test_a_run_that_drops_most_episodes_takes_the_disk_of_the_rest(open_store, tmp_path, envs):
    store, reader, kept = open_store(capacity=10**6, fields=FIELDS), None, []
    for t in range(6000 // envs):
        for env in range(envs):
            key = env * 1_000_013 + t
            step = add(store, key, env)
            if key % LENGTH == LENGTH - 1 and key // LENGTH % 10:
                store.drop_episodes(store.episodes(ids=step))
                reader = reader or open_store(mode="r")
                if len(reader):
                    assert_identical((batch := reader.sample(1))["obs"][0], frame(batch["key"][0]))
            kept += [key] if key // LENGTH % 10 == 0 else []
    store.flush()
    assert set(check(store)) >= set(kept) and check(reader) == check(store)
    with replaydb.open(tmp_path / "rest", capacity=10**6, fields=FIELDS) as rest:
        for key in sorted(kept):
            add(rest, key)
        rest.flush()
        assert store.stats()["live_bytes"] < 2.5 * rest.stats()["live_bytes"]
        assert directory_bytes(store.path) < 5 * rest.stats()["live_bytes"]


@pytest.mark.slow
@pytest.mark.parametrize("idle", [[], [LENGTH - 1], [0]], ids=["alone", "beside an ended stream", "beside an open one"])
def test_dropped_steps_do_not_push_live_ones_out_of_max_disk(open_store, idle):
    store = open_store(max_disk="6MiB", fields=FIELDS)
    for key in idle:
        add(store, key, stream=1)
    for key in range(4000):
        step = add(store, key)
        if key % LENGTH == LENGTH - 1 and key > 2 * LENGTH:
            store.drop_episodes(store.episodes(ids=step))
    assert check(store) == [*idle, *range(2 * LENGTH)]


def test_dropped_frames_that_take_no_room_are_not_worth_a_copy(open_store):
    store, noise, failures = open_store(capacity=10**4), np.random.default_rng(0), []
    for _ in range(10):
        store.extend(obs=noise.integers(0, 256, (50, 8192), np.uint8), done=np.arange(50) == 49)
        failures += store.extend(obs=np.zeros((200, 8192), np.uint8), done=np.arange(200) == 199).tolist()
    store.flush()
    before = directory_bytes(store.path)
    assert store.drop_episodes(store.episodes(ids=failures)) == 2000
    assert directory_bytes(store.path) < 1.2 * before


def test_later_steps_keep_the_dropped_frames_and_key_frames_that_they_need(open_store):
    """The later steps include those that another handle has not committed yet."""
    store, other = (open_store(capacity=1000, fields=FIELDS, shared=True) for _ in range(2))
    ids = [add(other, key) for key in range(8 * LENGTH)]
    other.flush()
    before = store.stats()["live_bytes"]
    assert store.drop_episodes(store.episodes(ids=ids)) == len(ids)
    assert store.stats()["live_bytes"] < before / 3
    for key in range(8 * LENGTH, 16 * LENGTH):
        ids.append(add(other, key))
    other.close()
    store.drop_episodes(store.episodes(ids=ids[10 * LENGTH :]))
    assert store.stats()["live_bytes"] < before / 2
    assert check(store) == list(range(8 * LENGTH, 10 * LENGTH))


def test_frames_that_fill_several_segments(open_store):
    store = open_store(capacity=1000, fields=FIELDS, memory="8MiB")
    ids = [add(store, key, side=600) for key in range(LENGTH - 3, 2 * LENGTH + 3)]
    store.close()
    store = open_store()
    before = store.stats()["live_bytes"]
    assert store.drop_episodes(store.episodes(ids=ids[5])) == LENGTH
    assert store.stats()["live_bytes"] < before / 2
    assert check(store, side=600) == [37, 38, 39, 80, 81, 82]


@pytest.mark.parametrize("loss", ["jpeg", "video"])
def test_lossy_frames(open_store, loss):
    store = open_store(capacity=1000, fields={"obs": Field(**{loss: 90})})
    ids = [store.add(obs=frame, done=t % 50 == 49) for t, frame in enumerate(passing_by(300, 240, 320))]
    store.flush()
    wanted, before = store.get(ids[50:100])["obs"], store.stats()["live_bytes"]
    store.drop_episodes(store.episodes(ids=ids[:50] + ids[100:]))
    assert store.stats()["live_bytes"] < before / 3
    assert_identical(store[:]["obs"], wanted)


def test_checkpoints_and_copies_keep_their_steps(open_store, tmp_path):
    store = open_store(capacity=1000, fields=FIELDS, priority_alpha=1.0)
    ids = [add(store, key) for key in range(10 * LENGTH)]
    store.update_priorities(ids, np.arange(len(ids)) + 1)
    store.checkpoint("all")
    held = store.stats()["live_bytes"]
    ids += [add(store, key) for key in range(10 * LENGTH, 20 * LENGTH)]
    replaydb.copy(store.path, tmp_path / "copy")
    store.drop_episodes(store.episodes(ids=ids[LENGTH:]))
    assert held < store.stats()["live_bytes"] < 1.3 * held  # what the checkpoint holds is not written again
    np.testing.assert_allclose(store.priorities(ids[:LENGTH]), np.arange(LENGTH) + 1, rtol=1e-4)
    replaydb.copy(store.path, tmp_path / "copy")
    with replaydb.open(tmp_path / "copy") as copy:
        assert check(copy) == list(range(LENGTH))
        copy.restore("all")
        assert check(copy) == list(range(10 * LENGTH))
    store.close()
    replaydb.compact(store.path)
    assert check(open_store()) == list(range(LENGTH))


def test_a_damaged_frame_does_not_stop_a_drop(open_store):
    store = open_store(capacity=1000, fields=FIELDS)
    ids = [add(store, key) for key in range(10 * LENGTH)]
    store.close()
    data = bytearray((store.path / "data.mdb").read_bytes())
    assert b"step 1" in data
    (store.path / "data.mdb").write_bytes(data.replace(b"step 1", b"step 2"))
    store = open_store()
    assert store.drop_episodes(store.episodes(ids=ids[LENGTH:])) == 9 * LENGTH
    with pytest.raises(replaydb.CorruptError):
        store[:]
