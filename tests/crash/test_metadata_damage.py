"""Damage to LMDB's pages and to the records costs no sound step, and never passes for another state."""

import collections
import contextlib
import dataclasses
import os
import re
import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
from crash import effort
from crash.lmdb_pages import META_BYTES, PAGE, TRANSACTION_AT, Pages
from crash.processes import Child

import replaydb
from support.paths import FIXTURES

# A store like that of `create`, written by version 0.1.0. Its last commit, a restore, took no serial.
RELEASED = FIXTURES / "format-1-restored"
COMMITS = 12
FRAMES = np.random.default_rng(0).integers(0, 256, (500, 600), np.uint8)


def make(first, end):
    keys = np.arange(first, end)
    return {"key": keys, "obs": FRAMES[keys], "next_obs": FRAMES[keys + 1], "reward": keys / 2, "done": keys % 7 == 6}


def take_a_wrong_turn(store, checkpoint):
    """Free pages keep these steps and their priorities, which must never come back."""
    store.extend(make(400, 404), priority=999)
    store.flush()
    store.restore(checkpoint)


def create(path):
    """`max_disk` only keeps the segments small. Two states have pages of their own, and the same size."""
    with replaydb.open(path, capacity=24, max_disk="128KiB", priority_alpha=1.0, priority_eps=0) as store:
        for first in range(0, 40, 4):
            store.extend(make(first, first + 4), priority=np.arange(first, first + 4) + 2)
            store.flush()
            if first in (0, 4, 8, 32):
                store.checkpoint(f"at {first}", state=bytes([first + 1]) * (1900 if first in (4, 8) else 2030))
            if first == 32:
                take_a_wrong_turn(store, "at 32")
        store.update_priorities(store[:5].ids, 1000)
        store.flush()


@dataclasses.dataclass
class Version:
    keys: list
    priorities: list
    state: bytes = None


def read_version(store, state=None):
    batch = store[:]
    keys = batch["key"]
    assert np.array_equal(batch["obs"], FRAMES[keys]) and np.array_equal(batch["next_obs"], FRAMES[keys + 1])
    assert np.array_equal(batch["reward"], keys / 2) and np.array_equal(batch["done"], keys % 7 == 6)
    return Version(keys.tolist(), store.priorities(batch.ids).tolist(), state)


def read_store(path):
    with replaydb.open(path, mode="r", threads=1) as store:
        versions = {None: read_version(store)}
        for checkpoint in store.checkpoints():
            with replaydb.open(path, mode="r", threads=1, checkpoint=checkpoint.name) as view:
                versions[checkpoint.name] = read_version(view, checkpoint.state)
    return versions


def go_on(path, sound):
    """Returns what the store should hold after the commits that returned."""
    live = dataclasses.replace(sound[None])
    with contextlib.suppress(replaydb.CorruptError), replaydb.open(path, threads=1) as store:
        for key in range(300, 300 + COMMITS):
            store.extend(make(key, key + 1), priority=3)
            store.flush()
            live = Version([*live.keys[1:], key], [*live.priorities[1:], 3])
    return {**sound, None: live}


def check_repair(path, expected):
    """Repairs the store, checks that every loss was reported, and returns the losses."""
    report = replaydb.verify(path, repair=True)
    assert report["repaired"] == bool(report["problems"]), report
    assert not report["repaired"] or replaydb.verify(path, full=True)["problems"] == []
    found, losses = read_store(path), collections.Counter()
    for name, version in found.items():
        wanted = expected[name and name.removesuffix(".damaged")]
        if name and name in expected:
            assert (version.state, version.keys) == (wanted.state, wanted.keys)
        keys = set(version.keys)
        assert version.state in (None, wanted.state) and version.keys == [key for key in wanted.keys if key in keys]
        by_key = dict(zip(wanted.keys, wanted.priorities, strict=True))
        if version.priorities != [by_key[key] for key in version.keys]:
            assert any("priorities are lost" in problem for problem in report["problems"]), report
            assert 999 not in version.priorities
            losses["priorities"] = 1
    losses["checkpoints"] = len(expected.keys() - found.keys())
    losses["steps"] = len(all_keys(expected) - all_keys(found))
    assert losses["checkpoints"] == len(report["checkpoints_damaged"]), report
    losses["live steps"] = len(expected[None].keys) - len(found[None].keys)
    assert losses["live steps"] == report["steps_damaged"], report
    return report, +losses


def all_keys(versions):
    return {key for version in versions.values() for key in version.keys}


def check_copy(path, sound):
    copy = path.with_name("copy")
    try:
        replaydb.copy(path, copy)
    except replaydb.CorruptError:
        assert not (copy / "data.mdb").exists()
    else:
        assert read_store(copy) == sound
    shutil.rmtree(copy, ignore_errors=True)


def try_damage(path, data, sound):
    """Reads, commits and repairs. Returns how the damage showed, and what the repair lost."""
    (path / "data.mdb").write_bytes(data)
    try:
        assert read_store(path) == sound
        outcome = None
    except replaydb.CorruptError:
        outcome = "refused by readers"
        check_copy(path, sound)
    report, losses = check_repair(path, go_on(path, sound))
    assert report["problems"] or not outcome, "verify misses the damage"
    return outcome or ("found by verify" if report["problems"] else "harmless"), losses


@contextlib.contextmanager
def store_in_memory(origin):
    """Hundreds of thousands of syncs would take days on a disk."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = Path(folder, "store")
        shutil.copytree(RELEASED, path) if origin == "released" else create(path)
        yield path, (path / "data.mdb").read_bytes(), read_store(path)


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return damaged


def flip_each(path, data, sound, bits):
    counts = collections.Counter()
    for bit in bits:
        (path.parent / "bit").write_text(f"page {bit // 8 // PAGE}, byte {bit // 8 % PAGE}, bit {bit % 8}")
        outcome, losses = try_damage(path, flipped(data, bit), sound)
        assert "steps" not in losses and "live steps" not in losses
        counts.update([outcome, *(f"a repair reported lost {what}" for what in losses)])
    return counts


SHARES = effort.rounds(1, 8)


@pytest.mark.parametrize(("origin", "share"), [*(("new", share) for share in range(SHARES)), ("released", None)])
def test_each_bit_of_the_metadata(origin, share):
    """The long run flips every bit of the new store, and a sample of the released one's."""
    rng = effort.seeded("metadata", origin)
    with store_in_memory(origin) as (path, data, sound):
        pages = Pages(data)
        assert pages.branches and len(pages.leaves) >= 3 and pages.free_pages
        for kind, ranges in pages.metadata().items():
            bits = [8 * offset + bit for offsets in ranges for offset in offsets for bit in range(8)]
            if effort.SOAK and origin == "new":
                bits = bits[share::SHARES]
            else:
                # Most of a page is empty.
                used = [bit for bit in bits if any(data[max(0, bit // 8 - 2) : bit // 8 + 3])]
                bits = rng.sample(used, min(len(used), effort.rounds(100, 3000)))
            for first in range(0, len(bits), 500):
                try:
                    counts = Child(flip_each, path, data, sound, bits[first : first + 500]).result()
                except AssertionError:
                    print("flipped", (path.parent / "bit").read_text())
                    raise
                effort.counts.update({f"flips in {kind}, {origin} store: {name}": n for name, n in counts.items()})


@pytest.mark.parametrize("origin", ["new", "released"])
def test_no_page_number_or_transaction_number_leads_to_an_older_state(origin):
    with store_in_memory(origin) as (path, data, sound):
        fields = [meta + at for meta in (0, PAGE) for at in (80, 128, 136, TRANSACTION_AT)]
        counts = flip_each(path, data, sound, [8 * at + bit for at in fields for bit in range(8)])
        assert counts.keys() <= {"harmless", "found by verify", "refused by readers"} and counts["refused by readers"]


def test_no_page_header_makes_a_repair_undo_a_restore():
    with store_in_memory("released") as (path, data, sound):
        pages = Pages(data)
        ((_, leaf),) = pages.find("R")
        bits = [8 * page * PAGE + bit for page in (leaf, *pages.branches, *pages.free_pages) for bit in range(8 * 32)]
        counts = flip_each(path, data, sound, bits)
        assert counts.keys() <= {"harmless", "found by verify", "refused by readers"} and counts["refused by readers"]


def test_a_damaged_free_list_is_found_before_any_write():
    with store_in_memory("new") as (path, data, sound):
        (page,) = Pages(data).free_pages
        damaged = flipped(data, 8 * ((page + 1) * PAGE - 8))
        (path / "data.mdb").write_bytes(damaged)
        with replaydb.open(path) as store, pytest.raises(replaydb.CorruptError, match="verify --repair"):
            store.extend(make(300, 301))
        for change in (replaydb.compact, lambda path: replaydb.prune(path, keep_last=1)):
            with pytest.raises(replaydb.CorruptError):
                change(path)
        assert (path / "data.mdb").read_bytes() == damaged
        assert replaydb.verify(path, full=False)["problems"]
        assert check_repair(path, sound)[1] == {}


def test_a_page_number_cannot_lead_to_another_checkpoints_state():
    with store_in_memory("new") as (path, data, _):
        pages = Pages(data)
        (first, leaf), *_, (last, _) = pages.find("X")
        serial = min(serial for letter, serial, _ in pages.values if letter == "X")
        key = b"X" + serial.to_bytes(8, "big") + b"\0"
        at = data.index(key + (first.start // PAGE).to_bytes(8, "little"), leaf * PAGE) + len(key)
        (path / "data.mdb").write_bytes(data[:at] + (last.start // PAGE).to_bytes(8, "little") + data[at + 8 :])
        with replaydb.open(path, mode="r") as store, pytest.raises(replaydb.CorruptError):
            _ = store.checkpoints()[0].state
        with pytest.raises(replaydb.CorruptError):
            replaydb.copy(path, path.with_name("copy"))


WIPED = {
    "the newer meta page": lambda pages: [range(pages.meta, pages.meta + META_BYTES)],
    "the older meta page": lambda pages: [range(PAGE - pages.meta, PAGE - pages.meta + META_BYTES)],
    "both meta pages": lambda pages: [range(2 * PAGE)],
    "the branch page": lambda pages: [range(pages.branches[0] * PAGE, (pages.branches[0] + 1) * PAGE)],
    "the free list": lambda pages: pages.metadata()["the free list"],
    "the root": lambda pages: [pages.find("R")[0][0]],
    "the schema": lambda pages: [pages.find("F")[0][0]],
    "the root's leaf": lambda pages: [range(leaf * PAGE, (leaf + 1) * PAGE) for _, leaf in pages.find("R")],
    "each leaf's header": lambda pages: [range(leaf * PAGE, leaf * PAGE + 16) for leaf in pages.leaves[::2]],
}


@pytest.mark.parametrize("part", WIPED)
def test_a_wiped_part_costs_no_step(part):
    with store_in_memory("new") as (path, data, sound):
        damaged = bytearray(data)
        for offsets in WIPED[part](Pages(data)):
            damaged[offsets.start : offsets.stop] = bytes(len(offsets))
        outcome, losses = try_damage(path, damaged, sound)
        assert outcome != "harmless" and losses == {}


def test_the_steps_of_a_commit_outlive_its_root(path):
    def write():
        store = replaydb.open(path, capacity=100, priority_alpha=1.0, priority_eps=0)
        for first in (0, 10):
            store.extend(make(first, first + 10), priority=5)
            store.flush()
        os._exit(0)

    Child(write).join()
    sound, data = read_store(path), bytearray((path / "data.mdb").read_bytes())
    ((root, _),) = Pages(data).find("R")
    data[root.start : root.stop] = bytes(len(root))
    (path / "data.mdb").write_bytes(data)
    report, losses = check_repair(path, sound)
    assert losses == {} and any("inferred" in problem for problem in report["problems"])
    with replaydb.open(path) as store:
        store.extend(make(20, 22))
        assert read_version(store).keys == list(range(22)) and len(set(store[:].ids.tolist())) == 22


def test_a_store_beyond_repair_is_left_as_it_is():
    with store_in_memory("new") as (path, data, _):
        schema = Pages(data).find("F")[0][0]
        damaged = data.replace(data[schema.start : schema.stop], bytes(len(schema)))
        (path / "data.mdb").write_bytes(damaged)
        report = replaydb.verify(path, repair=True)
        assert not report["repaired"] and "schema" in report["problems"][-1]
        assert (path / "data.mdb").read_bytes() == damaged


def test_steps_that_a_restore_took_back_do_not_replace_lost_ones(path):
    def write():
        store = replaydb.open(path, capacity=1000, priority_alpha=1.0, priority_eps=0)
        store.extend(make(0, 200))
        store.checkpoint("early")
        take_a_wrong_turn(store, "early")
        store.extend(make(200, 210))
        store.flush()
        os._exit(0)

    Child(write).join()
    sound, data = read_store(path), bytearray((path / "data.mdb").read_bytes())
    entry, _ = Pages(data).find("S")[-1]
    data[entry.start : entry.stop] = bytes(len(entry))
    (path / "data.mdb").write_bytes(data)
    assert check_repair(path, sound)[1] == {"steps": 10, "live steps": 10}


@pytest.mark.parametrize(
    ("part", "lost"), [("row", {"steps": 1, "checkpoints": 1}), ("directory", {}), ("state", {"checkpoints": 1})]
)
def test_steps_that_only_a_damaged_checkpoint_holds_are_kept(path, scratch, part, lost):
    with replaydb.open(path, capacity=1000, priority_alpha=1.0, priority_eps=0) as store:
        store.extend(make(0, 100), priority=np.arange(100) + 2)
        store.checkpoint("best", state=b"model" * 1000)
        store.clear()
        store.extend(make(100, 110))
        store.checkpoint("last")
    replaydb.copy(path, scratch / "backup")
    sound, data = read_store(path), bytearray((path / "data.mdb").read_bytes())
    pages = Pages(data)
    segment, row_bytes = pages.find("S", 1)[0][0], 32 + 8 + 12 + 12 + 8 + 1
    at = {"row": segment[50 * row_bytes + 8], "directory": segment[100 * row_bytes], "state": pages.find("X")[0][0][9]}
    data[at[part] : at[part] + 3] = b"\xff" * 3
    (path / "data.mdb").write_bytes(data)
    assert check_repair(path, sound)[1] == lost
    repaired = read_store(path)
    name = "best.damaged" if lost else "best"
    assert list(repaired) == [None, name, "last"]
    assert repaired[name].state == (None if part == "state" else b"model" * 1000)
    replaydb.copy(path, scratch / "backup")
    assert read_store(scratch / "backup") == repaired


def test_a_branch_that_leads_to_a_second_copy_of_the_log_costs_no_priority():
    """LMDB leaves earlier copies of a leaf in free pages, and one wrong bit of a branch can name such a copy."""
    with store_in_memory("new") as (path, data, sound):
        (branch,) = Pages(data).branches
        nodes = [branch * PAGE + offset for offset in struct.unpack_from("<2H", data, branch * PAGE + 16)]
        (first_leaf,) = struct.unpack_from("<I", data, nodes[0])
        copy = len(data) // PAGE
        damaged = bytearray(data + struct.pack("<Q", copy) + data[first_leaf * PAGE + 8 : (first_leaf + 1) * PAGE])
        struct.pack_into("<I", damaged, nodes[1], copy)
        for page in set(range(2, copy)) - set(Pages(data).leaves):  # No third copy may stand in for a lost record.
            if re.search(rb"\x0a\x00L\x00{7}", data[page * PAGE : (page + 1) * PAGE]):
                damaged[page * PAGE : (page + 1) * PAGE] = bytes(PAGE)
        (path / "data.mdb").write_bytes(damaged)
        report, losses = check_repair(path, sound)
        assert report["repaired"] and not losses, (report, losses)
