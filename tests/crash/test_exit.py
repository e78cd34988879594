"""A normal exit of the interpreter commits the buffered steps, as close() does."""

import subprocess
import sys
import textwrap

import pytest
from crash import effort
from crash.processes import PATIENCE

import replaydb

OPENING = """
import atexit, itertools, os, sys, threading, time
{before}
import replaydb
store = replaydb.open(sys.argv[1], capacity=10**6, commit_interval=3600)
store.extend(key=list(range(5)))
"""

DAEMONS = """
def repeat(call):
    for key in itertools.count(5):
        call(key)
batches = store.batches(4)
calls = [lambda key: store.add(key=key), lambda _: store.sample(4096), lambda _: store.flush(), lambda _: next(batches)]
for call in [*calls, lambda _: store.wait(10**6), lambda _: replaydb.open(store.path, mode="r").close()]:
    threading.Thread(target=repeat, args=(call,), daemon=True).start()
store.wait(20)
"""


def run(path, ending, before=""):
    program = OPENING.format(before=before) + textwrap.dedent(ending)
    python = [sys.executable, "-W", "ignore:This process (pid="]  # from 3.12 on, it warns of any fork beside a thread
    done = subprocess.run([*python, "-c", program, path], capture_output=True, text=True, timeout=PATIENCE)
    with replaydb.open(path, mode="r") as store:
        keys = store[:]["key"].tolist()
    assert keys == list(range(len(keys)))
    return done.returncode, done.stderr, len(keys)


@pytest.mark.parametrize(
    ("ending", "code", "stored"),
    [
        ("", 0, 5),
        ("del store; os._exit(0)", 0, 5),
        ("store.cycle = store; sys.exit(3)", 3, 5),
        ("threading.Timer(0.05, store.add, [{'key': 5}]).start()", 0, 6),
        ("if os.fork() == 0: sys.exit(0)\nassert os.wait()[1] == 0\nstore.add(key=5)", 0, 6),
    ],
    ids=["end of script", "last reference dropped", "sys.exit", "late thread", "forked child exits first"],
)
def test_exit_commits_quietly(path, ending, code, stored):
    assert run(path, ending) == (code, "", stored)


@pytest.mark.parametrize("error", ["RuntimeError", "KeyboardInterrupt"])
def test_uncaught_exception_commits(path, error):
    code, message, stored = run(path, f"raise {error}")
    assert code != 0 and message.endswith(f"{error}\n") and stored == 5


def test_step_added_by_an_earlier_exit_handler_is_committed(path):
    assert run(path, "", before="atexit.register(lambda: store.add(key=5))") == (0, "", 6)


def test_exit_with_daemon_threads_inside_calls(path):
    for attempt in range(effort.rounds(2, 25)):
        code, message, stored = run(path / str(attempt), DAEMONS)
        assert (code, message) == (0, "") and stored >= 20


FULL_DISK = """
import multiprocessing
from crash import shim
def add_on_a_full_disk():
    store.add(key=5)
    shim.watch(store.path)
    shim.arm(shim.Action.FAIL, shim.Call.WRITE, value=28, lasting=True)
store.close()
store = replaydb.open(store.path, commit_interval=3600)
"""
IN_A_CHILD = """
child = multiprocessing.get_context("fork").Process(target=add_on_a_full_disk)
child.start(); child.join(); sys.exit(10 + child.exitcode)
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("add_on_a_full_disk()", 1),
        ("add_on_a_full_disk(); del store", 1),
        ("add_on_a_full_disk(); sys.exit(3)", 3),
        (IN_A_CHILD, 11),
    ],
    ids=["end of script", "last reference dropped", "a status of its own", "a child of multiprocessing"],
)
def test_steps_lost_at_exit_are_reported_and_fail_the_process(path, ending, code):
    status, message, stored = run(path, FULL_DISK + ending)
    assert (status, stored, message.count("1 unflushed steps")) == (code, 5, 1) and "No space left" in message


def test_steps_that_were_discarded_are_no_failure(path):
    assert run(path, FULL_DISK + "add_on_a_full_disk(); store.close(discard=True)") == (0, "", 5)


def run_and_move(path, move):
    program = OPENING.format(before="import shutil") + move
    return subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(
    ("renamed", "then"),
    [
        ("store.path", ""),
        ("store.path.parent", ""),
        ("store.path", "replaydb.open(store.path, capacity=1)"),
        ("store.path", "shutil.copytree(moved, store.path)"),
        ("store.path", "assert store.checkpoint(state=b'model').state == b'model'"),
    ],
)
def test_steps_follow_a_renamed_folder(path, scratch, renamed, then):
    done = run_and_move(path, f"moved = {str(scratch / 'moved')!r}\nos.rename({renamed}, moved)\n{then}")
    assert (done.returncode, done.stderr) == (0, "")
    with replaydb.open(next((scratch / "moved").rglob("data.mdb")).parent, mode="r") as store:
        assert store[:]["key"].tolist() == list(range(5))


@pytest.mark.parametrize("ending", ["", "del store", "replaydb.open(sys.argv[1], capacity=1)"])
def test_steps_of_a_removed_store_are_reported(path, ending):
    """A move to another file system is a copy and a removal."""
    done = run_and_move(path, f"shutil.rmtree(store.path)\n{ending}")
    assert done.stderr.count("5 unflushed steps") == 1 and str(path) in done.stderr and done.returncode == 0
