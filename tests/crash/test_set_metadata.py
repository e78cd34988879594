"""`set_metadata` is all or nothing, and durable on return."""

import shutil

from crash import effort, shim
from crash.disk import Disk
from crash.processes import Child
from crash.test_kills import kills_in_turn

import replaydb


def description(turn):
    return {"turn": turn, "notes": str(turn) * 50_000}


def create(path):
    with replaydb.open(path, capacity=10) as store:
        store.add(t=7)
        store.set_metadata(description(0))


def turn_of(path):
    assert replaydb.verify(path)["problems"] == []
    with replaydb.open(path) as store:
        turn = store.metadata["turn"]
        assert store.metadata == description(turn) and store[:]["t"].tolist() == [7]
        return turn


def test_kill_at_each_system_call(path, scratch):
    def run(fault):
        shim.watch(path.parent)
        store = replaydb.open(path)
        fault()
        store.set_metadata(description(1))

    create(scratch / "original")
    for fault in kills_in_turn():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(scratch / "original", path)
        killed = Child(run, fault).was_killed()
        assert turn_of(path) in ((0, 1) if killed else (1,))
        if not killed:
            break
        effort.counts["kills in set_metadata"] += 1


def test_power_loss_after_each_system_call(path, scratch):
    def run():
        shim.watch(path.parent, scratch / "log")
        store, returns = replaydb.open(path), []
        for turn in (1, 2, 3):
            store.set_metadata(description(turn))
            returns.append(disk.position())
        return returns

    create(path)
    disk, rng = Disk(path.parent, scratch / "log"), effort.seeded("metadata")
    returns = Child(run).result()
    for moment in [*disk.moments(), *returns]:
        shutil.rmtree(scratch / "rebooted", ignore_errors=True)
        disk.lose_power(scratch / "rebooted", moment, rng, rng.choice([0, 0.6]), True)
        acknowledged = sum(position <= moment for position in returns)
        assert turn_of(scratch / "rebooted" / path.name) in (acknowledged, acknowledged + 1)
        effort.counts["power losses in set_metadata"] += 1
