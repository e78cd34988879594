"""The commands that draw pictures: contact sheets and the HTML report."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import replaydb
from support.command import result, run
from support.scenes import channels_first, psnr, scenes

ORANGE = (250, 120, 30)


def colours(png):
    """The colours that cover an area, in reading order, without the sheet's background and labels."""
    pixels = np.asarray(Image.open(png)).reshape(-1, 3)
    packed = pixels.astype(np.int32) @ [1 << 16, 1 << 8, 1]
    _, first, counts = np.unique(packed, return_index=True, return_counts=True)
    found = [tuple(pixels[index].tolist()) for index in sorted(first[counts > 1000])]
    return [colour for colour in found if colour not in ((32, 32, 32), (220, 220, 220))]


def newest_frames(steps):
    return [(32 + 4 * t,) * 3 for t in steps]


def test_a_sheet_shows_the_newest_frame_of_each_step(path, tmp_path):
    sheet = result("show", path, "--episode", "1", "--png", tmp_path / "a.png")
    assert (sheet["field"], sheet["steps"]) == ("obs", [0, 1, 2])
    assert Image.open(tmp_path / "a.png").size == (sheet["width"], sheet["height"])
    assert colours(tmp_path / "a.png") == newest_frames([10, 11, 12])


def test_a_long_episode_is_shown_from_end_to_end(path, tmp_path):
    options = ("--step", "20", "--frames", "3", "--field", "next_obs")
    assert result("show", path, "--png", tmp_path / "a.png", *options)["steps"] == [0, 9, 19]
    assert colours(tmp_path / "a.png") == newest_frames([14, 23, 33])


def filled(shape, channels, dtype=np.uint8):
    return np.broadcast_to(np.array(channels, dtype), (*shape, len(channels)))


@pytest.mark.parametrize(
    ("frame", "colour"),
    [
        (filled((20, 30), ORANGE), ORANGE),
        (filled((20, 30), ORANGE).transpose(2, 0, 1), ORANGE),
        (filled((20, 30), (*ORANGE, 255)), ORANGE),
        (filled((20, 30), (1, 2, 3, 4, 5, 6, *ORANGE)).transpose(2, 0, 1), ORANGE),
        (np.stack([filled((20, 30), (1, 2, 3)), filled((20, 30), ORANGE)]), ORANGE),
        (filled((20, 30), np.divide(ORANGE, 255), np.float32), ORANGE),
        (filled((720, 1280), ORANGE), ORANGE),
        (filled((20, 30), (10, 20, 30, 90)), (90, 90, 90)),
        (np.full((20, 30), 90, np.uint8), (90, 90, 90)),
        (filled((7, 7), (10, 5, 0)), (255, 128, 0)),
    ],
    ids=["hwc", "chw", "rgba", "9hw", "shwc", "float", "720p", "hw4", "hw", "cells"],
)
def test_layouts_of_pictures(tmp_path, frame, colour):
    with replaydb.open(tmp_path / "store", capacity=10) as store:
        store.add(state=np.zeros((40, 2)), camera=frame)
    assert result("show", tmp_path / "store", "--png", tmp_path / "a.png")["field"] == "camera"
    assert colours(tmp_path / "a.png") == [colour]


def test_every_codec_is_named_shown_reported_and_exported(tmp_path):
    path, frames = tmp_path / "store", scenes(6, 240, 320)
    steps = {
        "camera": frames,
        "floats": channels_first(frames) / np.float32(255),
        "lossy": frames,
        "reward": np.ones(6),
    }
    with replaydb.open(path, capacity=10, fields={"lossy": replaydb.Field(jpeg=95)}) as store:
        store.extend(steps, done=np.arange(6) == 5)
        stored = store[:]
    assert re.search(r"camera .* picture\n.*floats .* picture\n.*lossy .* jpeg +quality 95\n", run("info", path).stdout)
    sheets = {}
    for name in ("camera", "floats", "lossy"):
        run("show", path, "--field", name, "--png", tmp_path / f"{name}.png")
        sheets[name] = np.asarray(Image.open(tmp_path / f"{name}.png"))
    assert np.array_equal(sheets["floats"], sheets["camera"])
    assert 35 < psnr(sheets["lossy"], sheets["camera"]) < 60
    run("report", path, "-o", tmp_path / "page.html")
    (source, *_) = re.findall('base64,(.*?)"', (tmp_path / "page.html").read_text())
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(source))), sheets["camera"])
    run("export", path, "-o", tmp_path / "npy")
    assert all(np.array_equal(np.load(tmp_path / f"npy/{name}.npy"), stored[name]) for name in steps)


def test_the_report_is_one_page_with_everything(path, tmp_path):
    summary = result("report", path, "-o", tmp_path / "page.html")
    assert (summary["best"]["episode"], summary["worst"]["episode"], summary["episodes_charted"]) == (2, 1, 3)
    assert summary["mean_return"] == pytest.approx(44 / 3)

    page = (tmp_path / "page.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Returns over time",
        "Episode lengths",
        "Priorities",
        "Space per field",
        "Checkpoints",
        "Best episode",
        "Worst episode",
    ]
    returns, lengths, priorities = (re.findall("<title>(.*?)</title>", svg) for svg in re.findall("<svg.*</svg>", page))
    assert (returns, lengths, sum(map(int, priorities))) == (["10", "-6", "40"], ["1", "1", "1"], 45)
    assert "least 1, median 23, most 45" in page
    assert not re.search("<script|<link|href=|url\\(|https?:", page)
    best, worst = (
        io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,"), validate=True))
        for source in re.findall('src="(.*?)"', page)
    )
    assert (colours(best), colours(worst)) == (newest_frames(range(13, 33)), newest_frames(range(10, 13)))


@pytest.mark.parametrize("rewards", [[0.0], [np.nan, np.inf, 1.0], [-3e38, 3e38], np.linspace(0, 1, 20_000)], ids=len)
def test_charts_stay_small_and_finite(tmp_path, rewards):
    with replaydb.open(tmp_path / "store", capacity=len(rewards), priority_alpha=1) as store:
        ends = np.ones(len(rewards), bool)
        store.extend(reward=np.array(rewards, np.float32), done=ends, priority=np.arange(len(rewards)) ** 4.0)
    assert result("report", tmp_path / "store", "-o", tmp_path / "page.html")["episodes_charted"] == len(rewards)
    page = (tmp_path / "page.html").read_text()
    assert len(page) < 50_000
    assert "<polyline" in page
    assert not re.search("nan|inf", "".join(re.findall("<svg.*</svg>", page)))


@pytest.mark.parametrize(("near", "far", "dtype"), [(1, 1000, "float32"), (500, 65535, "uint16"), (0.01, 1, "float32")])
def test_a_far_plane_does_not_turn_the_scene_black(tmp_path, near, far, dtype):
    depth = np.repeat([near, 2 * near, 3 * near, far], 32 * 128).reshape(128, 128).astype(dtype)
    with replaydb.open(tmp_path / "s", capacity=1) as store:
        store.add(depth=depth)
    result("show", tmp_path / "s", "--png", tmp_path / "a.png")
    assert [grey for grey, _, _ in colours(tmp_path / "a.png")] == pytest.approx([0, 128, 255], abs=1)


@pytest.mark.parametrize("name", ["a.mp4", "a.GIF", "a.jpg"])
def test_another_formats_extension_is_refused(path, tmp_path, name):
    assert "replaydb-convert video" in run("show", path, "--png", tmp_path / name, code=2).stderr
    assert not (tmp_path / name).exists()
