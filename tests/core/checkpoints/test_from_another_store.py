"""The private call with which the adapters copy a checkpoint in from another store."""

import os

import numpy as np
import pytest

import replaydb
from replaydb import _core
from support.batches import assert_same_batch, counting

FRAMES = np.random.default_rng(0).integers(0, 256, (100, 30, 30), np.uint8)
STATE = bytes(range(256)) * 10_000


def steps(start, stop):
    return {**counting(start, stop), "frame": FRAMES[start:stop]}


def adopt(source, name, destination):
    _core.adopt_checkpoint(os.fsencode(source), name, os.fsencode(destination))


@pytest.fixture
def source(open_store):
    store = open_store("source", capacity=10, priority_alpha=1.0)
    store.extend(steps(0, 15), priority=np.arange(15.0))
    store.checkpoint("save", state=STATE)
    store.extend(steps(15, 18))
    store.flush()
    return store


@pytest.mark.parametrize("destination", ["absent", "empty", "used"])
def test_a_run_goes_on_from_an_adopted_checkpoint(open_store, source, path, destination):
    if destination != "absent":
        with open_store(capacity=10) as store:
            if destination == "used":
                store.extend(steps(50, 55))
                store.checkpoint("own")
                store.checkpoint("save")
    before = (source.path / "data.mdb").read_bytes()
    adopt(source.path, "save", path)
    assert (source.path / "data.mdb").read_bytes() == before
    assert replaydb.verify(path, full=True)["problems"] == []

    store = open_store(priority_alpha=1.0)
    restored = store.restore("save", cut=False)
    assert (restored.state, restored.time) == (STATE, source.checkpoints()[0].time)
    assert_same_batch(store[:], open_store("source", mode="r", checkpoint="save")[:], ids=False)
    assert store.priorities(store[:].ids) == pytest.approx(range(5, 15))
    store.extend(steps(15, 17))
    assert [len(episode) for episode in store.episodes()] == [10]
    assert store.stats()["added"] == 17
    if destination == "used":
        assert [checkpoint.name for checkpoint in store.checkpoints()] == ["own", "save"]
        store.restore("own")
        assert store[:]["obs"].tolist() == list(range(50, 55))


def test_other_fields_and_a_live_writer_are_refused(open_store, source, path):
    with open_store(capacity=10) as store:
        store.add(other=1)
        with pytest.raises(replaydb.BusyError):
            adopt(source.path, "save", path)
    with pytest.raises(replaydb.SchemaError, match="other"):
        adopt(source.path, "save", path)
    with pytest.raises(replaydb.NotFoundError, match="gone"):
        adopt(source.path, "gone", path)
    assert open_store()[:]["other"].tolist() == [1]
