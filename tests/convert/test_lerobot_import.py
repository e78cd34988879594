"""Importing LeRobot datasets as other people's recorders and editors leave them."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import replaydb
from replaydb.convert._readers import lerobot_files
from replaydb.convert._video_reader import VideoReader
from support.converting import assert_same, fail, flat, imported, noted, refused, succeed
from support.lerobot_datasets import CAMERA, JOINTS, feature, filmed, write_dataset, write_lines, write_video


@pytest.fixture(params=[1, 4 << 20], ids=["row", "whole"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(lerobot_files, "BLOCK_BYTES", request.param)


ENDINGS = {
    "terminated": lambda e, t: (t == t[-1]) & (e == 0),
    "truncated": lambda e, t: (t == t[-1]) & (e == 1),
    "done": lambda e, t: t >= t[-2],
}


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("prefix", ["next.", "", "is_"])
@pytest.mark.parametrize("flags", ["terminated truncated", "done truncated", "done terminated", "terminated"])
def test_any_end_flags_give_the_datasets_episodes_and_endings(tmp_path, flags, prefix, is_listed, any_block_size):
    columns = {prefix + flag: ENDINGS[flag] for flag in flags.split()}
    source = write_dataset(
        tmp_path / "d", [5, 5], features=dict.fromkeys(columns, feature("bool")) if is_listed else {}, columns=columns
    )
    _, found, lengths = imported(source)
    assert (lengths, flat(found["terminated"].nonzero()), flat(found["truncated"].nonzero())) == ([5, 5], [4], [9])


@pytest.mark.parametrize("other", ["next.success", "next_success", "next.task", "next.action", "timeouts"])
def test_no_name_becomes_a_successor_or_a_flag_by_accident(tmp_path, other):
    columns = {"success": lambda e, t: t > 0, other: lambda e, t: t == 1}
    source = write_dataset(tmp_path / "d", [4, 4], features=dict.fromkeys(columns, feature("bool")), columns=columns)
    result, found, lengths = imported(source)
    assert lengths == [4, 4] and flat(found[f"recorded_{other.replace('.', '_')}"]) == [0, 1, 0, 0] * 2
    succeed("export", result["store"], tmp_path / "out", "--format", "lerobot")
    assert info_of(tmp_path / "out")["features"] == info_of(source)["features"]
    assert "successors" in refused(source, "--rename", f"{other}=next_timestamp")[1]


def info_of(dataset):
    return json.loads((dataset / "meta/info.json").read_text())


def test_an_option_says_how_unflagged_episodes_ended(tmp_path):
    result, found, _ = imported(source := write_dataset(tmp_path / "d"))
    assert found["truncated"].sum() == 2 and noted(result, "count as truncated")
    assert imported(source, "--ends", "terminated")[1]["terminated"].sum() == 2


def greys(count):
    return [np.full((32, 32, 3), 10 + 10 * t, np.uint8) for t in range(count)]


def shown(found):
    return np.rint(found["obs"]["images"]["top"].mean((1, 2, 3)) / 10 - 1).tolist()


@pytest.mark.parametrize("times", [lambda t: t / 11, lambda t: t / 9, lambda t: (t + 1) / 10, lambda t: 0 * t + 1.7e9])
def test_with_a_frame_for_each_row_row_t_has_frame_t(tmp_path, times, any_block_size):
    columns = {"timestamp": lambda e, t: np.float32(times(t))}
    result, found, _ = imported(
        filmed(tmp_path / "d", greys(20), 20, columns=columns, without=["frame_index"], crf="1")
    )
    assert shown(found) == list(range(20)) and noted(result, "row t has frame t")


def test_with_more_frames_than_rows_the_timestamps_choose_or_it_is_refused(tmp_path, any_block_size):
    result, found, _ = imported(filmed(tmp_path / "fast", greys(12), 4, fps=30, crf="1"))
    assert shown(found) == [0, 3, 6, 9] and noted(result, "frame at its timestamp")
    clock = {"timestamp": lambda e, t: np.float32(t / 11)}
    assert "timestamps do not tell" in refused(filmed(tmp_path / "clock", greys(21), 20, columns=clock))[1]


HEVC = {"codec": "libx265", "x265-params": "lossless=1:log-level=none"}


def test_a_depth_video_is_depth_in_and_out(tmp_path):
    millimetres = np.linspace(300, 2000, 32 * 32).reshape(32, 32)
    codes = np.uint16(np.rint(np.log((millimetres + 1000) / 1100) / np.log(5000 / 1100) * 4095))
    info = {"is_depth_map": True, "video.depth_min": 0.1, "video.depth_max": 4.0, "video.shift": 1.0}
    video = {"given": "gray12le", "stored": "gray12le", **HEVC}
    source = filmed(
        tmp_path / "d", [codes, codes[::-1].copy()], 2, described=feature("video", 32, 32, 1, info=info), **video
    )
    result, found, _ = imported(source)
    depth = found["obs"]["images"]["top"]
    assert (depth.shape, depth.dtype) == ((2, 32, 32, 1), np.uint16) and np.abs(
        depth[0, ..., 0] - millimetres
    ).max() < 1.1
    succeed("export", result["store"], tmp_path / "out", "--format", "lerobot")
    assert info_of(tmp_path / "out")["features"][CAMERA]["dtype"] == "video"
    assert_same(imported(tmp_path / "out")[1]["obs"], found["obs"])
    with replaydb.open(result["store"]) as store:  # a value that no code gives
        store.update(store[0].ids, obs={"images": {"top": depth[0] * 0}})
    succeed("export", result["store"], tmp_path / "holes", "--format", "lerobot")
    assert_same(imported(tmp_path / "holes")[1]["obs"]["images"]["top"], depth * np.uint16([0, 1]).reshape(2, 1, 1, 1))
    assert "`is_depth_map`" in refused(filmed(tmp_path / "unmarked", [codes], 1, **video))[1]


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(("colorspace", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)], ids=["709", "601"])
def test_colours_follow_the_videos_tags(tmp_path, colorspace, red, blue, is_full):
    colours = np.repeat([(10, 240, 20), (220, 30, 40)], 16, axis=0)[:, None].repeat(32, axis=1)
    luma = colours @ [red, 1 - red - blue, blue]
    chroma = [(colours[..., 2] - luma) / (2 - 2 * blue), (colours[..., 0] - luma) / (2 - 2 * red)]
    planes = [luma, *(128 + own for own in chroma)]
    planes = planes if is_full else [16 + luma * 219 / 255, *(128 + own * 224 / 255 for own in chroma)]
    tags = {"colorspace": colorspace, "color_range": 1 + is_full}
    source = filmed(
        tmp_path / "d", [np.uint8(np.rint(planes))], 1, given="yuv444p", stored="yuv444p", tags=tags, qp="0"
    )
    assert np.abs(imported(source)[1]["obs"]["images"]["top"][0] - colours).max() <= 2


def test_a_seek_into_open_groups_of_pictures_finds_its_frame(tmp_path):
    y, x = np.mgrid[:64, :64]
    frames = [np.uint8(128 + 100 * np.sin((x + y + t) / 9))[..., None].repeat(3, 2) for t in range(200)]
    settings = {"x265-params": "open-gop=1:keyint=12:min-keyint=12:bframes=4:b-adapt=0:log-level=none"}
    video = VideoReader(write_video(tmp_path / "a.mp4", frames, codec="libx265", **settings))
    in_order = [video.frame(number).to_ndarray() for number in range(200)]
    assert len({frame.tobytes() for frame in in_order}) == 200
    for number in reversed(range(200)):
        np.testing.assert_array_equal(video.frame(number).to_ndarray(), in_order[number])
    video.close()


def test_language_is_text_and_goes_out_as_it_came(tmp_path):
    rows = [
        {"role": "user", "content": "zurück", "style": "subtask", "timestamp": 0.5, "camera": None, "tool_calls": None}
    ]
    columns = {"language_persistent": lambda e, t: pa.array([rows * int(step) for step in t])}
    source = write_dataset(tmp_path / "d", [2], features={"language_persistent": feature("language")}, columns=columns)
    result, found, _ = imported(source)
    assert list(map(json.loads, found["language_persistent"])) == [[], rows]
    succeed("export", result["store"], tmp_path / "out", "--format", "lerobot")
    assert info_of(tmp_path / "out")["features"] == info_of(source)["features"]
    assert list(map(json.loads, imported(tmp_path / "out")[1]["language_persistent"])) == [[], rows]


def test_a_round_trip_keeps_the_rate_the_robot_the_joints_and_the_tasks(tmp_path):
    result, found, _ = imported(source := write_dataset(tmp_path / "d", fps=29.97))
    with replaydb.open(result["store"], mode="r") as store:
        described = store.metadata
    assert (described["fps"], described["robot_type"], described["names"]["obs.state"]) == (29.97, "arm", JOINTS)
    succeed("export", result["store"], tmp_path / "out", "--format", "lerobot")
    before, after = info_of(source), info_of(tmp_path / "out")
    assert list(after["features"].items()) == list(before["features"].items())
    assert (after["fps"], after["robot_type"]) == (29.97, "arm")
    assert pq.read_table(tmp_path / "out/meta/tasks.parquet")["task"].to_pylist() == ["zurück", "lift"]
    assert_same(imported(tmp_path / "out")[1], found)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"fps": 30}, "its fps is 30, but that of"),
        ({"features": {"action": feature("float32", 2, names=JOINTS[::-1])}}, "names/action is ['elbow', 'waist']"),
    ],
)
def test_datasets_that_mean_different_things_are_not_joined(tmp_path, changes, cause):
    first, second = write_dataset(tmp_path / "a"), write_dataset(tmp_path / "b", **changes)
    assert cause in fail("import", first, second, tmp_path / "store")[1]
    result = succeed("import", first, write_dataset(tmp_path / "c", [4]), tmp_path / "store")
    with replaydb.open(tmp_path / "store", mode="r") as store:
        assert (result["episodes"], store.metadata["fps"]) == (3, 10)


def test_a_renamed_feature_goes_out_under_its_new_name(tmp_path):
    source = write_dataset(
        tmp_path / "d", features={"leader": feature("int64", names=["grip"])}, columns={"leader": lambda e, t: t}
    )
    options = "--drop action --rename leader=action --rename observation.state=observation.joints"
    result, found, _ = imported(source, *options.split())
    assert found["next_obs"].keys() == {"joints"}
    succeed("export", result["store"], tmp_path / "out", "--format", "lerobot")
    features = info_of(tmp_path / "out")["features"]
    assert (features["action"]["names"], features["observation.joints"]["names"]) == (["grip"], JOINTS)


def test_joints_are_compared_though_the_first_dataset_names_none(tmp_path):
    orders = enumerate([None, JOINTS, JOINTS[::-1]])
    sources = [
        write_dataset(tmp_path / str(n), features={"action": feature("float32", 2, names=own)}) for n, own in orders
    ]
    assert "names/action" in fail("import", *sources, tmp_path / "store")[1]


def test_all_else_that_a_dataset_holds_is_imported_or_named(tmp_path):
    columns = {
        "precise": lambda e, t: t / 3,
        "count": lambda e, t: t + 0.5,
        "ragged": lambda e, t: [[1] * n for n in t],
    }
    features = {"precise": feature("float32"), "count": feature("int64"), "lost": feature("bool")}
    source = write_dataset(tmp_path / "d", [3, 2, 2], features=features, columns=columns)
    write_lines(
        source / "meta/episodes.jsonl", [{"episode_index": e, "length": 3 - e, "success": e == 1} for e in (1, 0)]
    )
    (source / "meta/info.json").write_text(json.dumps(info_of(source) | {"total_episodes": 2, "total_frames": 5}))
    (source / "meta/modality.json").write_text("{}")
    result, found, _ = imported(source)
    assert flat(found["success"]) == [0, 0, 0, 1, 1] and flat(found["count"]) == [0.5, 1.5, 2.5, 0.5, 1.5]
    for text in ("'precise' is rounded", "'ragged'", "'lost'", "meta/modality.json", "data/2.parquet"):
        assert noted(result, text)


def edited(dataset, file, edit):
    path = dataset / "meta" / file
    text = edit(path.read_text("utf-8"))
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return dataset


@pytest.mark.parametrize("file", ["info.json", "tasks.jsonl", "episodes.jsonl"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.encode("utf-16"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: text.rstrip(),
        lambda text: re.sub(r"(?<= )([0-9]+)(?=[,}\n])", r"\1.0", text),
    ],
    ids=["crlf", "cr", "bom", "utf-16", "blank lines", "no last newline", "floats"],
)
def test_hand_edited_metadata_read_like_clean_ones(tmp_path, file, edit):
    (clean, wanted, _), (result, found, _) = map(
        imported, [write_dataset(tmp_path / "a"), edited(write_dataset(tmp_path / "b"), file, edit)]
    )
    assert_same(found, wanted)
    with replaydb.open(clean["store"], mode="r") as first, replaydb.open(result["store"], mode="r") as second:
        assert json.dumps(first.metadata) == json.dumps(second.metadata)


@pytest.mark.parametrize(
    ("file", "edit", "cause"),
    [
        (
            "tasks.jsonl",
            lambda text: "version https://git-lfs.github.com/spec/v1\n",
            "tasks.jsonl is a Git LFS pointer",
        ),
        ("tasks.jsonl", lambda text: text + '{"task_index": 2,}\n', "tasks.jsonl, line 3: it is damaged"),
        ("tasks.jsonl", lambda text: text.encode("cp1252"), "tasks.jsonl, line 1: this is not UTF-8"),
        (
            "tasks.jsonl",
            lambda text: text.replace(": 1", ": 0"),
            "tasks.jsonl, line 2: 'task_index' is that of another",
        ),
        ("tasks.jsonl", lambda text: text.replace(": 1", ": 7"), "tasks.jsonl has no such task"),
        (
            "episodes.jsonl",
            lambda text: text.replace(": 2", ": 2.5"),
            "episodes.jsonl, line 2: 'length' must be a whole",
        ),
        (
            "episodes.jsonl",
            lambda text: text.replace(": 1", ": 0"),
            "episodes.jsonl, line 2: 'episode_index' is that of",
        ),
        ("info.json", lambda text: "", "info.json, line 1"),
        (
            "info.json",
            lambda text: text.replace('"fps": 10', '"fps": "ten"'),
            "info.json, line 4: 'fps' must be a number",
        ),
        ("info.json", lambda text: text.replace('"fps": 10,', '"fps": 10, "fps": 30,'), "line 4: 'fps' is given twice"),
        (
            "info.json",
            lambda text: text.replace("data/{episode_index", "{other"),
            "line 8: 'data_path' cannot be filled",
        ),
        ("info.json", lambda text: text.replace('"dtype"', '"type"', 1), "info.json, line 11: 'dtype' is missing"),
        ("info.json", lambda text: text.replace("{", '{"storage_format": "lance",', 1), "storage_format is 'lance'"),
    ],
)
def test_an_error_in_the_metadata_names_the_file_and_the_line(tmp_path, file, edit, cause):
    assert cause in refused(edited(write_dataset(tmp_path / "d"), file, edit))[1]
