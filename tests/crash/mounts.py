"""Real file systems, mounted where only the test's process and its children see them."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from crash.processes import until

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MEGABYTES = 48


def mount(*arguments):
    done = subprocess.run(["mount", *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        pytest.skip(f"cannot mount here: {done.stderr.strip()}")


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def hide_mounts():
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None).unshare(CLONE_NEWNS | (CLONE_NEWUSER if user else 0)) != 0:
        pytest.skip("cannot mount here: no mount namespaces")
    if user:
        try:
            for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
                Path("/proc/self", name).write_text(text)
        except PermissionError:
            pytest.skip("cannot mount here: no user namespaces")
    mount("--make-rprivate", "/")


def mount_small_disk(folder, kind):
    hide_mounts()
    if kind == "tmpfs":
        return mount("-t", "tmpfs", "-o", f"size={MEGABYTES}m", "tmpfs", folder)
    require(f"mkfs.{kind}")
    image = folder.with_name("image")
    with open(image, "wb") as file:
        file.truncate((128 if kind == "btrfs" else MEGABYTES) * 2**20)  # btrfs takes no smaller one
    options = {"ext4": ["-m0", "-b4096"], "btrfs": []}[kind]
    subprocess.run([f"mkfs.{kind}", "-q", *options, image], check=True, capture_output=True)
    mount("-o", "loop", image, folder)


def mount_overlay(folder):
    hide_mounts()
    layers = {name: folder.with_name(name) for name in ("lower", "upper", "work")}
    for layer in layers.values():
        layer.mkdir()
    mount("-t", "overlay", "-o", ",".join(f"{name}dir={layer}" for name, layer in layers.items()), "overlay", folder)


@contextlib.contextmanager
def fuse_view(folder, name, *options):
    """Shows `folder` again beside it. Each such mount has its own locks and its own cache, as another host does."""
    require("bindfs")
    view = folder.with_name(name)
    view.mkdir()
    with subprocess.Popen(["bindfs", "-f", "--no-allow-other", *options, folder, view]) as daemon:
        until(lambda: view.is_mount() or daemon.poll() is not None)
        if not view.is_mount():
            pytest.skip("cannot mount here: FUSE is refused")
        try:
            yield view
        finally:
            daemon.terminate()
