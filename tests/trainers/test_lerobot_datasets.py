"""Datasets that LeRobot wrote, and exports that it loads. Its release 0.3.3, in `old` beside it, writes version 2.1."""

import pathlib
import pickle
import sys

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from replaydb.convert import _lerobot_export
from support.converting import contents, flat, imported, succeed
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
