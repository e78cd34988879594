"""The SB3 buffer holds and samples the same transitions as SB3's own."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import replaydb
from replaydb.sb3 import PrioritizedReplayBuffer, ReplayBuffer
from support.sb3 import COUNTER, add_counter, assert_same_transitions, counters, layout, leaves, rows

PLAIN_OBSERVATIONS = {
    "vector": spaces.Box(-1, 1, (3,), np.float32),
    "float64": spaces.Box(-1, 1, (2, 2), np.float64),
    "float16": spaces.Box(-1, 1, (1,), np.float16),
    "int32": spaces.Box(-9, 9, (2,), np.int32),
    "bool": spaces.Box(0, 1, (5,), bool),
    "image": spaces.Box(0, 255, (3, 20, 20), np.uint8),
    "discrete": spaces.Discrete(7, start=-2),
    "multi_discrete": spaces.MultiDiscrete([3, 4, 5]),
    "multi_binary": spaces.MultiBinary(6),
    "multi_binary_2d": spaces.MultiBinary([2, 3]),
}
OBSERVATIONS = {
    **PLAIN_OBSERVATIONS,
    "dict": spaces.Dict(PLAIN_OBSERVATIONS),
    "dict_with_odd_keys": spaces.Dict(dict.fromkeys(["a.b", "c\\", "reward", "done", "next_x", "x"], COUNTER)),
}
ACTIONS = {
    "discrete": spaces.Discrete(4),
    "vector": spaces.Box(-1, 1, (2,), np.float32),
    "float64": spaces.Box(-1, 1, (1,), np.float64),
    "matrix": spaces.Box(-1, 1, (2, 3), np.float32),
    "scalar": spaces.Box(-1, 1, (), np.float32),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "multi_binary": spaces.MultiBinary(3),
}


def draw(space, n_envs):
    if isinstance(space, spaces.Dict):
        return {key: draw(part, n_envs) for key, part in space.items()}
    return np.array([space.sample() for _ in range(n_envs)])


def feed(count, *targets):
    """Episodes that end, or run into a time limit, at different times in each env."""
    random = np.random.default_rng(1)
    observation_space, action_space, n_envs = targets[0].observation_space, targets[0].action_space, targets[0].n_envs
    observation_space.seed(1)
    action_space.seed(1)
    obs = draw(observation_space, n_envs)
    for _ in range(count):
        next_obs = draw(observation_space, n_envs)
        done = random.random(n_envs) < 0.3
        infos = [{"TimeLimit.truncated": bool(ended and random.random() < 0.5)} for ended in done]
        step = obs, next_obs, draw(action_space, n_envs), random.normal(size=n_envs) * 8, done, infos
        for target in targets:
            target.add(*step)
        obs = next_obs


def pair(path, observation_space, action_space, **options):
    stock = buffers.DictReplayBuffer if isinstance(observation_space, spaces.Dict) else buffers.ReplayBuffer
    if "n_steps" in options:
        stock = buffers.NStepReplayBuffer
    arguments = 20, observation_space, action_space, "cpu"
    return ReplayBuffer(*arguments, path=path, **options), stock(*arguments, **options)


def counter_buffer(path, size=8, **options):
    return ReplayBuffer(size, COUNTER, spaces.Discrete(2), "cpu", path=path, **options)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(
    ("observation", "action"),
    [(name, "discrete") for name in OBSERVATIONS] + [("vector", name) for name in ACTIONS][1:],
)
def test_holds_what_the_stock_buffer_holds(tmp_path, observation, action, n_envs):
    ours, stock = pair(tmp_path, OBSERVATIONS[observation], ACTIONS[action], n_envs=n_envs)
    for count in (4, 27):
        feed(count, ours, stock)
        assert_same_transitions(ours, stock, draws=400)
        ours.close()
        assert_same_transitions(ours, stock, draws=400)


def test_without_timeout_handling_every_done_is_terminal(tmp_path):
    ours, stock = pair(tmp_path, COUNTER, ACTIONS["vector"], n_envs=2, handle_timeout_termination=False)
    feed(25, ours, stock)
    assert_same_transitions(ours, stock)


def normalizer():
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0), clip_reward=0.7)
    env.reset()
    for _ in range(5):
        env.step(np.ones((1, 1)))
    return env


def test_vec_normalize_applies_when_sampling(tmp_path):
    env = normalizer()
    ours, stock = pair(tmp_path, env.observation_space, env.action_space, n_envs=2)
    feed(25, ours, stock)
    assert_same_transitions(ours, stock, env)
    assert rows(ours.sample(500, env)).isdisjoint(rows(ours.sample(500)))


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("n_steps", [2, 4])
def test_n_step_returns_are_the_stock_ones(tmp_path, n_steps, n_envs, normalized):
    env = normalizer() if normalized else None
    ours, stock = pair(tmp_path, OBSERVATIONS["vector"], ACTIONS["vector"], n_envs=n_envs, n_steps=n_steps, gamma=0.9)
    feed(33, ours, stock)
    np.random.seed(0)
    found, expected = ours.sample(1000, env), stock.sample(1000, env)
    assert layout(found) == layout(expected)
    found, expected = leaves(found), leaves(expected)
    found_rows, expected_rows = (
        np.unique(batch["actions"], axis=0, return_index=True)[1] for batch in (found, expected)
    )
    for name in expected:
        np.testing.assert_allclose(found[name][found_rows], expected[name][expected_rows], atol=1e-5, err_msg=name)


def test_n_step_takes_dict_observations(tmp_path):
    buffer = ReplayBuffer(8, spaces.Dict(t=COUNTER), spaces.Discrete(2), "cpu", path=tmp_path, n_steps=3, gamma=0.5)
    for t in range(11):
        buffer.add({"t": [[t]]}, {"t": [[t + 1]]}, [0], [t], [False], [{}])
    batch = buffer.sample(200)
    columns = batch.observations["t"], batch.rewards, batch.next_observations["t"], batch.discounts
    found = {tuple(row) for row in np.hstack(columns).tolist()}
    assert {(8, 15, 11, 0.125), (10, 10, 11, 0.5)} <= found


def test_a_batch_is_the_callers_own(tmp_path):
    buffer = counter_buffer(tmp_path)
    add_counter(buffer, 3)
    first = buffer.sample(4)
    first.observations.zero_()
    assert buffer.sample(4).observations.flatten().tolist() == [3] * 4
    assert first.observations.flatten().tolist() == [0] * 4


def test_reset_empties_the_buffer(tmp_path):
    buffer = counter_buffer(tmp_path)
    add_counter(buffer, 0)
    buffer.reset()
    assert (buffer.size(), buffer.pos, buffer.full) == (0, 0, False)
    add_counter(buffer, 5)
    assert counters(buffer) == [5]


def test_draws_follow_numpy_unless_the_buffer_has_a_seed(tmp_path):
    def draws(numpy_seed, **options):
        np.random.seed(numpy_seed)
        buffer = counter_buffer(tmp_path, resume=True, **options)
        return [buffer.sample(16).observations.tolist() for _ in range(2)]

    writer = counter_buffer(tmp_path)
    for t in range(8):
        add_counter(writer, t)
    writer.close()
    assert draws(1) == draws(1) != draws(2)
    assert draws(1, seed=5) == draws(2, seed=5) != draws(1, seed=6)
    assert draws(1)[0] != draws(1)[1]


def test_resumes_with_other_numbers_of_envs(tmp_path):
    for t, n_envs in enumerate([3, 4, 1, 7]):
        buffer = counter_buffer(tmp_path, 100, n_envs=n_envs, resume=True)
        add_counter(buffer, 10 * t)
        buffer.close()
    assert counters(buffer) == [0, 10, 20, 30]
    assert len(buffer.store) == 15


def test_uses_a_store_that_was_written_directly(tmp_path):
    with replaydb.open(tmp_path, capacity=8) as store:
        store.add(obs=[4.0], action=1, reward=2.0, next_obs=[5.0], terminated=True, truncated=False)
    buffer = counter_buffer(tmp_path, mode="r")
    assert [value.tolist() for value in buffer.sample(1)[:5]] == [[[4]], [[1]], [[5]], [[1]], [[2]]]
    with pytest.raises(replaydb.ReadOnlyError):
        add_counter(buffer, 0)


def test_options_reach_the_store(tmp_path):
    buffer = counter_buffer(tmp_path, mode="x", fields={"obs": replaydb.Field(store_as="float16")})
    add_counter(buffer, 0.1)
    buffer.close()
    assert buffer.sample(1).observations.item() == np.float16(0.1)
    with pytest.raises(FileExistsError):
        add_counter(counter_buffer(tmp_path, mode="x"), 0)


@pytest.mark.parametrize(
    ("size", "observation_space", "action_space", "message"),
    [
        (16, COUNTER, spaces.Discrete(2), "capacity 8.*resize"),
        (4, COUNTER, spaces.Discrete(2), "capacity 8.*resize"),
        (8, OBSERVATIONS["vector"], spaces.Discrete(2), r"'obs'.*\(3,\).*\(1,\)"),
        (8, spaces.Box(0, 9, (1,), np.uint8), spaces.Discrete(2), "'obs'.*uint8.*float32"),
        (8, spaces.Dict(t=COUNTER), spaces.Discrete(2), "'obs.t'.*no such field"),
        (8, COUNTER, ACTIONS["vector"], "'action'"),
    ],
)
def test_refuses_the_store_of_another_model(tmp_path, size, observation_space, action_space, message):
    buffer = counter_buffer(tmp_path)
    add_counter(buffer, 1)
    buffer.close()
    other = ReplayBuffer(size, observation_space, action_space, path=tmp_path)
    with pytest.raises(replaydb.SchemaError, match=message):
        other.sample(1)
    with pytest.raises(replaydb.SchemaError, match=message):
        feed(1, other)
    assert counters(buffer) == [1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"path": None}, TypeError, "replay_buffer_kwargs"),
        ({"memroy": "1GB"}, TypeError, "memroy"),
        ({"capacity": 5}, TypeError, "capacity"),
        ({"n_steps": 0}, ValueError, "n_steps"),
        ({"keep_saves": 0}, ValueError, "keep_saves"),
        ({"gamma": "high"}, TypeError, "gamma"),
    ],
)
def test_bad_options_are_named(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        counter_buffer(**{"path": tmp_path, **options})


def test_a_bad_step_is_named_and_adds_nothing(tmp_path):
    buffer = ReplayBuffer(8, OBSERVATIONS["image"], spaces.Discrete(2), path=tmp_path / "store")
    image = np.zeros((1, 3, 20, 20), np.uint8)
    with pytest.raises(replaydb.SchemaError, match=r"'obs'.*\(1, 20, 20, 3\)"):
        buffer.add(image.transpose(0, 2, 3, 1), image, [0], [0], [False], [{}])
    with pytest.raises(TypeError, match="handle_timeout_termination=False"):
        buffer.add(image, image, [0], [0], [False], {})
    with pytest.raises(replaydb.EmptyError):
        buffer.sample(1)
    assert not buffer.observations[0].any()
    assert not (tmp_path / "store").exists()


def test_priorities_decide_draws_and_weights(tmp_path):
    buffer = PrioritizedReplayBuffer(
        8, COUNTER, spaces.Discrete(2), "cpu", path=tmp_path, priority_alpha=0.5, priority_eps=0, seed=0
    )
    for t in range(3):
        add_counter(buffer, t)
    assert buffer.update_priorities(buffer.store[:].ids, [1, 16, 0]) == 3
    batch = buffer.sample(5000, beta=1)
    assert batch.observations.mean().item() == pytest.approx(0.8, abs=0.02)
    assert {tuple(row) for row in np.hstack([batch.observations, batch.weights]).tolist()} == {(0, 1), (1, 0.25)}
    np.testing.assert_array_equal(buffer.store.get(batch.ids)["obs"], batch.observations)
