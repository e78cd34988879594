"""A mix without shares, which draws as from one store."""

import itertools
import pickle

import numpy as np
import pytest

import replaydb
from support.batches import assert_same_batch, counting
from support.frequencies import assert_frequencies, assert_uniform
from support.threads import repeating


@pytest.fixture
def three(open_store):
    """An empty store, one with the steps 0 to 3, and one with 4 to 19. Each has one episode."""

    def make(**options):
        stores = {name: open_store(name, capacity=100, seed=0, **options) for name in ("empty", "small", "large")}
        stores["small"].extend(counting(0, 4, end="terminated"))
        stores["large"].extend(counting(4, 20, end="terminated"))
        return stores

    return make


def test_each_step_is_as_likely_in_batches_of_any_size(three):
    stores = three()
    mixed = replaydb.mix(stores)
    assert_uniform([mixed.sample(1)["obs"] for _ in range(20_000)], range(20))
    batch = mixed.sample(400_000, n_step=2)
    assert_uniform(batch["obs"][::2] * 20 + batch["obs"][1::2], range(400))
    assert batch.source.tolist() == np.where(batch["obs"] < 4, "small", "large").tolist()
    assert len(mixed) == 20 and sorted(t for batch in mixed.epoch(3) for t in batch["obs"]) == list(range(20))
    assert mixed.field_stats("obs", quantiles=[0.5])["obs"]["quantiles"] == [9.5]
    assert_same_batch(pickle.loads(pickle.dumps(mixed)).sample(9, seed=1), mixed.sample(9, seed=1))
    stores["empty"].extend(counting(20, 30))
    stores["large"].clear()
    with mixed.batches(20_000) as batches:
        assert_uniform(next(batches)["obs"], [*range(4), *range(20, 30)])


def test_views_nested_mixes_and_the_newest_steps_count_by_their_size(three):
    stores = three()
    late = stores["large"].view(where=[("obs", ">=", 14)])
    nested = replaydb.mix({"inner": replaydb.mix({"a": stores["empty"], "b": stores["small"]}), "late": late})
    assert_uniform(nested.sample(30_000)["obs"], [*range(4), *range(14, 20)])
    assert_uniform(replaydb.mix(stores).sample(30_000, last=6)["obs"], [*range(4), *range(14, 20)])


@pytest.mark.parametrize(("length", "starts"), [(3, [0, 1, *range(4, 18)]), (5, range(4, 16))])
def test_each_window_is_as_likely(three, length, starts):
    mixed = replaydb.mix(three())
    assert_uniform(mixed.sample_sequences(30_000, length)["obs"][:, 0], starts)
    assert_uniform(mixed.sample_sequences(30_000, length, pad=True)["obs"][:, 0], range(20))
    with pytest.raises(replaydb.EmptyError, match="no source of the mix has a window of 17 steps"):
        mixed.sample_sequences(1, 17)


def test_rare_windows_are_as_likely_too(three):
    stores = three()
    stores["empty"].resize(10_000)
    stores["empty"].extend(counting(20, 8000) | {"terminated": np.ones(7980, bool)})
    assert_uniform(replaydb.mix(stores).sample_sequences(30_000, 3)["obs"][:, 0], [0, 1, *range(4, 18)])


def test_a_discounts_shape_does_not_depend_on_the_sources_drawn(open_store):
    stores = {name: open_store(name, capacity=9, seed=0) for name in ("one", "two")}
    stores["one"].add(obs=1, reward=1.0)
    stores["two"].add(obs=2, reward=[1.0, 1.0])
    batches = [replaydb.mix(stores).sample(1, fields="obs") for _ in range(20)]
    assert {(batch["obs"][0], batch.discount.shape) for batch in batches} == {(1, (1,)), (2, (1,))}


def test_distinct_steps_are_distinct_across_the_sources(three):
    mixed = replaydb.mix(three())
    pairs = np.array([mixed.sample(2, replace=False, last=6)["obs"] for _ in range(30_000)])
    assert_uniform(pairs @ [20, 1], [20 * a + b for a, b in itertools.permutations([*range(4), *range(14, 20)], 2)])
    assert sorted(mixed.sample(20, replace=False)["obs"]) == list(range(20))
    with pytest.raises(replaydb.EmptyError, match="the mix has 20 steps"):
        mixed.sample(21, replace=False)


def test_priorities_and_weights_are_those_of_one_store(three):
    mixed = replaydb.mix(three(priority_alpha=1, priority_eps=0))
    (whole,) = mixed.epoch(20)
    assert mixed.update_priorities(whole.ids, 2.0 + whole["obs"]) == 20
    batch = mixed.sample(40_000, beta=1)
    masses = {t: 2 + t for t in range(20)}
    by_size = {t: mass * (4 / 14 if t < 4 else 16 / 216) for t, mass in masses.items()}
    assert_frequencies(batch["obs"], masses, unlike={"splits by size": by_size})
    np.testing.assert_allclose(batch.weights, 2 / (2 + batch["obs"]), rtol=1e-5)


@pytest.mark.parametrize(("last", "share"), [(None, 0.2), (4, 0.5)])
def test_a_limiter_is_charged_its_stores_part(three, open_store, last, share):
    limited = open_store("limited", capacity=100, limiter=replaydb.Limiter(10, tolerance=100, timeout=0.01))
    limited.extend(counting(0, 4))
    mixed, drawn = replaydb.mix({"limited": limited, "large": three()["large"]}), 0
    with pytest.raises(replaydb.TimeoutError):
        for _ in range(2000):
            drawn += len(mixed.sample(1, last=last).ids)
    assert 100 < drawn * share < 170  # It admits about 130 samples.


def test_a_source_may_be_cleared_during_the_draws(three):
    stores = three()
    mixed = replaydb.mix(stores)

    def refill():
        stores["small"].extend(counting(0, 4))
        stores["small"].clear()

    with repeating(refill):
        assert all(len(mixed.sample(64).ids) == 64 for _ in range(3000))


def test_what_would_need_a_guess_is_refused(three, open_store):
    stores = three()
    with pytest.raises(replaydb.EmptyError, match="no source of the mix has a step"):
        replaydb.mix({"empty": stores["empty"]}).sample(1)
    with pytest.raises(TypeError, match="without shares"):
        replaydb.mix({"small": stores["small"], "large": (stores["large"], 0.5)})
    with pytest.raises(ValueError, match="'small' and 'other' differ in priority_alpha"):
        replaydb.mix({"small": stores["small"], "other": open_store("other", capacity=9, priority_alpha=0.6)})
    stores["empty"].add(obs=1.5)
    with pytest.raises(replaydb.SchemaError, match="obs"):
        replaydb.mix(stores).sample(1)
