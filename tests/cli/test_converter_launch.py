"""`replaydb import` and `replaydb video` run the converter of the same installation."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from support.command import executable, result, run

NO_PATH = {**os.environ, "PATH": "/nowhere"}
STAND_IN = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], os.getpid()]), flush=True)
sys.exit(int(sys.stdin.readline()))
"""


@pytest.fixture
def alone(tmp_path):
    """A copy of the command, with no converter beside it."""
    (tmp_path / "bin").mkdir()
    return shutil.copy(executable(), tmp_path / "bin")


def write_stand_in(folder):
    folder.mkdir(exist_ok=True)
    (folder / "replaydb-convert").write_text(STAND_IN)
    (folder / "replaydb-convert").chmod(0o755)


def start(words, **options):
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("command", ["import", "video"])
def test_the_help_names_it_and_leads_to_its_help(command):
    assert f"replaydb {command} " in run("--help").stdout
    assert run(command, "--help", env=NO_PATH).stdout.startswith(f"usage: replaydb-convert {command} ")


def test_an_import_needs_no_path(tmp_path):
    done = np.arange(6) % 3 == 2
    np.savez(
        tmp_path / "steps.npz",
        obs=np.arange(6),
        next_obs=np.arange(1, 7),
        action=np.zeros(6),
        reward=np.ones(6),
        terminated=done,
    )
    assert (
        json.loads(run("--json", "import", tmp_path / "steps.npz", tmp_path / "store", env=NO_PATH).stdout)["steps"]
        == 6
    )
    assert result("info", tmp_path / "store")["episodes"] == 2


@pytest.mark.parametrize("found_by", ["the program", "a link to it", "its launcher", "the path"])
def test_arguments_and_the_exit_code_pass_untouched(alone, tmp_path, found_by):
    write_stand_in(tmp_path / ("other" if found_by in ("its launcher", "the path") else "bin"))
    (tmp_path / "link").symlink_to(alone)
    (tmp_path / "other").mkdir(exist_ok=True)
    (tmp_path / "other/replaydb").touch()
    name = {"a link to it": tmp_path / "link", "its launcher": tmp_path / "other/replaydb"}.get(found_by, "replaydb")
    # Another installation's converter on the PATH must not win.
    search = tmp_path / "other" if found_by == "the path" else os.path.dirname(executable())
    words = ["video", "--memory", "10", "GiB", "", "a b", "--", "--version", "\udcff"]
    with start([name, *words], executable=alone, env={**os.environ, "PATH": str(search)}) as process:
        assert json.loads(process.communicate("42\n", timeout=60)[0]) == [words, process.pid]
    assert process.returncode == 42


def test_a_signal_reaches_it(alone, tmp_path):
    write_stand_in(tmp_path / "bin")
    with start([alone, "import"]) as process:
        assert json.loads(process.stdout.readline()) == [["import"], process.pid]
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM


def test_without_it_the_error_says_what_to_install(alone):
    done = subprocess.run([alone, "import", "--help"], env=NO_PATH, capture_output=True, text=True)
    assert done.returncode == 1 and "needs replaydb-convert" in done.stderr and "pip install" in done.stderr
