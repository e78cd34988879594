"""Beside the last release, which REPLAYDB_RELEASE names the folder of."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import replaydb
from support.scenes import channels_first, scenes, stacks

pytestmark = pytest.mark.skipif("REPLAYDB_RELEASE" not in os.environ, reason="run by tools/dev release")


def start_release(path, script):
    environment = {**os.environ, "PYTHONPATH": os.environ["REPLAYDB_RELEASE"]}
    prelude = "import pickle, sys, replaydb; path = sys.argv[1]; assert not hasattr(replaydb.Field, 'jpeg')\n"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-u", "-c", prelude + script, path], env=environment, **pipes)


def run_release(path, script, given=None):
    return start_release(path, script).communicate(pickle.dumps(given))[1].decode()


def make_steps():
    frames = scenes(14, 300, 460)
    stacked = stacks(frames, 3, -1)
    steps = {"hwc": frames, "chw": channels_first(frames), "floats": frames[:, :120] / np.float32(255)}
    steps |= {"obs": stacked, "next_obs": stacked[1:], "sound": frames.reshape(14, -1), "flat": frames // 128}
    return {name: values[:10] for name, values in steps.items()}


@pytest.fixture
def steps(path):
    script = """
with replaydb.open(path, capacity=100, fields={"sound": replaydb.Field((None,))}) as store:
    store.extend(pickle.load(sys.stdin.buffer))
    store.checkpoint("old")
"""
    steps = make_steps()
    assert run_release(path, script, steps) == ""
    return steps


def test_its_store_opens_whole_takes_steps_and_is_then_refused_by_name(path, steps, tmp_path):
    with replaydb.open(path, mode="r") as store:
        assert all(np.array_equal(store[:][name], values) for name, values in steps.items())
    replaydb.copy(path, tmp_path / "copy")
    assert run_release(path, "replaydb.open(path).sample(4)") == ""
    with replaydb.open(path) as store:
        store.extend(steps)
    replaydb.merge([path], tmp_path / "merged")
    for folder in (path, tmp_path / "merged"):
        with replaydb.open(folder, mode="r") as store:
            assert all(np.array_equal(store[:][name], np.concatenate([values] * 2)) for name, values in steps.items())
        assert replaydb.verify(folder, full=True)["problems"] == []
    for folder in (path, tmp_path / "copy"):
        for call in ("open(path)", "open(path, mode='r')", "verify(path, repair=True)", "compact(path)"):
            assert "has format version 2, and this replaydb reads up to 1" in run_release(folder, f"replaydb.{call}")


def test_its_running_writer_holds_the_upgrade_off(path, steps):
    script = "s = replaydb.open(path, shared=True); s.extend(dict(s[:1])); s.flush(); print(); input(); s.close()"
    writer = start_release(path, script)
    writer.stdout.readline()
    with replaydb.open(path, shared=True) as store:
        with pytest.raises(replaydb.BusyError, match=f"process {writer.pid} with an older replaydb"):
            store.extend(steps)
        assert writer.communicate(b"\n")[1] == b""
        store.extend(steps)
        assert len(store) == 21


@pytest.mark.parametrize("call", ["s.sample(50)", "s.extend(kept); s.flush()"])
def test_its_open_handle_stops_after_an_upgrade_and_harms_nothing(path, steps, call):
    handle = start_release(path, f"s = replaydb.open(path); kept = dict(s[:1]); print(); input(); {call}")
    handle.stdout.readline()
    with replaydb.open(path) as store:
        store.extend(steps)
    assert b"CorruptError" in handle.communicate(b"\n")[1]
    assert handle.returncode == 1
    assert replaydb.verify(path, full=True)["problems"] == []
