"""The opt-in, lossy reducers, against NumPy."""

import numpy as np
import pytest

import replaydb
from replaydb import Field

LUMA = np.array([0.299, 0.587, 0.114])


def area_weights(old, new):
    return np.eye(old).repeat(new, 0).reshape(new, old, old).mean(1)


def area_average(image, size):
    """Resizes the last two axes by averaging areas."""
    return area_weights(image.shape[-2], size[0]) @ image @ area_weights(image.shape[-1], size[1]).T


def reduce(open_store, image, **options):
    store = open_store(capacity=10, fields={"obs": Field(**options)})
    store.add(obs=image, next_obs=image)
    np.testing.assert_array_equal(store[0]["next_obs"], store[0]["obs"])
    assert store[0]["obs"].dtype == image.dtype
    return store[0]["obs"]


def image_of(shape, dtype="uint8"):
    return np.random.default_rng(0).uniform(0, 255.9, shape).astype(dtype)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=0.51 if actual.dtype.kind == "u" else 1e-3)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("frames", [1, 3, 4])
@pytest.mark.parametrize("channels_last", [False, True])
def test_grayscale_turns_each_three_channels_into_one(open_store, dtype, frames, channels_last):
    image = image_of((3 * frames, 30, 40), dtype)
    expected = np.einsum("fchw,c->fhw", image.reshape(frames, 3, 30, 40), LUMA)
    if channels_last:
        image, expected = np.moveaxis(image, 0, -1), np.moveaxis(expected, 0, -1)
    assert_close(reduce(open_store, image, grayscale=True), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("size", [(105, 80), (84, 84), (1, 1), (210, 160)])
@pytest.mark.parametrize(
    ("shape", "channels_last"), [((), False), ((4,), False), ((3,), True), ((4, 3), True), ((2, 3), False)]
)
def test_resize_averages_areas(open_store, dtype, size, shape, channels_last):
    image = image_of((*shape, 210, 160), dtype)
    expected = area_average(image, size)
    if channels_last:
        image, expected = np.moveaxis(image, -3, -1), np.moveaxis(expected, -3, -1)
    assert_close(reduce(open_store, image, resize=size), expected)


def test_all_reducers_combine_on_a_stack(open_store):
    image = image_of((4, 60, 80, 3), "float32")
    actual = reduce(open_store, image, grayscale=True, resize=(20, 32), store_as="float16")
    np.testing.assert_allclose(actual, area_average(image @ LUMA, (20, 32))[..., None], rtol=1e-3)
    np.testing.assert_array_equal(actual, actual.astype(np.float16))


def test_reducers_still_apply_after_a_reopen_without_declarations(open_store):
    image = image_of((60, 80, 3))
    with open_store(capacity=10, fields={"obs": Field(grayscale=True, resize=(30, 40))}) as store:
        store.add(obs=image)
    store = open_store()
    store.add(obs=image)
    np.testing.assert_array_equal(store[1]["obs"], store[0]["obs"])
    assert store.fields["obs"] == Field((60, 80, 3), "uint8", grayscale=True, resize=(30, 40))


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"grayscale": True}, np.zeros((20, 20), np.uint8)),
        ({"grayscale": True}, np.zeros((4, 20, 20), np.uint8)),
        ({"resize": (4, 4)}, np.zeros(100, np.uint8)),
        ({"resize": (0, 4)}, np.zeros((20, 20), np.uint8)),
        ({"resize": (4, 4)}, np.zeros((0, 0), np.uint8)),
        ({"resize": (2**40, 2**40)}, np.zeros((20, 20), np.uint8)),
        ({"store_as": "float16"}, np.zeros(3, np.int32)),
        ({"store_as": "int8"}, np.zeros(3, np.float32)),
    ],
)
def test_a_reducer_that_cannot_apply_names_the_field(path, options, value):
    with (
        pytest.raises(ValueError, match="camera"),
        replaydb.open(path, capacity=10, fields={"camera": Field(**options)}) as store,
    ):
        store.add(camera=value)
