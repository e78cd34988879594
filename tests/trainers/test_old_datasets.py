"""Files that SB3 1.7, Minari 0.4 and imitation 0.3 wrote, beside what their loaders give."""

import gymnasium
import minari
import numpy as np
import pytest
from imitation.data import types
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from support.converting import flat, imported, refused
from support.layouts import column


@pytest.mark.parametrize("steps", [18, 47])
def test_sb3s_her(tmp_path, steps):
    her = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": {"max_episode_length": 5}}
    model = DQN("MultiInputPolicy", BitFlippingEnv(12, max_steps=5), buffer_size=30, train_freq=1, seed=0, **her)
    added, add = [], model.replay_buffer.add
    model.replay_buffer.add = lambda obs, *rest: (added.append((obs["observation"].copy(), rest[1])), add(obs, *rest))
    model.learn(steps)
    del model.replay_buffer.add
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    _, found, lengths = imported(tmp_path / "buffer.pkl", "--trust-pickle")
    loaded = model.replay_buffer  # old Gym cannot unpickle its spaces beside this NumPy
    assert lengths == [5] * min(steps // 5, 5) + [loaded.current_idx] and loaded.current_idx == steps % 5
    obs, actions = zip(*added[-sum(lengths) :], strict=True)
    assert flat(found["obs"]["observation"]) == flat(obs) and flat(found["action"]) == flat(actions)
    assert found["action"].dtype == np.int64


@pytest.mark.parametrize("env", ["CartPole-v1", "Blackjack-v1"])
def test_minari(tmp_path, monkeypatch, env):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(gymnasium.make(env))
    for seed in range(12):
        collector.reset(seed=seed)
        while not any(collector.step(collector.action_space.sample())[2:4]):
            pass
    collector.create_dataset("random-v0")
    episodes = list(minari.load_dataset("random-v0"))
    result, found, lengths = imported(tmp_path / "random-v0")
    assert result["layout"] == "Minari 0.4" and lengths == [episode.total_timesteps for episode in episodes]
    is_tuple = isinstance(found["obs"], dict)
    following = np.concatenate([(one.observations[1] if is_tuple else one.observations)[1:] for one in episodes])
    assert flat(found["next_obs"]["1"] if is_tuple else found["next_obs"]) == flat(following)
    for ours, theirs in {"action": "actions", "reward": "rewards", "terminated": "terminations"}.items():
        assert flat(found[ours]) == flat(np.concatenate([getattr(episode, theirs) for episode in episodes]))


@pytest.mark.parametrize("count", [1, 3])
def test_imitation(tmp_path, count):
    def trajectory(index):
        obs = column(*range(10 * index, 10 * index + index + 3))
        return types.TrajectoryWithRew(obs, -obs[1:], None, index == 1, obs[1:, 0] / 2)

    types.save(source := tmp_path / "rollouts.npz", list(map(trajectory, range(count))))
    with np.load(source, allow_pickle=True) as file:
        arrays = dict(file)
    loaded = types.load(source) if count > 1 else [trajectory(0)]  # its loader fails on one alone
    _, found, lengths = imported(source)
    assert lengths == list(map(len, loaded)) and found["terminated"].sum() == sum(one.terminal for one in loaded)
    for name, pick in {
        "next_obs": lambda one: one.obs[1:],
        "action": lambda one: one.acts,
        "reward": lambda one: one.rews,
    }.items():
        assert flat(found[name]) == flat(np.concatenate(list(map(pick, loaded))))
    np.savez(source, **arrays | {"obs": arrays["obs"][1:]})
    assert refused(source)[0] == 5
