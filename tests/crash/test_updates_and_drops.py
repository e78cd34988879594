"""Updates and drops on a full disk, under kills while the journal is folded, and with damaged bytes."""

import os
import shutil

import numpy as np
import pytest
from crash import effort, shim, steps
from crash.lmdb_pages import Pages
from crash.mounts import mount_small_disk
from crash.processes import Child
from crash.test_full_disk import KINDS, use_up
from crash.test_kills import kills_in_turn

import replaydb

STEPS = 60


def values(turn):
    """`wide` fills the journal in two turns of `relabel`, and `large` goes in packs."""
    rows = np.arange(STEPS)[:, None] + 1000 * turn
    return {"wide": np.int32(rows + np.arange(100)), "large": np.int32(rows * np.arange(200))}


def relabel(store, turn, repeats=1):
    ids = store.read(slice(None), fields=[]).ids
    store.update(np.tile(ids, repeats), wide=np.tile(values(turn)["wide"][ids], (repeats, 1)))
    store.update(ids, large=values(turn)["large"][ids])
    store.flush()


def create(path):
    """Creates a store with folded updates, a full journal, a pack, a dropped episode and an earlier checkpoint."""
    with replaydb.open(path, capacity=STEPS) as store:
        store.extend(values(0), done=np.arange(STEPS) % 10 == 9)
        store.drop_episodes(store.episodes(ids=15))
        for turn in (1, 2):
            relabel(store, turn, repeats=110)
            if turn == 1:
                store.checkpoint("first")


def turns_of(store):
    """For each field, the turn that wrote each step's value."""
    batch = store[:]
    turns = {"wide": batch["wide"][:, 0] // 1000, "large": batch["large"][:, 1] // 1000}
    for name, found in turns.items():
        assert all(
            np.array_equal(row, values(t)[name][i]) for row, t, i in zip(batch[name], found, batch.ids, strict=True)
        )
    return {name: set(found.tolist()) for name, found in turns.items()}


@KINDS
def test_changes_wait_for_room_or_change_nothing(path, kind):
    mount_small_disk(path.parent, kind)
    store = replaydb.open(path, capacity=STEPS)
    store.extend(values(0), done=np.arange(STEPS) % 10 == 9)
    store.flush()
    use_up(path.parent)
    assert store.drop_episodes(store.episodes(ids=15)) == 10  # the drop fits in the reserved space
    store.add_field("note", replaydb.Field(dtype=str))
    use_up(path.parent)
    with pytest.raises(replaydb.DiskFullError, match=str(path)):
        relabel(store, 1, repeats=110)
    effort.counts["full file systems"] += 1
    with replaydb.open(path, mode="r") as reader:
        assert len(reader) == 50 and "note" in reader.fields and turns_of(reader)["large"] == {0}
    (path.parent / "ballast").unlink()
    os.sync()
    store.flush()
    relabel(store, 2)
    store.close()
    with replaydb.open(path) as store:
        assert turns_of(store) == {"wide": {2}, "large": {2}}
    assert replaydb.verify(path, full=True)["problems"] == []


def test_kill_at_each_system_call_of_a_fold(path, scratch):
    def run(fault):
        shim.watch(path.parent)
        store = replaydb.open(path)
        fault()
        relabel(store, 3)

    create(scratch / "original")
    for fault in kills_in_turn():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(scratch / "original", path)
        killed = Child(run, fault).was_killed()
        with replaydb.open(path) as store:
            assert turns_of(store) in [{"wide": {turn}, "large": {turn}} for turn in ((2, 3) if killed else (3,))]
            relabel(store, 4)
            assert turns_of(store) == {"wide": {4}, "large": {4}}
            store.restore("first")
            assert turns_of(store) == {"wide": {1}, "large": {1}}
        assert replaydb.verify(path, full=True)["problems"] == []
        if not killed:
            break
        effort.counts["kills in a fold"] += 1


@pytest.mark.parametrize(("letter", "part"), [("D", 0), ("J", 0), ("P", 0), ("P", 1), ("U", 0), ("U", 1)])
@pytest.mark.parametrize("harm", ["a bit", "wiped"])
def test_damage_is_raised_and_a_repair_says_what_it_cost(path, letter, part, harm):
    create(path)
    with replaydb.open(path) as store:
        store.update(0, large=values(2)["large"][0])  # this update folds the journal
        store.drop_checkpoint("first")
    data = bytearray((path / "data.mdb").read_bytes())
    place, _ = Pages(data).find(letter, part)[-1]
    if harm == "a bit":
        data[place.start + 12] ^= 1
    else:
        data[place.start : place.stop] = bytes(len(place))
    (path / "data.mdb").write_bytes(data)
    try:
        with replaydb.open(path, mode="r") as store:
            assert len(store) == 50 and turns_of(store) == {"wide": {2}, "large": {2}}
    except replaydb.CorruptError:
        effort.counts["damaged updates and drops"] += 1
    with pytest.raises(replaydb.CorruptError):
        replaydb.copy(path, path.with_name("copy"))
    report = replaydb.verify(path, repair=True)
    assert report["repaired"] and replaydb.verify(path, full=True)["problems"] == []
    said = " ".join(report["problems"])
    with replaydb.open(path) as store:
        assert len(store) + report["steps_damaged"] == (60 if "drops are lost" in said else 50)
        is_whole = not len(store) or turns_of(store) == {"wide": {2}, "large": {2}}
        assert is_whole or "are lost" in said
        assert harm == "wiped" or (is_whole and report["steps_damaged"] <= part)


def create_with_frames(path):
    with replaydb.open(path, capacity=1000) as store:
        return store.extend(steps.make(range(30 * steps.EPISODE)))


KEPT = [*range(steps.EPISODE), *range(29 * steps.EPISODE, 30 * steps.EPISODE)]


def drop_the_middle(store, ids):
    before = store.stats()["live_bytes"]
    store.drop_episodes(store.episodes(ids=ids[steps.EPISODE : -steps.EPISODE]))
    assert store.stats()["live_bytes"] < before / 2


def test_kill_at_each_system_call_of_a_drop_that_frees_frames(path, scratch):
    def run(fault):
        shim.watch(path.parent)
        store = replaydb.open(path)
        fault()
        drop_the_middle(store, ids)

    ids = create_with_frames(scratch / "original")
    for fault in kills_in_turn():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(scratch / "original", path)
        killed = Child(run, fault).was_killed()
        with replaydb.open(path) as store:
            assert steps.keys_of(store) in ([KEPT, list(range(len(ids)))] if killed else [KEPT])
            store.extend(steps.make(range(1000, 1010)))
        assert replaydb.verify(path, full=True)["problems"] == []
        if not killed:
            break
        effort.counts["kills while frames are freed"] += 1


def test_a_repair_finds_the_segments_whose_frames_were_freed(path):
    ids = create_with_frames(path)
    with replaydb.open(path) as store:
        drop_the_middle(store, ids)
    with (path / "data.mdb").open("r+b") as data:
        data.write(bytes(8192))  # both meta pages
    assert replaydb.verify(path, repair=True)["repaired"]
    with replaydb.open(path) as store:
        assert steps.keys_of(store) == KEPT


@KINDS
def test_a_drop_on_a_full_disk_goes_without_freeing_frames(path, kind):
    mount_small_disk(path.parent, kind)
    ids = create_with_frames(path)
    with replaydb.open(path) as store:
        use_up(path.parent)
        assert store.drop_episodes(store.episodes(ids=ids[steps.EPISODE : -steps.EPISODE])) == len(ids) - len(KEPT)
        assert steps.keys_of(store) == KEPT
    effort.counts["full file systems"] += 1
    assert replaydb.verify(path, full=True)["problems"] == []
