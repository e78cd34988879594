"""The arrays of an HDF5 group."""

from __future__ import annotations

from typing import Any

from replaydb.convert._names import Arrays, Name

_MAX_DEPTH = 16


def datasets(group: Any, root: Name = ()) -> Arrays:
    """Unlike h5py's own walk, it follows links, and lists a dataset under each of its names."""
    found: Arrays = {}
    for key in group:
        name, item = (*root, key), group[key]
        if hasattr(item, "shape"):
            found[name] = item
        elif hasattr(item, "keys") and len(name) < _MAX_DEPTH:
            found |= datasets(item, name)
    return found
