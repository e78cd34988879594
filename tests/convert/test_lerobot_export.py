"""What an export to LeRobot keeps, and how it reports what it leaves out."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import replaydb
from replaydb.convert import _selection
from support.converting import assert_same, fail, flat, imported, noted, succeed
from support.robots import camera, record_robot

RNG = np.random.default_rng(0)


@pytest.fixture(params=[1, 4 << 20], ids=["row", "whole"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(_selection, "BLOCK_BYTES", request.param)


class Export:
    def __init__(self, store, *options):
        self.folder = store.parent / "dataset"
        self.result = succeed("export", store, self.folder, "--format", "lerobot", *options)
        self.info, self.stats = (
            json.loads((self.folder / f"meta/{name}.json").read_text()) for name in ("info", "stats")
        )
        self.table = pq.read_table(self.folder / "data/chunk-000/file-000.parquet").to_pydict()
        self.dtypes = {key: feature["dtype"] for key, feature in self.info["features"].items()}


def exported(folder, steps, *options):
    with replaydb.open(folder / "s", capacity="unlimited") as store:
        store.extend(steps)
    return Export(folder / "s", "--task", "go", *options)


def sparse(values, shape):
    """Zeros, but for one step in the middle."""
    steps = np.zeros((40, *shape), np.float32)
    steps[17] = np.resize(values, shape)
    return steps


def frames(count=6):
    return np.stack([camera(t, 32, 32) for t in range(count)])


@pytest.mark.parametrize(
    ("name", "values", "dtype"),
    [
        ("sensor", sparse([-2.27, 1.59], (16, 16, 3)), "float32"),
        ("sensor", sparse([0, 1], (32, 32, 3)), "float32"),
        ("sensor", sparse([1e-7, 2 / 255], (32, 32, 3)), "float32"),
        ("tactile", sparse([3, 200], (3, 32, 32)), "float32"),
        ("classes", RNG.integers(0, 6, (6, 32, 32), np.uint8), "image"),
        ("seg_map", frames() // 50, "image"),
        ("rgbd", np.concatenate([frames(), frames()[..., :1] // 2], -1), "image"),
        ("stereo", np.concatenate([frames(), frames()[:, ::-1]], -1), "uint8"),
        ("cameras", np.stack([frames(), frames()[:, ::-1]], 1), "uint8"),
        ("depth", RNG.integers(0, 65536, (6, 32, 32, 1), np.uint16), "image"),
        ("depth", RNG.random((6, 64, 64, 1), np.float32), "image"),
        ("ids", RNG.integers(0, 65536, (6, 32, 32, 1), np.uint16), "uint16"),
    ],
)
def test_all_but_a_colour_camera_keeps_its_values(tmp_path, name, values, dtype, any_block_size):
    export = exported(tmp_path, {"obs": {name: values, "top": np.resize(frames(), (len(values), 32, 32, 3))}})
    key = next(key for key in export.dtypes if key.endswith(name))
    assert export.dtypes[key] == dtype and noted(export.result, "'obs/top' became video, with loss")
    obs = imported(export.folder)[1]["obs"]
    assert_same((obs | obs["images"])[name], values)
    mean = np.array(export.stats[key]["mean"]) * (255 if values.dtype == np.uint8 and dtype == "image" else 1)
    assert mean.mean() == pytest.approx(values.mean(dtype=float), rel=1e-4)
    assert dtype == "image" or np.broadcast_shapes(mean.shape, values.shape[1:]) == values.shape[1:]


@pytest.mark.parametrize("white", [1, 255])
def test_a_camera_of_floats_is_a_picture_though_it_starts_black(tmp_path, white, any_block_size):
    pixels = np.concatenate([0 * frames(), frames()])
    export = exported(tmp_path, {"obs": pixels / np.float32(255 / white)}, "--lossless")
    assert noted(export.result, f"from 0 to {white} in")
    assert_same(imported(export.folder)[1]["obs"]["image"], pixels)


@pytest.mark.parametrize("stack", [np.stack, np.concatenate, lambda own: np.concatenate(own, -1)])
@pytest.mark.parametrize(("channels", "depth"), [(1, 4), (1, 3), (3, 4)])
def test_a_stack_is_exported_as_its_newest_frame(tmp_path, stack, channels, depth, any_block_size):
    pixels = frames(8)[..., :channels]
    given = np.moveaxis(pixels, -1, 1) if stack is np.concatenate else pixels
    export = exported(
        tmp_path, {"obs": np.stack([stack(list(given[t + 4 - depth : t + 4])) for t in range(5)])}, "--lossless"
    )
    assert noted(export.result, "newest frame")
    assert flat(imported(export.folder)[1]["obs"]["image"]) == flat(pixels[3:])


def test_an_opaque_alpha_is_left_out_of_a_camera(tmp_path):
    export = exported(tmp_path, {"obs": np.concatenate([frames(), np.full((6, 32, 32, 1), 255, np.uint8)], -1)})
    assert export.dtypes["observation.image"] == "video" and noted(export.result, "alpha")


def test_uneven_timestamps_and_other_own_numbers_are_kept(tmp_path, any_block_size):
    times = np.cumsum(np.where(np.arange(200) == 150, 2.0, 0.1))
    export = exported(tmp_path, {"timestamp": times, "index": -np.arange(200), "frame_index": np.arange(200)})
    assert export.info["fps"] == 10 and export.table["recorded_timestamp"] == flat(times)
    assert export.table["recorded_index"] == flat(-np.arange(200)) and "recorded_frame_index" not in export.table


def test_an_episode_too_long_for_lerobots_timestamps_is_refused(tmp_path):
    with replaydb.open(tmp_path / "s", capacity="unlimited") as store:
        store.extend(obs=np.zeros((61_500, 32, 32, 3), np.uint8), action=np.zeros(61_500))
    command = "export", tmp_path / "s", tmp_path / "d", "--format", "lerobot", "--task", "go"
    message = fail(*command)[1]
    assert "past frame 61,44" in message and "--lossless" in message
    assert succeed(*command, "--drop", "obs")["steps"] == 61_500


def test_the_statistics_are_numpys(tmp_path, any_block_size):
    values = RNG.normal(1e6, 1, (60, 2))
    values[7, 0] = np.nan
    export = exported(tmp_path, {"action": values, "done": np.arange(60) == 19})
    episodes = pq.read_table(export.folder / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
    second = {key.split("/")[-1]: value for key, value in episodes[1].items() if key.startswith("stats/action/")}
    for found, own in [(export.stats["action"], values), (second, values[20:])]:
        wanted = {kind: getattr(np, f"nan{kind}")(own, 0) for kind in ("min", "max", "mean", "std")}
        wanted |= {f"q{share:02}": np.nanpercentile(own, share, 0) for share in (1, 10, 50, 90, 99)}
        assert found == {kind: pytest.approx(flat(own), abs=1e-6) for kind, own in wanted.items()} | {
            "count": [len(own)]
        }


def test_quantiles_of_more_steps_than_the_sample_holds(tmp_path):
    stats = exported(tmp_path, {"action": np.arange(300_000.0)[:, None].repeat(4, 1)}).stats["action"]
    assert [stats[kind][0] / 300_000 for kind in ("q01", "q50", "q99")] == pytest.approx([0.01, 0.5, 0.99], abs=0.01)


def test_data_that_are_spelled_like_an_end_flag_stay_data(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=3, fields={"done": replaydb.Field(role="data")}) as store:
        store.extend(d=[0.5, 1, 2], done=[True, True, False], terminated=[False, False, True])
    table = Export(tmp_path / "s", "--task", "go").table
    assert (table["d"], table["recorded_done"], table["next.done"]) == ([0.5, 1, 2], [1, 1, 0], [0, 0, 1])


def test_a_time_limit_under_a_name_without_a_role_is_no_termination(tmp_path):
    assert exported(tmp_path, {"done": [True, True], "timeout": [True, False]}).table["next.done"] == [False, True]


def test_a_successor_is_renamed_with_its_field(labelled):
    assert not [key for key in Export(labelled, "--rename", "obs.top=obs.front").dtypes if "top" in key]


def test_keys_with_dots(tmp_path):
    steps = {"observation.state": np.eye(2), "obs": {"joint.pos": 2 * np.eye(2)}, "next.x": np.arange(2)}
    export = exported(tmp_path, steps)
    assert export.table["observation.joint.pos"] == [[2, 0], [0, 2]] and export.table["next.x"] == [0, 1]
    assert export.stats["observation.state"]["mean"] == [0.5, 0.5]


@pytest.fixture
def labelled(tmp_path):
    with replaydb.open(record_robot(tmp_path / "robot")) as store:
        store.set_metadata({"fps": 15, "robot_type": "arm", "names": {"action": ["x", "grip"]}})
        store.add_field("success", replaydb.Field(dtype=bool))
        store.add_field("remark", replaydb.Field(dtype="str"))
        for episode in store.episodes():
            store.update(episode.ids, success=episode.number != 1, **{"remark": "shaky"} if episode.number == 2 else {})
    return tmp_path / "robot"


def test_labels_go_out_and_the_steps_that_lack_one_are_marked(labelled, any_block_size):
    export = Export(labelled)
    assert export.table["success"] == [True] * 5 + [False] * 3 + [True] * 4 and "present.success" not in export.table
    assert export.table["remark"] == [""] * 8 + ["shaky"] * 4 and export.table["present.remark"] == [0] * 8 + [1] * 4
    assert (export.info["fps"], export.info["robot_type"]) == (15, "arm")
    assert export.info["features"]["action"]["names"] == ["x", "grip"]


@pytest.mark.parametrize(
    ("options", "rewards"),
    [
        (["--where", "success==true"], [0, 1, 2, 3, 4, 8, 9, 10, 11]),
        (["--where", "reward>=6", "--match", "all"], [8, 9, 10, 11]),
        (["--episode", "1", "--episode", "-1"], [5, 6, 7, 8, 9, 10, 11]),
        (["--episode", "worst"], [0, 1, 2, 3, 4]),
    ],
)
def test_chosen_episodes_go_out_with_their_own_statistics(labelled, options, rewards):
    export = Export(labelled, *options)
    assert export.table["next.reward"] == rewards and export.table["index"] == list(range(len(rewards)))
    assert export.stats["next.reward"]["mean"] == pytest.approx([np.mean(rewards)])
    assert flat(imported(export.folder)[1]["obs"]["state"][:, 0]) == rewards


@pytest.mark.parametrize(("test", "cause"), [("reward>99", "no episode that meets"), ("luck==1", "luck")])
def test_a_condition_that_chooses_nothing_writes_nothing(labelled, test, cause):
    assert cause in fail("export", labelled, labelled.parent / "d", "--format", "lerobot", "--where", test)[1]
    assert not (labelled.parent / "d").exists()
