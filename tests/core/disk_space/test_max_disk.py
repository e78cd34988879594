"""max_disk, prune(max_size=) and stats agree on what steps cost, with late fields, updates and dropped steps."""

import heapq

import numpy as np
import pytest

import replaydb
from replaydb import Field
from replaydb.dreamer import Replay
from support.batches import directory_bytes
from support.command import result
from support.size_model import latents

MB = 10**6


def label(store, keys, ids, width=2560):
    store.update(ids[keys], z=latents(keys, width))


def assert_labelled(store, width=2560):
    for batch in store.epoch(500, shuffle=False):
        labelled = batch.present["z"]
        np.testing.assert_array_equal(batch["z"][labelled], latents(batch["key"][labelled], width))
    assert replaydb.verify(store.path)["problems"] == []


def live_bytes(store):
    return store.stats()["live_bytes"]


def assert_full(store, limit):
    assert limit * 15 / 16 <= live_bytes(store) <= limit


def late_store(open_store, steps, width=2560, **limits):
    store = open_store(**limits)
    ids = store.extend(key=np.arange(steps), done=np.arange(steps) % 200 == 199)
    store.add_field("z", Field((width,), "uint32"))
    return store, ids


@pytest.mark.parametrize(
    ("steps", "width", "labelled", "share", "least", "most"),
    [
        (2000, 2560, slice(None), 0.9, 1780, 1800),
        (2000, 100, slice(None), 0.9, 1780, 1800),
        (30_000, 100, slice(None), 0.9, 26_900, 27_000),
        (30_000, 512, slice(3000), 0.9, 29_600, 29_660),
        (30_000, 512, slice(-3000, None), 0.5, 1700, 1800),
    ],
    ids=["packs", "journal", "overlays", "the oldest tenth", "the newest tenth"],
)
def test_max_size_keeps_the_steps_that_fit(open_store, path, steps, width, labelled, share, least, most):
    store, ids = late_store(open_store, steps, width, capacity=steps)
    label(store, np.arange(steps)[labelled], ids, width)
    store.flush()
    limit = int(share * live_bytes(store))
    store.close()
    planned = replaydb.prune(path, max_size=limit, dry_run=True)
    assert replaydb.prune(path, max_size=limit) == planned
    store = open_store()
    assert least <= len(store) == planned["steps_kept"] <= most
    assert_full(store, limit)
    assert_labelled(store, width)


def test_max_size_with_steps_that_were_labelled_in_any_order(open_store, path):
    """Each pack then has values of old and of new steps."""
    store, ids = late_store(open_store, 1000, capacity=1000)
    for keys in np.split(np.random.default_rng(0).permutation(1000), 20):
        label(store, keys, ids)
        store.flush()
    store.close()
    assert 460 <= replaydb.prune(path, max_size=5 * MB)["steps_kept"] <= 490
    assert_full(store := open_store(), 5 * MB)
    assert_labelled(store)


@pytest.mark.parametrize(("share", "kept"), [(1, 1000), (0.9, 900), (0.1, 100), (0, 0)])
def test_max_size_cuts_a_store_of_one_segment(open_store, path, share, kept):
    with open_store(capacity=1000) as store:
        store.extend(x=latents(range(1000), 100))
        store.flush()
        limit = int(share * live_bytes(store))
    assert replaydb.prune(path, max_size=limit)["steps_kept"] == pytest.approx(kept, abs=1)
    assert live_bytes(open_store()) <= limit


@pytest.mark.parametrize("width", [100, 2560], ids=["rows", "frames"])
def test_max_size_takes_dropped_steps_before_live_ones(open_store, path, width):
    with open_store(capacity=1000) as store:
        store.extend(key=np.arange(1000), x=latents(range(1000), width), done=np.arange(1000) % 50 == 49)
        store.drop_episodes(list(store.episodes())[1:20:3])
        wanted, limit = store[:]["key"].tolist(), int(0.8 * live_bytes(store))
    assert replaydb.prune(path, max_size=limit, dry_run=True)["steps_dropped"] == 0
    assert replaydb.prune(path, max_size=limit)["steps_dropped"] == 0
    store = open_store()
    assert store[:]["key"].tolist() == wanted and live_bytes(store) <= limit


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "limit", "envs"), [(2560, 4 * MB, 1), (2560, 4 * MB, 10), (100, MB, 1), (1, MB // 10, 1)], ids=str
)
def test_a_full_store_with_a_late_field_stays_full(open_store, width, limit, envs):
    store, _ = late_store(open_store, 1, width, max_disk=limit)
    fit = limit // (4 * width + 50)
    keys = np.arange(fit // 10 // envs * envs)
    for turn in range(40):
        keys = keys + len(keys)
        for part in np.split(keys, envs):
            store.extend(key=part, done=part < 0, z=latents(part, width), stream=int(part[0] - keys[0]))
        store.flush()
        if turn > 11:
            assert_full(store, limit)
            assert 0.88 * fit <= len(store) <= 1.1 * fit
    assert_labelled(store, width)


def test_dreamers_buffer_stays_full(path):
    replay, values, windows = Replay(16, None, path, max_disk=4 * MB), latents(range(1500)).view(np.float32), []
    for t, value in enumerate(values):
        replay.add({"reward": np.float32(0), "is_first": t % 500 == 0, "is_last": t % 500 == 499, "dyn/deter": value})
        if t % 50 == 0:
            replay.store.flush()
            windows.append(len(replay))
    replay.store.close()
    assert 340 <= min(windows[10:]) <= max(windows) <= 390


@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
def test_max_disk_holds_after_commits_that_only_update(open_store, order):
    store, ids = late_store(open_store, 2000, max_disk=4 * MB)
    keys = np.arange(2000)[:: -1 if order == "newest first" else 1]
    for part in np.split(np.random.default_rng(0).permutation(2000) if order == "shuffled" else keys, 40):
        label(store, part, ids)
        store.flush()
        assert live_bytes(store) <= 4 * MB
        if len(store) < 2000:
            assert_full(store, 4 * MB)
    store.add(key=2000, done=False)
    store.flush()
    assert 360 <= len(store) <= 390 and store[-1]["key"] == 2000
    assert_labelled(store)


def test_max_disk_holds_if_a_commit_evicts_the_only_step_that_it_updates(open_store):
    store = open_store(max_disk=4 * MB, capacity=400, commit_interval=1000)
    ids = store.extend(x=np.concatenate([np.zeros((20, 2560), np.uint32), latents(range(380))]))
    store.flush()
    store.update(ids[:1], x=latents([1000]))
    store.extend(x=latents(range(380, 400)))
    store.flush()
    assert_full(store, 4 * MB)


def test_values_that_were_replaced_evict_nothing(open_store):
    store, ids = late_store(open_store, 1000, 100, max_disk=MB // 2)
    for _ in range(20):
        label(store, np.arange(1000), ids, 100)
        store.flush()
    assert len(store) == 1000


def test_eviction_leaves_a_checkpoint_whole(open_store):
    store, ids = late_store(open_store, 1000, max_disk=4 * MB)
    label(store, np.arange(0, 1000, 3), ids)
    store.checkpoint("third")
    label(store, np.arange(1000), ids)
    store.flush()
    assert len(store) < 400
    store.restore("third")
    assert store.read(slice(None), fields=["z"]).present["z"].tolist() == [key % 3 == 0 for key in range(1000)]
    assert_labelled(store)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["frames", "frames and a checkpoint", "a late field"])
def test_the_best_episodes_outlast_the_dropped_ones(open_store, kind):
    rng, best = np.random.default_rng(0), []
    store = open_store(max_disk="2MiB")
    if kind == "a late field":
        store.add(key=0, done=True)
        store.add_field("z", Field((1728,), "uint32"))
    for number in range(1, 100):
        keys = 10 * number + np.arange(10)
        store.extend(key=keys, z=latents(keys, 1728), done=np.arange(10) == 9)
        heapq.heappush(best, (100 if number == 1 else rng.normal(), number, list(store.episodes())[-1]))
        if len(best) > 20:
            store.drop_episodes(heapq.heappop(best)[-1])
        if kind == "frames and a checkpoint" and number % 10 == 0:
            store.checkpoint("latest")
        store.flush()
        assert live_bytes(store) <= 2 * 2**20
    kept = store[-200:]
    assert (kept["key"][::10] // 10).tolist() == sorted(number for _, number, _ in best)
    np.testing.assert_array_equal(kept["z"], latents(kept["key"], 1728))
    assert directory_bytes(store.path) < 16 * MB and replaydb.verify(store.path)["problems"] == []


def test_a_rewrite_that_takes_more_room_evicts_nothing(open_store, path):
    """The journal holds one updated value, but compaction stores it in a block with room for every earlier step."""
    store, ids = late_store(open_store, 1000, 100, max_disk=MB // 10)
    label(store, np.array([999]), ids, 100)
    store.close()
    replaydb.compact(path)
    assert replaydb.prune(path, keep_last=1000)["steps_kept"] == 1000
    store = open_store()
    store.resize(1000)
    assert len(store) == 1000 and live_bytes(store) > MB // 10


def test_info_shares_the_same_bytes_among_the_fields(open_store, path):
    store, ids = late_store(open_store, 5000, 100, capacity=5000)
    for _ in range(3):
        label(store, np.arange(5000), ids, 100)
        store.flush()
    store.resize(500)
    info = result("info", path)
    assert info["stored_bytes"] == live_bytes(store) == pytest.approx(500 * 450, rel=0.02)
    assert {field["name"]: field["stored_bytes"] for field in info["fields"]}["z"] == 500 * 408
