"""Datasets that LeRobot wrote, and exports that it loads. Its release 0.3.3, in `old` beside it, writes version 2.1."""

import json
import pathlib
import pickle
import sys

import numpy as np
import pytest
import torch
from lerobot.datasets import dataset_tools
from lerobot.datasets.depth_utils import dequantize_depth
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import replaydb
from replaydb.convert import _depth, _lerobot_export
from support.converting import contents, flat, imported, succeed
from support.lerobot_annotated import write_annotated
from support.robots import camera, record_robot
from support.scenes import psnr
from support.trainers import run_script

WRITER = pathlib.Path(__file__).with_name("lerobot_dataset.py")


def as_bytes(picture):
    return (picture.permute(1, 2, 0) * 255).round().byte().numpy()


@pytest.mark.parametrize("version", ["2.1", "3.0"])
def test_the_store_has_what_lerobots_loader_gives(tmp_path, monkeypatch, version):
    monkeypatch.setenv("PYTHONPATH", str(WRITER.parents[1]), prepend=":")
    if version == "2.1":
        monkeypatch.setenv("PYTHONPATH", str(pathlib.Path(sys.prefix, "old")), prepend=":")
    run_script(WRITER, tmp_path / "dataset")
    frames = pickle.loads((tmp_path / "dataset.pkl").read_bytes())
    result, found, lengths = imported(tmp_path / "dataset")
    assert result["layout"] == f"LeRobot {version}" and len(frames) == len(found.ids)
    assert lengths == np.bincount([frame["episode_index"] for frame in frames]).tolist()
    assert found["terminated"].sum() == found["truncated"].sum() == 6
    pairs = {"action": "action", "reward": "next.reward", "next_done": "next.done", "task": "task", "grid": "grid"}
    for index, frame in enumerate(frames):
        assert all(flat(found[ours][index]) == flat(frame[theirs]) for ours, theirs in pairs.items())
        assert flat(found["obs"]["state"][index]) == flat(frame["observation.state"])
        for name, pictures in found["obs"]["images"].items():
            np.testing.assert_array_equal(pictures[index], as_bytes(frame[f"observation.images.{name}"]))


@pytest.mark.parametrize("options", [[], ["--lossless"]])
def test_lerobot_loads_an_export(tmp_path, monkeypatch, options):
    monkeypatch.setattr(_lerobot_export, "_FILE_SECONDS", 0.6)
    succeed(
        "export", record_robot(tmp_path / "robot"), tmp_path / "dataset", "--format", "lerobot", "--fps", 10, *options
    )
    deltas = {"action": [0, 0.1]}
    dataset = LeRobotDataset("tests/robot", tmp_path / "dataset", delta_timestamps=deltas, video_backend="pyav")
    wanted, lengths = contents(tmp_path / "robot")
    assert (len(dataset), list(dataset.meta.episodes["length"])) == (12, lengths)
    for t in range(12):
        frame = dataset[t]
        assert flat(frame["action"][0]) == flat(wanted["action"][t]) and frame["action_is_pad"][1] == (t in (4, 7, 11))
        assert (frame["task"], frame["note"], frame["next.reward"], frame["next.done"]) == (
            wanted["task"][t],
            str(t),
            t,
            t == 4,
        )
        assert flat(frame["grid"]) == [t] * 6 and flat(frame["observation.state"]) == [t, -t]
        for name, original in {"top": camera(t), "wrist": camera(-t, 33, 47)}.items():
            picture = as_bytes(frame[f"observation.images.{name}"])
            assert np.array_equal(picture, original) if options else psnr(picture, original) > 33
    stats = dataset.meta.stats
    np.testing.assert_allclose(stats["action"]["std"], wanted["action"].std(0), rtol=1e-5)
    np.testing.assert_allclose(
        stats["observation.images.top"]["mean"], wanted["obs"]["top"].mean((0, 1, 2))[:, None, None] / 255
    )
    np.testing.assert_allclose(flat(stats["observation.images.wrist"]["max"]), wanted["obs"]["wrist"].max((0, 2, 3)))


@pytest.fixture
def annotated(tmp_path):
    return write_annotated(tmp_path / "annotated")


def test_depth_and_language_are_as_lerobot_reads_them(annotated):
    _, found, _ = imported(annotated.root)
    for index in range(len(annotated)):
        frame, pictures = annotated[index], found["obs"]["images"]
        assert flat(pictures["depth"][index]) == flat(frame["observation.images.depth"])
        assert flat(pictures["raw"][index] * 1000) == flat(frame["observation.images.raw"])
        assert json.loads(found["language_persistent"][index]) == frame["language_persistent"]
    assert [len(json.loads(text)) for text in found["language_events"]] == [index == 5 for index in range(13)]


@pytest.mark.parametrize("settings", [(0.01, 10.0, 3.5, True), (0.2, 3.0, 0.1, True), (0.0, 80.0, 0.0, False)])
def test_every_depth_code_is_lerobots(settings):
    codes = torch.arange(4096).reshape(1, 64, 64)
    ours = _depth.millimetres({"info": dict(zip(_depth.DEFAULTS, settings, strict=True))})
    assert flat(ours) == flat(dequantize_depth(codes, *settings))


def described(dataset):
    keys = "dtype", "shape", "names"
    return [(key, [feature[entry] for entry in keys]) for key, feature in dataset.features.items() if key != "success"]


@pytest.mark.parametrize("chosen", [[0, 1, 2], [0, 2]])
def test_a_dataset_that_is_imported_labelled_and_exported_is_the_same_in_lerobot(tmp_path, annotated, chosen):
    with replaydb.open(path := imported(annotated.root)[0]["store"]) as store:
        store.add_field("success", replaydb.Field(dtype=bool))
        for episode in store.episodes():
            store.update(episode.ids, success=episode.number != 1)
    succeed("export", path, tmp_path / "out", "--format", "lerobot", *["--where", "success==true"] * (1 not in chosen))
    copy = LeRobotDataset("tests/arm", tmp_path / "out", video_backend="pyav")
    assert described(copy) == described(annotated) and copy.meta.depth_keys == annotated.meta.depth_keys
    assert (copy.fps, copy.meta.robot_type, copy.meta.tools) == (20, "so101", annotated.meta.tools)
    assert copy.meta.tasks.equals(annotated.meta.tasks)
    for key in ("length", "tasks"):
        assert list(copy.meta.episodes[key]) == [annotated.meta.episodes[number][key] for number in chosen]
    frames = [frame for index in range(len(annotated)) if (frame := annotated[index])["episode_index"] in chosen]
    assert len(copy) == len(frames)
    for index, theirs in enumerate(frames):
        ours = copy[index]
        assert ours.pop("success") == (theirs["episode_index"] != 1) and ours.keys() == theirs.keys()
        assert psnr(*(as_bytes(frame.pop("observation.images.top")) for frame in (ours, theirs))) > 33
        for key in theirs.keys() - ({"index", "episode_index"} if 1 not in chosen else set()):
            assert torch.equal(ours[key], theirs[key]) if torch.is_tensor(ours[key]) else ours[key] == theirs[key], key
    for key in annotated.meta.depth_keys:
        mean = torch.stack([frame[key] for frame in frames]).mean()
        assert flat(copy.meta.stats[key]["mean"]) == pytest.approx([float(mean)], rel=1e-4)


def test_lerobots_tools_work_on_an_export(tmp_path):
    features = {"action": {"dtype": "float32", "shape": (2,), "names": ["waist", "elbow"]}}
    features["observation.images.top"] = {
        "dtype": "video",
        "shape": (64, 96, 3),
        "names": ["height", "width", "channels"],
    }

    def record(dataset):
        for t in range(4):
            dataset.add_frame({"action": np.float32([t, 1]), "observation.images.top": camera(t), "task": "lift"})
        dataset.save_episode()
        dataset.finalize()
        return LeRobotDataset("tests/arm", dataset.root, video_backend="pyav")

    original = record(LeRobotDataset.create("tests/arm", 20, features, tmp_path / "original"))
    succeed("export", imported(original.root)[0]["store"], tmp_path / "out", "--format", "lerobot")
    copy = LeRobotDataset("tests/arm", tmp_path / "out", video_backend="pyav")
    merged = dataset_tools.merge_datasets([original, copy], "tests/merged", tmp_path / "merged")
    fewer = dataset_tools.delete_episodes(merged, [0], tmp_path / "fewer", "tests/fewer")
    longer = record(LeRobotDataset.resume("tests/arm", root=tmp_path / "out"))
    assert (len(merged), len(fewer), len(longer)) == (8, 4, 8)
    assert fewer.meta.stats["action"].keys() == original.meta.stats["action"].keys()
    assert flat(fewer.meta.stats["action"]["mean"]) == [1.5, 1]


def test_lerobot_loads_masks_sensors_and_labels_that_some_steps_lack(tmp_path):
    rng = np.random.default_rng(0)
    obs = {"classes": rng.integers(0, 6, (4, 32, 32), np.uint8), "rgbd": rng.integers(0, 256, (4, 32, 32, 4), np.uint8)}
    obs |= {"tactile": rng.normal(size=(4, 16, 16, 3)).astype("f4"), "depth": rng.integers(0, 60000, (4, 32, 32), "u2")}
    with replaydb.open(tmp_path / "s", capacity=4) as store:
        ids = store.extend(obs=obs, action=np.ones((4, 2), np.float32))
        store.add_field("score", replaydb.Field(dtype="float32"))
        store.update(ids[2:], score=0.5)
    succeed("export", tmp_path / "s", tmp_path / "out", "--format", "lerobot", "--task", "touch")
    frame = LeRobotDataset("tests/arm", tmp_path / "out")[1]
    for name in ("classes", "rgbd"):
        assert flat(as_bytes(frame[f"observation.images.{name}"])) == flat(obs[name][1])
    assert flat(frame["observation.tactile"]) == flat(obs["tactile"][1])
    assert flat(frame["observation.images.depth"]) == flat(obs["depth"][1]) and not frame["present.score"]


def test_lerobot_finds_the_last_frames_of_the_longest_episode_that_is_exported(tmp_path):
    with replaydb.open(tmp_path / "s", capacity="unlimited") as store:
        for length in (14_999, 61_440):  # the second must not begin late in the first one's file
            shades = np.uint8(np.arange(length) % 8 * 30)[:, None, None, None]
            store.extend(obs=np.broadcast_to(shades, (length, 32, 32, 3)), done=np.arange(length) == length - 1)
    succeed("export", tmp_path / "s", tmp_path / "out", "--format", "lerobot", "--task", "wait")
    dataset = LeRobotDataset("tests/arm", tmp_path / "out", video_backend="pyav")
    for t in range(61_380, 61_440):
        assert float(dataset[14_999 + t]["observation.image"].mean() * 255) == pytest.approx(t % 8 * 30, abs=4)
