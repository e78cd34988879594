"""Small file systems that really fill up."""

import errno
import itertools
import os
import subprocess

import numpy as np
import pytest
from crash import effort, steps
from crash.mounts import mount, mount_small_disk

import replaydb


def use_up(folder):
    """Fills the rest of the disk, as another program might."""
    with open(folder / "ballast", "ab", buffering=0) as ballast:
        for size in (2**20, 4096):
            with pytest.raises(OSError) as raised:
                while True:
                    ballast.write(bytes(size))
                    os.fsync(ballast.fileno())
            assert raised.value.errno == errno.ENOSPC


def noise(key):
    return np.random.default_rng(key).integers(0, 2**63, 8192)


def add(store, keys):
    for key in keys:
        store.add(key=key, noise=noise(key))


def add_until_full(store, first=0):
    """Returns the first key that was not flushed, and the first that was not accepted."""
    flushed = accepted = first
    with pytest.raises(replaydb.DiskFullError, match=str(store.path)):
        while accepted < first + 5000:
            add(store, [accepted])
            accepted += 1
            if accepted % 40 == 0:
                store.flush()
                flushed = accepted
    effort.counts["full file systems"] += 1
    return flushed, accepted


def keys_of(store):
    batch = store[:]
    assert all(np.array_equal(values, noise(key)) for key, values in zip(batch["key"], batch["noise"], strict=True))
    return batch["key"].tolist()


KINDS = pytest.mark.parametrize("kind", effort.rounds(["tmpfs", "btrfs"], ["tmpfs", "ext4", "btrfs"]))


@KINDS
def test_writing_resumes_when_there_is_room(path, kind):
    mount_small_disk(path.parent, kind)
    (path.parent / "ballast").write_bytes(bytes(20 * 2**20))
    store = replaydb.open(path, capacity=100_000)
    flushed, accepted = add_until_full(store)
    assert flushed > 0
    with replaydb.open(path, mode="r") as reader:
        assert keys_of(reader) == list(range(len(reader))) and len(reader) >= flushed
    (path.parent / "ballast").unlink()
    add(store, range(accepted, accepted + 10))
    store.close()
    with replaydb.open(path) as store:
        assert keys_of(store) == list(range(accepted + 10))


@KINDS
@pytest.mark.parametrize(
    ("remedy", "reopen"), [*itertools.product(["clear", "drop_checkpoint"], [False, True]), ("resize", True)]
)
def test_a_store_can_free_space_on_a_full_disk(path, kind, remedy, reopen):
    """resize() flushes first, so it needs a handle without buffered steps."""
    mount_small_disk(path.parent, kind)
    store = replaydb.open(path, capacity=100_000, priority_alpha=0.5)
    if remedy == "drop_checkpoint":
        add(store, range(250))
        store.checkpoint("old")
        store.clear()
    flushed, _ = add_until_full(store, first=1000)
    use_up(path.parent)
    if reopen:
        store.close(discard=True)
        use_up(path.parent)
        store = replaydb.open(path, priority_alpha=0.5)
    getattr(store, remedy)(*{"clear": (), "drop_checkpoint": ("old",), "resize": (50,)}[remedy])
    kept = keys_of(store) if len(store) else []
    assert kept == [] if remedy == "clear" else kept[-1] >= flushed - 1
    add(store, range(9000, 9040))
    store.close()
    with replaydb.open(path) as store:
        assert keys_of(store) == [*kept, *range(9000, 9040)][-store.capacity :]
        assert store.checkpoints() == []


def test_freed_space_serves_more_than_the_next_commit_on_a_copy_on_write_disk(path):
    """The first commits fit into the room that the reserve has left, and later ones need the freed pages."""
    mount_small_disk(path.parent, "btrfs")
    store = replaydb.open(path, capacity=100_000)
    add(store, range(250))
    store.checkpoint("old")
    store.clear()
    use_up(path.parent)
    store.drop_checkpoint("old")
    for key in range(120):
        add(store, [key])
        store.flush()
    assert keys_of(store) == list(range(120))


@KINDS
def test_prune_works_and_compact_loses_nothing_on_a_full_disk(path, kind):
    mount_small_disk(path.parent, kind)
    store = replaydb.open(path, capacity=100_000)
    flushed, _ = add_until_full(store)
    store.close(discard=True)
    use_up(path.parent)
    with pytest.raises(replaydb.DiskFullError):
        replaydb.compact(path)
    assert replaydb.prune(path, keep_last=5)["steps_kept"] == 5
    with replaydb.open(path, mode="r") as store:
        assert keys_of(store)[-1] >= flushed - 1


@KINDS
def test_creating_on_a_full_disk_can_be_repeated(path, kind):
    mount_small_disk(path.parent, kind)
    use_up(path.parent)
    with pytest.raises(replaydb.DiskFullError, match=str(path)):
        replaydb.open(path, capacity=100, mode="x")
    (path.parent / "ballast").unlink()
    with replaydb.open(path, capacity=100, mode="x") as store:
        store.add(steps.one(0))
        assert steps.keys_of(store) == [0]


@pytest.mark.parametrize("index", ["kept", "lost"])
@pytest.mark.parametrize("disk", ["full", "read-only"])
def test_reading_needs_no_room_and_no_right_to_write(path, disk, index):
    mount_small_disk(path.parent, "tmpfs")
    with replaydb.open(path, capacity=100, priority_alpha=0.5) as store:
        store.extend(steps.make(range(30)))
    if index == "lost":
        (path / "replaydb.index").unlink()
    if disk == "full":
        use_up(path.parent)
    else:
        mount("-o", "remount,ro", path.parent)
        with pytest.raises(replaydb.ReadOnlyError, match=str(path)), replaydb.open(path) as store:
            store.add(steps.one(30))
    with replaydb.open(path, mode="r", priority_alpha=0.5) as store:
        assert steps.keys_of(store) == list(range(30))
        steps.check(store.sample(8))


@pytest.mark.parametrize("limiter", [None, replaydb.Limiter(1, tolerance=1e9)], ids=["plain", "limiter"])
def test_a_full_copy_on_write_disk_refuses_only_writes(path, limiter):
    """On such a disk, even overwriting a file's old bytes needs room."""
    mount_small_disk(path.parent, "btrfs")
    store = replaydb.open(path, capacity=1_000_000, priority_alpha=0.5, memory="1MiB", limiter=limiter)
    store.extend(key=np.arange(300_000))  # their priorities need a scratch file
    store.flush()
    reader = replaydb.open(path, mode="r", priority_alpha=0.5, memory="1MiB", limiter=limiter)
    for handle in (store, reader, replaydb.open(path, mode="r")):
        for _ in range(3):
            subprocess.run(["sync", "-f", path], check=True)  # a sync frees room that was only reserved
            use_up(path.parent)
            batch = handle.sample(100)
            assert np.array_equal(batch["key"], batch.ids)
    with pytest.raises(replaydb.DiskFullError, match=str(path)):
        store.extend(key=np.arange(300_000, 400_000))
        store.flush()
    (path.parent / "ballast").unlink()
    subprocess.run(["sync", "-f", path], check=True)
    store.close()
    assert reader[:]["key"].tolist() == list(range(len(reader))) and len(reader) >= 300_000
