"""SIGKILL for a lone writer: the store reopens with every flushed step and a gapless prefix of the rest."""

import itertools
import shutil
import time
from dataclasses import replace

import numpy as np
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


def test_killed_repair_loses_only_the_damaged_step(path, scratch):
    scenario = scenarios.Scenario("commit", scratch)
    data = scratch / "original" / "data.mdb"
    row = steps.one(100)["action"].tobytes()
    data.write_bytes(data.read_bytes().replace(row, row[::-1]))
    repaired = replace(scenario.before, keys=tuple(key for key in scenario.before.keys if key != 100))

    def repair(fault):
        shim.watch(path.parent)
        fault()
        replaydb.verify(path, repair=True)

    for fault in kills_in_turn():
        scenario.set_up(path)
        if not Child(repair, fault).was_killed():
            break
        effort.counts["kills at each system call"] += 1
        replaydb.verify(path, repair=True)
        model.expect(model.Inspector(prioritized=True).read(path), [repaired])
    assert effort.counts, "the shim never struck"


def test_kills_while_the_log_of_priorities_is_folded(path, scratch):
    """There are so many updates that the store repeatedly folds their log, each time over several commits."""
    rng, size, groups = effort.seeded("log"), 450_000, 4
    with replaydb.open(path, capacity=size, priority_alpha=1) as store:
        store.extend(key=np.arange(size))

    def update(journal, first_round, memory, nth):
        store = replaydb.open(path, priority_alpha=1, memory=memory)
        for number in itertools.count(first_round):
            newest = int(store[-1]["key"])
            store.extend(key=newest + 1 + np.arange(1000), priority=1)
            batch = store[(number - newest - 1) % groups :: groups]  # the keys that are `number` modulo `groups`
            store.update_priorities(batch.ids, np.full(len(batch.ids), number))
            store.flush()
            journal.append([number, newest + 1000])
            if number == first_round + 1:
                shim.watch(path.parent)
                shim.arm(Action.KILL, shim.Call.SYNC, nth=nth)

    least, next_round = np.ones(2 * size), groups
    for _ in range(effort.rounds(3, 25)):
        journal = program.Journal(scratch / "journal")
        assert Child(update, journal, next_round, rng.choice(["8MiB", "256MiB"]), rng.randrange(1, 5)).was_killed()
        effort.counts["kills among many priority updates"] += 1
        for number, newest in journal.entries():
            least[number % groups : newest + 1 : groups] = number
        next_round = number + 2
        with replaydb.open(path, mode="r", priority_alpha=1) as store:
            batch = store[:]
            keys, priorities = batch["key"], steps.priorities_of(store, batch.ids)
        assert np.array_equal(keys, keys[0] + np.arange(size)) and keys[-1] >= newest
        unflushed = (priorities == number + 1) & (keys % groups == (number + 1) % groups)
        assert ((priorities == least[keys]) | unflushed).all()
        least[keys] = priorities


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
