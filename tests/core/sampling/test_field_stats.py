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
