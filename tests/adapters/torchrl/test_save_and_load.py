"""Dumps, state dicts, pickles and deep copies of TorchRL buffers."""

import copy
import gc
import multiprocessing
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import replaydb
from support.torchrl import Storage, assert_same, buffer_on, rl, steps, times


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

    reopened = buffer_on(Storage(tmp_path / "s", resume=True))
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
    loader.load_state_dict(theirs)
    assert_same(loader[:], source[:])
    loader.load_state_dict(own)
    assert times(loader) == [0, 1]
    assert copies(tmp_path / "b") == []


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
    (reader := buffer_on(Storage(tmp_path / "larger", mode="r"))).loads(tmp_path / "dump")
    assert times(reader) == [0, 1, 2]
    with pytest.raises(replaydb.ExistsError, match="2 steps of another run"):
        (stranger := buffer_on(Storage(tmp_path / "larger"))).loads(tmp_path / "dump")
    assert times(stranger) == [0, 1]
    stranger.storage.store.close()
    assert times(larger) == [0, 1] and larger.storage.store.checkpoints() == []
    larger.loads(tmp_path / "dump")
    assert times(larger) == [0, 1, 2]

    source.storage.store.clear(checkpoints=True)
    with pytest.raises(replaydb.NotFoundError, match=f"not found. Looked in: {tmp_path}/unlike, {tmp_path}/a"):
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
    with pytest.raises(replaydb.NotFoundError, match=f"Looked in: {tmp_path}/s, {tmp_path}/a/s. .*a link to it"):
        pickle.loads(pickled)
    (tmp_path / "s").symlink_to(tmp_path / "b/s")
    assert times(pickle.loads(pickled)) == [0, 1, 2]


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_torch_load_goes_on_in_the_store_that_came_with_its_file(tmp_path, transfer):
    buffer = filled(tmp_path / "a/s", 3)
    with (tmp_path / "a/buffer").open("wb") as file:
        torch.save(buffer, file)
    buffer.extend(steps(3, 4))
    buffer.storage.store.close()
    transfer(tmp_path / "a", tmp_path / "b")
    loaded = torch.load(tmp_path / "b/buffer", weights_only=False)
    loaded.extend(steps(7, 9))
    loaded.storage.store.close()
    assert stored(tmp_path / "b/s") == [0, 1, 2, 7, 8]
    assert stored(tmp_path / "a/s") == [0, 1, 2, 3] if transfer is shutil.copytree else not (tmp_path / "a").exists()


def test_torch_save_releases_the_save_that_its_file_held(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    for t in range(4):
        buffer.extend(steps(t, t + 1))
        torch.save({"buffer": buffer}, tmp_path / ("last.pt" if t else "first.pt"))
    assert len(buffer.storage.store.checkpoints()) == 2
    loaded = [torch.load(tmp_path / name, weights_only=False)["buffer"] for name in ("first.pt", "last.pt")]
    assert list(map(times, loaded)) == [[0], [0, 1, 2, 3]]


def test_saves_in_one_file_do_not_release_each_other(tmp_path):
    buffer = filled(tmp_path / "s", 3)
    torch.save([buffer, copy.copy(buffer.storage)], tmp_path / "both.pt")
    assert [len(loaded) for loaded in torch.load(tmp_path / "both.pt", weights_only=False)] == [3, 3]
    with (tmp_path / "both.pt").open("ab") as file:
        torch.save(buffer, file)
    assert len(buffer.storage.store.checkpoints()) == 3


def test_a_pickle_from_a_copied_run_deletes_none_of_the_originals_steps(tmp_path):
    buffer = filled(tmp_path / "a/s", 3)
    (tmp_path / "a/buffer").write_bytes(pickle.dumps(buffer))
    buffer.extend(steps(3, 5))
    buffer.storage.store.close()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    loaded = pickle.loads((tmp_path / "b/buffer").read_bytes())
    with pytest.warns(RuntimeWarning, match="later-steps"):
        loaded.extend(steps(7, 9))
    assert times(loaded) == [0, 1, 2, 7, 8]
    loaded.storage.store.restore(loaded.storage.store.checkpoints()[-1].name)
    assert times(loaded) == [0, 1, 2, 3, 4]


def test_a_pickle_leaves_another_store_of_the_same_name_alone(tmp_path, monkeypatch):
    pickles = {}
    for project in "ab":
        (tmp_path / project).mkdir()
        monkeypatch.chdir(tmp_path / project)
        buffer = filled("s", 3)
        pickles[project] = pickle.dumps(buffer)
        buffer.storage.store.close()
    assert pickle.loads(pickles["a"]).storage.store.path == tmp_path / "a/s"


def test_a_pickle_is_a_save_and_changes_nothing_before_a_write(tmp_path):
    buffer = filled(tmp_path / "s", 4)
    torch.save(buffer, tmp_path / "buffer.pt")
    buffer.extend(steps(4, 13))
    buffer.storage.store.close()
    loaded = torch.load(tmp_path / "buffer.pt", weights_only=False)
    assert times(loaded) == times(copy.deepcopy(loaded)) == [0, 1, 2, 3] and max(times(loaded.sample(50))) == 3
    assert stored(tmp_path / "s") == list(range(3, 13))
    loaded.extend(steps(20, 22))
    loaded.storage.store.close()
    assert stored(tmp_path / "s") == [0, 1, 2, 3, 20, 21]


def test_a_pickle_of_a_shared_buffer_drops_no_other_writers_steps_unasked(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10, shared=True))
    buffer.extend(steps(0, 2))
    loaded = pickle.loads(pickle.dumps(buffer))
    buffer.extend(steps(2, 4))
    with pytest.raises(replaydb.BusyError, match=r"load_state_dict\(buffer.state_dict\(\)\)"):
        loaded.extend(steps(20, 21))
    assert stored(tmp_path / "s") == [0, 1, 2, 3]
    with pytest.warns(RuntimeWarning, match="later-steps"):
        loaded.load_state_dict(loaded.state_dict())
    loaded.extend(steps(20, 21))
    assert stored(tmp_path / "s") == [0, 1, 20]


def test_a_buffer_that_goes_through_a_pipe_is_no_save(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10, shared=True))
    buffer.extend(steps(0, 2))
    sender, receiver = multiprocessing.Pipe()
    sender.send(buffer)
    buffer.extend(steps(2, 4))
    receiver.recv().extend(steps(4, 5))
    assert times(buffer) == [0, 1, 2, 3, 4] and buffer.storage.store.checkpoints() == []


@pytest.mark.parametrize("keep_saves", [None, 2])
def test_state_dicts_stay_loadable_until_they_are_released(tmp_path, keep_saves):
    buffer = buffer_on(Storage(tmp_path / "s", 10, keep_saves=keep_saves))
    for t in range(4):
        buffer.extend(steps(t, t + 1))
        torch.save(buffer.state_dict(), tmp_path / f"{t}.pt")
    for t in range(4):
        state = torch.load(tmp_path / f"{t}.pt", weights_only=True)
        if keep_saves and t < 2:
            with pytest.raises(replaydb.NotFoundError, match="keep_saves"):
                buffer.load_state_dict(state)
            assert len(buffer) == 4
        else:
            buffer.load_state_dict(state)
            assert times(buffer) == stored(tmp_path / "s") == list(range(t + 1))


def test_dumping_over_a_dump_spares_the_saves_that_share_its_checkpoint(tmp_path):
    first = filled(tmp_path / "s", 2)
    first.dumps(tmp_path / "a")
    first.storage.store.close()
    buffer = buffer_on(Storage(tmp_path / "s"))
    buffer.loads(tmp_path / "a")
    buffer.dumps(tmp_path / "b")
    for t in (2, 3):
        buffer.extend(steps(t, t + 1))
        buffer.dumps(tmp_path / "a")
    assert len(buffer.storage.store.checkpoints()) == 2
    buffer.loads(tmp_path / "b")
    assert times(buffer) == [0, 1]


def test_a_dump_that_cannot_be_written_leaves_the_earlier_one(tmp_path, monkeypatch):
    buffer = filled(tmp_path / "s", 2)
    buffer.dumps(tmp_path / "dump")
    buffer.extend(steps(2, 4))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("json.dumps", lambda save: 1 / 0)
        buffer.dumps(tmp_path / "dump")
    buffer.loads(tmp_path / "dump")
    assert times(buffer) == [0, 1]


def test_a_new_run_that_loads_a_dump_changes_nothing_until_it_writes_and_then_its_workers_follow(tmp_path):
    first = buffer_on(Storage(tmp_path / "s", 10), batch_size=100)
    first.extend(steps(0, 2))
    first.dumps(tmp_path / "dump")
    first.extend(steps(2, 6))
    first.storage.store.close()
    buffer = buffer_on(Storage(tmp_path / "s"))
    buffer.loads(tmp_path / "dump")
    options = {"num_workers": 1, "multiprocessing_context": "fork", "persistent_workers": True}
    loader = torch.utils.data.DataLoader(buffer.as_dataset(num_batches=1), None, collate_fn=times, **options)
    assert set(*loader) == {0, 1} and stored(tmp_path / "s") == list(range(6))
    buffer.extend(steps(20, 21))
    buffer.storage.store.flush()
    assert set(*loader) == {0, 1, 20} and stored(tmp_path / "s") == [0, 1, 20]


def test_another_runs_steps_are_refused(tmp_path):
    filled(tmp_path / "s", 3).storage.store.close()
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    for call in (
        lambda: buffer.extend(steps(3, 4)),
        lambda: buffer.sample(2),
        lambda: buffer.set_("observation", torch.zeros(3, 1)),
        lambda: buffer.dumps(tmp_path / "dump"),
        lambda: copy.deepcopy(buffer).sample(2),
    ):
        with pytest.raises(replaydb.ExistsError, match=r"3 steps.*resume=True"):
            call()
    assert not buffer.storage.cleanup() and stored(tmp_path / "s") == [0, 1, 2]
    buffer.empty()
    buffer.extend(steps(7, 8))
    assert times(buffer.sample(2)) == [7, 7]


def test_resume_false_starts_in_a_numbered_folder(tmp_path):
    for t in (1, 2):
        buffer = buffer_on(Storage(tmp_path / "s", 10, resume=False))
        buffer.extend(steps(t, t + 1))
        buffer.storage.store.close()
    assert [stored(tmp_path / "s" / number) for number in "12"] == [[1], [2]]


def test_a_worker_draws_what_its_parent_adds_later(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    sender, receiver = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: receiver.send(times(buffer.sample(receiver.recv())))
    )
    worker.start()
    buffer.extend(steps(5, 6))
    buffer.storage.store.flush()
    sender.send(2)
    worker.join()
    assert worker.exitcode == 0 and sender.recv() == [5, 5]


def test_cleanup_deletes_the_store_but_no_save_and_no_other_file(tmp_path):
    storage = filled(tmp_path / "plain", 3).storage
    assert storage.cleanup() and not storage.cleanup() and not (tmp_path / "plain").exists()

    storage = filled(tmp_path / "noted", 3).storage
    (tmp_path / "noted/notes.txt").touch()
    assert storage.cleanup() and [file.name for file in (tmp_path / "noted").iterdir()] == ["notes.txt"]

    buffer = filled(tmp_path / "saved", 3)
    buffer.dumps(tmp_path / "dump")
    assert buffer.storage.cleanup() and stored(tmp_path / "saved") == []
    (later := buffer_on(Storage(tmp_path / "saved"))).loads(tmp_path / "dump")
    assert times(later) == [0, 1, 2]
