"""Dumps, state dicts, pickles and deep copies of TorchRL buffers."""

import copy
import gc
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import replaydb
from support.torchrl import Storage, assert_same, buffer_on, rl, steps, times

# Written by version 0.1 on a ring of 8: a dump at 5 steps, a state dict at 10, and a pickle at 11.
RELEASED = Path(__file__).parents[1] / "fixtures/torchrl-0.1"

pytestmark = pytest.mark.filterwarnings("error:.*(has changed since|will not be stored)")


def filled(path, count, max_size=10, envs=None):
    buffer = buffer_on(Storage(path, max_size, ndim=2 if envs else 1))
    buffer.extend(steps(0, count, envs))
    return buffer


def stored(path):
    with replaydb.open(path, mode="r") as store:
        return times(store[:].torch())


def copies(path):
    return sorted(Path(path).glob("copy-*"))


@pytest.mark.parametrize("envs", [None, 2])
def test_a_deep_copy_is_independent_and_leaves_nothing(tmp_path, envs):
    original, stock = filled(tmp_path / "s", 13, envs=envs), buffer_on(rl.LazyTensorStorage(10, ndim=2 if envs else 1))
    stock.extend(steps(0, 13, envs))
    duplicate, stock_duplicate = copy.deepcopy(original), copy.deepcopy(stock)
    with pytest.warns(UserWarning, match="is a deep copy"):
        duplicate.extend(steps(50, 53, envs))
    stock_duplicate.extend(steps(50, 53, envs))
    assert_same(original[:], stock[:])
    for buffer in (original, stock):
        buffer.extend(steps(13, 15, envs))
    assert_same(original[:], stock[:])

    second = copy.deepcopy(duplicate)
    del duplicate
    gc.collect()
    assert_same(second[:], stock_duplicate[:])
    assert_same(second.sample(5), stock_duplicate.sample(5))
    del second
    gc.collect()
    assert copies(tmp_path / "s") == [] and original.storage.store.checkpoints() == []


def test_a_copy_that_was_saved_stays_and_one_that_was_abandoned_goes(tmp_path):
    saved = copy.deepcopy(filled(tmp_path / "s", 3))
    saved.dumps(tmp_path / "dump")
    del saved
    gc.collect()
    (kept,) = copies(tmp_path / "s")
    shutil.copytree(kept, tmp_path / "s/copy-killed")
    (tmp_path / "s/copy-killed.temporary").touch()

    reopened = buffer_on(Storage(tmp_path / "s"))
    assert copies(tmp_path / "s") == [kept]
    live = copy.deepcopy(reopened)
    Storage(tmp_path / "s")
    assert live.storage.store.path.exists()
    reopened.extend(steps(3, 5))
    reopened.loads(tmp_path / "dump")
    assert times(reopened) == [0, 1, 2]


def test_a_copy_of_a_reader_writes_nothing(tmp_path):
    filled(tmp_path / "s", 3).storage.store.close()
    duplicate = copy.deepcopy(buffer_on(Storage(tmp_path / "s", mode="r")))
    assert times(duplicate) == [0, 1, 2] and copies(tmp_path / "s") == []
    with pytest.raises(replaydb.ReadOnlyError):
        duplicate.extend(steps(3, 5))


def test_a_copied_run_goes_on_in_its_own_store(tmp_path):
    first = filled(tmp_path / "a/s", 4, 100)
    first.dumps(tmp_path / "a/dump")
    first.extend(steps(4, 24))
    first.storage.store.close()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    second = buffer_on(Storage(tmp_path / "b/s"))
    second.loads(tmp_path / "b/dump")
    second.extend(steps(50, 51))
    assert times(second) == [0, 1, 2, 3, 50] and stored(tmp_path / "a/s") == list(range(24))


@pytest.mark.parametrize("envs", [None, 2])
def test_a_moved_dump_is_copied_into_other_stores(tmp_path, envs):
    first = filled(tmp_path / "a/s", 13, envs=envs)
    first.dumps(tmp_path / "a/dump")
    first.extend(steps(13, 15, envs))
    expected = first[:].clone()
    first.storage.store.close()
    (tmp_path / "a").rename(tmp_path / "b")
    before = (tmp_path / "b/s/data.mdb").read_bytes()

    for buffer in (
        buffer_on(Storage(tmp_path / "new", 10, ndim=first.storage.ndim)),
        filled(tmp_path / "used", 2, envs=envs),
    ):
        store = buffer.storage.store
        buffer.loads(tmp_path / "b/dump")
        buffer.extend(steps(13, 15, envs))
        assert_same(buffer[:], expected)
        assert len(store) == 10
    assert (tmp_path / "b/s/data.mdb").read_bytes() == before


def test_a_state_dict_from_a_live_store_spares_the_loaders_own(tmp_path):
    source, loader = filled(tmp_path / "a", 13), filled(tmp_path / "b", 2)
    theirs, own = source.state_dict(), loader.state_dict()
    assert theirs["_storage"]["checkpoint"] == own["_storage"]["checkpoint"]
    loader.load_state_dict(theirs)
    assert_same(loader[:], source[:])
    loader.load_state_dict(own)
    assert times(loader) == [0, 1]
    assert len(loader.storage.store.checkpoints()) == 1 and copies(tmp_path / "b") == []


def test_a_save_that_cannot_be_loaded_changes_nothing(tmp_path):
    source = filled(tmp_path / "a", 3)
    source.dumps(tmp_path / "dump")
    unlike = buffer_on(Storage(tmp_path / "unlike", 10))
    unlike.extend(steps(7, 9).exclude("step_count"))
    with pytest.raises(replaydb.SchemaError, match="field"):
        unlike.loads(tmp_path / "dump")
    unlike.extend(steps(9, 10).exclude("step_count"))
    assert times(unlike) == [7, 8, 9]

    larger = filled(tmp_path / "larger", 2, 20)
    with pytest.raises(replaydb.SchemaError, match=r"resize\(10\)"):
        larger.loads(tmp_path / "dump")
    larger.storage.store.resize(10)
    with pytest.raises(replaydb.ReadOnlyError, match="checkpoint="):
        buffer_on(Storage(tmp_path / "larger", mode="r")).loads(tmp_path / "dump")
    assert times(larger) == [0, 1] and larger.storage.store.checkpoints() == []
    larger.loads(tmp_path / "dump")
    assert times(larger) == [0, 1, 2]

    source.storage.store.clear(checkpoints=True)
    with pytest.raises(replaydb.NotFoundError, match="lacks the checkpoint"):
        unlike.loads(tmp_path / "dump")


def test_a_pickle_follows_a_relative_path(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    monkeypatch.chdir(tmp_path / "a")
    buffer = filled("s", 3)
    pickled = pickle.dumps(buffer)
    buffer.storage.store.close()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    monkeypatch.chdir(tmp_path / "b")
    with pickle.loads(pickled).storage.store as store:
        assert store.path == tmp_path / "b/s"
    monkeypatch.chdir(tmp_path)
    with pickle.loads(pickled).storage.store as store:
        assert store.path == tmp_path / "a/s"
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(replaydb.NotFoundError, match="present path"):
        pickle.loads(pickled)


@pytest.mark.parametrize("module", [pickle, torch])
@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_a_pickle_goes_on_in_the_store_that_came_with_it(tmp_path, module, transfer):
    buffer = filled(tmp_path / "a/s", 3)
    with (tmp_path / "a/buffer").open("wb") as file:
        (pickle.dump if module is pickle else torch.save)(buffer, file)
    buffer.storage.store.close()
    transfer(tmp_path / "a", tmp_path / "b")
    with (tmp_path / "b/buffer").open("rb") as file:
        loaded = pickle.load(file) if module is pickle else torch.load(file.name, weights_only=False)
    loaded.extend(steps(3, 5))
    loaded.storage.store.close()
    assert stored(tmp_path / "b/s") == [0, 1, 2, 3, 4]
    assert stored(tmp_path / "a/s") == [0, 1, 2] if transfer is shutil.copytree else not (tmp_path / "a").exists()


def test_a_pickle_leaves_another_store_of_the_same_name_alone(tmp_path, monkeypatch):
    pickles = {}
    for project in "ab":
        (tmp_path / project).mkdir()
        monkeypatch.chdir(tmp_path / project)
        buffer = filled("s", 3)
        pickles[project] = pickle.dumps(buffer)
        buffer.storage.store.close()
    Path("of_a.pkl").write_bytes(pickles["a"])
    with Path("of_a.pkl").open("rb") as file:
        assert pickle.load(file).storage.store.path == tmp_path / "a/s"


def test_an_outdated_pickle_says_so_and_drops_no_step(tmp_path):
    buffer, stock = filled(tmp_path / "s", 4), buffer_on(rl.LazyTensorStorage(10))
    pickled = pickle.dumps(buffer)
    buffer.extend(steps(4, 13))
    buffer.storage.store.close()
    with pytest.warns(UserWarning, match="has changed since"):
        loaded = pickle.loads(pickled)
    loaded.extend(steps(13, 15))
    stock.extend(steps(0, 15))
    assert_same(loaded[:], stock[:])


@pytest.fixture
def released(tmp_path):
    return Path(shutil.copytree(RELEASED, tmp_path / "run"))


def released_steps(start, stop):
    data = steps(start, stop).select()
    data["t"] = steps(start, stop)["observation"][:, 0].long()
    data["agents", "x"] = data["t"][:, None].expand(-1, 3)
    return data


def load_released_pickle(folder, name):
    """The pickles are text, and name the store where it was written."""
    return pickle.loads((folder / name).read_bytes().replace(b"/tmp/run/store", bytes(folder / "store")))


@pytest.mark.parametrize("into", ["its store, moved", "another store"])
def test_a_released_dump_and_state_dict_load(released, tmp_path, into):
    buffer = buffer_on(Storage(released / "store" if into == "its store, moved" else tmp_path / "other", 8))
    buffer.load_state_dict(load_released_pickle(released, "state_dict.pkl"))
    buffer.extend(released_steps(20, 21))
    assert buffer["t"].tolist() == [8, 9, 20, 3, 4, 5, 6, 7]
    if into == "another store":
        note = released / "dump/storage/replaydb-checkpoint.json"
        note.write_text(note.read_text().replace("/tmp/run/store", str(released / "store")))
    buffer.loads(released / "dump")
    assert buffer["t"].tolist() == [0, 1, 2, 3, 4]
    assert buffer.sample(4)["agents", "x"].shape == (4, 3)


@pytest.mark.parametrize("later", [None, "steps", "restore"])
def test_a_released_pickle_loads(released, later):
    other = buffer_on(Storage(released / "store"))
    if later == "steps":
        other.extend(released_steps(11, 13))
    elif later == "restore":
        other.loads(released / "dump")
    other.storage.store.close()
    buffer = load_released_pickle(released, "buffer.pkl")
    for start in (20, 21):
        buffer.extend(released_steps(start, start + 1))
    expected = {
        None: [8, 9, 10, 20, 21, 5, 6, 7],
        "steps": [10, 11, 12, 20, 21, 7, 8, 9],
        "restore": [0, 1, 2, 3, 4, 20, 21],
    }
    assert buffer["t"].tolist() == expected[later]


def test_a_released_store_says_that_it_lacks_batch_sizes(released):
    buffer, data = buffer_on(Storage(released / "store")), released_steps(11, 13)
    data["agents"].batch_size = [2, 3]
    with pytest.warns(UserWarning, match="the batch size of agents will not be stored"):
        buffer.extend(data)
    assert buffer.storage.store[:]["t"].tolist() == list(range(5, 13))
