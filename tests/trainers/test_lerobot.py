"""Beside LeRobot's own buffer, and in its own learner."""

import math
import pathlib
import re

import pytest
import torch
from lerobot.rl import buffer as stock

import replaydb
from replaydb.lerobot import ReplayBuffer
from support.lerobot import STATE_KEYS, contents, feed, state
from support.trainers import run_script

LEARNER = pathlib.Path(__file__).with_name("lerobot_learner.py")


def assert_same(ours, theirs):
    assert len(ours) == len(theirs)
    torch.testing.assert_close(contents(ours), contents(theirs), rtol=0, atol=0)


@pytest.fixture
def demonstrations(tmp_path):
    source = stock.ReplayBuffer(25, "cpu", STATE_KEYS)
    for t in range(25):
        feed(source, [t], state=state(t, 64), next_state=state(t + 1, 64))
    source.to_lerobot_dataset("tests/demonstrations", root=tmp_path / "demonstrations")
    return stock.LeRobotDataset("tests/demonstrations", root=tmp_path / "demonstrations")


@pytest.mark.parametrize("changes", [{}, {"complementary_info": None}])
def test_the_same_calls_give_the_same_transitions(tmp_path, changes):
    both = ReplayBuffer(tmp_path, 20, "cpu", use_drq=False), stock.ReplayBuffer(20, "cpu", use_drq=False)
    for times in (range(5), range(5, 33)):
        assert_same(*(feed(buffer, times, **changes) for buffer in both))
        assert len(both[0].sample(8)["done"]) == len(both[1].sample(8)["done"])


def test_a_dataset_gives_the_same_transitions(tmp_path, demonstrations):
    arguments = demonstrations, "cpu", STATE_KEYS
    ours = ReplayBuffer.from_lerobot_dataset(tmp_path / "s", *arguments, use_drq=False)
    assert_same(ours, stock.ReplayBuffer.from_lerobot_dataset(*arguments, use_drq=False))


def test_each_picture_is_shifted_by_up_to_four_pixels(tmp_path):
    batch = feed(ReplayBuffer(tmp_path, 64, "cpu"), [0] * 64).sample(64)
    padded = torch.nn.functional.pad(state(0)[STATE_KEYS[0]], (4,) * 4, mode="replicate")[0]
    crops = [padded[:, y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    shifts = {[torch.equal(picture, crop) for crop in crops].index(True) for picture in batch["state"][STATE_KEYS[0]]}
    assert len(shifts) > 20


@pytest.mark.timeout(900)
@pytest.mark.parametrize("first_kind", ["replaydb", "stock"])
def test_the_learner_trains_is_killed_and_resumes(tmp_path, demonstrations, first_kind, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(LEARNER.parents[1]), prepend=":")
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    run_script(LEARNER, tmp_path, first_kind, 0, 30, kill_at=lambda line: line.startswith("update 4 "))
    printed = run_script(LEARNER, tmp_path, "replaydb", 30, 45, kill_at=lambda line: line.startswith("update 8 "))
    updates = re.findall(r"update (\d+) with \(45, 25\) has the loss (.*)", printed)
    assert [int(number) for number, _ in updates] == [4, 5, 6, 7, 8]
    assert all(math.isfinite(float(loss)) for _, loss in updates)
    assert not (tmp_path / "run/dataset").exists()
    with replaydb.open(tmp_path / "run/replay", mode="r") as store:
        assert store[:]["reward"].tolist() == list(range(45))
