"""How the SB3 buffer's size and `buffer_size` follow its store's capacity."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common import buffers

import replaydb
from replaydb.sb3 import ReplayBuffer
from support.sb3 import COUNTER, add_counter

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fed(path, size, steps=1, **options):
    buffer = ReplayBuffer(size, COUNTER, spaces.Discrete(2), "cpu", path=path, resume=True, **options)
    for t in range(steps):
        add_counter(buffer, t)
    buffer.close()
    return buffer


def sizes(buffer):
    return buffer.size(), buffer.buffer_size, buffer.full


@pytest.mark.parametrize(("steps", "size"), [(1, 12_000), (1, 10_001), (1, 9_999), (10_001, 12_000)])
def test_another_buffer_size_is_refused(tmp_path, steps, size):
    fed(tmp_path, 10_000, steps)
    with pytest.raises(replaydb.SchemaError, match=f"buffer_size is {size}.*capacity 10000"):
        fed(tmp_path, size)
    assert fed(tmp_path, 10_000, 0).size() == min(steps, 10_000)


def test_a_capacity_that_other_envs_rounded_is_kept(tmp_path):
    fed(tmp_path, 100, 40, n_envs=3)
    assert sizes(fed(tmp_path, 100, 99)) == (99, 99, True)
    with pytest.warns(UserWarning, match="capacity 99, which applies"):  # no step of the three envs is left
        assert sizes(fed(tmp_path, 100)) == (99, 99, True)


def test_follows_a_resize_also_through_a_close_and_a_save(tmp_path):
    buffer = fed(tmp_path, 8, 4, n_envs=2)
    buffer.store.resize(16)
    assert (*sizes(buffer), buffer.pos) == (4, 8, False, 4)
    buffer.close()
    add_counter(buffer, 4)
    saved = pickle.dumps(buffer)
    assert sizes(buffer) == sizes(pickle.loads(saved)) == (5, 8, False)
    buffer.store.resize(4)
    assert sizes(buffer) == (2, 2, True)
    buffer.close()
    loaded = pickle.loads(saved)
    assert loaded.size() == 5 <= loaded.buffer_size
    assert (len(loaded.store), loaded.store.capacity, *sizes(loaded)) == (10, 16, 5, 8, False)


def test_max_disk_shows_in_the_size(tmp_path):
    noise = spaces.Box(0, 255, (4000,), np.uint8, seed=0)
    buffer = ReplayBuffer(1000, noise, spaces.Discrete(2), "cpu", path=tmp_path, max_disk="256KiB")
    for _ in range(200):
        buffer.add(noise.sample(), noise.sample(), [0], 0, False, [{}])
    buffer.store.flush()
    assert buffer.pos == buffer.size() == len(buffer.store) < 40
    assert (buffer.buffer_size, buffer.full) == (1000, False)


def test_a_store_without_a_capacity_warns_and_all_its_steps_count(tmp_path):
    replaydb.open(tmp_path, max_disk="1GiB").close()
    with pytest.warns(UserWarning, match="no capacity"):
        assert sizes(fed(tmp_path, 8, 11)) == (11, 11, True)


def test_pos_starts_over_at_a_reset(tmp_path):
    ours, stock = fed(tmp_path, 8, 0, n_envs=2), buffers.ReplayBuffer(8, COUNTER, spaces.Discrete(2), n_envs=2)
    for steps in (3, 6, 9):
        for t in range(steps):
            for buffer in (ours, stock):
                add_counter(buffer, t)
            assert (*sizes(ours), ours.pos) == (*sizes(stock), stock.pos)
        ours.reset()
        stock.reset()
