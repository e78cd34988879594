"""`Batch`, which reading and sampling return, and its conversion to tensors."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from replaydb._attributes import DictWithAttributes

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_ARRAYS = (np.ndarray, np.number, np.bool_)


class Batch(DictWithAttributes):
    """A dict of arrays with the steps' structure. The arrays belong to the caller.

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
    _losses: Mapping[str, Any] = _NOTHING  # A store must not apply these lossy transforms to the fields again.

    def torch(self, device: Any = None, dtype: Any = None) -> Batch:
        """The same batch as tensors. On the CPU they share the arrays' memory. Text stays as it is.

        `dtype` casts the floating-point fields, and none of the attributes.
        """
        return _as_tensors(self, device, dtype, non_blocking=False)

    def to(self, device: Any = None, dtype: Any = None, non_blocking: bool = False) -> Batch:
        """As `torch`, with the arguments of a module's `to`: a device, a dtype, both, or a tensor that has them."""
        import torch

        if isinstance(device, torch.dtype):
            device, dtype = None, device
        elif isinstance(device, torch.Tensor):
            device, dtype = device.device, device.dtype
        return _as_tensors(self, device, dtype, non_blocking)

    def pin_memory(self) -> Batch:
        """The same batch as tensors in page-locked memory. A `DataLoader` with `pin_memory=True` calls this."""
        return map_arrays(self.torch(), lambda tensor: tensor.pin_memory())


def register_collate() -> None:
    """Teaches torch, if it is in use, to stack batches. By default torch keeps only the first batch's attributes."""
    if "torch.utils.data" in sys.modules:
        importlib.import_module("replaydb.torch")


def is_text(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "UO"


def map_arrays(batch: Batch, function: Callable[[Any], Any], *, text: bool = False) -> Batch:
    """Applies `function` to every numeric array, attributes included, and with `text` to the arrays of text too."""
    result = Batch(_map_leaves(dict(batch), function, text))
    vars(result).update(_map_leaves(vars(batch), function, text))
    return result


def _map_leaves(value: Any, function: Callable[[Any], Any], text: bool = False) -> Any:
    """Applies `function` to the arrays in a tree, into which a `collate_fn` may have put anything.

    As in Lightning, any object with a `to` method counts as an array.
    """
    if isinstance(value, _ARRAYS):
        return function(value) if text or not is_text(value) else value
    if hasattr(value, "to"):
        return function(value)
    if isinstance(value, Mapping):
        return {key: _map_leaves(item, function, text) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(item, function, text) for item in value)
    return value


def _as_tensors(batch: Batch, device: Any, dtype: Any, non_blocking: bool) -> Batch:
    import torch

    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating-point type of torch, such as torch.float32, got {dtype!r}")

    def move(value: Any, dtype: Any = None) -> Any:
        if isinstance(value, _ARRAYS):
            value = torch.as_tensor(value, device=None if device is None else "cpu")
        if device is None and dtype is None:
            return value
        if isinstance(value, torch.Tensor):
            return value.to(device, dtype if value.is_floating_point() else None, non_blocking)
        return value if device is None else value.to(device)

    result = Batch(_map_leaves(dict(batch), lambda value: move(value, dtype)))
    vars(result).update(_map_leaves(vars(batch), move))
    return result
