"""The SB3 buffer's `resume` option, which decides what happens when several runs are given one path."""

import multiprocessing
import os

import gymnasium
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN

import replaydb
from replaydb.sb3 import ReplayBuffer
from support.sb3 import COUNTER, add_counter, collector, counters, observations, stored_steps

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def trial(path, **buffer):
    """Leaves its model to the garbage collector, as an Optuna objective does."""
    model = collector(path, buffer=buffer)
    model.cycle = model
    model.replay_buffer.size()  # opens the store before the last trial's steps are flushed
    return model.learn(8).learn(8).replay_buffer.size()


def test_the_default_refuses_an_earlier_runs_steps(tmp_path):
    assert trial(tmp_path) == 16
    with pytest.raises(replaydb.ExistsError, match=r"has 16 steps.*resume=True.*resume=False"):
        trial(tmp_path)
    with pytest.raises(replaydb.ExistsError):
        collector(tmp_path).learn(4, reset_num_timesteps=False)
    assert stored_steps(tmp_path) == 16


def test_fine_tuning_neither_trains_on_the_old_tasks_steps_nor_evicts_them(tmp_path):
    model = collector(tmp_path / "run", buffer_size=16).learn(16)
    model.save(tmp_path / "model")
    model.replay_buffer.close()
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 2.0)
    with pytest.raises(replaydb.ExistsError, match=r"reset_num_timesteps=False.*resume=False"):
        DQN.load(tmp_path / "model", env).learn(8)
    tuned = DQN.load(tmp_path / "model", env, replay_buffer_kwargs={"path": tmp_path / "run", "resume": False})
    assert set(tuned.learn(8).replay_buffer.sample(100).rewards.flatten().tolist()) == {2}
    with replaydb.open(tmp_path / "run", mode="r") as store:
        assert store[:]["reward"].tolist() == [1] * 16


def test_resume_true_continues_without_a_word(tmp_path):
    assert [trial(tmp_path, resume=True) for _ in range(3)] == [16, 32, 48]


def test_resume_false_starts_each_run_in_a_numbered_folder(tmp_path):
    options = {"path": tmp_path / "runs", "resume": False}
    for _ in range(3):
        model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer, replay_buffer_kwargs=options)
        assert model.replay_buffer.size() == 0
        model.learn(8).replay_buffer.close()
        model.learn(4).replay_buffer.close()
    assert {path.name: stored_steps(path) for path in (tmp_path / "runs").iterdir()} == {"1": 12, "2": 12, "3": 12}
    assert options == {"path": tmp_path / "runs", "resume": False}
    with pytest.raises(replaydb.FormatError, match=r"resume=False.*runs/3"):
        collector(tmp_path / "runs").replay_buffer.size()


def test_resume_false_leaves_a_store_at_the_path_alone(tmp_path):
    collector(tmp_path).learn(4).replay_buffer.close()
    assert trial(tmp_path, resume=False) == 16
    assert stored_steps(tmp_path) == 4


@pytest.mark.filterwarnings("ignore:os.fork")
def test_runs_that_start_at_once_get_a_folder_each(tmp_path):
    context = multiprocessing.get_context("fork")
    together, listdir = context.Barrier(6, timeout=60), os.listdir

    def list_together(path):
        """Makes all the runs list the folder at once, so that each wants the number 1."""
        os.listdir, names = listdir, listdir(path)
        together.wait()
        return names

    def run(t):
        buffer = ReplayBuffer(8, COUNTER, spaces.Discrete(2), "cpu", path=tmp_path / "runs", resume=False)
        os.listdir = list_together
        add_counter(buffer, t)
        buffer.close()

    processes = [context.Process(target=run, args=(t,), daemon=True) for t in range(6)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 6
    assert sorted(os.listdir(tmp_path / "runs")) == list("123456")
    runs = (tmp_path / "runs").iterdir()
    readers = [ReplayBuffer(8, COUNTER, spaces.Discrete(2), "cpu", path=run, mode="r") for run in runs]
    assert sorted(map(counters, readers)) == [[t] for t in range(6)]


def test_a_model_that_ran_with_resume_false_loads(tmp_path):
    runs = tmp_path / "runs"
    model = collector(runs, buffer={"resume": False}).learn(8)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    saved, env = observations(model), model.get_env()
    model.learn(8).load_replay_buffer(tmp_path / "buffer")
    model.learn(4).replay_buffer.close()

    assert DQN.load(tmp_path / "model").replay_buffer.size() == 0
    assert os.listdir(runs) == ["1"]

    with_save = DQN.load(tmp_path / "model", env)
    with_save.load_replay_buffer(tmp_path / "buffer")
    assert observations(with_save.learn(8))[:8] == saved
    with_save.replay_buffer.close()
    with pytest.warns(UserWarning, match="starts with an empty buffer"):
        DQN.load(tmp_path / "model", env).learn(4, reset_num_timesteps=False).replay_buffer.close()
    assert {path.name: stored_steps(path) for path in runs.iterdir()} == {"1": 12, "2": 16, "3": 4}

    in_place = DQN.load(tmp_path / "model", env, replay_buffer_kwargs={"path": runs / "1"})
    assert in_place.learn(4, reset_num_timesteps=False).replay_buffer.size() == 16


@pytest.mark.parametrize("start", ["zip", "save", "reset"])
def test_no_refusal_where_the_steps_are_expected_or_replaced(tmp_path, start):
    first = collector(tmp_path / "store").learn(8)
    first.save(tmp_path / "model")
    first.save_replay_buffer(tmp_path / "buffer")
    first.learn(8).replay_buffer.close()
    model = DQN.load(tmp_path / "model", first.get_env()) if start == "zip" else collector(tmp_path / "store")
    if start == "save":
        model.load_replay_buffer(tmp_path / "buffer")
    if start == "reset":
        model.replay_buffer.reset()
    model.learn(4, reset_num_timesteps=start != "zip")
    assert model.replay_buffer.size() == {"zip": 20, "save": 12, "reset": 4}[start]


def test_a_script_without_a_model_is_refused_when_it_draws_or_adds(tmp_path):
    first, second = (ReplayBuffer(8, COUNTER, spaces.Discrete(2), "cpu", path=tmp_path) for _ in range(2))
    add_counter(first, 0)
    first.close()
    assert (second.size(), second.observations[0, 0, 0]) == (1, 0)
    for use in (counters, lambda buffer: add_counter(buffer, 1)):
        with pytest.raises(replaydb.ExistsError, match="has 1 steps"):
            use(second)


def test_a_model_stops_when_another_writes_its_store_unless_they_share_it(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "store")
    first, second = collector(tmp_path / "store"), collector(tmp_path / "link", buffer={"resume": True})
    first.learn(4)
    second.learn(8)
    with pytest.raises(replaydb.ExistsError, match="has 12 steps"):
        first.learn(4)

    sharing = [collector(tmp_path / "shared", buffer={"shared": True, "resume": True}).learn(4) for _ in range(2)]
    for model in sharing:
        model.replay_buffer.close()
    assert stored_steps(tmp_path / "shared") == 8


@pytest.mark.parametrize(
    ("options", "error"), [({"resume": "no"}, TypeError), ({"resume": False, "mode": "r"}, ValueError)]
)
def test_a_bad_resume_is_named(tmp_path, options, error):
    with pytest.raises(error, match="resume"):
        collector(tmp_path, buffer=options)
