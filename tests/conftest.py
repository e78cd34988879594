"""Orders the tests, and prints each skip with its reason. In CI, a skip that is not listed here fails the run."""

import os
import re

import pytest

# The test's file, and its reason.
EXPECTED_SKIPS = [
    ("project/test_packaging.py", "run by tools/dev package"),
    ("core/compatibility/test_last_release.py", "run by tools/dev release"),
    ("adapters/torch/test_cuda.py", "torch sees no CUDA device"),
    ("adapters/torchrl/test_storage.py", "TorchRL's extension does not load beside torch 2.13"),
]


def pytest_collection_modifyitems(items):
    """The cluster's cases share one long run that mostly waits. Started last, it would leave the other cores idle."""
    items.sort(key=lambda item: item.path.name != "test_cluster.py")


def skips(config):
    for report in config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", []):
        reason = re.sub("^Skipped: ", "", report.longrepr[2])
        file = report.nodeid.partition("::")[0]
        yield report.nodeid, reason, any(file.endswith(name) and text in reason for name, text in EXPECTED_SKIPS)


def pytest_terminal_summary(terminalreporter, config):
    if found := sorted(skips(config)):
        terminalreporter.section("skipped")
        for test, reason, expected in found:
            terminalreporter.line(f"{'' if expected else 'UNEXPECTED '}{test}: {reason}")


def pytest_sessionfinish(session):
    if os.environ.get("CI") and not all(expected for _, _, expected in skips(session.config)):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
