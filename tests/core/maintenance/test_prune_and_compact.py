"""replaydb.prune and replaydb.compact."""

import time

import numpy as np
import pytest

import replaydb
from support.batches import assert_same_batch, counting, directory_bytes
from support.frequencies import assert_uniform

KEPT = [*range(0, 6), *range(8, 15), *range(16, 26)]


@pytest.fixture
def with_short_episodes(open_store):
    """Counters go on from one episode to the next, so only the store's own records can show a gap."""
    with open_store(capacity=100, priority_alpha=1.0, priority_eps=0) as store:
        for start, stop, end in [
            (0, 6, None),
            (6, 8, "truncated"),
            (8, 15, None),
            (15, 16, None),
            (16, 24, "terminated"),
        ]:
            store.extend(counting(start, stop, end=end), priority=np.arange(start, stop) + 1)
            store.end_episode()
        store.extend(counting(24, 26), priority=[25, 26])
        store.checkpoint("before", state=b"model")
        return store[:]


def noise(steps):
    return np.frombuffer(np.random.default_rng(0).bytes(steps * 10_000), np.uint8).reshape(steps, 10_000)


def test_pruning_from_the_middle_keeps_ids_priorities_and_uniform_sampling(open_store, path, with_short_episodes):
    assert replaydb.prune(path, shorter_than=3) == {"steps_dropped": 3, "steps_kept": 23, "episodes_dropped": 2}
    store = open_store(seed=0)
    assert store[:].ids.tolist() == with_short_episodes.ids[KEPT].tolist()
    assert_uniform(store.sample(30_000)["obs"], KEPT)
    assert store.stats()["episodes"] == 4
    prioritized = open_store(priority_alpha=1.0)
    assert prioritized.priorities(store[:].ids) == pytest.approx(np.add(KEPT, 1))
    assert prioritized.update_priorities(with_short_episodes.ids[[6, 7, 15]], [1, 1, 1]) == 0


def test_nothing_crosses_a_pruned_gap(open_store, path, with_short_episodes):
    replaydb.prune(path, shorter_than=3)
    store = open_store(seed=0)
    windows = store.sample_sequences(20_000, 3, across_episodes=True)["obs"]
    assert (np.diff(windows) == 1).all()
    assert_uniform(windows[:, 0], [*range(0, 4), *range(8, 13), *range(16, 24)])
    batch = store.sample(1000, n_step=30)
    assert set(batch["next_obs"].tolist()) == {6, 15, 24, 26}


def test_an_open_episode_is_spared_and_goes_on(open_store, path, with_short_episodes):
    assert replaydb.prune(path, return_below=1e9)["steps_kept"] == 2
    store = open_store()
    store.extend(counting(26, 28))
    assert [episode.read()["obs"].tolist() for episode in store.episodes()] == [[24, 25, 26, 27]]


def test_an_open_episode_can_be_cut_after_all_its_steps_are_pruned(open_store, path, with_short_episodes):
    replaydb.prune(path, keep_last=0)
    store = open_store()
    store.end_episode()
    store.extend(counting(26, 27))
    assert store[0].is_first


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({"keep_last": 4}, range(22, 26)),
        ({"keep_last": 0}, []),
        ({"keep_last": "1k"}, range(26)),
        ({"return_below": 15}, [*range(6), *range(8, 26)]),
        ({"shorter_than": 3, "keep_last": 20}, KEPT[6:]),
        ({"older_than": "1h"}, range(26)),
    ],
    ids=str,
)
def test_rules_take_their_steps_and_leave_checkpoints_whole(open_store, path, with_short_episodes, rules, kept):
    planned = replaydb.prune(path, **rules, dry_run=True)
    assert len(open_store(mode="r")) == 26
    assert replaydb.prune(path, **rules) == planned
    assert planned["steps_kept"] == len(kept)
    replaydb.compact(path)
    store = open_store()
    assert store[:]["obs"].tolist() == list(kept)
    assert store.restore("before").state == b"model"
    assert_same_batch(store[:], with_short_episodes)


@pytest.mark.slow
def test_older_than_goes_by_the_time_of_adding(open_store, path):
    with open_store(capacity=100) as store:
        store.extend(counting(0, 5))
        store.flush()
        time.sleep(1.5)
        between = time.time() - 0.75
        store.extend(counting(5, 8))
    replaydb.prune(path, older_than=time.time() - between)
    assert open_store()[:]["obs"].tolist() == [5, 6, 7]


def test_max_size_keeps_the_newest_and_compact_returns_the_space(open_store, path):
    rows = noise(2000)
    with open_store(capacity=2000) as store:
        store.extend(x=rows)
    reader = open_store(mode="r", memory="1MiB")
    kept = replaydb.prune(path, max_size="5MB")["steps_kept"]
    assert 5e6 - 2 * 2**20 <= kept * 10_000 <= 5e6
    before = directory_bytes(path)
    result = replaydb.compact(path)
    assert result["bytes_before"] - result["bytes_after"] == pytest.approx(before - directory_bytes(path), rel=0.05)
    assert directory_bytes(path) < 11e6
    np.testing.assert_array_equal(reader[:]["x"], rows[-kept:])


def test_a_live_writer_stops_every_change(store, path):
    store.extend(counting(0, 5))
    for change in (
        lambda: replaydb.prune(path, keep_last=1),
        lambda: replaydb.compact(path),
        lambda: replaydb.verify(path, repair=True),
    ):
        with pytest.raises(replaydb.BusyError):
            change()
    assert len(store) == 5


@pytest.mark.parametrize(
    "rules", [{}, {"older_than": "soon"}, {"older_than": -1}, {"return_below": float("nan")}], ids=str
)
def test_bad_rules_drop_nothing(open_store, path, with_short_episodes, rules):
    with pytest.raises(ValueError):
        replaydb.prune(path, **rules)
    assert len(open_store()) == 26


def test_a_missing_store_is_not_created(path):
    for call in (lambda path: replaydb.prune(path, keep_last=1), replaydb.compact, replaydb.verify):
        with pytest.raises(replaydb.NotFoundError):
            call(path)
    assert not path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("order", ["fresh old", "old fresh", "old fresh old", "fresh old fresh"])
@pytest.mark.parametrize("rules", [{}, {"shorter_than": 2}, {"keep_last": 7}], ids=str)
def test_older_than_takes_the_old_steps_in_any_order(open_store, path, order, rules):
    for name, start in (("old", 0), ("fresh", 100)):
        with open_store(name, capacity=10) as store:
            store.extend(counting(start, start + 4, end="terminated"))
            store.extend(counting(start + 4, start + 5, end="terminated"))
        if name == "old":
            time.sleep(0.1)
            between = time.time()
            time.sleep(0.3)
    replaydb.merge([path.with_name(name) for name in order.split()], path)
    merged = open_store(mode="r")[:]["obs"].tolist()[-rules.get("keep_last", 0) :]
    kept = [t for t in merged if t >= 100 and (t != 104 or "shorter_than" not in rules)]
    assert replaydb.prune(path, older_than=time.time() - between, **rules)["steps_kept"] == len(kept)
    assert open_store()[:]["obs"].tolist() == kept
