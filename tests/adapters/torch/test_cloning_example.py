"""The behaviour-cloning example learns on two ranks, and resumes in mid-epoch."""

import os
import re
import signal
import subprocess
import sys
import time

import torch

from support.paths import EXAMPLES

COMMAND = [sys.executable, EXAMPLES / "pusht_cloning.py", "--episodes", "40", "--epochs", "12"]


def finish(folder):
    printed = subprocess.run(COMMAND, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    return printed, torch.load(folder / "runs/pusht.pt")[2]


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    unbroken.mkdir()
    printed, weights = finish(unbroken)
    train, held_out, total = map(int, re.search(r"(\d+) steps to train on, (\d+) held out, of (\d+)", printed).groups())
    losses = [float(loss) for loss in re.findall(r"held-out loss (\S+)", printed)]
    assert 0 < held_out < train and train + held_out < total and losses[-1] < 0.6 * losses[0]

    broken.mkdir()
    with subprocess.Popen(COMMAND, cwd=broken, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None and not (broken / "runs/pusht.pt").exists():
            time.sleep(0.001)
        os.killpg(process.pid, signal.SIGKILL)
    printed, resumed_weights = finish(broken)
    done = int(re.search(r"resumed in epoch \d+, after batch (\d+)", printed)[1])
    assert 0 < done < train / 64
    assert all(torch.equal(resumed_weights[name], weights[name]) for name in weights)
