"""Importing HDF5 and .npz files, laid out as D4RL, DrQ-v2 and the Dreamers write them."""

import h5py
import numpy as np
import pytest

import replaydb
from replaydb.convert import _table
from support.converting import assert_same, contents, fail, succeed


@pytest.fixture(params=[1, 60, 4 << 20], ids=["row", "few-rows", "whole"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(_table, "BLOCK_BYTES", request.param)


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip" if np.ndim(array) else None)
    return path


def floats(*values):
    return np.array(values, np.float32)


def d4rl(**changes):
    """Episodes at 10 (terminated), 20 (timed out) and 30 (unfinished)."""
    obs = floats(10, 11, 12, 20, 21, 22, 30, 31)
    arrays = {
        "observations": obs[:, None],
        "actions": -obs[:, None],
        "rewards": obs / 2,
        "next_observations": obs[:, None] + 1,
        "terminals": obs == 12,
        "timeouts": obs == 22,
    }
    return {name: array for name, array in {**arrays, **changes}.items() if array is not None}


def steps(obs, *, terminated=(), truncated=(), next_obs=None):
    obs = floats(*obs)
    return {
        "obs": obs[:, None],
        "action": -obs[:, None],
        "reward": obs / 2,
        "next_obs": (obs + 1 if next_obs is None else floats(*next_obs))[:, None],
        "terminated": np.isin(obs, terminated),
        "truncated": np.isin(obs, truncated),
    }


D4RL_STEPS = steps([10, 11, 12, 20, 21, 22, 30, 31], terminated=[12], truncated=[22])


def test_d4rl_v2_keeps_infos_and_leaves_out_the_policy(tmp_path, any_block_size):
    qpos = np.arange(16.0).reshape(8, 2)
    extras = {"infos/qpos": qpos, "metadata/algorithm": "SAC", "metadata/policy/fc0/weight": np.ones((8, 3)), "seed": 3}
    result = succeed("import", write_hdf5(tmp_path / "hopper.hdf5", d4rl(**extras)), tmp_path / "store")
    found, lengths = contents(tmp_path / "store")
    assert_same(found, {**D4RL_STEPS, "infos": {"qpos": qpos}})
    assert lengths == [3, 3, 2]
    assert (result["format"], result["steps"], result["episodes"], result["capacity"]) == ("hdf5", 8, 3, None)
    assert [note.split(":")[0] for note in result["notes"]] == ["left out 'metadata'", "left out 'seed'"]


def test_without_next_observations_no_step_leads_to_a_reset(tmp_path, any_block_size):
    result = succeed("import", write_hdf5(tmp_path / "maze.hdf5", d4rl(next_observations=None)), tmp_path / "store")
    found, lengths = contents(tmp_path / "store")
    assert_same(
        found, steps([10, 11, 12, 20, 21, 30], terminated=[12], truncated=[21], next_obs=[11, 12, 12, 21, 22, 31])
    )
    assert lengths == [3, 2, 1]
    assert result["rows_left_out"] == 2


def test_a_time_limit_stands_in_for_missing_timeouts(tmp_path, any_block_size):
    obs = floats(10, 11, 20, 21, 22, 30, 31, 32, 40, 41, 42)
    arrays = {"observations": obs[:, None], "actions": -obs[:, None], "rewards": obs[:, None] / 2}
    source = write_hdf5(
        tmp_path / "v0.hdf5", {**arrays, "terminals": np.isin(obs, [11, 42]).astype(np.float32)[:, None]}
    )
    assert "--max-episode-steps N" in fail("import", source, tmp_path / "store")[1]
    assert succeed("import", source, tmp_path / "endless", "--max-episode-steps", "unlimited")["episodes"] == 2
    succeed("import", source, tmp_path / "store", "--max-episode-steps", 3)
    next_obs = [11, 11, 21, 22, 31, 32, 41, 42, 42]
    expected = steps([10, 11, 20, 21, 30, 31, 40, 41, 42], terminated=[11, 42], truncated=[21, 31], next_obs=next_obs)
    assert_same(contents(tmp_path / "store")[0], expected)


@pytest.mark.parametrize(
    "spelling",
    [
        "obs action reward next_obs terminated truncated",
        "Observation Action Reward Next-Observation Terminal Timeout",
        "states acts rews next_states terminations truncations",
        "obs1 act rew obs2 is_terminal TimeLimit.truncated",
        "s a r s2 d timeouts",
        "observation actions rewards nextObservation dones truncateds",
    ],
)
def test_usual_spellings(tmp_path, spelling):
    np.savez(tmp_path / "data.npz", **dict(zip(spelling.split(), d4rl().values(), strict=True)))
    succeed("import", tmp_path / "data.npz", tmp_path / "store")
    assert_same(contents(tmp_path / "store")[0], D4RL_STEPS)


@pytest.mark.parametrize("kept", ["terminals", "timeouts"])
def test_done_covers_both_endings(tmp_path, kept):
    arrays = d4rl()
    done = arrays["terminals"] | arrays["timeouts"]
    np.savez(tmp_path / "data.npz", **d4rl(**{"terminals": None, "timeouts": None, kept: arrays[kept]}), dones=done)
    succeed("import", tmp_path / "data.npz", tmp_path / "store")
    assert_same(contents(tmp_path / "store")[0], D4RL_STEPS)


def test_arrays_of_any_order_and_endianness(tmp_path, any_block_size):
    wide = np.arange(24, dtype=np.float64).reshape(8, 3)
    np.savez(tmp_path / "data.npz", **d4rl(), columns=np.asfortranarray(wide), big=wide.astype(">f8"))
    succeed("import", tmp_path / "data.npz", tmp_path / "store")
    assert_same(contents(tmp_path / "store")[0], {**D4RL_STEPS, "columns": wide, "big": wide})


def test_one_observation_more_than_actions(tmp_path, any_block_size):
    np.savez(tmp_path / "e.npz", obs=floats(1, 2, 3)[:, None], acts=-floats(1, 2)[:, None], rews=floats(1, 2) / 2)
    succeed("import", tmp_path / "e.npz", tmp_path / "store")
    assert_same(contents(tmp_path / "store")[0], steps([1, 2]))


def test_text_stays_text(tmp_path, any_block_size):
    texts = ["go left", "", "zurück"] + ["stop"] * 5
    succeed("import", write_hdf5(tmp_path / "a.h5", d4rl(mission=np.array(texts, h5py.string_dtype()))), tmp_path / "s")
    found, _ = contents(tmp_path / "s")
    assert found["mission"].tolist() == texts


def drqv2_episode(first, length, last_discount):
    """Row 0 is the reset; each later row has the action and the reward that led to it."""
    obs = np.arange(first, first + length + 1, dtype=np.float32)[:, None]
    before = np.r_[floats(0)[:, None], obs[:-1]]
    return {
        "observation": obs,
        "action": -before,
        "reward": before / 2,
        "discount": floats(*[1] * length, last_discount)[:, None],
    }


DRQV2_STEPS = {**steps([10, 11, 12, 20, 21], truncated=[12], terminated=[21]), "discount": floats(1, 1, 1, 1, 0)}


def test_drqv2_episodes(tmp_path, any_block_size):
    np.savez_compressed(tmp_path / "20240101T120000_9_3.npz", **drqv2_episode(10, 3, 1))
    np.savez_compressed(tmp_path / "20240101T120000_10_2.npz", **drqv2_episode(20, 2, 0))
    (tmp_path / "._20240101T120000_9_3.npz").write_bytes(b"macOS metadata")
    succeed("import", tmp_path, tmp_path / "store")
    found, lengths = contents(tmp_path / "store")
    assert_same(found, DRQV2_STEPS)
    assert lengths == [3, 2]


def test_drqv2_episodes_joined_by_step_type(tmp_path, any_block_size):
    first, second = drqv2_episode(10, 3, 1), drqv2_episode(20, 2, 0)
    arrays = {name: np.concatenate([first[name], second[name]]) for name in first}
    succeed(
        "import", write_hdf5(tmp_path / "a.hdf5", {**arrays, "step_type": [0, 1, 1, 2, 0, 1, 2]}), tmp_path / "store"
    )
    assert_same(contents(tmp_path / "store")[0], DRQV2_STEPS)


def test_dreamer_episode_files_trust_is_terminal_over_discount(tmp_path):
    episode = drqv2_episode(10, 3, 0)  # dreamerv3-torch writes 1 - done
    flags = {"is_first": np.arange(4) == 0, "is_terminal": np.zeros(4, bool), "logprob": floats(0, 1, 2, 3)}
    np.savez_compressed(
        tmp_path / f"20240101T120000-{'a' * 32}-4.npz", image=episode.pop("observation"), **episode, **flags
    )
    succeed("import", tmp_path, tmp_path / "store")
    expected = {**steps([10, 11, 12], truncated=[12]), "discount": floats(1, 1, 0), "logprob": floats(1, 2, 3)}
    expected |= {name: {"image": expected[name]} for name in ("obs", "next_obs")}
    assert_same(contents(tmp_path / "store")[0], expected)


def write_chunk(folder, second, uuid, successor, obs, *, last=(), terminal=(), unfilled=0):
    """An episode starts at each multiple of ten. A row has the reward that led to it, and the action that follows."""
    obs = floats(*obs, *[777] * unfilled)
    first, last = obs % 10 == 0, np.isin(obs, [*last, *terminal])
    np.savez_compressed(
        folder / f"20240101T1200{second:02}F000000-{uuid * 22}-{successor * 22}-{len(obs) - unfilled}.npz",
        image=obs[:, None],
        reward=(obs - 1) / 2 * ~first,
        is_first=first,
        is_last=last,
        is_terminal=np.isin(obs, terminal),
        action=(-obs * ~last)[:, None],
        stepid=np.zeros((len(obs), 20), np.uint8),
        **{"dyn/deter": obs * 3},
    )


@pytest.fixture
def dreamer_replay(tmp_path):
    folder = tmp_path / "replay"
    folder.mkdir()
    write_chunk(folder, 1, "X", "B", [10, 11, 12])
    write_chunk(folder, 2, "P", "Q", [50, 51, 52, 60], last=[52])  # a second env
    write_chunk(folder, 3, "B", "0", [13], terminal=[13], unfilled=3)  # saved while it filled
    write_chunk(folder, 3, "B", "A", [13, 20, 21, 30], terminal=[13])  # the episode at 20 was abandoned
    write_chunk(folder, 4, "Q", "R", [61])
    write_chunk(folder, 5, "A", "0", [31, 32], unfilled=2)
    return folder


def test_dreamerv3_chunks_are_joined_by_their_names(tmp_path, dreamer_replay, any_block_size):
    succeed("import", dreamer_replay, tmp_path / "store", "--drop", "stepid")
    found, lengths = contents(tmp_path / "store")
    expected = steps([10, 11, 12, 20, 30, 31, 50, 51, 60], terminated=[12], truncated=[51])
    expected["dyn"] = {"deter": expected["obs"][:, 0] * 3}
    assert_same(found, expected | {name: {"image": expected[name]} for name in ("obs", "next_obs")})
    assert lengths == [3, 1, 2, 2, 1]


def test_dreamerv3_rows_unchanged(tmp_path, dreamer_replay, any_block_size):
    succeed("import", dreamer_replay, tmp_path / "store", "--layout", "unchanged")
    found, lengths = contents(tmp_path / "store")
    assert found["image"][:, 0].tolist() == [10, 11, 12, 13, 20, 21, 30, 31, 32, 50, 51, 52, 60, 61]
    assert found.keys() == {"image", "reward", "is_first", "is_last", "is_terminal", "action", "stepid", "dyn"}
    assert lengths == [4, 2, 3, 3, 2]


def test_imported_steps_give_n_step_returns(tmp_path):
    succeed("import", write_hdf5(tmp_path / "a.hdf5", d4rl()), tmp_path / "store")
    with replaydb.open(tmp_path / "store") as store:
        batch = store.sample(200, n_step=2, gamma=0.5, seed=0)
    returns = dict(zip(batch["obs"][:, 0].tolist(), batch["reward"].tolist(), strict=True))
    assert returns == {10: 7.75, 11: 8.5, 12: 6, 20: 15.25, 21: 16, 22: 11, 30: 22.75, 31: 15.5}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": None}, "no field looks like action"),
        ({"observations": None, "next_observations": None}, "--rename NAME=obs"),
        ({"reward": floats(*range(8))}, "'rewards' and 'reward' both look like reward"),
        ({"rewards": floats(1, 2)}, "(2,), but there are 8 actions"),
        ({"terminals": floats(0, 0, 0.5, 0, 0, 0, 0, 0)}, "row 2 holds 0.5"),
        ({"terminals": np.zeros((8, 2))}, "one flag per step"),
        ({"observations": np.array([{}] * 8)}, "pickled objects"),
        ({"rewards": np.array(["high"] * 8)}, "not numbers"),
        ({"next_observations": None, "terminals": None, "timeouts": None}, "--layout"),
        ({"next_observations": None, "discount": floats(*[1] * 8)}, "--layout"),
    ],
)
def test_unclear_files_are_refused_with_the_cause(tmp_path, changes, cause):
    np.savez(tmp_path / "data.npz", **d4rl(**changes))
    _, message = fail("import", tmp_path / "data.npz", tmp_path / "store")
    assert cause in message and "data.npz" in message
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]


def test_rename_and_drop(tmp_path):
    arrays = d4rl(observations=None, next_observations=None, pixels=D4RL_STEPS["obs"], after=D4RL_STEPS["next_obs"])
    source = write_hdf5(tmp_path / "a.h5", {**arrays, "infos/a": arrays["rewards"], "infos/b": arrays["rewards"]})
    succeed(
        "import",
        source,
        tmp_path / "s",
        "--rename",
        "pixels=obs/rgb",
        "--rename",
        "after=next_obs/rgb",
        "--drop",
        "infos.a",
    )
    nested = {name: {"rgb": D4RL_STEPS[name]} for name in ("obs", "next_obs")}
    assert_same(contents(tmp_path / "s")[0], {**D4RL_STEPS, **nested, "infos": {"b": arrays["rewards"]}})
    assert "no field 'pixel'" in fail("import", source, tmp_path / "t", "--drop", "pixel")[1]
    assert "two fields" in fail("import", source, tmp_path / "t", "--rename", "pixels=infos")[1]


def test_a_file_that_differs_from_the_others_is_named(tmp_path):
    np.savez(tmp_path / "1.npz", **d4rl())
    np.savez(tmp_path / "2.npz", **d4rl(actions=np.zeros((8, 5), np.float32)))
    _, message = fail("import", tmp_path, tmp_path / "store")
    assert "2.npz" in message and "action" in message
    assert not (tmp_path / "store").exists()
