"""replaydb, its peers and plain NumPy behind one interface. A library is imported only in its own process."""

from __future__ import annotations

import importlib

from contenders.base import Contender

_CLASSES = {
    "replaydb": "replaydb.Store",
    "sb3": "sb3.Plain",
    "sb3-optimized": "sb3.Optimized",
    "cpprb": "cpprb.Plain",
    "cpprb-shared": "cpprb.SharedFrames",
    "torchrl-tensor": "torchrl.Tensors",
    "torchrl-memmap": "torchrl.Memmap",
    "torchrl-lz4": "torchrl.Compressed",
    "tianshou": "tianshou.Plain",
    "tianshou-shared": "tianshou.SharedFrames",
    "flashbax": "flashbax.Items",
    "numpy": "numpy.Arrays",
}


def find(name: str) -> type[Contender]:
    module, _, attribute = _CLASSES[name].partition(".")
    found: type[Contender] = getattr(importlib.import_module(f"contenders.{module}"), attribute)
    return found
