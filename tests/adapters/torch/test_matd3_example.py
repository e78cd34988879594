"""The MATD3 example resumes after a kill, rehearses earlier phases and plots its runs."""

import json
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys

import numpy as np
import pytest

import replaydb
from support.examples import EXAMPLES

MATD3 = EXAMPLES / "matd3"
SHORT_RUN = "--episodes 4 --random-episodes 1 --updates 3 --batch 8 --checkpoint-every 2 --test-episodes 2".split()  # noqa: SIM905


def train(store, kill_at=None):
    """Runs train.py. `kill_at` is a method of Store, and after how many calls to it the process gets SIGKILL."""
    sys.path.insert(0, str(MATD3))
    sys.argv = ["train.py", str(store), "--json", f"{store}.json", *SHORT_RUN]
    if kill_at:
        name, count = kill_at
        method, calls = getattr(replaydb.Store, name), iter(range(1, count))

        def fatal(self, *args, **kwargs):
            result = method(self, *args, **kwargs)
            if next(calls, None) is None:
                self.flush()  # so that resuming has steps to drop
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(replaydb.Store, name, fatal)
    runpy.run_path(str(MATD3 / "train.py"), run_name="__main__")


def run(store, kill_at=None):
    """In a new process; forking saves the seconds that importing torch takes."""
    import mpe2  # noqa: F401
    import torch._dynamo  # noqa: F401

    process = multiprocessing.get_context("fork").Process(target=train, args=(store, kill_at))
    process.start()
    process.join()
    return process.exitcode


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    store = tmp_path_factory.mktemp("matd3") / "store"
    assert run(store) == 0
    return store


def results(store):
    return json.loads(store.with_suffix(".json").read_text())


def test_a_killed_run_ends_with_the_same_weights(tmp_path, uninterrupted):
    store = tmp_path / "store"
    kills = [
        ("add", 30),  # before the first episodes are saved
        ("checkpoint", 2),  # between the checkpoint of phase 0 and clearing it
        ("clear", 1),
        ("add", 90),  # in the middle of phase 1, after a checkpoint
        ("restore", 1),
        ("add", 110),  # in phase 2, which rehearses two others
    ]
    for kill_at in kills:
        assert run(store, kill_at) == -signal.SIGKILL
    assert run(store) == 0
    for name in ("weights_sha256", "training_returns", "test_returns"):
        assert results(store)[name] == results(uninterrupted)[name]


def test_each_phase_stays_as_a_checkpoint_and_is_rehearsed(uninterrupted, monkeypatch):
    monkeypatch.syspath_prepend(MATD3)
    from disk_replay import DiskReplay

    with replaydb.open(uninterrupted, mode="r") as store:
        phases = [checkpoint for checkpoint in store.checkpoints() if checkpoint.name.startswith("phase-")]
        assert [(phase.name, phase.steps) for phase in phases] == [(f"phase-{i}", 100) for i in range(3)]
        assert len({phase.state for phase in phases}) == 3
    replay = DiskReplay(uninterrupted, 100, seed=0)
    replay.enter_phase(2, fresh=False)
    batch = replay.sample(300)
    replay.close()
    sources, counts = np.unique(batch.source, return_counts=True)
    assert sources.tolist() == ["live", "phase-0", "phase-1"] and counts.min() > 70
    assert batch["obs"]["camera"].shape == (300, 48, 48, 3)
    with replaydb.open(uninterrupted, mode="r", checkpoint="phase-0") as first:
        rewards = first[:]["reward"].mean(1).reshape(4, 25).sum(1)
    np.testing.assert_allclose(rewards, results(uninterrupted)["training_returns"][:4], rtol=1e-5)


def test_the_plot_has_both_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(MATD3)
    import plot_memory

    def run_forked(command, check):
        def child():
            sys.argv = [str(part) for part in command[1:]]
            runpy.run_path(sys.argv[0], run_name="__main__")

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0

    monkeypatch.setattr(subprocess, "run", run_forked)
    monkeypatch.setattr(sys, "argv", ["plot_memory.py", str(tmp_path), "--phases", "2", *SHORT_RUN])
    plot_memory.main()
    assert (tmp_path / "memory.png").read_bytes().startswith(b"\x89PNG")
    for buffer in ("ram", "replaydb"):
        assert [steps for steps, _ in results(tmp_path / buffer)["resident_mib"]] == [0, 50, 100, 150, 200]
