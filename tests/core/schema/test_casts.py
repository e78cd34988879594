"""Dtypes are kept, floats may round, and any other cast that changes a value raises."""

import warnings

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_identical
from support.random_schema import DTYPES, random_bits

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize("shape", [(), (3,), (40, 40)])
def test_every_dtype_comes_back_bit_for_bit(open_store, shape):
    rng = np.random.default_rng(0)
    steps = {dtype: random_bits(rng, (20, *shape), dtype) for dtype in DTYPES}
    with open_store(capacity=100) as store:
        for row in range(10):
            store.add({dtype: values[row] for dtype, values in steps.items()})
        store.extend({dtype: values[10:] for dtype, values in steps.items()})
    batch = open_store()[:]
    for dtype, values in steps.items():
        assert_identical(batch[dtype], values, dtype)


def test_python_numbers(store):
    store.add(flag=True, count=2**53 + 1, real=float("nan"), wide=np.float64(0.1), reward=0)
    store.add(flag=False, count=-(2**63), real=0.1, wide=0.1, reward=0.5)
    batch = store[:]
    assert_identical(batch["flag"], [True, False])
    assert_identical(batch["count"], [2**53 + 1, -(2**63)])
    assert_identical(batch["real"], [np.nan, 0.1])
    assert_identical(batch["wide"], [0.1, 0.1])
    assert_identical(batch["reward"], np.array([0, 0.5], np.float32))


@pytest.mark.parametrize("name", ["reward", "rewards", "pay"])
@pytest.mark.parametrize("first", [0, True, np.int8(1), np.int64(2)], ids=repr)
def test_a_reward_is_floating_point_whatever_came_first(open_store, name, first):
    store = open_store(capacity=10, fields={"pay": Field(role="reward")} if name == "pay" else None)
    store.add({name: first})
    store.add({name: 0.5})
    assert store[:][name].tolist() == [first, 0.5]


@pytest.mark.parametrize("call", ["add_batch", "extend"])
@pytest.mark.parametrize("bad", [300, 0.5, -1, float("nan")])
def test_a_bad_cast_in_the_last_row_adds_no_row(store, call, bad):
    store.add(pixel=np.uint8(7))
    with pytest.raises(replaydb.SchemaError, match=r"pixel.*uint8|uint8.*pixel"):
        getattr(store, call)(pixel=[1] * 999 + [bad])
    assert store[:]["pixel"].tolist() == [7]


def edge_values(dtype):
    """The values near the limits of any dtype that `dtype` holds exactly."""
    candidates = [0, 1, -1, 2, 0.5, 0.1, 65504, 65519, 65520, 1e-50, 3.5e38, 1e300, 2049, 2**24 + 1, 2**53 + 1]
    candidates += [
        sign * 2**bits + offset for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1) for offset in (-1, 0)
    ]
    candidates += [float("inf"), float("-inf"), 1j, 1e300j]
    return [held for value in candidates if (held := exactly(value, dtype)) is not None] + (
        [np.array(np.nan, dtype)] if np.dtype(dtype).kind in "fc" else []
    )


def exactly(value, dtype):
    """Python compares ints with floats exactly, which NumPy does not."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            held = np.array(value.real if np.dtype(dtype).kind != "c" else value, dtype)
        except (OverflowError, ValueError):
            return None
    return held if held.item() == value else None


def expected_cast(value, dtype):
    """The value after the cast, or None if the cast must raise."""
    if value.dtype.kind in "fc" and np.dtype(dtype).kind in "fc":
        if value.imag != 0 and np.dtype(dtype).kind == "f":
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            rounded = value.astype(dtype)
        return None if np.isinf(rounded) and not np.isinf(value) else rounded
    return exactly(value.item(), dtype)


@pytest.mark.parametrize("target", DTYPES)
def test_a_cast_between_any_two_dtypes_is_exact_or_rounds_a_float_or_raises(open_store, target):
    store = open_store(capacity=10, fields={"x": Field((), target)})
    for value in (value for source in DTYPES for value in edge_values(source)):
        expected = expected_cast(value, target)
        try:
            store.add(x=value)
            actual = store[-1]["x"]
        except replaydb.SchemaError:
            actual = None
        np.testing.assert_equal(actual, expected, err_msg=f"from {value!r}")


@pytest.mark.parametrize(("dtype", "value"), [("uint64", 2**64 - 1), ("float64", 2**60), ("int64", 3.0), ("bool", 1)])
def test_python_numbers_that_fit_are_accepted(open_store, dtype, value):
    store = open_store(capacity=10, fields={"x": Field((), dtype)})
    store.add(x=value)
    assert store[0]["x"].item() == value


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1, [0.5, 2**53 + 1]], ids=str)
def test_a_first_python_number_that_does_not_fit_raises(store, value):
    with pytest.raises(replaydb.SchemaError, match="huge"):
        store.add(huge=value)
    assert store.fields == {}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("how", ["declared", "store_as"])
def test_rounding_to_float16_is_numpys(open_store, dtype, how):
    halves = np.sort(EVERY_HALF[np.isfinite(EVERY_HALF)]).astype(dtype)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.concatenate(
        [EVERY_HALF[~np.isnan(EVERY_HALF)], ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [np.nan]],
        dtype=dtype,
    )
    store = open_store(
        capacity=1, fields={"x": Field(dtype="float16") if how == "declared" else Field(store_as="float16")}
    )
    store.add(x=values)
    assert_identical(store[0]["x"], values.astype(np.float16).astype("float16" if how == "declared" else dtype))


def test_store_as_refuses_to_overflow(open_store):
    store = open_store(capacity=10, fields={"depth": Field((2,), "float32", store_as="float16")})
    with pytest.raises(replaydb.SchemaError, match=r"depth.*float16"):
        store.add(depth=[1.0, 70000.0])
    assert len(store) == 0


@pytest.mark.filterwarnings("error")
def test_a_field_that_is_declared_float32_rounds_python_floats(open_store):
    store = open_store(capacity=100, fields={"coarse": Field(dtype="float32")})
    store.add(coarse=1.8e9 + 0.5)
    assert_identical(store[:]["coarse"], np.array([1.8e9], np.float32))
