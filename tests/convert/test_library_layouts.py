"""Each RL library's file layout is imported correctly or refused by name.

tests/trainers has the layouts whose libraries cannot be installed in this environment.
"""

import pickle
import shlex

import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

import replaydb
from replaydb.convert import _table
from support.converting import flat, imported, refused, run, succeed
from support.layouts import column, hdf5, npz, write_ogbench, write_robomimic
from support.scenes import channels_first, psnr, scenes
from support.torchrl import rl, steps

# isort: split
from torchrl.collectors.utils import split_trajectories


@pytest.fixture(params=[1, 4 << 20], ids=["row", "whole"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(_table, "BLOCK_BYTES", request.param)


def test_all_that_a_dreamer_observes_gets_a_successor(tmp_path):
    flags = {"is_first": [True, False, False], "is_last": [False, False, True], "is_terminal": [False] * 3}
    arrays = {"image": scenes(3), "state": column(1, 2, 3), "action": column(4, 5, 0), "reward": [0.0, 6, 7], **flags}
    result, found, _ = imported(npz(tmp_path / f"20240101T120000F000000-{'a' * 22}-{'0' * 22}-3.npz", **arrays))
    assert result["layout"] == "dreamer" and flat(found["next_obs"]["state"]) == [2, 3]
    np.testing.assert_array_equal(found["next_obs"]["image"], scenes(3)[1:])


def test_a_lost_life_is_terminal_and_the_steps_go_on(tmp_path, any_block_size):
    t = np.arange(41)
    arrays = {"image": column(*t), "action": column(*t), "reward": t * 1.0, "discount": 1.0 * (t < 40)}
    _, found, lengths = imported(npz(tmp_path / "e.npz", **arrays, is_first=t == 0, is_terminal=t % 9 == 8))
    assert flat(found["obs"]["image"]) == list(range(40)) and found["reward"].sum() == t.sum()
    assert lengths == [8, 9, 9, 9, 5] and found["terminated"].sum() == 4


def torchrl_steps(start, stop, envs=None):
    data = steps(start, stop, envs).exclude("next_to.me")
    return data.set("action", -data["observation"])


@pytest.mark.parametrize("envs", [None, 2])
def test_a_tensordict_in_hdf5(tmp_path, envs, any_block_size):
    data = torchrl_steps(5, 10, envs)
    data.to_h5(tmp_path / "steps.h5").close()
    result, found, lengths = imported(tmp_path / "steps.h5")
    assert (result["layout"], lengths) == ("TensorDict", [2, 3, 5][: 3 if envs else 2])
    for ours, theirs in {
        "obs": "observation",
        "next_obs": ("next", "observation"),
        "reward": ("next", "reward"),
    }.items():
        assert flat(found[ours]) == flat(data[theirs])
    assert flat(found["terminated"]) == flat(data["next", "terminated"])


def test_a_tensordicts_observations_are_those_that_next_has_too(tmp_path):
    data = torchrl_steps(0, 3).update({"pixels": torch.zeros(3, 2), "next": {"pixels": torch.zeros(3, 2)}})
    data.set(("next", "step_count"), data["step_count"] + 1).to_h5(tmp_path / "steps.h5").close()
    _, found, _ = imported(tmp_path / "steps.h5")
    assert found["next_obs"].keys() == {"observation", "pixels"} and flat(found["next_step_count"]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("ndim", "envs", "stop", "wanted"),
    [
        (1, None, 3, [0, 1, 2]),
        (1, None, 11, list(range(3, 11))),
        (2, 2, 3, [0, 1, 2, 1003, 1004, 1005]),
        (2, 2, 5, [1, 2, 3, 4, 1004, 1005, 1006, 1007]),
        (1, 2, 3, [0, 1, 2, 1003, 1004, 1005]),
    ],
)
def test_a_torchrl_dump_gives_the_filled_part_oldest_first(tmp_path, ndim, envs, stop, wanted, any_block_size):
    buffer = rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(8, ndim=ndim))
    for start, end in [(0, 2), (2, stop)] if stop > 3 else [(0, stop)]:
        buffer.extend(torchrl_steps(start, end, envs))
    buffer.dumps(tmp_path / "dump")
    _, found, _ = imported(tmp_path / "dump")
    assert flat(found["obs"]) == wanted and sorted(flat(found["reward"])) == sorted(flat(buffer[:]["next", "reward"]))
    (tmp_path / "dump/storage/action.memmap").write_bytes(b"cut")
    code, message = refused(tmp_path / "dump")
    assert code == 5 and "action.memmap" in message


def test_ogbench_has_a_row_more_than_steps(tmp_path, any_block_size):
    result, found, lengths = imported(write_ogbench(tmp_path / "a.npz"))
    assert (flat(found["obs"]), flat(found["next_obs"]), lengths) == ([1, 2, 11], [2, 3, 12], [2, 1])
    assert result["layout"] == "OGBench" and not found["terminated"].any()


@pytest.mark.parametrize("write", [npz, hdf5])
def test_arrays_of_episodes_and_time(tmp_path, write, any_block_size):
    obs = column(1, 2, 3, 11, 12, 13).reshape(2, 3, 1)
    arrays = {"observations": obs, "actions": -obs[:, :2], "rewards": obs[:, :2, 0], "terminals": obs[:, 1:, 0] == 13}
    source = write(tmp_path / "a.npz", **arrays)
    assert "--first-axis episodes" in refused(source)[1]
    _, found, lengths = imported(source, "--layout", "d4rl")
    assert (flat(found["obs"]), flat(found["next_obs"]), lengths) == ([1, 2, 11, 12], [2, 3, 12, 13], [2, 2])
    assert flat(found["terminated"]) == [False, False, False, True]
    write(source, **arrays | {"terminals": obs[:, 1:, 0] >= 12})
    assert "padding" in refused(source, "--layout", "d4rl")[1]


@pytest.mark.parametrize("with_next", [True, False])
def test_robomimics_demonstrations_come_whole_and_in_numeric_order(tmp_path, with_next, any_block_size):
    source = write_robomimic(tmp_path / "demo.hdf5", with_next=with_next)
    result, found, lengths = imported(source)
    assert lengths == [3 if with_next or number % 2 == 0 else 2 for number in range(11)]
    assert flat(found["obs"]["eef"][found.is_first]) == list(range(0, 110, 10))
    assert (found["terminated"].sum(), found["demo_dones"].sum(), result["complete_episodes"]) == (6, 12, 11)
    with h5py.File(source, "a") as file:
        file["data/demo_7"].attrs["num_samples"] = 4
    assert refused(source) == (5, f"replaydb-convert: {source}: demo_7 promises 4 steps, but has 3\n")


def test_a_field_of_only_some_episodes_is_optional_or_dropped(tmp_path):
    source = write_robomimic(tmp_path / "demo.hdf5", demos=3)
    with h5py.File(source, "a") as file:
        file.update({"data/demo_0/early": column(1, 2, 3), "data/demo_2/late": ["a", "b", "c"]})
    _, found, _ = imported(source)
    assert flat(found.present["early"]) == [True] * 3 + [False] * 6 and flat(found["late"]) == [""] * 6 + list("abc")
    assert "late" not in imported(source, "--drop", "late")[1]
    assert "no field 'later'" in refused(source, "--drop", "later")[1]


def test_other_ways_to_save_an_sb3_buffer(tmp_path):
    buffer = ReplayBuffer(10, spaces.Box(0, 9, (1,)), spaces.Discrete(2))
    for t in range(3):
        buffer.add(column(t), column(t + 1), np.zeros(1), t, False, [{}])
    for protocol in (2, 3):
        (tmp_path / "old.pkl").write_bytes(pickle.dumps(buffer, protocol))
        assert flat(imported(tmp_path / "old.pkl", "--trust-pickle")[1]["next_obs"]) == [1, 2, 3]
    torch.save(buffer, tmp_path / "buffer.pt")
    code, message = refused(tmp_path / "buffer.pt", "--trust-pickle")
    assert code == 1 and "torch.save" in message


OBS = column(1, 2, 3, 11, 12)
PLAIN = {"obs": OBS, "actions": -OBS, "rewards": OBS[:, 0]}
WHOLE = {**PLAIN, "next_obs": OBS + 1, "terminals": OBS[:, 0] == 3}


@pytest.mark.parametrize(
    ("arrays", "name"),
    [
        ({**WHOLE, "size": 3}, "size"),
        ({**WHOLE, "ptr": [3]}, "ptr"),
        ({**WHOLE, "valid": OBS[:, 0] < 12}, "valid"),
        ({**WHOLE, "masks": OBS * 0 + 1}, "masks"),
        ({**WHOLE, "lastRows": [3, 5]}, "lastRows"),
        ({**WHOLE, "cuts": [3, 5]}, "cuts"),
        ({**WHOLE, "infos/TimeLimit.truncated": OBS[:, 0] == 12}, "infos/TimeLimit.truncated"),
        ({**PLAIN, "over": OBS[:, 0] == 3}, "over"),
        ({**PLAIN, "dones": OBS[:, 0] < 0, "late": OBS[:, 0] == 3}, "late"),
        ({**PLAIN, "dones": OBS[:, 0] < 0, "env_id": [0, 1, 0, 1, 0]}, "env_id"),
        ({**PLAIN, "dones": OBS[:, 0] < 0, "infos/is_first": OBS[:, 0] == 11}, "infos/is_first"),
        ({**WHOLE, "wrist": scenes(5)}, "wrist"),
        ({**PLAIN, "terminals": WHOLE["terminals"], "pixels": OBS}, "pixels"),
    ],
)
def test_what_the_general_reader_does_not_understand_is_named_with_options_that_work(tmp_path, arrays, name):
    source = npz(tmp_path / "a.npz", **arrays)
    _, message = refused(source, "--layout", "d4rl")
    assert f": {name!r} " in message
    options = [[option, name] for option in ("--keep", "--drop") if f"{option} {shlex.quote(name)}" in message]
    layout = "--layout", "d4rl", "--max-episode-steps", "unlimited"
    assert options and all(imported(source, *layout, *option)[0]["steps"] >= 4 for option in options)


def test_an_axis_of_episodes_is_not_guessed_at(tmp_path):
    obs = column(*range(12)).reshape(2, 3, 2)
    arrays = {"obs": obs, "actions": obs[..., :1], "rewards": obs[..., 0]}
    for name, filled in {"filled": [3, 2], "size": 1}.items():
        assert (
            f"{name!r} could mark"
            in refused(npz(tmp_path / "a.npz", **arrays, **{name: filled}), "--layout", "d4rl")[1]
        )
    source = npz(tmp_path / "a.npz", **arrays | {"rewards": [1.0, 2.0]})
    assert "--first-axis steps" in refused(source, "--layout", "d4rl")[1]
    assert imported(source, "--layout", "d4rl", "--first-axis", "steps", "--ends", "truncated")[2] == [1]
    assert imported(source, "--layout", "d4rl", "--first-axis", "episodes", "--drop", "rewards")[2] == [2, 2]
    assert imported(npz(source, obs=obs, actions=obs[..., 0]), "--layout", "d4rl")[2] == [2, 2]
    team = npz(source, **arrays, next_obs=obs + 6, dones=[False, True])
    assert imported(team)[1]["reward"].shape == (2, 3)


def test_a_world_models_padding_is_not_taken_for_an_observation(tmp_path):
    flags = {"is_first": OBS[:, 0] == 1, "is_terminal": OBS[:, 0] == 3}
    source = npz(tmp_path / "a.npz", image=OBS, action=OBS, reward=OBS, mask=OBS[:, 0] < 4, **flags)
    assert "'mask' could mark" in refused(source, "--layout", "dreamer")[1]


def test_padded_trajectories_of_torchrl(tmp_path):
    data = split_trajectories(torchrl_steps(3, 9), prefix="collector")
    data.to_h5(tmp_path / "steps.h5").close()
    (buffer := rl.ReplayBuffer(storage=rl.LazyTensorStorage(4))).extend(data)
    buffer.dumps(tmp_path / "dump")
    for source in ("steps.h5", "dump"):
        _, found, lengths = imported(tmp_path / source)
        assert (flat(found["obs"]), lengths) == (list(range(3, 9)), [4, 2])


def test_numbered_groups_are_episodes_in_numeric_order(tmp_path):
    arrays = {
        f"traj_{n}/{name}": values
        for n in range(11)
        for name, values in (WHOLE | {"obs": OBS + n, "next_obs": OBS + n + 1}).items()
    }
    assert flat(imported(hdf5(tmp_path / "a.h5", **arrays))[1]["obs"][::5]) == list(range(1, 12))


def test_a_time_limit_counts_from_each_episodes_start(tmp_path, any_block_size):
    obs = column(*range(6))
    source = npz(tmp_path / "a.npz", obs=obs, next_obs=obs + 1, actions=obs, episode_id=[0, 0, 1, 1, 1, 1])
    assert imported(source, "--max-episode-steps", 3)[2] == [2, 3, 1]


def test_the_advised_renames_give_episodes_and_successors(tmp_path, any_block_size):
    source = npz(tmp_path / "a.npz", **PLAIN, run=[7, 7, 7, 2, 2], pixels=OBS * 2)
    options = "--ends truncated --rename run=episode_id --rename pixels=obs/pixels --rename obs=obs/state"
    _, found, lengths = imported(source, *options.split())
    assert (flat(found["next_obs"]["pixels"]), lengths) == ([4, 6, 24], [2, 1])
    _, found, lengths = imported(npz(source, **PLAIN, next_obs=np.roll(OBS, -1), traj_id=[0, 0, 0, 1, 1]))
    assert lengths == [3, 2] and "is_first" not in found


def test_a_size_among_the_attributes_and_flags_without_rewards(tmp_path):
    with h5py.File(source := hdf5(tmp_path / "a.h5", **WHOLE), "a") as file:
        file.attrs.update(size=3, obs=1, max_episode_steps=9)
    assert "'size' could mark" in refused(source)[1] and imported(source, "--drop", "size")[2] == [3, 2]
    source = hdf5(source, obs=OBS, actions=OBS, terminals=WHOLE["terminals"])
    assert "--layout demos" in refused(source)[1] and imported(source, "--layout", "demos")[2] == [3, 2]
    assert flat(imported(source, "--rename", "terminals=timeouts")[1]["next_obs"]) == [2, 3, 12]


def test_ordinary_extras_need_no_option_and_the_layout_is_printed(tmp_path):
    extras = {"success": OBS[:, 0] > 2, "qpos": OBS, "goal_pos": OBS, "episode_returns": [1.5, 2.5], "seed": 3}
    extras |= {"step_time": OBS[:, 0], "goal_index": [0] * 5, "seeds": [1, 2]}
    code, out, _ = run("import", npz(tmp_path / "a.npz", **WHOLE, **extras), tmp_path / "store")
    assert code == 0 and "\nlayout: d4rl\nepisodes: 2 to 3 steps long; 1 end with a flag\n" in out


@pytest.mark.parametrize("loss", ["jpeg", "video"])
def test_jpeg_and_resize_apply_to_pictures_alone(tmp_path, loss):
    frames = scenes(4)
    pictures = {
        "rgb": frames,
        "chw": channels_first(frames) / np.float32(255),
        "depth": frames[..., :1] * np.float32(0.01),
    }
    arrays = {f"obs/{name}": values for name, values in (pictures | {"joints": np.ones((4, 20, 20))}).items()}
    source = npz(tmp_path / "a.npz", **arrays, actions=OBS[:3])
    result, found, _ = imported(source, f"--{loss}", 90, "--resize", "24x32")
    shapes = {name: values.shape[1:] for name, values in found["next_obs"].items()}
    assert shapes == {"rgb": (24, 32, 3), "chw": (3, 24, 32), "depth": (24, 32, 1), "joints": (20, 20)}
    assert 25 < psnr(found["obs"]["rgb"], frames[:3].reshape(3, 24, 2, 32, 2, 3).mean((2, 4))) < 50
    with replaydb.open(result["store"], mode="r") as store:
        assert [getattr(store.fields[f"obs.{name}"], loss) for name in pictures] == [90, 90, None]
    assert "none among" in refused(npz(source, **WHOLE), f"--{loss}", 90)[1]


def test_n_step_sums_of_an_import_leave_its_discount_out(tmp_path):
    """DrQ-v2's `discount` marks the end, so the first step's would be wrong for a sum."""
    rows = np.arange(5, dtype=np.float32)[:, None]
    np.savez(
        tmp_path / "episode.npz", observation=rows, action=rows, reward=np.sign(rows), discount=np.float32(rows < 4)
    )
    succeed("import", tmp_path / "episode.npz", tmp_path / "store")
    with replaydb.open(tmp_path / "store", mode="r") as store:
        with pytest.raises(replaydb.SchemaError, match=r"'discount'.*leave it out of `fields`"):
            store.sample(8, n_step=3)
        batch = store.sample(64, n_step=3, fields=["obs", "next_obs", "reward", "terminated"])
        np.testing.assert_array_equal(batch["terminated"], batch["obs"][:, 0] >= 1)
