"""`view()`, which samples only the steps that meet a condition or belong to given episodes."""

import multiprocessing
import operator
import sys

import numpy as np
import pytest

import replaydb
from support.batches import labelled
from support.frequencies import assert_frequencies, assert_uniform
from support.threads import repeating

DRAWS = 60_000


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


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_a_drawn_step_meets_the_filter_while_another_thread_relabels(open_store, alpha):
    store = open_store(capacity=120, priority_alpha=alpha)
    ids = labelled(store)
    view = store.view(where=[("third", "==", 1)])
    rng = np.random.default_rng(0)
    with repeating(lambda: store.update(ids[2:], third=rng.integers(2, size=118))):
        assert all((view.sample(64)["third"] == 1).all() for _ in range(3000))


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
    """The frequencies hold after evictions, with uncommitted steps, and with priorities that change later."""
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
    # The frequencies of a wrong sampler, which replaces an excluded step by the next step that is allowed.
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
