"""Recorders that share a store, and copies of a recorder. Each case runs for all four kinds."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec

import replaydb
from replaydb.gymnasium import Recorder, VectorRecorder
from replaydb.pettingzoo import ParallelRecorder, TurnRecorder


class Clock(gymnasium.Env):
    """An env that never ends, and gives a reward of 1 for each step."""

    observation_space, action_space = spaces.Discrete(1000), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, 1.0, False, False, {}


class Clocks(ParallelEnv):
    """A Clock for two agents."""

    metadata, render_mode = {}, None
    possible_agents = ("A", "B")

    def observation_space(self, agent):
        return Clock.observation_space

    def action_space(self, agent):
        return Clock.action_space

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        return tuple(dict.fromkeys(self.agents, value) for value in (self.time, 1.0, False, False, {}))


class Kind:
    def __init__(self, recorder, game, streams, *actions):
        self.recorder, self.game, self.streams, self.actions = recorder, game, streams, actions

    def make(self, store, first=None, **options):
        return self.recorder(
            self.game(), store, **{"stream" if self.streams == 1 else "first_stream": first}, **options
        )

    def play(self, env, rounds=1):
        for action in self.actions * rounds:
            env.step(action)

    def episodes(self, *lengths):
        """What `episodes` gives after one recorder for each length has played that many rounds."""
        lengths = [
            length - (self.recorder is TurnRecorder and row == 1) for length in lengths for row in range(self.streams)
        ]
        return list(enumerate(lengths))


KINDS = {
    "single": Kind(Recorder, Clock, 1, 0),
    "vector": Kind(VectorRecorder, lambda: SyncVectorEnv([Clock, Clock]), 2, [0, 0]),
    "parallel": Kind(ParallelRecorder, Clocks, 1, {"A": 0, "B": 0}),
    "turns": Kind(TurnRecorder, lambda: parallel_to_aec(Clocks()), 2, 0, 0),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def store(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=1000) as store:
        yield store


def episodes(store):
    return sorted((episode.stream, len(episode)) for episode in store.episodes())


def test_recorders_of_one_store_each_get_free_streams(kind, store):
    envs = [kind.make(store, kind.streams), *(kind.make(store) for _ in range(3))]
    for env in envs:
        env.reset()
    for _ in range(10):
        for env in envs:
            kind.play(env)
    assert episodes(store) == kind.episodes(10, 10, 10, 10)


def test_four_envs_of_make_vec_share_a_store(store):
    envs = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="sync", wrappers=[lambda env: Recorder(env, store)])
    envs.reset(seed=0)
    ends = sum(int(envs.step(np.ones(4, int))[2].sum()) for _ in range(50))
    assert sum(episode.complete for episode in store.episodes()) == ends > 12
    assert store.stats()["episodes"] <= ends + 4


def test_a_closed_recorder_leaves_its_streams_to_the_next(kind, store):
    first = kind.make(store)
    first.close()
    second = kind.make(store)
    for env in (second, first):
        env.reset()
    for env, rounds in ((second, 2), (first, 3), (second, 2)):
        kind.play(env, rounds)
    assert episodes(store) == kind.episodes(4, 3)


def test_two_recorders_never_take_turns_in_one_stream(kind, store):
    by_default = kind.make(store)
    by_default.reset()
    kind.play(by_default, 2)
    by_number = kind.make(store, 0)
    by_number.reset()
    with pytest.raises(RuntimeError, match="stream 0 has passed to another recorder"):
        kind.play(by_default)
    by_default.reset()
    for _ in range(3):
        kind.play(by_default)
        kind.play(by_number)
    assert episodes(store) == sorted([*kind.episodes(2), *kind.episodes(3, 3)])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_planners_copy_records_nothing(kind, tmp_path, duplicate):
    env = kind.make(tmp_path / "s", capacity=100)
    env.reset()
    for _ in range(8):
        lookahead = duplicate(duplicate(env))
        kind.play(lookahead, 2)
        lookahead.close()
        kind.play(env)
    assert episodes(env.store) == kind.episodes(8)
    with pytest.raises(ValueError, match="use the original's"):
        len(lookahead.store)
    env.close()


def test_a_deep_copy_that_is_reset_cuts_nothing(kind, store):
    env = kind.make(store)
    evaluation = copy.deepcopy(env)
    env.reset()
    for _ in range(2):
        kind.play(env, 2)
        evaluation.reset()
        kind.play(evaluation)
    assert episodes(store) == kind.episodes(4)


def test_a_recorder_that_is_pickled_for_a_worker_records_or_raises(kind, tmp_path):
    env = kind.make(tmp_path / "s", capacity=100)
    workers = pickle.loads(pickle.dumps(env))
    workers.reset()
    kind.play(workers, 3)
    late = pickle.loads(pickle.dumps(workers))
    workers.close()
    assert workers.store.closed and episodes(env.store) == kind.episodes(3)

    with pytest.raises(RuntimeError, match="wrap its `env` in a new recorder"):
        late.reset()
    rewrapped = kind.recorder(late.env, env.store)
    rewrapped.reset()
    kind.play(rewrapped, 2)
    assert sorted(map(len, env.store.episodes())) == sorted(n for _, n in kind.episodes(3, 2))
    env.close()
