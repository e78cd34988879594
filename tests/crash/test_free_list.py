"""Damage to LMDB's free list and meta page while a writer runs is found before the next commit."""

import itertools
import os

import numpy as np
import pytest
from crash import effort, lmdb_pages

import replaydb

VALUES = np.random.default_rng(0).random((600, 64))
LAST_PAGE_AT = 136


def page_numbers(data):
    """Where the page numbers of the free list lie, for each record from the oldest on."""
    pages = lmdb_pages.Pages(data)
    for start in (number * lmdb_pages.PAGE for number in pages.free_pages):
        for slot in range(start + 16, start + pages.number("H", start + 12), 2):
            node = start + pages.number("H", slot)
            if pages.number("H", start + 10) != 1:
                at = pages.number("Q", node + 16) * lmdb_pages.PAGE + 16 if pages.number("H", node + 4) else node + 16
                yield range(at + 8, at + 8 + 8 * pages.number("Q", at), 8)


def flip(path, choose, bit):
    with open(path / "data.mdb", "r+b") as file:
        data = file.read()
        at = choose(data)
        os.pwrite(file.fileno(), bytes([data[at] ^ 1 << bit]), at)


def check_repair(path, steps):
    replaydb.verify(path, repair=True)
    with replaydb.open(path, mode="r") as store:
        assert np.array_equal(store[:]["x"], VALUES[:steps])


def write_until_damage_is_found(path, writers, choose, bit):
    stores = [replaydb.open(path, capacity=1000, shared=True) for _ in range(writers)]
    for start, store in zip(range(0, 400, 50), itertools.cycle(stores), strict=False):
        store.extend(x=VALUES[start : start + 50])
        store.flush()
    flip(path, choose, bit)
    damaged = (path / "data.mdb").read_bytes()
    with pytest.raises(replaydb.CorruptError, match="verify --repair"):
        stores[0].extend(x=VALUES[400:])
        stores[0].flush()
    assert (path / "data.mdb").read_bytes() == damaged
    for store in stores:
        store.close(discard=True)
    check_repair(path, 400)


@pytest.mark.parametrize("writers", [1, 2])
def test_a_flipped_page_number_is_found_before_the_next_commit(path, writers):
    for which, bit in itertools.product(effort.rounds([0, 3, -1], range(-4, 4)), effort.rounds([0, 2, 4], range(8))):
        choose = lambda data, which=which: [*itertools.chain(*page_numbers(data))][which]  # noqa: E731
        write_until_damage_is_found(path / f"{which} {bit}", writers, choose, bit)
        effort.counts["flipped bits of the free list under a writer"] += 1


def test_a_flipped_end_of_the_file_is_found_before_the_next_commit(path):
    for bit in range(4):
        write_until_damage_is_found(path / str(bit), 1, lambda data: lmdb_pages.Pages(data).meta + LAST_PAGE_AT, bit)


def make_long_free_list(path, records):
    """Each commit frees a checkpoint's 64 pages, and takes fewer than that from the head of the list."""
    with replaydb.open(path, capacity=1000) as store:
        store.extend(x=VALUES[:1])
        for name in range(records):
            store.checkpoint(str(name), state=bytes(64 * 4096))
        for name in range(records):
            store.drop_checkpoint(str(name))


def test_a_long_list_is_not_read_whole_and_its_damage_is_found_in_time(path):
    make_long_free_list(path, 40)
    stores = [replaydb.open(path, shared=True) for _ in range(2)]
    for store in stores:
        store.checkpoint("a")
    flip(path, lambda data: [*page_numbers(data)][-10][3], 7)
    commits = 0
    with pytest.raises(replaydb.CorruptError):
        for commits, store in enumerate(itertools.islice(itertools.cycle(stores), 100)):
            store.checkpoint(f"b{commits}", state=bytes(32 * 4096))
    assert commits > 10, "the writers audited the file, or read the whole list"
    for store in stores:
        store.close()
    check_repair(path, 1)
