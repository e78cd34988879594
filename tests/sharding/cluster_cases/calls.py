"""The calls of a sharded store while all is well. test_cluster.py runs these."""

import pathlib
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import ray

import replaydb
from support.frequencies import assert_frequencies, assert_uniform
from support.loopback_ray import DISK
from support.scenes import scenes

ROOT = pathlib.Path(__file__).parents[3]
FIELDS = {"words": replaydb.Field((None,), "uint8"), "extra": replaydb.Field((2,), "float32", optional=True)}


@pytest.fixture(scope="module")
def opened(cluster):
    options = {"fields": FIELDS, "prefer_local": False, "write_buffer": "256KiB", "seed": 0}
    with replaydb.ray.open(f"{DISK}/calls", capacity=30_001, shards=3, **options) as store:
        yield store


@pytest.fixture
def store(opened):
    opened.clear(checkpoints=True)
    return opened


def episode(first, length):
    t = np.arange(first, first + length)
    words = [np.full(first // 100 + 1, 7, np.uint8)] * length
    return {"obs": {"t": t}, "next_obs": {"t": t + 1}, "reward": t * 1.0, "done": t == t[-1], "words": words}


def fill_unevenly(store):
    """Streams take turns at the shards: 60 steps in one episode, 20 in four, and 5 in one."""
    for stream, episodes in enumerate([[(0, 60)], [(100, 5), (110, 5), (120, 5), (130, 5)], [(200, 5)]]):
        for first, length in episodes:
            store.extend(episode(first, length), stream=stream)
    assert sorted(shard["steps"] for shard in store.stats()["shards"]) == [5, 20, 60]
    return [*range(60), *(t for t in range(100, 140) if t % 10 < 5), *range(200, 205)]


def test_ray_listens_on_loopback_only(cluster):
    listening = subprocess.check_output(["ss", "-ltnH"], text=True).splitlines()
    assert listening and all(re.match(r"\[?(::ffff:)?127\.0\.0\.1|\[::1\]", line.split()[3]) for line in listening)


def test_shards_are_ordinary_stores_spread_over_the_nodes(store, cluster):
    fill_unevenly(store)
    store.flush()
    paths = [pathlib.Path(shard["path"]) for shard in store.stats()["shards"]]
    assert {path.parent for path in paths} == {cluster.root / "a/calls", cluster.root / "b/calls"}
    parts = [replaydb.open(path, mode="r") for path in paths]
    assert sum(map(len, parts)) == len(store) == 85 and sum(part.capacity for part in parts) == 30_001


def test_uneven_shards_are_sampled_uniformly_at_every_row(store):
    steps = fill_unevenly(store)
    batch = store.sample(40_000, seed=1)
    t = batch["obs"]["t"]
    assert_uniform(t, steps)
    by_shard = {step: 1 / (60, 20, 5)[step // 100] for step in steps}
    assert_frequencies(t[:2000], dict.fromkeys(steps, 1), unlike={"treats the shards alike": by_shard})
    assert len(set(zip(t, batch.ids, strict=True))) == len(set(batch.ids)) == 85
    assert (batch.weights == 1).all() and batch.weights.dtype == np.float32
    assert (batch["next_obs"]["t"] == t + 1).all() and not batch.present["extra"].any()
    assert (batch.lengths["words"] == t // 100 + 1).all() and (batch["words"].sum(1) == 7 * (t // 100 + 1)).all()
    assert t.flags.writeable and t.flags.c_contiguous
    assert (store.sample(40_000, seed=1).ids == batch.ids).all()


def test_windows_are_equally_likely_whatever_their_shard(store):
    fill_unevenly(store)
    starts = [*range(57), 100, 101, 110, 111, 120, 121, 130, 131, 200, 201]
    t = store.sample_sequences(20_000, 4, seed=2)["obs"]["t"]
    by_size = {start: (60 / 57, 20 / 8, 5 / 2)[start // 100] for start in starts}
    assert_frequencies(t[:, 0], dict.fromkeys(starts, 1), unlike={"weighs the shards by their steps": by_size})
    assert (np.diff(t) == 1).all()
    assert store.sample_sequences(50, 6)["obs"]["t"].max() < 60
    padded = store.sample_sequences(500, 6, pad=True, fields="reward")
    assert list(padded) == ["reward"] and ((padded.ids == -1) == ~padded.mask).all() and not padded.mask.all()
    with pytest.raises(replaydb.EmptyError):
        store.sample_sequences(1, 61)


def test_streams_keep_their_order_through_a_small_buffer(store):
    envs, words = np.arange(7) * 10_000, np.zeros((7, 40), np.uint8)
    for t in range(1500):
        now = envs + t
        store.add_batch(obs={"t": now}, next_obs={"t": now + 1}, reward=np.ones(7), done=np.zeros(7, bool), words=words)
    store.extend(episode(0, 3000), stream=9)
    assert (len(store), store.stats()["episodes"]) == (13_500, 8)
    batch = store.sample(300, n_step=3, gamma=0.5, seed=3)
    assert (batch.discount == 0.5 ** (batch["next_obs"]["t"] - batch["obs"]["t"])).all()
    assert np.median(batch.discount) == 0.125


def test_add_copies_and_cuts(store):
    t, words = np.array(0), np.zeros(2, np.uint8)
    for now in range(5):
        t[...] = words[...] = now
        store.add(obs={"t": t}, next_obs={"t": now + 1}, reward=1, done=False, words=words, extra=[now, 0])
        if now == 2:
            store.end_episode()
    batch = store.sample_sequences(20, 3)
    assert (batch["obs"]["t"] == [0, 1, 2]).all() and (batch["words"][..., 0] == [0, 1, 2]).all()
    assert batch.present["extra"].all()


def test_extend_keeps_the_streams_of_a_batch_apart(store, tmp_path):
    with replaydb.open(tmp_path / "old", capacity=100, fields=FIELDS) as old:
        for t in np.arange(4) * 100 + np.arange(6)[:, None]:
            old.add_batch(obs={"t": t}, next_obs={"t": t + 1}, reward=t * 1.0, done=[False] * 4, words=[[7]] * 4)
        store.extend(old[:])
    assert (len(store), store.stats()["episodes"]) == (24, 4)
    assert {*map(tuple, store.sample_sequences(200, 6)["obs"]["t"] - np.arange(6))} == {
        (first,) * 6 for first in (0, 100, 200, 300)
    }


def test_bad_calls_raise_at_once_and_add_nothing(store):
    store.extend(episode(0, 3))
    good = episode(3, 3)
    for error, cause, call in [
        (replaydb.SchemaError, "obs.t", lambda: store.add_batch(good | {"obs": {"t": [1, 2, 0.5]}})),
        (replaydb.SchemaError, "colour", lambda: store.extend(good, colour=[1, 2, 3])),
        (ValueError, "streams", lambda: store.add_batch(good, streams=[0, 1])),
        (ValueError, "stream", lambda: store.add_batch(good, streams=[0, 1, -1])),
        (ValueError, "priority_alpha", lambda: store.extend(good, priority=1)),
        (ValueError, "colour", lambda: store.sample(1, fields="colour")),
        (ValueError, "n must", lambda: store.sample(0)),
        (TypeError, "pad", lambda: store.batches(1, pad=True)),
        (replaydb.NotFoundError, "never", lambda: store.restore("never")),
        (replaydb.TimeoutError, "3 of 4", lambda: store.wait(4, timeout=0.01)),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert len(store) == 3


def test_batches(store):
    with store.batches(500, prefetch=4, fields=["obs"], seed=4) as batches:
        with pytest.raises(replaydb.EmptyError):
            next(batches)
        steps = fill_unevenly(store)
        assert_uniform(np.concatenate([next(batches)["obs"]["t"] for _ in range(60)]), steps)
    with pytest.raises(ValueError, match="closed"):
        next(batches)
    with store.batches(3, length=4) as windows:
        assert next(windows)["reward"].shape == (3, 4)
    assert store.stats()["wait_seconds"] > 0


def test_two_copies_are_two_writers(store):
    copies = ray.get([ray.put(store), ray.put(store)])
    for t in range(4):
        for copy, first in zip(copies, (0, 100), strict=True):
            copy.add(obs={"t": first + t}, next_obs={"t": first + t + 1}, reward=0.0, done=False, words=[])
    copies[0].close()
    del copies, copy  # a handle that is dropped still delivers
    store.wait(8, timeout=30)
    assert set(store.sample_sequences(100, 4)["obs"]["t"][:, 0]) == {0, 100}


def test_checkpoints(store):
    fill_unevenly(store)
    saved = store.checkpoint("phase/1", state=b"model")
    draws = store.sample(20)["reward"]
    store.clear()
    store.extend(episode(300, 2))
    unnamed = [store.checkpoint() for _ in range(3)]
    assert store.checkpoints() == [saved, *unnamed[1:]]
    restored = store.restore("phase/1")
    assert (restored.steps, restored.state, len(store)) == (85, b"model", 85)
    assert (store.sample(20)["reward"] == draws).all()
    store.extend(episode(300, 4))
    assert store.checkpoint("phase/1").steps == 89
    store.drop_checkpoint("phase/1")
    assert store.restore().steps == len(store) == 2


def test_a_task_returns_a_checkpoint(store):
    saved = ray.get(ray.remote(lambda copy: copy.checkpoint("task", state=b"model")).remote(store))
    assert (saved.name, saved.state) == ("task", b"model")
    assert store.checkpoints() == [saved]


def test_a_checkpoint_that_a_shard_lacks_does_not_count(store):
    store.extend(episode(0, 3))
    first = store.checkpoint("last")
    store.extend(episode(3, 3))
    store.flush()
    for index in (0, 1):  # as an interrupted call leaves them
        store._core._shards.one(index, "checkpoint", f"99-{0:016x}:last", None)
    assert store.checkpoints() == [first] and store.restore("last").steps == len(store) == 3
    store.checkpoint("next")
    assert [len(tags) for tags in store._core._shards.all("checkpoints").values()] == [2, 2, 2]


def test_a_name_that_only_some_shards_have_stays_until_it_is_dropped(store):
    fill_unevenly(store)
    store.checkpoint("phase")
    (tag,) = store._core._shards.one(1, "checkpoints")
    store._core._shards.one(1, "drop_checkpoints", [tag])  # as a shard from an older backup lacks it
    store.checkpoint("next")
    assert [len(tags) for tags in store._core._shards.all("checkpoints").values()] == [2, 1, 2]
    with pytest.raises(replaydb.NotFoundError, match=r"only some shards have \['phase'\]"):
        store.restore("phase")
    store.drop_checkpoint("phase")
    assert [len(tags) for tags in store._core._shards.all("checkpoints").values()] == [1, 1, 1]


def test_an_empty_cluster_replaces_a_checkpoint_with_steps_only_when_told(store):
    store.checkpoint("phase")
    store.checkpoint("phase")
    fill_unevenly(store)
    store.checkpoint("phase")
    store.clear()
    with pytest.raises(replaydb.ExistsError, match="'phase' has 85 steps, and the store is empty"):
        store.checkpoint("phase")
    assert store.restore("phase").steps == len(store) == 85
    store.clear()
    store.extend(episode(0, 3))  # Two shards stay empty.
    assert store.checkpoint("phase").steps == 3
    store.clear()
    store.checkpoint("phase", replace=True)
    assert [saved.steps for saved in store.checkpoints()] == [0]


def test_resize(store):
    fill_unevenly(store)
    with pytest.raises(ValueError, match="the 85 steps would fit in 100") as refused:
        store.resize(100)
    needed = int(str(refused.value).split()[-1])
    with pytest.raises(ValueError, match="would be evicted"):
        store.resize(needed - 1)
    store.resize(needed)
    assert len(store) == 85
    store.resize("unlimited")
    store.extend(episode(1000, 20_000), stream=5)
    assert len(store) == 20_085
    store.clear()
    fill_unevenly(store)
    store.resize(30)
    assert len(store) == 25
    store.resize(30_001)


def test_what_the_handle_lacks_is_refused_by_name_and_listed_in_the_manual(store):
    manual = (ROOT / "docs/ray.md").read_text()
    lacking = [name for name in dir(replaydb.Store) if not name.startswith("_") and not hasattr(store, name)]
    assert "view" in lacking
    with pytest.raises(AttributeError, match="a sharded store has no episodes;"):
        store.episodes(where=[("done", "==", True)], match="last")
    for name in lacking:
        assert f"`{name}`" in manual
        with pytest.raises(AttributeError, match=f"a sharded store has no {name};"):
            getattr(store, name)
    with pytest.raises(TypeError, match="by position"):
        store[0]
    for name, option in {
        "last": {"last": 5},
        "replace=False": {"replace": False},
        "resize": {"resize": {"a": (2, 2)}},
    }.items():
        assert f"`{name}`" in manual
        for draw in (store.sample, store.batches):
            with pytest.raises(ValueError, match=f"a sharded store does not draw with {name};"):
                draw(1, **option)
    with pytest.raises(ValueError, match="does not draw with last;"):
        store.sample_sequences(1, 2, last=5)


def test_text_offsets_updates_and_new_fields(cluster):
    frames = scenes(7, 120, 160)  # so that a batch is several pieces of a draw reply
    options = {"shards": 2, "prefer_local": False, "fields": {"goal": replaydb.Field((), "int8", optional=True)}}
    with replaydb.ray.open(f"{DISK}/changes", capacity="unlimited", **options) as store:
        assert store._core._shards.all("capacity") == {0: None, 1: None}
        other = ray.get(ray.put(store))
        for t in range(3):
            steps = {"t": [t, 3 + t], "obs": frames[[t, 3 + t]], "task": ["push", "pousser 🤖"], "done": [False] * 2}
            (store if t else other).add_batch(steps)
            other.flush()
        store.checkpoint("early")
        for n in (4, 40, 40, 400, 400, 1):
            batch = store.sample(n, offsets={"obs": [0, 1]})
            t, last = batch["t"], batch.padded["obs"][:, 1]
            assert (batch["obs"] == frames[np.stack([t, t + ~last], 1)]).all() and (last == (t % 3 != 1)).all()
            assert batch["task"].tolist() == ["push" if step < 3 else "pousser 🤖" for step in t]

        batch = store.sample(200, fields="t")
        ids = batch.ids[np.unique(batch["t"], return_index=True)[1]]
        store.add_field("note", replaydb.Field(dtype=str))
        with pytest.raises(replaydb.SchemaError, match="int8"):
            store.update(ids, goal=[1, 1, 1, 1, 1, 300])
        with pytest.raises(replaydb.SchemaError, match="end flag"):
            store.update(ids, done=True)
        assert other.update(np.c_[ids[[0, 5]], [-1, 10**6]], note=[["a", "x"], ["f", "y"]], obs=frames[6]) == 2
        other.add(t=6, obs=frames[6], task="", done=True, note="new", goal=1, next_goal=2)
        other.close()
        batch = store.sample(300)
        found = {
            *zip(batch["t"].tolist(), batch["note"], batch["goal"].tolist(), batch["next_goal"].tolist(), strict=True)
        }
        assert found == {(0, "a", 0, 0), *((t, "", 0, 0) for t in range(1, 5)), (5, "f", 0, 0), (6, "new", 1, 2)}
        assert (batch["obs"] == frames[np.where(batch["note"] == "", batch["t"], 6)]).all()

        store.restore("early")
        with pytest.raises(replaydb.SchemaError, match=r"no field .note"):
            store.add(t=6, obs=frames[6], task="", done=True, note="gone")
        store._core._shards.one(1, "add_field", "half", replaydb.Field((), "int8"))  # as an interrupted call leaves it
        assert not store.sample(50).present["half"].any() and len(store) == 6


def test_a_new_handle_reads_a_list_by_the_stored_fields(cluster):
    fields = {"tokens": replaydb.Field((None,), "int32")}
    with replaydb.ray.open(f"{DISK}/lists", capacity=100, shards=1, fields=fields) as store:
        store.add(tokens=[np.full(1, 1), np.full(3, 2)])
        with ray.get(ray.put(store)) as other:
            for handle in (other, store):
                handle.add(tokens=[np.full(2, 1), np.full(2, 2)])
        batch = store.sample(100)
        assert len(store) == 3 and (batch["tokens"]["1"][:, :2] == 2).all()
        assert set(batch.lengths["tokens.0"]) == {1, 2}


def test_a_key_with_a_dot_is_named_as_in_fields(cluster):
    fields = {"a\\.b": replaydb.Field((None,), "int32", optional=True)}
    with replaydb.ray.open(f"{DISK}/dots", capacity=100, shards=1, fields=fields) as store:
        store.add({"a.b": [1, 2], "t": 2})
        store.add(t=0)
        store.extend(store.sample(20))
        batch = store.sample(200)
        assert list(batch.lengths) == list(batch.present) == ["a.b"]
        assert (batch.lengths["a.b"] == batch["t"]).all() and (batch.present["a.b"] == (batch["t"] > 0)).all()


def test_shards_of_the_first_release_resume(cluster):
    for node in "ab":
        shutil.copytree(ROOT / "tests/fixtures/ray-0.1.0" / node, cluster.root / node / "released")
    with replaydb.ray.open(f"{DISK}/released", priority_alpha=1, prefer_local=False) as store:
        old = [*range(9), 100, 101, 102]
        assert_frequencies(
            store.sample(5000, seed=0)["t"], {t: 1 + t % 3 for t in old}, unlike={"is uniform": dict.fromkeys(old, 1)}
        )
        t, square = np.array([9, 103, 200]), np.ones((24, 24), np.uint8)
        store.add_batch(t=t, obs=t[:, None, None] * square, next_obs=(t + 1)[:, None, None] * square, extra=t % 100)
        batch = store.sample(500)
        assert set(batch["t"]) == {*old, *t} and batch["t"].dtype == np.int16
        assert (batch["obs"] == batch["t"][:, None, None]).all() and (batch["next_obs"] == batch["obs"] + 1).all()
        assert (batch.present["extra"] == ~np.isin(batch["t"], old[9:])).all() and (
            batch["extra"] == batch.present["extra"] * batch["t"] % 100
        ).all()
        assert (
            sorted(shard["steps"] for shard in store.stats()["shards"]) == [1, 4, 10] and store.stats()["episodes"] == 5
        )
        restored = store.restore("early")
        assert (restored.state, len(store)) == (b"weights", 7)


def test_shards_of_the_second_release_open_whole_and_go_on(cluster):
    fixture = ROOT / "tests/fixtures/ray-0.2.0"
    step = runpy.run_path(fixture / "write.py")["step"]
    for node in "ab":
        shutil.copytree(fixture / node, cluster.root / node / "second")

    def assert_holds(times, updated):
        batch = store.sample(1000, seed=0)
        assert len(store) == len(times) and set(batch["t"]) == set(times)
        wanted = [step(t) | ({"reward": -1} if t == updated else {}) for t in batch["t"]]
        for name in wanted[0]:
            assert (batch[name] == np.array([values[name] for values in wanted], batch[name].dtype)).all(), name
        assert batch["speed"].dtype == np.float32
        assert not updated or (batch["note"] == np.where(batch["t"] == updated, "slipped", "")).all()

    with replaydb.ray.open(f"{DISK}/second", capacity=90, priority_alpha=1, prefer_local=False) as store:
        old = [*range(9), *range(100, 106)]
        assert_holds(old, updated=2)
        assert [shard["total_mass"] for shard in store.stats()["shards"]] == [18, 12, 0]
        new = [first + t for t in range(4) for first in (150, 160, 170)]
        for t in new:
            store.add(step(t), stream=t // 10)
        assert_holds(old + new, updated=2)
        assert [shard["episodes"] for shard in store.stats()["shards"]] == [2, 2, 1]  # `timeouts` ends none
        assert store.restore("early").state == b"weights"
        assert_holds([*range(4), *range(100, 103)], updated=None)


def test_the_manuals_samples(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "init", lambda **_: None)  # this process is connected
    names = {}
    for code in re.findall(r"```py\n(.*?)```", (ROOT / "docs/ray.md").read_text(), re.DOTALL):
        exec(code, names)
    assert names["batch"]["obs"].shape == (256, 4) and names["store"].closed


def test_the_apex_example(cluster):
    command = [sys.executable, ROOT / "examples/apex.py", "--path", f"{DISK}/apex", "--actors", "2", "--updates", "60"]
    found = re.search(r"update 60: ([\d,]+) steps", subprocess.check_output(command, text=True))
    assert int(found[1].replace(",", "")) >= 1000
    for directory in cluster.root.glob("*/apex/shard-?"):
        with replaydb.open(directory, mode="r", priority_alpha=0.6) as shard:
            assert shard.checkpoints()
    assert len(list(cluster.root.glob("*/apex/shard-?"))) == 2
