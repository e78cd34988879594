"""`replaydb.merge`, which joins several stores into a new one."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_same_batch, counting


@pytest.fixture
def halves(open_store):
    """Two stores. The second continues the first one's counter on the same stream, but is another run."""
    for name, start in (("first", 0), ("second", 5)):
        with open_store(name, capacity=10, priority_alpha=1.0) as store:
            store.extend(counting(start, start + 2, end="terminated"), priority=start + 1)
            store.extend(counting(start + 2, start + 5), priority=start + 2)
    return [store.path.with_name(name) for name in ("first", "second")]


def test_merge_joins_steps_episodes_and_priorities(open_store, halves, path):
    assert replaydb.merge(halves, path)["steps"] == 10
    merged = open_store(priority_alpha=1.0, seed=0)
    assert merged[:]["obs"].tolist() == list(range(10))
    assert [(len(episode), episode.complete) for episode in merged.episodes()] == [(2, True), (3, False)] * 2
    assert merged.priorities(merged[:].ids) == pytest.approx([1, 1, 2, 2, 2, 6, 6, 7, 7, 7])
    assert set(merged.sample_sequences(50, 5, across_episodes=True)["obs"][:, 0].tolist()) == {0, 5}


def test_merge_into_a_smaller_capacity_keeps_the_last(open_store, halves, path):
    assert replaydb.merge(halves, path, capacity=7)["steps"] == 7
    assert open_store()[:]["obs"].tolist() == list(range(3, 10))


def test_merge_keeps_reduced_variable_and_optional_fields(open_store, path):
    fields = {
        "image": Field(grayscale=True, resize=(4, 4)),
        "depth": Field(store_as="float16"),
        "words": Field((None,), "int32", optional=True),
    }
    images = np.random.default_rng(0).integers(0, 256, (3, 20, 20, 3), np.uint8)
    with open_store("source", capacity=10, fields=fields) as source:
        source.extend(image=images, depth=[0.1, 0.2, 0.3], words=[[1], None, [2, 3]])
        expected = source[:], source.fields
    replaydb.merge([source.path], path)
    assert_same_batch(open_store()[:], expected[0], ids=False)
    assert open_store().fields == expected[1]


def test_merge_refuses_differing_fields_and_an_existing_destination(open_store, halves, path):
    with open_store("odd", capacity=10) as odd:
        odd.extend(counting(0, 2), extra=[1, 2])
    with pytest.raises(replaydb.SchemaError, match="extra"):
        replaydb.merge([*halves, odd.path], path)
    assert not path.exists()
    with pytest.raises(FileExistsError):
        replaydb.merge(halves, halves[0])
    assert len(open_store("first")) == 5
