"""No symbolic link in a store's directory is followed for writing."""

import shutil

import pytest

import replaydb
from support.command import run

NOTES = b"my notes\n" * 100


def add(path):
    with replaydb.open(path) as store:
        store.add(x=2)


def values(path, mode="r"):
    with replaydb.open(path, mode=mode) as store:
        store.sample(1)
        return store[:]["x"].tolist()


@pytest.fixture(autouse=True)
def one_step(path):
    with replaydb.open(path, capacity=10) as store:
        store.add(x=1)


def link(path, name, target):
    (path / name).unlink(missing_ok=True)
    (path / name).symlink_to(target)


@pytest.mark.parametrize("exists", [True, False], ids=["to a file", "dangling"])
@pytest.mark.parametrize("name", ["replaydb.index", "replaydb.reserve", "replaydb.new", "replaydb.json.new"])
def test_a_link_in_place_of_a_file_without_data_is_harmless(path, tmp_path, name, exists):
    notes = tmp_path / "notes.txt"
    if exists:
        notes.write_bytes(NOTES)

    def repair(path):
        (path / "replaydb.json").write_text("damaged")
        assert replaydb.verify(path, repair=True)["repaired"]

    for call in (values, lambda path: run("show", path), add, replaydb.compact, repair):
        link(path, name, notes)
        call(path)
        assert notes.read_bytes() == NOTES if exists else not notes.exists()
    assert values(path) == [1, 2]


def test_a_linked_lock_file_stops_writers_until_it_is_deleted(path, tmp_path):
    link(path, "replaydb.lock", tmp_path / "elsewhere")
    assert values(path) == [1]
    with pytest.raises(replaydb.ReadOnlyError, match=r"replaydb.lock.*delete the link"):
        add(path)
    assert not (tmp_path / "elsewhere").exists()
    (path / "replaydb.lock").unlink()
    add(path)


def test_a_store_of_links_is_read_and_never_changes_the_original(path, tmp_path):
    """`cp -rs` makes such a store, and so does a cache of downloads."""
    linked = shutil.copytree(path, tmp_path / "linked", copy_function=lambda old, new: link(path, new, old))
    before = {file: file.read_bytes() for file in path.iterdir()}
    assert values(linked) == values(linked, "a") == [1]
    with pytest.raises(replaydb.ReadOnlyError, match=r"data.mdb.*replaydb compact"):
        add(linked)
    (linked / "replaydb.lock").unlink()
    with pytest.raises(replaydb.ReadOnlyError, match=r"data.mdb"):
        replaydb.prune(linked, keep_last=0)
    replaydb.compact(linked)
    add(linked)
    assert values(linked) == [1, 2]
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_a_link_to_the_directory_is_the_store(path, tmp_path):
    (tmp_path / "latest").symlink_to(path)
    add(tmp_path / "latest")
    assert values(path) == [1, 2]
