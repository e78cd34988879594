"""Reading a store that exceeds the memory budget: through io_uring, or with pread where that is refused."""

import errno
import itertools
import os
import resource
import subprocess
import threading
from pathlib import Path
from time import sleep

import numpy as np
import pytest
from crash import effort, mounts, shim, steps
from crash.processes import Child, until
from crash.shim import Action, Call

import replaydb
from support import containers
from support.batches import assert_same_batch

WAYS = ["ring", "pread"]
DRAWS = {
    "steps": lambda store: store.sample(300, seed=1),
    "n_step": lambda store: store.sample(300, n_step=4, seed=2),
    "windows": lambda store: store.sample_sequences(20, 9, seed=3),
    "padded": lambda store: store.sample_sequences(20, 30, pad=True, seed=4),
    "across": lambda store: store.sample_sequences(5, 60, across_episodes=True, seed=5),
    "slice": lambda store: store[5::7],
}


def require_disk(path):
    if subprocess.check_output(["stat", "-f", "-c", "%T", path.parent], text=True).strip() in ("tmpfs", "overlayfs"):
        pytest.skip("this file system is never cold, or is not read through io_uring")


def choose(way, path):
    if way == "pread":
        return containers.refuse_io_uring()
    require_disk(path)
    if not containers.has_io_uring():
        pytest.skip("this kernel refuses io_uring")


def fill(path, lanes=3, count=6000):
    with replaydb.open(path, capacity=count, memory="1MiB") as store:
        for time in range(count // lanes):
            store.add_batch(steps.make(np.arange(lanes) * steps.LANE + time))


def fill_with_states(path, lanes, count=200_000):
    """Writes a store whose rows alone are many times a small memory budget."""
    with replaydb.open(path, capacity=count) as store:
        for time in range(0, count // lanes, rounds := 1 if lanes > 1 else 1000):
            key = (np.arange(lanes) * steps.LANE + time + np.arange(rounds)[:, None]).ravel()
            add = store.add_batch if lanes > 1 else store.extend
            obs = key[:, None] + np.arange(12)
            add(obs=obs, next_obs=obs + 1, reward=key % 7 / 4, done=key % 500 == 499)


def drop_page_cache(path):
    with open(path / "data.mdb", "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def reads_of(path, call):
    """How many byte ranges `call` reads, by pread or through io_uring."""
    shim.watch(path.parent)
    shim.arm(Action.DELAY, Call.READ, lasting=True, file="data.mdb")
    call()
    shim.disarm()
    return shim.fired()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ["frames", "one stream", "many streams"])
def test_each_draw_is_the_same_past_the_budget_warm_or_cold_and_after_a_fork(path, way, kind):
    choose(way, path)
    fill(path) if kind == "frames" else fill_with_states(path, 1 if kind == "one stream" else 500)
    with replaydb.open(path, mode="r", threads=1) as roomy:
        expected = {name: draw(roomy) for name, draw in DRAWS.items()}
    if kind == "frames":
        steps.check(expected["steps"])
        steps.check_windows(expected["windows"])

    def compare():
        rings = containers.open_rings()
        for cold, (name, draw) in itertools.product([False, True], DRAWS.items()):
            if cold:
                drop_page_cache(path)
            assert_same_batch(draw(store), expected[name])
        assert store.stats()["cache_hit_rate"] < 0.5
        return containers.open_rings() > rings

    with replaydb.open(path, mode="r", memory="1MiB", threads=3) as store:
        assert compare() == (way == "ring")
        child = Child(compare)
        compare()
        assert child.result() == (way == "ring")
    assert containers.open_rings() == 0


@pytest.mark.parametrize("way", WAYS)
def test_a_failed_read_gives_an_error_or_the_right_batch(path, way):
    choose(way, path)
    fill(path)
    shim.watch(path.parent)
    outcomes = set()
    for lasting, nth in itertools.product([False, True], range(1, 120, effort.rounds(7, 1))):
        with replaydb.open(path, mode="r", memory="1MiB", threads=2) as store:
            shim.arm(Action.FAIL, Call.READ, nth=nth, value=errno.EIO, lasting=lasting)
            try:
                steps.check(store.sample(200))
                outcomes.add((lasting, "right"))
            except replaydb.IoError as error:
                assert str(path) in str(error) and os.strerror(errno.EIO) in str(error)
                outcomes.add((lasting, "error"))
            shim.disarm()
            assert shim.fired()
            steps.check(store.sample(200))
            effort.counts[f"injected errors: EIO in a draw, by {way}"] += 1
    assert {(False, "right"), (True, "error")} <= outcomes and (True, "right") not in outcomes


@pytest.mark.parametrize(
    ("action", "call"),
    [(Action.FAIL, Call.RING_READ), (Action.SHORTEN, Call.RING_READ), (Action.FAIL, Call.RING_SUBMIT)],
)
def test_pread_finishes_what_a_ring_does_not(path, action, call):
    choose("ring", path)
    fill(path)
    shim.watch(path.parent)
    with replaydb.open(path, mode="r", memory="1MiB", threads=1) as store:
        shim.arm(action, call, nth=2, value=errno.EAGAIN, lasting=True)
        for _ in range(3):
            steps.check(store.sample(200))
        assert shim.fired()
        assert containers.open_rings() == (call == Call.RING_READ)


def test_an_idle_ring_keeps_no_file_on_the_disk(path):
    choose("ring", path)
    fill(path)
    with replaydb.open(path, mode="r", memory="1MiB", threads=1) as store:
        store.sample(200)
        (ring,) = (link for link in Path("/proc/self/fd").iterdir() if "io_uring" in os.path.realpath(link))
        description = Path("/proc/self/fdinfo", ring.name).read_text()
        assert "UserFiles:\t1" in description and "data.mdb" not in description


def test_opening_a_store_counts_as_an_access_to_its_data(path):
    fill(path, count=30)
    (plain := path.parent / "plain").write_text("read as any program would")
    for file in (plain, path / "data.mdb"):
        os.utime(file, (0, 1))
    plain.read_text()
    replaydb.open(path, mode="r").close()
    assert (path / "data.mdb").stat().st_atime >= plain.stat().st_atime


@pytest.mark.parametrize("way", WAYS)
def test_a_truncated_file_is_damage(path, way):
    choose(way, path)
    fill(path)
    with replaydb.open(path, mode="r", memory="1MiB") as store:
        os.truncate(path / "data.mdb", (path / "data.mdb").stat().st_size // 2)
        with pytest.raises(replaydb.CorruptError):
            store.sample(200)


@pytest.mark.parametrize("lanes", [1, 64])
def test_a_row_is_read_once(path, lanes):
    fill_with_states(path, lanes)
    with replaydb.open(path, mode="r", memory="1MiB", threads=1) as store:
        store.sample(256, n_step=3)
        assert 200 < reads_of(path, lambda: store.sample(256)) < 270
        assert reads_of(path, lambda: store.sample(256, n_step=3)) < (270 if lanes == 1 else 3 * 270)
        # Seeded, since each start that a draw rejects costs reads too.
        assert reads_of(path, lambda: store.sample_sequences(4, 64, seed=0)) < (30 if lanes == 1 else 2 * 256)


@pytest.mark.parametrize("way", WAYS)
def test_a_cold_draw_waits_for_each_level_and_not_for_each_row(path, way):
    choose(way, path)
    require_disk(path)
    fill_with_states(path, 64, 1_000_000)
    with replaydb.open(path, mode="r", memory="1MiB", threads=1) as store:
        for _ in range(2):
            drop_page_cache(path)
            before = resource.getrusage(resource.RUSAGE_THREAD)
            store.sample(512, n_step=3)
            after = resource.getrusage(resource.RUSAGE_THREAD)
    assert after.ru_inblock - before.ru_inblock > 1000 * 8, "the draw was not cold"
    assert after.ru_nvcsw - before.ru_nvcsw < 400


@pytest.mark.parametrize("kind", ["tmpfs", "overlay"])
def test_a_warm_store_is_not_taken_for_cold_where_the_page_cache_cannot_be_probed(path, kind):
    if kind == "tmpfs":
        mounts.mount_small_disk(path.parent, kind)
    else:
        require_disk(path)
        mounts.mount_overlay(path.parent)
    fill_with_states(path, 1, 100_000)
    shim.watch(path.parent)
    with replaydb.open(path, mode="r", memory="1MiB", threads=1) as store:
        for _ in range(10):
            store.sample(256)
        shim.arm(Action.DELAY, Call.ANNOUNCE, lasting=True)
        for _ in range(100):
            store.sample(256)
        assert shim.fired() < 2560  # of 25,600 reads; a stray sleep makes a few draws announce their reads
        assert not any("iou-wrk" in (task / "comm").read_text() for task in Path("/proc/self/task").iterdir())
        if kind == "overlay":
            drop_page_cache(path)
            shim.arm(Action.DELAY, Call.ANNOUNCE, lasting=True)
            store.sample(256)
            assert shim.fired() > 150


def draw_beside(path, draw, change):
    """`change` runs while `draw` hangs in one of its first reads."""
    drawn = []
    shim.watch(path.parent)
    shim.arm(Action.HANG, Call.READ, nth=30, file="data.mdb")
    drawing = threading.Thread(target=lambda: drawn.append(draw()))
    drawing.start()
    until(shim.fired)
    change()
    shim.disarm()
    drawing.join()
    return drawn[0]


@pytest.mark.parametrize("draw", ["steps", "n_step", "padded", "windows"])
def test_a_draw_whose_segments_are_merged_gives_its_seeds_batch(path, draw):
    """Leaving out the rows that failed would bias a draw against the newest steps, whose segments are merged."""

    def add(first, stop):
        for key in range(first, stop, 2):
            writer.extend(steps.make([key, key + 1]))
            writer.flush()

    def sample(reader):
        if draw in ("padded", "windows"):
            return reader.sample_sequences(3000, 5, pad=draw == "padded", seed=1)
        return reader.sample(3000, n_step=3 if draw == "n_step" else 1, seed=1)

    writer = replaydb.open(path, capacity=10**6, memory="1MiB")  # The readers share its budget.
    writer.extend(steps.make(range(4000)))
    writer.flush()
    add(4000, 4140)  # an episode ends there
    first, second = (replaydb.open(path, mode="r", memory="1MiB", threads=1) for _ in range(2))
    undisturbed = sample(first)
    assert (undisturbed["key"] > 4100).any()
    batch = draw_beside(path, lambda: sample(second), lambda: add(4140, 4540))
    assert_same_batch(batch, sample(first))
    assert (batch["key"] > 4140).any()
    if draw == "windows":
        steps.check_windows(batch)
        assert batch.mask.all()


@pytest.mark.parametrize("draw", ["steps", "n_step", "windows"])
@pytest.mark.parametrize("alpha", [None, 0.5])
def test_a_draw_whose_steps_are_evicted_gives_its_seeds_batch(path, draw, alpha):
    """The writer replaces a third of the ring while the draw hangs in its first read."""

    def add(first, count):
        keys = np.arange(first, first + count)
        for key in keys:
            writer.add(steps.one(key), tags=np.full(1 + key // 3000 * 5 + key % 3, key))
        writer.flush()

    def sample():
        if draw == "windows":
            return reader.sample_sequences(400, 3, seed=1)
        return reader.sample(1000, n_step=3 if draw == "n_step" else 1, seed=1)

    fields = {"tags": replaydb.Field((None,), "int64")}
    writer = replaydb.open(path, capacity=3000, memory="1MiB", fields=fields, priority_alpha=alpha)
    add(0, 3000)
    reader = replaydb.open(path, mode="r", memory="1MiB", threads=1, priority_alpha=alpha)
    batch = draw_beside(path, sample, lambda: add(3000, 1000))
    assert_same_batch(batch, sample())
    assert batch["key"].min() >= 1000 and batch["key"].max() >= 3000
    keys, lengths = batch["key"], batch.lengths["tags"]
    assert (lengths == 1 + keys // 3000 * 5 + keys % 3).all()
    assert (batch.pop("tags") == keys[..., None] * (np.arange(8) < lengths[..., None])).all()
    if draw == "n_step":
        assert np.array_equal(batch["obs"], steps.make(keys)["obs"])
        last = np.minimum(np.minimum(keys + 2, keys - keys % steps.EPISODE + steps.EPISODE - 1), 3999)
        assert np.array_equal(batch["next_obs"], steps.make(last)["next_obs"])
    else:
        steps.check_windows(batch) if draw == "windows" else steps.check(batch)


def test_a_slow_draw_in_pieces_has_distinct_steps(path):
    ring = 4000

    def write():
        with replaydb.open(path, commit_interval=3600) as store:
            for first in itertools.count(ring, 100):
                store.extend(steps.make(range(first, first + 100)))
                store.flush()
                sleep(0.02)

    def read():
        with replaydb.open(path, mode="r", memory="1MiB", threads=1) as reader:
            shim.watch(path.parent)
            shim.arm(Action.DELAY, Call.READ, value=200, lasting=True, file="data.mdb")
            keys = reader.sample(3000, replace=False)["key"]
        assert np.ptp(keys) >= ring  # No one snapshot has them all.
        assert len(np.unique(keys)) == 3000

    with replaydb.open(path, capacity=ring) as store:
        store.extend(steps.make(range(ring)))
    writer = Child(write)
    try:
        Child(read).result()
    finally:
        writer.kill()


@pytest.mark.parametrize("options", [{}, {"n_step": 3}, {"offsets": {"action": [-1, 1]}}, {"length": 2}])
@pytest.mark.parametrize("alpha", [None, 0.5])
def test_a_slow_draw_ends_beside_a_writer_that_replaces_the_ring_during_every_attempt(path, options, alpha):
    ring = 100 * steps.EPISODE

    def tags_of(key):  # Later rings have more, so later pieces widen the batch.
        return 1 + np.minimum(key // ring // 4, 20) + key % 2

    def add_ring(store, first):
        keys = range(first, first + ring)
        tags = [np.full(tags_of(key), key) for key in keys]
        store.extend(steps.make(keys), label=[f"step {key}" * (key % 3) for key in keys], tags=tags)
        store.flush()

    def write():
        with replaydb.open(path, commit_interval=3600) as store:
            for first in itertools.count(ring, ring):
                add_ring(store, first)
                sleep(0.02)  # A reader must be able to load a commit before two more have landed.

    def sample(store):
        if "length" in options:
            return store.sample_sequences(3000, options["length"], seed=1)
        return store.sample(6000, seed=1, **options)

    def read():
        with replaydb.open(path, mode="r", memory="1MiB", threads=1, priority_alpha=alpha) as reader:
            shim.watch(path.parent)
            shim.arm(Action.DELAY, Call.READ, value=200, lasting=True, file="data.mdb")
            batch = sample(reader)
        keys = batch["key"]
        assert len(np.unique(keys // ring)) > 1
        assert batch["label"].ravel().tolist() == [f"step {key}" * (key % 3) for key in keys.ravel()]
        assert np.array_equal(batch["obs"], steps.make(keys.ravel())["obs"].reshape(batch["obs"].shape))
        lengths, tags = batch.lengths["tags"], batch["tags"]
        assert np.array_equal(lengths, tags_of(keys)) and tags.shape[-1] == lengths.max()
        assert np.array_equal(tags, keys[..., None] * (np.arange(lengths.max()) < lengths[..., None]))
        assert (batch.weights == 1).all()
        if "length" in options:
            assert (keys[:, 1] == keys[:, 0] + 1).all() and batch.mask.all()
            assert len(np.unique(keys[:, 0] % ring)) > 1500  # 1,637 are expected, unless the pieces repeat.
        else:
            assert np.array_equal(keys % ring, undisturbed["key"])
            assert np.array_equal(batch.discount, undisturbed.discount)

    fields = {"tags": replaydb.Field((None,), "int64")}
    with replaydb.open(path, capacity=ring, priority_alpha=alpha, fields=fields) as store:
        add_ring(store, 0)
        undisturbed = sample(store)
    writer = Child(write)
    try:
        Child(read).result()
    finally:
        writer.kill()
    assert (path / "data.mdb").stat().st_size < 6 * ring * 1500  # A step takes under 1,500 bytes.
