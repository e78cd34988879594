"""The wrappers that record Gymnasium's single and vector envs, in every autoreset mode."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import replaydb
from replaydb.gymnasium import Recorder, VectorRecorder
from support.batches import assert_identical
from support.examples import run_example


class Counter(gymnasium.Env):
    """Episode e counts up from `start + 10 * e`, in one array that its steps reuse. Odd lengths end by truncation."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(5)

    def __init__(self, length, start=0):
        self.length, self.first, self.time = length, start - 10, 0

    def reset(self, *, seed=None, options=None):
        self.first, self.time = self.first + 10, 0
        self.obs = np.zeros(1, np.float32)
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return self.observe(), self.time / 2, over and self.length % 2 == 0, over and self.length % 2 == 1, {}

    def observe(self):
        self.obs[0] = self.first + self.time
        return self.obs


class Chatty(Counter):
    observation_space = spaces.Dict(
        {
            "pair": spaces.Tuple([spaces.Discrete(100), spaces.MultiBinary(2)]),
            "v1.text": spaces.Text(9, min_length=0, charset="é"),
            "points": spaces.Sequence(spaces.Box(0, 9, (2,)), stack=True),
        }
    )

    def observe(self):
        points = np.full((self.time, 2), self.time, np.float32)
        return {
            "pair": (self.first + self.time, np.array([1, 0], np.int8)),
            "v1.text": "é" * self.time,
            "points": points,
        }


class Thrifty(Counter):
    """A Counter whose resets reuse the array too."""

    def __init__(self, length):
        super().__init__(length)
        self.obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.first, self.time = self.first + 10, 0
        return self.observe(), {}


TWO_EPISODES = [[(at, at + 1, 0.5, False, False), (at + 1, at + 2, 1, True, False)] for at in (0, 10)]


def transitions(batch):
    columns = [batch[name].reshape(-1).tolist() for name in ("obs", "next_obs", "reward", "terminated", "truncated")]
    return list(zip(*columns, strict=True))


def complete_episodes(store, stream):
    return [transitions(e.read()) for e in store.episodes() if e.stream == stream and e.complete]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(tmp_path, mode):
    makers = [functools.partial(Counter, 2), functools.partial(Counter, 3, 1000)]
    envs = VectorRecorder(SyncVectorEnv(makers, copy=False, autoreset_mode=mode), tmp_path / "s", capacity=100)
    envs.reset()
    for _ in range(9):
        _, _, terminated, truncated, _ = envs.step(np.array([1, 4]))
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})

    assert complete_episodes(envs.store, 0)[:2] == TWO_EPISODES
    assert complete_episodes(envs.store, 1)[:2] == [
        [(at, at + 1, 0.5, False, False), (at + 1, at + 2, 1, False, False), (at + 2, at + 3, 1.5, False, True)]
        for at in (1000, 1010)
    ]
    steps = envs.store[:]
    assert len(envs.store) == (13 if mode == AutoresetMode.NEXT_STEP else 18)
    assert (steps["next_obs"] == steps["obs"] + 1).all()
    assert (steps["action"] == np.where(steps["obs"][:, 0] < 1000, 1, 4)).all()
    assert steps["reward"].dtype == np.float32
    envs.close()


def two_episodes(envs, path):
    """Plays an env of `Counter(2)` for two episodes, in whichever mode, and returns what was stored."""
    envs = VectorRecorder(envs, path, capacity=100)
    try:
        envs.reset()
        while len(envs.store) < 4:
            envs.step(np.zeros(1, int))
        return complete_episodes(envs.store, 0)
    finally:
        envs.close()


def mislabelled(kind, mode, label):
    """As when a second env is built in Gymnasium 1.1 to 1.3, which share `metadata` between the two."""
    shared = {"render_modes": []}
    maker = functools.partial(type("Shared", (Counter,), {"metadata": shared}), 2)
    envs = kind([maker], autoreset_mode=mode)
    SyncVectorEnv([maker], autoreset_mode=label).close()
    if envs.metadata is not shared:
        envs.metadata["autoreset_mode"] = label
    return envs


MODES = [(AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP), (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP)]


@pytest.mark.parametrize(("mode", "label"), MODES)
@pytest.mark.parametrize("kind", [SyncVectorEnv, functools.partial(AsyncVectorEnv, context="fork")])
def test_another_envs_mode_in_the_metadata_changes_nothing(tmp_path, kind, mode, label):
    assert two_episodes(mislabelled(kind, mode, label), tmp_path / "s") == TWO_EPISODES


def test_an_env_that_names_its_mode_only_in_shared_metadata(tmp_path):
    class Native(gymnasium.vector.VectorEnv):
        def __init__(self, inner):
            self.reset, self.step, self.metadata, self.num_envs = inner.reset, inner.step, inner.metadata, 1
            self.single_observation_space, self.single_action_space = Counter.observation_space, Counter.action_space

    assert two_episodes(Native(mislabelled(SyncVectorEnv, *MODES[0])), tmp_path / "s") == TWO_EPISODES


@pytest.mark.parametrize("own_metadata", [False, True])
def test_a_wrapper_may_change_the_mode(tmp_path, own_metadata):
    class SameStep(VectorWrapper):
        def step(self, actions):
            obs, reward, terminated, truncated, info = self.env.step(actions)
            if terminated.any():
                info, obs = {"final_obs": obs}, self.env.reset(options={"reset_mask": terminated})[0]
            return obs, reward, terminated, truncated, info

    envs = SameStep(SyncVectorEnv([lambda: Counter(2)], autoreset_mode=AutoresetMode.DISABLED))
    envs.metadata = dict(envs.metadata) if own_metadata else envs.metadata
    envs.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
    assert two_episodes(envs, tmp_path / "s") == TWO_EPISODES


def test_a_wrapper_that_would_miss_final_observations_is_refused(tmp_path):
    envs = gymnasium.wrappers.vector.TransformObservation(mislabelled(SyncVectorEnv, *MODES[0]), np.negative)
    with pytest.raises(TypeError, match="TransformObservation does not transform the final observations"):
        VectorRecorder(envs, tmp_path / "s", capacity=10)


def test_infos_as_a_list(tmp_path):
    envs = SyncVectorEnv([lambda: Counter(2)], autoreset_mode=AutoresetMode.SAME_STEP)
    assert two_episodes(gymnasium.wrappers.vector.DictInfoToList(envs), tmp_path / "s") == TWO_EPISODES


def test_a_same_step_reset_that_reuses_the_final_observations_array(tmp_path):
    options = {"env_fns": [lambda: Thrifty(2)], "autoreset_mode": AutoresetMode.SAME_STEP}
    assert two_episodes(SyncVectorEnv(**options), tmp_path / "sync") == TWO_EPISODES
    with pytest.raises(ValueError, match="use next-step autoreset"):
        two_episodes(AsyncVectorEnv(**options, context="fork"), tmp_path / "async")
    assert two_episodes(AsyncVectorEnv(options["env_fns"], context="fork"), tmp_path / "next") == TWO_EPISODES


def test_an_episode_may_end_in_the_array_that_the_next_starts_with(tmp_path):
    def make():
        return gymnasium.wrappers.TransformObservation(Counter(2), lambda obs: obs * (obs < 10), None)

    envs = AsyncVectorEnv([make], autoreset_mode=AutoresetMode.SAME_STEP, context="fork")
    assert [episode[-1][1] for episode in two_episodes(envs, tmp_path / "s")] == [2, 0]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_partial_reset_in_mid_episode_and_after_an_end(tmp_path, mode):
    makers = [functools.partial(Counter, 2), functools.partial(Counter, 8, 1000)]
    envs = VectorRecorder(SyncVectorEnv(makers, autoreset_mode=mode), tmp_path / "s", capacity=100)
    envs.reset()
    for length in (1, 2, 1):
        for _ in range(length):
            envs.step([0, 0])
        envs.reset(options={"reset_mask": np.array([True, False])})
    assert [(episode.stream, len(episode)) for episode in envs.store.episodes()] == [(0, 1), (1, 4), (0, 2), (0, 1)]
    assert (envs.store[:]["next_obs"] == envs.store[:]["obs"] + 1).all()
    envs.close()


def test_atari_in_same_step_mode_beside_a_default_env(tmp_path):
    from ale_py.vector_env import AtariVectorEnv

    def record(name, second_env):
        envs = AtariVectorEnv("pong", 1, autoreset_mode="SameStep", max_num_frames_per_episode=40, noop_max=0)
        if second_env:
            AtariVectorEnv("pong", 1).close()
        envs = VectorRecorder(envs, tmp_path / name, capacity=100)
        envs.reset(seed=0)
        infos = [envs.step(np.full(1, 2))[4] for _ in range(25)]
        steps = envs.store[:]
        envs.close()
        return dict(steps), [info["final_obs"][0] for info in infos if "final_obs" in info]

    (alone, _), (beside, finals) = record("alone", False), record("beside", True)
    assert len(beside["obs"]) == 25 and len(finals) == 2
    np.testing.assert_array_equal(beside["next_obs"][beside["truncated"]], finals)
    np.testing.assert_equal(beside, alone)
    with pytest.raises(TypeError, match="batch_size=1 of its 2 envs"):
        VectorRecorder(AtariVectorEnv("pong", 2, batch_size=1), tmp_path / "s", capacity=10)


def test_a_native_vector_env_is_recorded_as_it_was_played(tmp_path):
    envs = VectorRecorder(gymnasium.make_vec("CartPole-v1", 3), tmp_path / "s", capacity=1000, first_stream=7)
    envs.reset(seed=0)
    ends = sum(int(envs.step(np.ones(3, int))[2].sum()) for _ in range(40))
    episodes = [episode for episode in envs.store.episodes() if episode.complete]
    assert len(episodes) == ends > 3
    assert {episode.stream for episode in episodes} == {7, 8, 9}
    assert all(episode.total_reward == len(episode) for episode in episodes)
    envs.close()


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.Autoreset])
def test_a_single_env_keeps_its_final_observation(tmp_path, wrap):
    env = Recorder(wrap(Counter(1)), tmp_path / "s", capacity=10)
    env.reset()
    env.step(0)
    env.step(0) if isinstance(env.env, gymnasium.wrappers.Autoreset) else env.reset()
    env.step(0)
    env.close()
    assert env.store.closed
    with replaydb.open(tmp_path / "s", mode="r") as store:
        assert transitions(store[:]) == [(0, 1, 0.5, False, True), (10, 11, 0.5, False, True)]


def test_a_step_past_an_end_is_stored_or_raises(tmp_path):
    env = Recorder(Counter(1), tmp_path / "s", capacity=10)
    env.reset()
    env.step(0)
    env.step(0)
    assert transitions(env.store[:]) == [(0, 1, 0.5, False, True), (1, 2, 1, False, False)]
    unpaid = Recorder(gymnasium.wrappers.TransformReward(Counter(1), lambda reward: 0), env.store)
    unpaid.reset()
    unpaid.step(0)
    with pytest.raises(RuntimeError, match="a move or an automatic reset"):
        unpaid.step(0)
    assert len(env.store) == 3
    env.close()


class Lives(gymnasium.Wrapper):
    """Every second step loses a life, and none has a reward. A reset before the game is over changes nothing."""

    obs = None

    def reset(self, **options):
        return self.env.reset(**options) if self.obs is None else (self.obs, {})

    def step(self, action):
        self.obs, _, terminated, truncated, info = self.env.step(action)
        return self.obs, 0.0, terminated or self.unwrapped.time in (2, 4), truncated, info


@pytest.mark.parametrize("autoreset", [False, True])
def test_a_game_goes_on_after_a_lost_life(tmp_path, autoreset):
    game = gymnasium.wrappers.Autoreset(Counter(6)) if autoreset else Counter(6)
    env = Recorder(Lives(game), tmp_path / "s", capacity=10)
    env.reset()
    for _ in range(6):
        if env.step(0)[2] and not autoreset:
            env.reset()
    assert [episode.read()["obs"][:, 0].tolist() for episode in env.store.episodes()] == [[0, 1], [2, 3], [4, 5]]
    env.close()


def test_no_step_leads_to_a_reset_whose_end_flag_a_wrapper_hid(tmp_path):
    class Endless(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:2], False, False, {}

    env = Recorder(Endless(gymnasium.wrappers.Autoreset(Counter(2))), tmp_path / "s", capacity=10)
    env.reset()
    for _ in range(4):
        env.step(0)
    assert [episode.read()["next_obs"][:, 0].tolist() for episode in env.store.episodes()] == [[1, 2], [11]]
    env.close()


def test_a_single_env_that_resets_within_its_last_step_is_refused(tmp_path):
    class SameStep(gymnasium.Wrapper):
        def step(self, action):
            obs, reward, terminated, truncated, info = self.env.step(action)
            if terminated:
                info, obs = {"final_observation": obs}, self.env.reset()[0]
            return obs, reward, terminated, truncated, info

    with replaydb.open(tmp_path / "s", capacity=10) as store:
        outside, under = Recorder(SameStep(Counter(2)), store), SameStep(Recorder(Counter(2), store))
        outside.reset(), under.reset(), outside.step(0)
        with pytest.raises(ValueError, match="put the recorder under the wrapper"):
            outside.step(0)
        for _ in range(4):
            under.step(0)
        assert complete_episodes(store, 0) == [] and complete_episodes(store, 1) == TWO_EPISODES


def test_a_vector_env_that_names_no_mode_and_plays_on_after_an_end(tmp_path):
    class Unnamed(gymnasium.vector.VectorEnv):
        num_envs, single_observation_space, single_action_space = 1, Counter.observation_space, Counter.action_space

        def __init__(self, **metadata):
            self.game, self.metadata = Counter(2), metadata

        def reset(self, **options):
            return self.game.reset()[0][None], {}

        def step(self, actions):
            return *(np.array([value]) for value in self.game.step(0)[:4]), {}

    with pytest.raises(ValueError, match="name the env's mode"):
        two_episodes(Unnamed(), tmp_path / "s")
    assert two_episodes(Unnamed(autoreset_mode=AutoresetMode.DISABLED), tmp_path / "named") == TWO_EPISODES[:1]


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("stored_shape", [None, (), (1,)])
def test_a_reward_of_one_element_is_a_number(tmp_path, vector, stored_shape):
    def sometimes_an_array(reward):
        return reward if np.all(reward == 1) else np.asarray(reward)[..., None]

    for options in ({"fields": {"reward": replaydb.Field(stored_shape)}}, {}):
        if vector:
            envs = SyncVectorEnv([lambda: Counter(9)])
            envs = gymnasium.wrappers.vector.TransformReward(envs, sometimes_an_array)
            env = VectorRecorder(envs, tmp_path / "s", capacity=10, **options)
        else:
            single = gymnasium.wrappers.TransformReward(Counter(9), sometimes_an_array)
            env = Recorder(single, tmp_path / "s", capacity=10, **options)
        env.reset()
        for _ in range(3):
            env.step([0] if vector else 0)
        rewards = env.store[:]["reward"]
        env.close()
    assert_identical(rewards, np.float32([0.5, 1, 1.5] * 2).reshape(6, *(1,) * (stored_shape != ())))


@pytest.mark.parametrize("declared", [None, (), (1,)])
@pytest.mark.parametrize("shapes", [[(), (1,)], [(1,), ()]])
def test_the_declared_field_or_the_first_reward_fixes_the_shape_for_all_recorders(tmp_path, declared, shapes):
    with replaydb.open(tmp_path, capacity=10, fields={"reward": replaydb.Field(declared)}) as store:
        shaped = [gymnasium.wrappers.TransformReward(Counter(9), functools.partial(np.full, s)) for s in shapes]
        for env in [Recorder(env, store) for env in shaped]:
            env.reset()
            env.step(0)
        assert_identical(store[:]["reward"], np.full((2, *(shapes[0] if declared is None else declared)), 0.5, "f4"))


def test_observations_that_are_normalised_or_noisy_cut_no_episode(tmp_path):
    noise = np.random.default_rng(0)
    makers = [lambda n=n: gymnasium.wrappers.NormalizeObservation(Counter(n)) for n in (2, 10)]
    envs = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)

    class Noisy(VectorWrapper):
        def reset(self, **options):
            obs, info = self.env.reset(**options)
            return obs + noise.random(obs.shape), info

    envs = VectorRecorder(Noisy(envs), tmp_path / "s", capacity=100)
    envs.reset()
    for _ in range(10):
        if (ended := envs.step([0, 0])[2]).any():
            envs.reset(options={"reset_mask": ended})
    assert sorted(map(len, envs.store.episodes())) == [2, 2, 2, 2, 2, 10]
    assert envs.store.sample(500, n_step=3, gamma=1)["reward"].max() == 4 + 4.5 + 5
    envs.close()


@pytest.mark.parametrize("vector", [False, True])
def test_no_step_spans_a_refused_observation(tmp_path, vector):
    def spoil(obs):
        return np.zeros(5) if (obs == 1).all() else obs

    if vector:
        envs = gymnasium.wrappers.vector.TransformObservation(SyncVectorEnv([lambda: Counter(9)]), spoil)
        env, action = VectorRecorder(envs, tmp_path / "s", capacity=10), [0]
    else:
        single = gymnasium.wrappers.TransformObservation(Counter(9), spoil, None)
        env, action = Recorder(single, tmp_path / "s", capacity=10), 0
    env.reset()
    with pytest.raises(replaydb.SchemaError, match="'next_obs'"):
        env.step(action)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(action)
    env.reset()
    env.step(action)
    assert transitions(env.store[:]) == [(10, 11, 0.5, False, False)]
    env.close()


def test_values_that_their_space_does_not_describe_are_named(tmp_path):
    def showing(change):
        return Recorder(gymnasium.wrappers.TransformObservation(Chatty(2), change, None), store)

    with replaydb.open(tmp_path / "s", capacity=10) as store:
        with pytest.raises(replaydb.SchemaError, match=r"does not list the entries \['depth'\]"):
            showing(lambda obs: {**obs, "depth": 1}).reset()
        with pytest.raises(replaydb.SchemaError, match=r"'obs\.pair': expected the entries \[0, 1\]"):
            showing(lambda obs: {**obs, "pair": (1,)}).reset()
        with pytest.raises(replaydb.SchemaError, match="expected a string"):
            showing(lambda obs: {**obs, "v1.text": 3}).reset()
        env = Recorder(gymnasium.wrappers.TransformReward(Counter(2), lambda reward: None), store)
        env.reset()
        with pytest.raises(replaydb.SchemaError, match="'reward'"):
            env.step(0)


@pytest.mark.parametrize("vector", [False, True])
def test_a_reset_cuts_the_episode_even_if_the_observation_stays(tmp_path, vector):
    still = gymnasium.wrappers.TransformObservation(Counter(9), np.zeros_like, None)
    with replaydb.open(tmp_path / "s", capacity=10) as store:
        env = VectorRecorder(SyncVectorEnv([lambda: still]), store) if vector else Recorder(still, store)
        for length in (2, 3):
            env.reset()
            for _ in range(length):
                env.step([0] if vector else 0)
        env.close()
        assert [len(episode) for episode in store.episodes()] == [2, 3]


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_nested_and_variable_spaces(tmp_path, mode):
    if mode is None:
        env, action = Recorder(Chatty(2), tmp_path / "s", capacity=10), 0
    else:
        envs = SyncVectorEnv([lambda: Chatty(2), lambda: Chatty(1)], autoreset_mode=mode)
        env, action = VectorRecorder(envs, tmp_path / "s", capacity=10), [0, 0]
    env.reset()
    env.step(action)
    env.step(action)
    steps = next(episode for episode in env.store.episodes() if episode.stream == 0).read()
    assert steps["next_obs"]["pair"]["0"].tolist() == [1, 2]
    assert steps["obs"]["pair"]["1"].tolist() == [[1, 0], [1, 0]]
    assert steps["next_obs"]["v1.text"][1].tobytes().decode() == "éé"
    assert steps.lengths["obs.v1.text"].tolist() == [0, 2]
    assert steps["next_obs"]["points"].tolist() == [[[1, 1], [0, 0]], [[2, 2], [2, 2]]]
    env.close()


def test_declared_fields_apply(tmp_path):
    fields = {"reward": replaydb.Field(dtype="float64"), "obs.points": replaydb.Field(store_as="float16")}
    env = Recorder(Chatty(2), tmp_path / "s", capacity=10, fields=fields)
    env.reset()
    env.step(0)
    assert env.store.fields["reward"].dtype == np.float64
    assert env.store.fields["obs.points"] == replaydb.Field((None, 2), "float32", store_as="float16")
    env.close()


@pytest.mark.parametrize("action", [0.5, [1, 2], "left", None])
def test_a_bad_action_is_refused_before_the_env_moves(tmp_path, action):
    env = Recorder(Counter(2), tmp_path / "s", capacity=10)
    env.reset()
    with pytest.raises(replaydb.SchemaError, match="'action'"):
        env.step(action)
    env.step(np.array([3]))
    assert transitions(env.store[:]) == [(0, 1, 0.5, False, False)]
    env.close()


def test_misuse_is_explained(tmp_path):
    graphs = Counter(2)
    graphs.observation_space = spaces.Dict({"map": spaces.Graph(spaces.Discrete(2), None)})
    with pytest.raises(TypeError, match=r"'obs\.map'"):
        Recorder(graphs, tmp_path / "s", capacity=10)
    with pytest.raises(TypeError, match="take a VectorRecorder"):
        Recorder(SyncVectorEnv([lambda: Counter(2)]), tmp_path / "s", capacity=10)
    assert not (tmp_path / "s").exists()
    with replaydb.open(tmp_path / "s", capacity=10) as store:
        with pytest.raises(TypeError, match="'capacity'"):
            Recorder(Counter(2), store, capacity=10)
        with pytest.raises(gymnasium.error.ResetNeeded):
            Recorder(Counter(2), store).step(0)


def test_example(tmp_path, monkeypatch, capsys):
    printed = run_example("record_gymnasium.py", tmp_path, monkeypatch, capsys)
    with replaydb.open(tmp_path / "runs/cartpole", mode="r") as store:
        assert 700 < len(store) < 800
        assert printed.startswith(f"{len(store)} steps")


def test_an_episode_may_end_in_the_discrete_state_that_the_next_starts_in(tmp_path):
    make = functools.partial(gymnasium.make, "FrozenLake-v1", is_slippery=False, max_episode_steps=1)
    envs = AsyncVectorEnv([make], autoreset_mode=AutoresetMode.SAME_STEP, context="fork")
    recorder = VectorRecorder(envs, tmp_path / "s", capacity=10)
    recorder.reset(seed=0)
    for left_or_right in (0, 2):
        recorder.step(np.array([left_or_right]))
    assert recorder.store[:]["next_obs"].tolist() == [0, 1]
    recorder.close()
