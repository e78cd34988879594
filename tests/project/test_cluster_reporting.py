"""sharding/test_cluster.py reports the true outcome of each case. The cases here are stand-ins that start no Ray."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support import loopback_ray
from support.paths import ROOT

pytestmark = pytest.mark.skipif(not loopback_ray.can_isolate(), reason="needs a network namespace")

CASES = """
import atexit, os, pytest

@pytest.fixture(scope="session", autouse=True)
def cluster():
    with open("starts", "a") as starts:
        starts.write("x")

def test_first(): pass
def test_second(request): {second}
def test_third(): pass
"""


def run_with(folder, second, *options):
    """Runs the cases with `second` as the body of one. Returns each outcome by name, and the output."""
    shutil.copy(ROOT / "tests/sharding/test_cluster.py", folder)
    (folder / "cluster_cases").mkdir()
    (folder / "cluster_cases/calls.py").write_text(CASES.format(second=second))
    (folder / "cluster_cases/failures.py").write_text("def test_second(): pass")
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-rA", "test_cluster.py::test_on_a_cluster", *options]
    output = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout
    outcomes = re.findall(r"^([A-Z]+) test_cluster.py::test_on_a_cluster\[(.*?)\]", output, re.MULTILINE)
    return {name: outcome for outcome, name in outcomes}, output


def all_cases(outcome):
    return dict.fromkeys(["calls.test_first", "calls.test_second", "calls.test_third", "failures.test_second"], outcome)


@pytest.mark.parametrize("options", [[], ["-p", "xdist", "-n2"]], ids=["one process", "xdist"])
def test_a_failure_is_reported_for_its_case_only_and_the_cases_share_one_run(tmp_path, options):
    outcomes, output = run_with(tmp_path, "assert 6 * 7 == 41", *options)
    assert outcomes == all_cases("PASSED") | {"calls.test_second": "FAILED"}
    assert "assert (6 * 7) == 41" in output and (tmp_path / "starts").read_text() == "x"


def test_an_error_in_a_teardown_fails_its_case(tmp_path):
    outcomes, output = run_with(tmp_path, "request.addfinalizer(lambda: 1 / 0)")
    assert outcomes == all_cases("PASSED") | {"calls.test_second": "FAILED"} and "ZeroDivisionError" in output


def test_a_skip_keeps_its_reason(tmp_path):
    outcomes, output = run_with(tmp_path, "pytest.skip('no such disk')")
    assert "calls.test_second" not in outcomes and re.search("^SKIPPED .*no such disk", output, re.MULTILINE)


def test_only_the_selected_cases_run(tmp_path):
    outcomes, _ = run_with(tmp_path, "os._exit(1)", "-k", "test_third")
    assert outcomes == {"calls.test_third": "PASSED"}


@pytest.mark.parametrize("crash", ["os.kill(os.getpid(), 9)", "os._exit(0)", "atexit.register(os._exit, 1)"])
def test_a_crash_of_the_inner_run_fails_every_case(tmp_path, crash):
    outcomes, output = run_with(tmp_path, crash)
    assert outcomes == all_cases("FAILED") and "crashed or hung" in output
