"""The array attributes of SB3's buffers and `_get_samples`, which user code accesses directly."""

import pickle
import sys
import warnings

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.envs import BitFlippingEnv

from replaydb.sb3 import HerReplayBuffer, ReplayBuffer
from support.batches import assert_identical
from support.sb3 import COUNTER, add_counter, assert_same_transitions, collector, layout, rows

NAMES = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
PICTURE = spaces.Box(0, 255, (2, 5, 4), np.uint8)
MASK = np.arange(12).reshape(6, 2) % 5 == 0
INDICES = [
    *np.s_[0, -1, :, 1:4, ::-2, 3:3, ..., None, [4, 0, 4], [], [[1], [2]], MASK, MASK[:, 0]],
    *[(2, 1), np.s_[:, 0], np.s_[1, :], np.s_[[3, 1], [1, 0]], np.s_[[[3], [1]], [1, 0]], np.s_[2:, [1, 1]]],
    *[np.s_[..., 0], np.s_[[0, 5], ..., -1], np.s_[1, None, [0, 1]], np.s_[None, 1, ..., None], np.s_[:, MASK[0]], ()],
]


def filled(path, space, steps, **options):
    kind = buffers.DictReplayBuffer if isinstance(space, spaces.Dict) else buffers.ReplayBuffer
    both = ReplayBuffer(12, space, spaces.Discrete(9), "cpu", 2, path=path, **options)
    both = both, kind(12, space, spaces.Discrete(9), "cpu", 2, **options)
    space.seed(0)
    seen = [[space.sample() for _ in range(2)] for _ in range(steps + 1)]
    seen = [
        {key: np.array([a[key], b[key]]) for key in a} if isinstance(a, dict) else np.array([a, b]) for a, b in seen
    ]
    for t in range(steps):
        dones, infos = np.array([t == 2, t % 3 == 0]), [{"TimeLimit.truncated": t == 2}, {}]
        for buffer in both:
            buffer.add(seen[t].copy(), seen[t + 1].copy(), np.array([t % 9, 1]), np.array([t, -t]), dones, infos)
    return both


def pairs(ours, stock, names=NAMES):
    for found, wanted in ((getattr(ours, name), getattr(stock, name)) for name in names):
        yield from ((found[key], wanted[key]) for key in wanted) if isinstance(wanted, dict) else [(found, wanted)]


@pytest.mark.parametrize("steps", [0, 4, 6, 8])
@pytest.mark.parametrize("space", [PICTURE, spaces.Discrete(7), spaces.Dict({"a.b": PICTURE, "n": spaces.Discrete(3)})])
def test_the_arrays_are_indexed_as_sb3s(tmp_path, space, steps):
    for found, wanted in pairs(*filled(tmp_path, space, steps)):
        assert (found.shape, found.dtype, len(found), found.nbytes) == (wanted.shape, wanted.dtype, 6, wanted.nbytes)
        for index in INDICES:
            assert type(found[index]) is type(wanted[index])
            assert_identical(np.asarray(found[index]), np.asarray(wanted[index]), str(index))
        for index in (6, (0, 2), 0.5, (0,) * 7, MASK[:4, 0]):
            with pytest.raises(IndexError):
                found[index]


@pytest.mark.parametrize("steps", [4, 8])
def test_with_optimized_memory_the_newest_successor_is_among_the_observations(tmp_path, steps):
    both = filled(tmp_path, PICTURE, steps, optimize_memory_usage=True, handle_timeout_termination=False)
    for found, wanted in pairs(*both, ["observations", "dones", "timeouts"]):
        assert_identical(found[:], wanted)


def test_they_work_in_numpy_and_refuse_writes(tmp_path):
    ours, stock = filled(tmp_path, PICTURE, 8)
    assert ours.rewards.max() == np.max(ours.rewards) == stock.rewards.max() == 7
    assert_identical(ours.dones * (1 - ours.timeouts), stock.dones * (1 - stock.timeouts))
    assert_identical(ours.observations[ours.dones == 1], stock.observations[stock.dones == 1])
    assert_identical(pickle.loads(pickle.dumps(ours.actions)), stock.actions)
    rewards = ours.rewards
    for write in (lambda: rewards.__setitem__(0, 1), lambda: rewards.__imul__(2), lambda: rewards.fill(0)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    with pytest.raises(ValueError, match="read-only"):
        rewards[0][1] = 5
    ours.store.update(ours.store[-1].ids, reward=50.0)
    assert rewards[ours.pos - 1, 1] == 50


def test_only_the_indexed_steps_are_read(tmp_path):
    frames = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    buffer = ReplayBuffer(10**9, frames, COUNTER, "cpu", path=tmp_path)
    buffer.add(obs := frames.sample(), obs, np.zeros(1), 0, False, [{}])
    assert buffer.observations.nbytes > 2**44 and buffer.observations.itemsize == 1 and buffer.observations.copy
    assert_identical(buffer.observations[[0, 10**9 - 1], 0, :], np.array([obs, 0 * obs]))


@pytest.mark.parametrize("n_steps", [1, 3])
def test_get_samples_takes_rows(tmp_path, n_steps):
    ours = ReplayBuffer(12, COUNTER, spaces.Discrete(2), "cpu", 2, path=tmp_path, n_steps=n_steps, gamma=0.5)
    kind, options = (
        (buffers.NStepReplayBuffer, {"n_steps": 3, "gamma": 0.5}) if n_steps > 1 else (buffers.ReplayBuffer, {})
    )
    stock = kind(12, COUNTER, spaces.Discrete(2), "cpu", 2, **options)
    for t in range(9):
        for buffer in (ours, stock):
            add_counter(buffer, t, done=t == 4, timeout=t == 7)
        for row in range(ours.size()):
            found, wanted = (buffer._get_samples(np.array([row])) for buffer in (ours, stock))
            assert layout(found) == layout(wanted) and rows(found) == rows(wanted)
        with pytest.raises(IndexError, match="rows that hold steps"):
            ours._get_samples([ours.size()])


@pytest.mark.parametrize("steps", [4, 8])
@pytest.mark.parametrize("optimized", [False, True])
def test_sample_calls_an_override_of_get_samples(tmp_path, steps, optimized):
    ours, stock = filled(tmp_path, PICTURE, steps, optimize_memory_usage=optimized, handle_timeout_termination=False)
    for buffer in (ours, stock):

        def doubled(batch_inds, env=None, buffer=buffer):
            samples = buffers.ReplayBuffer._get_samples(buffer, batch_inds, env)  # which indexes the arrays
            return samples._replace(rewards=2 * samples.rewards)

        buffer._get_samples = doubled
    assert_same_transitions(ours, stock)


@pytest.mark.parametrize("steps", [8, 9])
def test_her_warns_if_it_truncates_a_trajectory(tmp_path, steps):
    env = BitFlippingEnv(n_bits=20, max_steps=4)
    model = collector(tmp_path / "s", env=env, policy="MultiInputPolicy", kind=HerReplayBuffer, train_freq=1)
    model.learn(steps).save_replay_buffer(tmp_path / "buffer")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.load_replay_buffer(tmp_path / "buffer")
        model.replay_buffer.truncate_last_trajectory()
    assert sum("last trajectory" in str(warning.message) for warning in caught) == steps - 8


def test_a_model_loads_where_replaydb_is_not_installed(tmp_path, monkeypatch):
    collector(tmp_path / "s").learn(10).save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "replaydb.sb3", None)
    stock = {"replay_buffer_class": None, "replay_buffer_kwargs": {}, "buffer_size": 1}
    assert type(DQN.load(tmp_path / "model", custom_objects=stock).replay_buffer) is buffers.ReplayBuffer
