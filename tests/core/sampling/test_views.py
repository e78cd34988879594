"""Offsets, epochs, views and field_stats. The model test has them together with everything else."""

import contextlib
import multiprocessing
import operator
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import counting
from support.frequencies import assert_frequencies, assert_uniform

DRAWS = 60_000


def labelled(store, steps=120, length=10, **options):
    t = np.arange(steps)
    flags = {"done": t % length == length - 1, "next_obs": t + 1, "reward": np.ones(steps)}
    return store.extend(obs=t, third=t % 3, task=np.where(t < steps // 2, "push", "lift"), **flags, **options)


def test_offsets_of_a_draw_repeat_the_nearest_step(store):
    labelled(store)
    batch = store.sample(200, offsets={"obs": [-2, 0], "task": [0], "reward": range(4)}, fields="next_obs")
    t = batch["next_obs"] - 1
    assert list(batch) == ["obs", "task", "next_obs", "reward"] and batch["task"].shape == (200, 1)
    assert np.array_equal(batch["obs"], np.stack([np.maximum(t - 2, t // 10 * 10), t], 1))
    assert np.array_equal(batch.padded["reward"], t[:, None] % 10 + np.arange(4) > 9)
    mixed = replaydb.mix({"a": (store, 1), "b": (store.view(where=[("third", "==", 0)]), 1)})
    for source in (store, mixed):
        for batch in (next(source.batches(9, offsets={"obs": [0, 1]})), next(source.epoch(9, offsets={"obs": [0, 1]}))):
            assert np.array_equal(batch["obs"][:, 1] == batch["obs"][:, 0], batch.padded["obs"][:, 1])


def test_offsets_go_with_n_step_unless_they_name_what_that_sums(store):
    labelled(store)
    batch = store.sample(50, n_step=3, gamma=1, offsets={"obs": [0, 3]})
    assert np.array_equal(batch["reward"], np.minimum(3, 10 - batch["obs"][:, 0] % 10))
    for name in ("reward", "done", "next_obs"):
        with pytest.raises(ValueError, match=f"'{name}' cannot have offsets with n_step"):
            store.sample(1, n_step=2, offsets={name: [0]})


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ({"ob": [0]}, replaydb.SchemaError, "no field 'ob'"),
        ({"obs": []}, ValueError, "'obs' are empty"),
        ({"obs": [0.5]}, TypeError, "'obs' must hold int64"),
        ({"obs": 3}, TypeError, "lists of steps"),
        ({"obs": [2**40]}, ValueError, "32 bits"),
    ],
)
def test_wrong_offsets_are_named(store, offsets, error, message):
    labelled(store)
    with pytest.raises(error, match=message):
        store.sample(1, offsets=offsets)


def test_reads_by_id_take_the_shape_of_the_ids(store):
    ids = labelled(store)
    assert store.get(ids[:4].reshape(2, 2), offsets={"task": [0, 1, 2]})["task"].shape == (2, 2, 3)
    assert store.get_sequences(ids[8], 3).mask.tolist() == [True, True, False]
    assert store.get_sequences([], 3)["obs"].shape == (0, 3)
    assert store.get([], offsets={"obs": [0, 1]})["obs"].shape == (0, 2)


def test_an_epoch_repeats_with_a_seed_and_puts_any_step_anywhere(store):
    labelled(store, 12)

    def order(**options):
        return np.concatenate([batch["obs"] for batch in store.epoch(5, **options)]).tolist()

    assert len(store.epoch(5)) == 3 and order(shuffle=False) == list(range(12))
    assert order(seed=1) == order(seed=1, prefetch=0) != order(seed=2) and order() != order()
    orders = np.array([next(store.epoch(12, seed=seed, prefetch=0, fields="obs"))["obs"] for seed in range(20_000)])
    assert_uniform(orders[:, 0] * 12 + orders[:, 1], [pair for pair in range(144) if pair % 13])


@pytest.mark.parametrize("how", ["evicted", "dropped", "cleared"])
def test_steps_that_go_are_left_out_of_an_epoch_also_from_queued_batches(open_store, how):
    store = open_store(capacity=120)
    ids = labelled(store)
    epoch = store.epoch(7, prefetch=4)
    first = set(next(epoch).ids.tolist())
    {
        "evicted": lambda: labelled(store, 50),
        "dropped": lambda: store.drop_episodes(store.episodes(ids=ids[:50])),
        "cleared": store.clear,
    }[how]()
    rest = list(epoch)
    kept = set() if how == "cleared" else set(ids[50:].tolist()) - first
    assert sorted(step_id for batch in rest for step_id in batch.ids.tolist()) == sorted(kept)
    assert all(len(batch.ids) == 7 for batch in rest[:-1]) and next(epoch, None) is None


def test_an_epoch_of_windows_needs_padding(store):
    labelled(store, 20)
    assert sum(batch.mask.sum() for batch in store.epoch(8, length=2, pad=True)) == 38
    with pytest.raises(ValueError, match="pad=True"):
        store.epoch(8, length=2)


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ([("tsak", "==", "push")], replaydb.SchemaError, "no field 'tsak'.*'task'"),
        ([("task", "=", "push")], ValueError, "'=' is no operator; use =="),
        ([("task", "==", 3)], replaydb.SchemaError, "'task' holds str, so compare it with a text"),
        ([("third", "<", "3")], replaydb.SchemaError, "'third' holds int64, so compare it with a number"),
        ([("task", "in", "push")], TypeError, "'task': 'in' takes a list"),
        ([("third", "==", [1, 2])], TypeError, "'third'.*'in' takes several"),
        ([("pose", ">", 0)], replaydb.SchemaError, r"'pose' is float64 \(3,\).*add_field"),
        (("third", "==", 1), TypeError, "a list of"),
    ],
)
def test_a_wrong_clause_is_named(store, where, error, message):
    labelled(store, pose=np.zeros((120, 3)))
    with pytest.raises(error, match=message):
        store.view(where=where)


def test_numbers_are_compared_as_they_are_stored(store):
    store.extend(x=np.float32([0.1, np.nan, 2]), big=np.uint64([2**64 - 1, 2**64 - 2, 0]))
    counts = {
        ("x", "==", 0.1): 1,
        ("x", ">", 0.1): 1,
        ("x", "!=", 2): 2,
        ("x", "in", (np.nan, 2)): 1,
        ("x", "<", 1e300): 2,
    }
    counts |= {("big", "==", 2**64 - 1): 1, ("big", ">", -1): 3, ("big", "==", np.False_): 1}
    assert {clause: len(store.view(where=[clause])) for clause in counts} == counts


def test_a_view_of_an_empty_store_fills_and_an_empty_one_says_so(store):
    view = store.view(where=[("task", "==", "lift")])
    assert len(view) == 0
    ids = labelled(store)
    assert len(view) == 60
    store.update(ids, task="push")
    with pytest.raises(replaydb.EmptyError, match="in the view"):
        view.sample(1)


def test_a_view_follows_updates_that_were_folded_meanwhile(open_store):
    store, rng = open_store(capacity=200_000, priority_alpha=1), np.random.default_rng(0)
    labels = np.zeros(200_000, np.int8)
    ids = store.extend(label=labels)
    store.flush()
    views = [handle.view(where=[("label", "==", 1)]) for handle in (store, open_store(mode="r"))]
    for count in (10, 190_000, 190_000, 190_000, 5):
        chosen = rng.permutation(len(ids))[:count]
        labels[chosen] = rng.integers(2, size=count) if count > 10 else 1
        store.update(ids[chosen], label=labels[chosen])
        store.flush()
        for view in views:
            assert len(view) == labels.sum() and view.sample(500)["label"].all()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_view_goes_to_another_process(store, method):
    labelled(store)
    view = store.view(where=[("third", "in", {0})], episodes=list(store.episodes())[1:3])
    with multiprocessing.get_context(method).Pool(1) as pool:
        drawn = pool.apply_async(operator.methodcaller("sample", 500), [view]).get(60)
    assert sorted(set(drawn["obs"].tolist())) == list(range(12, 30, 3))


def test_a_forked_view_keeps_an_episode_whose_named_step_was_evicted(open_store):
    store = open_store(capacity=20)
    view = store.view(episodes=store.episodes(ids=labelled(store, 20)[:1]))
    labelled(store, 7)
    store.flush()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(len(view)))
    child.start()
    child.join()
    assert child.exitcode == len(view) == 3


def test_a_view_finds_an_episode_that_is_committed_later(open_store):
    store = open_store(capacity=100, commit_interval=1000)
    labelled(store, 10)
    store.flush()
    view = open_store(mode="r").view(episodes=store.episodes(ids=labelled(store, 10)[:1]))
    assert len(view) == 0
    store.flush()
    assert len(view) == 10


def test_episodes_may_come_in_an_array(store):
    labelled(store)
    shuffled = np.random.default_rng(0).permutation(list(store.episodes()))
    assert len(store.view(episodes=shuffled[:3])) == store.drop_episodes(shuffled[:3]) == 30


def test_an_episodes_ids_leave_out_what_has_gone(open_store):
    store = open_store(capacity=20)
    ids = labelled(store, 20)
    first, _ = store.episodes()
    labelled(store, 7)
    assert first.ids.tolist() == ids[7:10].tolist()
    with pytest.raises(TypeError, match=r"pass its \.ids"):
        store.update(first, third=0)
    labelled(store, 7)
    assert store.update(first.ids, third=0) == 0


@contextlib.contextmanager
def repeating(action):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_a_drawn_step_meets_the_filter_while_another_thread_relabels(open_store, alpha):
    store = open_store(capacity=120, priority_alpha=alpha)
    ids = labelled(store)
    view = store.view(where=[("third", "==", 1)])
    rng = np.random.default_rng(0)
    with repeating(lambda: store.update(ids[2:], third=rng.integers(2, size=118))):
        assert all((view.sample(64)["third"] == 1).all() for _ in range(3000))


def test_an_epoch_gives_no_step_twice_beside_other_writers(open_store):
    store, other = (open_store(capacity=10**6, shared=True, commit_interval=1000) for _ in range(2))
    store.add(t=0)
    with repeating(lambda: (store.add(t=1), time.sleep(1e-4))):
        for _ in range(30):
            epoch = store.epoch(4096, prefetch=0)
            other.extend(t=[2] * 5)
            other.flush()
            batches = list(epoch)
            ids = np.concatenate([batch.ids for batch in batches])
            assert len(set(ids.tolist())) == len(ids)


def test_an_epoch_does_not_end_early_when_the_file_is_rewritten(open_store, path):
    with open_store(capacity=120) as store:
        store.drop_episodes(store.episodes(ids=labelled(store)[50]))
    epoch = open_store(mode="r").epoch(2, prefetch=0)
    next(epoch)
    replaydb.compact(path)
    with pytest.raises(replaydb.NotFoundError, match="start another epoch"):
        list(epoch)


def test_prioritized_views_share_their_part_of_the_budget(open_store):
    store = open_store(capacity=500_000, priority_alpha=1.0, memory="32MiB")
    store.extend(k=np.arange(500_000, dtype=np.int32) % 30)
    views = [store.view(where=[("k", "==", k)]) for k in range(30)]
    for k, view in enumerate(views):
        assert (view.sample(64)["k"] == k).all()
    assert store.stats()["memory_bytes"] <= 32 << 20


@pytest.mark.parametrize("alpha", [None, 1.0])
@pytest.mark.parametrize("chosen", ["view", "dropped", "both"])
def test_frequencies(open_store, alpha, chosen):
    """After evictions, with steps that are not committed, and with priorities that change later."""
    store = open_store(capacity=200, seed=1, priority_alpha=alpha, priority_eps=0)
    t, priorities = np.arange(230), np.random.default_rng(0).exponential(1, 230) + 0.2
    ids = labelled(store, 230)
    source, kept = store, t >= 30
    if chosen != "dropped":
        source, kept = store.view(where=[("third", "!=", 1)]), kept & (t % 3 != 1)
        source.sample(1)
        store.update(ids[100:104], third=[0, 1, 1, 0])
        kept[100:104] = True, False, False, True
    if chosen != "view":
        store.drop_episodes(store.episodes(ids=ids[[55, 61, 150]]))
        kept &= ~np.isin(t // 10, [5, 6, 15])
    if alpha:
        store.update_priorities(ids, priorities)
    masses = priorities if alpha else np.ones(230)
    # What a sampler gives that moves on from a step that it may not take.
    passed_on = np.bincount(np.minimum(np.searchsorted(t[kept], t[30:]), kept.sum() - 1), masses[30:])
    wrong = {"takes the next step that it may": dict(zip(t[kept], passed_on, strict=True))}
    if alpha:
        wrong["ignores priorities"] = dict.fromkeys(t[kept], 1)
    assert_frequencies(source.sample(DRAWS)["obs"], dict(zip(t[kept], masses[kept], strict=True)), unlike=wrong)
    starts = kept & (t % 10 <= 6)
    wrong = {"takes short windows too": dict(zip(t[kept], masses[kept], strict=True))}
    drawn = source.sample_sequences(DRAWS // 2, 4, fields="obs")["obs"][:, 0]
    assert_frequencies(drawn, dict(zip(t[starts], masses[starts], strict=True)), unlike=wrong)


@pytest.mark.parametrize("across", [False, True])
def test_rare_windows_keep_to_the_view_and_avoid_dropped_steps(open_store, across):
    store = open_store(capacity=10**5, seed=0)
    t = np.arange(40_000)
    long = np.isin(t // 50, [10, 300, 301, 600])
    ids = store.extend(obs=t, odd=t % 2, done=np.where(long, t % 50 == 49, True))
    store.flush()
    if across:
        store.drop_episodes(store.episodes(ids=ids[~long & (t % 25 == 0)]))
        store.drop_episodes(store.episodes(ids=ids[~long & (np.roll(long, 1) | np.roll(long, -1))]))
    view = store.view(where=[("odd", "==", 1)])
    store.sample_sequences(8, 45, across_episodes=across)
    store.drop_episodes(store.episodes(ids=ids[600 * 50]))
    firsts = [*range(500, 506), *(range(15000, 15056) if across else [*range(15000, 15006), *range(15050, 15056)])]
    for source, starts in ((store, firsts), (view, firsts[1::2]), (store, firsts)):
        assert_uniform(source.sample_sequences(30_000, 45, across_episodes=across, fields=[]).ids[:, 0], starts)


def test_field_stats_are_per_element_and_per_channel(open_store):
    rng = np.random.default_rng(0)
    steps = {"chunk": rng.normal(1e6, 1, (700, 16, 7)), "last": rng.integers(0, 256, (700, 48, 64, 3), np.uint8)}
    steps |= {"first": rng.random((700, 3, 16, 16), np.float32), "flag": rng.random(700) < 0.3}
    steps |= {"wide": rng.random((700, 50, 32), np.float32), "agents": rng.random((700, 4, 10, 12), np.float32)}
    store = open_store(capacity=1000)
    store.extend(steps, task=["a"] * 700)
    stats = store.field_stats()
    assert list(stats) == list(steps)
    for name, axes in {"chunk": 0, "last": (0, 1, 2), "first": (0, 2, 3), "flag": 0, "wide": 0, "agents": 0}.items():
        assert stats[name]["count"] == 700
        for figure in ("mean", "std", "min", "max"):
            wanted = getattr(steps[name].astype(float), figure)(axes)
            np.testing.assert_allclose(stats[name][figure], wanted, rtol=1e-9, strict=True)
    with pytest.raises(replaydb.SchemaError, match="'task' holds str"):
        store.field_stats("task")
    mixed = replaydb.mix({"empty": (open_store("empty", capacity=1), 1), "full": (store, 1)})
    assert mixed.field_stats("flag")["flag"]["count"] == 700


def test_field_stats_count_what_is_there(open_store):
    store = open_store(capacity=10, fields={"goal": Field((2,), float, optional=True), "path": Field((None, 2), float)})
    store.extend(counting(0, 3), goal=[None, [1, np.nan], [3, 4]], path=[[[0, 0]], [], [[3, 3], [6, 0]]])
    stats = store.field_stats(["goal", "path"])
    assert (stats["goal"]["count"], stats["goal"]["mean"].tolist(), stats["path"]["mean"].tolist()) == (
        2,
        [2, 4],
        [3, 1],
    )
    part = store.view(where=[("obs", "==", 0)]).field_stats("goal")["goal"]
    assert part["count"] == 0 and np.isnan(part["mean"]).all()
