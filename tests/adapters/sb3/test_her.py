"""The buffer for hindsight experience replay, compared with SB3's own."""

import pickle
from collections import Counter

import gymnasium
import numpy as np
import pytest
import stable_baselines3
from gymnasium import spaces
from scipy.stats import chi2_contingency
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

import replaydb
from replaydb.sb3 import HerReplayBuffer
from support.sb3 import COUNTER, assert_same_transitions, collector, layout, mirror

GOAL_SPACE = spaces.Dict(dict.fromkeys(["observation", "achieved_goal", "desired_goal"], COUNTER))


class GoalEnv(gymnasium.Env):
    observation_space = GOAL_SPACE
    action_space = spaces.Discrete(2)

    def compute_reward(self, achieved, desired, infos):
        return (desired - achieved)[:, 0] + np.array([info.get("bonus", 0) for info in infos])


def her(kind=HerReplayBuffer, n_envs=1, size=100, **options):
    return kind(size, GOAL_SPACE, GoalEnv.action_space, make_vec_env(GoalEnv), "cpu", n_envs, **options)


def add(buffer, t, done):
    """Env i counts from 100 i. The real goal is -1."""
    count = np.float32(t + 100 * np.arange(buffer.n_envs))[:, None]
    obs, next_obs = ({"observation": c, "achieved_goal": c, "desired_goal": c * 0 - 1} for c in (count, count + 1))
    infos = [{"bonus": t / 64, "text": "x" * int(t), "TimeLimit.truncated": bool(ended and t % 2)} for ended in done]
    buffer.add(obs, next_obs, np.zeros(buffer.n_envs, int), np.full(buffer.n_envs, -7.0), np.array(done), infos)


def feed(buffer):
    """Episodes of 3 and 4 steps, and an open one in each env."""
    for t in range(10):
        add(buffer, t, [t % 3 == 2, t % 4 == 3])
    return buffer


def goals(buffer, draws=1000):
    """How often each step comes with each goal."""
    obs = buffer.sample(draws).observations
    return Counter(map(tuple, np.hstack([obs["observation"], obs["desired_goal"]]).tolist()))


@pytest.mark.parametrize("copy_info_dict", [False, True])
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_relabels_as_the_stock_buffer_does(tmp_path, strategy, copy_info_dict):
    options = {"n_envs": 2, "goal_selection_strategy": strategy, "copy_info_dict": copy_info_dict}
    ours, stock = feed(her(path=tmp_path, **options)), feed(her(stable_baselines3.HerReplayBuffer, **options))
    assert_same_transitions(ours, stock)
    found, expected = goals(ours, 5000), goals(stock, 5000)
    assert chi2_contingency([[counts[key] for key in expected] for counts in (found, expected)]).pvalue > 1e-3


@pytest.mark.parametrize(("n_sampled_goal", "real"), [(0, 10), (1, 5), (4, 2)])
def test_real_steps_come_first(tmp_path, n_sampled_goal, real):
    batch = feed(her(path=tmp_path, n_envs=2, n_sampled_goal=n_sampled_goal)).sample(10)
    assert (batch.rewards.flatten() == -7).tolist() == [True] * real + [False] * (10 - real)


def test_needs_a_finished_episode_however_rare(tmp_path):
    buffer = her(path=tmp_path, size=1000)
    add(buffer, 0, [False])
    with pytest.raises(RuntimeError, match="learning_starts"):
        buffer.sample(4)
    add(buffer, 1, [True])
    for t in range(2, 900):
        add(buffer, t, [False])
    assert {step for step, _ in goals(buffer, 32)} == {0, 1}


def test_goals_cross_neither_a_reset_nor_the_oldest_step(tmp_path):
    buffer = her(path=tmp_path, size=4, goal_selection_strategy="episode")
    for t in (0, 1, 2, 10, 11):
        add(buffer, t, [t == 11])
    relabelled = {pair for pair in goals(buffer) if pair[1] != -1}
    assert relabelled == {(1, 2), (1, 3), (2, 2), (2, 3), (10, 11), (10, 12), (11, 11), (11, 12)}


@pytest.mark.parametrize(("truncate", "finals"), [(True, {(0, 2), (1, 2), (2, 3)}), (False, {(0, 3), (1, 3), (2, 3)})])
def test_a_loaded_buffer_cuts_or_continues_its_last_episode(tmp_path, truncate, finals):
    buffer = her(path=tmp_path, goal_selection_strategy="final")
    add(buffer, 0, [False])
    add(buffer, 1, [False])
    loaded = pickle.loads(pickle.dumps(buffer))
    buffer.close()
    loaded.set_env(buffer.env)
    if truncate:
        loaded.truncate_last_trajectory()
        assert {step for step, _ in goals(loaded)} == {0, 1}
    add(loaded, 2, [True])
    assert {pair for pair in goals(loaded) if pair[1] != -1} == finals


@pytest.mark.parametrize(
    ("algorithm", "env_options"),
    [(DQN, {}), (DQN, {"discrete_obs_space": True}), (DQN, {"image_obs_space": True}), (SAC, {"continuous": True})],
)
def test_trains_saves_and_loads(tmp_path, algorithm, env_options):
    env = make_vec_env(lambda: BitFlippingEnv(3, **env_options), 2)
    model = algorithm(
        "MultiInputPolicy",
        env,
        learning_starts=12,
        batch_size=8,
        train_freq=4,
        policy_kwargs={"net_arch": [8]},
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"path": tmp_path / "store"},
        device="cpu",
        seed=0,
    ).learn(24)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.learn(8).replay_buffer.close()

    loaded = algorithm.load(tmp_path / "model", env, device="cpu")
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert len(loaded.replay_buffer.store) == 24
    stock = stable_baselines3.HerReplayBuffer(100, env.observation_space, env.action_space, env, "cpu", 2)
    mirror(loaded, stock)
    loaded.learn(16)
    assert layout(loaded.replay_buffer.sample(8)) == layout(stock.sample(8))


def test_vec_normalize_applies_after_relabelling(tmp_path):
    env = VecNormalize(make_vec_env(GoalEnv))
    env.ret_rms.var = np.float64(4)
    env.obs_rms["desired_goal"].var[:] = 400
    ours, stock = feed(her(path=tmp_path, n_envs=2)), feed(her(stable_baselines3.HerReplayBuffer, n_envs=2))
    assert_same_transitions(ours, stock, env)


@pytest.mark.parametrize(
    ("name", "value"), [("goal_selection_strategy", "past"), ("n_steps", 3), ("n_sampled_goal", -1)]
)
def test_bad_options_are_named(tmp_path, name, value):
    with pytest.raises(ValueError, match=name):
        her(path=tmp_path, **{name: value})


def test_nothing_grows_with_buffer_size(tmp_path):
    buffer = feed(her(path=tmp_path, n_envs=2, size=10**12, copy_info_dict=True))
    assert len(buffer.sample(8).rewards) == 8
    buffer.close()
    assert replaydb.open(tmp_path).stats()["disk_bytes"] < 4 * 2**20


def test_one_reward_for_a_whole_batch_raises(tmp_path, monkeypatch):
    buffer = feed(her(path=tmp_path, n_envs=2))
    monkeypatch.setattr(GoalEnv, "compute_reward", lambda _, achieved, desired, __: np.linalg.norm(achieved - desired))
    with pytest.raises(ValueError, match="compute_reward must return a reward for each of the 8"):
        buffer.sample(10)


def test_a_timeout_without_done_ends_no_episode(tmp_path):
    ours, stock = (
        her(path=tmp_path, n_envs=2, copy_info_dict=True),
        her(stable_baselines3.HerReplayBuffer, n_envs=2, copy_info_dict=True),
    )
    for t in range(3):
        obs, next_obs = (dict.fromkeys(GOAL_SPACE, np.float32([[c], [c + 100]])) for c in (t, t + 1))
        for buffer in (ours, stock):
            buffer.add(obs, next_obs, np.zeros(2), 0, [t == 2] * 2, [{"TimeLimit.truncated": t == 0, "bonus": t}])
    assert_same_transitions(ours, stock)


def test_a_new_goal_keeps_the_values_of_the_achieved_one(tmp_path):
    space = spaces.Dict({**GOAL_SPACE, "desired_goal": spaces.Box(-9, 9, (1,), np.int64)})
    arguments = 8, space, GoalEnv.action_space, make_vec_env(GoalEnv), "cpu"
    ours, stock = HerReplayBuffer(*arguments, path=tmp_path), stable_baselines3.HerReplayBuffer(*arguments)
    for t in (0.5, 1.5):
        for buffer in (ours, stock):
            add(buffer, t, [t == 1.5])
    assert_same_transitions(ours, stock)


@pytest.mark.parametrize(
    "name", ["_get_samples", "_get_real_samples", "_get_virtual_samples", "_sample_goals", "_compute_episode_length"]
)
def test_an_override_that_would_not_be_called_is_refused(tmp_path, name):
    buffer = feed(her(type("Mine", (HerReplayBuffer,), {name: lambda *_: None}), n_envs=2, path=tmp_path))
    with pytest.raises(NotImplementedError, match=f"Mine.{name}"):
        buffer.sample(4)


def test_writes_take_effect_or_are_refused(tmp_path):
    ours = feed(her(path=tmp_path, n_envs=2))
    ours.goal_selection_strategy, ours.n_sampled_goal = "final", 1
    assert_same_transitions(
        ours, feed(her(stable_baselines3.HerReplayBuffer, n_envs=2, goal_selection_strategy="final"))
    )
    assert (ours.sample(10).rewards == -7).sum() == 5
    for name, value in {"n_steps": 3, "copy_info_dict": True}.items():
        with pytest.raises((AttributeError, ValueError), match=name):
            setattr(ours, name, value)
    with pytest.raises(AttributeError, match="ep_length cannot be set"):
        ours.ep_length = np.zeros(1)


@pytest.mark.filterwarnings("ignore:`n_steps=")
def test_says_that_the_models_n_steps_has_no_effect(tmp_path):
    with pytest.warns(UserWarning, match="HER relabels single steps"):
        collector(tmp_path, env=BitFlippingEnv(3), policy="MultiInputPolicy", kind=HerReplayBuffer, n_steps=3)


def test_extend_from_takes_a_stock_buffer_with_its_infos(tmp_path):
    ours, stock = (
        her(path=tmp_path, n_envs=2, copy_info_dict=True),
        feed(her(stable_baselines3.HerReplayBuffer, n_envs=2, copy_info_dict=True)),
    )
    assert ours.extend_from(stock) == 20
    with pytest.warns(UserWarning, match="last trajectory"):
        stock.truncate_last_trajectory()
    assert_same_transitions(ours, stock)
