"""A disk that refuses, or cuts short, each write and sync in turn."""

import contextlib
import errno
import itertools
import shutil

import pytest
from crash import effort, model, program, scenarios, shim, steps
from crash.disk import Disk
from crash.processes import Child, until, until_other_threads_sleep
from crash.shim import Action, Call

import replaydb

FAULTS = {
    "ENOSPC": (Action.FAIL, shim.NEEDS_SPACE, errno.ENOSPC, False),
    "lasting ENOSPC": (Action.SHORTEN, shim.NEEDS_SPACE, errno.ENOSPC, True),
    "EIO": (Action.FAIL, shim.CHANGES, errno.EIO, False),
    "lasting EIO": (Action.FAIL, shim.CHANGES, errno.EIO, True),
    "short write": (Action.SHORTEN, Call.WRITE, 0, False),
}


def run_until_it_fails(path, scratch, scenario, fault, nth):
    """After the failure, heals the disk, keeps a copy of it, and continues with the same handle if there is one."""
    action, calls, code, lasting = FAULTS[fault]
    shim.watch(path.parent, scratch / "log")
    shim.arm(action, calls, nth=nth, value=code, lasting=lasting)
    runner, finished, error = program.Runner(path, prioritized=True, commit_interval=3600), 0, None
    try:
        for operation in scenario.operations:
            runner.run(operation)
            finished += 1
    except replaydb.IoError as raised:
        error = raised
    shim.disarm()
    if error is not None:
        assert str(path.parent) in str(error)
        # LMDB reports a short write as EIO, and only the free space tells why.
        if action == Action.FAIL:
            assert isinstance(error, replaydb.DiskFullError) == (code == errno.ENOSPC)
    shutil.copytree(path.parent, scratch / "at the error")
    alive = runner.store is not None and not runner.store.closed
    if not alive:
        runner.run(("open", None))
    more = scenario.author.extend(3, lane=2)
    runner.run(more)
    runner.run(("flush", None))
    return shim.fired(), finished, alive, more, steps.keys_of(runner.store)


@pytest.mark.parametrize("name", scenarios.NAMES)
def test_error_at_each_system_call(path, scratch, name):
    rng, scenario = effort.seeded("errors", name), scenarios.Scenario(name, scratch)
    stride = effort.rounds(11, 1)
    for fault in FAULTS:
        counted = f"injected errors: {fault}"
        # A short scenario may end before the call that was picked first.
        for first in range(rng.randrange(stride) + 1, 0, -1):
            for nth in itertools.count(first, stride):
                print(fault, "at call", nth)
                if not check_fault(path, scratch, scenario, rng, fault, nth):
                    break
                effort.counts[counted] += 1
            if effort.counts[counted]:
                break
        assert effort.counts[counted], "the shim never struck"


def check_fault(path, scratch, scenario, rng, fault, nth):
    for folder in ("at the error", "rebooted"):
        shutil.rmtree(scratch / folder, ignore_errors=True)
    scenario.set_up(path)
    disk, inspector = Disk(path.parent, scratch / "log"), model.Inspector(prioritized=True)
    fired, finished, alive, more, keys = Child(run_until_it_fails, path, scratch, scenario, fault, nth).result()

    possible = model.outcomes(scenario.before, scenario.operations, finished)
    model.expect(inspector.read(scratch / "at the error" / path.name), possible)

    if alive:  # a handle that lives on loses nothing, flushed or not
        done = model.after(scenario.before, scenario.operations[:finished])
        possible = model.outcomes(done, scenario.operations[finished:], 0)
    disk.lose_power(scratch / "rebooted", disk.position(), rng, survival=0)
    found = inspector.read(scratch / "rebooted" / path.name)
    model.expect(found, [model.after(contents, [more]) for contents in possible])
    assert list(found.keys) == keys
    return fired > 0


NEXT_CALLS = {
    "add": lambda store: store.add(steps.one(5)),
    "flush": lambda store: store.flush(),
    "sample": lambda store: store.sample(1),
    "checkpoint": lambda store: store.checkpoint(),
}


@pytest.mark.parametrize("call", NEXT_CALLS)
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT, errno.EIO], ids=errno.errorcode.get)
def test_failed_background_commit_surfaces_in_the_next_call(path, call, code):
    store = replaydb.open(path, capacity=100, commit_interval=0.02)
    store.extend(steps.make(range(3)))
    store.flush()
    shim.watch(path.parent)
    shim.arm(Action.FAIL, Call.SYNC, value=code, lasting=True)
    store.extend(steps.make(range(3, 5)))
    until(shim.fired)
    until_other_threads_sleep()
    with pytest.raises(replaydb.IoError, match=str(path)) as raised:
        NEXT_CALLS[call](store)
    assert isinstance(raised.value, replaydb.DiskFullError) == (code != errno.EIO)
    with pytest.raises(replaydb.IoError):
        store.flush()
    shim.disarm()
    store.add(steps.one(5))
    store.close()
    with replaydb.open(path) as store:
        assert steps.keys_of(store) == list(range(6))


@pytest.mark.parametrize(("discard", "kept"), [(False, [0, 1, 2]), (True, [0, 2])])
def test_a_close_that_fails_can_be_repeated_or_told_to_discard(path, discard, kept):
    store = replaydb.open(path, capacity=100)
    store.add(steps.one(0))
    store.flush()
    store.add(steps.one(1))
    shim.watch(path.parent)
    shim.arm(Action.FAIL, Call.WRITE, value=errno.EIO, lasting=True)
    with pytest.raises(replaydb.IoError):
        store.close()
    assert not store.closed and steps.keys_of(store) == [0, 1]
    if not discard:
        shim.disarm()
    store.close(discard=discard)
    shim.disarm()
    assert store.closed

    def take_over():
        with replaydb.open(path) as successor:
            successor.add(steps.one(2))
            return steps.keys_of(successor)

    assert Child(take_over).result() == kept


def test_discard_gives_up_only_what_cannot_be_committed(path):
    store = replaydb.open(path, capacity=100)
    store.add(steps.one(0))
    store.close(discard=True)
    assert steps.keys_of(replaydb.open(path)) == [0]


def test_a_limiter_loses_no_count_that_it_cannot_write(path):
    def calls_until_blocked(call):
        with contextlib.suppress(replaydb.TimeoutError):
            for count in range(100):  # noqa: B007
                call()
        return count

    limiter = replaydb.Limiter(1, min_size=1, tolerance=10, timeout=0.01)
    with replaydb.open(path, capacity=100, limiter=limiter) as actor, replaydb.open(path, limiter=limiter) as learner:
        actor.add(key=0)
        actor.flush()
        shim.watch(path)
        shim.arm(Action.FAIL, Call.WRITE, value=errno.EIO, lasting=True, file="replaydb.index")
        assert calls_until_blocked(lambda: learner.sample(1)) == 11
        shim.disarm()
        assert calls_until_blocked(lambda: learner.sample(1)) == 0
        assert calls_until_blocked(lambda: actor.add(key=0)) == 22


def test_failed_read_is_an_error_and_passes(path):
    with replaydb.open(path, capacity=100) as store:
        store.extend(steps.make(range(30)))
    shim.watch(path.parent)
    for nth in itertools.count(1):
        shim.arm(Action.FAIL, Call.READ, nth=nth, value=errno.EIO)
        store = None
        try:
            store = replaydb.open(path, threads=1)
            steps.check(store[3:5])
        except replaydb.IoError as error:
            assert str(path) in str(error)
        shim.disarm()
        with store or replaydb.open(path) as store:
            assert steps.keys_of(store) == list(range(30))
        if not shim.fired():
            break
        effort.counts["injected errors: EIO on reading"] += 1
    assert nth > 1
