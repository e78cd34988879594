"""replaydb-convert video, read back with PyAV."""

import av
import numpy as np
import pytest

import replaydb
from support.converting import fail, succeed
from support.robots import camera, record_robot
from support.scenes import psnr


def frames_of(file):
    with av.open(str(file)) as container:
        frames = list(container.decode(video=0))
        return np.array([frame.to_ndarray(format="rgb24") for frame in frames]), [frame.time for frame in frames]


@pytest.mark.parametrize("name", ["out.mp4", "out.GIF"])
def test_cameras_stand_side_by_side(tmp_path, name):
    result = succeed("video", record_robot(tmp_path / "robot"), tmp_path / name, "--episode", 1, "--fps", 5)
    frames, times = frames_of(tmp_path / name)
    assert result["fields"] == ["obs.top", "obs.wrist"] and times == pytest.approx([0, 0.2, 0.4])
    rows, columns = (2 * np.arange(33) + 1) * 128 // 33, 388 + (2 * np.arange(47) + 1) * 182 // 47
    for t, frame in enumerate(frames, 5):
        assert psnr(frame[2:256:4, 2:384:4], camera(t)) > 30
        assert psnr(frame[np.ix_(rows, columns)], camera(-t, 33, 47)) > 30


@pytest.mark.parametrize(("episode", "length"), [("-1", 4), ("best", 4), ("worst", 5)])
def test_episodes_and_fields_are_chosen(tmp_path, episode, length):
    succeed("video", record_robot(tmp_path / "robot"), tmp_path / "a.mp4", "--episode", episode, "--field", "obs.top")
    assert frames_of(tmp_path / "a.mp4")[0].shape == (length, 256, 384, 3)


def test_a_far_plane_leaves_the_scene_visible_and_a_stack_shows_its_newest_frame(tmp_path):
    depth = np.tile(np.linspace(1, 2, 256, dtype=np.float32), (256, 1))
    depth[:100] = 1000
    stack = np.full((4, 256, 256), 200, np.uint8) * (np.arange(4) == 3)[:, None, None]
    with replaydb.open(tmp_path / "s", capacity=2) as store:
        store.add(depth=depth, stack=stack)
    succeed("video", tmp_path / "s", tmp_path / "a.mp4", "--episode", 0)
    (frame,), _ = frames_of(tmp_path / "a.mp4")
    assert frame[[200, 200, 200, 50, 50], [2, 128, 253, 2, 400], 0] == pytest.approx([0, 128, 255, 255, 200], abs=6)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["a.png", "--episode", 0], 2, "replaydb show --png"),
        (["a.gif", "--episode", 0, "--fps", 60], 2, "at most 50"),
        (["a.mp4", "--episode", 3], 3, "the store has 3"),
        (["a.mp4", "--episode", "last"], 2, "'best'"),
        (["a.mp4", "--episode", 0, "--field", "action"], 1, "obs.top, obs.wrist"),
        (["a.mp4", "--episode", 0, "--fps", 0], 2, "--fps"),
    ],
)
def test_mistakes_are_named_and_write_nothing(tmp_path, arguments, code, cause):
    found, message = fail("video", record_robot(tmp_path / "robot"), tmp_path / arguments[0], *arguments[1:])
    assert cause in message and found == code and [path.name for path in tmp_path.iterdir()] == ["robot"]
