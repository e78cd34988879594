"""Kills and power losses at each system call of the first write to a store of format 1."""

import itertools
import json
import shutil

import pytest
from crash import effort, lmdb_pages, model, program, scenarios, shim
from crash.processes import Child
from crash.shim import Action
from crash.test_kills import run
from crash.test_power_loss import Recording

NAMES = ["commit", "restore", "compact", "prune", "prune_episodes"]
MARKER_AT = 40


def formats(path):
    """The format version in the manifest, and the one in the root record."""
    data = (path / "data.mdb").read_bytes()
    ((root, _),) = lmdb_pages.Pages(data).find("R")
    return json.loads((path / "replaydb.json").read_text())["format"], max(1, data[root.start + MARKER_AT])


def check_formats(path, seen):
    seen.add(found := formats(path))
    assert found != (1, 2), "the release would take the upgraded store for a damaged one"


@pytest.mark.parametrize("name", NAMES)
def test_kill_at_each_call(path, scratch, name):
    scenario, seen = scenarios.Scenario(name, scratch, released=True), set()
    for nth in itertools.count(1):
        scenario.set_up(path)
        journal, inspector = program.Journal(scratch / "journal"), model.Inspector(prioritized=True)

        def fault(nth=nth):
            shim.arm(Action.TEAR_AND_KILL, shim.CHANGES, nth=nth)

        killed = Child(run, path, True, scenario.operations, journal, fault, commit_interval=3600).was_killed()
        inspector.note_ids(journal.entries())
        found = inspector.read(path)
        check_formats(path, seen)
        model.expect(found, model.outcomes(scenario.before, scenario.operations, len(journal.entries())))
        scenario.check_that_work_goes_on(path, found, inspector)
        assert formats(path) == (2, 2)
        if not killed:
            break
        effort.counts["kills at each call of an upgrade"] += 1
    assert seen == {(1, 1), (2, 1), (2, 2)}


@pytest.mark.parametrize("name", NAMES)
def test_power_loss_after_each_call(path, scratch, name):
    rng, scenario, seen = effort.seeded("upgrade", name), scenarios.Scenario(name, scratch, released=True), set()
    scenario.set_up(path)
    recording = Recording(path, scratch, scenario.before, scenario.operations, commit_interval=3600)
    for moment in recording.disk.moments():
        for survival in effort.rounds([rng.choice([0, 0.6])], [0, 0.6]):
            shutil.rmtree(scratch / "as found", ignore_errors=True)
            recording.disk.lose_power(scratch / "as found", moment, rng, survival)
            check_formats(scratch / "as found" / path.name, seen)
            scenario.check_that_work_goes_on(*recording.check_loss(moment, rng, survival))
            effort.counts["power losses after each call of an upgrade"] += 1
    assert seen == {(1, 1), (2, 1), (2, 2)}
