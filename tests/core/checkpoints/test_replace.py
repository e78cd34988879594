"""An empty store replaces a checkpoint that has steps only when told to."""

import numpy as np
import pytest

import replaydb
from support.command import result, run


def record(store, first, end):
    store.extend(t=np.arange(first, end))
    store.flush()


@pytest.fixture
def demos(open_store):
    with open_store("demos", capacity=10) as store:
        record(store, 0, 10)
    return store.path


def test_an_empty_store_replaces_a_checkpoint_only_when_told_to(store):
    record(store, 0, 500)
    store.checkpoint("phase-1")
    store.clear()
    with pytest.raises(replaydb.ExistsError, match=r"has 500 steps.*replace=True"):
        store.checkpoint("phase-1", state=b"weights")
    assert [(saved.steps, saved.state) for saved in store.checkpoints()] == [(500, None)]
    assert store.checkpoint("phase-2").steps == store.checkpoint("phase-2").steps == 0
    assert store.checkpoint("phase-1", replace=True).steps == 0


def test_uncommitted_steps_replace_a_checkpoint(store):
    record(store, 0, 500)
    store.checkpoint("latest")
    store.clear()
    store.add(t=500)
    assert store.checkpoint("latest").steps == 1


def test_the_command_lets_an_empty_store_replace_a_checkpoint_only_with_replace(demos):
    run("checkpoint", "create", demos, "phase-1")
    run("clear", demos, "--yes")
    for flag in ("--yes", "--dry-run"):
        assert "--replace" in run("checkpoint", "create", demos, "phase-1", flag, code=1).stderr
    assert [saved["steps"] for saved in result("checkpoint", "list", demos)["checkpoints"]] == [10]
    assert result("checkpoint", "create", demos, "phase-1", "--replace", "--yes")["steps"] == 0
