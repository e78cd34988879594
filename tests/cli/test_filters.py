"""The options that choose episodes and figures (--where, --episode, --column and --stats), also on text fields."""

import numpy as np
import pytest

import replaydb
from support.command import result, run

TASKS = ["push", "lift, then turn", "<b>é\x1b[2J", "push", "123"]


@pytest.fixture
def path(path):
    """Episode 2 has one step that succeeds, and episode 3 no label."""
    with replaydb.open(path) as store:
        store.add_field("task", replaydb.Field(dtype=str))
        store.add_field("success", replaydb.Field(dtype=bool))
        episodes = list(store.episodes())
        for episode, task in zip(episodes, TASKS, strict=True):
            store.update(episode.ids, task=task)
        for number, success in {0: True, 1: False, 2: False, 4: False}.items():
            store.update(episodes[number].ids, success=success)
        store.update(episodes[2].ids[5], success=True)
    return path


@pytest.mark.parametrize(
    ("tests", "numbers"),
    [
        (["success==true"], [0, 2]),
        (["success != True"], [1, 2, 4]),
        (["task==push", "t>=10"], [3]),
        (["task == 123"], [4]),
        (["task==lift, then turn"], [1]),
        (["task in ['lift, then turn', push]"], [0, 1, 3]),
        (["reward in 0.5,-2"], [1, 3]),
        (["reward<-1.5"], [1]),
    ],
)
def test_an_episode_meets_a_filter_if_any_step_does(path, tests, numbers):
    listed = result("episodes", path, *(word for test in tests for word in ("--where", test)))["episodes"]
    assert [episode["episode"] for episode in listed] == numbers


@pytest.mark.parametrize("order", [[], ["--sort", "time"]])
@pytest.mark.parametrize(("match", "numbers"), [("any", [0, 1, 2]), ("all", [0, 1]), ("last", [0, 1])])
def test_the_command_numbers_and_matches_episodes_as_python_does(path, order, match, numbers):
    listed = result("episodes", path, "--where", "t<20", "--match", match, *order)["episodes"]
    with replaydb.open(path, mode="r") as store:
        found = [episode.number for episode in store.episodes(where=[("t", "<", 20)], match=match)]
    assert [episode["episode"] for episode in listed] == found == numbers


def test_columns_have_the_last_steps_values(path):
    listed = result("episodes", path, "--column", "task", "--column", "success")["episodes"]
    assert [episode["columns"] for episode in listed] == [
        {"task": task, "success": success}
        for task, success in zip(TASKS, [True, False, False, None, False], strict=True)
    ]
    lines = run("episodes", path, "--column", "task", "--sort", "length").stdout.splitlines()
    assert lines[0].endswith("task") and lines[1].endswith('"lift, then turn"') and lines[-1].endswith('"<b>é\\x1b[2J"')


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--where", "success"], "a field, an operator and a value"),
        (["--where", "success=true"], "'=' is no operator"),
        (["--where", "sucess==true"], "no field 'sucess'"),
        (["--where", "success==yes"], "--where 'success==yes'"),
        (["--where", "obs>0"], "'obs' is uint8"),
        (["--episode", "first"], "a number, 'best' or 'worst'"),
        (["--where", "success==false"], "episode 2 meets the condition in only 19 of its 20 steps"),
        (["--where", "success==false", "--episode", "0", "--keep-last", "1"], "--match"),
        (["--where", "success==false", "--match", "most"], "any, all or last"),
        (["--episode", "0", "--match", "any"], "--where"),
    ],
)
def test_a_wrong_choice_is_a_usage_error_and_drops_nothing(path, words, message):
    assert message in run("prune", path, "--yes", *words, code=2).stderr
    assert result("info", path)["steps"] == 45


@pytest.mark.parametrize(
    ("words", "lengths"),
    [
        (["--episode", "1", "--episode", "-1"], [10, 20, 7]),
        (["--where", "success==true", "--match", "any"], [3, 7, 5]),
        (["--where", "success==true", "--match", "all"], [3, 20, 7, 5]),
        (["--where", "success==false", "--match", "last"], [10, 7]),
        (["--where", "task==push", "--episode", "1"], [20, 5]),
        (["--where", "task==none"], [10, 3, 20, 7, 5]),
        (["--episode", "2", "--shorter-than", "4", "--keep-last", "40"], [5, 7, 5]),
    ],
)
def test_prune_drops_the_chosen_episodes(path, words, lengths):
    assert result("prune", path, "--dry-run", *words)["steps_kept"] == sum(lengths)
    assert result("prune", path, "--yes", *words)["steps_dropped"] == 45 - sum(lengths)
    listed = result("episodes", path, "--column", "task")["episodes"]
    assert [episode["length"] for episode in listed] == lengths
    assert all(episode["columns"]["task"] in TASKS for episode in listed)
    assert result("verify", path, "--full")["problems"] == []


@pytest.mark.parametrize("order", [[], ["--by-episode"]])
@pytest.mark.parametrize("words", [["--where", "success==true"], ["--episode", "2", "--episode", "0"]])
def test_export_writes_the_chosen_episodes_and_text_as_text(path, tmp_path, words, order):
    assert result("export", path, "-o", tmp_path / "out", *words, *order)["steps_missed"] == 0
    assert np.load(tmp_path / "out/t.npy").tolist() == [*range(10), *range(13, 33)]
    assert np.load(tmp_path / "out/task.npy").tolist() == [TASKS[0]] * 10 + [TASKS[2]] * 20
    assert not list((tmp_path / "out").glob("*.part"))


def test_a_checkpoint_shows_the_fields_of_its_time(path, tmp_path):
    assert "task" not in result("show", path, "--checkpoint", "phase-1")["values"]
    assert result("export", path, "--checkpoint", "phase-1", "-o", tmp_path / "out")["steps"] == 13


def test_show_info_and_report_take_text(path, tmp_path):
    assert result("show", path, "--episode", "2")["values"]["task"] == TASKS[2]
    assert '"<b>é\\x1b[2J"' in run("show", path, "--episode", "2").stdout
    info = result("info", path, "--stats")
    assert [(field["dtype"], field["shape"]) for field in info["fields"] if field["name"] == "task"] == [("str", [])]
    assert info["stats"]["t"] == {
        "count": 45,
        "mean": 22,
        "std": pytest.approx(np.arange(45).std()),
        "min": 0,
        "max": 44,
    }
    assert (info["stats"]["success"]["count"], len(info["stats"]["obs"]["mean"])) == (38, 4)
    assert "obs[3]" in run("info", path, "--stats").stdout and "stats" not in result("info", path)
    assert result("report", path, "-o", tmp_path / "report.html")["best"]["episode"] == 2
    assert result("plan", path, "--capacity", "1M", "--time", "10ms")


def test_a_filter_that_would_silently_match_nothing_is_refused(path, tmp_path):
    assert len(result("episodes", path, "--where", "task in (push,123)")["episodes"]) == 3
    assert "repeat --where" in run("episodes", path, "--where", "task==push and x>1", code=2).stderr
    assert (
        "nothing to export" in run("export", path, "--output", tmp_path / "out", "--where", "task==fly", code=3).stderr
    )
    assert not (tmp_path / "out").exists()
