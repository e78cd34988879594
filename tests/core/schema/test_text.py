"""Fields that hold text."""

import numpy as np
import pytest

import replaydb
from replaydb import Field

TEXTS = ["push", "", "é 🤖 左", "ends in zero\0", "\ud800 alone", "x" * 300_000]


def test_text_comes_back_as_it_was(open_store):
    store = open_store(capacity=100)
    for text in TEXTS:
        store.add(task=text)
    store.extend(task=TEXTS)
    store.add_batch(task=np.array(["a", "bc"]))
    store.close()
    batch = open_store()[:]
    assert batch["task"].dtype == object and batch["task"].tolist() == [*TEXTS, *TEXTS, "a", "bc"]
    assert batch.lengths == {} and open_store().fields == {"task": Field((), str)}


def test_a_repeated_text_costs_a_few_bytes(open_store):
    sizes = []
    for name, more in (("plain", {}), ("text", {"task": ["put the red block into the bowl on the left"] * 20_000})):
        store = open_store(name, capacity=20_000)
        store.extend(t=np.arange(20_000), **more)
        store.flush()
        sizes.append(store.stats()["live_bytes"] / 20_000)
    assert sizes[1] - sizes[0] < 16


def test_text_and_numbers_do_not_mix(store):
    store.add(task="a", t=0)
    with pytest.raises(replaydb.SchemaError, match="'task' holds str, got int64"):
        store.add(task=1, t=1)
    with pytest.raises(replaydb.SchemaError, match="'t' holds int64, got str"):
        store.add(task="b", t="1")
    with pytest.raises(replaydb.SchemaError, match="'task': expected a text for each step"):
        store.extend(task="ab", t=[1, 2])
    assert len(store) == 1
