"""Where and how imported episodes end: as the source says, or as the user is asked."""

import numpy as np
import pytest

import replaydb
from replaydb.convert import _table
from support.converting import flat, imported, noted, refused, succeed
from support.layouts import column, hdf5, npz

OBS = column(1, 2, 3, 11, 12)
DEMOS = {"obs": OBS, "actions": -OBS}
BOUNDS = [
    {"episode_ends": [3, 5]},
    {"episodeEnds": [3.0, 3.0, 5.0]},
    {"episode_ends": [0, 0, 1, 0, 1]},
    {"episode_starts": [0, 3]},
    {"episode_starts": [True, False, False, True, False]},
    {"traj_lengths": [3, 2]},
    {"episode_starts": [0, 3], "ep_len": [3, 2]},
    {"episode_id": [7, 7, 7, 2, 2]},
]


@pytest.fixture(autouse=True, params=[1, 4 << 20], ids=["row", "whole"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(_table, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize("write", [npz, hdf5])
@pytest.mark.parametrize("bounds", BOUNDS)
def test_bounds_as_flags_ends_starts_or_lengths(tmp_path, write, bounds):
    result, found, lengths = imported(write(tmp_path / "a.npz", **DEMOS, **bounds))
    assert (lengths, flat(found["next_obs"]), flat(found["truncated"])) == ([3, 2], [2, 3, 3, 12, 12], [0, 0, 1, 0, 1])
    assert result["layout"] == "demos" and noted(result, "next_obs repeats its obs")
    assert imported(write(tmp_path / "a.npz", **DEMOS, next_obs=np.roll(OBS, -1), **bounds))[2] == [3, 2]


@pytest.mark.parametrize(
    "bounds",
    [{"episode_ends": [2, 4]}, {"episode_ends": [5, 3]}, {"episode_starts": [1, 3]}, {"episode_lengths": [3, 3]}],
)
def test_bounds_that_do_not_fit_are_refused(tmp_path, bounds):
    assert f"{next(iter(bounds))!r} must be" in refused(npz(tmp_path / "a.npz", **DEMOS, **bounds))[1]


def test_bounds_must_agree_and_may_be_kept_as_data(tmp_path):
    source = npz(tmp_path / "a.npz", **DEMOS, episode_ends=[3, 5], episode_lengths=[2, 3], success=[False, True])
    assert "different episodes" in refused(source)[1]
    assert flat(imported(source, "--drop", "episode_lengths")[1]["success"]) == [0, 0, 0, 1, 1]
    source = npz(source, **DEMOS, episode_ends=[3, 5], ep_len=[3, 3, 3, 2, 2])
    assert "pass --keep ep_len" in refused(source)[1]
    assert flat(imported(source, "--keep", "ep_len")[1]["ep_len"]) == [3, 3, 3, 2, 2]


def test_lengths_cut_the_padding_off(tmp_path):
    obs = column(1, 2, 0, 0, 11, 12, 13, 14).reshape(2, 4, 1)
    arrays = {"obs": obs, "actions": -obs[:, :3], "episode_lengths": [1, 3], "success": [True, False]}
    arrays["terminals"] = [[True] * 3, [False, False, True]]
    _, found, lengths = imported(npz(tmp_path / "a.npz", **arrays), "--first-axis", "episodes")
    assert (lengths, flat(found["next_obs"]), flat(found["success"])) == ([1, 3], [2, 12, 13, 14], [1, 0, 0, 0])


@pytest.mark.parametrize("bounds", BOUNDS)
def test_rewards_without_endings_ask_how_episodes_ended(tmp_path, bounds):
    """GAIL's files are of this kind."""
    source = npz(tmp_path / "a.npz", **DEMOS, rewards=[0.0, 0, 1, 0, 2], **bounds)
    assert "--ends terminated" in refused(source)[1]
    for options, rewards, terminated in [
        (["--ends", "terminated"], [0, 0, 1, 0, 2], [0, 0, 1, 0, 1]),
        (["--ends", "truncated"], [0, 0, 0], [0, 0, 0]),
        (["--max-episode-steps", 3], [0, 0, 0, 2], [0, 0, 0, 1]),
    ]:
        result, found, _ = imported(source, *options)
        assert (flat(found["reward"]), flat(found["terminated"]), result["complete_episodes"]) == (
            rewards,
            terminated,
            2,
        )


def test_no_step_is_invented_into_a_reset(tmp_path):
    t = np.arange(30)
    source = npz(
        tmp_path / "a.npz",
        observations=column(*(t % 10 + 100 * (t // 10))),
        actions=t,
        rewards=t * 1.0,
        terminals=t < 0,
    )
    assert "--max-episode-steps N" in refused(source)[1]
    _, found, lengths = imported(source, "--max-episode-steps", 10)
    assert lengths == [9] * 3 and (found["next_obs"] - found["obs"] == 1).all()
    with_timeouts = npz(tmp_path / "b.npz", **np.load(source), timeouts=t % 10 == 9)
    assert imported(with_timeouts, "--drop", "timeouts")[2] == [29]


def test_done_at_one_length_again_and_again_may_be_a_time_limit(tmp_path):
    obs = column(*range(8))
    source = npz(tmp_path / "a.npz", obs=obs, next_obs=obs + 1, actions=obs, rewards=obs, dones=np.isin(obs, [2, 4, 7]))
    assert "2 episodes after 3 steps" in refused(source)[1]
    _, found, _ = imported(source, "--max-episode-steps", 3)
    assert (flat(found["terminated"].nonzero()), flat(found["truncated"].nonzero())) == ([4], [2, 7])
    assert imported(source, "--ends", "terminated")[1]["terminated"].sum() == 3


def test_a_flag_that_stays_true_splits_no_episode(tmp_path):
    """As ManiSkill records on after a success."""
    one = {"obs": column(1, 2, 3, 4), "actions": column(5, 6, 7), "truncated": [False] * 3}
    flags = {"traj_0/terminated": [False, False, True], "traj_1/terminated": [False, True, True]}
    source = hdf5(tmp_path / "a.h5", **{f"traj_{n}/{key}": one[key] for n in range(2) for key in one}, **flags)
    result, found, lengths = imported(source)
    assert (lengths, flat(found["recorded_terminated"])) == ([3, 3], [0, 0, 1, 0, 1, 1]) and noted(
        result, "before the end"
    )
    assert flat(found["terminated"]) == [0, 0, 1] * 2


@pytest.mark.parametrize("name", ["episodes_3", "rollout_0"])
def test_a_files_name_does_not_overrule_its_flags(tmp_path, name):
    source = npz(tmp_path / f"{name}.npz", **DEMOS, rewards=OBS, terminals=OBS == 3, timeouts=OBS < 0)
    result, found, _ = imported(source)
    assert flat(found["next_obs"]) == [2, 3, 3, 12] and noted(result, "named as one episode") == (name == "rollout_0")
    assert "how its rows line up" in refused(npz(source, **DEMOS, rewards=OBS, is_first=OBS == 1, dones=OBS == 12))[1]


def test_equal_observations_do_not_join_episodes(tmp_path):
    same = np.zeros(6, int)
    source = npz(tmp_path / "a.npz", obs=same, actions=same, rewards=same, terminals=same, episode_lengths=[3, 3])
    assert imported(source)[2] == [2, 2]


def test_an_option_that_changes_nothing_says_so(tmp_path):
    source = npz(tmp_path / "a.npz", **DEMOS, next_obs=OBS + 1, terminals=OBS == 3)
    assert noted(imported(source, "--ends", "truncated")[0], "--ends changed nothing")


def test_rows_of_episodes_that_alternate_are_refused(tmp_path):
    source = npz(tmp_path / "a.npz", **DEMOS, episode_id=[0, 1, 0, 1, 0])
    assert "comes back to 0" in refused(source)[1] and imported(source, "--ends", "truncated")[2] == [1] * 5


def test_no_successor_splits_an_episode_that_the_source_gives(tmp_path):
    noisy = {"next_obs": OBS + 1.5, "value": OBS, "next_value": -OBS}
    result, found, lengths = imported(npz(tmp_path / "a.npz", **DEMOS, **noisy, episode_ends=[3, 5]))
    assert lengths == [3, 2] and flat(found["next_value"]) == flat(-OBS) and noted(result, "inexact")
    result, _, lengths = imported(npz(tmp_path / "a.npz", **DEMOS, **noisy | {"next_obs": OBS + 1}))
    assert lengths == [3, 2] and noted(result, "cut at each of 1 steps")
    with replaydb.open(result["store"], mode="r") as store:
        assert (store.fields["obs"].inexact, store.fields["value"].inexact) == (False, True)


def test_observations_that_mostly_jump_ask_why(tmp_path):
    obs = column(*range(0, 60, 2))
    source = npz(tmp_path / "a.npz", obs=obs, next_obs=obs + 1, actions=obs, terminals=obs == 18)
    assert "28 of 30 steps" in refused(source)[1]
    assert imported(source, "--jumps", "cut")[2] == [1] * 30 and imported(source, "--jumps", "keep")[2] == [10, 20]


def test_a_later_file_with_finer_values_widens_the_field(tmp_path):
    for number, dtype in enumerate([np.int16, np.float32, np.float64]):
        npz(tmp_path / f"episode_{number}.npz", obs=(np.arange(3) + 0.1).astype(dtype), actions=np.arange(2))
    assert noted(succeed("import", tmp_path, tmp_path / "store"), "stored as float64")
    with replaydb.open(tmp_path / "store", mode="r") as store:
        assert flat(store[:]["next_obs"][1::2]) == [2, np.float32(2.1), 2.1]
