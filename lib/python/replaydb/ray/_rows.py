"""A batch as a flat dict of arrays with a common first axis, which is easy to cut, join and send."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb._batch import Batch

# A key is (STEPS, *a field's path), or (an attribute of Batch, *the path within it).
Key = tuple[str, ...]
Rows = dict[Key, NDArray[Any]]
STEPS = "steps"


def leaves(tree: Any, root: Key, found: dict[Key, Any]) -> dict[Key, Any]:
    """Adds the values of nested mappings to `found`. None is absent."""
    if isinstance(tree, np.ndarray) or not isinstance(tree, Mapping):
        if tree is not None:
            found[root] = tree
    else:
        for key, item in tree.items():
            leaves(item, (*root, key), found)
    return found


def from_batch(batch: Batch) -> Rows:
    return leaves({STEPS: batch, **vars(batch)}, (), {})


def to_batch(rows: Rows) -> Batch:
    tree: dict[str, Any] = {}
    for key, array in rows.items():
        branch = tree
        for part in key[:-1]:
            branch = branch.setdefault(part, {})
        branch[key[-1]] = array
    batch = Batch(tree.pop(STEPS, {}))
    vars(batch).update(tree)
    return batch


def count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def size(rows: Rows) -> int:
    return sum(array.nbytes for array in rows.values())


def take(rows: Rows, index: Any) -> Rows:
    return {key: array[index] for key, array in rows.items()}


def join(parts: Sequence[Rows], places: Sequence[NDArray[Any]] | None = None) -> Rows:
    """New arrays with the parts in order, or each part's rows at its `places`. Variable axes are padded."""
    joined: Rows = {}
    for key in parts[0]:
        arrays = [part[key] for part in parts]
        shapes = {array.shape[1:] for array in arrays}
        if places is None and len(shapes) == 1:
            joined[key] = np.concatenate(arrays)
            continue
        shape = (sum(map(len, arrays)), *map(max, zip(*shapes, strict=True)))
        joined[key] = (np.empty if len(shapes) == 1 else np.zeros)(shape, arrays[0].dtype)
        start = 0
        for index, array in enumerate(arrays):
            place = slice(start, start + len(array)) if places is None else places[index]
            joined[key][(place, *map(slice, array.shape[1:]))] = array
            start += len(array)
    return joined
