"""What reading and sampling return."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Batch(dict[str, Any]):
    """A dict of arrays with the steps' structure. The arrays are the caller's own.

    The attributes never clash with fields, and are None where they do not apply.
    """

    ids: Any = None
    weights: Any = None
    discount: Any = None
    mask: Any = None
    is_first: Any = None
    source: Any = None
    streams: Any = None
    lengths: Mapping[str, Any] = _NOTHING
    present: Mapping[str, Any] = _NOTHING
    padded: Mapping[str, Any] = _NOTHING
    _losses: Mapping[str, Any] = _NOTHING  # what a store must not do to these fields again

    def torch(self, device: Any = None) -> Batch:
        """The same batch as tensors. On the CPU they share the arrays' memory. Text stays as it is."""
        import torch

        return map_arrays(self, lambda array: torch.as_tensor(array, device=device))


def is_text(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "UO"


def map_arrays(batch: Batch, function: Callable[[Any], Any], *, text: bool = False) -> Batch:
    """Applies `function` to every numeric array, attributes included, and with `text` to the others too."""

    def apply(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: apply(item) for key, item in value.items()}
        if value is None or isinstance(value, str | tuple) or (not text and is_text(value)):
            return value
        return function(value)

    result = Batch(apply(batch))
    vars(result).update(apply(vars(batch)))
    return result
