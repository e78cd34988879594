"""Model.load, save_replay_buffer and load_replay_buffer."""

import copy
import gc
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl

import replaydb
from replaydb.sb3 import PrioritizedDQN, PrioritizedReplayBuffer, ReplayBuffer
from support.sb3 import COUNTER, add_counter, counters, files, rows

LIVE_RUN = """
import sys, replaydb
with replaydb.open(sys.argv[1]) as store:
    for line in sys.stdin:
        store.extend(store[-1:])
        store.flush()
        print(len(store), flush=True)
"""


def dqn(path, algorithm=DQN, **options):
    buffer = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"path": path}}
    return algorithm("MlpPolicy", "CartPole-v1", buffer_size=50, learning_starts=20, seed=0, **buffer, **options)


def filled(path, steps=range(5), kind=ReplayBuffer, **options):
    buffer = kind(8, COUNTER, spaces.Discrete(2), "cpu", path=path, **options)
    for t in steps:
        add_counter(buffer, t)
    return buffer


@pytest.mark.parametrize("algorithm", [DQN, PrioritizedDQN])
def test_loading_a_model_needs_and_creates_no_directory(tmp_path, algorithm):
    model = dqn(tmp_path / "runs" / "store", algorithm).learn(32)
    model.save(tmp_path / "model")
    model.replay_buffer.close()
    shutil.rmtree(tmp_path / "runs")

    loaded = algorithm.load(tmp_path / "model")
    obs = np.zeros(4, np.float32)
    assert loaded.predict(obs, deterministic=True)[0] == model.predict(obs, deterministic=True)[0]
    assert (loaded.replay_buffer.size(), loaded.replay_buffer.full) == (0, False)
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]


def test_loading_leaves_a_live_run_alone(tmp_path):
    store = tmp_path / "store"
    model = dqn(store).learn(32)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.replay_buffer.close()
    early = DQN.load(tmp_path / "model")

    command = [sys.executable, "-c", LIVE_RUN, store]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:

        def live_step():
            print(file=run.stdin, flush=True)
            return int(run.stdout.readline())

        assert live_step() == 33
        before = files(store)
        loaded = DQN.load(tmp_path / "model", model.get_env())
        assert loaded.replay_buffer.size() == early.replay_buffer.size() == 33
        loaded.load_replay_buffer(tmp_path / "buffer")
        assert len(rows(loaded.replay_buffer.sample(1000))) == 32
        with pytest.raises(replaydb.BusyError, match=str(run.pid)):
            loaded.learn(4)
        assert files(store) == before
        assert live_step() == 34
    assert run.returncode == 0


def test_a_loaded_model_goes_on_with_the_stored_steps(tmp_path):
    model = dqn(tmp_path / "store").learn(32)
    model.save(tmp_path / "model")
    model.replay_buffer.close()
    loaded = DQN.load(tmp_path / "model", model.get_env())
    assert loaded.learn(8, reset_num_timesteps=False).replay_buffer.size() == 40


def test_a_model_that_lets_go_of_its_buffer_releases_the_store(tmp_path):
    model = dqn(tmp_path).learn(8)
    model.replay_buffer = None
    gc.collect()
    run = subprocess.run([sys.executable, "-c", LIVE_RUN, tmp_path], input="\n", capture_output=True, text=True)
    assert run.stdout == "9\n"


def test_looking_at_an_old_save_leaves_the_runs_later_steps(tmp_path):
    model = dqn(tmp_path / "store").learn(8)
    model.save_replay_buffer(tmp_path / "early")
    model.learn(8, reset_num_timesteps=False).replay_buffer.close()
    before = files(tmp_path / "store")
    model.load_replay_buffer(tmp_path / "early")
    for buffer in (load_from_pkl(tmp_path / "early"), model.replay_buffer):
        assert len(buffer.store) == len(buffer.store[:]["obs"]) == len(rows(buffer.sample(500))) == 8
        buffer.close()
    assert files(tmp_path / "store") == before


def test_saves_to_one_file_take_level_disk(tmp_path):
    noise, sizes = spaces.Box(0, 1, (1000,), seed=0), []
    buffer = ReplayBuffer(100, noise, spaces.Discrete(2), "cpu", path=tmp_path / "store")
    for _ in range(12):
        for _ in range(100):
            buffer.add(noise.sample(), noise.sample(), [0], 0, False, [{}])
        save_to_pkl(tmp_path / "latest", buffer)
        sizes.append(buffer.store.stats()["disk_bytes"])
    assert len(buffer.store.checkpoints()) == 1 and sizes[-1] < 1.5 * sizes[3]
    assert load_from_pkl(tmp_path / "latest").size() == 100


def test_saves_in_one_file_do_not_release_each_other(tmp_path):
    buffer = filled(tmp_path / "store", range(2))
    save_to_pkl(tmp_path / "both.pkl", [buffer, copy.copy(buffer)])
    add_counter(buffer, 2)
    with (tmp_path / "both.pkl").open("ab") as file:
        save_to_pkl(file, buffer)
    assert [loaded.size() for loaded in load_from_pkl(tmp_path / "both.pkl")] == [2, 2]


def test_a_model_that_was_loaded_beside_its_steps_can_be_copied(tmp_path):
    model = dqn(tmp_path / "store").learn(8)
    model.save(tmp_path / "model")
    twin = copy.deepcopy(DQN.load(tmp_path / "model"))
    with pytest.raises(replaydb.ExistsError):
        twin.replay_buffer.sample(1)
    assert (model.learn(4).replay_buffer.size(), model.replay_buffer.store.checkpoints()) == (12, [])


def test_every_save_loads_exactly_after_the_ring_has_wrapped(tmp_path):
    model = dqn(tmp_path / "store")
    saved = []
    for index in range(4):
        model.learn(40, reset_num_timesteps=False)
        model.save_replay_buffer(tmp_path / f"{index}.pkl")
        saved.append(rows(model.replay_buffer.sample(2000)))
    model.replay_buffer.reset()
    for index in (1, 3, 0, 2):
        model.load_replay_buffer(tmp_path / f"{index}.pkl")
        assert rows(model.replay_buffer.sample(2000)) == saved[index]
        assert len(model.replay_buffer.store) == len(saved[index])
        assert rows(model.replay_buffer.sample(2000)) == saved[index]
        model.learn(8, reset_num_timesteps=False)


def test_checkpoint_callback_saves_references(tmp_path):
    model = dqn(tmp_path / "store")
    model.learn(48, CheckpointCallback(16, tmp_path, save_replay_buffer=True))
    assert [checkpoint.steps for checkpoint in model.replay_buffer.store.checkpoints()] == [15, 31, 47]
    model.load_replay_buffer(tmp_path / "rl_model_replay_buffer_32_steps.pkl")
    assert model.replay_buffer.size() == 31


def test_the_pickle_holds_no_steps_and_no_private_names(tmp_path):
    buffer = filled(tmp_path, range(1))
    small = pickle.dumps(buffer)
    for t in range(1, 8):
        add_counter(buffer, t)
    assert len(pickle.dumps(buffer)) == len(small)
    assert b"replaydb.sb3." not in small


def test_the_first_change_drops_the_steps_after_the_save(tmp_path):
    buffer = filled(tmp_path, range(3), n_steps=2, gamma=1)
    saved = pickle.dumps(buffer)
    add_counter(buffer, 50)
    loaded = pickle.loads(pickle.dumps(pickle.loads(saved)))
    assert (counters(loaded), counters(buffer)) == ([0, 1, 2], [0, 1, 2, 50])
    buffer.close()
    with pytest.warns(RuntimeWarning, match="later-steps"):
        add_counter(loaded, 3)
    batch = loaded.sample(200)
    assert {tuple(row) for row in np.hstack([batch.observations, batch.rewards]).tolist()} == {
        (0, 1), (1, 3), (2, 5), (3, 3),
    }  # fmt: skip


def test_an_empty_buffer_loads_empty(tmp_path):
    buffer = filled(tmp_path, ())
    saved = pickle.dumps(buffer)
    add_counter(buffer, 1)
    buffer.close()
    loaded = pickle.loads(saved)
    assert loaded.size() == 0
    with pytest.warns(RuntimeWarning, match="later-steps"):
        add_counter(loaded, 7)
    assert counters(loaded) == [7]


def test_priorities_and_the_buffers_own_seed_are_saved(tmp_path):
    def go_on(buffer):
        drawn = []
        for _ in range(3):
            batch = buffer.sample(8)
            buffer.update_priorities(batch.ids, batch.observations * 3)
            drawn.append((batch.observations.tolist(), batch.weights.tolist()))
        buffer.close()
        return drawn

    buffer = filled(tmp_path, kind=PrioritizedReplayBuffer, seed=3)
    buffer.update_priorities(buffer.store[:].ids, [5, 4, 3, 2, 1])
    saved = pickle.dumps(buffer)
    assert go_on(buffer) == go_on(pickle.loads(saved))


def test_keep_saves_releases_only_older_saves(tmp_path):
    buffer = filled(tmp_path, keep_saves=2)
    buffer.store.checkpoint("mine")
    saves = [pickle.dumps(buffer) for _ in range(4)]
    assert len(buffer.store.checkpoints()) == 3
    assert buffer.store.checkpoints()[0].name == "mine"
    assert pickle.loads(saves[2]).size() == 5
    with pytest.raises(replaydb.NotFoundError, match="keep_saves"):
        pickle.loads(saves[1])


def test_a_save_without_its_store_says_so(tmp_path):
    buffer = filled(tmp_path / "store")
    saved = pickle.dumps(buffer)
    buffer.close()
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(FileNotFoundError, match=f"Looked in: {tmp_path}/store. Pass"):
        pickle.loads(saved)
    assert not (tmp_path / "store").exists()


def test_a_copied_project_uses_its_own_store(tmp_path, monkeypatch):
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")
    buffer = filled("store")
    saved = pickle.dumps(buffer)
    buffer.close()
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    for directory, used in [("second", "second"), (".", "first")]:
        monkeypatch.chdir(tmp_path / directory)
        assert pickle.loads(saved).store.path == tmp_path / used / "store"


def test_a_deep_copy_is_a_read_only_snapshot(tmp_path):
    buffer = filled(tmp_path, range(2))
    snapshot = copy.deepcopy(buffer)
    add_counter(buffer, 2)
    with pytest.raises(replaydb.ReadOnlyError):
        add_counter(snapshot, 9)
    assert (counters(snapshot), counters(buffer)) == ([0, 1], [0, 1, 2])


def test_deep_copies_release_no_save_and_their_checkpoints_go_with_them(tmp_path):
    buffer = filled(tmp_path, range(2), keep_saves=2)
    saved = pickle.dumps(buffer)
    only_the_save = buffer.store.checkpoints()
    add_counter(buffer, 2)
    copies = [copy.deepcopy(buffer) for _ in range(2)]
    assert counters(pickle.loads(saved)) == [0, 1]
    copy_of_a_copy = copy.deepcopy(copies[0])
    copies.clear()
    buffer.reset()
    assert (counters(copy_of_a_copy), len(buffer.store.checkpoints())) == ([0, 1, 2], 2)
    del copy_of_a_copy
    assert buffer.store.checkpoints() == only_the_save


def test_saves_release_no_deep_copy_and_a_saved_copy_stays(tmp_path):
    buffer = filled(tmp_path, range(2), keep_saves=1)
    snapshot = copy.deepcopy(buffer)
    for t in (2, 3):
        add_counter(buffer, t)
        pickle.dumps(buffer)
    saved = pickle.dumps(snapshot)
    del snapshot
    assert counters(pickle.loads(saved)) == [0, 1]


def test_a_deep_copy_of_a_loaded_model_cannot_take_the_store_back(tmp_path):
    model = dqn(tmp_path / "store").learn(8)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    twin = copy.deepcopy(model)
    model.learn(8)
    with pytest.raises(replaydb.ReadOnlyError):
        twin.learn(4)
    assert (twin.replay_buffer.size(), model.replay_buffer.size()) == (8, 16)
