"""The LeRobot adapter, compared with LeRobot's own buffer and run in its learner."""

import math
import pathlib
import re

import pytest
import torch
from lerobot.datasets import LeRobotDataset
from lerobot.rl import OnlineOfflineMixer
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
    return LeRobotDataset("tests/demonstrations", root=tmp_path / "demonstrations")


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


def test_a_dataset_of_8_bit_videos_gives_pictures_in_the_actors_range(tmp_path):
    features = {
        STATE_KEYS[0]: {"dtype": "video", "shape": (3, 64, 64), "names": ["channels", "height", "width"]},
        "action": {"dtype": "float32", "shape": (3,), "names": None},
        "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
    }
    recording = LeRobotDataset.create("tests/videos", 10, features, root=tmp_path / "videos")
    for t in range(5):
        frame = {STATE_KEYS[0]: state(t, 64)[STATE_KEYS[0]][0], "action": torch.zeros(3), "task": "push"}
        recording.add_frame({**frame, "next.reward": torch.tensor([float(t)])})
    recording.save_episode()
    recording.finalize()
    as_bytes, as_floats = (
        LeRobotDataset("tests/videos", tmp_path / "videos", video_backend="pyav", return_uint8=uint8)
        for uint8 in (True, False)
    )
    assert as_bytes[0][STATE_KEYS[0]].dtype == torch.uint8  # The learner loads its demonstrations in this way.
    ours = ReplayBuffer.from_lerobot_dataset(tmp_path / "s", as_bytes, "cpu", STATE_KEYS[:1], use_drq=False)
    assert_same(ours, stock.ReplayBuffer.from_lerobot_dataset(as_floats, "cpu", STATE_KEYS[:1], use_drq=False))


@pytest.mark.parametrize("online_ratio, online_rows", [(0, 1), (0.5, 4), (1, 8)])
def test_the_mixer_takes_its_share_of_each_buffer(tmp_path, online_ratio, online_rows):
    online = feed(ReplayBuffer(tmp_path / "online", 10, "cpu"), range(10))
    offline = feed(ReplayBuffer(tmp_path / "offline", 10, "cpu"), range(10, 20))
    mixer = OnlineOfflineMixer(online, offline, online_ratio)
    for batch in mixer.sample(8), next(mixer.get_iterator(8)), next(mixer.get_iterator(8, async_prefetch=False)):
        assert (batch["reward"] < 10).tolist() == [row < online_rows for row in range(8)]
        assert torch.equal(batch["complementary_info"]["gripper"], batch["reward"])
        assert batch["next_state"][STATE_KEYS[0]].shape == (8, 3, 32, 32)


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
    # The learner logs an update before it saves, so the checkpoint of update 4 is whole once update 5 is logged.
    run_script(LEARNER, tmp_path, first_kind, 0, 30, kill_at=lambda line: line.startswith("update 5 "))
    printed = run_script(LEARNER, tmp_path, "replaydb", 30, 45, kill_at=lambda line: line.startswith("update 9 "))
    updates = re.findall(r"update (\d+) with \(45, 25\) has the loss (.*)", printed)
    assert [int(number) for number, _ in updates] == [5, 6, 7, 8, 9]
    assert all(math.isfinite(float(loss)) for _, loss in updates)
    assert not (tmp_path / "run/dataset").exists()
    with replaydb.open(tmp_path / "run/replay", mode="r") as store:
        assert store[:]["reward"].tolist() == list(range(45))
