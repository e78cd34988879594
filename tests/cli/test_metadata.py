"""A store's metadata in `info` and `merge`."""

import shutil

import replaydb
from support.command import result, run, strict_json


def describe(path, metadata):
    with replaydb.open(path) as store:
        store.set_metadata(metadata)


def shown(path):
    return [line.split(None, 1)[1] for line in run("info", path).stdout.splitlines() if line.startswith("metadata")]


def test_info_shows_it_only_if_there_is_some(path):
    assert shown(path) == [] and result("info", path)["metadata"] == {}
    describe(path, {"robot": "é", "fps": 30})
    assert shown(path) == ['{"robot":"é","fps":30}']


def test_info_is_short_and_safe_for_a_terminal_and_whole_with_json(path):
    metadata = {"z": "\x1b[2J\x7f\x9b\u202e🤖", "seed": 2**100 + 1, "dt": 1.0, "long": "日" * 100_000}
    describe(path, metadata)
    (line,) = shown(path)
    assert line.isprintable() and len(line) < 400 and line.endswith("日... (whole with --json)")
    assert run("info", path, "--json").stdout.isascii()
    assert repr(result("info", path, "--stats")["metadata"]) == repr(metadata)


def test_info_prints_the_rest_and_then_reports_damaged_metadata(path):
    describe(path, {"robot": "so-100"})
    sound = result("info", path, "--stats")
    data = path / "data.mdb"
    data.write_bytes(data.read_bytes().replace(b"so-100", b"??????"))
    done = run("info", path, code=5)
    assert ["metadata", "damaged"] in map(str.split, done.stdout.splitlines())
    assert all(field["name"] in done.stdout for field in sound["fields"])
    assert "metadata is damaged" in done.stderr and "verify --repair" in done.stderr
    assert strict_json(run("info", path, "--stats", "--json", code=5).stdout) == sound | {"metadata": None}
    describe(path, {"fps": 30})
    assert shown(path) == ['{"fps":30}']


def test_copy_says_that_it_would_replace_metadata(path, tmp_path):
    run("copy", path, tmp_path / "old")
    describe(path, {"fps": 30})
    run("copy", path, tmp_path / "new")
    assert "and replace its metadata" in run("copy", tmp_path / "old", tmp_path / "new", code=6).stderr
    assert shown(tmp_path / "new") == ['{"fps":30}']


def test_merge_names_what_it_left_out(path, tmp_path):
    other = shutil.copytree(path, tmp_path / "other")
    describe(path, {"fps": 30, "camera": {"id": 1}, "\x1b": 0})
    describe(other, {"fps": 30, "camera": {"id": 2}})
    assert "do not agree on: \\x1b, camera.id\n" in run("merge", path, other, "-o", tmp_path / "a").stdout
    assert result("merge", path, other, "-o", tmp_path / "b")["metadata_left_out"] == ["\x1b", "camera.id"]
    assert result("info", tmp_path / "b")["metadata"] == {"fps": 30, "camera": {}}
    assert "metadata" not in run("merge", path, path, "-o", tmp_path / "c").stdout.replace(str(tmp_path), "")
