"""The commands that print what a store holds: info, episodes and show."""

import numpy as np
import pytest

import replaydb
from support.command import result, run


def numbers(path, *options):
    return [episode["episode"] for episode in result("episodes", path, *options)["episodes"]]


def test_info_agrees_with_the_library(path):
    info = result("info", path)
    with replaydb.open(path, mode="r") as store:
        stats = store.stats()
    assert (info["steps"], info["capacity"], info["episodes"], info["writers"]) == (45, 100, 5, [])
    assert (info["raw_bytes"], info["stored_bytes"]) == (stats["raw_bytes"], stats["live_bytes"])
    assert (info["disk_bytes"], info["priority_alpha"]) == (stats["disk_bytes"], 0.6)

    fields = {field["name"]: field for field in info["fields"]}
    assert set(fields) == {"obs", "next_obs", "t", "reward", "terminated", "truncated"}
    assert 0 < fields["obs"].pop("stored_bytes") < 45 * 4096 / 10
    assert fields["obs"] == {
        "name": "obs",
        "dtype": "uint8",
        "shape": [4, 32, 32],
        "added_shape": [4, 32, 32],
        "stored_dtype": "uint8",
        "codecs": ["lz4"],
        "jpeg": None,
        "video": None,
        "next_of": None,
        "optional": False,
        "role": None,
        "inexact": False,
        "raw_bytes": 45 * 4096,
    }
    assert (fields["reward"]["role"], fields["truncated"]["role"]) == ("reward", "end")
    [checkpoint] = info["checkpoints"]
    assert set(checkpoint) == {"name", "steps", "time", "state_bytes", "stored_bytes", "extra_bytes"}
    assert (checkpoint["name"], checkpoint["steps"], checkpoint["state_bytes"]) == ("phase-1", 13, 7)

    assert run("--json", "info", path).stdout == run("info", path, "--json").stdout

    text = run("info", path).stdout
    assert all(part in text for part in ("45 of 100", "(4, 32, 32)", "phase-1", "nobody"))


def test_a_store_without_steps(tmp_path):
    path = tmp_path / "store"
    replaydb.open(path, max_disk="1GB").close()
    info = result("info", path)
    assert (info["steps"], info["capacity"], info["max_disk"], info["fields"]) == (0, None, 10**9, [])
    assert result("episodes", path) == {"total": 0, "episodes": []}
    assert result("report", path, "-o", tmp_path / "page.html")["best"] is None
    assert result("export", path, "-o", tmp_path / "npy")["steps"] == 0
    assert result("verify", path, "--full")["ok"]
    assert "no steps" in run("show", path, code=3).stderr
    assert "run the trainer" in run("plan", path, "--capacity", "1M", code=1).stderr


def test_episodes_have_their_length_return_and_ending(path):
    episodes = result("episodes", path)["episodes"]
    assert [(e["length"], e["return"], e["ending"], e["complete"]) for e in episodes] == [
        (10, 10, "terminated", True),
        (3, -6, "truncated", True),
        (20, 40, "terminated", True),
        (7, 3.5, "cut", False),
        (5, 45, "open", False),
    ]
    assert set(episodes[0]) == {"episode", "first_id", "stream", "length", "return", "ending", "complete", "time"}
    assert run("episodes", path).stdout.splitlines()[2].split()[:5] == ["1", "3", "-6", "truncated", "yes"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--sort return", [1, 3, 0, 2, 4]),
        ("--sort length --reverse --limit 2", [2, 0]),
        ("--sort return -r --complete --limit 1", [2]),
        ("--reverse", [4, 3, 2, 1, 0]),
        ("--limit 0", []),
        ("--min-length 7 --max-length 10", [0, 3]),
        ("--min-length 7 --limit 2", [0, 2]),
        ("--min-return -6 --max-return 3.5", [1, 3]),
        ("--max-return -1e0", [1]),
        ("--ending cut --ending truncated", [1, 3]),
        ("--stream 1", []),
        ("--checkpoint phase-1", [0, 1]),
    ],
)
def test_episodes_are_sorted_filtered_and_limited(path, options, expected):
    assert numbers(path, *options.split()) == expected


def test_a_sort_of_more_episodes_than_one_pass_holds(tmp_path):
    rewards = np.random.default_rng(0).integers(-50, 50, 100_500).astype(np.float32)
    rewards[7] = np.nan
    with replaydb.open(tmp_path / "store", capacity=len(rewards)) as store:
        store.extend(reward=rewards, done=np.ones(len(rewards), bool))
    lines = run("episodes", tmp_path / "store", "--sort", "return").stdout.splitlines()[1:]
    assert [int(line.split()[0]) for line in lines] == np.argsort(rewards, kind="stable").tolist()


@pytest.mark.parametrize(
    ("options", "t"),
    [
        ("", 44),
        ("--step 0", 0),
        ("--step -3", 42),
        ("--episode 2", 13),
        ("--episode 2 --step 5", 18),
        ("--episode -2 --step -1", 39),
        ("--episode best", 13),
        ("--episode worst", 10),
        ("--checkpoint phase-1", 12),
    ],
)
def test_show_finds_the_step(path, options, t):
    step = result("show", path, *options.split())
    assert set(step) == {"id", "is_first", "priority", "episode", "values"}
    assert (step["values"]["t"], step["priority"]) == (t, pytest.approx(t + 1, rel=1e-5))
    assert result("show", path, "--id", step["id"], "--field", "t")["values"] == {"t": t}
    with replaydb.open(path, mode="r") as store:
        assert step["values"]["obs"] == store[t]["obs"].tolist()


def test_show_summarises_large_arrays_unless_asked(path):
    assert "min 20, mean 26, max 32" in run("show", path, "--step", "0").stdout
    assert run("show", path, "--step", "0", "--field", "obs", "--all").stdout.count("24") >= 32 * 32


def test_show_prints_values_exactly(tmp_path):
    fields = {"words": replaydb.Field((None, 2), "int16"), "ghost": replaydb.Field((2,), "float32", optional=True)}
    with replaydb.open(tmp_path / "store", capacity=10, fields=fields) as store:
        store.add(
            big=np.int64(2**53 + 1),
            huge=np.uint64(2**64 - 1),
            half=np.float16(0.5),
            single=np.array([0.1, np.nan, np.inf, -np.inf], np.float32),
            double=np.float64(1 / 3),
            wave=np.complex64(1 - 2j),
            arm={"grip": True},
            words=np.array([[1, -2], [3, 4], [5, 6]], np.int16),
            reward=np.nan,
        )
    step = result("show", tmp_path / "store")
    assert step["values"] == {
        "big": 2**53 + 1,
        "huge": 2**64 - 1,
        "half": 0.5,
        "single": [0.1, "nan", "inf", "-inf"],
        "double": 1 / 3,
        "wave": [1, -2],
        "arm.grip": True,
        "words": [[1, -2], [3, 4], [5, 6]],
        "reward": "nan",
        "ghost": None,
    }
    assert (step["episode"]["return"], step["priority"]) == ("nan", None)
    assert result("show", tmp_path / "store", "--field", "arm")["values"] == {"arm.grip": True}
    text = run("show", tmp_path / "store").stdout
    assert all(part in text for part in ("9007199254740993", "[0.1, nan, inf, -inf]", "1-2j", "absent", "(3, 2)"))
