"""The buffer inside SB3's and sb3-contrib's algorithms."""

import ale_py
import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.envs import SimpleMultiObsEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from replaydb.sb3 import PrioritizedDQN, ReplayBuffer
from support.sb3 import assert_same_transitions, mirror

pytestmark = pytest.mark.filterwarnings("ignore:`n_steps=", "ignore:The last trajectory")


def build(algorithm, env, path, policy="MlpPolicy", **options):
    settings = {"buffer_size": 60, "learning_starts": 20, "batch_size": 8, "train_freq": 8, "seed": 0, **options}
    return algorithm(
        policy,
        env,
        policy_kwargs={"net_arch": [8]},
        replay_buffer_class=ReplayBuffer,
        replay_buffer_kwargs={"path": path},
        device="cpu",
        **settings,
    )


def weights(model):
    return model.policy.parameters_to_vector()


def short_episodes(name, n_envs):
    return make_vec_env(lambda: gymnasium.make(name, max_episode_steps=11), n_envs)


def mirrored(model, kind=buffers.ReplayBuffer):
    stock = kind(model.buffer_size, model.observation_space, model.action_space, "cpu", model.n_envs)
    mirror(model, stock)
    return stock


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, SAC, TD3, DDPG, TQC, CrossQ])
def test_algorithms_train_on_the_stock_transitions(tmp_path, algorithm):
    env = VecNormalize(short_episodes("CartPole-v1" if algorithm in (DQN, QRDQN) else "Pendulum-v1", 2))
    model = build(algorithm, env, tmp_path)
    stock, untrained = mirrored(model), weights(model)
    model.learn(96)
    assert_same_transitions(model.replay_buffer, stock, env)
    assert np.isfinite(weights(model)).all()
    assert (weights(model) != untrained).any()


def test_stacked_dict_observations(tmp_path):
    env = VecFrameStack(make_vec_env(SimpleMultiObsEnv, 2), 2)
    model = build(DQN, env, tmp_path, "MultiInputPolicy", buffer_size=12)
    stock = mirrored(model, buffers.DictReplayBuffer)
    model.learn(32)
    assert_same_transitions(model.replay_buffer, stock, draws=200)


def test_pong_stacks_are_exact_and_their_frames_stored_once(tmp_path):
    gymnasium.register_envs(ale_py)
    env = make_atari_env("PongNoFrameskip-v4", 2, seed=0, env_kwargs={"max_episode_steps": 700})
    model = build(DQN, VecFrameStack(env, 4), tmp_path, "CnnPolicy", buffer_size=800, learning_starts=790)
    stock = mirrored(model)
    model.learn(800)

    store = model.replay_buffer.store
    store.flush()
    stored = store[:]
    assert stored["truncated"].sum() == stock.timeouts.sum() >= 4
    assert np.array_equal(stored["obs"], stock.observations.reshape(800, 4, 84, 84))
    assert np.array_equal(stored["next_obs"], stock.next_observations.reshape(800, 4, 84, 84))
    assert store.stats()["live_bytes"] / 800 <= 56_448 / 100


@pytest.mark.parametrize("algorithm", [DQN, PrioritizedDQN, SAC])
def test_seeded_runs_repeat(tmp_path, algorithm):
    env = "Pendulum-v1" if algorithm is SAC else "CartPole-v1"
    first, again, other = (
        weights(build(algorithm, env, tmp_path / str(run), seed=seed, n_steps=2).learn(80))
        for run, seed in enumerate([1, 1, 2])
    )
    assert first.tobytes() == again.tobytes() != other.tobytes()


def test_the_models_n_steps_and_gamma_apply(tmp_path):
    model = build(DQN, "CartPole-v1", tmp_path / "store", n_steps=3, gamma=0.5).learn(40)
    model.save(tmp_path / "model")
    model.replay_buffer.close()
    loaded = DQN.load(tmp_path / "model", replay_buffer_kwargs={"path": tmp_path / "store", "resume": True})
    for buffer in (model.replay_buffer, loaded.replay_buffer):
        batch = buffer.sample(1000)
        found = {tuple(row) for row in np.hstack([batch.rewards, batch.discounts]).tolist()}
        assert found == {(1, 0.5), (1.5, 0.25), (1.75, 0.125)}


def test_the_buffers_own_n_steps_wins(tmp_path):
    options = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"path": tmp_path, "n_steps": 2}}
    buffer = DQN("MlpPolicy", "CartPole-v1", gamma=0.5, n_steps=4, **options).replay_buffer
    assert (buffer.n_steps, buffer.gamma) == (2, 0.5)


@pytest.mark.parametrize("optimize_memory_usage", [False, True])
def test_a_second_learn_starts_a_new_episode(tmp_path, optimize_memory_usage):
    model = build(SAC, "Pendulum-v1", tmp_path, n_steps=4, gamma=0.5, optimize_memory_usage=optimize_memory_usage)
    model.learn(8).learn(8).learn(8, reset_num_timesteps=False)
    store = model.replay_buffer.store
    assert [len(episode) for episode in store.episodes()] == [8, 16]

    batch = model.replay_buffer.sample(1000)
    before_the_reset = (batch.observations.numpy() == store[7]["obs"]).all(axis=1)
    assert batch.discounts[before_the_reset].unique().tolist() == [0.5]
    assert not batch.dones.any()


def test_prioritized_dqn_sets_priorities_to_td_errors(tmp_path):
    model = build(PrioritizedDQN, "CartPole-v1", tmp_path, learning_rate=0, gamma=0.9, n_steps=1).learn(40)
    model.train(gradient_steps=1, batch_size=4000)
    store = model.replay_buffer.store
    steps = store[:].torch()
    with torch.no_grad():
        targets = steps["reward"] + 0.9 * ~steps["terminated"] * model.q_net_target(steps["next_obs"]).amax(dim=1)
        errors = targets - model.q_net(steps["obs"])[torch.arange(40), steps["action"]]
    np.testing.assert_allclose(store.priorities(steps.ids), errors.abs(), rtol=1e-4, atol=1e-6)
    assert model.logger.name_to_value["train/beta"] == 1


def test_prioritized_dqn_is_dqn_when_all_steps_weigh_the_same(tmp_path):
    """With one stored step, both draw the same batch."""
    found = []
    for algorithm in (DQN, PrioritizedDQN):
        model = build(algorithm, "CartPole-v1", tmp_path / algorithm.__name__, buffer_size=1, learning_starts=0)
        found.append(weights(model.learn(8)))
    np.testing.assert_allclose(*found, atol=1e-7)


def test_prioritized_dqn_weighs_its_loss(tmp_path):
    model = build(PrioritizedDQN, "CartPole-v1", tmp_path, learning_rate=0).learn(40)
    store = model.replay_buffer.store
    store.update_priorities(store[:].ids, np.arange(1, 41))
    np.random.seed(0)
    batch = model.replay_buffer.sample(64, beta=1)
    np.random.seed(0)
    model.train(gradient_steps=1, batch_size=64)
    errors = torch.as_tensor(store.priorities(batch.ids))
    losses = torch.nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")
    expected = (losses * batch.weights.flatten() / batch.weights.max()).mean().item()
    assert model.logger.name_to_value["train/loss"] == pytest.approx(expected, rel=1e-4)
    assert expected < 0.9 * losses.mean()


def test_prioritized_dqn_refuses_a_uniform_buffer():
    with pytest.raises(TypeError, match="PrioritizedReplayBuffer"):
        PrioritizedDQN("MlpPolicy", "CartPole-v1", replay_buffer_class=buffers.ReplayBuffer)
