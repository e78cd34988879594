"""Feeds SB3-style buffers, and compares what they hold."""

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN

import replaydb
from replaydb.sb3 import ReplayBuffer

COUNTER = spaces.Box(-np.inf, np.inf, (1,), np.float32)


def add_counter(buffer, t, *, reward=None, done=False, timeout=False):
    """One step from the observation t to t + 1, which pays t."""
    obs = np.full((buffer.n_envs, 1), t, np.float32)
    rewards = np.full(buffer.n_envs, t if reward is None else reward, np.float32)
    dones = np.full(buffer.n_envs, done or timeout)
    buffer.add(
        obs, obs + 1, np.zeros(buffer.n_envs, int), rewards, dones, [{"TimeLimit.truncated": timeout}] * len(obs)
    )


def counters(buffer):
    """The observations that sampling reaches, for a few dozen steps at most."""
    return sorted(set(buffer.sample(2000).observations.flatten().int().tolist()))


def leaves(samples):
    """A batch's arrays by name."""
    found = {}
    for name, value in samples._asdict().items():
        if isinstance(value, dict):
            found.update({f"{name}.{key}": tensor.numpy() for key, tensor in value.items()})
        elif value is not None:
            found[name] = np.asarray(value)
    return found


def rows(samples):
    """The distinct transitions of a batch, as bytes."""
    arrays = [array for _, array in sorted(leaves(samples).items())]
    table = np.hstack([np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8) for array in arrays])
    return {row.tobytes() for row in table}


def layout(samples):
    return type(samples), {name: (array.shape, array.dtype) for name, array in leaves(samples).items()}


def assert_same_transitions(ours, stock, env=None, draws=3000):
    """Compares the buffers' transitions, with enough draws to reach each of a hundred."""
    np.random.seed(0)
    found, expected = ours.sample(draws, env), stock.sample(draws, env)
    assert layout(found) == layout(expected)
    assert rows(found) == rows(expected)
    assert (ours.size(), ours.pos, ours.full) == (stock.size(), stock.pos, stock.full)


def mirror(model, stock):
    """Makes a model's adds go to SB3's own buffer too."""
    add = model.replay_buffer.add

    def add_to_both(*step):
        add(*step)
        stock.add(*step)

    model.replay_buffer.add = add_to_both


def files(directory):
    """What would show any change to a store's data. The index only holds counters."""
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix in (".mdb", ".json")}


def collector(path, algorithm=DQN, *, env="CartPole-v1", policy="MlpPolicy", kind=ReplayBuffer, buffer=(), **options):
    """A small model that only collects steps, unless it is given `learning_starts`."""
    settings = {"buffer_size": 1000, "learning_starts": 10_000, "batch_size": 8, "seed": 0, "device": "cpu", **options}
    where = {"replay_buffer_class": kind, "replay_buffer_kwargs": {"path": path, **dict(buffer)}}
    return algorithm(policy, env, policy_kwargs={"net_arch": [8]}, **where, **settings)


def observations(model):
    """The observations in the store, oldest first."""
    return model.replay_buffer.store[:]["obs"].tolist()


def stored_steps(directory):
    with replaydb.open(directory, mode="r") as store:
        return len(store)
