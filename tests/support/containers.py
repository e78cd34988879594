"""What a container's seccomp profile does to a process."""

import ctypes
import errno
import os
import pathlib
import struct

_IO_URING_SETUP = 425  # on every architecture
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2


def refuse_io_uring():
    """Makes io_uring fail for good in this thread and the threads that it starts, as Docker does by default."""
    load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
    refuse, allow = 0x50000 | errno.EPERM, 0x7FFF0000
    rules = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, _IO_URING_SETUP),
        (answer, 0, 0, refuse),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    prctl, zero = ctypes.CDLL(None, use_errno=True).prctl, ctypes.c_ulong(0)
    if prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero) or prctl(_PR_SET_SECCOMP, _FILTER, program):
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")


def has_io_uring():
    ring = ctypes.CDLL(None).syscall(_IO_URING_SETUP, 1, ctypes.create_string_buffer(120))
    if ring >= 0:
        os.close(ring)
    return ring >= 0


def open_rings():
    return sum("io_uring" in os.path.realpath(link) for link in pathlib.Path("/proc/self/fd").iterdir())
