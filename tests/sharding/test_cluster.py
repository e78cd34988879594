"""Runs the cases in cluster_cases/ on a real Ray cluster of two nodes, and reports each case as a test of its own.

Ray may only start in a network namespace that has nothing but loopback. So a second pytest runs all the selected cases
there, on one cluster, and each test here repeats the outcome of one case from that run's JUnit report.
"""

import fcntl
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import loopback_ray

CASE_FILES = [Path(__file__).with_name("cluster_cases") / name for name in ("calls.py", "failures.py")]
TIMEOUT = 580  # seconds, for all the cases together


def pytest_generate_tests(metafunc):
    """Collecting the cases imports Ray, but does not start it."""
    if "case" in metafunc.fixturenames:
        modules = [pytest.Module.from_parent(metafunc.definition.parent, path=path) for path in CASE_FILES]
        cases = [case for module in modules for case in module.collect()]
        metafunc.parametrize("case", cases, ids=[f"{case.path.stem}.{case.name}" for case in cases])


def run_cases(cases, folder):
    """Leaves `output` in the folder. It leaves `report.xml` too, unless the run crashed or hung."""
    report = folder / "unchecked.xml"
    options = ["-v", "-p", "no:cacheprovider", "--basetemp", folder / "tmp", "-o", "junit_logging=all"]
    command = [sys.executable, "-m", "pytest", *options, f"--junitxml={report}"]
    command += [f"{case.path}::{case.name}" for case in cases]
    with open(folder / "output", "w") as output:
        try:
            code = loopback_ray.run_isolated(command, stdout=output, stderr=output, timeout=TIMEOUT).returncode
        except subprocess.TimeoutExpired:
            print(f"\nKilled after {TIMEOUT} s", file=output)
            return
        print(f"\nExit code {code}", file=output)
    if report.exists():
        suite = ElementTree.parse(report).find("testsuite")
        has_failures = int(suite.get("failures")) + int(suite.get("errors")) > 0
        if code == (pytest.ExitCode.TESTS_FAILED if has_failures else pytest.ExitCode.OK):
            report.rename(folder / "report.xml")


@pytest.fixture(scope="session")
def inner_run(request, tmp_path_factory):
    """The folder with the results of the selected cases. Under xdist, the first worker to ask runs them for all."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "cluster"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "output").exists():
            tests = [test for test in request.session.items if "inner_run" in test.fixturenames]
            run_cases([test.callspec.params["case"] for test in tests], folder)
    return folder


@pytest.mark.slow
@pytest.mark.timeout(TIMEOUT + 20)
@pytest.mark.skipif(not loopback_ray.can_isolate(), reason="needs `ip`, and `unshare` as root or with user namespaces")
def test_on_a_cluster(inner_run, case):
    if not (inner_run / "report.xml").exists():
        pytest.fail(f"The cluster's pytest crashed or hung:\n{(inner_run / 'output').read_text()}", pytrace=False)
    results = [
        result
        for result in ElementTree.parse(inner_run / "report.xml").iter("testcase")
        if result.get("name") == case.name and result.get("classname").endswith(case.path.stem)
    ]
    assert results, f"The cluster's pytest did not run this case:\n{(inner_run / 'output').read_text()}"
    details = [detail for result in results for detail in result]
    print(*(detail.text for detail in details if detail.tag in ("system-out", "system-err")), sep="\n")
    if failures := [detail for detail in details if detail.tag in ("failure", "error")]:
        pytest.fail("\n\n".join(f"{failure.get('message')}\n\n{failure.text}" for failure in failures), pytrace=False)
    for detail in details:
        if detail.tag == "skipped":
            pytest.skip(detail.get("message"))


def test_a_cluster_does_not_start_outside_the_namespace(tmp_path):
    with pytest.raises(RuntimeError, match="run_isolated"):
        loopback_ray.LocalCluster(tmp_path, ["a"])
