"""The wrappers that record PettingZoo's parallel and turn-based games."""

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4
from mpe2.simple_spread import simple_spread
from pettingzoo import ParallelEnv
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils.wrappers import BaseWrapper

import replaydb
from replaydb.pettingzoo import ParallelRecorder, TurnRecorder
from support.batches import assert_identical
from support.examples import run_example


class Shifts(ParallelEnv):
    """A acts at t = 0..4, B until it ends at t = 2, and C from t = 3. Each sees 100 * its number + t."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("A", "B", "C.1")
    shifts = (range(5), range(3), range(3, 5))

    def observation_space(self, agent):
        return spaces.Box(0, 1000, (), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(10)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.working()
        return self.observe(self.agents), {}

    def step(self, actions):
        self.time += 1
        involved, self.agents = {*self.agents, *self.working()}, self.working()
        ended = {agent: agent not in self.agents for agent in involved}
        rewards = {agent: int(agent in actions) for agent in involved}
        return self.observe(involved), rewards, ended, dict.fromkeys(involved, False), {}

    def working(self):
        return [agent for agent, shift in zip(self.possible_agents, self.shifts, strict=True) if self.time in shift]

    def observe(self, agents):
        return {agent: np.float32(100 * self.possible_agents.index(agent) + self.time) for agent in agents}


@pytest.fixture
def shifts(tmp_path):
    env = ParallelRecorder(Shifts(), tmp_path / "s", capacity=100, seed=0)
    for _ in range(2):
        env.reset()
        while env.agents:
            env.step(dict.fromkeys(env.agents, env.time + 1))
    yield env.store
    env.close()


def test_agents_that_come_and_go_are_marked_within_one_episode(shifts):
    episodes = list(shifts.episodes())
    assert [(len(episode), episode.complete) for episode in episodes] == [(5, True), (5, True)]
    steps = episodes[1].read()
    assert steps["obs"]["A"].tolist() == [0, 1, 2, 3, 4]
    assert steps["next_obs"]["B"].tolist() == [101, 102, 103, 0, 0]
    assert steps["terminated"]["B"].tolist() == [False, False, True, False, False]
    assert steps["action"]["C.1"].tolist() == [0, 0, 0, 4, 5]
    assert steps.present["obs.B"].tolist() == [True, True, True, False, False]
    assert steps.present["action.C.1"].tolist() == [False, False, False, True, True]


def test_an_agents_n_step_return_stops_at_its_own_end(shifts):
    batch = shifts.sample(200, n_step=3, gamma=0.5)
    row = np.flatnonzero(batch["obs"]["A"] == 1)[0]
    outcome = lambda agent: [part[agent][row] for part in (batch["reward"], batch["next_obs"], batch.discount)]  # noqa: E731
    assert outcome("A") == [1.75, 4, 0.125]
    assert outcome("B") == [1.5, 103, 0.25]
    assert batch["terminated"]["B"][row] and not batch["terminated"]["A"][row]


@pytest.mark.parametrize("nothing", [0, None])
def test_a_reward_for_an_agent_that_has_left_is_kept(tmp_path, nothing):
    class Pensions(Shifts):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, {"B": 7 if self.time == 5 else nothing, **rewards}, *rest

    env = ParallelRecorder(Pensions(), tmp_path / "s", capacity=100)
    env.reset()
    while env.agents:
        env.step(dict.fromkeys(env.agents, 0))
    (episode,) = env.store.episodes()
    assert episode.complete
    assert episode.read()["reward"]["B"].tolist() == [1, 1, 1, 0, 7]
    assert episode.read().present["reward.B"].tolist() == [True, True, True, False, True]
    env.close()


def test_a_reward_of_one_element_is_a_number(tmp_path):
    class Arrays(Shifts):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, {**rewards, "A": np.ones(1) if self.time % 2 else 2.0}, *rest

    class TurnArrays(BaseWrapper):
        @property
        def _cumulative_rewards(self):
            return {
                agent: np.array([reward]) if reward else 0 for agent, reward in self.env._cumulative_rewards.items()
            }

    env = ParallelRecorder(Arrays(), tmp_path / "parallel", capacity=100)
    env.reset()
    while env.agents:
        env.step(dict.fromkeys(env.agents, 0))
    assert_identical(env.store[:]["reward"]["A"], np.float32([1, 2, 1, 2, 1]))
    env.close()
    env = TurnRecorder(TurnArrays(tictactoe_v3.env()), tmp_path / "turns", capacity=100)
    env.reset()
    for square in (0, 3, 1, 4, 2, None, None):
        env.step(square)
    assert_identical(np.sort(env.store[:]["reward"]), np.float32([-1, 0, 0, 0, 1]))
    env.close()


@pytest.mark.parametrize(("agents", "reward", "error"), [(["A"], 0, "automatic reset"), ([], 1, "no agent acted")])
def test_a_step_after_the_games_end_raises_if_it_may_be_a_move(tmp_path, agents, reward, error):
    class Encore(Shifts):
        def step(self, actions):
            result = super().step(actions)
            if self.time < 5:
                return result
            self.agents = agents
            return result if self.time == 5 else (self.observe(agents), {"A": reward}, {}, {}, {})

    env = ParallelRecorder(Encore(), tmp_path / "s", capacity=100)
    for _ in range(2):
        env.reset()
        for _ in range(5):
            env.step(dict.fromkeys(env.agents, 0))
    with pytest.raises(RuntimeError, match=error):
        env.step(dict.fromkeys(env.agents, 0))
    assert [len(episode) for episode in env.store.episodes()] == [5, 5]
    env.close()


def test_an_unlisted_agent_is_named_and_no_step_spans_it(tmp_path):
    class Gatecrasher(Shifts):
        def step(self, actions):
            result = super().step(actions)
            self.agents += ["D"] * (self.time == 1)
            return result

    env = ParallelRecorder(Gatecrasher(), tmp_path / "s", capacity=100)
    env.reset()
    with pytest.raises(replaydb.SchemaError, match=r"'D'.*possible_agents"):
        env.step({"A": 0, "B": 0})
    with pytest.raises(RuntimeError, match="reset"):
        env.step({"A": 0, "B": 0})
    assert len(env.store) == 0
    env.close()


def test_a_parallel_game_is_recorded_as_it_was_played(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=100) as store:
        env = ParallelRecorder(simple_spread.parallel_env(max_cycles=4, continuous_actions=True), store, stream=3)
        obs, _ = env.reset(seed=0)
        played = []
        while env.agents:
            actions = {agent: env.action_space(agent).sample() for agent in env.agents}
            next_obs, reward, terminated, truncated, _ = env.step(actions)
            played.append((obs, actions, reward, next_obs, terminated, truncated))
            obs = next_obs
        env.close()
        (episode,) = store.episodes()
        assert episode.complete and episode.stream == 3
        steps = episode.read()
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    for name, values in zip(names, zip(*played, strict=True), strict=True):
        for agent in env.possible_agents:
            np.testing.assert_array_equal(steps[name][agent], np.float32([value[agent] for value in values]))


@pytest.mark.parametrize("ending", ["every agent steps", "reset", "close"])
def test_each_player_has_its_own_successors_and_rewards(tmp_path, ending):
    with replaydb.open(tmp_path / "s", capacity=100) as store:
        env = TurnRecorder(tictactoe_v3.env(), store)
        env.reset(seed=0)
        for square in (0, 3, 1, 4, 2):
            env.step(square)
        if ending == "every agent steps":
            env.step(None)
            env.step(None)
        else:
            getattr(env, ending)()
        winner, loser = (episode.read() for episode in sorted(store.episodes(), key=lambda episode: episode.stream))

    assert (winner["action"].tolist(), winner["reward"].tolist()) == ([0, 1, 2], [0, 0, 1])
    assert (loser["action"].tolist(), loser["reward"].tolist()) == ([3, 4], [0, -1])
    assert (winner["terminated"].tolist(), loser["terminated"].tolist()) == ([False, False, True], [False, True])
    assert (winner["agent"].tolist(), loser["agent"].tolist()) == ([0, 0, 0], [1, 1])
    # A board has a plane of the player's own marks, then one of the opponent's.
    assert winner["next_obs"]["observation"].sum((1, 2)).tolist() == [[1, 1], [2, 2], [3, 2]]
    assert loser["next_obs"]["observation"].sum((1, 2)).tolist() == [[1, 2], [2, 3]]


def test_a_game_that_shows_every_player_the_same_array(tmp_path):
    class OneBoard(BaseWrapper):
        board = np.zeros((3, 3, 2), np.int8)

        def observe(self, agent):
            obs = self.env.observe(agent)
            self.board[:] = obs["observation"]
            return {**obs, "observation": self.board}

    env = TurnRecorder(OneBoard(tictactoe_v3.env()), tmp_path / "s", capacity=100)
    env.reset()
    env.step(0)
    env.last()[0]["observation"][:] = 9
    env.observe("player_1")
    assert env.last()[0]["observation"].sum((0, 1)).tolist() == [0, 1]
    env.close()


def test_an_illegal_move_is_stored_with_its_penalty(tmp_path):
    env = TurnRecorder(tictactoe_v3.env(), tmp_path / "s", capacity=100)
    env.reset()
    for square in (0, 0, None, None):
        env.step(square)
    assert {episode.stream: episode.total_reward for episode in env.store.episodes() if episode.complete} == {
        0: 0,
        1: -1,
    }
    env.close()


def test_players_with_different_spaces(tmp_path):
    env = TurnRecorder(simple_speaker_listener_v4.env(max_cycles=3), tmp_path / "s", capacity=100, first_stream=4)
    env.reset(seed=0)
    seen = {agent: [] for agent in env.possible_agents}
    for agent in env.agent_iter():
        obs, reward, _, truncated, _ = env.last()
        seen[agent].append((obs, reward))
        env.step(None if truncated else 1)
    episodes = {episode.stream: episode.read() for episode in env.store.episodes() if episode.complete}
    for stream, (agent, turns) in enumerate(seen.items(), 4):
        observations, rewards = zip(*turns, strict=True)
        np.testing.assert_array_equal(episodes[stream]["obs"][agent], observations[:-1])
        np.testing.assert_array_equal(episodes[stream]["next_obs"][agent], observations[1:])
        np.testing.assert_array_equal(episodes[stream]["reward"], np.float32(rewards[1:]))
    assert not episodes[4].present["obs.listener_0"].any()
    env.close()


def test_an_abandoned_game_keeps_only_moves_with_an_outcome(tmp_path):
    env = TurnRecorder(tictactoe_v3.env(), tmp_path / "s", capacity=100)
    for squares in ((0, 1, 2), (4, 5)):
        env.reset()
        for square in squares:
            env.step(square)
    assert [episode.read()["action"].tolist() for episode in env.store.episodes()] == [[0], [1], [4]]
    env.close()


def test_misuse_is_explained(tmp_path):
    with pytest.raises(TypeError, match="take a TurnRecorder"):
        ParallelRecorder(tictactoe_v3.env(), tmp_path / "s", capacity=10)
    with pytest.raises(TypeError, match="take a ParallelRecorder"):
        TurnRecorder(Shifts(), tmp_path / "s", capacity=10)
    with replaydb.open(tmp_path / "s", capacity=10) as store:
        for env, action in ((ParallelRecorder(Shifts(), store), {}), (TurnRecorder(tictactoe_v3.env(), store), 0)):
            with pytest.raises(RuntimeError, match="reset"):
                env.step(action)


def test_example(tmp_path, monkeypatch, capsys):
    printed = run_example("record_pettingzoo.py", tmp_path, monkeypatch, capsys)
    assert "25 joint steps; agent_0 has observations of shape (8, 18)" in printed
    assert "player_1: " in printed and "player_2: " in printed
