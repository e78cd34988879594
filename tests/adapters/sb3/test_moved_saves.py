"""Saves that are moved, copied, or loaded into a model with another path."""

import copy
import gc
import pathlib
import pickle
import shutil

import numpy as np
import pytest
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.save_util import load_from_pkl

import replaydb
from replaydb.sb3 import HerReplayBuffer, PrioritizedDQN
from support.paths import FIXTURES
from support.sb3 import collector, files, observations, stored_steps

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Path .* Will create it")


def saved_run(folder, algorithm=DQN, later=200, **options):
    """Saved at 40 steps, and trained on. Returns the saved observations."""
    model = collector(folder / "store", algorithm, **options).learn(40)
    model.save(folder / "saves" / "model")
    model.save_replay_buffer(folder / "saves" / "buffer.pkl")
    saved = observations(model)
    model.learn(later, reset_num_timesteps=False)
    model.replay_buffer.close()
    return saved


def load_model(folder, algorithm=DQN):
    options = {"replay_buffer_kwargs": {"path": folder / "store"}}
    return algorithm.load(folder / "saves" / "model", make_vec_env("CartPole-v1"), **options)


def by_method(model, file):
    model.load_replay_buffer(file)


def by_open_file(model, file):
    with file.open("rb") as opened:
        model.load_replay_buffer(opened)


def by_load_from_pkl(model, file):
    model.replay_buffer = load_from_pkl(file)


def by_pickle(model, file):
    with file.open("rb") as opened:
        model.replay_buffer = pickle.load(opened)


def by_bytes(model, file):
    model.replay_buffer = pickle.loads(file.read_bytes())


FROM_A_FILE = [by_method, by_open_file, by_load_from_pkl]


@pytest.mark.parametrize("load", [*FROM_A_FILE, by_pickle, by_bytes])
def test_a_copied_run_goes_on_in_the_copy(tmp_path, load):
    a, b = tmp_path / "a", tmp_path / "b"
    saved = saved_run(a)
    shutil.copytree(a, b)
    before = files(a / "store")
    model = load_model(b)
    load(model, b / "saves" / "buffer.pkl")
    model.learn(4, reset_num_timesteps=False)
    assert observations(model)[:40] == saved
    model.replay_buffer.close()
    assert (stored_steps(a / "store"), stored_steps(b / "store")) == (240, 44)
    assert files(a / "store") == before


@pytest.mark.parametrize("load", FROM_A_FILE)
@pytest.mark.parametrize("relative", [False, True])
def test_a_moved_save_is_found_from_any_directory(tmp_path, monkeypatch, load, relative):
    monkeypatch.chdir(tmp_path)
    saved = saved_run(pathlib.Path("a") if relative else tmp_path / "a")
    moved = tmp_path / "archive" / "b"
    shutil.move(tmp_path / "a", moved)
    monkeypatch.chdir(tmp_path / "archive")
    model = DQN.load(moved / "saves" / "model")
    load(model, moved / "saves" / "buffer.pkl")
    assert model.replay_buffer.size() == 40
    assert sorted(map(list, set(map(tuple, model.replay_buffer.sample(2000).observations.tolist())))) == sorted(saved)
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]


def test_a_buffer_without_a_model_goes_on_in_the_store_beside_its_pickle(tmp_path):
    saved_run(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    store = load_from_pkl(tmp_path / "b" / "saves" / "buffer.pkl").store
    assert (store.path, len(store), stored_steps(tmp_path / "a" / "store")) == (tmp_path / "b" / "store", 40, 240)


def test_a_renamed_store_is_found_as_the_models_path(tmp_path):
    saved = saved_run(tmp_path)
    (tmp_path / "store").rename(tmp_path / "renamed")
    with pytest.raises(replaydb.NotFoundError, match="directory as `path`"):
        load_from_pkl(tmp_path / "saves" / "buffer.pkl")
    model = collector(tmp_path / "renamed")
    model.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    assert observations(model) == saved


@pytest.mark.parametrize("load", FROM_A_FILE)
def test_a_copied_run_whose_zip_names_the_original_leaves_it_alone(tmp_path, load):
    a, b = tmp_path / "a", tmp_path / "b"
    saved_run(a)
    shutil.copytree(a, b)
    before = files(a / "store")
    model = DQN.load(b / "saves" / "model", make_vec_env("CartPole-v1"))
    load(model, b / "saves" / "buffer.pkl")
    with pytest.raises(replaydb.ExistsError, match=r"240 steps of another run.*Pass another `path`"):
        model.learn(4)
    assert files(a / "store") == before


@pytest.mark.parametrize("has_model", [False, True])
def test_a_plain_pickle_from_a_copied_run_deletes_none_of_the_originals_steps(tmp_path, has_model):
    a, b = tmp_path / "a", tmp_path / "b"
    saved_run(a)
    shutil.copytree(a, b)
    buffer = pickle.loads((b / "saves" / "buffer.pkl").read_bytes())
    if has_model:
        model = DQN.load(b / "saves" / "model", make_vec_env("CartPole-v1"))
        model.replay_buffer = buffer
    with pytest.warns(RuntimeWarning, match="later-steps"):
        buffer.add(np.zeros((1, 4)), np.zeros((1, 4)), [0], 0, False, [{}])
    assert (buffer.size(), [kept.steps for kept in buffer.store.checkpoints()]) == (41, [40, 240])


def test_a_merged_store_keeps_all_its_steps_through_training_and_a_save(tmp_path):
    saved = saved_run(tmp_path, later=0)
    replaydb.merge([tmp_path / "store"], tmp_path / "merged")
    model = collector(tmp_path / "merged", buffer_size=16, learning_starts=0, buffer={"resume": True})
    with pytest.warns(UserWarning, match="no capacity"):
        model.learn(8).save_replay_buffer(tmp_path / "merged.pkl")
    model.learn(8).load_replay_buffer(tmp_path / "merged.pkl")
    buffer = model.learn(4).replay_buffer
    assert (buffer.size(), buffer.store.capacity) == (52, None)
    assert observations(model)[:40] == buffer.observations[:40, 0].tolist() == saved


def test_an_earlier_runs_steps_outlast_a_save_from_another_store(tmp_path):
    saved = saved_run(tmp_path / "a")
    earlier = collector(tmp_path / "own", seed=1).learn(12)
    own = observations(earlier)
    earlier.replay_buffer.close()
    refused, model = collector(tmp_path / "own"), collector(tmp_path / "own", buffer={"resume": True})
    for loading in (refused, model):
        loading.load_replay_buffer(tmp_path / "a" / "saves" / "buffer.pkl")
    with pytest.raises(replaydb.ExistsError, match="resume=True"):
        refused.learn(4)
    assert observations(model.learn(4))[:40] == saved
    store = model.replay_buffer.store
    store.restore(next(kept.name for kept in store.checkpoints() if kept.name.startswith("before-load")))
    assert observations(model) == own


@pytest.mark.parametrize(
    ("algorithm", "load"), [(DQN, by_method), (DQN, by_pickle), (QRDQN, by_method), (PrioritizedDQN, by_load_from_pkl)]
)
def test_one_pickle_goes_on_in_each_models_own_store(tmp_path, algorithm, load):
    saved = saved_run(tmp_path, algorithm)
    before = files(tmp_path / "store")
    models = [collector(tmp_path / name, algorithm, learning_starts=0) for name in ("first", "second")]
    for model in models:
        load(model, tmp_path / "saves" / "buffer.pkl")
    for model, steps in zip(models, (8, 12), strict=True):
        model.learn(steps)
    found = [(model.replay_buffer.store.path.name, model.replay_buffer.size()) for model in models]
    assert found == [("first", 48), ("second", 52)]
    assert [observations(model)[:40] for model in models] == [saved, saved]
    assert files(tmp_path / "store") == before


def test_a_save_replaces_the_steps_of_a_running_model_and_keeps_its_saves(tmp_path):
    saved = saved_run(tmp_path)
    model = collector(tmp_path / "own", seed=1).learn(12)
    own, replaced = observations(model), model.replay_buffer
    model.save_replay_buffer(tmp_path / "own.pkl")
    for _ in range(2):
        model.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
        assert observations(model) == saved
        model.load_replay_buffer(tmp_path / "own.pkl")
        assert observations(model) == own
    assert replaced.size() == 12


def test_a_load_leaves_a_buffer_that_was_borrowed_from_another_model_alone(tmp_path):
    saved = saved_run(tmp_path)
    lender, borrower = collector(tmp_path / "lender").learn(8), collector(tmp_path / "own")
    borrower.replay_buffer = lender.replay_buffer
    borrower.learn(4).load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    assert (observations(borrower.learn(4))[:40], borrower.replay_buffer.store.path.name) == (saved, "own")
    assert lender.replay_buffer.size() == 12


def test_saving_a_loaded_buffer_frees_it_from_the_other_store(tmp_path):
    saved = saved_run(tmp_path / "a")
    model = collector(tmp_path / "b" / "store")
    model.load_replay_buffer(tmp_path / "a" / "saves" / "buffer.pkl")
    model.save_replay_buffer(tmp_path / "b" / "buffer.pkl")
    shutil.rmtree(tmp_path / "a")
    assert observations(model) == saved
    model.load_replay_buffer(tmp_path / "b" / "buffer.pkl")
    assert observations(model) == saved


def test_an_empty_save_and_one_with_reduced_fields_are_copied_in(tmp_path):
    collector(tmp_path / "empty").save_replay_buffer(tmp_path / "empty.pkl")
    model = collector(tmp_path / "own").learn(8)
    model.load_replay_buffer(tmp_path / "empty.pkl")
    assert model.learn(4).replay_buffer.size() == 4

    replaydb.open(tmp_path / "store", capacity=1000, fields={"obs": replaydb.Field(store_as="float16")}).close()
    saved = saved_run(tmp_path)
    branch = collector(tmp_path / "branch")
    branch.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    assert observations(branch) == saved
    assert branch.replay_buffer.store.fields["obs"].store_as == "float16"


def test_a_save_that_has_gone_or_does_not_fit_changes_nothing(tmp_path):
    saved_run(tmp_path / "a")
    other = collector(tmp_path / "car", env="MountainCar-v0").learn(8)
    other.load_replay_buffer(tmp_path / "a" / "saves" / "buffer.pkl")
    with pytest.raises(replaydb.SchemaError, match="'obs'"):
        other.replay_buffer.reset()
    model = collector(tmp_path / "own").learn(8)
    model.replay_buffer.close()
    model.load_replay_buffer(tmp_path / "a" / "saves" / "buffer.pkl")
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(replaydb.NotFoundError, match="Looked in"):
        model.learn(4)
    assert (stored_steps(tmp_path / "car"), stored_steps(tmp_path / "own")) == (8, 8)


def test_the_models_own_settings_apply_to_a_loaded_buffer(tmp_path):
    saved_run(tmp_path)
    options = {"keep_saves": 1, "max_disk": "1GiB"}
    model = collector(tmp_path / "own", env=make_vec_env("CartPole-v1", 4), buffer_size=60, buffer=options)
    model.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    buffer = model.learn(32).replay_buffer
    assert (buffer.n_envs, buffer.buffer_size, buffer.size(), buffer.store.capacity) == (4, 15, 15, 60)
    model.save_replay_buffer(tmp_path / "own.pkl")
    assert [checkpoint.steps for checkpoint in buffer.store.checkpoints()] == [60]
    with pytest.raises(replaydb.SchemaError, match=f"max_disk {2**30}"):
        replaydb.open(tmp_path / "own", max_disk="2GiB")

    reader = collector(tmp_path / "store", buffer={"mode": "r"})
    reader.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    with pytest.raises(replaydb.ReadOnlyError):
        reader.learn(4)


def test_the_settings_that_a_save_overrules_are_named(tmp_path):
    saved = saved_run(tmp_path)
    model = collector(tmp_path / "own", buffer_size=16, buffer={"n_steps": 3})
    with pytest.warns(UserWarning, match="n_steps"):
        model.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    with pytest.warns(UserWarning, match="buffer_size is 16.*capacity 1000"):
        assert observations(model.learn(4))[:40] == saved
    assert (model.replay_buffer.n_steps, model.replay_buffer.buffer_size) == (1, 1000)


def test_a_run_that_created_its_store_with_mode_x_loads_its_save(tmp_path):
    saved_run(tmp_path, buffer={"mode": "x"})
    model = DQN.load(tmp_path / "saves" / "model", make_vec_env("CartPole-v1"))
    model.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    assert model.learn(4).replay_buffer.size() == 44


def test_a_model_without_a_path_goes_on_in_the_saves_store(tmp_path):
    saved_run(tmp_path)
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=10)
    model.load_replay_buffer(tmp_path / "saves" / "buffer.pkl")
    store = model.learn(4).replay_buffer.store
    assert (store.path, len(store)) == (tmp_path / "store", 44)


def test_a_buffer_that_was_changed_before_its_model_got_it_moves_too(tmp_path):
    saved = saved_run(tmp_path, later=0)
    buffer = load_from_pkl(tmp_path / "saves" / "buffer.pkl")
    buffer.store.extend(buffer.store[:2])
    model = collector(tmp_path / "own")
    model.replay_buffer = buffer
    assert observations(model.learn(4))[:42] == saved + saved[:2]
    assert (buffer.size(), buffer.store.path.name, stored_steps(tmp_path / "store")) == (46, "own", 42)


def test_a_zip_that_includes_the_buffer_follows_the_rule(tmp_path):
    model = collector(tmp_path / "a" / "store").learn(40)
    model.save(tmp_path / "a" / "saves" / "model", include=["replay_buffer"])
    model.replay_buffer.close()
    (tmp_path / "a").rename(tmp_path / "b")
    options = {"replay_buffer_kwargs": {"path": tmp_path / "own"}}
    store = DQN.load(tmp_path / "b" / "saves" / "model", model.get_env(), **options).learn(4).replay_buffer.store
    assert (store.path.name, len(store), stored_steps(tmp_path / "b" / "store")) == ("own", 44, 40)


def test_priorities_come_along_and_updates_reach_the_drawn_steps(tmp_path):
    source = collector(tmp_path / "store", PrioritizedDQN).learn(8)
    source.replay_buffer.update_priorities(source.replay_buffer.store[:].ids, np.arange(1, 9))
    source.save_replay_buffer(tmp_path / "buffer.pkl")
    model = collector(tmp_path / "own", PrioritizedDQN, seed=1).learn(12)
    model.load_replay_buffer(tmp_path / "buffer.pkl")
    batch = model.replay_buffer.sample(1)
    assert model.replay_buffer.update_priorities(batch.ids, [50]) == 1
    expected = np.arange(1, 9)
    expected[observations(source).index(batch.observations[0].tolist())] = 50
    store = model.replay_buffer.store
    np.testing.assert_allclose(store.priorities(store[:].ids), expected, rtol=1e-5)


@pytest.mark.parametrize("by_hand", [False, True])
def test_her_cuts_the_last_episode_only_in_its_own_store(tmp_path, by_hand):
    def her(name):
        options = {"buffer": {"copy_info_dict": True}, "kind": HerReplayBuffer, "policy": "MultiInputPolicy"}
        return collector(tmp_path / name, env=BitFlippingEnv(30), **options)

    source = her("store").learn(8)
    source.save_replay_buffer(tmp_path / "buffer.pkl")
    source.learn(8).replay_buffer.close()
    before = files(tmp_path / "store")
    model = her("own")
    if by_hand:
        buffer = load_from_pkl(tmp_path / "buffer.pkl")
        buffer.set_env(model.get_env())
        with pytest.warns(UserWarning, match="last trajectory"):
            buffer.truncate_last_trajectory()
        model.replay_buffer = buffer
    else:
        with pytest.warns(UserWarning, match="last trajectory"):
            model.load_replay_buffer(tmp_path / "buffer.pkl")
    assert len(model.replay_buffer.sample(16).rewards) == 16
    assert not (tmp_path / "own").exists()
    store = model.learn(4).replay_buffer.store
    assert (store.path.name, [len(episode) for episode in store.episodes()]) == ("own", [8, 4])
    assert files(tmp_path / "store") == before


def test_a_deep_copy_goes_on_in_another_models_store_only(tmp_path):
    original = collector(tmp_path / "store").learn(8)
    twin, model = copy.deepcopy(original), collector(tmp_path / "own")
    model.replay_buffer = copy.deepcopy(original.replay_buffer)
    original.learn(8)
    with pytest.raises(replaydb.ReadOnlyError, match="deep copy"):
        twin.learn(4)
    assert (model.learn(4).replay_buffer.size(), original.replay_buffer.size()) == (12, 16)
    del twin
    gc.collect()
    assert model.replay_buffer.store.checkpoints() == original.replay_buffer.store.checkpoints() == []


@pytest.mark.parametrize("store", ["store", "own"])
@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_the_files_of_a_release_load(tmp_path, store, version):
    """That run was saved at 40 steps, trained to 60, and has been moved."""
    shutil.copytree(FIXTURES / f"sb3-{version}", tmp_path, dirs_exist_ok=True)
    with replaydb.open(tmp_path / "store", mode="r") as released:
        saved = released[:40]["obs"].tolist()
    assert load_from_pkl(tmp_path / "buffer.pkl").size() == 40
    options = {"replay_buffer_kwargs": {"path": tmp_path / store}}
    model = DQN.load(tmp_path / "model.zip", make_vec_env("CartPole-v1"), **options)
    model.load_replay_buffer(tmp_path / "buffer.pkl")
    assert observations(model.learn(4))[:40] == saved
    assert (model.replay_buffer.size(), model.replay_buffer.buffer_size) == (44, 100)
    model.replay_buffer.close()
    assert stored_steps(tmp_path / "store") == (44 if store == "store" else 60)


def test_the_her_and_prioritized_saves_of_a_release_load(tmp_path):
    shutil.copytree(FIXTURES / "sb3-0.2.0", tmp_path, dirs_exist_ok=True)
    prioritized, her = (load_from_pkl(tmp_path / f"{name}.pkl") for name in ("prioritized", "her"))
    for _ in range(2):  # as it is read, and as it is restored
        store = prioritized.store
        assert store[:]["obs"].flatten().tolist() == list(range(5))
        np.testing.assert_allclose(store.priorities(store[:].ids), range(1, 6), rtol=1e-5)
        store.end_episode()
    her.set_env(make_vec_env(lambda: BitFlippingEnv(30)))
    assert (her.size(), len(her.sample(16).rewards)) == (8, 16)  # its one episode was to be cut
