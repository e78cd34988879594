"""Runs the cases in cluster_cases/ on a real cluster of two nodes, in a network namespace that has only loopback."""

import pathlib
import subprocess
import sys

import pytest

from support import loopback_ray

CASES = pathlib.Path(__file__).with_name("cluster_cases")


def test_a_cluster_does_not_start_outside_the_namespace(tmp_path):
    with pytest.raises(RuntimeError, match="run_isolated"):
        loopback_ray.LocalCluster(tmp_path, ["a"])


@pytest.mark.timeout(600)
@pytest.mark.skipif(not loopback_ray.can_isolate(), reason="needs `ip`, and `unshare` as root or with user namespaces")
def test_on_a_cluster(tmp_path):
    cases = [CASES / name for name in ("calls.py", "failures.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path, *cases]
    done = loopback_ray.run_isolated(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=580)
    assert done.returncode == 0, done.stdout
