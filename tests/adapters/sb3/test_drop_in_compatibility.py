"""What works on SB3's own buffers works the same here, or is refused by name."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common import buffers

import replaydb
from replaydb.sb3 import PrioritizedDQN, PrioritizedReplayBuffer, ReplayBuffer
from support.sb3 import COUNTER, add_counter, assert_same_transitions, collector, counters, observations, rows

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VECTOR = spaces.Box(-9, 9, (2,), np.float32)
BYTES = spaces.Box(0, 255, (2,), np.uint8)
TIMEOUT = "TimeLimit.truncated"


def add_plain_step(buffer, **changes):
    obs = np.arange(2.0 * buffer.n_envs).reshape(-1, 2)
    step = {"obs": obs, "next_obs": obs + 1, "action": -obs, "reward": obs[:, 0], "done": np.ones(len(obs), bool)}
    buffer.add(**{**step, "infos": [{}] * len(obs), **changes})


def counting(path, size=8, kind=ReplayBuffer, **options):
    return kind(size, COUNTER, spaces.Discrete(2), "cpu", path=path, resume=True, **options)


@pytest.mark.parametrize(
    ("n_envs", "space", "changes"),
    [
        (1, VECTOR, {"infos": [{TIMEOUT: np.array([True])}]}),
        (1, VECTOR, {"infos": [{TIMEOUT: np.array([False])}]}),
        (4, VECTOR, {"infos": [{TIMEOUT: flag} for flag in (np.True_, 0, 1.0, False)]}),
        (4, VECTOR, {"infos": [{TIMEOUT: True}]}),
        (4, VECTOR, {"infos": [{TIMEOUT: np.array([True, False, False, True])}]}),
        (4, VECTOR, {"infos": np.array([{TIMEOUT: True}, {}, {}, {}]), "done": [0, 1, 0, 1]}),
        (4, VECTOR, {"reward": 0.5}),
        (4, VECTOR, {"reward": [[1, 2, 3, 4]], "done": True}),
        (4, VECTOR, {"reward": np.array([1e-50]), "done": np.array([0.0, 1.0, 0.0, 1.0])}),
        (4, VECTOR, {"reward": np.array([np.nan, np.inf, 1, 2], object)}),
        (4, VECTOR, {"obs": [7, 8], "next_obs": np.arange(4)[:, None]}),
        (2, VECTOR, {"obs": [7, 8], "next_obs": 0}),
        (4, VECTOR, {"obs": torch.ones(4, 2), "action": torch.arange(8)}),
        (4, VECTOR, {"action": np.arange(8).reshape(2, 4)}),
        (4, VECTOR, {"obs": np.arange(8, dtype=">f4").reshape(2, 4).T}),
        (1, BYTES, {"obs": [[300, -1]], "next_obs": [[1.9, 2.1]]}),
        (4, spaces.Discrete(9), {"obs": np.arange(4).reshape(2, 2), "next_obs": np.arange(4.0)}),
        (4, spaces.Dict(a=VECTOR), {"obs": {"a": 1, "unlisted": 2}, "next_obs": {"a": [3, 4]}}),
    ],
)
@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_takes_what_the_stock_buffer_takes(tmp_path, n_envs, space, changes):
    arguments = 8, space, VECTOR, "cpu", n_envs
    kind = buffers.DictReplayBuffer if isinstance(space, spaces.Dict) else buffers.ReplayBuffer
    ours, stock = ReplayBuffer(*arguments, path=tmp_path), kind(*arguments)
    for buffer in (ours, stock):
        add_plain_step(buffer, **changes)
    assert_same_transitions(ours, stock, draws=100)


def test_infos_may_be_an_iterator(tmp_path):
    buffer = ReplayBuffer(8, VECTOR, VECTOR, "cpu", 2, path=tmp_path)
    add_plain_step(buffer, infos=iter([{TIMEOUT: True}, {TIMEOUT: False}]))
    assert buffer.store[:]["truncated"].tolist() == [True, False]


def test_only_some_envs_may_give_their_timeout_as_an_array(tmp_path):
    buffer = ReplayBuffer(8, VECTOR, VECTOR, "cpu", 3, path=tmp_path)
    add_plain_step(buffer, infos=[{}, {TIMEOUT: np.array([True])}, {TIMEOUT: np.array([False])}])
    assert buffer.store[:]["terminated"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"done": [0.5, 0, 0, 0]}, "done"),
        ({"infos": [{TIMEOUT: 0.5}] * 4}, TIMEOUT),
        ({"infos": [{TIMEOUT: True}] * 3}, "truncated"),
        ({"reward": [1, 2]}, "reward"),
        ({"reward": "high"}, "reward"),
        ({"obs": [[1], [2, 3]]}, "obs"),
        ({"action": np.zeros(2)}, "action"),
    ],
)
def test_what_cannot_be_stored_is_named(tmp_path, changes, name):
    buffer = ReplayBuffer(8, VECTOR, VECTOR, "cpu", 4, path=tmp_path)
    with pytest.raises(replaydb.SchemaError, match=name):
        add_plain_step(buffer, **changes)
    assert buffer.size() == 0


def test_sizes_and_spaces_that_a_store_cannot_have_are_named(tmp_path):
    with pytest.raises(ValueError, match="batch_size"):
        counting(tmp_path).sample(0)
    with pytest.raises(ValueError, match="at least one key"):
        ReplayBuffer(8, spaces.Dict(), VECTOR, path=tmp_path)
    with pytest.raises(TypeError, match="must be strings"):
        ReplayBuffer(8, spaces.Dict({1: VECTOR}), VECTOR, path=tmp_path)


def test_extend_adds_each_row_and_refuses_keywords(tmp_path):
    ours, stock = counting(tmp_path), buffers.ReplayBuffer(8, COUNTER, spaces.Discrete(2), "cpu")
    t = np.arange(3).reshape(3, 1)
    for buffer in (ours, stock):
        buffer.extend(t, t + 1, t % 2, t, t == 2, [[{}]] * 3)
    assert_same_transitions(ours, stock)
    with pytest.raises(TypeError, match="'obs'"):
        ours.extend(obs=t)


class Hooks:
    """Overrides each method that SB3's buffers call while they sample."""

    def to_torch(self, array, copy=True):
        return torch.tensor(array, dtype=torch.float64)

    @staticmethod
    def _normalize_obs(obs, env=None):
        return obs * 2

    @staticmethod
    def _normalize_reward(reward, env=None):
        assert reward.ndim == 2
        return np.minimum(reward, 2) + 1

    @staticmethod
    def _maybe_cast_dtype(dtype):
        return np.float16


@pytest.mark.parametrize("options", [{}, {"n_steps": 3, "gamma": 0.5}])
def test_a_subclass_that_overrides_the_hooks_gets_the_stock_result(tmp_path, options):
    stock_kind = buffers.NStepReplayBuffer if options else buffers.ReplayBuffer
    ours = type("Ours", (Hooks, ReplayBuffer), {})(8, COUNTER, COUNTER, "cpu", path=tmp_path, **options)
    stock = type("Stock", (Hooks, stock_kind), {})(8, COUNTER, COUNTER, "cpu", **options)
    for t in range(6):
        for buffer in (ours, stock):
            buffer.add([t], [t + 1], np.array([t / 10]), t, t == 3, [{}])
    assert_same_transitions(ours, stock)


def test_a_prioritized_buffer_refuses_an_override_of_get_samples_by_name(tmp_path):
    class Augmenting(PrioritizedReplayBuffer):
        def _get_samples(self, batch_inds, env=None):
            return "mine"

    class WithItsOwnSample(Augmenting):
        def sample(self, batch_size, env=None):
            return self._get_samples(None)

    buffer = counting(tmp_path, kind=Augmenting)
    add_counter(buffer, 0)
    buffer.close()
    with pytest.raises(NotImplementedError, match=r"Augmenting\._get_samples.*sample\(\)"):
        buffer.sample(1)
    assert counting(tmp_path, kind=WithItsOwnSample).sample(1) == "mine"

    class BuildingOnSample(Augmenting):
        def sample(self, batch_size, env=None):
            return self._get_samples(None), super().sample(batch_size).observations.tolist()

    with pytest.raises(NotImplementedError, match=r"BuildingOnSample\._get_samples.*never calls it"):
        counting(tmp_path, kind=BuildingOnSample).sample(1)
    plain = counting(tmp_path, kind=PrioritizedReplayBuffer)
    with pytest.raises(NotImplementedError, match="_get_samples"):
        plain._get_samples = Augmenting._get_samples


def test_a_stock_subclass_as_a_second_base_must_come_first(tmp_path):
    class Doubling(buffers.ReplayBuffer):
        def add(self, obs, *rest):
            super().add(obs * 2, *rest)

    with pytest.raises(TypeError, match=r"Doubling\.add.*before"):
        counting(tmp_path, kind=type("Hidden", (ReplayBuffer, Doubling), {}))
    buffer = counting(tmp_path, kind=type("Called", (Doubling, ReplayBuffer), {}))
    add_counter(buffer, 3)
    assert counters(buffer) == [6]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pos", 0),
        ("full", False),
        ("observation_space", VECTOR),
        ("action_dim", 2),
        ("rewards", np.zeros((8, 1))),
        ("observations", None),
        ("buffer_size", 16),
    ],
)
def test_a_write_that_could_have_no_effect_is_refused(tmp_path, name, value):
    buffer = counting(tmp_path)
    add_counter(buffer, 1)
    with pytest.raises(AttributeError, match=f"{name} cannot be set"):
        setattr(buffer, name, value)
    assert (buffer.pos, buffer.buffer_size, counters(buffer)) == (1, 8, [1])


def test_a_space_may_be_given_other_bounds(tmp_path):
    buffer = counting(tmp_path)
    buffer.observation_space = narrow = spaces.Box(0, 9, (1,), np.float32)
    add_counter(buffer, 1)
    assert (buffer.observation_space, counters(buffer)) == (narrow, [1])


def test_a_done_that_is_a_sum_of_two_flags_is_true(tmp_path):
    buffer = ReplayBuffer(8, VECTOR, VECTOR, "cpu", 3, path=tmp_path)
    add_plain_step(buffer, done=np.array([0, 1, 1]) + np.array([0.0, 0.0, 1.0]))
    assert buffer.store[:]["terminated"].tolist() == [False, True, True]


@pytest.mark.parametrize("optimized", [False, True])
def test_a_write_to_dones_points_to_the_call_that_cuts_an_episode(tmp_path, optimized):
    buffer = counting(tmp_path, optimize_memory_usage=optimized)
    add_counter(buffer, 0)
    with pytest.raises(ValueError, match=r"dones is read-only.*buffer\.store\.end_episode\(\)"):
        buffer.dones[buffer.pos - 1] = True
    buffer.store.end_episode()
    add_counter(buffer, 1)
    assert [len(episode) for episode in buffer.store.episodes()] == [1, 1]


def test_other_writes_take_effect(tmp_path):
    buffer = counting(tmp_path)
    buffer.buffer_size, buffer.n_envs, buffer.n_steps, buffer.gamma = 8, 2, 2, 0.5
    buffer.handle_timeout_termination = False
    add_counter(buffer, 1)
    add_counter(buffer, 2, timeout=True)
    batch = buffer.sample(100)
    assert {tuple(row) for row in np.hstack([batch.observations, batch.rewards, batch.dones]).tolist()} == {
        (1, 2, 1),
        (2, 2, 1),
    }
    assert (buffer.size(), buffer.buffer_size, len(buffer.store)) == (2, 4, 4)


def test_a_shallow_copy_shares_the_steps_and_makes_no_save(tmp_path):
    buffer = counting(tmp_path)
    add_counter(buffer, 0)
    twin = copy.copy(buffer)
    add_counter(buffer, 1)
    add_counter(twin, 2)
    assert (counters(buffer), buffer.store.checkpoints()) == ([0, 1, 2], [])


def test_prioritized_dqn_names_a_uniform_buffer_that_was_loaded(tmp_path):
    (tmp_path / "buffer.pkl").write_bytes(pickle.dumps(collector(tmp_path / "uniform").learn(4).replay_buffer))
    model = collector(tmp_path / "own", PrioritizedDQN, learning_starts=0)
    model.load_replay_buffer(tmp_path / "buffer.pkl")
    with pytest.raises(TypeError, match="needs a PrioritizedReplayBuffer"):
        model.learn(4)


@pytest.mark.parametrize("loaded_before", [False, True])
def test_loading_a_stock_pickle_warns_and_extend_from_moves_it_in(tmp_path, loaded_before):
    stock = DQN("MlpPolicy", "CartPole-v1", buffer_size=50).learn(12)
    stock.save_replay_buffer(tmp_path / "stock")
    model = collector(tmp_path / "store")
    if loaded_before:
        model.save_replay_buffer(tmp_path / "own")
        model.load_replay_buffer(tmp_path / "own")
    with pytest.warns(UserWarning, match="in RAM.*extend_from"):
        model.load_replay_buffer(tmp_path / "stock")

    model = collector(tmp_path / "store")
    assert model.replay_buffer.extend_from(tmp_path / "stock") == 12
    assert observations(model.learn(4))[:12] == stock.replay_buffer.observations[:12, 0].tolist()
    assert model.replay_buffer.size() == 16


def test_a_stock_buffer_that_is_assigned_after_training_warns_too(tmp_path):
    model = collector(tmp_path).learn(4)
    with pytest.warns(UserWarning, match="in RAM"):
        model.replay_buffer = buffers.ReplayBuffer(8, model.observation_space, model.action_space)
        gc.collect()  # the callback of learn() refers to the old buffer, and to itself


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (buffers.ReplayBuffer, {"n_envs": 2}),
        (buffers.NStepReplayBuffer, {"n_envs": 2, "n_steps": 3, "gamma": 0.5}),
        (buffers.ReplayBuffer, {"optimize_memory_usage": True, "handle_timeout_termination": False}),
    ],
)
@pytest.mark.parametrize("steps", [3, 11])
def test_extend_from_gives_the_stock_transitions_oldest_first(tmp_path, kind, options, steps):
    stock = kind(8, COUNTER, spaces.Discrete(2), "cpu", **options)
    for t in range(steps):
        add_counter(stock, t, done=t == 8, timeout=t in (1, 9))
    ours = counting(tmp_path, **options)
    ours.extend_from(stock)
    assert rows(ours.sample(500)) == rows(stock.sample(500))
    stored = ours.store[:]["obs"].flatten().tolist()
    assert stored == sorted(stored)


def test_extend_from_names_what_it_cannot_take(tmp_path):
    buffer = counting(tmp_path / "store", 2)
    with pytest.raises(replaydb.SchemaError, match="shapes"):
        buffer.extend_from(buffers.ReplayBuffer(8, VECTOR, spaces.Discrete(2)))
    with pytest.raises(TypeError, match="load_replay_buffer"):
        buffer.extend_from(counting(tmp_path / "other"))
    stock = buffers.ReplayBuffer(8, COUNTER, spaces.Discrete(2), n_envs=2)
    for t in range(3):
        add_counter(stock, t)
    with pytest.warns(UserWarning, match="newest 2 of these 6"):
        buffer.extend_from(stock)
    assert counters(buffer) == [2]
