"""Small file systems that really fill up. They are mounted where only the test's process sees them."""

import contextlib
import ctypes
import errno
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from crash import effort, steps

import replaydb

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MEGABYTES = 48


def mount(*arguments):
    done = subprocess.run(["mount", *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        pytest.skip(f"cannot mount here: {done.stderr.strip()}")


def mount_small_disk(folder, kind):
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None).unshare(CLONE_NEWNS | (CLONE_NEWUSER if user else 0)) != 0:
        pytest.skip("mount namespaces are not allowed here")
    if user:
        try:
            for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
                Path("/proc/self", name).write_text(text)
        except PermissionError:
            pytest.skip("user namespaces are not allowed here")
    mount("--make-rprivate", "/")
    if kind == "tmpfs":
        mount("-t", "tmpfs", "-o", f"size={MEGABYTES}m", "tmpfs", folder)
    elif shutil.which("mkfs.ext4"):
        image = folder.with_name("image")
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, f"{MEGABYTES}m"], check=True, capture_output=True)
        mount("-o", "loop", image, folder)
    else:
        pytest.skip("mkfs.ext4 is not installed")


def use_up(folder):
    """Another program takes all that is left."""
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


KINDS = pytest.mark.parametrize("kind", effort.rounds(["tmpfs"], ["tmpfs", "ext4"]))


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
        with contextlib.suppress(replaydb.DiskFullError):
            store.close()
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


@KINDS
def test_prune_works_and_compact_loses_nothing_on_a_full_disk(path, kind):
    mount_small_disk(path.parent, kind)
    with contextlib.suppress(replaydb.DiskFullError), replaydb.open(path, capacity=100_000) as store:
        flushed, _ = add_until_full(store)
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
