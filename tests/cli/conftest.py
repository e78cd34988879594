"""Stores to run the `replaydb` command on: a closed one, and one that a trainer is writing."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import replaydb

# Length, reward per step, and ending.
EPISODES = [(10, 1.0, "terminated"), (3, -2.0, "truncated"), (20, 2.0, "terminated"), (7, 0.5, "cut"), (5, 9.0, "open")]

TRAINER = """
import select, sys, time
import numpy as np
import replaydb

path, shared = sys.argv[1], sys.argv[2] == "True"
with replaydb.open(path, capacity=20_000, commit_interval=0.02, shared=shared, priority_alpha=0.5) as store:
    def play(start, count):
        t = np.arange(start, start + count)
        image = np.broadcast_to((t % 251).astype(np.uint8)[:, None, None], (count, 8, 8))
        store.extend(t=t, image=image, reward=np.ones(count, np.float32), done=t % 50 == 49)
        return start + count

    t = play(0, 20_000)
    store.flush()
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        t = play(t, 20)
        store.sample(100)
"""


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "store"
    t = 0
    with replaydb.open(path, capacity=100, priority_alpha=0.6) as store:
        for number, (length, reward, ending) in enumerate(EPISODES):
            for step in range(length):
                last = step == length - 1
                # Stacks of grey frames, whose brightness tells the step.
                frames = np.full((5, 32, 32), 20, np.uint8) + np.arange(4 * t, 4 * t + 20, 4, np.uint8)[:, None, None]
                store.add(
                    obs=frames[:4],
                    next_obs=frames[1:],
                    t=t,
                    reward=reward,
                    terminated=last and ending == "terminated",
                    truncated=last and ending == "truncated",
                    priority=t + 1,
                )
                t += 1
            if ending == "cut":
                store.end_episode()
            if number == 1:
                store.checkpoint("phase-1", state=b"weights")
    return path


@pytest.fixture
def path(recorded, tmp_path):
    """A closed store of EPISODES, 45 steps counted by `t`, with the first 13 in the checkpoint "phase-1"."""
    return shutil.copytree(recorded, tmp_path / "store")


@pytest.fixture
def start_trainer(tmp_path):
    """Starts a process that adds to a full store, and samples it, until the test ends."""
    processes = []

    def start(shared=False):
        path = tmp_path / "live"
        process = subprocess.Popen(
            [sys.executable, "-c", TRAINER, path, str(shared)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        processes.append(process)
        assert process.stdout.readline() == "ready\n"
        return path, process.pid

    yield start
    for process in processes:
        process.communicate(timeout=60)
        assert process.returncode == 0, "the trainer was disturbed"
