"""`Field(video=...)` takes still blocks from a key frame, shows what has changed, and never loses twice."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.kept import keep
from support.scenes import FORMS, passing_by, psnr, scene, scenes

VIDEO = {"obs": Field(video=75)}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_still_camera_is_far_smaller_than_jpeg_and_twins_agree(tmp_path, form):
    given = FORMS[form](passing_by(40, 150, 200))
    steps = {"obs": given[:-1], "next_obs": given[1:]}
    kept = keep(tmp_path / "video", steps, fields=VIDEO)
    assert kept.codecs == {"obs": ["video"], "next_obs": ["video"]} and kept.steps["obs"].dtype == given.dtype
    assert psnr(kept.steps["obs"], given[:-1], 1 if form == "float" else 255) > 34
    np.testing.assert_array_equal(kept.steps["obs"][1:], kept.steps["next_obs"][:-1])
    assert kept.stored_bytes < keep(tmp_path / "jpeg", steps, fields={"obs": Field(jpeg=75)}).stored_bytes / 3


@pytest.mark.parametrize("seed", range(24))
def test_any_size_and_number_of_channels_comes_back_nearly(path, seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(9, 120), random.integers(9, [120, 3000][seed % 4 == 0])
    frames = passing_by(8, height, width, random.integers(1, 8))
    given = [frames, np.moveaxis(frames, -1, 1), frames[..., 0]][seed % 3]
    found = keep(path, {"obs": given}, fields={"obs": Field(video=random.integers(75, 101))}).steps["obs"]
    assert found.shape == given.shape and min(map(psnr, found, given)) > 29


@pytest.mark.parametrize("contrast", [45, -60, 120])
@pytest.mark.parametrize("corner", [(0, 0), (15, 15), (37, 70), (99, 129)])
def test_a_thing_of_two_by_two_pixels_shows_at_once_and_leaves_no_trace(path, corner, contrast):
    frames = np.repeat(scene(0, 101, 131)[None] // 4 + 70, 9, 0)
    frames[:, -1, 0, 0] += np.arange(9, dtype=np.uint8)  # Equal frames would be stored once.
    place = np.s_[corner[0] : corner[0] + 2, corner[1] : corner[1] + 2]
    frames[5][place] = frames[5][place].astype(int) + contrast
    found = keep(path, {"obs": frames}, fields=VIDEO).steps["obs"].astype(int)
    assert (found[5] - found[4])[place].mean() / contrast > 0.5
    np.testing.assert_array_equal(found[6][place], found[4][place])


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0, 0), (1, 0, -1)])
def test_a_slow_fade_does_not_drift(path, tint):
    frames = np.uint8([scene(0, 64, 96) // 2 + 70 + np.multiply(tint, t // 4) for t in range(200)])
    frames[:, 0, 0, 0] += np.arange(200, dtype=np.uint8) % 4
    found = keep(path, {"obs": frames}, fields=VIDEO).steps["obs"]
    lag = np.abs((found.astype(int) - frames).mean((1, 2)))
    assert lag.max() < 5 and lag[150:].mean() < lag[:50].mean() + 0.5


def test_each_stream_has_its_own_key_frames(open_store):
    cameras = np.stack([passing_by(30, 96, 128), passing_by(30, 96, 128)[:, ::-1], scenes(30, 96, 128)], 1)
    together = open_store("together", capacity=100, fields=VIDEO)
    for frames in cameras:
        together.add_batch(obs=frames)
    for stream in range(3):
        alone = open_store(f"alone{stream}", capacity=100, fields=VIDEO)
        alone.extend(obs=cameras[:, stream])
        np.testing.assert_array_equal(together[stream::3]["obs"], alone[:]["obs"])


@pytest.mark.parametrize("limit", [{"capacity": 37}, {"max_disk": "256KiB"}])
def test_a_frame_outlives_the_eviction_of_its_key(open_store, path, limit):
    store, seen = open_store(fields=VIDEO, **limit), {}
    for frame in passing_by(600, 160, 320):
        step_id = store.add(obs=frame)
        seen[step_id] = store[-1]["obs"]
        if len(seen) % 7 == 0:
            store.flush()
            oldest = store[0]
            np.testing.assert_array_equal(oldest["obs"], seen[int(oldest.ids)])
    store.close()
    assert len(open_store()) < 600 and replaydb.verify(path)["problems"] == []


@pytest.mark.parametrize("form", ["hwc", "9hw", "float"])
def test_copying_merging_pruning_and_compacting_lose_nothing_more_and_stay_small(tmp_path, form):
    frames, path, t = FORMS[form](passing_by(83, 200, 640)), tmp_path / "store", np.arange(80)
    steps = {"obs": frames[:80], "next_obs": frames[1:81], "reward": t // 10 % 2, "done": t % 10 == 9}
    first = keep(path, steps, fields=VIDEO)
    replaydb.copy(path, tmp_path / "copy")
    replaydb.merge([path, tmp_path / "copy"], tmp_path / "merged", fields=VIDEO)
    replaydb.prune(path, return_below=1)
    replaydb.compact(path)
    with replaydb.open(tmp_path / "merged") as merged, replaydb.open(path) as pruned:
        for name in ("obs", "next_obs"):
            np.testing.assert_array_equal(merged[:][name], np.concatenate([first.steps[name]] * 2))
            np.testing.assert_array_equal(pruned[:][name], first.steps[name][t // 10 % 2 == 1])
        assert merged.stats()["live_bytes"] < 2.2 * first.stored_bytes


def test_updates_and_late_fields_survive_a_merge_in_either_order(open_store, tmp_path):
    frames, field = passing_by(12), Field((48, 64, 3), "uint8", optional=True, video=75)
    early, late = open_store("early", capacity=99, fields={"obs": field}), open_store("late", capacity=99)
    ids = early.extend(t=np.arange(12), obs=frames)
    early.update(ids[3], obs=frames[9])
    late.add(t=0)
    late.add_field("obs", field)
    late.extend(t=np.arange(12), obs=frames[::-1])
    assert psnr(early[3]["obs"], frames[9]) > 34
    for name, sources in {"a": (early, late), "b": (late, early)}.items():
        early.flush(), late.flush()
        replaydb.merge([source.path for source in sources], tmp_path / name)
        np.testing.assert_array_equal(open_store(name)[:]["obs"], np.concatenate([part[:]["obs"] for part in sources]))


def test_a_picture_that_was_stored_twice_cuts_no_episode_when_its_batch_is_added_again(open_store):
    frames = passing_by(9, 96, 128)
    frames[4:, ::2] += 1
    for first in (0, 4):
        with open_store("source", capacity=99, fields=VIDEO) as source:
            source.checkpoint("resume") if first == 0 else source.restore("resume")
            source.extend(obs=frames[first : first + 4], next_obs=frames[first + 1 : first + 5])
            source.checkpoint("resume")
    batch, target = open_store("source")[:], open_store("target", capacity=99)
    assert batch.is_first.sum() == 1 and not np.array_equal(batch["obs"][4], batch["next_obs"][3])
    target.extend(batch)
    assert target.stats()["episodes"] == 1


@pytest.mark.parametrize("size", [(300, 500), (160, 320), (100, 100), (40, 80)])
@pytest.mark.parametrize("form", ["hwc", "hw9", "float"])
def test_a_resized_read_shows_what_has_changed_at_every_scale(open_store, form, size):
    frames = passing_by(12, 40, 80).repeat(8, 1).repeat(8, 2)
    store, exact = open_store(capacity=99, fields=VIDEO), open_store("exact", capacity=99)
    store.extend(obs=FORMS[form](frames))
    exact.extend(obs=(plain := store[:]["obs"]))
    found, wanted = (source.read(slice(None), resize={"obs": size})["obs"] for source in (store, exact))
    assert np.abs(found.astype(float) - wanted).max() < (20 / 255 if form == "float" else 20)
    np.testing.assert_array_equal(store[:]["obs"], plain)


def test_wrong_declarations_are_refused_by_name(open_store):
    with pytest.raises(ValueError, match="video must be a quality from 1 to 100"):
        Field(video=True)
    with pytest.raises(ValueError, match="jpeg or video"):
        Field(video=75, jpeg=75)
    store = open_store(capacity=9, fields={"obs": Field(video=75), "obs.b": Field(jpeg=90)})
    with pytest.raises(replaydb.SchemaError, match=r"'obs.a': video needs uint8"):
        store.add(obs={"a": np.zeros((32, 32), np.uint16), "b": scene(0)})
    with pytest.raises(replaydb.SchemaError, match=r"'obs.a' has video.*leave video out"):
        store.add(obs={"a": np.full((32, 32), 0.3), "b": scene(0)})
    store.add(obs={"a": scene(0), "b": scene(0)})
    assert [(field.video, field.jpeg) for field in store.fields.values()] == [(75, None), (None, 90)]
    store.close()
    with pytest.raises(replaydb.SchemaError, match="stored with video 75, not 50"):
        open_store(fields={"obs.a": Field(video=50)})
