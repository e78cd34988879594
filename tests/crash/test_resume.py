"""A new process carries on where an earlier one stopped."""

import numpy as np
import pytest
from crash import steps
from crash.processes import Child

import replaydb


def draw(store):
    batches = [store.sample(16) for _ in range(5)]
    return [(steps.check(batch), batch.weights.tolist()) for batch in batches]


def test_prioritized_resume_draws_the_same_batches(path):
    def train():
        store = replaydb.open(path, capacity=50, priority_alpha=0.6, seed=3)
        store.extend(steps.make(range(80)), priority=np.arange(80) + 1.0)
        store.update_priorities(store.sample(20).ids, np.linspace(0.1, 9, 20))
        store.checkpoint()
        drawn = draw(store)
        store.update_priorities(store[:].ids, np.ones(50))
        store.extend(steps.make(range(80, 200)))
        store.flush()
        return drawn

    def resume():
        store = replaydb.open(path, priority_alpha=0.6)
        store.restore(cut=False)
        return draw(store)

    drawn = Child(train).result()
    assert Child(resume).result() == drawn
    assert len({tuple(keys) for keys, _ in drawn}) == 5


@pytest.mark.parametrize(
    ("next_obs", "goes_on_at", "lengths"), [(True, 50, [3, 7]), (True, 3, [10]), (False, 3, [3, 7])]
)
def test_half_an_episode_continues_only_from_its_next_observation(path, next_obs, goes_on_at, lengths):
    def play(first, count):
        store = replaydb.open(path, capacity=100)
        for obs in range(first, first + count):
            store.add({"next_obs": obs + 1} if next_obs else {}, obs=obs, terminated=False)
        store.flush()

    Child(play, 0, 3).result()
    Child(play, goes_on_at, 7).result()
    with replaydb.open(path, mode="r") as store:
        assert [len(episode) for episode in store.episodes()] == lengths


def test_resuming_with_other_settings_keeps_steps_and_priorities(path):
    def play(envs, time):
        store = replaydb.open(path, capacity=10, priority_alpha=0.5)
        keys = np.arange(envs) * steps.LANE + time
        store.add_batch(steps.make(keys), priority=keys // steps.LANE + 10.0 * time + 1)
        store.flush()
        return keys.tolist()

    added = [key for time, envs in enumerate([2, 2, 4, 1, 1]) for key in Child(play, envs, time).result()]
    with replaydb.open(path) as store:
        assert steps.keys_of(store) == added
        store.resize(4)
    with replaydb.open(path, priority_alpha=0.5) as store:
        assert steps.keys_of(store) == added[-4:]
        assert steps.priorities_of(store, store[:].ids).tolist() == [23, 24, 31, 41]


def test_checkpoint_restores_after_wraps_a_clear_and_crashes(path):
    def phase(first, name=None, clear=False):
        store = replaydb.open(path, capacity=40)
        if clear:
            store.clear()
        for start in range(first, first + 200, 20):
            store.extend(steps.make(range(start, start + 20)))
            store.flush()
        store.checkpoint(name, state=str(first).encode())

    Child(phase, 0, "one").result()
    Child(phase, 1000, "two").result()
    Child(phase, 2000, clear=True).result()
    with replaydb.open(path) as store:
        for name, first in ((None, 2000), ("one", 0), ("two", 1000)):
            assert store.restore(name).state == str(first).encode()
            assert steps.keys_of(store) == list(range(first + 160, first + 200))
