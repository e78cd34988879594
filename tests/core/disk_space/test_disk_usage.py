"""Repeated frames are stored once, and the directory follows the live data."""

import numpy as np
import pytest

from support.batches import assert_identical, directory_bytes

MIB = 2**20


def noise(*shape, seed=0):
    """Incompressible frames, so that only deduplication can save space."""
    return np.frombuffer(np.random.default_rng(seed).bytes(int(np.prod(shape))), np.uint8).reshape(shape)


STACKS = {
    "4x84x84": ((84, 84), lambda frames: np.stack(frames[:4], 1)),
    "84x84x4": ((84, 84), lambda frames: np.stack(frames[:4], -1)),
    "9x84x84": ((3, 84, 84), lambda frames: np.concatenate(frames[:3], 1)),
    "84x84x9": ((84, 84, 3), lambda frames: np.concatenate(frames[:3], -1)),
    "4x48x48x3": ((48, 48, 3), lambda frames: np.stack(frames[:4], 1)),
    "84x84x3": ((84, 84, 3), lambda frames: frames[0]),
}


def frames_per_step(
    open_store, layout, *, steps, envs=1, successor=True, repeat_first=False, flush_every=None, **options
):
    """How many frames' worth of bytes a step takes on disk."""
    shape, join = STACKS[layout]
    frames = noise(steps + 5, envs, *shape)
    if repeat_first:
        frames = frames[[0, 0, 0, *range(steps + 2)]]
    with open_store(capacity=steps * envs, **options) as store:
        empty = directory_bytes(store.path)
        for t in range(steps):
            store.add_batch(obs=join(frames[t : t + 4]), next_obs=join(frames[t + 1 : t + 5]) if successor else None)
            if flush_every and t % flush_every == 0:
                store.flush()
    store = open_store()
    assert_identical(store[-envs:]["obs"], join(frames[steps - 1 :]))
    stored = store.stats()["live_bytes"]
    assert directory_bytes(store.path) - empty < 1.15 * stored + 4 * MIB
    return stored / (steps * envs * np.prod(shape))


@pytest.mark.parametrize("layout", STACKS)
@pytest.mark.parametrize("successor", [True, False])
@pytest.mark.parametrize("repeat_first", [False, True])
def test_a_step_costs_one_frame(open_store, layout, successor, repeat_first):
    assert 0.95 < frames_per_step(open_store, layout, steps=200, successor=successor, repeat_first=repeat_first) < 1.15


@pytest.mark.parametrize("layout", ["4x84x84", "84x84x4"])
def test_a_step_costs_about_one_frame_with_64_envs(open_store, layout):
    assert frames_per_step(open_store, layout, steps=80, envs=64) < 1.3


def test_frequent_flushes_and_a_small_budget_keep_the_saving(open_store):
    assert frames_per_step(open_store, "4x84x84", steps=200, flush_every=2, memory="1MiB") < 1.3


def test_a_large_state_vector_is_not_stored_twice(store):
    states = noise(501, 4000).view(np.float32)
    store.extend(obs=states[:-1], next_obs=states[1:])
    store.flush()
    assert store.stats()["live_bytes"] < 1.15 * states.nbytes


def test_frames_that_change_little_compress(store):
    frames = noise(1, 42, 84).repeat(2, 1).repeat(500, 0)  # each alone compresses to a half
    frames[np.arange(500), np.arange(500) % 84, 7] ^= 255
    store.extend(obs=frames)
    store.flush()
    assert store.stats()["live_bytes"] < frames.nbytes / 5


@pytest.mark.parametrize("alpha", [None, 0.6])
def test_a_new_store_is_small_whatever_its_capacity(open_store, alpha):
    store = open_store(capacity=10**12, priority_alpha=alpha)
    store.add(obs=noise(4, 84, 84))
    store.flush()
    assert directory_bytes(store.path) < 4 * MIB


@pytest.mark.parametrize(
    "limit", [{"capacity": 1000}, {"max_disk": "8MB"}, {"capacity": 1000, "priority_alpha": 1.0}], ids=str
)
def test_the_directory_levels_off_over_20_wraps(open_store, limit):
    store, rows = open_store(**limit), noise(1000, 8000)
    for _ in range(20):
        for part in np.split(rows, 4):
            store.extend(x=part)
            if "priority_alpha" in limit:
                store.update_priorities(store.sample(2000, fields=[]).ids, np.ones(2000))
    store.flush()
    assert len(store) > 400
    assert directory_bytes(store.path) <= 1.15 * store.stats()["live_bytes"] + 32 * MIB


def test_the_priority_log_does_not_grow_with_the_updates(open_store):
    store = open_store(capacity=10_000, priority_alpha=1.0)
    store.extend(x=np.arange(10_000))
    ids, rng = store[:].ids, np.random.default_rng(0)
    for _ in range(100):  # 60 MB of updates
        store.update_priorities(np.tile(ids, 5), rng.random(50_000))
        store.flush()
    assert directory_bytes(store.path) < 32 * MIB


def test_single_step_flushes_waste_little(open_store):
    store = open_store(capacity=10_000)
    for t in range(300):
        store.add(x=t)
        store.flush()
    assert store[:]["x"].tolist() == list(range(300))
    assert store.stats()["live_bytes"] < 300 * 100  # a page each would be 4096


@pytest.mark.parametrize(("capacity", "max_disk", "least", "most"), [(10**6, "4MB", 700, 1000), (100, "4MB", 100, 100)])
def test_the_tighter_limit_wins_and_the_newest_steps_stay(open_store, capacity, max_disk, least, most):
    store, rows = open_store(capacity=capacity, max_disk=max_disk), noise(3000, 4000)
    for t, row in enumerate(rows):
        store.add(t=t, x=row)
        if t % 500 == 499:
            store.flush()
            assert store.stats()["live_bytes"] <= 4e6
    assert least <= len(store) <= most
    assert store[:]["t"].tolist() == list(range(3000 - len(store), 3000))


def test_the_newest_step_stays_even_if_it_is_larger_than_max_disk(open_store):
    store, rows = open_store(max_disk="1MB"), noise(3, 2_000_000)
    store.extend(x=rows)
    store.flush()
    assert_identical(store[:]["x"], rows[-1:])


@pytest.mark.parametrize("release", ["clear", "drop_checkpoint", "replace the checkpoint"])
def test_released_space_is_reused(open_store, release):
    store, rows = open_store(capacity=1000), noise(1000, 8000)
    for _ in range(10):
        store.extend(x=rows)
        if release != "clear":
            store.checkpoint("phase")
        store.clear()
        if release == "drop_checkpoint":
            store.drop_checkpoint("phase")
    assert directory_bytes(store.path) < 5 * rows.nbytes


def test_a_checkpoint_copies_no_steps(store):
    store.extend(x=noise(1000, 8000))
    store.flush()
    before = directory_bytes(store.path)
    for index in range(10):
        store.checkpoint(str(index))
    assert directory_bytes(store.path) - before < MIB
