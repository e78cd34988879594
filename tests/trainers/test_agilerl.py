"""The AgileRL adapter, compared with AgileRL's own buffer and run in its training loops."""

import pickle
import re

import gymnasium
import numpy as np
import pytest
import torch
from agilerl.algorithms import DQN
from agilerl.components import replay_buffer as stock
from agilerl.components.data import MultiAgentTransition, Transition
from agilerl.training.train_off_policy import train_off_policy
from tensordict import TensorDict

import replaydb
from replaydb.agilerl import ReplayBuffer
from support.examples import EXAMPLES
from support.scenes import channels_first, scene
from support.trainers import run_script

ENVS = 3


def sight(t):
    cameras = np.array([channels_first(scene(100 * env + t)) for env in range(ENVS)])
    return {"camera": cameras, "count": np.full(ENVS, t)}


def alone(t):
    values = np.full(ENVS, t)
    step = Transition(obs=sight(t), action=values, reward=values, next_obs=sight(t + 1), done=values % 4 == 3)
    return step.to_tensordict().auto_batch_size_(1)


def team(t):
    """The scout is absent in some steps."""
    scout = np.where(np.arange(ENVS) == t % 5, np.nan, 1)
    step = MultiAgentTransition(
        obs={"base.0": sight(t), "scout": sight(t)},
        action={"base.0": np.full((ENVS, 2), t), "scout": scout},
        reward={"base.0": np.full(ENVS, t), "scout": scout * t},
        next_obs={"base.0": sight(t + 1), "scout": sight(t + 1)},
        done={"base.0": np.full(ENVS, t % 4 == 3), "scout": scout * (t % 4 == 3)},
    )
    return step.to_tensordict().auto_batch_size_(1)


def assert_same(ours, theirs, batch_size=8, return_idx=True):
    batches = []
    for buffer in (ours, theirs):
        torch.manual_seed(buffer.counter)
        batches.append(buffer.sample(batch_size, return_idx=return_idx))
    torch.testing.assert_close(*(batch.to_dict() for batch in batches), rtol=0, atol=0, equal_nan=True)
    assert len({(batch.batch_size, batch.device) for batch in batches}) == 1
    for name in ("size", "counter", "max_size", "is_full", "initialized"):
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("step", [alone, team])
def test_the_same_calls_give_the_same_batches(tmp_path, step):
    ours, theirs = ReplayBuffer(tmp_path, 20), stock.ReplayBuffer(20)
    for t in range(40):
        if t == 15:
            ours.store.close()
            ours = ReplayBuffer(tmp_path, 20, resume=True)
        for buffer in (ours, theirs):
            if t == 25:
                buffer.clear()
            buffer.add(step(t))
        assert_same(ours, theirs, return_idx=not 15 <= t < 25)
    assert max(map(len, ours.store.episodes())) == 4


def test_a_whole_dataset_in_one_call(tmp_path):
    data = TensorDict({"obs": torch.arange(100_000.0), "done": torch.zeros(100_000)}, [100_000])
    ours, theirs = ReplayBuffer(tmp_path, 200_000), stock.ReplayBuffer(200_000)
    for buffer in (ours, theirs):
        buffer.add(data.clone())
    assert_same(ours, theirs, 256)


def test_mistakes_are_named(tmp_path):
    memory = ReplayBuffer(tmp_path, 20)
    with pytest.raises(replaydb.EmptyError):
        memory.sample(1)
    with pytest.raises(ValueError, match="axis of envs"):
        memory.add(alone(0)[0])
    with pytest.raises(AttributeError, match=r"memory\.store"):
        _ = memory.storage
    with pytest.raises(replaydb.SchemaError, match="resize"):
        ReplayBuffer(tmp_path, 30)
    memory.add(alone(0))
    memory.store.close()
    with pytest.raises(replaydb.ExistsError, match="n_step_memory"):
        ReplayBuffer(tmp_path, None, resume=True).sample(1, return_idx=True)
    for use in (lambda memory: memory.sample(1), lambda memory: memory.add(alone(1))):
        with pytest.raises(replaydb.ExistsError, match="has 3 steps"):
            use(ReplayBuffer(tmp_path, 20))
    assert ReplayBuffer(tmp_path, 20, resume=False).store.path == tmp_path / "1"


def test_a_pickle_has_the_steps_of_its_time(tmp_path):
    both = ReplayBuffer(tmp_path, 20), stock.ReplayBuffer(20)
    for t in range(12):
        if t == 8:
            saved = pickle.dumps(both)
        for buffer in both:
            buffer.add(alone(t))
    assert_same(*(both := pickle.loads(saved)))
    with pytest.warns(RuntimeWarning, match="later-steps"):
        for buffer in both:
            buffer.add(alone(20))
    assert_same(*both)


def test_a_pickle_of_an_earlier_release_goes_on_with_its_store(tmp_path):
    (memory := ReplayBuffer(tmp_path, 20)).add(alone(0))
    state = {name: value for name, value in vars(memory).items() if name != "_buffer_store"} | {"store": memory.store}
    memory.store.flush()
    loaded = object.__new__(ReplayBuffer)
    loaded.__setstate__(pickle.loads(pickle.dumps(state)))
    loaded.add(alone(1))
    assert (len(loaded), loaded.max_size) == (6, 20)


@pytest.mark.filterwarnings("error:Memory is not")
def test_dqn_trains_in_the_single_agent_loop(tmp_path):
    env, memory = gymnasium.make_vec("CartPole-v1", 2, "sync"), ReplayBuffer(tmp_path, 1000)
    agent = DQN(env.single_observation_space, env.single_action_space, batch_size=8)
    before = [weights.clone() for weights in agent.actor.parameters()]
    train_off_policy(env, "CartPole", "DQN", [agent], memory, max_steps=100, evo_steps=100, verbose=False)
    assert len(memory) == 100 and not all(map(torch.equal, before, agent.actor.parameters()))


@pytest.mark.timeout(900)
def test_the_example_is_killed_and_resumes(tmp_path):
    command = EXAMPLES / "agilerl_matd3.py", "--path", tmp_path, "--interval", 50, "--steps", 200
    run_script(*command, kill_at=lambda line: "checkpoint at step 100," in line)
    printed = run_script(*command)
    assert "starting at step 100 with 100 transitions" in printed
    assert re.findall(r"checkpoint at step (\d+)", printed) == ["150", "200"]
    with replaydb.open(tmp_path, mode="r") as store:
        assert len(store) == 200 and store.stats()["live_bytes"] < store.stats()["raw_bytes"] / 20
