"""The steps that hindsight replay takes its goals from, compared with the stored episodes."""

import numpy as np
import pytest


def expected_goals(store, ids, fractions, strategy):
    episode_of = {}
    for episode in store.episodes():
        steps = episode.read(fields="done")
        members = steps.ids.tolist() if steps["done"][-1] else None
        episode_of.update(dict.fromkeys(steps.ids.tolist(), members))
    for step, fraction in zip(ids.tolist(), fractions, strict=True):
        members = episode_of.get(step) or [step, -1]
        choices = {"future": members[members.index(step) :], "episode": members, "final": members[-1:]}[strategy]
        yield choices[int(fraction * len(choices))] if episode_of.get(step) else -1


@pytest.mark.parametrize("regular", [True, False])
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_goals_in_long_episodes_that_grow_are_evicted_and_are_restored(open_store, strategy, regular):
    rng = np.random.default_rng(0)
    writers = [open_store(capacity=5000, memory="1MiB", shared=True) for _ in range(2)]
    store = writers[0]
    for turn in range(40):
        writer = writers[turn % 3 == 2]
        for _ in range(100):
            step = {"x": np.zeros(3), "next_x": np.zeros(3), "done": rng.random(3) < 0.004}
            writer.add_batch(step, skip=None if regular else rng.random(3) < 0.3)
        if writer is not store or turn % 4 == 0:
            writer.flush()
        if turn == 10:
            store.checkpoint()
        elif turn == 15:
            store.restore(cut=False)
        ids, fractions = store.sample(200, seed=turn).ids, rng.random(200)
        goals = store._core.episode_steps(ids, fractions, strategy).tolist()
        assert goals == list(expected_goals(store, ids, fractions, strategy))
    assert -1 in goals and len(set(goals)) > 3
