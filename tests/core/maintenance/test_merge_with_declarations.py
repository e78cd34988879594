"""`merge(fields=...)` and the command's options store steps as if they had been added under those declarations."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.command import result, run
from support.scenes import FORMS, passing_by, psnr, scenes, stacks


@pytest.fixture
def make(open_store):
    def make(name, fields=None, **steps):
        with open_store(name, capacity="unlimited", fields=fields) as store:
            store.extend(steps)
        return store.path

    return make


@pytest.fixture
def merged(open_store, tmp_path):
    def merged(sources, **fields):
        replaydb.merge(sources, tmp_path / "merged", fields=fields)
        assert replaydb.verify(tmp_path / "merged")["problems"] == []
        return open_store("merged")

    return merged


def twins(frames):
    return {"obs": frames[:-1], "next_obs": frames[1:]}


@pytest.mark.parametrize("form", ["hwc", "hw9", "2chw", "float", "grey stack"])
@pytest.mark.parametrize("field", [Field(jpeg=80), Field(resize=(33, 40)), Field(jpeg=80, resize=(33, 40))], ids=repr)
def test_the_pixels_are_those_of_adding_under_the_declaration(open_store, make, merged, form, field):
    frames = scenes(200)
    steps = twins(stacks(frames[..., 0], 3, -1, np.stack) if form == "grey stack" else FORMS[form](frames))
    found, wanted = merged([make("source", **steps)], obs=field), open_store(make("wanted", {"obs": field}, **steps))
    assert found.fields == wanted.fields
    for name in steps:
        np.testing.assert_array_equal(found[:][name], wanted[:][name], strict=True)
    assert found.stats()["live_bytes"] < 1.1 * wanted.stats()["live_bytes"]


@pytest.mark.parametrize(("envs", "steps"), [(1, 400), (5, 400), (100, 20)])
def test_video_from_several_cores_is_about_as_small_and_keeps_twins_equal(open_store, merged, envs, steps):
    frames = np.stack([np.roll(passing_by(steps + 1, 96, 128), 9 * env, 1) for env in range(envs)], 1)
    source, direct = open_store("source", capacity=9999), open_store(capacity=9999, fields={"obs": Field(video=75)})
    for store in (source, direct):
        for t in range(steps):
            store.add_batch(obs=frames[t], next_obs=frames[t + 1], t=np.full(envs, t))
        store.flush()
    store = merged([source.path], obs=Field(video=75))
    found = store[:]
    np.testing.assert_array_equal(found["t"], source[:]["t"])
    np.testing.assert_array_equal(found["obs"][envs:], found["next_obs"][:-envs])
    assert min(map(psnr, found["obs"], source[:]["obs"])) > 32 and store.stats()["episodes"] == envs
    assert store.stats()["live_bytes"] < 1.2 * direct.stats()["live_bytes"]


def test_frames_that_outgrow_a_cores_share_are_still_converted(make, merged):
    noise = np.random.default_rng(0).integers(256, size=(70, 400, 400, 3), dtype=np.uint8)
    found = merged([make("source", obs=noise)], obs=Field(dtype="uint16"))[:]["obs"]
    np.testing.assert_array_equal(found, noise.astype(np.uint16), strict=True)


def test_updates_drops_and_optional_late_and_variable_pictures_are_converted(open_store, merged):
    frames, small = scenes(20), Field(resize=(24, 32))
    fields = {"seen.some": Field(optional=True), "seen.clip": Field((None, 48, 64, 3))}
    source = open_store("source", capacity=99, fields=fields)
    for t, frame in enumerate(frames):
        source.add(seen={"some": None if t % 3 == 2 else frame, "clip": frames[: t % 3]}, done=t % 5 == 4)
    source.add_field("late", Field((48, 64, 3), "uint8"))
    source.update(source[:2].ids, late=frames[5:7], seen={"some": frames[8:10]})
    source.drop_episodes(source.episodes(numbers=[1]))
    source.flush()
    found = merged([source.path], seen=small, late=small)[:]
    wanted = source.read(slice(None), resize={"seen": (24, 32), "late": (24, 32)})
    for name in ("seen", "late"):
        np.testing.assert_equal(found[name], wanted[name])
    np.testing.assert_equal(dict(found.present), dict(wanted.present))


def test_sources_that_differ_only_in_what_is_declared_join(open_store, make, merged):
    frames, field = passing_by(6, 96, 128), Field(video=75, resize=(48, 64))
    sources = [
        make("large", obs=frames, x=np.float32([0.1] * 6)),
        make("jpeg", {"obs": Field(jpeg=95)}, obs=frames[:, ::2, ::2], x=np.float64([0.1] * 6)),
        make("done", {"obs": field}, obs=frames, x=np.arange(6, dtype=np.int8)),
    ]
    found = merged(sources, obs=field, x=Field(dtype="float64"))[:]
    assert found["x"].tolist() == [float(np.float32(0.1))] * 6 + [0.1] * 6 + list(range(6))
    np.testing.assert_array_equal(found["obs"][12:], open_store("done")[:]["obs"])
    assert psnr(found["obs"][:6], found["obs"][12:]) > 40 and psnr(found["obs"][6:12], frames[:, ::2, ::2]) > 30


def test_a_wider_dtype_loses_nothing_more_of_a_lossy_field(open_store, make, merged):
    source = make("source", {"obs": Field(video=75)}, obs=passing_by(9))
    found = merged([source], obs=Field(dtype="float32"))[:]["obs"]
    np.testing.assert_array_equal(found, np.float32(open_store(source)[:]["obs"]), strict=True)


def lengths(store):
    return [len(episode) for episode in store.episodes()]


def test_a_new_end_flag_and_reward_shape_the_episodes(make, merged):
    t = np.arange(12)
    source = make("source", t=t, next_t=t + 1, over=t % 4 == 3, score=np.ones(12), done=t == 5)
    store = merged([source], over=Field(role="end"), score=Field(role="reward"))
    assert lengths(store) == [4, 2, 2, 4]
    assert set(store.sample_sequences(50, 4)["t"][:, 0].tolist()) == {0, 8}
    assert store.read([0, 2], n_step=3, gamma=1)["score"].tolist() == [3, 2]


def test_a_flag_that_becomes_data_no_longer_cuts_but_a_jump_still_does(make, merged):
    obs = np.arange(9.0) + (np.arange(9) >= 6)
    source = make("source", obs=obs, next_obs=obs + 1, terminal=np.arange(9) % 3 == 2)
    store = merged([source], terminal=Field(role="data"))
    assert lengths(store) == [6, 3] and set(store.sample_sequences(9, 6)["obs"][:, 0].tolist()) == {0}


@pytest.mark.parametrize("stored", [Field(), Field(jpeg=90)], ids=repr)
@pytest.mark.parametrize("new", [Field(), Field(dtype="float32"), Field(video=75)], ids=repr)
def test_twins_are_compared_by_their_stored_pixels_where_a_flag_no_longer_cuts(make, merged, stored, new):
    frames = scenes(2).repeat(50, 0)
    source = make("source", {"obs": stored}, obs=frames, next_obs=frames, terminal=np.ones(100, bool))
    assert lengths(merged([source], terminal=Field(role="data"), next_obs=new)) == [50, 50]


def test_a_value_that_becomes_small_or_a_reward_moves_into_the_row(make, merged):
    source = make("source", obs=np.full((2, 32, 128), 7, np.uint8), scores=np.ones((2, 200), np.float32))
    found = merged([source], obs=Field(resize=(10, 10)), scores=Field(role="reward"))[:]
    assert found["obs"].tolist() == [[[7] * 10] * 10] * 2 and found["scores"].sum() == 400


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("camera", Field(video=75), "no field 'camera'; it has 'obs'"),
        ("x", Field(dtype="float32"), "'x' is stored as float64, and float32 is not wider"),
        ("x", Field(video=75), "'x': video needs pictures"),
        ("obs", Field(grayscale=True), "merge changes only video, jpeg, resize, dtype and role"),
        ("obs", Field(video=75), "'obs' has video, so its floats must"),
        ("obs", Field(video=75, resize=(24, 32)), "'obs' has video, so its floats must"),
        ("n", Field(dtype="uint64"), "'n'.*cannot hold -1"),
    ],
)
def test_a_wrong_declaration_is_refused_by_name_and_leaves_no_store(make, merged, tmp_path, name, field, message):
    frames = scenes(3) / 255
    frames[2] += 0.001
    source = make("source", obs=frames, x=np.zeros(3), n=[1, 0, -1])
    with pytest.raises(replaydb.SchemaError, match=message):
        merged([source], **{name: field})
    assert len(merged([source])) == 3


def test_the_command_finds_the_cameras_and_leaves_the_rest(open_store, make, tmp_path):
    frames = passing_by(5, 64, 64)
    pictures = {"top": frames, "wrist": frames / np.float32(255), "depth": frames[..., 0], "heat": frames / 7}
    obs = pictures | {"seg_mask": frames[..., 0] % 4, "grid": frames[:, :7, :7], "state": np.zeros((5, 40))}
    obs |= {"cells": frames % 9, "tokens": frames[..., 0] / 7}
    source = make("source", obs=obs, next_obs=obs, action=frames)
    text = run("merge", source, "-o", tmp_path / "small", "--video", "75", "--resize", "32x48").stdout
    assert "obs.top has --resize 32x48 --video 75." in text and "obs.depth has --resize 32x48." in text
    changed = {name: (f.video, f.resize) for name, f in open_store("small").fields.items() if f.video or f.resize}
    wanted = {"top": 75, "wrist": 75, "depth": None, "heat": None}
    assert changed == {f"{twin}.{name}": (q, (32, 48)) for twin in ("obs", "next_obs") for name, q in wanted.items()}
    assert "obs.heat stays as it was" in run("merge", source, "-o", tmp_path / "large", "--video", "75").stdout
    named = result("merge", source, "-o", tmp_path / "named", "--jpeg", "90", "--field", "action")
    assert named["declared"] == ["action"] and open_store("named").fields["action"].jpeg == 90


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--video 0", 2, "a quality from 1 to 100"),
        ("--video 75 --jpeg 75", 2, "excludes"),
        ("--resize 224", 2, "such as 240x320"),
        ("--field x", 2, "--field needs"),
        ("--video 75", 1, "name one with --field"),
    ],
)
def test_the_command_refuses_wrong_options(make, tmp_path, options, code, message):
    done = run("merge", make("source", x=[1]), "-o", tmp_path / "new", *options.split(), code=code)
    assert message in done.stderr and not (tmp_path / "new").exists()
