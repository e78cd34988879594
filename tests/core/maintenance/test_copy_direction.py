"""`copy` updates a destination only from a later state of its source."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import replaydb
from support.command import Terminal, run
from support.paths import FIXTURES


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(path, start, stop, checkpoint=None):
    with replaydb.open(path, capacity=10_000) as store:
        store.extend(t=np.arange(start, stop))
        if checkpoint:
            store.checkpoint(checkpoint)


def held(path):
    assert replaydb.verify(path)["problems"] == []
    with replaydb.open(path, mode="r") as store:
        return len(store), [checkpoint.name for checkpoint in store.checkpoints()]


def assert_needs_overwrite(source, destination, **options):
    before = Path(destination, "data.mdb").read_bytes()
    with pytest.raises(replaydb.ExistsError, match="overwrite=True"):
        replaydb.copy(source, destination, **options)
    assert Path(destination, "data.mdb").read_bytes() == before
    replaydb.copy(source, destination, overwrite=True, **options)


@pytest.fixture
def week(in_tmp_path):
    record("run", 0, 100, "phase-1")
    replaydb.copy("run", "monday")
    record("run", 100, 5000, "phase-2")
    replaydb.copy("run", "friday")


def test_swapped_arguments_are_refused_however_often_the_older_was_copied(week):
    replaydb.copy("monday", "spare")
    for _ in range(20):
        replaydb.copy("spare", "monday")
    assert_needs_overwrite("monday", "friday")
    assert held("friday") == (100, ["phase-1"])
    replaydb.copy("run", "friday")
    replaydb.copy("friday", "monday")
    assert held("monday") == (5000, ["phase-1", "phase-2"])


def test_an_earlier_checkpoint_is_refused_and_a_later_one_is_not(week):
    assert_needs_overwrite("run", "friday", checkpoint="phase-1")
    assert held("friday") == (100, ["phase-1"])
    for source in ("run", "run"):
        replaydb.copy(source, "friday", checkpoint="phase-2")
    assert held("friday") == (5000, ["phase-2"])


@pytest.mark.slow
def test_jobs_resume_from_a_copy_and_save_to_it(week):
    for job in range(70):
        replaydb.copy("monday", "scratch", checkpoint="phase-1" if job % 2 else None)
        record("scratch", 100 + job, 101 + job, "phase-1")
        assert replaydb.copy("scratch", "monday")["bytes_reused"] > 0
        shutil.rmtree("scratch")
    assert held("monday") == (170, ["phase-1"])


def test_a_run_that_branched_off_earlier_is_refused_though_it_is_longer(week):
    replaydb.copy("monday", "branch")
    with replaydb.open("branch") as store:
        for t in range(30):
            store.add(t=-t)
            store.flush()
        store.clear(checkpoints=True)
        store.extend(t=np.zeros(6000, int))
    assert_needs_overwrite("branch", "friday")
    assert held("friday") == (6000, [])


def test_a_copy_that_was_written_to_needs_overwrite_and_another_store_is_never_replaced(week):
    record("monday", 0, 1)
    assert_needs_overwrite("run", "monday")
    assert held("monday") == (5000, ["phase-1", "phase-2"])
    record("other", 0, 1)
    with pytest.raises(replaydb.ExistsError, match="another store"):
        replaydb.copy("run", "other", overwrite=True)


def test_the_command_asks(week):
    assert "100 steps in place of its 5,000 steps" in run("copy", "monday", "friday", code=6).stderr
    for answer, code, steps in (("n", 6, 5000), ("y", 0, 100)):
        with Terminal("copy", "monday", "friday") as terminal:
            terminal.expect("[y/N]")
            terminal.type(answer + "\n")
            assert (terminal.finish(), held("friday")[0]) == (code, steps)
    run("copy", "run", "friday")
    run("copy", "run", "friday", "--checkpoint", "phase-1", "--yes")
    assert held("friday") == (100, ["phase-1"])


def test_a_stored_ancestry_still_orders_copies():
    """The fixture's two stores are copies of two branches of one run, which `write_branches` made."""
    shutil.copytree(FIXTURES / "format-2-branches", "stored")
    replaydb.copy("stored/left", "resumed")
    record("resumed", 0, 5)
    replaydb.copy("resumed", "stored/left")
    assert held("stored/left") == (25, [])
    assert_needs_overwrite("resumed", "stored/right")


def write_branches(folder):
    record(folder / "run", 0, 10)
    for name in ("left", "right"):
        replaydb.copy(folder / "run", folder / "scratch")
        record(folder / "scratch", 10, 20)
        replaydb.copy(folder / "scratch", folder / name)
        shutil.rmtree(folder / "scratch")
    shutil.rmtree(folder / "run")
