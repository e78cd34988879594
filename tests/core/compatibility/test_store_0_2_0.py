"""A store that version 0.2.0 wrote with all its features at once opens whole, and keeps what its fields meant then."""

import runpy
import shutil

import numpy as np
import pytest

import replaydb
from support.batches import assert_identical
from support.paths import FIXTURES

FIXTURE = FIXTURES / "store-0.2.0"
SCRIPT = runpy.run_path(FIXTURE / "write.py")
step, frame = SCRIPT["step"], SCRIPT["frame"]

UPDATED, DROPPED = 20, range(19, 36, 3)
LIVE = [key for key in range(3, 54) if key not in DROPPED]
FLAGS = ("done", "terminal", "timeouts", "is_terminal")
DTYPES = {"key": "int64", "obs": "uint8", "next_obs": "uint8", "speed": "float32", "reward": "float32"}


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(FIXTURE / "store", tmp_path / "store")


def assert_holds(store, keys, changed=True, merged=False):
    batch = store[:]
    wanted = [{**step(key), "note": "new" if 42 <= key < 54 else None, "mask": None} for key in keys]
    if changed:
        wanted[keys.index(UPDATED)].update(reward=-1, task="lift", terminal=True, note="slipped", mask=frame(500))
    for name, dtype in {**DTYPES, **dict.fromkeys(FLAGS, "bool")}.items():
        assert_identical(batch[name], np.array([values[name] for values in wanted], dtype), name)
    assert batch["task"].tolist() == [values["task"] for values in wanted]
    words = [row[:length].tolist() for row, length in zip(batch["words"], batch.lengths["words"], strict=True)]
    assert words == [values["words"].tolist() for values in wanted]
    for name in ("goal", "note", "mask") if changed else ("goal",):
        assert batch.present[name].tolist() == [values[name] is not None for values in wanted]
        present = [values[name] for values in wanted if values[name] is not None]
        np.testing.assert_array_equal(batch[name][batch.present[name]], present)

    # Only `done` ends an episode, and a merge cuts the open ones.
    episodes = {}
    for key in keys:
        episodes.setdefault((key % 3, min(key // 18, 2 + merged)), []).append(key)
    assert sorted(episode.read()["key"].tolist() for episode in store.episodes()) == sorted(episodes.values())
    assert [name for name, field in store.fields.items() if field.role == "end"] == ["done"]


def assert_priorities(store, changed=True):
    wanted = [100 if changed and key == 21 else key + 1 for key in store[:]["key"]]
    assert store.priorities(store[:].ids) == pytest.approx(wanted, rel=1e-5)


def test_it_opens_whole_with_its_limits_and_checkpoints(path):
    assert replaydb.verify(path)["problems"] == []
    with replaydb.open(path, capacity=45, max_disk="64MiB", priority_alpha=0.5) as store:
        assert_holds(store, LIVE)
        assert_priorities(store)
        assert all(episode.stream == episode.read()["key"][0] % 3 for episode in store.episodes())
        assert store.restore("changed").state == b"second weights"
        assert_holds(store, [key for key in range(42) if key not in DROPPED])
        assert_priorities(store)
        assert store.restore("early").state == b"first weights"
        assert_holds(store, list(range(24)), changed=False)
        assert_priorities(store, changed=False)


def test_sums_and_windows_run_past_what_was_plain_data(path):
    with replaydb.open(path, mode="r", seed=0) as store:
        with pytest.raises(replaydb.SchemaError, match='role="data"'):
            store.sample(1, n_step=6)
        batch = store.sample(2000, n_step=6, gamma=1, fields=["key", "reward"])
        assert set(batch["reward"][batch["key"] == 18]) == {6}
    with replaydb.open(path, seed=0, fields=dict.fromkeys(FLAGS[1:], replaydb.Field(role="data"))) as store:
        batch = store.sample(2000, n_step=6, gamma=1)
        assert set(batch["reward"][batch["key"] == 18]) == {6}
        assert set(store.sample_sequences(500, 6)["key"][:, 0]) == {18, 20, 36, 37, 38}


@pytest.mark.parametrize("change", ["none", "copy", "merge", "compact"])
def test_its_fields_keep_their_meaning_as_it_goes_on(path, tmp_path, change):
    if change == "compact":
        replaydb.compact(path)
    elif change != "none":
        getattr(replaydb, change)([path] if change == "merge" else path, path := tmp_path / "new")
    with replaydb.open(path, priority_alpha=0.5) as store:
        assert_holds(store, LIVE)
        assert_priorities(store)
        store.resize(100)
        streams = {episode.read()["key"][0] % 3: episode.stream for episode in store.episodes()}
        for key in range(54, 72):
            store.add(step(key), stream=streams[key % 3])
        assert store.update(store[0].ids, timeouts=False) == 1  # An end flag would be refused.
    with replaydb.open(path, mode="r") as store:
        assert_holds(store, [*LIVE, *range(54, 72)], merged=change == "merge")
