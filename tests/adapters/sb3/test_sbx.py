"""The buffer inside SBX's algorithms, which build and load it with code of their own."""

import importlib
import sys

import numpy as np
import pytest

from replaydb.sb3 import ReplayBuffer
from support.sb3 import files, observations


@pytest.fixture(scope="module")
def sbx():
    """SBX does not need TensorFlow. Beside it, SBX takes twenty seconds to import and wants tf_keras."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tensorflow", None)
        return importlib.import_module("sbx")


def dqn(sbx, path, **options):
    buffer = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"path": path}}
    return sbx.DQN("MlpPolicy", "CartPole-v1", buffer_size=100, batch_size=8, seed=0, **buffer, **options)


def test_the_models_n_steps_and_gamma_apply(sbx, tmp_path):
    model = dqn(sbx, tmp_path / "store", n_steps=3, gamma=0.5, learning_starts=32).learn(40)
    assert model._n_updates > 0
    model.save(tmp_path / "model")
    model.replay_buffer.close()
    loaded = sbx.DQN.load(tmp_path / "model", replay_buffer_kwargs={"path": tmp_path / "store", "resume": True})
    for buffer in (model.replay_buffer, loaded.replay_buffer):
        batch = buffer.sample(1000)
        found = {tuple(row) for row in np.hstack([batch.rewards, batch.discounts]).tolist()}
        assert found == {(1, 0.5), (1.5, 0.25), (1.75, 0.125)}


def test_a_save_goes_on_in_the_models_own_store(sbx, tmp_path):
    first = dqn(sbx, tmp_path / "first").learn(8)
    first.save_replay_buffer(tmp_path / "buffer")
    saved = observations(first)
    first.learn(8).replay_buffer.close()
    before = files(tmp_path / "first")
    second = dqn(sbx, tmp_path / "second")
    second.load_replay_buffer(tmp_path / "buffer")
    assert observations(second.learn(4))[:8] == saved
    assert (second.replay_buffer.store.path.name, second.replay_buffer.size()) == ("second", 12)
    assert files(tmp_path / "first") == before
