"""A job's memory limit, with files that stand in for the kernel's."""

from pathlib import Path

import numpy as np
import pytest
from crash import mounts

import replaydb
from support.command import result, run

MIB = 2**20


def limit_memory(size):
    """Limits the top cgroup of either version, which is an ancestor of whichever this process is in."""
    mounts.hide_mounts()
    mounts.mount("-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
    Path("/sys/fs/cgroup/memory").mkdir()
    for name in ("memory/memory.limit_in_bytes", "memory.max"):
        Path("/sys/fs/cgroup", name).write_text(f"{size}\n")


def test_a_batch_and_a_plan_follow_the_limit(path):
    with replaydb.open(path, capacity=1000) as store:
        store.extend(obs=np.random.default_rng(0).integers(0, 256, (1000, 32, 32), np.uint8))
    options = ("--capacity", "50k", "--time", "0", "--threads", "1")
    assert result("plan", path, *options)["recommendation"]["fits_memory"]

    limit_memory(200 * MIB)
    plan = result("plan", path, *options)
    assert plan["ram_available_bytes"] == 200 * MIB
    assert (plan["recommendation"]["memory_bytes"], plan["recommendation"]["fits_memory"]) == (50 * MIB, False)
    assert "This job may use only 200.0 MiB of RAM" in run("plan", path, *options).stdout
    with replaydb.open(path, mode="r") as store:
        assert len(store.sample(1000).ids) == 1000
        with pytest.raises(ValueError, match=r"more than this job's 200\.0 MiB of memory"):
            store.sample(300_000)
