"""`field_stats()`, against NumPy."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import counting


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


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("shape", [(), (5,), (383,), (1000,), (33, 47, 3), (3, 33, 47), (300, 301)])
def test_each_dtype_and_shape_agrees_with_numpy(store, dtype, shape):
    rng, steps = np.random.default_rng(0), int(np.clip(300_000 // np.prod(shape), 3, 997))
    top = 2 if dtype == "bool" else min(np.iinfo(dtype).max, 10**9) + 1 if dtype[0] in "iu" else 1000
    values = (top - 1 - rng.integers(min(top, 50), size=(steps, *shape))).astype(dtype)  # far from zero
    if dtype[0] == "f":
        values[1:][rng.random(values[1:].shape) < 0.1] = np.nan
    store.resize(steps)
    store.extend(x=values)
    stats = store.field_stats()["x"]
    axes = {shape: 0, (): None, (3,): (0, 2, 3) if shape[:1] == (3,) else (0, 1, 2)}[stats["mean"].shape]
    for figure in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(stats[figure], getattr(np, f"nan{figure}")(values.astype(float), axes), rtol=1e-9)


def test_a_few_long_values_among_many_short_ones_count_in_full(open_store):
    rng = np.random.default_rng(0)
    clouds = [rng.random((500_000 if t in (3, 2500) else t % 7, 3), np.float32) for t in range(5000)]
    stores = [open_store(name, capacity=5000, fields={"points": Field((None, 3), "float32")}) for name in "ab"]
    for t, cloud in enumerate(clouds):
        stores[t % 2].add(points=cloud)
    stats = replaydb.mix(dict(zip("ab", stores, strict=True))).field_stats(quantiles=[0.5])["points"]
    points = np.concatenate(clouds).astype(float)
    assert stats["count"] == 5000
    np.testing.assert_allclose([stats["mean"], stats["std"]], [points.mean(0), points.std(0)], rtol=1e-9)
    np.testing.assert_allclose(stats["quantiles"][0], np.median(points, 0), atol=0.002)


def test_a_huge_first_value_does_not_overflow_the_sums(store):
    values = np.array([1e152, *range(999)])
    store.resize(len(values))
    store.extend(x=values)
    assert store.field_stats()["x"]["std"] == pytest.approx(values.std())
