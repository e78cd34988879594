"""Steers shim.cpp, which is preloaded into every process of these tests. A child inherits the settings."""

import ctypes
import enum
import os


class Call(enum.IntFlag):
    WRITE = 1
    SYNC = 2
    RESIZE = 4
    CREATE = 8
    RENAME = 16
    REMOVE = 32
    LOCK = 64
    READ = 128  # by pread or in a ring
    RING_READ = 256
    RING_SUBMIT = 512
    ANNOUNCE = 1024


class Action(enum.IntEnum):
    FAIL = 0  # with the errno `value`
    SHORTEN = 1  # writes half; the next call fails with `value`, unless that is 0
    KILL = 2
    TEAR_AND_KILL = 3
    STOP = 4
    DELAY = 5  # by `value` microseconds
    HANG = 6  # until disarm()


Event = enum.IntEnum(
    "Event", "WROTE SYNCED SYNCED_WRITE SYNC_FAILED TRUNCATED GREW CREATED MADE_FOLDER RENAMED LINKED REMOVED", start=0
)

NEEDS_SPACE = Call.WRITE | Call.SYNC | Call.RESIZE | Call.CREATE
CHANGES = NEEDS_SPACE | Call.RENAME | Call.REMOVE

_library = ctypes.CDLL(None)


def watch(root, log=None):
    """Only calls on files under `root` are counted, and appended to the file `log`."""
    fd = -1 if log is None else os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    _library.shim_watch(os.fsencode(os.path.realpath(root)), fd)


def arm(action, calls, *, nth=1, value=0, lasting=False, file=""):
    """Strikes at the `nth` of these calls from now on, and if `lasting` at every later one."""
    _library.shim_arm(int(calls), file.encode(), ctypes.c_int64(nth), int(action), value, lasting)


def disarm():
    _library.shim_disarm()


def fired():
    """How often the last fault has struck."""
    return _library.shim_fired()


def kill_after(seconds):
    assert _library.shim_kill_after(ctypes.c_int64(max(1, int(seconds * 1e9)))) == 0


def set_page_bytes(size):
    """What `sysconf` says, and so the size of a new LMDB file's pages, up to 32 KiB."""
    _library.shim_set_page_bytes(ctypes.c_long(size))


def set_file_system(magic):
    """The type that `statfs` gives for every path."""
    _library.shim_set_file_system(ctypes.c_long(magic))
