"""replaydb.verify finds damage, and a repair drops only that."""

import numpy as np
import pytest

import replaydb
from support.batches import counting

ROWS = np.frombuffer(np.random.default_rng(0).bytes(600 * 4000), np.uint8).reshape(600, 4000)


@pytest.fixture
def sound(open_store):
    with open_store(capacity=600) as store:
        for start, name in ((0, "early"), (200, "middle"), (400, None)):
            store.extend(counting(start, start + 200), image=ROWS[start : start + 200])
            if name:
                store.checkpoint(name)


@pytest.fixture
def damaged(path, sound):
    """Noise is stored as it is, so step 300's image can be found in the file."""
    data = (path / "data.mdb").read_bytes()
    marker = ROWS[300, 100:132].tobytes()
    assert marker in data
    (path / "data.mdb").write_bytes(data.replace(marker, bytes(32)))


def test_a_sound_store_has_no_problems(path, sound):
    assert replaydb.verify(path)["problems"] == []
    result = replaydb.verify(path, repair=True)
    assert (result["problems"], result["steps_damaged"], result["repaired"]) == ([], 0, False)
    assert result["steps_checked"] >= 600


@pytest.mark.parametrize("options", [{}, {"repair": True, "dry_run": True}], ids=str)
def test_damage_is_reported_and_never_read(open_store, path, damaged, options):
    result = replaydb.verify(path, **options)
    assert result["problems"] and not result["repaired"]
    assert (result["steps_damaged"], result["checkpoints_damaged"]) == (1, ["middle"])
    store = open_store()
    assert len(store) == 600
    with pytest.raises(replaydb.CorruptError):
        store[300]


def test_a_quick_check_reads_few_steps(path, sound):
    assert 0 < replaydb.verify(path, full=False)["steps_checked"] < 60


def test_a_quick_check_reads_a_live_step_of_a_segment_that_ends_in_dropped_steps(open_store, path):
    with open_store(capacity=10) as store:
        store.extend(t=np.arange(10), done=np.arange(10) % 5 == 4)
        store.drop_episodes(store.episodes(numbers=-1))
    assert replaydb.verify(path, full=False)["steps_checked"] == 1


def test_a_repair_drops_only_what_is_damaged(open_store, path, damaged):
    assert replaydb.verify(path, repair=True)["repaired"]
    assert replaydb.verify(path, full=True)["problems"] == []
    store = open_store(seed=0)
    np.testing.assert_array_equal(store[:]["image"], np.delete(ROWS, 300, 0))
    assert [checkpoint.name for checkpoint in store.checkpoints()] == ["early"]
    assert set(store.sample(300, n_step=1000, fields="next_obs")["next_obs"].tolist()) == {300, 600}
    assert (np.diff(store.sample_sequences(300, 100, across_episodes=True, fields="obs")["obs"]) == 1).all()
