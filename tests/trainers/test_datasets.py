"""Files that Tianshou, d3rlpy, cpprb and joblib wrote, beside what their loaders and OGBench's and robomimic's give."""

import os

import cpprb
import d3rlpy
import joblib
import numpy as np
import pytest
from ogbench.utils import load_dataset
from robomimic.utils import obs_utils
from robomimic.utils.dataset import SequenceDataset
from tianshou.data import Batch, ReplayBuffer, VectorReplayBuffer

from support.converting import flat, imported, refused
from support.layouts import column, write_ogbench, write_robomimic


def tianshou_step(t):
    ends = {"terminated": t % 8 == 3, "truncated": t % 8 == 7}
    return Batch(obs={"x": [t * 1.0]}, act=t, rew=t / 2, obs_next={"x": [t + 1.0]}, info={"cost": -t}, **ends)


@pytest.mark.parametrize("steps", [3, 10, 13])
@pytest.mark.parametrize("envs", [None, 3])
def test_tianshou(tmp_path, steps, envs):
    buffer = VectorReplayBuffer(30, 3) if envs else ReplayBuffer(10)
    for t in range(steps):
        if envs:
            buffer.add(Batch.stack([tianshou_step(t), tianshou_step(t + 100)]), buffer_ids=[0, 2])
        else:
            buffer.add(tianshou_step(t))
    buffer.save_hdf5(source := tmp_path / "buffer.hdf5")
    loaded = type(buffer).load_hdf5(source)
    wanted = loaded[loaded.sample_indices(0)]
    result, found, _ = imported(source)
    assert result["layout"] == "Tianshou" and flat(found["action"]) == sorted(flat(wanted.act)) == flat(wanted.act)
    pairs = {"reward": wanted.rew, "terminated": wanted.terminated, "truncated": wanted.truncated}
    assert all(flat(found[name]) == flat(values) for name, values in pairs.items())
    assert flat(found["next_obs"]["x"]) == flat(wanted.obs_next.x) and flat(found["info"]["cost"]) == flat(
        wanted.info.cost
    )
    renamed = imported(source, "--rename", "_meta/act=action", "--rename", "_meta/obs=obs", "--drop", "info")[1]
    assert flat(renamed["action"]) == flat(wanted.act) and "info" not in renamed


def test_tianshous_offline_data_keep_their_order(tmp_path):
    t = np.arange(5)
    ReplayBuffer.from_data(t, t, t * 1.0, t == 2, t < 0, t == 2, t + 1).save_hdf5(tmp_path / "buffer.hdf5")
    _, found, lengths = imported(tmp_path / "buffer.hdf5")
    assert (flat(found["obs"]), lengths) == (flat(t), [3, 2])


@pytest.mark.parametrize("parts", [1, 2])
def test_d3rlpy(tmp_path, parts):
    t = np.arange(36)
    obs = column(*t)
    flags = {"terminals": t % 6 == 2, "timeouts": t % 6 == 5}
    dataset = d3rlpy.dataset.MDPDataset(obs if parts == 1 else [obs, -obs], obs / 64, obs[:, 0] * 2, **flags)
    with (source := tmp_path / "dataset.h5").open("w+b") as file:
        dataset.dump(file)
    with source.open("rb") as file:
        loaded = d3rlpy.dataset.ReplayBuffer.load(file, d3rlpy.dataset.InfiniteBuffer())
    wanted = [loaded.transition_picker(*loaded.buffer[index]) for index in range(loaded.transition_count)]
    _, found, lengths = imported(source)
    assert lengths == [episode.transition_count for episode in loaded.episodes]
    for index, step in enumerate(wanted):
        seen, following = (found[name] if parts == 1 else found[name]["1"] for name in ("obs", "next_obs"))
        assert flat(seen[index]) == flat(step.observation)[-1:] and found["terminated"][index] == step.terminal
        assert step.terminal or flat(following[index]) == flat(step.next_observation)[-1:]
        assert (found["action"][index], found["reward"][index]) == (step.action, step.reward)


def cpprb_buffer(steps, **options):
    buffer = cpprb.ReplayBuffer(8, {"obs": {"shape": 2}, "act": {}, "rew": {}, "done": {}}, **options)
    for t in range(steps):
        buffer.add(obs=[t, t], act=t, rew=t, done=t == 5, next_obs=[t + 1] * 2)
    return buffer


@pytest.mark.parametrize(("steps", "episodes"), [(7, [6, 1]), (11, [3, 3, 2])])
def test_cpprb(tmp_path, steps, episodes):
    cpprb_buffer(steps, next_of="obs").save_transitions(source := tmp_path / "buffer.npz")
    loaded = cpprb.ReplayBuffer(8, {"obs": {"shape": 2}, "next_obs": {"shape": 2}, "act": {}, "rew": {}, "done": {}})
    loaded.load_transitions(source)
    assert "--trust-pickle" in refused(source)[1]
    (_, found, lengths), wanted = imported(source, "--trust-pickle"), loaded.get_all_transitions()
    pairs = {"obs": "obs", "next_obs": "next_obs", "action": "act", "reward": "rew", "terminated": "done"}
    assert all(flat(found[ours]) == flat(wanted[theirs]) for ours, theirs in pairs.items()) and lengths == episodes


def test_cpprbs_files_that_cannot_be_read_for_certain(tmp_path):
    cpprb_buffer(7, next_of="obs").save_transitions(source := tmp_path / "buffer.npz", safe=False)
    assert "safe=True" in refused(source, "--trust-pickle")[1]
    cpprb_buffer(7).save_transitions(source)
    assert "had not wrapped" in refused(source, "--trust-pickle")[1]
    assert imported(source, "--trust-pickle", "--layout", "d4rl", "--max-episode-steps", "unlimited")[2] == [6]


def test_ogbench(tmp_path):
    wanted = load_dataset(source := write_ogbench(tmp_path / "a.npz"), add_info=True)
    pairs = {"obs": "observations", "next_obs": "next_observations", "action": "actions", "truncated": "terminals"}
    _, found, _ = imported(source)
    assert all(flat(found[ours]) == flat(wanted[theirs]) for ours, theirs in (pairs | {"qpos": "qpos"}).items())


def test_robomimic(tmp_path):
    source = write_robomimic(tmp_path / "demo.hdf5")
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": ["eef"]}})
    wanted = SequenceDataset(os.fspath(source), ["eef"], ["actions", "rewards", "dones"])
    _, found, _ = imported(source)
    assert len(wanted) == len(found.ids)
    for index in range(len(wanted)):
        ours = [found["obs"]["eef"], found["next_obs"]["eef"], found["action"], found["reward"], found["demo_dones"]]
        step = wanted[index]
        theirs = [step["obs"]["eef"], step["next_obs"]["eef"], step["actions"], step["rewards"], step["dones"]]
        assert [flat(values[index]) for values in ours] == list(map(flat, theirs))


@pytest.mark.parametrize("compress", [0, 3])
def test_joblibs_files_are_named(tmp_path, compress):
    joblib.dump({"observations": np.zeros(3)}, tmp_path / "buffer.pkl", compress)
    code, message = refused(tmp_path / "buffer.pkl", "--trust-pickle")
    assert code == 1 and "joblib" in message
