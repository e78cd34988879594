"""The power-loss tests are only as good as disk.py, so it is checked on plain files."""

import os

from crash import effort, shim
from crash.disk import SECTOR, Disk


def files_after(disk, folder, survival, rng=None):
    disk.lose_power(folder, disk.position(), rng or effort.seeded("disk"), survival)
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_only_synced_bytes_and_names_are_sure(path, scratch):
    root = path.parent
    (root / "old").write_bytes(b"old bytes")
    disk = Disk(root, scratch / "log")
    shim.watch(root, scratch / "log")
    new = os.open(root / "new", os.O_WRONLY | os.O_CREAT)
    os.write(new, b"first")
    os.fsync(new)
    assert files_after(disk, scratch / "1", 0) == {"old": b"old bytes"}
    os.fsync(os.open(root, os.O_RDONLY))
    os.write(new, b" second")
    os.pwrite(os.open(root / "new", os.O_WRONLY | os.O_DSYNC), b"F", 0)
    os.ftruncate(os.open(root / "old", os.O_WRONLY), 3)
    os.rename(root / "old", root / "moved")
    assert files_after(disk, scratch / "2", 0) == {"old": b"old bytes", "new": b"First"}
    assert files_after(disk, scratch / "3", 1) == {"moved": b"old", "new": b"First second"}


def test_unsynced_writes_tear_at_sectors(path, scratch):
    file, rng = path.parent / "file", effort.seeded("tears")
    file.write_bytes(b"a" * 2 * SECTOR)
    disk = Disk(path.parent, scratch / "log")
    shim.watch(path.parent, scratch / "log")
    os.write(os.open(file, os.O_WRONLY), b"b" * 2 * SECTOR)
    seen = {files_after(disk, scratch / str(attempt), 0.5, rng)["file"] for attempt in range(300)}
    assert seen == {first * SECTOR + second * SECTOR for first in (b"a", b"b") for second in (b"a", b"b")}
