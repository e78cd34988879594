"""How replaydb.ray finds the shards on the nodes' disks. It needs no cluster."""

import pytest

import replaydb
from replaydb.ray import _directory, _placement


def node(root, name, *manifests):
    (root / name).mkdir(exist_ok=True)
    for index, store_id in manifests:
        _directory.write_manifest(root / name, index, _directory.Manifest(store_id, 2, True))
    return _placement.Node(name, name, _directory.inspect(str(root / name)))


def test_a_shared_disk_is_one_copy_and_two_disks_are_two(tmp_path):
    first = node(tmp_path, "a", (0, "x"))
    assert len(_placement.holders([first, node(tmp_path, "a"), node(tmp_path, "b")], 0, "x")) == 2
    with pytest.raises(replaydb.FormatError, match="copies of shard 0"):
        _placement.holders([first, node(tmp_path, "b", (0, "x"))], 0, "x")
    with pytest.raises(replaydb.FormatError, match="different stores"):
        _placement.manifest_of([first, node(tmp_path, "c", (1, "y"))], "path")


def test_a_path_that_holds_something_else_is_refused(tmp_path):
    replaydb.open(tmp_path / "local", capacity=1).close()
    for path in (tmp_path / "local", tmp_path / "local" / "replaydb.json"):
        with pytest.raises(replaydb.FormatError, match="something other"):
            _directory.inspect(str(path))
    with pytest.raises(ValueError, match="NO_SUCH_DISK is not set"):
        _directory.inspect("$NO_SUCH_DISK/run")
    (tmp_path / "shard-0.json").write_text("{")
    with pytest.raises(replaydb.CorruptError, match=r"shard-0\.json"):
        _directory.inspect(str(tmp_path))


def test_a_label_is_not_written_through_a_link(tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "shard-0.json.new").symlink_to(tmp_path / "notes")
    label = _directory.Manifest("a", 1, complete=True)
    _directory.write_manifest(tmp_path, 0, label)
    assert (tmp_path / "notes").read_text() == "mine" and _directory.inspect(str(tmp_path)).manifests == {0: label}
