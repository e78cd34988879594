"""Importing buffers that Stable-Baselines3 has filled and saved."""

import os
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.save_util import save_to_pkl

import replaydb.sb3
from support.converting import assert_same, contents, fail, succeed


def cartpole(envs):
    return make_vec_env(lambda: gymnasium.make("CartPole-v1", max_episode_steps=15), envs, seed=0)


def import_saved(model, folder):
    model.save_replay_buffer(folder / "buffer.pkl")
    return succeed("import", folder / "buffer.pkl", folder / "store", "--trust-pickle")


@pytest.mark.parametrize(("envs", "steps"), [(1, 150), (3, 450), (1, 450)])
def test_the_steps_are_those_that_sb3_samples(tmp_path, envs, steps, monkeypatch):
    model = DQN("MlpPolicy", cartpole(envs), buffer_size=300, learning_starts=1000, train_freq=1, seed=0).learn(steps)
    result = import_saved(model, tmp_path)
    assert (result["format"], result["steps"], result["capacity"]) == ("sb3", min(steps, 300), 300)

    buffer = model.replay_buffer
    slots = np.arange(steps // envs)[-buffer.buffer_size :] % buffer.buffer_size
    monkeypatch.setattr(np.random, "randint", lambda *_, **__: np.tile(np.arange(envs), len(slots)))
    theirs = buffer._get_samples(np.repeat(slots, envs))
    found, lengths = contents(tmp_path / "store")
    expected = {
        "obs": theirs.observations.numpy(),
        "action": theirs.actions.numpy()[:, 0],
        "reward": theirs.rewards.numpy()[:, 0],
        "next_obs": theirs.next_observations.numpy(),
        "terminated": theirs.dones.numpy()[:, 0] == 1,
        "truncated": buffer.timeouts[slots].reshape(-1) == 1,
    }
    assert_same(found, expected)
    assert found["terminated"].any() and found["truncated"].any()
    assert max(lengths) == 15 and len(lengths) == buffer.dones[slots[:-1]].sum() + envs


def test_training_goes_on_from_the_imported_store(tmp_path):
    import_saved(DQN("MlpPolicy", cartpole(2), buffer_size=300, learning_starts=1000).learn(80), tmp_path)
    options = {"path": tmp_path / "store", "resume": True}
    settings = {"replay_buffer_class": replaydb.sb3.ReplayBuffer, "replay_buffer_kwargs": options}
    model = DQN("MlpPolicy", cartpole(2), buffer_size=300, learning_starts=0, **settings).learn(16)
    assert len(model.replay_buffer.store) == 96
    model.replay_buffer.close()


def test_her_buffers_keep_their_dict_observations(tmp_path):
    settings = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": {"copy_info_dict": True}}
    env = BitFlippingEnv(4, discrete_obs_space=True)
    model = DQN("MultiInputPolicy", env, buffer_size=100, learning_starts=1000, **settings).learn(40)
    import_saved(model, tmp_path)
    found, _ = contents(tmp_path / "store")
    for name, arrays in (
        ("obs", model.replay_buffer.observations),
        ("next_obs", model.replay_buffer.next_observations),
    ):
        assert_same(found[name], {key: array[:40, 0, 0] for key, array in arrays.items()})


def test_optimize_memory_usage_skips_the_overwritten_slot(tmp_path):
    space = spaces.Box(0, 99, (1,))
    buffer = ReplayBuffer(4, space, space, optimize_memory_usage=True, handle_timeout_termination=False)
    for t in range(6):
        buffer.add(np.array([[t]]), np.array([[t + 1]]), np.array([[t]]), np.array([t]), np.array([False]), [{}])
    save_to_pkl(tmp_path / "buffer.pkl", buffer)
    assert succeed("import", tmp_path / "buffer.pkl", tmp_path / "store", "--trust-pickle")["rows_left_out"] == 1
    found, _ = contents(tmp_path / "store")
    assert [found[name].reshape(-1).tolist() for name in ("obs", "reward", "next_obs")] == [
        [3, 4, 5],
        [3, 4, 5],
        [4, 5, 6],
    ]


@pytest.fixture
def image_buffer():
    observed = spaces.Dict(camera=spaces.Box(0, 255, (3, 64, 64), np.uint8), joints=spaces.Box(-1, 1, (2,)))
    buffer = DictReplayBuffer(20, observed, spaces.Box(-1, 1, (2, 2)))
    for _ in range(12):
        obs, next_obs = ({key: value[None] for key, value in observed.sample().items()} for _ in range(2))
        buffer.add(obs, next_obs, buffer.action_space.sample()[None], np.ones(1), np.zeros(1), [{}])
    return buffer


@pytest.mark.parametrize("protocol", [4, 5])
def test_large_arrays_under_both_protocols(tmp_path, image_buffer, protocol):
    with (tmp_path / "buffer").open("wb") as file:
        pickle.dump(image_buffer, file, protocol)
    succeed("import", tmp_path / "buffer", tmp_path / "store", "--trust-pickle")
    found, _ = contents(tmp_path / "store")
    assert_same(found["next_obs"], {key: array[:12, 0] for key, array in image_buffer.next_observations.items()})
    assert_same(found["action"], image_buffer.actions[:12, 0].reshape(12, 2, 2))


def test_a_cut_pickle(tmp_path, image_buffer):
    save_to_pkl(tmp_path / "buffer.pkl", image_buffer)
    os.truncate(tmp_path / "buffer.pkl", 300_000)
    assert "damaged or incomplete" in fail("import", tmp_path / "buffer.pkl", tmp_path / "store", "--trust-pickle")[1]


def test_a_pickle_is_not_loaded_unless_trusted(tmp_path, image_buffer, monkeypatch):
    save_to_pkl(tmp_path / "buffer.pkl", image_buffer)
    monkeypatch.setattr("replaydb.convert._readers.sb3.load_mapped", lambda file: pytest.fail("it was loaded"))
    code, message = fail("import", tmp_path / "buffer.pkl", tmp_path / "store")
    assert code == 2 and "--trust-pickle" in message


def test_other_files_of_sb3_are_refused(tmp_path):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=10).save(tmp_path / "model.zip")
    assert "save_replay_buffer" in fail("import", tmp_path / "model.zip", tmp_path / "store")[1]
    save_to_pkl(tmp_path / "space.pkl", spaces.Discrete(2))
    assert "Discrete, not" in fail("import", tmp_path / "space.pkl", tmp_path / "store", "--trust-pickle")[1]
