"""TorchRL saves of earlier versions. Each is of a ring of 8: a dump at 5 steps, a state dict at 10, a pickle at 11."""

import pickle
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import replaydb
from support.paths import FIXTURES
from support.torchrl import Storage, assert_same, buffer_on, steps


@pytest.fixture
def version_0_1(tmp_path):
    return Path(shutil.copytree(FIXTURES / "torchrl-0.1", tmp_path / "run"))


def version_0_1_steps(start, stop):
    data = steps(start, stop).select()
    data["t"] = steps(start, stop)["observation"][:, 0].long()
    data["agents", "x"] = data["t"][:, None].expand(-1, 3)
    return data


def load_version_0_1_pickle(folder, name):
    """The pickles are text, and name the store where it was written."""
    return pickle.loads((folder / name).read_bytes().replace(b"/tmp/run/store", bytes(folder / "store")))


@pytest.mark.parametrize("into", ["its store, moved", "another store"])
def test_a_dump_and_state_dict_of_version_0_1_load(version_0_1, tmp_path, into):
    buffer = buffer_on(Storage(version_0_1 / "store" if into == "its store, moved" else tmp_path / "other", 8))
    buffer.load_state_dict(load_version_0_1_pickle(version_0_1, "state_dict.pkl"))
    buffer.extend(version_0_1_steps(20, 21))
    assert buffer["t"].tolist() == [8, 9, 20, 3, 4, 5, 6, 7]
    if into == "another store":
        note = version_0_1 / "dump/storage/replaydb-checkpoint.json"
        note.write_text(note.read_text().replace("/tmp/run/store", str(version_0_1 / "store")))
    buffer.loads(version_0_1 / "dump")
    assert buffer["t"].tolist() == [0, 1, 2, 3, 4]
    assert buffer.sample(4)["agents", "x"].shape == (4, 3)


@pytest.mark.parametrize("later", [None, "steps", "restore"])
def test_a_pickle_of_version_0_1_loads(version_0_1, later):
    other = buffer_on(Storage(version_0_1 / "store", resume=True))
    if later == "steps":
        other.extend(version_0_1_steps(11, 13))
    elif later == "restore":
        other.storage.store.restore("torchrl-d555f6121c1f")
    other.storage.store.close()
    buffer = load_version_0_1_pickle(version_0_1, "buffer.pkl")
    for start in (20, 21):
        buffer.extend(version_0_1_steps(start, start + 1))
    expected = {
        None: [8, 9, 10, 20, 21, 5, 6, 7],
        "steps": [10, 11, 12, 20, 21, 7, 8, 9],
        "restore": [0, 1, 2, 3, 4, 20, 21],
    }
    assert buffer["t"].tolist() == expected[later]


def test_a_store_of_version_0_1_learns_batch_sizes(version_0_1):
    buffer, data = buffer_on(Storage(version_0_1 / "store", resume=True)), version_0_1_steps(11, 13)
    data["agents"].batch_size = [2, 3]
    buffer.extend(data)
    assert buffer.storage.store[:]["t"].tolist() == list(range(5, 13))
    assert buffer.sample(4)["agents"].shape == (4, 3)


def test_an_unnamed_checkpoint_of_another_store_spares_the_loaders_own(version_0_1, tmp_path):
    state, buffer = load_version_0_1_pickle(version_0_1, "state_dict.pkl"), buffer_on(Storage(tmp_path / "other", 8))
    buffer.extend(version_0_1_steps(50, 51))
    store, name = buffer.storage.store, state["_storage"]["checkpoint"]
    assert name in [store.checkpoint().name for _ in range(2)]
    buffer.load_state_dict(state)
    assert sorted(buffer["t"].tolist()) == list(range(2, 10))
    store.restore(name)
    assert buffer["t"].tolist() == [50]


@pytest.fixture
def version_0_2(tmp_path, monkeypatch):
    """Returns the function that made the steps."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "torchrl-0.2.0", tmp_path / "run"))
    return runpy.run_path("write.py")["steps"]


def assert_holds(buffer, make_steps, times):
    expected = make_steps(0, 30)[times]
    expected["next", "reward"] = expected["next", "reward"].float()  # as that version stored whole rewards
    assert_same(buffer[:].exclude("index"), expected)
    assert buffer.sample(4)["agents"].shape == (4, 3)


@pytest.mark.parametrize("path", ["store", "other"])
def test_a_dump_and_state_dict_of_version_0_2_load(version_0_2, path):
    buffer = buffer_on(Storage(path, 8))
    buffer.load_state_dict(torch.load("state_dict.pt"))
    assert_holds(buffer, version_0_2, [8, 9, 2, 3, 4, 5, 6, 7])
    buffer.extend(version_0_2(20, 21))
    assert_holds(buffer, version_0_2, [8, 9, 20, 3, 4, 5, 6, 7])
    buffer.loads("dump")
    assert_holds(buffer, version_0_2, [0, 1, 2, 3, 4])


def test_a_dump_of_version_0_2_finds_the_store_beside_it(version_0_2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (buffer := buffer_on(Storage("other", 8))).loads("run/dump")
    assert_holds(buffer, version_0_2, [0, 1, 2, 3, 4])


def test_a_pickle_of_version_0_2_loads_and_refuses_steps_that_it_did_not_see(version_0_2):
    pickled = Path("buffer.pkl").read_bytes()
    buffer = pickle.loads(pickled)
    assert_holds(buffer, version_0_2, [8, 9, 10, 3, 4, 5, 6, 7])
    buffer.extend(version_0_2(20, 21))
    buffer.storage.store.close()

    buffer = pickle.loads(pickled)
    with pytest.raises(replaydb.ExistsError, match=r"8 steps.*storage\.resume = True"):
        buffer.sample()
    buffer.storage.resume = True
    buffer.extend(version_0_2(21, 22))
    assert_holds(buffer, version_0_2, [8, 9, 10, 20, 21, 5, 6, 7])
    buffer.empty()
    with pytest.raises(replaydb.NotFoundError, match="emptied"):
        pickle.loads(pickled)
