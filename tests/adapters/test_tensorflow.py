"""The tf.data adapter, and the TensorFlow example."""

import re

import numpy as np
import pytest

import replaydb
from support.examples import run_example


@pytest.fixture
def tf():
    """TensorFlow is imported late, so that a run of other tests does not pay for it."""
    import tensorflow

    return tensorflow


def speech(path):
    fields = {"obs.a\\.udio": replaydb.Field((None, 2), "float16"), "label": replaydb.Field((), "int32", optional=True)}
    store = replaydb.open(path, capacity=100, fields=fields, seed=0, priority_alpha=1)
    for t in range(8):
        store.add(obs={"a.udio": np.full((t, 2), t), "t": t}, label=t if t % 2 else None, ids=-t, priority=t + 1)
    return store


def test_elements_are_the_batches_that_sampling_gives(tmp_path, tf):
    with speech(tmp_path / "a") as store, speech(tmp_path / "b") as twin:
        dataset = replaydb.tensorflow.dataset(store, 3, beta=1)
        assert dataset.element_spec[0]["obs"]["a.udio"] == tf.TensorSpec((3, None, 2), tf.float16)
        assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
        widths = set()
        for steps, info in dataset.take(10).as_numpy_iterator():
            expected = twin.sample(3, beta=1)
            np.testing.assert_equal(steps, dict(expected))
            for name in ("weights", "lengths", "present"):
                np.testing.assert_equal(info[name], getattr(expected, name))
            np.testing.assert_equal(store.get(info["ids"])["ids"], steps["ids"])
            widths.add(steps["obs"]["a.udio"].shape[1])
        assert len(widths) > 1


def test_sequences_of_a_mix_inside_a_graph(tmp_path, tf):
    with speech(tmp_path / "a") as online, speech(tmp_path / "b") as demo:
        dataset = replaydb.tensorflow.dataset(replaydb.mix({"online": (online, 3), "demo": (demo, 1)}), 4, length=8)
        assert dataset.element_spec[0]["obs"]["a.udio"].shape.as_list() == [4, 8, None, 2]
        steps, info = tf.function(lambda elements: next(elements), autograph=False)(iter(dataset))
        assert steps["obs"]["t"].numpy().tolist() == [list(range(8))] * 4
        assert sorted(info["source"].numpy()) == [b"demo", b"online", b"online", b"online"]
        assert info["mask"].numpy().all()


def test_an_empty_store_raises_at_once(tmp_path, tf):
    with replaydb.open(tmp_path / "s", capacity=10) as store, pytest.raises(replaydb.EmptyError):
        replaydb.tensorflow.dataset(store, 4)


def test_example(tmp_path, monkeypatch, capsys):
    first, last = map(float, re.findall(r"\d+\.\d+", run_example("tensorflow_ctc.py", tmp_path, monkeypatch, capsys)))
    assert last < first / 2
