"""The SB3 examples, and a training process that is killed."""

import os
import runpy
import signal
import subprocess
import sys
import time

import pytest
import torch

import replaydb
from support.paths import EXAMPLES

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:`n_steps=")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs an example in this process, which has already paid for importing torch."""
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr()

    return run_example


@pytest.mark.parametrize("name", ["sb3_sac.py", "sb3_her.py", "sb3_prioritized_dqn.py", "cleanrl_dqn.py"])
def test_examples_train_and_can_be_run_again(run, tmp_path, name):
    for number, steps in enumerate((120, 4), 1):
        assert run(name, "--path", "store", "--steps", steps).out.endswith(
            f"{steps} steps in {tmp_path}/store/{number}\n"
        )


def test_the_demo_continues_from_its_steps(run, tmp_path):
    first = run("pong_demo.py", "--steps", 40, "--learning-starts", 32)
    assert "Starting with 0 of 1,000,000 steps" in first.out
    assert "40 steps" in first.err
    assert "MiB resident" in first.err
    assert "MiB on disk" in first.err
    assert "Continuing with 40 of 1,000,000 steps" in run("pong_demo.py", "--steps", 10).out
    with replaydb.open(tmp_path / "runs" / "pong", mode="r") as store:
        assert [len(episode) for episode in store.episodes()] == [40, 10]
        assert store.fields["obs"].shape == (4, 84, 84)


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(run):
    options = ["--steps", "1200", "--interval", "300", "--buffer-size", "200"]
    command = [sys.executable, EXAMPLES / "sb3_resume.py", "--path", "killed", *options]
    same_threads = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=same_threads) as process:
        assert "checkpoint at 300\n" in process.stdout
        time.sleep(0.03)  # so that there are later steps and updates to lose
        process.kill()
    assert process.returncode == -signal.SIGKILL

    resumed, unbroken = (run("sb3_resume.py", "--path", path, *options).out.splitlines() for path in ("killed", "new"))
    assert resumed[0] in ("resumed at 300", "resumed at 600", "resumed at 900")
    assert resumed[-1].startswith("weights ")
    assert resumed[-1] == unbroken[-1]
