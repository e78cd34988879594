"""`BufferStore`: the rules for `resume` and for saves that the trainers' adapters share."""

import copy
import gc
import os
import pickle
import shutil
import threading

import pytest

import replaydb
from replaydb._buffer_store import BufferStore


def buffer_at(path, steps=(), **settings):
    buffer = BufferStore(path, {"capacity": 100}, trainer="test", **settings)
    for value in steps:
        buffer.for_writing().add(x=value)
    return buffer


def values(store):
    return store[:]["x"].tolist() if len(store) else []


def on_disk(path):
    with replaydb.open(path, mode="r") as store:
        return values(store)


def saved_run(path):
    """A save of two steps, in a run that went on to a third."""
    buffer = buffer_at(path, [0, 1])
    save = buffer.save()
    buffer.store.add(x=2)
    buffer.close()
    return save


def save_to(buffer, file):
    with open(file, "wb"):
        return buffer.save(file)


@pytest.mark.parametrize(
    "use", [BufferStore.for_writing, BufferStore.for_drawing, BufferStore.save, lambda buffer: buffer.store.add(x=9)]
)
def test_another_runs_steps_are_refused_each_time(tmp_path, use):
    first, second = buffer_at(tmp_path), buffer_at(tmp_path)
    assert len(second.store) == 0
    first.store.add(x=0)
    for _ in range(2):
        with pytest.raises(replaydb.ExistsError, match=r"1 steps.*resume=True.*resume=False"):
            use(second)
    assert values(second.store) == values(first.for_writing()) == [0]
    use(buffer_at(tmp_path, resume=True))


@pytest.mark.parametrize(("method", "left"), [("clear", []), ("restore", [0, 1])])
def test_clearing_or_restoring_the_store_makes_it_this_runs(tmp_path, method, left):
    saved_run(tmp_path)
    buffer = buffer_at(tmp_path)
    with pytest.raises(replaydb.NotFoundError):
        buffer.store.restore("none")
    with pytest.raises(replaydb.ExistsError):
        buffer.for_drawing()
    getattr(buffer.store, method)()
    buffer.for_writing().add(x=9)
    assert values(buffer.for_drawing()) == [*left, 9]


def test_a_buffer_whose_store_another_has_taken_over_stops(tmp_path):
    first = buffer_at(tmp_path, [0])
    second = pickle.loads(pickle.dumps(first))
    first.store.add(x=1)
    with pytest.warns(RuntimeWarning, match="later-steps"):
        second.store.add(x=9)
    with pytest.raises(replaydb.ExistsError):
        first.store.add(x=2)
    assert values(second.for_drawing()) == [0, 9]


def test_a_loaded_save_changes_nothing_before_a_write(tmp_path):
    save = saved_run(tmp_path)
    with replaydb.open(tmp_path) as store:
        store.checkpoint("other")
    buffer = buffer_at(tmp_path)
    store = buffer.store
    buffer.load(save)
    store.flush()
    store.drop_checkpoint("other")
    assert buffer.save()["checkpoint"] == save["checkpoint"]
    assert values(store) == values(buffer.for_drawing()) == values(copy.deepcopy(buffer).store) == [0, 1]
    assert on_disk(tmp_path) == [0, 1, 2]
    store.update(store[:1].ids, x=[5])
    store.close()
    assert on_disk(tmp_path) == [5, 1]


@pytest.mark.parametrize("own_steps", [[], [7, 8, 9]])
def test_ids_that_were_read_from_another_stores_save_stay_right(tmp_path, own_steps):
    save = saved_run(tmp_path / "a")
    buffer = buffer_at(tmp_path / "b", own_steps)
    buffer.load(save)
    ids = buffer.store[:].ids
    assert (tmp_path / "b").exists() == bool(own_steps)
    for place in range(2):
        buffer.store.update(ids[place : place + 1], x=[5 + place])
    assert (values(buffer.store), on_disk(tmp_path / "a")) == ([5, 6], [0, 1, 2])


def test_another_stores_save_replaces_another_runs_steps_only_with_resume(tmp_path):
    save = saved_run(tmp_path / "a")
    buffer_at(tmp_path / "b", [7]).close()
    for _ in range(2):
        refused = buffer_at(tmp_path / "b")
        refused.load(save)
        with pytest.raises(replaydb.ExistsError, match="would replace"):
            refused.for_writing()
    buffer = buffer_at(tmp_path / "b", resume=True)
    buffer.load(save)
    assert values(buffer.for_writing()) == [0, 1]
    buffer.store.restore(next(kept.name for kept in buffer.store.checkpoints() if "before-load" in kept.name))
    assert values(buffer.store) == [7]


def test_a_checkpoint_of_the_same_name_is_neither_taken_for_the_save_nor_replaced(tmp_path):
    other, buffer = buffer_at(tmp_path / "a", [0]), buffer_at(tmp_path / "b", [7])
    theirs, ours = other.store.checkpoint(), buffer.store.checkpoint()
    assert theirs.name == ours.name
    buffer.load({"checkpoint": theirs.name, "time": theirs.time, "path": other.path})
    assert (values(buffer.for_writing()), buffer.store.checkpoints()) == ([0], [ours])


def test_the_places_are_tried_in_order_and_listed(tmp_path):
    buffer = buffer_at(tmp_path / "run" / "store", [0])
    save = save_to(buffer, tmp_path / "run" / "save")
    buffer.close()
    places = [tmp_path / "own", tmp_path / "moved" / "store", tmp_path / "run" / "store"]
    for place in places[:2]:
        shutil.copytree(places[2], place)
    for place in places:
        loading = buffer_at(places[0])
        loading.load(save, tmp_path / "moved" / "save")
        assert loading.for_reading().path == place
        loading.close()
        shutil.rmtree(place)
    with pytest.raises(replaydb.NotFoundError, match=f"Looked in: {', '.join(map(str, places))}. Pass"):
        buffer_at(places[0]).load(save, tmp_path / "moved" / "save")


def test_saving_over_a_file_releases_only_a_save_that_no_other_file_holds(tmp_path):
    buffer, file = buffer_at(tmp_path / "store", [0]), tmp_path / "latest"
    overwritten, renamed = save_to(buffer, file), save_to(buffer, file)
    os.rename(file, tmp_path / "renamed")
    buffer.load(save_to(buffer, file), file)
    saved_again = save_to(buffer, tmp_path / "best")
    buffer.store.add(x=1)
    newest = save_to(buffer, file)
    kept = [save["checkpoint"] for save in (renamed, saved_again, newest)]
    assert [checkpoint.name for checkpoint in buffer.store.checkpoints()] == kept
    with pytest.raises(replaydb.NotFoundError, match="saved over"):
        buffer.load(overwritten)
    assert values(buffer.store) == [0, 1]


def test_a_save_that_could_not_be_written_releases_nothing(tmp_path):
    buffer, file = buffer_at(tmp_path / "store", [0], keep_saves=1), tmp_path / "latest"
    first = save_to(buffer, file)
    with pytest.raises(OSError, match="full"), buffer.saving(file):
        raise OSError("full")
    assert buffer.store.checkpoints()[0].name == first["checkpoint"]
    newest = save_to(buffer, file)
    assert [checkpoint.name for checkpoint in buffer.store.checkpoints()] == [newest["checkpoint"]]


def test_keep_saves_spares_the_save_that_runs_keep_dying_after(tmp_path):
    save = saved_run(tmp_path)
    for _ in range(4):
        buffer = buffer_at(tmp_path, keep_saves=2)
        buffer.load(save)
        buffer.store.add(x=9)
        buffer.save()
        assert len(buffer.store.checkpoints()) <= 3
    newest = [buffer.save()["checkpoint"] for _ in range(2)]
    assert [checkpoint.name for checkpoint in buffer.store.checkpoints()] == newest


def test_a_pickle_keeps_the_steps_that_came_after_it_within_keep_saves(tmp_path):
    buffer = buffer_at(tmp_path, [0], keep_saves=2)
    buffer = pickle.loads(pickle.dumps(buffer))
    buffer.store.add(x=1)
    assert len(buffer.store.checkpoints()) == 1
    for run in range(4):
        saved = pickle.dumps(buffer)
        buffer.store.add(x=100 + run)
        buffer = pickle.loads(saved)
        with pytest.warns(RuntimeWarning, match="later-steps"):
            buffer.store.add(x=2 + run)
    buffer.save()
    later = [kept.name for kept in buffer.store.checkpoints() if kept.name.startswith("later-steps")]
    assert len(later) == 2 and values(buffer.store) == [0, 1, 2, 3, 4, 5]
    buffer.store.restore(later[-1])
    assert values(buffer.store) == [0, 1, 2, 3, 4, 103]


def test_a_deep_copy_only_reads_and_its_checkpoint_goes_with_it(tmp_path):
    buffer = buffer_at(tmp_path, [0])
    snapshot = copy.deepcopy(buffer)
    buffer.store.add(x=1)
    with pytest.raises(replaydb.ReadOnlyError, match="deep copy"):
        snapshot.for_writing()
    assert values(snapshot.store) == [0]
    del snapshot
    gc.collect()
    assert buffer.store.checkpoints() == []


@pytest.mark.parametrize(("own", "expected"), [({}, {"fps": 30}), ({"fps": 50}, {"fps": 50})])
def test_a_save_brings_its_metadata_to_a_path_that_has_none(tmp_path, own, expected):
    first = buffer_at(tmp_path / "first", [0, 1])
    first.store.set_metadata({"fps": 30})
    save = first.save()
    second = buffer_at(tmp_path / "second")
    second.store.set_metadata(own)
    second.load(save)
    second.for_writing().add(x=2)
    assert second.store.path == tmp_path / "second"
    assert (values(second.store), second.store.metadata) == ([0, 1, 2], expected)


def test_another_thread_may_start_writing_while_a_buffer_looks_for_others(tmp_path, monkeypatch):
    buffers = [buffer_at(tmp_path / "earlier", [0])]
    buffer = buffer_at(tmp_path / "own")
    thread = threading.Thread(target=lambda: buffers.append(buffer_at(tmp_path / "later", [1])))

    def is_at(path):
        if thread.ident is None and path == buffers[0].path:
            thread.start()
            thread.join()
        return BufferStore.is_at(buffer, path)

    monkeypatch.setattr(buffer, "is_at", is_at)
    buffer.for_writing().add(x=2)
    assert [values(each.store) for each in (*buffers, buffer)] == [[0], [1], [2]]
