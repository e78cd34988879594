"""Ctrl-C ends a draw that follows a very long episode, on the caller's thread and on those that help it."""

import subprocess
import sys

import numpy as np
import pytest

import replaydb

# Uninterrupted, each of these draws would follow some 10^11 steps, far past the test's time limit.
DRAW = """
import signal, sys, replaydb
signal.signal(signal.SIGALRM, signal.default_int_handler)
store = replaydb.open(sys.argv[1], mode="r", threads=int(sys.argv[2]))
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    store.sample(200_000, **eval(sys.argv[3]))
except KeyboardInterrupt:
    print(store.sample(3, n_step=2, gamma=1, seed=0)["reward"])
"""


@pytest.fixture(scope="module")
def long_episode(tmp_path_factory):
    path, zeros = tmp_path_factory.mktemp("long") / "store", np.zeros(10**6, bool)
    with replaydb.open(path, capacity=10**6) as store:
        store.extend(obs=zeros, next_obs=zeros, reward=~zeros, done=zeros)
    return path


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(
    "options", [{"n_step": 10**9}, {"offsets": {"obs": [10**9]}}, {"offsets": {"obs": [-(10**9)]}}]
)
def test_ctrl_c_ends_a_long_draw_and_the_handle_stays_usable(long_episode, threads, options):
    command = [sys.executable, "-c", DRAW, long_episode, str(threads), repr(options)]
    assert subprocess.run(command, capture_output=True, text=True, timeout=60).stdout == "[2. 2. 2.]\n"
