"""This build and the last release share stores. REPLAYDB_RELEASE is the folder where that release is installed."""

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
    prelude = f"import pickle, sys, replaydb; path = sys.argv[1]; assert replaydb.__file__ != {replaydb.__file__!r}\n"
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


def assert_holds(path, steps, times):
    assert replaydb.verify(path)["problems"] == []
    with replaydb.open(path, mode="r") as store:
        assert all(np.array_equal(store[:][name], np.concatenate([values] * times)) for name, values in steps.items())


def test_its_store_opens_whole_takes_steps_and_goes_back_to_it(path, steps, tmp_path):
    assert_holds(path, steps, 1)
    with replaydb.open(path) as store:
        store.extend(steps)
    replaydb.copy(path, tmp_path / "copy")
    replaydb.merge([path], tmp_path / "merged", capacity=100)
    script = """
assert replaydb.verify(path, full=True)["problems"] == []
with replaydb.open(path) as store:
    store.extend(pickle.load(sys.stdin.buffer))
"""
    for folder in (path, tmp_path / "copy", tmp_path / "merged"):
        assert_holds(folder, steps, 2)
        assert run_release(folder, script, steps) == ""
        assert_holds(folder, steps, 3)


def test_its_running_writer_takes_turns_with_this_one(path, steps):
    script = """
with replaydb.open(path, shared=True) as store:
    kept = dict(store[:10])
    for _ in sys.stdin:
        store.extend(kept); store.flush(); print()
"""
    writer = start_release(path, script)
    with replaydb.open(path, shared=True) as store:
        for _ in range(4):
            writer.stdin.write(b"\n")
            writer.stdin.flush()
            writer.stdout.readline()
            store.extend(steps)
            store.flush()
    assert writer.communicate()[1] == b""
    assert_holds(path, steps, 9)


def test_its_copies_are_updated_only_from_a_later_state(path, steps, tmp_path):
    script = """
for day in ("monday", "friday"):
    with replaydb.open(path) as store:
        store.extend(dict(store[:10]))
    for _ in range(9 if day == "monday" else 1):
        replaydb.copy(path, f"{path}-{day}")
"""
    assert run_release(path, script) == ""
    with pytest.raises(replaydb.ExistsError, match="overwrite"):
        replaydb.copy(f"{path}-monday", f"{path}-friday")
    replaydb.copy(f"{path}-friday", f"{path}-monday")
    replaydb.copy(f"{path}-friday", tmp_path / "scratch")
    with replaydb.open(tmp_path / "scratch") as store:
        store.extend(steps)
    for day in ("monday", "friday"):
        assert replaydb.copy(tmp_path / "scratch", f"{path}-{day}")["bytes_reused"] > 0
        assert_holds(f"{path}-{day}", steps, 4)


def test_it_reads_a_store_with_metadata_but_cannot_lose_that(path, steps):
    with replaydb.open(path) as store:
        store.set_metadata({"fps": 30})
    read = "assert replaydb.verify(path, full=True)['ok'] and len(replaydb.open(path, mode='r')[:].ids) == 10"
    assert run_release(path, read) == ""
    add = "with replaydb.open(path) as store: store.extend(pickle.load(sys.stdin.buffer))"
    for script in (add, "replaydb.compact(path)", "replaydb.copy(path, path + '-copy')"):
        assert "needs the feature 'metadata'" in run_release(path, script, steps)
    with replaydb.open(path) as store:
        assert store.metadata == {"fps": 30}
        store.set_metadata({})
    replaydb.copy(path, f"{path}-backup")
    assert run_release(path, add, steps) == ""
    replaydb.copy(path, f"{path}-backup")
    assert_holds(path, steps, 2)
    assert_holds(f"{path}-backup", steps, 2)


def test_it_refuses_video_by_name_however_the_store_got_it(path, steps, tmp_path):
    video = replaydb.Field((32, 32), "uint8", video=75)
    replaydb.open(tmp_path / "declared", capacity=9, fields={"obs": video}).close()
    replaydb.merge([path], tmp_path / "merged", fields={"hwc": replaydb.Field(video=75)})
    replaydb.copy(tmp_path / "merged", tmp_path / "copy")
    with replaydb.open(path) as store:
        store.add_field("late", video)
    for folder in (path, tmp_path / "declared", tmp_path / "merged", tmp_path / "copy"):
        before = (folder / "data.mdb").read_bytes()
        for script in ("replaydb.open(path)", "replaydb.open(path, mode='r')", "replaydb.verify(path, repair=True)"):
            assert "needs the feature 'video'" in run_release(folder, script)
        assert (folder / "data.mdb").read_bytes() == before


def test_it_refuses_small_twins_by_name_and_its_own_vectors_join_them(path, tmp_path):
    obs = np.random.default_rng(0).random((11, 40), np.float32)
    steps = {"obs": obs[:-1], "next_obs": obs[1:]}
    script = "with replaydb.open(path, capacity=100) as store: store.extend(pickle.load(sys.stdin.buffer))"
    assert run_release(path, script, steps) == ""
    with replaydb.open(path) as old, replaydb.open(tmp_path / "new", capacity=100) as new:
        for store in (old, new):
            store.update(store.extend(steps), obs=steps["obs"])
    replaydb.merge([path, new.path], tmp_path / "old first")
    replaydb.merge([new.path, path], tmp_path / "new first")
    for folder in (tmp_path / "old first", tmp_path / "new first"):
        assert_holds(folder, steps, 3)
    assert run_release(path, script, steps) == ""
    assert_holds(path, steps, 3)
    for folder in (new.path, tmp_path / "new first"):
        assert "needs the feature 'small twins'" in run_release(folder, "replaydb.open(path, mode='r')")


def test_it_refuses_small_twins_that_a_save_brought_as_late_fields(path, tmp_path):
    obs = np.random.default_rng(0).random((11, 40), np.float32)
    fields = dict.fromkeys(["obs", "next_obs"], replaydb.Field((40,), "float32", optional=True))
    with replaydb.open(tmp_path / "saved", capacity=10, fields=fields) as source:
        source.extend(t=range(10), obs=obs[:-1], next_obs=obs[1:])
        source.checkpoint("save")
    with replaydb.open(path, capacity=10) as store:
        store.add(t=0)
        for name, field in fields.items():
            store.add_field(name, field)
    replaydb._core.adopt_checkpoint(bytes(source.path), "save", bytes(path))
    with replaydb.open(path, mode="r", checkpoint="save") as store:
        assert np.array_equal(store[:]["next_obs"], obs[1:])
    assert "needs the feature 'small twins'" in run_release(path, "replaydb.open(path, mode='r')")


def test_it_rewrites_grey_pictures_that_a_jpeg_field_keeps_apart(path):
    grey = stacks(scenes(12, channels=1)[..., 0], 3, 0, np.stack)
    with replaydb.open(path, capacity=99, fields={"obs": replaydb.Field(jpeg=90)}) as store:
        store.extend(obs=grey)
        store.extend(store[:])
        store.update(store[0].ids, obs=grey[5])
        wanted = store[:]["obs"]
    assert run_release(path, "replaydb.compact(path); assert replaydb.verify(path, full=True)['ok']") == ""
    with replaydb.open(path) as store:
        np.testing.assert_array_equal(store[:]["obs"], wanted)
