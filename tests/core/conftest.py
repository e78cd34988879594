"""Fixtures that open stores in the test's temporary folder."""

import contextlib

import pytest

import replaydb


@pytest.fixture
def path(tmp_path):
    """Where `open_store` opens by default."""
    return tmp_path / "store"


@pytest.fixture
def open_store(tmp_path):
    """`replaydb.open` by a name under tmp_path. The handles are closed after the test."""
    with contextlib.ExitStack() as handles:
        yield lambda name="store", **options: handles.enter_context(replaydb.open(tmp_path / name, **options))


@pytest.fixture
def store(open_store):
    return open_store(capacity=1000, seed=0)
