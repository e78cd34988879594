"""Carries a batch's attributes through the frameworks that rebuild every dict from its items.

Accelerate's loaders, Lightning's precision settings and DistributedDataParallel all make `type(batch)(items)`, and
offer no hook. So their functions, and no other caller, see an extra item that holds the attributes. They join, slice,
cast and move that item with the fields, and the constructor takes it out again.
"""

from __future__ import annotations

import enum
import sys
from typing import Any

import numpy as np

# These functions, given by module and name, pass all the items that they see to the constructor.
_REBUILDERS = {
    ("accelerate.utils.operations", "concatenate"),
    ("accelerate.utils.operations", "recursively_apply"),
    ("lightning_utilities.core.apply_func", "_apply_to_collection_slow"),
    ("torch.distributed.utils", "to_map"),
}


class _Key(enum.Enum):
    """The key of the extra item. An enum cannot clash with a field, and stays equal to itself across processes."""

    ATTRIBUTES = enum.auto()


class DictWithAttributes(dict[Any, Any]):
    def __init__(self, /, *items: Any, **fields: Any) -> None:
        super().__init__(*items, **fields)
        if _Key.ATTRIBUTES in self:
            vars(self).update(_unpack(self.pop(_Key.ATTRIBUTES)))

    def keys(self) -> Any:
        return [*self, _Key.ATTRIBUTES] if _caller_rebuilds() else super().keys()

    def items(self) -> Any:
        return [*super().items(), (_Key.ATTRIBUTES, _pack(vars(self)))] if _caller_rebuilds() else super().items()

    def __missing__(self, key: Any) -> Any:
        if key is not _Key.ATTRIBUTES:
            raise KeyError(key)
        return _pack(vars(self))


def _caller_rebuilds() -> bool:
    """Whether the function that called `keys` or `items` is one of `_REBUILDERS`."""
    compiler = sys.modules.get("torch.compiler")
    if compiler is None or compiler.is_compiling():  # torch.compile cannot trace stack inspection.
        return False
    caller = sys._getframe(1).f_back
    return caller is not None and (caller.f_globals.get("__name__"), caller.f_code.co_name) in _REBUILDERS


def _pack(attributes: dict[str, Any]) -> dict[str, Any]:
    """Only tensors can be sent to other ranks, so a mix's names travel as their code points."""
    packed = {name: value for name, value in attributes.items() if value is not None and not name.startswith("_")}
    source, ids = packed.get("source"), packed.get("ids")
    if isinstance(source, np.ndarray) and hasattr(ids, "new_tensor"):
        packed["source"] = packed["ids"].new_tensor(np.ascontiguousarray(source)[..., None].view(np.int32))
    return packed


def _unpack(packed: dict[str, Any]) -> dict[str, Any]:
    if not hasattr(packed.get("source"), "cpu"):
        return packed
    points = packed["source"].cpu().int().contiguous().numpy()
    return {**packed, "source": points.view(f"U{points.shape[-1]}")[..., 0]}
