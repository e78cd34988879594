"""Stores with `capacity="unlimited"`."""

import numpy as np
import pytest

import replaydb
from support.command import result, run


def record(store, first, end):
    store.extend(t=np.arange(first, end))
    store.flush()


def times(store):
    return store[:]["t"].tolist()


@pytest.fixture
def demos(open_store):
    with open_store("demos", capacity=10) as store:
        record(store, 0, 10)
    return store.path


@pytest.mark.parametrize("capacity", [None, "unlimited", 15])
@pytest.mark.parametrize("by", ["call", "command"])
def test_recording_into_a_merged_store_evicts_only_for_a_limit_that_was_given(open_store, path, demos, by, capacity):
    if by == "call":
        replaydb.merge([demos], path, capacity=capacity)
    else:
        run("merge", demos, "-o", path, *(["--capacity", capacity] if capacity else []))
    store = open_store()
    record(store, 10, 30)
    assert (store.capacity, times(store)) == ((15, list(range(15, 30))) if capacity == 15 else (None, list(range(30))))


def test_a_limit_can_be_lifted_and_set_again(open_store):
    store = open_store(capacity=5)
    record(store, 0, 10)
    store.resize("unlimited")
    record(store, 10, 20)
    assert (store.capacity, times(store)) == (None, list(range(5, 20)))
    assert open_store(capacity="unlimited", mode="r").capacity is None
    with pytest.raises(replaydb.SchemaError, match="has capacity unlimited, not 5"):
        open_store(capacity=5)
    store.resize(3)
    assert times(store) == [17, 18, 19]


def test_unlimited_steps_still_fit_max_disk(open_store):
    store = open_store(capacity="unlimited", max_disk="1MB")
    record(store, 0, 100_000)
    assert 22_000 < len(store) <= 25_000


def test_the_commands_take_and_show_an_unlimited_store(demos):
    planned = result("resize", demos, "unlimited", "--dry-run")
    assert planned == {"dry_run": True, "capacity": None, "capacity_before": 10, "steps_dropped": 0, "steps_kept": 10}
    assert result("info", demos)["capacity"] == 10
    assert run("resize", demos, "unlimited").stdout == "Set the capacity to unlimited, dropping nothing.\n"
    assert result("info", demos)["capacity"] is None
    assert " of " not in next(line for line in run("info", demos).stdout.splitlines() if line.startswith("steps"))
    assert "--capacity" in run("plan", demos, code=2).stderr
    assert result("plan", demos, "--capacity", "1M", "--time", "0")["capacity"] == 10**6
    assert "at least 1" in run("resize", demos, "0", "--yes", code=2).stderr


def test_restore_and_copy_keep_a_store_unlimited(open_store, path, tmp_path):
    store = open_store(capacity=5)
    record(store, 0, 5)
    store.checkpoint("limited")
    store.resize("unlimited")
    record(store, 5, 20)
    store.checkpoint("unlimited")
    store.restore("limited")
    assert (store.capacity, len(store)) == (None, 5)
    store.resize(5)
    store.restore("unlimited")
    assert (store.capacity, len(store)) == (None, 20)
    for name, checkpoint in [("whole", None), ("one", "unlimited")]:
        replaydb.copy(path, tmp_path / name, checkpoint=checkpoint)
        record(copied := open_store(name), 20, 30)
        assert times(copied) == list(range(30))
