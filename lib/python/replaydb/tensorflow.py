"""A tf.data.Dataset of batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from replaydb._batch import Batch, is_text
from replaydb._dataset_sampling import bind_sample_call
from replaydb._sampler import Sampler

__all__ = ["dataset"]

_ATTRIBUTES = ("ids", "weights", "discount", "mask", "is_first", "source", "streams", "lengths", "present", "padded")

Element = tuple[dict[str, Any], dict[str, Any]]


def dataset(source: Sampler, n: int, **options: Any) -> tf.data.Dataset:
    """An endless dataset of `(steps, info)`: the fields of a batch of `n`, and its attributes by name.

    `options` are those of `sample`, or with `length` those of `sample_sequences`. A variable axis is None in the
    element spec. The spec is taken from a first batch, so `source` must hold steps.
    """
    draw = bind_sample_call(source, n, options)
    steps, info = _element(draw(seed=0))  # A draw with a seed leaves the store's random stream alone.

    def elements() -> Iterator[Element]:
        while True:
            yield _element(draw())

    signature = _specs(steps, info.get("lengths", {})), _specs(info, {})
    endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
    return tf.data.Dataset.from_generator(elements, output_signature=signature).apply(endless)


def _element(batch: Batch) -> Element:
    attributes = {name: getattr(batch, name) for name in _ATTRIBUTES}
    return dict(batch), {name: value for name, value in attributes.items() if value is not None and len(value)}


def _specs(value: Any, lengths: Mapping[str, Any], name: str | None = None) -> Any:
    if isinstance(value, Mapping):
        return {key: _specs(item, lengths, key if name is None else f"{name}.{key}") for key, item in value.items()}
    shape = list(value.shape)
    if name is not None and name in lengths:
        shape[lengths[name].ndim] = None
    return tf.TensorSpec(shape, tf.string if is_text(value) else tf.as_dtype(value.dtype))
