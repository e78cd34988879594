"""The replay for DreamerV3, without Dreamer itself. tests/trainers compares it with Dreamer's own."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import replaydb
from replaydb.dreamer import Replay
from support.batches import assert_identical
from support.dreamer import feed, starts, step
from support.frequencies import assert_uniform
from support.paths import FIXTURES


@pytest.mark.parametrize(
    ("length", "workers", "capacity"), [(1, 1, 1), (1, 2, 3), (5, 1, 10), (5, 3, 16), (4, 2, None)]
)
def test_length_and_capacity_count_windows(tmp_path, length, workers, capacity):
    replay = Replay(length, capacity, tmp_path)
    for t in range(30):
        feed(replay, [t], workers)
        assert len(replay) == min(workers * max(t + 2 - length, 0), capacity or 1000)
    assert len(set(starts(replay))) == len(replay)


def test_windows_are_uniform_and_cross_episodes(tmp_path):
    replay = feed(Replay(5, 40, tmp_path), range(50), workers=2)
    batch = replay.sample(20_000)
    assert_uniform(batch["key"][:, 0], [1000 * worker + t for worker in (0, 1) for t in range(26, 46)])
    assert (np.diff(batch["key"]) == 1).all() and "log/score" not in batch
    times = batch["key"] % 1000
    assert_identical(batch["is_first"], (times % 7 == 0) | (np.arange(5) == 0))
    assert_identical(batch["is_last"], (times % 7 == 6) & ((times % 21 != 20) | (np.arange(5) < 4)))
    assert batch["stepid"].shape == (20_000, 5, 20) and batch["stepid"].dtype == np.uint8
    assert_identical(batch["dyn/deter"][..., 0], times.astype(np.float32))


def test_fresh_windows_are_served_once_and_only_to_training(tmp_path):
    replay = feed(Replay(4, 100, tmp_path, online=True), range(13), workers=2)
    starts(replay, 10, "report")
    assert starts(replay, 4, "train") == [1, 1001, 5, 1005]
    mixed = starts(replay, 400, "train")
    assert mixed[:2] == [9, 1009] and len(set(mixed)) == 20
    feed(replay, range(13, 200), workers=2)
    assert starts(replay, 2, "train") == [149, 1149]  # the earlier ones were evicted


def test_latents_are_written_back_and_replace_the_old_ones_on_disk(tmp_path):
    replay, random = Replay(8, 400, tmp_path), np.random.default_rng(0)
    for t in range(400):
        replay.add({"key": t, "dyn/deter": random.random(4096, np.float32)})
    replay.store.flush()
    before = replay.store.stats()["live_bytes"]
    batch = replay.sample(400)
    latents = random.random((400, 4096), np.float32)
    replay.update({"stepid": batch["stepid"][:, 1:], "dyn/deter": latents[batch["key"][:, 1:]], "priority": 1})
    replay.store.flush()
    assert replay.store.stats()["live_bytes"] < 1.1 * before
    written = np.unique(batch["key"][:, 1:])
    assert_identical(replay.store[written]["dyn/deter"], latents[written])
    assert (replay.store[0]["dyn/deter"] != latents[0]).any()


def test_updates_of_steps_that_are_gone_are_skipped(tmp_path):
    replay = feed(Replay(3, 5, tmp_path), range(7))
    batch = replay.sample(4)
    feed(replay, range(7, 20))
    replay.update({"stepid": batch["stepid"], "dyn/deter": -np.ones_like(batch["dyn/deter"])})
    assert replay.store[:]["dyn/deter"].min() == 13


def test_load_goes_back_to_the_save_and_new_steps_begin_an_episode(tmp_path):
    replay = feed(Replay(4, 1000, tmp_path, online=True), range(10), workers=3)
    saved = replay.save()
    batch = feed(replay, range(10, 20), workers=3).sample(50)
    replay.update({"stepid": batch["stepid"], "dyn/deter": -np.ones_like(batch["dyn/deter"])})
    replay.store.close()

    replay = Replay(4, 1000, tmp_path, online=True)
    assert len(replay) == 3 * 17
    replay.load(saved)
    assert len(replay) == 3 * 7 == len(set(starts(replay)))
    assert replay.store[:]["dyn/deter"].min() == 0
    feed(replay, range(101, 106), workers=2)
    assert starts(replay, 2, "train") == [102, 1102]
    assert len(replay) == 3 * 7 + 2 * 5 == len(set(starts(replay)))
    batch = replay.sample(500)
    assert batch["is_first"][batch["key"] == 101].all()
    assert batch["is_last"][:, :-1][batch["key"][:, 1:] == 101].all()


def test_a_run_goes_on_from_a_save_that_was_made_before_its_first_step(tmp_path):
    saved = (replay := Replay(2, 100, tmp_path)).save()
    feed(replay, range(5)).load(saved)
    assert len(feed(replay, range(10, 12))) == 1
    assert replay.sample(1)["dyn/deter"][0, :, 0].tolist() == [10, 11]


def test_the_count_is_exact_once_a_worker_of_an_earlier_run_is_evicted(tmp_path):
    feed(Replay(4, 20, tmp_path), range(30), workers=3).store.close()
    (replay := Replay(4, 20, tmp_path)).load()
    for t in range(100, 140):
        assert len(feed(replay, [t])) == len(set(starts(replay, 600)))
    replay.store.close()
    assert len(feed(Replay(4, 20, tmp_path, resume=True), range(200, 205))) == 20


def test_a_new_run_refuses_an_earlier_runs_steps(tmp_path):
    feed(Replay(4, 100, tmp_path), range(9)).store.close()
    replay = Replay(4, 100, tmp_path)
    for use in (starts, Replay.save, lambda replay: feed(replay, [0])):
        with pytest.raises(replaydb.ExistsError, match="has 9 steps"):
            use(replay)
    assert set(starts(feed(Replay(4, 100, tmp_path, resume=False), range(50, 54)))) == {50}
    assert (len(replay.store), replay.store.checkpoints()) == (9, [])


class Prefetch:
    """Has the names of Dreamer's class, whose threads begin to draw before the load."""

    def _worker(self, replay):
        return starts(replay)


def test_a_thread_that_draws_before_the_load_gets_only_the_saves_steps(tmp_path):
    saved = (replay := feed(Replay(4, 100, tmp_path), range(6))).save()
    feed(replay, range(6, 30)).store.close()
    replay = Replay(4, 100, tmp_path)
    with ThreadPoolExecutor(1) as pool:
        wait([drawn := pool.submit(Prefetch()._worker, replay)], timeout=0.1)
        replay.load(saved)
    assert set(drawn.result()) == {0, 1, 2}


@pytest.mark.parametrize("prefetches", [False, True])
def test_a_thread_that_only_draws_another_runs_steps_raises(tmp_path, monkeypatch, prefetches):
    feed(Replay(4, 100, tmp_path), range(6)).store.close()
    replay = Replay(4, 100, tmp_path)
    if prefetches:
        monkeypatch.setattr(replaydb.dreamer, "_LOAD_SECONDS", 0.05)
    with ThreadPoolExecutor(1) as pool:
        wait([drawn := pool.submit(Prefetch()._worker if prefetches else starts, replay)], timeout=30)
        replay.load()  # ends a thread that still waits
    assert isinstance(drawn.exception(), replaydb.ExistsError)


def test_every_save_loads_and_a_load_alone_changes_nothing(tmp_path):
    replay = Replay(2, 100, tmp_path)
    saves = [feed(replay, range(t, t + 5)).save() for t in (0, 5, 10)]
    feed(replay, [15])
    for steps, saved in zip((5, 10, 15), saves, strict=True):
        replay.load(saved)
        assert set(starts(replay)) == set(range(steps - 1))
    replay.store.close()
    assert len(Replay(2, 100, tmp_path).store) == 16


def test_a_save_that_is_gone_raises_and_the_steps_stay(tmp_path):
    replay = feed(Replay(2, 100, tmp_path, keep_saves=2), range(5))
    old, *_ = (feed(replay, [t]).save() for t in range(5, 8))
    with pytest.raises(replaydb.NotFoundError, match="keep_saves"):
        replay.load(old)
    assert len(replay) == 7


def test_a_save_of_another_run_is_copied_in(tmp_path):
    saved = feed(Replay(3, 100, tmp_path / "a"), range(6)).save()
    replay = feed(Replay(3, 100, tmp_path / "b"), range(50, 55))
    replay.load(saved)
    assert len(feed(replay, [6])) == 5 and set(starts(replay)) == set(range(5))


def test_the_saves_of_a_release_load(tmp_path):
    shutil.copytree(FIXTURES / "dreamer-0.2.0", tmp_path, dirs_exist_ok=True)
    replay = Replay(3, 100, tmp_path / "replay")
    for steps, saved in zip((5, 10), json.loads((tmp_path / "saves.json").read_text()), strict=True):
        replay.load(saved)
        step = {"key": np.int32(99), "is_first": True, "is_last": False, "is_terminal": False}
        replay.add({**step, "dyn/deter": np.full(4, -99, np.float32)})
        stored = replay.store[:]
        assert stored["key"].tolist() == [key for t in range(steps) for key in (t, 1000 + t)] + [99]
        assert_identical(stored["dyn/deter"][:, 0], -stored["key"].astype(np.float32))
        assert_identical(stored["is_terminal"], stored["key"] % 1000 == 6)
        assert len(replay) == 2 * (steps - 2) + 1 == len(set(starts(replay)))


def test_stats_count_since_the_last_call(tmp_path):
    replay = feed(Replay(4, 100, tmp_path), range(13), workers=2)
    replay.update({"stepid": replay.sample(5)["stepid"]})
    replay.sample(3, "report")
    wanted = {"items": 20, "streams": 2, "inserts": 20, "samples": 5, "updates": 20, "replay_ratio": 1}
    assert wanted.items() <= replay.stats().items()
    assert np.isnan(replay.stats()["replay_ratio"])


def test_sampling_waits_for_a_window_beside_adds_updates_and_loads(tmp_path):
    replay, done = Replay(5, 30, tmp_path, online=True), threading.Event()

    def train():
        batches = 0
        while not done.is_set() or not batches:
            batch, batches = replay.sample(4), batches + 1
            assert ((np.diff(batch["key"]) == 1) | batch["is_first"][:, 1:]).all()
            replay.update({"stepid": batch["stepid"], "dyn/deter": batch["dyn/deter"]})

    def act(worker):
        for t in range(300):
            replay.add(step(t, worker), threading.get_ident())

    with ThreadPoolExecutor(5) as pool:
        trainers = [pool.submit(train) for _ in range(2)]
        actors = [pool.submit(act, worker) for worker in range(3)]
        try:
            while not all(actor.done() for actor in actors):
                replay.load(replay.save())
        finally:
            done.set()
            feed(replay, range(5))
        [job.result() for job in actors + trainers]


def test_a_batch_from_before_a_load_of_no_steps_is_not_written_back(tmp_path):
    replay = Replay(4, 100, tmp_path)
    empty = replay.save()
    batch = feed(replay, range(13)).sample(5)
    replay.load(empty)
    for times in ([], range(20, 24)):
        feed(replay, times).update({"stepid": batch["stepid"], "dyn/deter": batch["dyn/deter"]})
    assert replay.sample(1)["dyn/deter"][0, :, 0].tolist() == [20, 21, 22, 23]


def test_a_save_never_has_a_first_step_without_its_latents(tmp_path, monkeypatch):
    replay, saves = Replay(1, 100, tmp_path), []
    with ThreadPoolExecutor(1) as pool:

        def add_field_beside_a_save(*arguments, add_field=replaydb.Store.add_field):
            saves.append(pool.submit(replay.save))
            wait(saves, timeout=0.2)
            add_field(*arguments)

        monkeypatch.setattr(replaydb.Store, "add_field", add_field_beside_a_save)
        feed(replay, [5])
    replay.load(saves[0].result())
    assert replay.sample(1)["dyn/deter"][0, 0, 0] == 5


def test_what_it_cannot_do_is_refused_by_name(tmp_path):
    uniform, recency = (type(name, (), {})() for name in ("Uniform", "Recency"))
    mixture = type("Mixture", (), {"selectors": [uniform, recency]})()
    for selector in (recency, mixture):
        with pytest.raises(NotImplementedError, match="selector Recency"):
            Replay(4, 10, tmp_path, selector=selector)
    with pytest.raises(TypeError, match="length must be a whole number"):
        Replay("1k", "1M", tmp_path)
    with pytest.raises(TypeError, match="priority_alpha"):
        Replay(4, 10, tmp_path, priority_alpha=1)
    with pytest.raises(ValueError, match="local disk, got gs://"):
        Replay(4, 10, "gs://bucket/replay")
    assert not list(tmp_path.iterdir())
    replay = feed(Replay(4, 10, tmp_path, selector=uniform, chunksize=1024), range(4))
    with pytest.raises(replaydb.SchemaError, match="image"):
        replay.add({**step(4), "image": np.zeros(3)})
    with pytest.raises(ValueError, match="stepid"):
        replay.update({"stepid": np.ones((1, 4, 20), np.uint8), "reward": 0})
    with pytest.raises(ValueError, match="mode"):
        replay.sample(1, "test")
    assert len(replay) == 1
