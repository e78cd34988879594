"""Importing LeRobot datasets that replaydb exported. tests/trainers has the datasets that LeRobot wrote."""

import json
import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import replaydb
from replaydb.convert import _lerobot_export, _selection
from replaydb.convert._readers import lerobot_files
from support.converting import assert_same, contents, fail, flat, imported, peak_growth, refused, succeed
from support.robots import camera, record_robot
from support.scenes import psnr

VIDEO = "videos/observation.images.top/chunk-000/file-000.mp4"
DATA = "data/chunk-000/file-000.parquet"


def export(folder, *options):
    succeed("export", record_robot(folder / "robot"), folder / "dataset", "--format", "lerobot", "--fps", 10, *options)
    return folder / "dataset"


@pytest.mark.parametrize("small", [False, True], ids=["one file", "a file an episode"])
@pytest.mark.parametrize("lossless", [False, True])
def test_round_trip(tmp_path, monkeypatch, lossless, small):
    if small:
        monkeypatch.setattr(_lerobot_export, "_FILE_SECONDS", 0.1)
        monkeypatch.setattr(_lerobot_export, "_HELD_STATS", 100)
        monkeypatch.setattr(_selection, "BLOCK_BYTES", 1)
        monkeypatch.setattr(lerobot_files, "BLOCK_BYTES", 1)
    dataset = export(tmp_path, *["--lossless"] * lossless)
    assert len(list(dataset.glob("data/*/*"))) == (3 if small else 1)
    (result, found, lengths), (wanted, _) = imported(dataset), contents(tmp_path / "robot")
    assert (result["layout"], lengths) == ("LeRobot 3.0", [5, 3, 4])
    for name in ("action", "reward", "terminated", "truncated", "task", "note", "grid"):
        assert_same(found[name], wanted[name])
    assert flat(found["next_obs"]["state"][:, 0]) == [1, 2, 3, 4, 4, 6, 7, 7, 9, 10, 11, 11]
    for t, pictures in enumerate(zip(*found["obs"]["images"].values(), strict=True)):
        for picture, original in zip(pictures, (camera(t), camera(-t, 33, 47)), strict=True):
            assert np.array_equal(picture, original) if lossless else psnr(picture, original) > 33
    again = succeed("export", result["store"], tmp_path / "again", "--format", "lerobot")
    info = [json.loads((folder / "meta/info.json").read_text()) for folder in (dataset, tmp_path / "again")]
    assert again["steps"] == 12 and info[1]["fps"] == 10 and info[0]["features"].keys() == info[1]["features"].keys()


def test_a_camera_that_is_dropped_need_not_be_there(tmp_path):
    (dataset := export(tmp_path)).joinpath(VIDEO).unlink()
    assert "--drop" in refused(dataset)[1]
    _, found, _ = imported(dataset, "--drop", "obs.images.top", "--resize", "16x20", "--jpeg", 80)
    assert found["next_obs"]["images"].keys() == {"wrist"} and found["obs"]["images"]["wrist"].shape == (12, 16, 20, 3)


def test_options_do_not_change_how_episodes_end(tmp_path):
    assert imported(dataset := export(tmp_path), "--drop", "next_done")[1]["terminated"].sum() == 1
    assert "renamed 'done'" in refused(dataset, "--rename", "next_done=done")[1]


def edit_info(dataset, **changes):
    file = dataset / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def keep_rows(file, rows):
    pq.write_table(pq.read_table(file).take(rows), file)


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


def shorten_video(dataset):
    succeed("export", record_robot(dataset / "s", (5, 3)), dataset / "d", "--format", "lerobot", "--fps", 10)
    (dataset / "d" / VIDEO).replace(dataset / VIDEO)


@pytest.mark.parametrize(
    ("harm", "code", "cause"),
    [
        (lambda dataset: cut(dataset / VIDEO), 5, "damaged or incomplete"),
        (lambda dataset: cut(dataset / DATA), 5, "damaged or incomplete"),
        (lambda dataset: cut(dataset / "meta/info.json"), 5, "damaged or incomplete"),
        (shorten_video, 5, "ends before 0.800 s"),
        (lambda dataset: keep_rows(dataset / DATA, list(range(11))), 5, "episode 2: the metadata promise 4 frames"),
        (lambda dataset: keep_rows(dataset / DATA, [1, 0, *range(2, 12)]), 5, "not numbered in order"),
        (lambda dataset: edit_info(dataset, total_episodes=4), 5, "promises 4 episodes"),
        (lambda dataset: edit_info(dataset, codebase_version="v1.6"), 1, "version is 1.6"),
        (lambda dataset: edit_info(dataset, data_path="../robot/data.mdb"), 1, "outside its folder"),
        (lambda dataset: (dataset / VIDEO).write_text("version https://git-lfs.github.com/spec/v1"), 1, "git lfs pull"),
    ],
)
def test_a_truncated_or_inconsistent_dataset_leaves_no_store(tmp_path, harm, code, cause):
    harm(dataset := export(tmp_path))
    found, message = refused(dataset)
    assert cause in message and found == code


def test_an_export_needs_a_task_and_names_what_it_cannot_write(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=5, fields={"words": replaydb.Field((None,), "int32")}) as store:
        store.add(obs=[1.0], action=1, words=[1, 2])
    command = "export", tmp_path / "s", tmp_path / "d", "--format", "lerobot"
    assert "'words'" in fail(*command)[1] and "--task TEXT" in fail(*command, "--drop", "words")[1]
    assert not (tmp_path / "d").exists() and "--format lerobot" in fail(*command[:3], "--fps", 5)[1]
    succeed(*command, "--drop", "words", "--task", "go")
    assert flat(imported(tmp_path / "d")[1]["task"]) == ["go"]


def test_memory_does_not_follow_the_size_of_the_dataset(tmp_path):
    peaks = []
    for count in (300, 3000):
        with replaydb.open(tmp_path / f"{count}", capacity=count) as store:
            for t in range(count):
                store.add(obs=np.full((120, 160, 3), t % 256, np.uint8), action=t)
        succeed("export", store.path, tmp_path / f"d{count}", "--format", "lerobot", "--task", "x")
        peaks.append(peak_growth("import", tmp_path / f"d{count}", tmp_path / f"s{count}", "--memory", "16MiB"))
    assert peaks[1] - peaks[0] < 2700 * 120 * 160 * 3 / 5
