"""Under max_disk, the rows of dropped steps are freed and leave gaps. Run as a script, this writes the fixture."""

import shutil
import sys

import numpy as np
import pytest
from crash.lmdb_pages import Pages

import replaydb
from replaydb import Field
from support.batches import directory_bytes
from support.paths import FIXTURES
from support.size_model import latents

FIXTURE = FIXTURES / "format-2-gaps"
MB = 10**6


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rows", "frames", "three envs", "no end flags", "a small late field"])
def test_the_rows_of_dropped_steps_do_not_pile_up(open_store, kind):
    """The rows of the dropped episodes alone would take several times the limit."""
    envs, width = 3 if kind == "three envs" else 1, 10 if kind == "frames" else 100
    store, reader, kept = open_store(max_disk=MB), open_store(mode="r"), []
    for number in range(40):
        keys = 300 * number + np.arange(300)
        steps = {"key": keys, "x": latents(keys, width), "pad": np.zeros((300, 100 - width), np.uint32)}
        steps |= {"frame": latents(keys // 20, 200)} if kind == "frames" else {}
        steps |= {} if kind == "no end flags" else {"done": keys % 300 >= 300 - envs}
        for at in np.arange(300).reshape(-1, envs) if envs > 1 else ():
            store.add_batch({name: values[at] for name, values in steps.items()})
        if envs == 1:
            ids = store.extend(steps)
            store.end_episode()
        if kind == "a small late field":
            store.add_field("z", Field((20,), "uint32"))
            store.update(ids, z=latents(keys, 20))
        if number in (0, 7):
            kept += keys.tolist()
        else:
            store.drop_episodes(list(store.episodes())[-envs:])
        store.flush()
        assert store.stats()["live_bytes"] <= MB
        assert reader[:]["key"].tolist() == kept and reader.stats()["episodes"] == len(kept) // 300 * envs
    batch = store.sample_sequences(16, 100)
    assert (np.diff(batch["key"]) == envs).all()
    np.testing.assert_array_equal(batch["x"][:, -1], latents(batch["key"][:, -1], width))
    if kind == "frames":
        np.testing.assert_array_equal(reader[:]["frame"], latents(np.array(kept) // 20, 200))
    assert directory_bytes(store.path) < 6 * MB and replaydb.verify(store.path)["problems"] == []


def episode(number):
    keys = 50 * number + np.arange(50)
    return {"key": keys, "x": latents(keys, 60), "frame": latents(keys // 25, 200), "done": keys % 50 == 49}


def write(path):
    with replaydb.open(f"{path}.full", max_disk="200kB", priority_alpha=1.0, priority_eps=0, mode="x") as store:
        for number in range(30):
            store.extend(episode(number), priority=number + 1)
            if number not in (0, 9, 29):
                store.drop_episodes(list(store.episodes())[-1])
        store.checkpoint("three")
    replaydb.copy(store.path, path)
    shutil.rmtree(store.path)


def assert_holds(store, numbers):
    batch = store[:]
    for name in episode(0):
        np.testing.assert_array_equal(batch[name], np.concatenate([episode(number)[name] for number in numbers]))
    assert store.priorities(batch.ids[::50]) == pytest.approx([number + 1 for number in numbers])
    assert [len(found) for found in store.episodes()] == [50] * store.stats()["episodes"] == [50] * len(numbers)


def test_stored_gaps_open_whole_and_go_on(open_store, path):
    shutil.copytree(FIXTURE, path)
    assert b"gaps" in (path / "data.mdb").read_bytes() and replaydb.verify(path)["problems"] == []
    store = open_store(priority_alpha=1.0)
    assert_holds(store, [0, 9, 29])
    assert set(store.sample(1000)["key"] // 50) == {0, 9, 29}
    with pytest.raises(replaydb.NotFoundError):
        store.get(store[49].ids + 100)
    store.extend(episode(30), priority=31)
    store.resize(150)
    assert_holds(store, [9, 29, 30])
    store.restore("three")
    assert_holds(store, [0, 9, 29])


@pytest.mark.parametrize("call", ["copy", "merge", "compact", "prune", "repair"])
def test_whole_store_calls_pass_over_gaps(open_store, path, tmp_path, call):
    source = shutil.copytree(FIXTURE, tmp_path / "source" if call in ("copy", "merge") else path)
    if call in ("copy", "merge"):
        getattr(replaydb, call)([source] if call == "merge" else source, path)
    elif call == "compact":
        with open_store() as store:
            store.drop_checkpoint("three")
        replaydb.compact(path)
    elif call == "prune":
        assert replaydb.prune(path, keep_last=100)["steps_dropped"] == 50
    else:
        with (path / "data.mdb").open("r+b") as data:
            data.write(bytes(8192))  # both of LMDB's meta pages
        assert replaydb.verify(path, repair=True)["repaired"]
    assert_holds(open_store(priority_alpha=1.0), [9, 29] if call == "prune" else [0, 9, 29])


def test_a_repair_that_has_lost_the_drops_reads_no_gap(open_store, path):
    data = (shutil.copytree(FIXTURE, path) / "data.mdb").read_bytes()
    [(place, _)] = Pages(data).find("D")
    (path / "data.mdb").write_bytes(data.replace(data[place.start : place.stop], b"U" * len(place)))
    result = replaydb.verify(path, repair=True)
    assert result["repaired"] and "some drops are lost; those episodes are back" in result["problems"]
    assert not any("a step is damaged" in problem for problem in result["problems"])
    assert replaydb.verify(path)["problems"] == []
    batch = open_store()[:]
    assert set(np.concatenate([episode(number)["key"] for number in (0, 9, 29)])) <= set(batch["key"])
    np.testing.assert_array_equal(batch["frame"], latents(batch["key"] // 25, 200))


def test_an_episode_that_goes_on_after_it_was_dropped_counts_anew(open_store):
    store = open_store(max_disk="200kB")
    for stream, count in [(2, 1), (0, 200), (1, 200), (0, 200), (1, 10), *[(0, 200)] * 5]:
        ids = store.extend(x=latents(range(count), 100), stream=stream)
        if count == 200:
            store.drop_episodes(store.episodes(ids=ids[-1:]))
    store.extend(x=latents(range(5), 100), stream=0)
    store.flush()
    assert [len(found) for found in store.episodes()] == [1, 10, 5] and store.stats()["episodes"] == 3


if __name__ == "__main__":
    write(sys.argv[1])
