"""Importing datasets that Minari has written, and exporting ones that it reads."""

import json

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import replaydb
from replaydb.convert._job import Progress
from support.converting import assert_same, contents, fail, succeed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def record(env_id, dataset_id, data_format="hdf5"):
    env, episodes = gymnasium.make(env_id, max_episode_steps=15), []
    env.action_space.seed(0)
    for seed in range(6):
        rows = [(None, env.reset(seed=seed)[0], 0, False, False)]
        while not any(rows[-1][3:]):
            action = env.action_space.sample()
            rows.append((action, *env.step(action)[:4]))
        actions, obs, rewards, terminations, truncations = map(list, zip(*rows, strict=True))
        episodes.append(
            EpisodeBuffer(
                observations=tuple(map(list, zip(*obs, strict=True))) if isinstance(obs[0], tuple) else obs,
                actions=actions[1:],
                rewards=rewards[1:],
                terminations=terminations[1:],
                truncations=truncations[1:],
                infos={"time": list(range(len(obs)))},
            )
        )
    return minari.create_dataset_from_buffers(dataset_id, episodes, env, data_format=data_format)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_import(tmp_path, data_format):
    episodes = list(record("CartPole-v1", "cartpole/random-v0", data_format))
    assert succeed("import", "cartpole/random-v0", tmp_path / "store")["format"] == "minari"

    def joined(part):
        return np.concatenate([part(episode) for episode in episodes])

    found, lengths = contents(tmp_path / "store")
    expected = {
        "obs": joined(lambda episode: episode.observations[:-1]),
        "next_obs": joined(lambda episode: episode.observations[1:]),
        "action": joined(lambda episode: episode.actions),
        "reward": joined(lambda episode: episode.rewards),
        "terminated": joined(lambda episode: episode.terminations),
        "truncated": joined(lambda episode: episode.truncations),
        "infos": {"time": joined(lambda episode: episode.infos["time"][:-1])},
        "next_infos": {"time": joined(lambda episode: episode.infos["time"][1:])},
    }
    assert_same(found, expected)
    assert found["terminated"].any() and found["truncated"].any()
    assert lengths == [len(episode) for episode in episodes]


def test_any_path_into_a_dataset_names_it(tmp_path, root):
    steps = record("CartPole-v1", "random-v0").total_steps
    for index, inner in enumerate(["", "data", "data/main_data.hdf5"]):
        assert succeed("import", root / "random-v0" / inner, tmp_path / str(index))["steps"] == steps


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_an_info_that_only_a_later_episode_has(tmp_path, data_format):
    ends = {"terminations": [False, True], "truncations": [False, False]}
    infos = [{"time": [0, 1, 2]}, {"time": [0, 1, 2], "goal": [7.0, 8.0, 9.0]}]
    episodes = [
        EpisodeBuffer(observations=[0, 1, 0], actions=[0, 1], rewards=[0, 1], infos=own, **ends) for own in infos
    ]
    both = {"observation_space": spaces.Discrete(2), "action_space": spaces.Discrete(2)}
    minari.create_dataset_from_buffers("late-v0", episodes, data_format=data_format, **both)
    succeed("import", "late-v0", tmp_path / "store")
    found, _ = contents(tmp_path / "store")
    assert found["next_infos"]["goal"].tolist() == [0, 0, 8, 9]
    assert found.present["infos.goal"].tolist() == [False, False, True, True]
    assert "infos.goal" not in succeed("import", "late-v0", tmp_path / "less", "--drop", "infos/goal")["fields"]


def test_jpeg_images_and_text(tmp_path):
    observed = spaces.Dict(image=spaces.Box(0, 255, (32, 32, 3), np.uint8), mission=spaces.Text(20))
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    episode = EpisodeBuffer(
        observations={"image": images, "mission": ["go", "gofar", "stop"]},
        actions=[0, 1],
        rewards=[0, 1],
        terminations=[False, True],
        truncations=[False, False],
    )
    dataset = minari.create_dataset_from_buffers(
        "grid-v0", [episode], observation_space=observed, action_space=spaces.Discrete(2)
    )
    succeed("import", "grid-v0", tmp_path / "store")
    found, lengths = contents(tmp_path / "store")
    assert_same(found["next_obs"]["image"], dataset[0].observations["image"][1:])
    assert found["next_obs"]["mission"].tolist() == ["gofar", "stop"]
    assert lengths == [2]
    if minari.__version__ == "0.5.3":
        assert "as JPEG, with loss" in fail("export", tmp_path / "store", "grid-v1", "--drop", "obs.mission")[1]
        return
    succeed("export", tmp_path / "store", "grid-v2")
    assert minari.load_dataset("grid-v2")[0].observations["mission"] == ["go", "gofar", "stop"]
    assert (
        "texts' space"
        in fail(
            "export",
            tmp_path / "store",
            "grid-v1",
            "--rename",
            "obs.mission=obs/goal",
            "--rename",
            "next_obs.mission=next_obs/goal",
        )[1]
    )
    succeed("export", tmp_path / "store", "grid-v1", "--drop", "obs.mission")
    exported = minari.load_dataset("grid-v1")[0]
    assert_same(exported.observations, {"image": dataset[0].observations["image"]})
    assert exported.infos == {}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda metadata: metadata.update(total_episodes=5), "promises"),
        (lambda metadata: metadata.update(total_episodes=7), "episode 6"),
        (lambda metadata: metadata.pop("action_space"), "lacks the observation or action space"),
    ],
)
def test_wrong_metadata(tmp_path, root, edit, cause):
    record("CartPole-v1", "random-v0")
    file = root / "random-v0/data/metadata.json"
    metadata = json.loads(file.read_text())
    edit(metadata)
    file.write_text(json.dumps(metadata))
    assert cause in fail("import", "random-v0", tmp_path / "store")[1]
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
@pytest.mark.parametrize("with_env", [False, True])
def test_round_trip(tmp_path, env_id, with_env):
    original = record(env_id, "original-v0")
    succeed("import", "original-v0", tmp_path / "store")
    result = succeed("export", tmp_path / "store", "group/copy-v0", *(["--env", env_id] if with_env else []))
    assert list(result) == ["format", "dataset", "path", "steps", "episodes", "notes"]
    copy = minari.load_dataset("group/copy-v0")
    assert "group/copy-v0" in minari.list_local_datasets()
    assert (copy.total_steps, result["steps"], result["notes"]) == (original.total_steps, original.total_steps, [])
    for ours, theirs in zip(copy, original, strict=True):
        assert_same(vars(ours), vars(theirs))
        assert all(copy.action_space.contains(action) for action in ours.actions)
    assert type(copy.observation_space) is type(original.observation_space)
    if with_env:
        assert copy.recover_environment().observation_space == copy.observation_space == original.observation_space


@pytest.fixture
def store(tmp_path):
    """Two interleaved envs, still open for writing. The first has ended an episode."""
    with replaydb.open(tmp_path / "store", capacity=100) as store:
        for t in range(3):
            obs = np.array([[t], [10 + t]], np.float32)
            store.add_batch(
                state=obs, next_state=obs + 1, action=[t, 0], reward=obs, done=[t == 2, False], value=obs * 2
            )
            store.checkpoint(f"t{t}")
        yield store


def test_export_beside_a_writer(store):
    result = succeed("export", store.path, "run-v0", "--discrete", "action=4")
    first, second = minari.load_dataset("run-v0")
    assert first.observations[:, 0].tolist() == [0, 1, 2, 3] and second.observations[:, 0].tolist() == [10, 11, 12, 13]
    assert (first.terminations.tolist(), first.truncations.tolist()) == ([False, False, True], [False] * 3)
    assert (second.terminations.tolist(), second.truncations.tolist()) == ([False] * 3, [False, False, True])
    assert second.rewards.tolist() == [10, 11, 12] and second.infos["value"][:, 0].tolist() == [20, 22, 24]
    assert minari.load_dataset("run-v0").action_space == spaces.Discrete(4)
    assert "1 episodes without an end flag" in result["notes"][0]
    assert succeed("export", store.path, "early-v0", "--checkpoint", "t0", "--discrete", "action=4")["steps"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run"], "looks like"),
        (["../run-v0"], "looks like"),
        (["run-v0", "--env", "CartPole-v1"], "leave out --env"),
        (["run-v0", "--env", "Nothing-v1"], "Nothing"),
        (["run-v0", "--checkpoint", "never"], "never"),
        (["run-v0", "--drop", "next_state"], "next_obs"),
        (["run-v0"], "--discrete action=N"),
        (["run-v0", "--discrete", "action=2"], "from 0 to 2, but its space is Discrete(2)"),
        (["run-v0", "--discrete", "value=2"], "not a single number among the observations and actions"),
    ],
)
def test_a_failed_export_leaves_no_dataset(store, root, arguments, cause):
    assert cause in fail("export", store.path, *arguments)[1]
    assert not list(root.glob("**/*"))


def test_a_round_trip_keeps_an_action_that_was_never_taken_and_the_labels(tmp_path):
    ends = {"terminations": [False, True], "truncations": [False, False]}
    episodes = [EpisodeBuffer(observations=[0, 1, 0], actions=[1, 2], rewards=[0, n], **ends) for n in range(3)]
    both = {"observation_space": spaces.Discrete(5), "action_space": spaces.Discrete(4)}
    original = minari.create_dataset_from_buffers("few-v0", episodes, author="Some Lab", **both)
    original.storage.update_episode_metadata([{"success": n > 0} for n in range(3)])
    succeed("import", "few-v0", tmp_path / "store")
    with replaydb.open(tmp_path / "store") as store:
        store.add_field("remark", replaydb.Field(dtype="str"))
        store.update(next(store.episodes(numbers=2)).ids, remark="zurück")
    succeed("export", tmp_path / "store", "few-v1", "--where", "success==true")
    copy = minari.load_dataset("few-v1")
    assert (copy.observation_space, copy.action_space) == tuple(both.values())
    assert [episode.rewards[-1] for episode in copy] == [1, 2] and set(copy.storage.metadata["author"]) == {"Some Lab"}
    assert [text.decode() for episode in copy for text in episode.infos["remark"]] == ["", "", "zurück", "zurück"]
    assert [episode.infos["present"]["remark"].all() for episode in copy] == [False, True]


def test_export_overwrites_nothing(store):
    steps = record("CartPole-v1", "run-v0").total_steps
    assert "left untouched" in fail("export", store.path, "run-v0")[1]
    assert minari.load_dataset("run-v0").total_steps == steps


def test_an_export_beside_a_writer_has_the_steps_of_its_start(tmp_path, monkeypatch):
    def record_three_episodes(*_):
        if (first := store.stats()["added"]) < 60:
            obs = np.arange(first, first + 30, dtype=np.float32)
            store.extend(obs=obs, next_obs=obs + 1, action=obs, reward=obs, terminated=obs % 10 == 9)
            store.flush()

    with replaydb.open(tmp_path / "store", capacity=30) as store:
        record_three_episodes()
        monkeypatch.setattr(Progress, "advance", record_three_episodes)
        succeed("export", store.path, "held-v0")
        assert store[0]["obs"] == 30
    assert [episode.rewards[0] for episode in minari.load_dataset("held-v0")] == [0, 10, 20]
