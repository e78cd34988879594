"""replaydb-convert as a command: arguments, messages, exit codes, interruption and memory."""

import os
import pickle
import pty
import signal
import subprocess
import sys
import time
import types

import h5py
import numpy as np
import pytest

import replaydb
from support.converting import contents, fail, peak_growth, run, succeed

COMMAND = [sys.executable, "-m", "replaydb.convert"]


def arrays(rows=2000):
    obs = np.arange(rows + 1, dtype=np.float32)
    return {"obs": obs, "action": np.arange(rows), "reward": obs[1:]}


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "data.npz", **arrays())
    return tmp_path / "data.npz"


@pytest.mark.parametrize("command", [[], ["import"], ["export"], ["video"]])
def test_help_has_an_example(command):
    code, out, _ = run(*command, "--help")
    assert code == 0 and f"\n  replaydb-convert {''.join(command)}" in out


def test_json_keys(source, tmp_path):
    assert list(succeed("import", source, tmp_path / "new" / "store")) == [
        "format", "store", "steps", "episodes", "capacity", "disk_bytes", "fields", "rows_left_out", "notes",
        "layout", "complete_episodes", "shortest_episode", "longest_episode",
    ]  # fmt: skip


@pytest.mark.parametrize("count", ["1e6", "1M", "1_000_000", "1,000,000"])
def test_counts_as_people_type_them(source, tmp_path, count):
    assert succeed("import", source, tmp_path / "s", "--capacity", count, "--memory", "0.1 GiB")["capacity"] == 10**6


def test_a_small_capacity_keeps_the_last_steps_and_says_so(source, tmp_path):
    assert succeed("import", source, tmp_path / "s", "--capacity", 3)["notes"] == [
        "--capacity kept the last 3 of 2,000 steps"
    ]
    assert contents(tmp_path / "s")[0]["action"].tolist() == [1997, 1998, 1999]


@pytest.mark.parametrize(
    "option", [["--capacity", "lots"], ["--capacity", "0"], ["--rename", "obs"], ["--memory", "1 parsec"]]
)
def test_bad_options(source, tmp_path, option):
    code, message = fail("import", source, tmp_path / "store", *option)
    assert code == 2 and option[0] in message and option[1] in message


def test_options_may_stand_between_the_sources_and_the_store(tmp_path):
    for name in "abc":
        np.savez(tmp_path / f"{name}.npz", **arrays(3))
    first, *others = sorted(tmp_path.iterdir())
    result = succeed("import", first, "--capacity", 99, *others, "--drop", "reward", tmp_path / "store")
    assert (result["steps"], result["capacity"], "reward" in result["fields"]) == (9, 99, False)


@pytest.mark.parametrize(
    ("file", "kind"),
    [("1.0.0/a-train.tfrecord-00000-of-00001", "RLDS"), ("run.mcap", "MCAP"), ("steps.csv", "CSV"), ("a.npy", "NumPy")],
)
def test_formats_that_are_not_imported_are_named(tmp_path, file, kind):
    (path := tmp_path / "data" / file).parent.mkdir(parents=True)
    path.write_bytes(b"\x80 obs,action")
    for source in (path, tmp_path / "data"):
        code, message = fail("import", source, tmp_path / "store")
        assert code == 1 and kind in message and "is not imported" in message


def test_what_else_a_folder_holds_is_named(source, tmp_path):
    (tmp_path / "success.json").write_text("[]")
    assert "'success.json'" in succeed("import", tmp_path, tmp_path / "store")["notes"][0]


def test_missing_sources(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert fail("import", tmp_path / "gone.npz", tmp_path / "store")[0] == 3
    assert "minari download" in fail("import", "D4RL/door/human-v2", tmp_path / "store")[1]
    assert "no .npz or HDF5 files" in fail("import", tmp_path, tmp_path / "store")[1]
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(source, tmp_path):
    (tmp_path / "store").mkdir()
    succeed("import", source, tmp_path / "store")
    before = source.read_bytes()
    for taken in (tmp_path / "store", source):
        assert "left untouched" in fail("import", source, taken)[1]
    assert "is a store already" in fail("import", tmp_path / "store", tmp_path / "other")[1]
    assert source.read_bytes() == before and contents(tmp_path / "store")[1] == [2000]


@pytest.mark.parametrize(
    ("head", "cause"),
    [(b"", "no known format"), (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"), (b"\x1f\x8b", "gzip")],
)
def test_other_files_are_named_for_what_they_are(tmp_path, head, cause):
    (tmp_path / "data").write_bytes(head)
    assert cause in fail("import", tmp_path / "data", tmp_path / "store")[1]


@pytest.mark.parametrize("damage", ["cut", "flipped", "cut-hdf5"])
def test_damaged_files_leave_no_store(source, tmp_path, damage):
    if damage == "cut-hdf5":
        with h5py.File(source, "w") as file:
            file.update(arrays())
    data = bytearray(source.read_bytes())
    data[len(data) // 2] ^= 1
    source.write_bytes(data if damage == "flipped" else data[: len(data) // 2])
    code, message = fail("import", source, tmp_path / "store")
    assert code == 5 and "data.npz" in message and "damaged" in message
    assert list(tmp_path.iterdir()) == [source]


def test_a_file_without_steps(tmp_path):
    np.savez(tmp_path / "data.npz", **arrays(0))
    assert "no steps" in fail("import", tmp_path / "data.npz", tmp_path / "store")[1]


def test_names_stay_text(tmp_path):
    name = "a.b\x1b[2J\n"
    np.savez(tmp_path / "data.npz", **arrays(3), **{name: np.ones(3)})
    code, out, _ = run("import", tmp_path / "data.npz", tmp_path / "store")
    assert code == 0 and "\x1b" not in out and r"b\x1b[2J\n" in out
    assert name in contents(tmp_path / "store")[0]


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    h5py.File(tmp_path / "data.h5", "w").close()
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "needs h5py" in fail("import", tmp_path / "data.h5", tmp_path / "store")[1]


def test_progress_goes_to_a_terminal_only(source, tmp_path):
    screen, terminal = pty.openpty()
    out = subprocess.check_output([*COMMAND, "import", source, tmp_path / "store"], stderr=terminal, text=True)
    assert b"100%" in os.read(screen, 4096)
    assert out.startswith("imported 2,000 steps in 1 episode to")
    os.close(screen), os.close(terminal)


def test_termination_leaves_nothing(tmp_path):
    with h5py.File(tmp_path / "long.h5", "w") as file:  # unwritten chunks read as zeros
        for name in ("obs", "next_obs", "action"):
            file.create_dataset(name, (10**9,), "f4", chunks=True)
    with subprocess.Popen([*COMMAND, "import", tmp_path / "long.h5", tmp_path / "store"]) as process:
        while process.poll() is None and not list(tmp_path.glob(".*/new/data.mdb")):
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert [path.name for path in tmp_path.iterdir()] == ["long.h5"]


@pytest.mark.parametrize("name", ["big.npz", "big.hdf5", "big.pkl"])
def test_files_are_streamed(tmp_path, name):
    rows = 3200
    obs, zeros = np.zeros((rows, 1, 256, 256), np.uint8), np.zeros((rows, 1), np.float32)
    if name == "big.npz":
        np.savez(tmp_path / name, obs=obs, action=zeros[1:])
    elif name == "big.hdf5":
        with h5py.File(tmp_path / name, "w") as file:
            file.update(obs=obs, action=zeros[1:])
    else:
        buffer = types.SimpleNamespace(observations=obs, next_observations=obs, pos=rows - 1, full=False)
        vars(buffer).update(actions=zeros, rewards=zeros, dones=zeros, action_space=types.SimpleNamespace(shape=()))
        buffer.observation_space = types.SimpleNamespace(shape=(256, 256))
        with (tmp_path / name).open("wb") as file:
            pickle.dump(buffer, file, protocol=5)
    arguments = ["import", tmp_path / name, tmp_path / "store", "--memory", "32MiB", "--trust-pickle"]
    growth = peak_growth(*arguments)
    (tmp_path / name).unlink()
    assert growth < obs.nbytes / 2
    with replaydb.open(tmp_path / "store", mode="r") as store:
        assert len(store) == rows - 1
