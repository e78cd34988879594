"""`offsets=`, which reads a field at the steps before and after each drawn step."""

import numpy as np
import pytest

import replaydb
from support.batches import labelled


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
