"""`tools/dev wheels` builds wheels, and then runs these tests for each of its targets."""

import os
from pathlib import Path

import pytest
from environments import TARGETS

CHOSEN = os.environ.get("REPLAYDB_TARGETS", "").split() or list(TARGETS)


@pytest.fixture(scope="session")
def wheel_of():
    def find(target):
        (wheel,) = Path(os.environ["REPLAYDB_WHEELS"]).resolve().glob(f"replaydb-*-{TARGETS[target]}.whl")
        return wheel

    return find


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.callspec.params["target"] in CHOSEN]
