"""N-step returns, for one agent and for several."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import counting, flatten


def transitions(store, key="obs", **options):
    """Each step's n-step transition, by the value of its `key` field."""
    batch = store.sample(2000, **{"n_step": 3, "gamma": 0.5, **options})
    flat = flatten({**batch, "discount": batch.discount, "present": batch.present})
    return {
        t: {name: values[row].tolist() for name, values in flat.items()} for row, t in enumerate(flat[key].tolist())
    }


def outcome(transition, *names):
    return tuple(transition[name] for name in names or ("reward", "next_obs", "discount"))


def test_at_the_cursor(open_store):
    store = open_store(capacity=8, seed=0)
    store.extend(counting(0, 11))
    found = transitions(store)
    assert found.keys() == set(range(3, 11))
    assert outcome(found[8]) == (15, 11, 0.125)
    assert outcome(found[10]) == (10, 11, 0.5)


@pytest.mark.parametrize("end", ["truncated", "terminated"])
def test_at_the_end_of_an_episode(store, end):
    store.extend(counting(1, 3, end=end))
    store.extend(counting(3, 6) | {"reward": [100] * 3})
    first = transitions(store)[1]
    assert outcome(first) == (2, 3, 0.25)
    assert outcome(first, "truncated", "terminated") == (end == "truncated", end == "terminated")


@pytest.mark.parametrize("cut", ["end_episode", "another observation"])
def test_at_a_cut(store, cut):
    store.extend(counting(1, 3))
    if cut == "end_episode":
        store.end_episode()
    store.extend(counting(3, 6) if cut == "end_episode" else counting(50, 53))
    assert outcome(transitions(store)[1], "reward", "next_obs", "discount", "terminated", "truncated") == (
        2,
        3,
        0.25,
        False,
        False,
    )


def test_one_step_has_the_discount_gamma_shaped_like_the_reward(store):
    store.add(reward=np.array([1.0]), done=True)
    discount = store.sample(4, gamma=0.5).discount
    np.testing.assert_array_equal(discount, np.full((4, 1), 0.5, np.float32), strict=True)


def test_a_huge_n_gives_the_return_to_the_end(store):
    store.extend(counting(0, 100, end="terminated"))
    assert outcome(transitions(store, n_step=10**9, gamma=1.0)[90]) == (sum(range(90, 100)), 100, 1)


def test_unselected_fields_still_decide_the_sum(store):
    store.extend(counting(1, 3, end="terminated"))
    store.extend(counting(3, 6))
    assert outcome(transitions(store, fields=["obs", "reward"])[1], "reward", "discount") == (2, 0.25)


def test_roles_give_other_names_their_meaning(open_store):
    store = open_store(capacity=10, seed=0, fields={"pay": Field(role="reward"), "over": Field(role="end")})
    store.extend(state=[0, 1, 2], next_state=[1, 2, 3], pay=[1, 2, 100], over=[False, True, False], cost=[1, 1, 1])
    assert outcome(transitions(store, "state")[0], "pay", "next_state", "over", "cost") == (2, 2, True, 1)


@pytest.mark.parametrize(
    ("missing", "named"), [(["reward"], "reward"), (["terminated", "truncated"], "end"), (["next_obs"], "next_")]
)
def test_it_needs_a_reward_an_end_flag_and_a_successor(store, missing, named):
    store.extend({name: values for name, values in counting(0, 5).items() if name not in missing})
    with pytest.raises(replaydb.SchemaError, match=named):
        store.sample(1, n_step=2)


def play(open_store, lives, steps):
    """`lives` has the times at which each agent plays. An agent's last step ends it."""
    fields = {
        f"{name}.{agent}": Field((), dtype, optional=True)
        for name, dtype in [("obs", "int64"), ("reward", "float32"), ("terminated", "bool")]
        for agent in lives
    }
    store = open_store(capacity=100, seed=0, fields=fields)
    for t in range(steps):
        playing = [agent for agent, life in lives.items() if t in life]
        store.add(
            t=t,
            obs=dict.fromkeys(playing, t),
            next_obs=dict.fromkeys(playing, t + 1),
            reward=dict.fromkeys(playing, 1.0),
            terminated={agent: t == lives[agent][-1] for agent in playing},
        )
    return store


def agents_outcome(transition, agent):
    return outcome(transition, *(f"{name}.{agent}" for name in ("reward", "next_obs", "discount", "terminated")))


def test_agents_come_and_go(open_store):
    store = play(open_store, {"A": range(6), "B": range(3), "C": range(3, 6)}, 6)
    assert [(len(episode), episode.complete) for episode in store.episodes()] == [(6, True)]
    assert store[:].present["obs.B"].tolist() == [True] * 3 + [False] * 3
    assert store[:].present["obs.C"].tolist() == [False] * 3 + [True] * 3
    found = transitions(store, "t")
    assert agents_outcome(found[1], "A") == (1.75, 4, 0.125, False)
    assert agents_outcome(found[1], "B") == (1.5, 3, 0.25, True)
    assert agents_outcome(found[2], "B") == (1, 3, 0.5, True)
    assert outcome(found[2], "present.next_obs.B", "present.reward.C", "reward.C", "present.next_obs.C") == (
        True,
        False,
        0,
        False,
    )


def test_an_episode_lasts_while_any_agent_does(open_store):
    store = play(open_store, {"A": range(2), "B": range(1, 4), "C": range(4, 6)}, 6)
    assert [len(episode) for episode in store.episodes()] == [4, 2]


def test_an_agents_sum_stops_at_its_absence(open_store):
    store = play(open_store, {"A": range(5), "B": [0, 2, 3, 4]}, 5)
    assert agents_outcome(transitions(store, "t")[0], "B") == (1, 1, 0.5, False)


def test_agents_along_an_array_axis_with_a_common_time_limit(store):
    for t in range(4):
        store.add(
            t=t,
            obs=np.full((2, 3), t),
            next_obs=np.full((2, 3), t + 1),
            reward=[1.0, 10.0],
            terminated=[t >= 1, False],
            truncated=t == 2,
        )
    assert [len(episode) for episode in store.episodes()] == [3, 1]
    first = transitions(store, "t", n_step=4)[0]
    assert outcome(first) == ([1.5, 17.5], [[2, 2, 2], [3, 3, 3]], [0.25, 0.125])
    assert first["terminated"] == [True, False]


def test_agents_of_an_array_that_end_one_by_one_keep_their_own_successors(store):
    ends = np.arange(40) % 8
    for t in range(80):
        obs = np.full((40, 200), t, np.int32)
        store.add(obs=obs, next_obs=obs + 1, reward=np.ones(40), done=t % 8 >= ends)
    batch = store.sample(300, n_step=5, gamma=1)
    t = batch["obs"][:, :, 0]
    taken = np.clip(ends - t % 8 + 1, 1, 5)
    assert (batch["reward"] == taken).all()
    assert (batch["next_obs"] == (t + taken)[..., None]).all()
    assert (batch["done"] == ((t + taken - 1) % 8 >= ends)).all()


def test_turn_based_players_keep_their_own_transitions(store):
    for turn in range(8):
        player = turn % 2
        store.add(obs=turn, next_obs=turn + 2, reward=[1, 100][player], done=turn >= 6, stream=player)
    found = transitions(store)
    assert outcome(found[0]) == (1.75, 6, 0.125)
    assert outcome(found[5]) == (150, 9, 0.25)
    assert [episode.read()["obs"].tolist() for episode in store.episodes()] == [[0, 2, 4, 6], [1, 3, 5, 7]]


@pytest.mark.parametrize("size", [3, 100, 600], ids=["in the row", "one in the row", "as frames"])
@pytest.mark.parametrize("dtypes", ["float32 float64", "float64 float32", "uint8 float32", "int64 int32"])
def test_successors_are_compared_by_value(store, dtypes, size):
    now, after = dtypes.split()
    scale = 1 if "int" in dtypes else 0.1
    for t in range(100):
        obs, next_obs = np.full(size, t * scale), np.full(size, (t + 1) * scale)
        first = {"obs": obs.astype(now), "next_obs": next_obs.astype(after)}
        store.add(first if t == 0 else {"obs": obs, "next_obs": next_obs}, reward=1.0, done=False)
    store.add(obs=np.full(size, 7), next_obs=np.full(size, 8), reward=1.0, done=False)
    assert [len(episode) for episode in store.episodes()] == [100, 1]
    assert store.sample(200, n_step=3, gamma=1.0)["reward"].max() == 3


def test_a_reward_without_elements_has_no_sum(open_store):
    store = open_store(capacity=5)
    for t in range(20):
        store.add(obs=t, next_obs=t + 1, reward=np.zeros(0), done=False)
        store.flush()
    with pytest.raises(replaydb.SchemaError, match="element"):
        store.sample(4, n_step=2)
    assert store.sample(4)["reward"].shape == (4, 0)


def test_an_agent_whose_reward_has_no_elements_is_summed_with_the_rest(open_store):
    store = open_store(capacity=5)
    for t in range(20):
        obs = {"a": t, "b": t}
        reward = {"a": np.zeros(0), "b": 1.0}
        store.add(obs=obs, next_obs={"a": t + 1, "b": t + 1}, reward=reward, done={"a": False, "b": False})
        store.flush()
    batch = store.sample(50, n_step=2, gamma=1.0)
    assert (batch["next_obs"]["a"] - batch["obs"]["a"]).tolist() == batch["reward"]["b"].tolist()


def test_an_absent_agents_nan_is_left_out_of_a_return_but_a_sole_one_is_not(open_store):
    team, solo = open_store("team", capacity=10), open_store("solo", capacity=10)
    team.extend(reward=[[1, np.nan], [2, 3]])
    solo.extend(reward=[1, np.nan])
    assert next(team.episodes()).total_reward == 6 and np.isnan(next(solo.episodes()).total_reward)
