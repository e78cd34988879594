"""Three writers and two readers on one store, killed and replaced one at a time."""

import contextlib
import mmap
import random
import time

import numpy as np
import pytest
from crash import effort, shim, steps
from crash.processes import Child, until
from crash.shim import Action

import replaydb

WRITERS, READERS = 3, 2
DOOMED, ROUNDS, FLUSHED, BEGUN = range(4)


class WorkerGroup:
    """Every process gets a lane of its own, and a row of counters in shared memory."""

    def __init__(self, path, lanes, **options):
        self.path, self.options = path, {"threads": 1, **options}
        self.counters = np.frombuffer(mmap.mmap(-1, lanes * 4 * 8), np.int64).reshape(lanes, 4)
        self.writer_lanes = []
        self._lanes = iter(range(lanes))

    def start(self, writes):
        lane = next(self._lanes)
        if writes:
            self.writer_lanes.append(lane)
        return lane, Child(self._work, lane, self._write if writes else self._read, "a" if writes else "r")

    def _work(self, lane, act, mode):
        rng, counters = random.Random(effort.SEED * 10_000 + lane), self.counters[lane]
        shim.watch(self.path.parent)
        store = replaydb.open(self.path, mode=mode, shared=mode == "a", commit_interval=0.01, **self.options)
        armed = False
        while True:
            if counters[DOOMED] and not armed:
                armed = True
                if mode == "a" and rng.random() < 0.6:
                    shim.arm(Action.TEAR_AND_KILL, shim.CHANGES, nth=rng.randrange(1, 10))
                else:
                    shim.kill_after(rng.uniform(0, 0.005))
            act(store, lane, rng)
            counters[ROUNDS] += 1
            time.sleep(0 if armed else 0.01)

    def _write(self, store, lane, rng):
        counters = self.counters[lane]
        first, count = counters[BEGUN], rng.randrange(1, 6)
        counters[BEGUN] += count
        store.extend(steps.make(lane * steps.LANE + first + np.arange(count)))
        if self.options["priority_alpha"]:
            batch = store.sample(4, fields="key")
            store.update_priorities(batch.ids, batch["key"] % 5 + 2.0)
        if rng.random() < 0.05:
            store.checkpoint(rng.choice("ab"))
        elif rng.random() < 0.4:
            store.flush()
            counters[FLUSHED] = counters[BEGUN]

    def _read(self, store, lane, rng):
        with contextlib.suppress(replaydb.EmptyError):
            steps.check(store.sample(8))
            steps.check_windows(store.sample_sequences(2, 4, pad=True))

    def check(self, keys, flushed, capacity):
        """Each writer's steps are consecutive. Those that it flushed are there, unless the ring has dropped them."""
        lanes, times = np.divmod(keys, steps.LANE)
        assert len(keys) <= capacity and set(lanes) <= set(self.writer_lanes)
        assert len(keys) >= min(capacity, flushed.sum())
        for lane in self.writer_lanes:
            own = times[lanes == lane]
            if len(own):
                assert (np.diff(own) == 1).all(), f"a gap in lane {lane}"
                assert flushed[lane] <= own[-1] + 1 <= self.counters[lane, BEGUN], f"lane {lane} lost flushed steps"
            if len(keys) < capacity:
                assert len(own) >= flushed[lane] and (len(own) == 0 or own[0] == 0), f"lane {lane} lost steps"


@pytest.mark.parametrize("capacity", [150, 1_000_000])
@pytest.mark.parametrize("alpha", [None, 0.6])
def test_kills_among_three_writers_and_two_readers(path, capacity, alpha):
    rng, kills = effort.seeded("shared", capacity, alpha), effort.rounds(8, 250)
    replaydb.open(path, capacity=capacity, priority_alpha=alpha).close()
    workers = WorkerGroup(path, kills + WRITERS + READERS, priority_alpha=alpha)
    members = [workers.start(slot < WRITERS) for slot in range(WRITERS + READERS)]

    def inspect(store):
        flushed = workers.counters[:, FLUSHED].copy()
        workers.check(store.read(slice(None), fields="key")["key"], flushed, capacity)

    def all_go_on():
        rounds = workers.counters[:, ROUNDS].copy()
        for lane, child in members:
            until(lambda lane=lane: workers.counters[lane, ROUNDS] > rounds[lane], child)

    with replaydb.open(path, mode="r") as follower:
        follower.wait(1, timeout=60)
        for _ in range(kills):
            all_go_on()
            slot = rng.choices(range(len(members)), [3] * WRITERS + [1] * READERS)[0]
            lane, victim = members[slot]
            workers.counters[lane, DOOMED] = 1
            assert victim.was_killed()
            effort.counts["kills at random, three writers and two readers"] += 1
            inspect(follower)
            members[slot] = workers.start(slot < WRITERS)
        all_go_on()
        for _, child in members:
            child.kill()
        time.sleep(0.1)  # readers look this often for a commit that its writer did not live to announce
        followed = follower.read(slice(None), fields="key")

    with replaydb.open(path, priority_alpha=alpha) as store:
        inspect(store)
        stored = store.read(slice(None), fields="key")
        assert np.array_equal(stored.ids, followed.ids), "a reader that was attached sees another store"
        for start in range(0, len(store), 1000):
            steps.check(store[start : start + 1000])
        if alpha:
            priorities = steps.priorities_of(store, stored.ids)
            assert (priorities != 1).any() and np.isin(priorities, np.arange(1, 7)).all()
        for checkpoint in store.checkpoints():
            store.restore(checkpoint.name)
            assert len(store) == checkpoint.steps
            workers.check(store.read(slice(None), fields="key")["key"], np.zeros(len(workers.counters)), capacity)
    assert replaydb.verify(path, full=True)["problems"] == []
