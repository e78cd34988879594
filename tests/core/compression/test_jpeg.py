"""`Field(jpeg=...)` loses as much as libjpeg does, and never compresses a picture twice."""

import io

import numpy as np
import pytest
from PIL import Image

import replaydb
from replaydb import Field
from support.kept import keep
from support.scenes import FORMS, passing_by, psnr, scenes, stacks

JPEG = {"obs": Field(jpeg=90)}


def through_pillow(frames, quality=90):
    def code(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.asarray(Image.open(file))

    return np.array([code(frame) for frame in frames])


@pytest.mark.parametrize("form", FORMS)
def test_each_frame_reads_as_its_own_jpeg_wherever_it_recurs(path, form):
    frames = scenes(10, 45, 67)
    given, wanted = FORMS[form](frames), FORMS[form](through_pillow(frames))
    kept = keep(path, {"obs": given[:-1], "next_obs": given[1:]}, fields=JPEG)
    np.testing.assert_array_equal(kept.steps["obs"], wanted[:-1], strict=True)
    np.testing.assert_array_equal(kept.steps["next_obs"], wanted[1:], strict=True)
    assert kept.codecs == {"obs": ["jpeg"], "next_obs": ["jpeg"]}
    assert kept.stored_bytes < frames.nbytes / 3


@pytest.mark.parametrize(("depth", "axis"), [(1, 0), (4, 0), (4, -1), (3, 0), (3, -1)])
def test_grey_stacks_are_not_taken_for_colour(path, depth, axis):
    frames = scenes(12, channels=1)[..., 0]
    given, wanted = (stacks(part, depth, axis, np.stack) for part in (frames, through_pillow(frames)))
    kept = keep(path, {"obs": given[:-1], "next_obs": given[1:]}, fields=JPEG)
    np.testing.assert_array_equal(kept.steps["obs"], wanted[:-1])


def ball(t):
    picture = np.zeros((84, 84), np.uint8)
    picture[40:43, 10 + 7 * t : 13 + 7 * t] = 255
    return picture


GREY_PICTURES = {
    "a ball": lambda: np.array([ball(t) for t in range(6)]),
    "a moving camera": lambda: scenes(6, 84, 84, 1)[..., 0],
    "a still camera": lambda: passing_by(6, 84, 84, 1)[..., 0],
    "unrelated": lambda: np.random.default_rng(0).integers(256, size=(6, 21, 21), dtype="u1").repeat(4, 1).repeat(4, 2),
}


@pytest.mark.parametrize("pictures", GREY_PICTURES)
@pytest.mark.parametrize(("depth", "axis"), [(3, 0), (6, 0), (6, -1)])
@pytest.mark.parametrize("loss", ["jpeg", "video"])
def test_grey_pictures_do_not_bleed_into_each_other_without_a_twin(tmp_path, loss, depth, axis, pictures):
    frames, fields = GREY_PICTURES[pictures]()[:depth], {"obs": Field(**{loss: 90})}
    apart = keep(tmp_path / "apart", {"obs": frames[None, ..., None]}, fields=fields).steps["obs"][0, ..., 0]
    together = keep(tmp_path / "together", {"obs": np.stack(frames, axis)[None]}, fields=fields).steps["obs"][0]
    np.testing.assert_array_equal(together, np.stack(apart, axis))


@pytest.mark.parametrize("loss", ["jpeg", "video"])
def test_a_dithered_picture_at_the_best_quality_is_stored_though_it_outgrows_its_pixels(path, loss):
    frames = np.random.default_rng(0).integers(2, size=(2, 1024, 1024), dtype=np.uint8) * np.uint8(255)
    kept = keep(path, {"obs": frames}, fields={"obs": Field(**{loss: 100})})
    assert psnr(kept.steps["obs"], frames) > 50 and kept.stored_bytes > frames.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("form", ["hwc", "chw", "hw9"])
def test_large_frames_and_noise_at_the_best_quality(tmp_path, form):
    frames = scenes(3, 700, 1001)
    assert psnr(keep(tmp_path / "a", {"obs": FORMS[form](frames)}, fields=JPEG).steps["obs"], FORMS[form](frames)) > 35
    noise = FORMS[form](np.random.default_rng(0).integers(0, 256, (3, 500, 600, 1), np.uint8).repeat(3, -1))
    assert psnr(keep(tmp_path / "b", {"obs": noise}, fields={"obs": Field(jpeg=100)}).steps["obs"], noise) > 50


def test_a_grey_first_picture_does_not_make_a_camera_grey(tmp_path):
    frames = scenes(9)
    keep(tmp_path / "a", {"obs": frames[:-1], "next_obs": frames[1:]}, fields=JPEG)
    frames[:2] = frames[0, ..., :1]
    got = keep(tmp_path / "b", {"obs": frames[:-1], "next_obs": frames[1:]}, fields=JPEG).steps["obs"]
    np.testing.assert_array_equal(got, through_pillow(frames[:-1]))
    assert replaydb.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "c")["steps"] == 16
    grey = stacks(frames[1:, ..., 0], 3, -1, np.stack)
    keep(tmp_path / "grey", {"obs": grey[:-1], "next_obs": grey[1:]}, fields=JPEG)
    with pytest.raises(replaydb.SchemaError, match=r"grey frames in .*grey.*colour pictures in"):
        replaydb.merge([tmp_path / "a", tmp_path / "grey"], tmp_path / "d")


def test_fields_share_a_frame_only_if_they_lose_the_same(path):
    frames = scenes(5)
    fields = {"a": Field(jpeg=90), "b": Field(jpeg=20), "z": Field(jpeg=90)}
    got = keep(path, dict.fromkeys(["a", "b", "exact", "z"], frames), fields=fields).steps
    wanted = {"a": through_pillow(frames), "b": through_pillow(frames, 20), "exact": frames}
    assert all(np.array_equal(got[name], values) for name, values in (wanted | {"z": wanted["a"]}).items())


@pytest.mark.parametrize("form", ["hwc", "9hw", "float"])
def test_rewriting_a_store_loses_nothing_more(tmp_path, form):
    frames, path = FORMS[form](scenes(42))[:40], tmp_path / "store"
    t = np.arange(40)
    first = keep(path, {"obs": frames, "reward": t // 10 % 2, "done": t % 10 == 9}, fields=JPEG).steps["obs"]
    replaydb.merge([path], tmp_path / "merged")
    replaydb.prune(path, return_below=1)
    replaydb.compact(path)
    with replaydb.open(tmp_path / "merged") as merged, replaydb.open(path) as pruned:
        np.testing.assert_array_equal(merged[:]["obs"], first)
        np.testing.assert_array_equal(pruned[:]["obs"], first[t // 10 % 2 == 1])
        assert pruned.fields["obs"].jpeg == 90


def test_reducers_come_first(path):
    frames = scenes(4, 96, 128)
    fields = {name: Field(resize=(48, 64), grayscale=True, jpeg=q) for name, q in {"a": 90, "b": None, "c": 90}.items()}
    got = keep(path, {"a": frames, "b": frames, "c": frames / np.float32(255)}, fields=fields).steps
    np.testing.assert_array_equal(got["a"][..., 0], through_pillow(got["b"][..., 0]))
    assert psnr(got["c"] * 255, got["b"]) > 35


@pytest.mark.parametrize("quality", [0, 101, True, "90", 90.5])
def test_a_wrong_quality_is_refused(quality):
    with pytest.raises(ValueError, match="jpeg must be a quality from 1 to 100"):
        Field(jpeg=quality)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((32, 32), np.uint16), "needs uint8.*got uint16; leave it out"),
        (np.zeros(2000, np.uint8), "needs pictures"),
        (np.zeros((2, 20_000), np.uint8), "16384 pixels wide"),
        (np.full((32, 32), 0.3, np.float32), "k / 255.*round them"),
    ],
)
def test_what_is_no_picture_is_refused_by_name_and_fixes_nothing(open_store, value, message):
    store = open_store(capacity=10, fields=JPEG)
    with pytest.raises(replaydb.SchemaError, match=f"'obs'.*{message}"):
        store.add(obs=value)
    store.add(obs=scenes(1)[0])
    assert len(store) == 1


def test_one_frame_of_other_floats_stops_the_whole_call(open_store):
    store, frames = open_store(capacity=10, fields=JPEG), scenes(4) / np.float32(255)
    store.add(obs=frames[0])
    frames[3, 0, 0, 0] = np.nan
    with pytest.raises(replaydb.SchemaError, match="'obs' has jpeg"):
        store.extend(obs=frames)
    assert len(store) == 1


def test_the_quality_stays_with_the_store(tmp_path):
    keep(tmp_path / "a", {"obs": scenes(2)}, fields=JPEG)
    keep(tmp_path / "b", {"obs": scenes(2)})
    with pytest.raises(replaydb.SchemaError, match="jpeg"):
        replaydb.open(tmp_path / "a", fields={"obs": Field(jpeg=50)})
    with pytest.raises(replaydb.SchemaError, match=r"'obs'.*differs"):
        replaydb.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "c")
