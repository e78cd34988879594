"""Stores of released formats must keep opening. Run as a script, this writes the fixtures of the current format."""

import shutil
import sys
import zlib

import numpy as np
import pytest

import replaydb
from support.command import result
from support.paths import FIXTURES
from support.scenes import channels_first, passing_by, psnr, scene

BACKGROUND = (np.arange(256) ** 2 // 7 % 251).astype(np.uint8)


def frame(t):
    pixels = np.zeros(32 * 32, np.uint8)
    pixels[:256] = BACKGROUND
    pixels[300 + t % 700] = 1 + t % 200
    return pixels.reshape(32, 32)


def step(t):
    return {
        "t": t,
        "obs": np.stack([frame(t + i) for i in range(4)]),
        "next_obs": np.stack([frame(t + i) for i in range(1, 5)]),
        "last": np.stack([frame(t + i) for i in range(2)], axis=-1),
        "tiled": np.full(140_000, t % 7, np.uint8),
        "reward": t / 4,
        "done": t % 10 == 9,
        "extra": {"words": np.arange(t % 4, dtype=np.int16), "goal": [t, -t] if t % 3 else None},
    }


def write(path):
    fields = {
        "extra.words": replaydb.Field((None,), "int16"),
        "extra.goal": replaydb.Field((2,), "float32", optional=True, store_as="float16"),
    }
    with replaydb.open(path, capacity=30, fields=fields, priority_alpha=0.5, priority_eps=0, mode="x") as store:
        for t in range(45):
            store.add(step(t), priority=t + 1)
            if t == 14:
                store.checkpoint("early", state=b"weights")
        store.update_priorities(store[:1].ids, [100])
    replaydb.compact(path)


def camera_step(t):
    """A step that uses every codec and layout that format 2 added."""
    fixed, tall = scene(t, 24, 40, moving=False), np.tile(np.arange(200, dtype=np.uint8)[:, None], (3, 1, 210))
    tall[1, t] = 7
    return {
        "fixed": fixed,
        "shared": fixed,
        "floats": channels_first(scene(t, 24, 40)) / np.float32(255),
        "stack": np.concatenate([scene(t + i, 21, 35) for i in range(2)], axis=-1),
        "depth": scene(t, 24, 40, 1)[..., 0].astype(np.uint16) + 900,
        "tall": tall,
        "lossy": channels_first(scene(t, 24, 40)),
    }


def write_cameras(path):
    with replaydb.open(path, capacity=30, fields={"lossy": replaydb.Field(jpeg=90)}, mode="x") as store:
        for t in range(6):
            store.add(camera_step(t))
    replaydb.compact(path)


def write_changes(path):
    """Writes a store with each kind of update record, a drop record, an added field, text and next_of."""
    with replaydb.open(path, capacity=30, fields={"after": replaydb.Field(next_of="t")}, mode="x") as store:
        t = np.arange(30)
        ids = store.extend(t=t, after=t + 1, reward=t * 0.0, task=["push"] * 30, done=t % 10 == 9)
        store.add_field("note", replaydb.Field(dtype=str))
        store.update(np.tile(ids, 6000), reward=np.tile(t, 6000))
        store.flush()
        store.update(ids[:2], reward=-1, task="lift", note=["a", "b"])
        store.drop_episodes(store.episodes(ids=ids[10]))
        store.checkpoint("changed")
    replaydb.compact(path)


def clip_step(t):
    """A step with a clip, which has a plane for each picture, and float32 that holds bfloat16."""
    clip = np.array([frame(40 * t + i) for i in range(41)])[:, None]
    bits = (np.arange(t * 4096, (t + 1) * 4096, dtype=np.uint32) ** 2 * np.uint32(2654435761)) >> 18 << 16
    return {"t": t, "clip": clip[:-1], "next_clip": clip[1:], "latent": bits.view(np.float32), "done": True}


def write_holes(path):
    """Writes a store whose dropped frames left holes. It is copied, because `compact` would close the holes."""
    with replaydb.open(f"{path}.full", capacity=30, mode="x") as store:
        ids = [store.add(clip_step(t)) for t in range(20)]
    with replaydb.open(store.path) as store:
        store.drop_episodes(store.episodes(ids=ids[1:-1]))
    replaydb.copy(store.path, path)
    shutil.rmtree(store.path)


def assert_holds(store, times):
    assert store[:]["t"].tolist() == list(times)
    for position, t in enumerate(times):
        got, wanted = store[position], step(t)
        for name in ("obs", "next_obs", "last", "tiled", "reward", "done"):
            assert np.array_equal(got[name], wanted[name]), name
        assert got["extra"]["words"].tolist() == wanted["extra"]["words"].tolist()
        assert got["extra"]["goal"].tolist() == (wanted["extra"]["goal"] or [0, 0])


@pytest.mark.parametrize("name", ["format-1", "format-1-patches", "format-2"])
def test_a_released_store_opens_whole_and_goes_on(name, tmp_path):
    path = shutil.copytree(FIXTURES / name, tmp_path / "store")
    assert replaydb.verify(path, full=True)["problems"] == []
    with replaydb.open(path, priority_alpha=0.5) as store:
        assert_holds(store, range(15, 45))
        assert store.priorities(store[:].ids) == pytest.approx([100, *range(17, 46)], rel=1e-5)
        store.add(step(45))
        assert [len(episode) for episode in store.episodes()] == [4, 10, 10, 6]
        assert store.restore("early").state == b"weights"
        assert_holds(store, range(15))


def test_a_stored_camera_opens_whole_and_goes_on(tmp_path):
    with replaydb.open(shutil.copytree(FIXTURES / "format-2-cameras", tmp_path / "store")) as store:
        store.add(camera_step(6))
        for t in range(7):
            wanted = camera_step(t)
            assert psnr(store[t]["lossy"], wanted.pop("lossy")) > 35
            assert all(np.array_equal(store[t][name], values) for name, values in wanted.items())


def test_stored_holes_and_clips_open_whole_and_go_on(tmp_path):
    path = shutil.copytree(FIXTURES / "format-2-holes", tmp_path / "store")
    assert replaydb.verify(path, full=True)["problems"] == []
    assert "bfloat16" in result("info", path)["fields"][3]["codecs"]
    with replaydb.open(path) as store:
        assert store.stats()["live_bytes"] < 20 * 8192
        store.add(clip_step(20))
        for position, t in enumerate([0, 19, 20]):
            assert all(np.array_equal(store[position][name], values) for name, values in clip_step(t).items())


def test_stored_changes_open_whole_and_go_on(tmp_path):
    path = shutil.copytree(FIXTURES / "format-2-changes", tmp_path / "store")
    assert replaydb.verify(path, full=True)["problems"] == []
    with replaydb.open(path) as store:
        store.update(store[1].ids, note="c")
        batch = store[:]
        assert batch["reward"].tolist() == [-1, -1, *range(2, 10), *range(20, 30)]
        assert (batch["task"][:3].tolist(), batch["note"][:3].tolist()) == (["lift", "lift", "push"], ["a", "c", ""])
        assert store.fields["after"].next_of == "t" and store.stats()["episodes"] == 2


def write_meanings(path):
    fields = {"obs": replaydb.Field(inexact=True), "terminal": replaydb.Field(role="data")}
    with replaydb.open(path, capacity="unlimited", fields=fields, mode="x") as store:
        store.extend(obs=[0, 1, 2], next_obs=[7, 7, 7], terminal=[True] * 3, done=[False, False, True])
    replaydb.compact(path)


def test_stored_inexact_and_data_fields_keep_their_meanings(tmp_path):
    with replaydb.open(shutil.copytree(FIXTURES / "format-2-meanings", tmp_path / "store")) as store:
        assert store.capacity is None and store.fields["obs"].inexact and store.fields["terminal"].role == "data"
        store.extend(dict(store[:]))
        assert [episode.read()["obs"].tolist() for episode in store.episodes()] == [[0, 1, 2]] * 2


METADATA = {"robot": "é", "fps": 30, "gains": {"p": [1.0, None]}}


def write_metadata(path):
    with replaydb.open(path, capacity=30, mode="x") as store:
        store.set_metadata(METADATA)
        store.add(t=0)
    replaydb.compact(path)


def test_stored_metadata_opens_and_goes_on(tmp_path):
    path = shutil.copytree(FIXTURES / "format-2-metadata", tmp_path / "store")
    with replaydb.open(path) as store:
        store.add(t=1)
        store.flush()
        assert repr(store.metadata) == repr(METADATA) and store[:]["t"].tolist() == [0, 1]
    assert replaydb.verify(path)["problems"] == []


def twin_steps():
    obs = np.sqrt(np.arange(31 * 32, dtype=np.float32)).reshape(31, 32)
    return {"obs": obs[:-1].copy(), "next_obs": obs[1:], "done": np.arange(30) % 10 == 9}


def write_twins(path):
    """Writes small twins with updates in an overlay and in the journal. `compact` would put those in the rows."""
    with replaydb.open(f"{path}.full", capacity=30, mode="x") as store:
        ids = store.extend(twin_steps())
        store.update(np.tile(ids[:2], 7000), obs=np.full(32, -1, np.float32))  # This fills the journal.
        store.flush()
        store.update(ids[1], obs=np.full(32, -2, np.float32))
    replaydb.copy(store.path, path)
    shutil.rmtree(store.path)


def test_stored_small_twins_open_with_their_updates_and_go_on(tmp_path):
    path, steps = shutil.copytree(FIXTURES / "format-2-twins", tmp_path / "store"), twin_steps()
    assert replaydb.verify(path)["problems"] == []
    with replaydb.open(path) as store:
        store.update(store[2].ids, obs=np.full(32, -3, np.float32))
        steps["obs"][:3] = [[-1], [-2], [-3]]
        assert all(np.array_equal(store[:][name], values) for name, values in steps.items())


def video_steps():
    """Frames of two bands with keys and deltas, in colour and grey, whose sides are no multiples of a block."""
    frames = passing_by(6, 41, 2300)
    return {"colour": frames, "grey": frames[:, :, :70, 1] / np.float32(255)}


def write_video(path):
    fields = {"colour": replaydb.Field(video=30), "grey": replaydb.Field(video=90)}
    with replaydb.open(path, capacity=30, fields=fields, mode="x") as store:
        store.extend(video_steps())
    replaydb.compact(path)


def test_stored_video_opens_with_the_same_pixels_and_goes_on(tmp_path):
    path = shutil.copytree(FIXTURES / "format-2-video", tmp_path / "store")
    assert replaydb.verify(path)["problems"] == []
    with replaydb.open(path) as store:
        assert [zlib.crc32(values) for values in store[:].values()] == [1361664678, 3586279279]
        store.extend(steps := video_steps())
        for half in (store[:6], store[6:]):
            assert psnr(half["colour"], steps["colour"]) > 30 and psnr(half["grey"], steps["grey"], 1) > 40


def test_only_a_write_upgrades_and_it_rewrites_no_step(tmp_path):
    path = shutil.copytree(FIXTURES / "format-1", tmp_path / "store")
    for mode in "ra":
        with replaydb.open(path, mode=mode) as store:
            store.sample(8)
    replaydb.copy(path, tmp_path / "copy")
    replaydb.verify(path, full=True)
    before = result("info", path)
    assert (before["format"], before["fields"][1]["codecs"]) == (1, ["format 1"])
    for name in ("data.mdb", "replaydb.json"):
        assert (path / name).read_bytes() == (FIXTURES / "format-1" / name).read_bytes()
    with replaydb.open(path) as store:
        store.checkpoint("upgraded")
    after = result("info", path)
    assert (after["format"], after["fields"]) == (2, before["fields"])


if __name__ == "__main__":
    write(sys.argv[1])
    write_cameras(f"{sys.argv[1]}-cameras")
    write_changes(f"{sys.argv[1]}-changes")
    write_holes(f"{sys.argv[1]}-holes")
    write_meanings(f"{sys.argv[1]}-meanings")
    write_metadata(f"{sys.argv[1]}-metadata")
    write_twins(f"{sys.argv[1]}-twins")
    write_video(f"{sys.argv[1]}-video")
