"""The quantiles and the sample of `field_stats`."""

import numpy as np
import pytest

from replaydb import Field

FRACTIONS = np.array([0, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 1])


def assert_ranks(found, values):
    """`values` has a column for each element, and `found` too."""
    assert found.shape == (len(FRACTIONS), *values.shape[1:])
    low, high = (np.nanquantile(values, (FRACTIONS + error).clip(0, 1), axis=0) for error in (-0.001, 0.001))
    assert ((low <= found) & (found <= high)).all()
    assert np.array_equal(found[[0, -1]], [np.nanmin(values, 0), np.nanmax(values, 0)])


def test_quantiles_of_any_distribution_in_any_order_are_within_a_thousandth_in_rank(open_store):
    random, t = np.random.default_rng(0), np.arange(300_000.0)
    columns = [
        random.normal(size=len(t)),
        random.standard_cauchy(len(t)) ** 5,
        t,
        -t,
        t * (-1) ** t,
        (len(t) - t) * (-1) ** t,
        t % 2048,
        random.integers(3, size=len(t)),
        np.where(t % 3, np.nan, np.sin(t / 9000) + 1e9),
        np.ones(len(t)),
    ]
    store = open_store(capacity=len(t))
    store.extend(x=(values := np.stack(columns, 1)), t=np.int64(t))
    stats = store.field_stats(quantiles=FRACTIONS)
    assert_ranks(stats["x"]["quantiles"], values)
    assert_ranks(stats["t"]["quantiles"], t)
    assert "quantiles" not in store.field_stats("t")["t"]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "float16", "float64"])
@pytest.mark.parametrize("steps", [1, 2, 7, 2000])
def test_few_values_give_numpys_quantiles(open_store, dtype, steps):
    values = np.random.default_rng(0).integers(-100, 100, (steps, 2, 3)).astype(dtype)
    store = open_store(capacity=steps)
    store.extend(x=values)
    found = store.field_stats(quantiles=FRACTIONS[::-1])["x"]["quantiles"]
    np.testing.assert_allclose(found, np.quantile(np.float64(values), FRACTIONS[::-1], axis=0), atol=1e-9)


def test_pictures_have_quantiles_by_channel_and_absent_values_none(open_store):
    fields = {"tags": Field((None, 2), "float32"), "rare": Field((), "float64", optional=True)}
    store, random = open_store(capacity=100, fields=fields), np.random.default_rng(0)
    pictures = random.integers(0, [50, 150, 256], (20, 32, 40, 3), np.uint8)
    tags = [random.random((t % 4, 2), np.float32) for t in range(20)]
    store.extend(
        last=pictures, first=np.moveaxis(pictures, 3, 1) / np.float32(255), tags=tags, edge=[-np.inf, np.inf] * 10
    )
    stats = store.field_stats(quantiles=FRACTIONS)
    assert_ranks(stats["last"]["quantiles"], pictures.reshape(-1, 3))
    assert_ranks(stats["first"]["quantiles"], np.float64(pictures.reshape(-1, 3) / np.float32(255)))
    assert_ranks(stats["tags"]["quantiles"], np.concatenate(tags, dtype=np.float64))
    assert np.isnan(stats["rare"]["quantiles"]).all()
    assert stats["edge"]["quantiles"][[3, 5]].tolist() == [-np.inf, np.inf]


def test_more_elements_than_the_budget_has_sketches_for_take_several_passes(open_store):
    store = open_store(capacity=3000, memory="4MiB")
    values = np.random.default_rng(0).normal(np.arange(300), 1, (3000, 300))
    store.extend(a=values[:, :170], b=values[:, 170:])
    stats, plain = store.field_stats(quantiles=FRACTIONS), store.field_stats()
    assert_ranks(np.hstack([stats["a"]["quantiles"], stats["b"]["quantiles"]]), values)
    assert all(np.array_equal(stats[name][kind], plain[name][kind]) for name in plain for kind in plain[name])


def test_max_steps_reads_the_same_fair_sample_each_time(open_store):
    store = open_store(capacity=100_000)
    store.extend(t=np.arange(100_000))
    first, again = (store.field_stats(quantiles=[0.1, 0.9], max_steps=5000)["t"] for _ in range(2))
    assert first["count"] == 5000 and all(np.array_equal(first[kind], again[kind]) for kind in first)
    np.testing.assert_allclose([first["mean"], *first["quantiles"]], [50_000, 10_000, 90_000], atol=1500)
    assert store.field_stats(max_steps=10**9)["t"]["count"] == 100_000


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"quantiles": [1, 99]}, ValueError),
        ({"quantiles": [np.nan]}, ValueError),
        ({"quantiles": 0.5}, TypeError),
        ({"max_steps": 0}, ValueError),
    ],
)
def test_wrong_options_are_refused(store, options, error):
    with pytest.raises(error, match=r"quantile|max_steps"):
        store.field_stats(**options)
