"""Choosing episodes by condition, number or id, and what drop_episodes refuses."""

import contextlib

import numpy as np
import pytest

import replaydb

FAILED = [("success", "==", False)]


@pytest.fixture
def store(store):
    """A store of ten episodes, of which the first eight succeed at their last step."""
    last = np.arange(20) == 19
    for number in range(10):
        store.extend(success=last & (number < 8), done=last, t=np.arange(20), episode=np.full(20, number))
    return store


def numbers(episodes):
    return [episode.number for episode in episodes]


def left(store):
    return np.unique(store[:]["episode"]).tolist()


@pytest.mark.parametrize(
    ("where", "match", "expected"),
    [
        (FAILED, None, range(10)),
        (FAILED, "any", range(10)),
        (FAILED, "all", [8, 9]),
        (FAILED, "last", [8, 9]),
        ([("success", "==", True)], "any", range(8)),
        ([("success", "==", True)], "all", []),
        ([("success", "==", True)], "last", range(8)),
        ([("t", "==", 0), ("episode", ">", 6)], "any", [7, 8, 9]),
        ([("t", "==", 0)], "last", []),
    ],
)
def test_match_says_which_steps_must_meet_the_condition(store, where, match, expected):
    assert numbers(store.episodes(where=where, match=match)) == list(expected)
    assert numbers(store.view(where=where).episodes(match=match)) == list(expected)
    assert numbers(store.episodes(where=where, match=match, numbers=range(10))) == list(expected)


def test_numbers_and_ids_narrow_the_episodes_and_keep_their_order(store):
    ids = store[:].ids
    assert numbers(store.episodes(numbers=[7, -1, 2, 7])) == [2, 7, 9]
    assert numbers(store.episodes(numbers=3)) == numbers(store.episodes(ids=ids[65])) == [3]
    assert numbers(store.episodes(ids=np.array([[ids[199], ids[41]], [ids[40], -1]]))) == [2, 9]
    assert numbers(store.episodes(numbers={2, 3, 9}, ids=ids[60:], where=FAILED, match="all")) == [9]
    assert numbers(store.episodes(numbers=[])) == numbers(store.episodes(ids=[])) == []
    assert [episode.read()["episode"].tolist() for episode in store.episodes(ids=ids[45])] == [[2] * 20]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"numbers": [0, 10]}, replaydb.NotFoundError, "no episode 10: the store has 10"),
        ({"numbers": -11}, replaydb.NotFoundError, "no episode -11"),
        ({"numbers": [True, False]}, TypeError, "numbers"),
        ({"ids": [0.5]}, TypeError, "ids"),
        ({"where": FAILED, "match": "first"}, ValueError, "any, all or last"),
        ({"where": FAILED, "match": True}, TypeError, "'any', 'all' or 'last'"),
        ({"where": [("sucess", "==", 0)]}, replaydb.SchemaError, "no field 'sucess'"),
    ],
)
def test_a_wrong_choice_raises_at_the_call(store, arguments, error, message):
    with pytest.raises(error, match=message):
        store.episodes(**arguments)


def test_numbers_agree_over_many_segments_with_evictions_and_drops(open_store):
    store, rng = open_store(capacity=30_000, memory="1MiB"), np.random.default_rng(0)
    for turn in range(400):
        store.add_batch(x=np.zeros((100, 16)), done=rng.random(100) < 0.02)
        if turn % 50 == 25:
            store.drop_episodes(store.episodes(numbers=[-1, -30, 5]))
    listed = list(store.episodes())
    assert numbers(listed) == list(range(store.stats()["episodes"]))
    for count in (1, 1, 1, 2, 5, 300):
        chosen = sorted(rng.permutation(len(listed))[:count].tolist())
        firsts, lasts = ([listed[number].ids[at] for number in chosen] for at in (0, -1))
        assert numbers(store.episodes(ids=lasts)) == chosen
        assert [episode.ids[0] for episode in store.episodes(numbers=chosen)] == firsts


def test_numbers_stay_while_the_listed_episodes_are_dropped(store):
    seen = []
    for episode in store.episodes():
        seen.append((episode.number, episode.read()["episode"][0]))
        store.drop_episodes(episode)
    assert seen == [(number, number) for number in range(10)]


def test_a_listing_does_not_begin_again_after_a_restore(store):
    store.checkpoint()
    store.extend(success=[False] * 2, done=[True] * 2, t=[0, 0], episode=[10, 11])
    episodes = store.episodes()
    assert numbers(next(episodes) for _ in range(11)) == list(range(11))
    store.restore()
    with pytest.raises(replaydb.NotFoundError, match="start again"):
        next(episodes)


@pytest.mark.parametrize("bare", [2, [2, 7], np.array([2, 7]), np.int64(2), np.array(2), range(3)], ids=repr)
def test_bare_integers_are_refused(store, bare):
    for call in (store.drop_episodes, lambda episodes: store.view(episodes=episodes)):
        with pytest.raises(TypeError, match=r"store\.episodes\(ids=\.\.\.\) or store\.episodes\(numbers=\.\.\.\)"):
            call(bare)
    with pytest.raises(TypeError, match="Episode objects"):
        store.drop_episodes([next(store.episodes()), bare])
    assert len(store) == 200


def test_the_remedies_for_bare_integers_choose_the_right_episodes(store):
    assert len(store.view(episodes=store.episodes(numbers=[2, 7]))) == 40
    assert store.drop_episodes(store.episodes(numbers=[2, 7])) == 40
    assert store.drop_episodes(store.episodes(ids=store[:].ids[[2, 7]])) == 20
    assert left(store) == [1, 3, 4, 5, 6, 8, 9]


CHOOSERS = {
    "a view": lambda store, **match: store.view(where=FAILED).episodes(**match),
    "a condition": lambda store, **match: store.episodes(where=FAILED, **match),
    "a list": lambda store, **match: list(store.view(where=FAILED).episodes(**match))[::-1],
    "numbers too": lambda store, **match: store.episodes(where=FAILED, numbers=range(10), **match),
}


@pytest.mark.parametrize("choose", CHOOSERS.values(), ids=CHOOSERS)
def test_nothing_is_dropped_if_an_episode_meets_the_condition_in_only_some_steps(store, choose):
    with pytest.raises(ValueError, match=r"only 19 of its 20 steps.*match="):
        store.drop_episodes(choose(store))
    assert len(store) == 200


@pytest.mark.parametrize("told", ["when chosen", "when dropped"])
@pytest.mark.parametrize(("match", "kept"), [("any", 0), ("all", 8), ("last", 8)])
@pytest.mark.parametrize("choose", CHOOSERS.values(), ids=CHOOSERS)
def test_match_says_what_is_dropped(store, choose, match, kept, told):
    if told == "when chosen":
        assert store.drop_episodes(choose(store, match=match)) == 200 - 20 * kept
    else:
        assert store.drop_episodes(choose(store), match=match) == 200 - 20 * kept
    assert left(store) == list(range(kept))


@pytest.mark.parametrize(("match", "kept"), [(None, range(11)), ("last", [*range(8), 10]), ("any", [])])
def test_an_open_episode_that_succeeds_after_it_was_listed_is_tested_again(store, match, kept):
    store.add(success=False, done=False, t=0, episode=10)
    listed = list(store.episodes(where=FAILED, match=match, numbers=range(10 if match is None else 0, 11)))
    store.add(success=True, done=True, t=1, episode=10)
    with pytest.raises(ValueError, match="only 1 of its 2") if match is None else contextlib.nullcontext():
        store.drop_episodes(listed)
    assert left(store) == list(kept)


def test_an_open_episode_that_goes_on_meeting_the_condition_is_dropped_whole(store):
    store.add(success=False, done=False, t=0, episode=10)
    listed = list(store.episodes(where=[("episode", "==", 10)]))
    store.add(success=True, done=True, t=1, episode=10)
    assert store.drop_episodes(listed) == 2


def test_a_label_of_whole_episodes_needs_no_match(store):
    assert store.drop_episodes(store.view(where=[("episode", "in", [3, 4])]).episodes()) == 40
    assert left(store) == [0, 1, 2, 5, 6, 7, 8, 9]
