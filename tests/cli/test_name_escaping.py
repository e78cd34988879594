"""Odd names of fields and paths are escaped in JSON, on a terminal, in HTML and in file names."""

import html.parser
import unicodedata

import numpy as np
import pytest

import replaydb
from support.command import result, run

MARKUP = "<script>alert(1)</script>\"'&amp;"
CONTROLS = "\x1b[2J\x1b]0;title\x07\r\n\x7f\x9b\u202e"
FIELDS = [MARKUP, CONTROLS, "../../up", "/root", "..", "-rf", "a/b", "a%2Fb", "Obs", "obs", "{}%s", "速度", "steps"]
FIELDS += ["x" * 900 + "1", "x" * 900 + "2"]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / f"<b>{CONTROLS}"
    with replaydb.open(path, capacity=10) as store:
        store.add({name: np.full((8, 8), i, np.uint8) for i, name in enumerate(FIELDS)}, reward=1.0, done=True)
        store.checkpoint(MARKUP)
        store.checkpoint(CONTROLS)
    return path


def assert_inert(text):
    assert not [letter for letter in text if letter != "\n" and unicodedata.category(letter) in ("Cc", "Cf")]


def test_in_json(path):
    with replaydb.open(path, mode="r") as store:
        names = list(store.fields)
    info = result("info", path)
    assert [field["name"] for field in info["fields"]] == names
    assert [checkpoint["name"] for checkpoint in info["checkpoints"]] == [MARKUP, CONTROLS]
    assert set(result("show", path)["values"]) == set(names)
    assert_inert(run("info", path, "--json").stdout)


def test_on_the_terminal(path, tmp_path):
    for done in [
        run("info", path),
        run("show", path),
        run("show", path, "--png", tmp_path / CONTROLS, "--field", CONTROLS),
        run("show", path, "--field", CONTROLS + "?", code=2),
        run("episodes", path, "--checkpoint", CONTROLS + "?", code=3),
        run("watch", path, "--count", "1", "--interval", "10ms"),
        run("checkpoint", "list", path),
        run("checkpoint", "drop", path, CONTROLS, code=6),
        run("checkpoint", "restore", path, CONTROLS, "--yes"),
        run(CONTROLS, code=2),
    ]:
        assert_inert(done.stdout + done.stderr)
        assert r"\x1b[2J\x1b]0;title\x07\x0d\x0a\x7f\u009b\u202e" in done.stdout + done.stderr
    assert "速度" in run("info", path).stdout


def test_a_path_that_is_not_utf8(path):
    path = path.rename(path.with_name("caf\udce9"))
    assert r"caf\xe9" in run("info", path).stdout
    assert result("info", path)["path"].endswith("caf\ufffd")


def test_in_html(path, tmp_path):
    tags, texts = set(), []

    class Parser(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

        def handle_data(self, data):
            texts.append(data)

    run("report", path, "-o", tmp_path / "page.html", "--field", MARKUP)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    Parser().feed(page)
    assert not tags & {"script", "b"}
    assert texts.count(MARKUP) == 2
    assert_inert(page)


def test_in_file_names(path, tmp_path):
    folder = tmp_path / "a/b/npy"
    files = [field["file"] for field in result("export", path, "-o", folder)["fields"]]
    assert len({file.lower() for file in files}) == len(FIELDS) + 2
    assert not [file for file in files if file[0] in ".-" or set(file) & set("/\\<>&\"' ")]
    assert_inert("".join(files))
    assert {file.parent for file in tmp_path.rglob("*.npy")} == {folder, folder / "steps"}
    arrays = [np.load(folder / file) for file in files]
    assert sorted(array.max() for array in arrays if array.ndim == 3) == list(range(len(FIELDS)))
    assert "速度.npy" in files
