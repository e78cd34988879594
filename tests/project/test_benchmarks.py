"""The benchmarks run, at tiny sizes, and their gauges read what they claim to. No time is judged here."""

import json
import subprocess
import sys

import numpy as np
import pytest

from support.paths import ROOT

BENCH = ROOT / "tools" / "bench"


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=BENCH, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    record = "import pathlib, sys, recordings; recordings.ensure('pong', pathlib.Path(sys.argv[1]), 200)"
    python("-c", record, folder / "recordings")
    return folder


def test_a_recorded_stack_slides_by_one_frame(output):
    with np.load(output / "recordings" / "pong.npz") as recording:
        obs, next_obs = recording["obs"], recording["next_obs"]
        assert recording["frames"].shape == (201, 1, 84, 84)
    assert (obs[1:] == next_obs[:-1]).all()
    assert (obs[:, 1:] == next_obs[:, :-1]).all()


def test_partial_runs_merge_into_ratios_against_the_peer(output):
    command = ("run.py", "--output", output, "--scale", 0.002, "--rows", "pong-add,pong-sample32,pong-resume")
    python(*command, "--only", "sb3")
    text = python(*command, "--only", "numpy")

    results = json.loads((output / "peers-x0.002.json").read_text())
    added = results["rows"]["pong-add"]
    assert set(added) == set(results["rows"]["pong-resume"]) == {"replaydb", "sb3", "numpy"}
    assert added["sb3"]["memory"] > 400 * 56_448
    assert added["sb3"]["disk"] == 0 < added["replaydb"]["disk"]
    ratio = next(entry for entry in results["ratios"] if entry["row"] == "pong-add")
    assert ratio["rival"] == "sb3"
    assert ratio["ratio"] == added["sb3"]["median"] / added["sb3"]["replaydb"]
    assert added["numpy"]["replaydb"] == added["replaydb"]["median"]
    # Each peer keeps the time of its own run. In one row, two times of a few microseconds may be equal by chance.
    assert any(row["sb3"]["replaydb"] != row["numpy"]["replaydb"] for row in results["rows"].values())
    assert "(without cpprb" in text
    assert (output / "peers-x0.002.png").read_bytes().startswith(b"\x89PNG")
    assert not list((output / "scratch").iterdir())


def test_the_baseline_is_the_build_in_its_folder(output, tmp_path):
    (tmp_path / "replaydb").mkdir()
    (tmp_path / "replaydb" / "__init__.py").write_text("raise RuntimeError('the other build')")
    command = ("run.py", "--output", output, "--scale", 0.001, "--rows", "pong-add", "--only", "baseline")
    text = python(*command, "--baseline", tmp_path, status=1)
    assert "not measured: buffer, pong, baseline" in text and "the other build" in text
    assert "not measured: buffer, pong, replaydb" not in text


def test_a_hosted_process_is_stopped_between_calls_and_gone_afterwards(tmp_path):
    script = tmp_path / "host.py"
    script.write_text(
        f"""
import os, pathlib, sys, time
sys.path.insert(0, {str(BENCH)!r})
import measure, processes

class Guest:
    def __init__(self, setup): pass
    def pid(self): return os.getpid()

if __name__ == "__main__":
    folder = pathlib.Path(sys.argv[1])
    with processes.hosted(Guest, measure.Setup(folder, folder)) as guest:
        status = pathlib.Path(f"/proc/{{guest('pid')}}/status")
        deadline = time.monotonic() + 30
        while "(stopped)" not in status.read_text() and time.monotonic() < deadline:
            time.sleep(0.01)
        print("(stopped)" in status.read_text(), guest("pid") != os.getpid())
    print(status.exists())
"""
    )
    assert python(script, tmp_path).split() == ["True", "True", "False"]


def test_a_promise_is_judged_by_its_bound(output):
    text = python("run.py", "promises", "--output", output, "--scale", 0.002, "--rows", "memory-images")
    figures = json.loads((output / "promises-x0.002.json").read_text())["rows"]["memory-images"]
    assert figures[3]["disk"] > 40e6
    assert figures[3]["value"] > 256 * 56_448  # the batch, at least
    assert [entry["met"] for entry in figures] == [entry["value"] <= entry["bound"] for entry in figures]
    assert text.count("| pass") + text.count("| MISS") == len(figures) == 5


def test_a_cameras_row_gives_each_keeper_a_size_and_a_time(output):
    text = python("run.py", "cameras", "--output", output, "--scale", 0.02, "--rows", "pong")
    keepers = json.loads((output / "cameras-x0.02.json").read_text())["rows"]["pong"]
    assert set(keepers) == {"replaydb", "numpy"}
    assert keepers["replaydb"]["frame_bytes"] * 20 < keepers["numpy"]["frame_bytes"] == 56_448
    assert all(figures["sample"] > 0 and figures["psnr"] is None for figures in keepers.values())
    assert text.count("| pong") == 2


def test_the_sweep_lists_its_rows_by_their_gap(output):
    groups = "adding-updates,adding-saves,drawing-states,drawing-rare,drawing-kinds,reading-positions,reading-episodes"
    text = python("run.py", "sweep", "--output", output, "--scale", 0.002, "--rows", groups)
    rows = json.loads((output / "sweep-x0.002.json").read_text())["rows"]
    entries = sorted((entry for group in groups.split(",") for entry in rows[group]), key=lambda entry: entry["speed"])
    titles = [line.split("|")[1].strip() for line in text.splitlines() if line.startswith("|")][2:]
    assert len(titles) > 50 and titles == [entry["title"] for entry in entries]


def test_an_unknown_row_is_refused_with_the_choices(output):
    assert "atari-sample256" in python("run.py", "--output", output, "--rows", "tetris", status=2)


def test_the_memory_gauge_sees_a_peak_that_has_passed_but_not_an_earlier_one():
    script = "import measure; b'x' * (200 << 20); gauge = measure.Memory(); b'x' * (50 << 20); print(gauge.growth())"
    assert 45 << 20 < int(python("-c", script)) < 60 << 20
