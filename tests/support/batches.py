"""Small steps to add, and exact comparisons of what comes back."""

from collections.abc import Mapping

import numpy as np


def counting(start, stop, *, end=None):
    """Steps for `extend` with obs = reward = t and next_obs = t + 1. `end` names a flag that the last one raises."""
    t = np.arange(start, stop)
    flags = {name: (t == stop - 1) & (name == end) for name in ("terminated", "truncated")}
    return {"obs": t, "reward": t.astype(np.float32), "next_obs": t + 1, **flags}


def counted(t, *, end=None):
    """One step of `counting`, for `add`."""
    return {name: values[0] for name, values in counting(t, t + 1, end=end).items()}


def flatten(nested, prefix=""):
    flat = {}
    for name, value in nested.items():
        flat.update(flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value})
    return flat


def nest(flat):
    nested = {}
    for name, value in flat.items():
        *parents, last = name.split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[last] = value
    return nested


def assert_identical(actual, expected, name="array"):
    """Checks that two arrays have the same dtype, shape and bits."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{name} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    )
    if actual.dtype.hasobject:
        assert actual.tolist() == expected.tolist(), name
    elif actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        raise AssertionError(f"{name} has equal values in other bits")


def arrays_of(batch, *, ids=True):
    """Every array of a batch by name, attributes included."""
    names = ["weights", "discount", "mask", "is_first", "source", "lengths", "present", *["ids"] * ids]
    attributes = {f"@{name}": value for name in names if (value := getattr(batch, name)) is not None}
    return flatten({**batch, **attributes})


def assert_same_batch(actual, expected, *, ids=True):
    actual, expected = arrays_of(actual, ids=ids), arrays_of(expected, ids=ids)
    assert actual.keys() == expected.keys(), f"{sorted(actual)} are not {sorted(expected)}"
    for name, array in expected.items():
        assert_identical(actual[name], array, name)


def directory_bytes(path):
    """The directory's apparent or allocated size, whichever is larger."""
    return sum(max(file.stat().st_size, file.stat().st_blocks * 512) for file in path.iterdir())


def labelled(store, steps=120, length=10, **options):
    """Adds episodes of `length` steps, with the labels `third` and `task` to filter by. Returns their ids."""
    t = np.arange(steps)
    flags = {"done": t % length == length - 1, "next_obs": t + 1, "reward": np.ones(steps)}
    return store.extend(obs=t, third=t % 3, task=np.where(t < steps // 2, "push", "lift"), **flags, **options)
