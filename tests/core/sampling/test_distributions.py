"""Each sampler draws with the frequencies that it promises, in a test that rejects a plausible wrong sampler."""

import numpy as np
import pytest

import replaydb
from support.batches import counting
from support.frequencies import assert_frequencies, assert_uniform

DRAWS = 60_000
EPISODES = [range(0, 3), range(3, 8), range(8, 30), range(30, 34), range(34, 80)]


def add_episodes(store, priorities=None):
    for stream, episode in enumerate(EPISODES):
        priority = None if priorities is None else priorities[episode]
        store.extend(counting(episode.start, episode.stop, end="terminated"), stream=stream % 2, priority=priority)
        if stream % 2:
            store.flush()


def starts(batch):
    return batch["obs"][:, 0]


def test_uniform_over_segments_of_any_size_a_partly_evicted_one_and_unflushed_steps(open_store):
    store = open_store(capacity=150, seed=1)
    for start, stop in [(0, 100), (100, 101), (101, 104), (104, 190)]:
        store.extend(counting(start, stop), stream=start)
        store.flush()
    store.extend(counting(190, 200))
    assert_uniform(store.sample(DRAWS)["obs"], range(50, 200))


def test_uniform_over_many_small_calls_and_many_seeds(store):
    store.extend(counting(0, 10))
    assert_uniform(np.concatenate([store.sample(2)["obs"] for _ in range(4000)]), range(10))
    assert_uniform(np.concatenate([store.sample(2, seed=seed)["obs"] for seed in range(4000)]), range(10))


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_neighbouring_rows_are_independent(open_store, alpha):
    store = open_store(capacity=8, seed=2, priority_alpha=alpha)
    store.extend(counting(0, 8))
    obs = store.sample(DRAWS)["obs"]
    assert_uniform(obs[0::2] * 8 + obs[1::2], range(64))


def test_n_step_draws_the_last_steps_of_episodes_as_often(store):
    add_episodes(store)
    assert_uniform(store.sample(DRAWS, n_step=3)["obs"], range(80))


@pytest.mark.parametrize("draw", ["sample", "batches"])
def test_prioritized(open_store, draw):
    store = open_store(capacity=80, seed=3, priority_alpha=0.6, priority_eps=0.1)
    priorities = np.random.default_rng(0).exponential(2, 80)
    add_episodes(store, priorities)
    before = (priorities + 0.1) ** 0.6
    priorities[::7] = 0
    store.update_priorities(store[::7].ids, priorities[::7])
    batch = store.sample(DRAWS) if draw == "sample" else next(store.batches(DRAWS))
    wrong = {
        "has alpha 0.7": (priorities + 0.1) ** 0.7,
        "adds eps after the power": priorities**0.6 + 0.1,
        "is one leaf off": np.roll((priorities + 0.1) ** 0.6, 1),
        "lost the update": before,
    }
    assert_frequencies(
        batch["obs"],
        dict(enumerate((priorities + 0.1) ** 0.6)),
        unlike={name: dict(enumerate(masses)) for name, masses in wrong.items()},
    )


def test_prioritized_when_the_priorities_outgrow_the_budget(open_store):
    store = open_store(capacity=500_000, seed=4, memory="1MiB", priority_alpha=1.0, priority_eps=0)
    group = np.arange(600_000) // 20_000
    store.extend(group=group.astype(np.uint8), priority=1 + group % 5)
    store.update_priorities(store[:20_000].ids, np.full(20_000, 10.0))
    masses = {index: 1 + index % 5 for index in range(5, 30)}
    assert_frequencies(store.sample(20_000)["group"], {**masses, 5: 10}, unlike={"lost the update": masses})


def test_a_handle_without_alpha_is_uniform_on_a_prioritized_store(open_store):
    with open_store(capacity=80, priority_alpha=1.0) as store:
        add_episodes(store, np.arange(80.0))
    batch = open_store(seed=5).sample(DRAWS)
    assert_uniform(batch["obs"], range(80))
    assert (batch.weights == 1).all()


def test_each_window_is_equally_likely(store):
    add_episodes(store)
    windows = {t: 1 for episode in EPISODES for t in episode[:-3]}
    by_episode = {t: 1 / len(episode[:-3]) for episode in EPISODES for t in episode[:-3]}
    clamped = {t: 4 if t == episode[-4] else 1 for episode in EPISODES for t in episode[:-3]}
    wrong = {"picks an episode first": by_episode, "slides a late start back": clamped}
    assert_frequencies(starts(store.sample_sequences(DRAWS, 4, fields="obs")), windows, unlike=wrong)


def test_padded_windows_start_anywhere(store):
    add_episodes(store)
    assert_uniform(starts(store.sample_sequences(DRAWS, 4, pad=True, fields="obs")), range(80))


def test_windows_across_episodes_start_anywhere_but_at_the_end_of_a_stream(store):
    add_episodes(store)
    batch = store.sample_sequences(DRAWS, 4, across_episodes=True, fields="obs")
    assert_uniform(starts(batch), [*range(31), *range(34, 77)])


def test_prioritized_windows_go_by_their_first_step(open_store):
    store = open_store(capacity=80, seed=6, priority_alpha=1.0, priority_eps=0)
    priorities = np.random.default_rng(0).uniform(1, 3, 80)
    add_episodes(store, priorities)
    valid = [t for episode in EPISODES for t in episode[:-3]]
    assert_frequencies(
        starts(store.sample_sequences(DRAWS, 4, fields="obs")),
        {t: priorities[t] for t in valid},
        unlike={"takes the window's mean": {t: priorities[t : t + 4].mean() for t in valid}},
    )


@pytest.mark.parametrize("alpha", [None, 1.0])
@pytest.mark.parametrize("across_episodes", [False, True])
def test_one_valid_window_in_ten_thousand_steps(open_store, alpha, across_episodes):
    store = open_store(capacity=200_000, seed=7, priority_alpha=alpha, priority_eps=0 if alpha else 1e-6)
    masses, t = {}, 0
    for block, windows in enumerate([1, 1, 3, 1, 4]):
        rare = counting(t, t + 15 + windows, end="terminated")
        store.extend(rare, stream=10_000 + block, priority=(rare["obs"] - t + 1.0) * 1e-3 if alpha else None)
        masses.update({t + k: k + 1 if alpha else 1 for k in range(windows)})
        t += 100
        filler = counting(t, t + 20_000) | {"terminated": np.ones(20_000, bool)}
        for stream, rows in enumerate(np.split(np.arange(20_000), 2000 if across_episodes else 1)):
            steps = {name: values[rows] for name, values in filler.items()}
            store.extend(steps, stream=20_000 * (block + 1) + stream, priority=5.0 if alpha else None)
        t += 20_000
    batches = [store.sample_sequences(500, 16, across_episodes=across_episodes, fields="obs") for _ in range(8)]
    assert all((np.diff(batch["obs"]) == 1).all() for batch in batches)
    wrong = {t: 1 if t % 20_100 == 0 else 0.5 for t in masses}
    assert_frequencies(
        np.concatenate([starts(batch) for batch in batches]), masses, unlike={"favours first windows": wrong}
    )


def test_windows_of_little_mass_follow_updates_and_eviction(open_store):
    """Nearly all the mass is on the last steps of episodes, where no window starts."""
    store = open_store(capacity=60_000, seed=10, priority_alpha=1.0, priority_eps=0, memory="1MiB")
    rng, masses, envs = np.random.default_rng(0), {}, np.arange(200)
    for turn in range(4):
        for time in range(100 * turn, 100 * turn + 100):
            done = (time + envs) % 20 == 19
            store.add_batch(obs=200 * time + envs, done=done, priority=done * 1e3)
        store.flush()
        first = int(store[:1]["obs"][0])
        chosen = first + rng.choice(len(store) - 2000, 30, replace=False)
        changes = {t: 0.0 for t in list(masses)[::3] if t >= first}
        changes |= {t: rng.uniform(1, 3) for t in chosen.tolist() if (t // 200 + t % 200) % 20 <= 12}
        store.update_priorities(store[np.array(list(changes)) - first].ids, list(changes.values()))
        masses = {t: mass for t, mass in (masses | changes).items() if t >= first and mass > 0}
        batch = store.sample_sequences(DRAWS // 10, 8, fields="obs")
        assert (np.diff(batch["obs"]) == 200).all()
        assert_frequencies(starts(batch), masses, unlike={"ignores the masses": dict.fromkeys(masses, 1)})


def test_windows_as_long_as_their_episodes_are_equally_likely(open_store):
    store = open_store(capacity=2450, seed=11, memory="1MiB")
    for t in range(0, 2500, 50):
        store.extend(counting(t, t + 50, end="truncated"))
    assert_uniform(starts(store.sample_sequences(DRAWS // 4, 50, fields="obs")), range(50, 2500, 50))


def test_a_mix_keeps_each_sources_distribution_and_shuffles_the_rows(open_store):
    online = open_store("online", capacity=40, seed=8, priority_alpha=1.0, priority_eps=0)
    online.extend(counting(0, 40), priority=np.arange(1.0, 41))
    demo = open_store("demo", capacity=10)
    demo.extend(counting(100, 110))
    mixed = replaydb.mix({"online": (online, 0.75), "demo": (demo, 0.25)})
    demos = dict.fromkeys(range(100, 110), 0.025)
    assert_frequencies(
        mixed.sample(DRAWS)["obs"],
        {t: 0.75 * (t + 1) / 820 for t in range(40)} | demos,
        unlike={"ignores priorities": dict.fromkeys(range(40), 0.75 / 40) | demos},
    )
    assert_uniform([np.argmax(mixed.sample(4).source == "demo") for _ in range(5000)], range(4))


def test_the_tree_does_not_drift(open_store):
    store = open_store(capacity=500, seed=9, priority_alpha=1.0, priority_eps=0)
    store.extend(counting(0, 100), priority=(np.arange(100) % 10 != 0) * 1.0)
    movable = np.flatnonzero(np.arange(100) % 10)
    ids, rng = store[movable].ids, np.random.default_rng(0)
    for _ in range(10_000):
        store.update_priorities(rng.choice(ids, 100), 10 ** rng.uniform(-8, 6, 100))
    last = rng.uniform(1e-8, 3e-8, 90)  # any residue of the large priorities would swamp these
    store.update_priorities(ids, last)
    assert_frequencies(
        store.sample(DRAWS)["obs"],
        dict(zip(movable.tolist(), last, strict=True)),
        unlike={"keeps a residue": dict(zip(movable.tolist(), last + 1e-8, strict=True))},
    )
    assert store.stats()["total_mass"] == pytest.approx(last.sum(), rel=1e-5, abs=0)
