"""SIGKILL for a lone writer: the store reopens with every flushed step and a gapless prefix of the rest."""

import itertools
import shutil
import time

import pytest
from crash import effort, model, program, scenarios, shim, steps
from crash.processes import Child
from crash.shim import Action

import replaydb


def run(path, prioritized, operations, journal, fault, at=0, **options):
    shim.watch(path.parent)
    runner = program.Runner(path, prioritized, **options)
    for index, operation in enumerate(operations):
        if index == at:
            fault()
        journal.append(runner.run(operation))


def random_kill(rng):
    if rng.random() < 0.5:
        seconds = 10 ** rng.uniform(-4.5, -2)
        return lambda: shim.kill_after(seconds)
    action, nth = rng.choice([Action.KILL, Action.TEAR_AND_KILL]), rng.randrange(1, 12)
    return lambda: shim.arm(action, shim.CHANGES, nth=nth)


@pytest.mark.parametrize("prioritized", [False, True])
def test_kills_at_random_moments(path, scratch, prioritized):
    rng = effort.seeded("kills", prioritized)
    kills = 0
    while kills < effort.rounds(25, 500):
        shutil.rmtree(path, ignore_errors=True)
        author, inspector, contents = program.Author(rng), model.Inspector(prioritized), model.Contents()
        for _ in range(12):
            operations = author.random(contents, 16, prioritized)
            journal = program.Journal(scratch / "journal")
            fault, at = random_kill(rng), rng.choice([0, rng.randrange(12), rng.randrange(12), rng.randrange(12)])
            options = {"commit_interval": rng.choice([0.001, 3600])}
            killed = Child(run, path, prioritized, operations, journal, fault, at, **options).was_killed()
            finished = journal.entries()
            if killed and len(finished) < len(operations):
                kills += 1
                effort.counts["kills at random, one writer"] += 1
                effort.counts[f"kills at random, one writer: in {operations[len(finished)][0]}"] += 1
            inspector.note_ids(finished)
            # Reading a copy leaves the recovery to the next writer, which may be killed in it.
            inspected = path if rng.random() < 0.5 or not path.exists() else copy_of(path, scratch)
            found = inspector.read(inspected, mode=rng.choice("ra"))
            model.expect(found, model.outcomes(contents, operations, len(finished)))
            contents = found


def copy_of(path, scratch):
    shutil.rmtree(scratch / "copy", ignore_errors=True)
    return shutil.copytree(path, scratch / "copy")


def kills_in_turn():
    """The quick set takes every third call, starting from one that the seed picks."""
    stride = effort.rounds(3, 1)
    for nth in itertools.count(1 + effort.SEED % stride, stride):
        print("killed at call", nth)
        yield lambda nth=nth: shim.arm(Action.TEAR_AND_KILL, shim.CHANGES, nth=nth)


@pytest.mark.parametrize("name", scenarios.NAMES)
def test_kill_at_each_system_call(path, scratch, name):
    scenario = scenarios.Scenario(name, scratch)
    for fault in kills_in_turn():
        scenario.set_up(path)
        journal, inspector = program.Journal(scratch / "journal"), model.Inspector(prioritized=True)
        killed = Child(run, path, True, scenario.operations, journal, fault, commit_interval=3600).was_killed()
        inspector.note_ids(journal.entries())
        found = inspector.read(path)
        model.expect(found, model.outcomes(scenario.before, scenario.operations, len(journal.entries())))
        scenario.check_that_work_goes_on(path, found, inspector)
        if not killed:
            break
        effort.counts["kills at each system call"] += 1
    assert effort.counts, "the shim never struck"


@pytest.mark.parametrize("repeat", [False, True])
def test_killed_copy_leaves_no_half_copy_and_can_be_repeated(path, scratch, repeat):
    scenario, source = scenarios.Scenario("evict", scratch), scratch / "source"
    scenario.set_up(source)
    replaydb.copy(source, scratch / "earlier")
    runner = program.Runner(source, prioritized=True)
    for operation in [*scenario.operations, ("close", None)]:
        runner.run(operation)
    earlier = scenario.before if repeat else model.Contents()
    newer = model.after(scenario.before, scenario.operations)

    def copy(fault):
        shim.watch(path.parent)
        fault()
        replaydb.copy(source, path)

    inspector = model.Inspector(prioritized=True)
    for fault in kills_in_turn():
        shutil.rmtree(path, ignore_errors=True)
        if repeat:
            shutil.copytree(scratch / "earlier", path)
        if not Child(copy, fault).was_killed():
            break
        effort.counts["kills at each system call"] += 1
        model.expect(inspector.read(path), [earlier, newer])
        replaydb.copy(source, path)
        model.expect(inspector.read(path), [newer])
    assert effort.counts, "the shim never struck"
    model.expect(inspector.read(source), [newer])


def test_interrupted_save_restores_the_first_or_the_second_whole(path, scratch):
    """The state is larger than a transaction, and the checkpoints are unnamed."""
    states = {20: b"\1" * 1000, 30: bytes(range(256)) * 70_000}
    with replaydb.open(scratch / "original", capacity=100) as store:
        store.extend(steps.make(range(20)))
        store.checkpoint(state=states[20])

    def save(nth):
        store = replaydb.open(path)
        store.extend(steps.make(range(20, 30)))
        shim.watch(path.parent)
        shim.arm(Action.KILL, shim.Call.SYNC, nth=nth)
        store.checkpoint(state=states[30])

    restored = []
    for nth in itertools.count(1):
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(scratch / "original", path)
        killed = Child(save, nth).was_killed()
        with replaydb.open(path) as store:
            checkpoint = store.restore()
            assert steps.keys_of(store) == list(range(checkpoint.steps))
            assert checkpoint.state == states[checkpoint.steps]
            restored.append(checkpoint.steps)
        if not killed:
            break
        effort.counts["kills at each system call"] += 1
    assert restored[0] == 20 and restored[-1] == 30 and restored == sorted(restored)


def test_killed_saves_leak_no_disk(path):
    def save():
        store = replaydb.open(path, capacity=100)
        store.add(steps.one(0))
        store.flush()
        shim.watch(path.parent)
        shim.arm(Action.KILL, shim.Call.SYNC, nth=2)
        store.checkpoint(state=bytes(range(256)) * 80_000)

    sizes = []
    for _ in range(8):
        assert Child(save).was_killed()
        sizes.append((path / "data.mdb").stat().st_size)
    assert sizes[-1] <= sizes[3] + 2**20


def test_idle_writer_commits_within_the_interval(path):
    def idle():
        store = replaydb.open(path, capacity=100, commit_interval=0.05)
        store.extend(steps.make(range(7)))
        time.sleep(3600)

    replaydb.open(path, capacity=100).close()
    writer = Child(idle)
    with replaydb.open(path, mode="r") as reader:
        reader.wait(7, timeout=30)
    writer.kill()
    with replaydb.open(path) as store:
        assert steps.keys_of(store) == list(range(7))
