"""A path that is no store gets advice that fits the call."""

import pytest

import replaydb
from support.command import run


@pytest.mark.parametrize("command", ["info", "verify", "compact", "episodes", "copy", "export"])
def test_a_command_names_the_store_nearby(path, command):
    rest = {"copy": [path.with_name("out")], "export": ["-o", path.with_name("out")]}.get(command, [])
    for wrong in (path.parent, path / "data.mdb"):
        assert run(command, wrong, *rest, code=1).stderr.endswith(f"did you mean '{path}'?\n")


def test_a_command_never_advises_to_create_a_store(tmp_path):
    (tmp_path / "notes.txt").touch()
    for wrong, code in ((tmp_path, 1), (tmp_path / "missing", 3)):
        assert run("info", wrong, code=code).stderr.endswith("give the directory that holds replaydb.json\n")


def test_open_advises_to_create_a_store_unless_it_only_reads(tmp_path):
    with pytest.raises(replaydb.NotFoundError, match=r"holds replaydb.json"):
        replaydb.open(tmp_path, mode="r")
    with pytest.raises(replaydb.NotFoundError, match='capacity="unlimited"'):
        replaydb.open(tmp_path)
    replaydb.open(tmp_path, capacity="unlimited").close()
