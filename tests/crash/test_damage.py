"""Damaged files give the right data or a clear error. A signal would fail any of these tests."""

import contextlib
import os
import re
import shutil

import numpy as np
import pytest
from crash import effort, lmdb_pages, steps
from crash.processes import PATIENCE, Child

import replaydb
from support.scenes import channels_first, scenes

STEPS = 120


def create(path):
    with replaydb.open(path, capacity=1000, priority_alpha=0.5) as store:
        for first in range(0, STEPS, 30):
            store.extend(steps.make(range(first, first + 30)), priority=2.0 + first)
            if first == 0:
                store.checkpoint("early", state=b"model " * 1000)
            store.flush()


def flip(path, offset, mask=0x10):
    with open(path, "r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ mask]))


def flip_within(path, stored):
    """Flips a byte in every copy of `stored`, since free pages may hold older copies."""
    offsets = [match.start() for match in re.finditer(re.escape(stored), (path / "data.mdb").read_bytes())]
    assert offsets, "these bytes are not stored as they are"
    for offset in offsets:
        flip(path / "data.mdb", offset + len(stored) // 2)


def readable_keys(store):
    keys = []
    for position in range(len(store)):
        with contextlib.suppress(replaydb.CorruptError):
            keys += steps.check(store[position : position + 1])
    return keys


PARTS = {
    "row": (lambda key: steps.one(key)["action"].tobytes()),
    "frame": (lambda key: steps.frames([key])[0, 20].tobytes()),
    "state": (lambda key: b"model " * 20),
}


@pytest.mark.parametrize("loss", [{}, {"jpeg": 90}, {"video": 90}], ids=str)
def test_flipped_byte_in_a_picture_or_its_key_frame_raises(path, loss):
    with replaydb.open(path, capacity=10, fields={"obs": replaydb.Field(**loss)}) as store:
        store.extend(obs=channels_first(scenes(4, 240, 320, moving=False)))
        sound = store[:]["obs"]
    ((segment, _),) = lmdb_pages.Pages((path / "data.mdb").read_bytes()).find("S", 1)
    for offset in segment[1000 : -1000 : len(segment) // 30]:
        flip(path / "data.mdb", offset)
        with replaydb.open(path, mode="r") as store:
            with pytest.raises(replaydb.CorruptError, match="a frame is damaged"):
                store[:]
            for position in range(4):
                with contextlib.suppress(replaydb.CorruptError):
                    assert np.array_equal(store[position]["obs"], sound[position])
        assert replaydb.verify(path, full=True)["problems"]
        flip(path / "data.mdb", offset)


@pytest.mark.parametrize("part", ["row", "frame"])
def test_flipped_byte_in_a_step_is_found_and_repaired(path, part):
    create(path)
    flip_within(path, PARTS[part](70))
    with replaydb.open(path, mode="r") as store:
        with pytest.raises(replaydb.CorruptError, match=str(path)):
            store[70]
        with pytest.raises(replaydb.CorruptError):
            store.sample(3000)
        sound = readable_keys(store)
    assert len(sound) >= STEPS // 2

    found = replaydb.verify(path, full=True)
    assert found["problems"] and found["steps_damaged"] == STEPS - len(sound) and not found["repaired"]
    assert replaydb.verify(path, repair=True)["repaired"]
    assert replaydb.verify(path, full=True)["problems"] == []
    with replaydb.open(path, priority_alpha=0.5) as store:
        assert steps.keys_of(store) == sound
        assert steps.priorities_of(store, store[:].ids).tolist() == [2.0 + key // 30 * 30 for key in sound]
        steps.check_windows(store.sample_sequences(300, 4, pad=True))
        store.add(steps.one(500))


def test_flipped_byte_in_a_state_costs_only_that_checkpoint(path):
    create(path)
    flip_within(path, PARTS["state"](0))
    with replaydb.open(path) as store, pytest.raises(replaydb.CorruptError, match=str(path)):
        _ = store.checkpoints()[0].state
    assert replaydb.verify(path, repair=True)["checkpoints_damaged"] == ["early"]
    with replaydb.open(path) as store:
        assert store.checkpoints() == [] and steps.keys_of(store) == list(range(STEPS))


def test_damage_under_a_live_handle_is_an_error(path):
    create(path)
    with replaydb.open(path) as store:
        os.truncate(path / "data.mdb", 8192)
        with pytest.raises(replaydb.CorruptError, match=str(path)):
            store[:]
        with pytest.raises(replaydb.CorruptError, match=str(path)), store:
            store.add(steps.one(STEPS))


def read_everything(path):
    """Whether the whole store reads back as it was stored. Any failure must be an error that names the store."""
    try:
        with replaydb.open(path, mode="r", priority_alpha=0.5, threads=1) as store:
            batch = store[:]
            assert steps.check(batch) == list(range(STEPS))
            assert np.array_equal(steps.priorities_of(store, batch.ids), 2.0 + batch["key"] // 30 * 30)
            steps.check_windows(store.sample_sequences(20, 4))
            assert [len(episode) for episode in store.episodes()] == [23] * 5 + [5]
            assert [checkpoint.state for checkpoint in store.checkpoints()] == [b"model " * 1000]
        with replaydb.open(path, mode="r", checkpoint="early", threads=1) as view:
            assert steps.keys_of(view) == list(range(30))
    except (replaydb.CorruptError, replaydb.FormatError) as error:
        assert str(path) in str(error)
        return False
    return True


def verify_objects(path):
    try:
        return replaydb.verify(path, full=True)["problems"] != []
    except (replaydb.CorruptError, replaydb.FormatError):
        return True


def check_damage(path):
    if Child(read_everything, path).result():
        return "right data"
    assert Child(verify_objects, path).result(), "verify misses the damage"
    return "clear error"


def test_flipped_bytes_anywhere_in_the_data_file(path, scratch):
    rng = effort.seeded("flips")
    create(scratch / "original")
    data = np.frombuffer((scratch / "original" / "data.mdb").read_bytes(), np.uint8)
    used = np.flatnonzero(data)
    pages = np.unique(used // 4096)
    for _ in range(effort.rounds(40, 600)):
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(scratch / "original", path)
        # By page first, or the sparse pages of records would hardly ever be hit.
        offset, mask = int(rng.choice(used[used // 4096 == rng.choice(pages)])), 1 << rng.randrange(8)
        print(f"flipped {mask:#x} at page {offset // 4096}, byte {offset % 4096}")
        flip(path / "data.mdb", offset, mask)
        effort.counts[f"flipped bytes: {check_damage(path)}"] += 1
    assert effort.counts["flipped bytes: clear error"] > 0


def test_truncated_data_file(path, scratch):
    rng = effort.seeded("truncations")
    create(scratch / "original")
    size = (scratch / "original" / "data.mdb").stat().st_size
    for length in [0, 100, 4096, 8192, size - 4096, size - 1, *rng.sample(range(size), effort.rounds(4, 60))]:
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(scratch / "original", path)
        print("truncated to", length, "of", size)
        os.truncate(path / "data.mdb", length)
        outcome = check_damage(path)
        effort.counts[f"truncations: {outcome}"] += 1
        if outcome == "clear error":  # a writer must not start afresh on top of it
            with pytest.raises(replaydb.CorruptError, match=str(path)), replaydb.open(path, capacity=1000) as store:
                store[:]
            assert (path / "data.mdb").stat().st_size == length


DAMAGES = {
    "missing": lambda file, rng: file.unlink(),
    "empty": lambda file, rng: file.write_bytes(b""),
    "halved": lambda file, rng: os.truncate(file, file.stat().st_size // 2),
    "random": lambda file, rng: file.write_bytes(rng.randbytes(file.stat().st_size or 100)),
    "ones": lambda file, rng: file.write_bytes(b"\xff" * file.stat().st_size),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["replaydb.index", "replaydb.lock", "replaydb.reserve"])
def test_disposable_file_can_be_lost(path, name, damage):
    create(path)
    DAMAGES[damage](path / name, effort.seeded(name))
    assert read_everything(path)
    with replaydb.open(path) as store:
        store.add(steps.one(STEPS))
    with replaydb.open(path, mode="r") as store:
        assert steps.keys_of(store) == list(range(STEPS + 1))
    assert replaydb.verify(path, full=True)["problems"] == []


def test_flipped_bytes_in_the_index_change_nothing(path):
    create(path)
    index = (path / "replaydb.index").read_bytes()
    for offset in range(0, 256, effort.rounds(8, 1)):
        (path / "replaydb.index").write_bytes(index)
        flip(path / "replaydb.index", offset)
        assert read_everything(path)


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_manifest_is_repaired(path, damage):
    create(path)
    data = (path / "data.mdb").read_bytes()
    DAMAGES[damage](path / "replaydb.json", effort.seeded("manifest"))
    check_damage(path)
    with contextlib.suppress(replaydb.CorruptError, replaydb.FormatError), replaydb.open(path, capacity=1000) as store:
        assert len(store) == STEPS
    assert (path / "data.mdb").read_bytes() == data
    replaydb.verify(path, repair=True)
    assert read_everything(path)


def test_missing_data_file_is_not_taken_for_a_new_store(path):
    create(path)
    (path / "data.mdb").unlink()
    with pytest.raises(replaydb.CorruptError, match=str(path)):
        replaydb.open(path, capacity=1000)
    assert not (path / "data.mdb").exists()


@pytest.mark.parametrize("limiter", [None, replaydb.Limiter(1, tolerance=1e9)], ids=["plain", "limiter"])
def test_index_truncated_under_live_handles(path, limiter):
    create(path)
    writer, reader = replaydb.open(path, limiter=limiter), replaydb.open(path, mode="r", limiter=limiter)
    for key in range(STEPS, STEPS + 3):
        os.truncate(path / "replaydb.index", 0)
        steps.check(reader.sample(4))
        writer.add(steps.one(key))
        os.truncate(path / "replaydb.index", 0)
        writer.flush()
        reader.wait(key + 1, timeout=PATIENCE)
    assert steps.keys_of(reader) == list(range(STEPS + 3))


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("command", ["first copy", "repeated copy", "compact"])
def test_damage_is_not_copied(path, scratch, part, command):
    with replaydb.open(path, capacity=1000) as store:
        store.extend(steps.make(range(30)))
    if command == "repeated copy":
        replaydb.copy(path, scratch / "copy")
    with replaydb.open(path) as store:
        store.extend(steps.make(range(30, STEPS)))
        store.checkpoint("late", state=b"model " * 1000)
    flip_within(path, PARTS[part](70))
    before = (path / "data.mdb").read_bytes()
    with pytest.raises(replaydb.CorruptError, match=str(path)):
        replaydb.compact(path) if command == "compact" else replaydb.copy(path, scratch / "copy")
    assert (path / "data.mdb").read_bytes() == before
    if command == "repeated copy":
        assert replaydb.verify(scratch / "copy", full=True)["problems"] == []
        assert steps.keys_of(replaydb.open(scratch / "copy", mode="r")) == list(range(30))
    else:
        assert not (scratch / "copy" / "data.mdb").exists()
    assert replaydb.verify(path, repair=True)["repaired"]
    replaydb.copy(path, scratch / "copy")
    assert steps.keys_of(replaydb.open(scratch / "copy")) == steps.keys_of(replaydb.open(path))


def test_damage_to_an_evicted_step_is_repaired_without_loss(path, scratch):
    with replaydb.open(path, capacity=20) as store:
        store.extend(steps.make(range(30)))
        for name in ("first", "second"):
            store.checkpoint(name, state=name.encode())
    flip_within(path, PARTS["row"](3))
    report = replaydb.verify(path, repair=True)
    assert (report["repaired"], report["steps_damaged"], report["checkpoints_damaged"]) == (True, 0, [])
    replaydb.copy(path, scratch / "copy")
    with replaydb.open(scratch / "copy") as store:
        assert [checkpoint.state for checkpoint in store.checkpoints()] == [b"first", b"second"]
        store.restore("first")
        assert steps.keys_of(store) == list(range(10, 30))
