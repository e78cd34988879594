"""`Store._choose_episodes`, by which the converter gives --where, --match and --episode the command's meaning."""

import pytest

import replaydb
from support.command import run


@pytest.fixture
def snapshot(path):
    with (
        replaydb.open(path, mode="r") as store,
        replaydb.Store(bytes(path), [], store._settings | {"snapshot": True}) as held,
    ):
        yield held


@pytest.mark.parametrize(
    ("where", "match", "episodes", "numbers"),
    [
        ([], None, [], [0, 1, 2, 3, 4]),
        (["t<20"], None, [], [0, 1, 2]),
        (["t<20"], "all", [], [0, 1]),
        (["t >= 10", "reward in 0.5,-2"], "last", [], [1, 3]),
        (["t>99"], None, [], []),
        ([], None, ["-1", "best", "0", "2", "worst"], [0, 1, 2, 4]),
        (["reward in 0.5,-2"], None, ["4", "3", "0", "2"], [0, 1, 2, 3, 4]),
        (["t>99"], None, ["1"], [1]),
    ],
)
def test_each_chosen_episode_comes_once_and_in_order(snapshot, path, where, match, episodes, numbers):
    with replaydb.open(path) as writer:
        writer.clear()
    chosen = list(snapshot._choose_episodes(where, match, episodes))
    assert [episode.number for episode in chosen] == numbers
    assert [episode.read()["t"][0] for episode in chosen] == [[0, 10, 13, 33, 40][number] for number in numbers]


@pytest.mark.parametrize(
    ("where", "match", "episodes", "error", "code"),
    [
        (["t"], None, [], ValueError, 2),
        (["t==\udcff"], None, [], ValueError, 2),
        (["colour==red"], None, [], replaydb.SchemaError, 2),
        (["t>1"], "most", [], ValueError, 2),
        ([], "all", [], ValueError, 2),
        ([], None, ["first"], ValueError, 2),
        ([], None, ["5"], replaydb.NotFoundError, 3),
    ],
)
def test_errors_come_at_once_in_the_commands_words(snapshot, path, tmp_path, where, match, episodes, error, code):
    with pytest.raises(error) as raised:
        snapshot._choose_episodes(where, match, episodes)
    words = [f"--where={test}" for test in where] + [f"--episode={name}" for name in episodes]
    words += [f"--match={match}"] if match else []
    assert str(raised.value) in run("export", path, "-o", tmp_path / "npy", *words, code=code).stderr
