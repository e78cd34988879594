"""Runs each test of this folder in a process of its own, forked from host.py.

A test can therefore use the shim, fork freely and die of a signal. Its arguments must pickle.
"""

import collections
import contextlib
import inspect
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session", autouse=True)
def host(tmp_path_factory):
    shim = tmp_path_factory.mktemp("shim") / "shim.so"
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, "-std=c++20", "-shared", "-fPIC", HERE / "shim.cpp", "-o", shim, "-ldl"], check=True)
    link, remote = multiprocessing.Pipe()
    search_path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "LD_PRELOAD": str(shim), "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-u", "-m", "crash.host", str(remote.fileno())]
    with subprocess.Popen(command, env=environment, pass_fds=[remote.fileno()]):
        remote.close()
        yield link
        link.send(None)


@pytest.fixture
def path(tmp_path):
    """Where the test's store goes. Its parent holds nothing else, so the shim can watch that."""
    (tmp_path / "disk").mkdir()
    return tmp_path.resolve() / "disk" / "store"


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    return tmp_path.resolve()


def pytest_pyfunc_call(pyfuncitem):
    link, folder = pyfuncitem.funcargs["host"], pyfuncitem.funcargs["scratch"]
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.function).parameters}
    link.send((pyfuncitem.path.stem, pyfuncitem.originalname, arguments, folder / "output"))
    group = link.recv()
    try:
        link.poll(None)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        outcome, detail = link.recv()
        print((folder / "output").read_text(errors="replace"), end="")
    if outcome == "failed":
        pytest.fail(detail, pytrace=False)
    shutil.rmtree(folder)
    if outcome == "skipped":
        pytest.skip(detail)
    pyfuncitem.user_properties.append(("faults", dict(detail)))
    return True


def pytest_terminal_summary(terminalreporter):
    counts = collections.Counter()
    for report in terminalreporter.stats.get("passed", []):
        counts.update(dict(report.user_properties).get("faults", {}))
    if counts:
        terminalreporter.section("faults survived")
        for name, count in sorted(counts.items()):
            terminalreporter.line(f"{count:7} {name}")
