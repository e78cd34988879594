"""Power losses, simulated from a log of the writes and syncs of real runs."""

import contextlib
import shutil

import pytest
from crash import effort, model, program, scenarios, shim
from crash.disk import Disk
from crash.processes import Child
from crash.shim import Action

import replaydb

INDEX = "replaydb.index"


class Recording:
    """A logged run of a program. The index is mapped, so the log misses it: copies of it are kept instead."""

    def __init__(self, path, scratch, before, operations, prioritized=True, **options):
        self._path, self._scratch = path, scratch
        self._before, self._operations, self._prioritized = before, operations, prioritized
        self.disk = Disk(path.parent, scratch / "log")
        self._done, self._indexes = Child(self._run, options).result()

    def _run(self, options):
        shim.watch(self._path.parent, self._scratch / "log")
        runner, done, indexes = program.Runner(self._path, self._prioritized, **options), [], []
        for operation in self._operations:
            newest = runner.run(operation)
            done.append((self.disk.position(), newest))
            with contextlib.suppress(FileNotFoundError):
                index = (self._path / INDEX).read_bytes()
                indexes.append((self.disk.position(), index))
        return done, indexes

    def check_loss(self, moment, rng, survival, honour_syncs=True):
        print(f"power lost at {moment}, survival {survival}")
        root = self._scratch / "rebooted"
        shutil.rmtree(root, ignore_errors=True)
        self.disk.lose_power(root, moment, rng, survival, honour_syncs)
        path = root / self._path.name
        if (path / INDEX).exists():
            self._spoil_index(path / INDEX, moment, rng)
        finished = [newest for position, newest in self._done if position <= moment]
        inspector = model.Inspector(self._prioritized)
        inspector.note_ids(finished)
        found = inspector.read(path, mode=rng.choice("ra"))
        model.expect(found, model.outcomes(self._before, self._operations, len(finished)))
        return path, found, inspector

    def _spoil_index(self, path, moment, rng):
        stale = rng.choice([index for position, index in self._indexes if position <= moment] or [b""])
        path.write_bytes(rng.choice([stale, stale, rng.randbytes(len(stale)), stale[:100], bytes(len(stale))]))


def random_recording(path, scratch, rng, prioritized):
    shutil.rmtree(path, ignore_errors=True)
    author = program.Author(rng)
    operations = author.random(model.Contents(), 40, prioritized)
    interval = rng.choice([0.001, 3600])
    return Recording(path, scratch, model.Contents(), operations, prioritized, commit_interval=interval)


@pytest.mark.parametrize("prioritized", [False, True])
def test_power_loss_at_random_moments(path, scratch, prioritized):
    rng = effort.seeded("power", prioritized)
    for _ in range(effort.rounds(2, 20)):
        recording = random_recording(path, scratch, rng, prioritized)
        for moment in rng.sample(recording.disk.moments(), 10):
            recording.check_loss(moment, rng, rng.choice([0, 0.3, 0.5, 0.8]))
            effort.counts["power losses at random"] += 1


@pytest.mark.parametrize("name", scenarios.NAMES)
def test_power_loss_after_each_system_call(path, scratch, name):
    rng, scenario = effort.seeded("power", name), scenarios.Scenario(name, scratch)
    scenario.set_up(path)
    recording = Recording(path, scratch, scenario.before, scenario.operations, commit_interval=3600)
    for moment in recording.disk.moments()[:: effort.rounds(-5, -1)]:
        for survival in effort.rounds([rng.choice([0, 0.6])], [0, 0.6]):
            scenario.check_that_work_goes_on(*recording.check_loss(moment, rng, survival))
            effort.counts["power losses after each system call"] += 1


def test_control_without_syncs_fails(path, scratch):
    rng, scenario = effort.seeded("control"), scenarios.Scenario("evict", scratch)
    scenario.set_up(path)
    recording = Recording(path, scratch, scenario.before, scenario.operations, commit_interval=3600)
    end = recording.disk.position()
    recording.check_loss(end, rng, 0.5)
    with pytest.raises(AssertionError, match=r"found .* expected"):
        recording.check_loss(end, rng, 0, honour_syncs=False)

    def survives():
        try:
            recording.check_loss(end, rng, 0.5, honour_syncs=False)
        except (AssertionError, replaydb.Error):
            return False
        return True

    children = (Child(survives) for _ in range(10))  # torn tree pages can crash LMDB
    failures = sum(child.join() != 0 or not child.result() for child in children)
    assert failures > 0
    effort.counts["power losses without syncs, which must fail: tried"] += 11
    effort.counts["power losses without syncs, which must fail: failed"] += 1 + failures


def test_log_misses_no_change(path, scratch):
    """Otherwise the other tests would miss a system call that the shim does not know."""
    rng, author = effort.seeded("log"), program.Author(effort.seeded("program"))
    operations = author.random(model.Contents(), 30, prioritized=True)
    operations += [("close", None), ("compact", None), ("prune_episodes", None)]
    disk = Recording(path, scratch, model.Contents(), operations).disk
    disk.lose_power(scratch / "replayed", disk.position(), rng, survival=1)
    real, replayed = (
        {file.name: file.read_bytes() for file in folder.iterdir() if file.name != INDEX}
        for folder in (path, scratch / "replayed" / path.name)
    )
    assert real.keys() == replayed.keys()
    assert [name for name in real if real[name] != replayed[name]] == []


@pytest.mark.parametrize("name", ["create", "commit", "compact"])
def test_power_loss_after_resuming_from_a_kill(path, scratch, name):
    """What the killed process left unsynced must not be trusted by the next one."""
    rng, scenario = effort.seeded("kill and power", name), scenarios.Scenario(name, scratch)

    def run(operations, nth=0):
        shim.watch(path.parent, scratch / "log")
        shim.arm(Action.KILL, shim.Call.SYNC, nth=nth)
        runner = program.Runner(path, prioritized=True, commit_interval=3600)
        for operation in operations:
            runner.run(operation)

    for nth in range(1, 100):
        scenario.set_up(path)
        disk, inspector = Disk(path.parent, scratch / "log"), model.Inspector(prioritized=True)
        if not Child(run, scenario.operations, nth).was_killed():
            break
        print("killed at sync", nth)
        resume = [("open", None), scenario.author.extend(3), ("flush", None)]
        Child(run, resume).result()
        shutil.rmtree(scratch / "rebooted", ignore_errors=True)
        disk.lose_power(scratch / "rebooted", disk.position(), rng, survival=0)
        model.expect(inspector.read(scratch / "rebooted" / path.name), [inspector.read(path)])
        effort.counts["power losses after a kill"] += 1
    assert 1 < nth < 99


@pytest.mark.parametrize("repeat", [False, True])
def test_power_loss_during_a_copy(path, scratch, repeat):
    rng, scenario, source = effort.seeded("copy"), scenarios.Scenario("evict", scratch), scratch / "source"
    scenario.set_up(source)
    if repeat:
        replaydb.copy(source, path)
    runner = program.Runner(source, prioritized=True)
    for operation in [*scenario.operations, ("close", None)]:
        runner.run(operation)
    earlier = scenario.before if repeat else model.Contents()
    newer = model.after(scenario.before, scenario.operations)
    disk, inspector = Disk(path.parent, scratch / "log"), model.Inspector(prioritized=True)
    shim.watch(path.parent, scratch / "log")
    replaydb.copy(source, path)
    for moment in disk.moments()[:: effort.rounds(-5, -1)]:
        finished = moment == disk.position()
        shutil.rmtree(scratch / "rebooted", ignore_errors=True)
        disk.lose_power(scratch / "rebooted", moment, rng, survival=0 if finished else 0.5)
        model.expect(inspector.read(scratch / "rebooted" / path.name), [newer] if finished else [earlier, newer])
        effort.counts["power losses after each system call"] += 1
