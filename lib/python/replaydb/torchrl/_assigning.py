"""Stands in for `storage[:]` during an assignment.

TorchRL edits that value in place, and a copy would lose the edit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from tensordict import is_tensor_collection
from tensordict.utils import unravel_key

from replaydb._arguments import to_numpy
from replaydb.torchrl._index import Slots
from replaydb.torchrl._keys import Key, is_key


class Assigner:
    """`set_entries` writes values by key to some slots, and `set_items` whole steps."""

    def __init__(
        self,
        slots: Slots,
        of_trajectories: bool,
        set_entries: Callable[[Slots, dict[Key, Any]], None],
        set_items: Callable[[Slots, Any], None],
    ) -> None:
        self._slots, self._of_trajectories = slots, of_trajectories
        self._set_entries, self._set_items = set_entries, set_items

    def transpose(self, first: int, second: int) -> Assigner:
        return Assigner(self._slots.swapaxes(first, second), self._of_trajectories, self._set_entries, self._set_items)

    def __setitem__(self, index: Any, value: Any) -> None:
        if is_key(index):
            self.set_(index, value)
        else:
            self._set_items(self._at(index), value)

    def set_(self, key: Any, value: Any) -> None:
        self._set_entries(self._slots, leaves_under(key, value))

    def set_at_(self, key: Any, value: Any, index: Any) -> None:
        self._set_entries(self._at(index), leaves_under(key, value))

    def update_(self, values: Any, clone: bool = False, *, keys_to_update: Any = None) -> None:
        leaves = leaves_under((), values)
        if keys_to_update is not None:
            wanted = [_as_key(key) for key in keys_to_update]
            leaves = {key: leaf for key, leaf in leaves.items() if any(key[: len(part)] == part for part in wanted)}
        self._set_entries(self._slots, leaves)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"this assignment cannot go through a transform or a collate_fn (which asked for {name!r}); "
            "use buffer.set_(key, value), or assign to buffer.storage[index]"
        )

    def _at(self, index: Any) -> Slots:
        given = index if isinstance(index, tuple) else (index,)
        parts = tuple(to_numpy(part) if hasattr(part, "detach") else part for part in given)
        axes = sum(part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1 for part in parts)
        if self._of_trajectories and (axes > self._slots.ndim or any(part is Ellipsis for part in parts)):
            raise IndexError(
                f"an assignment takes whole trajectories, and cannot index their time, got {index!r}; "
                "read them, edit the copy, and assign that"
            )
        return np.asarray(self._slots[parts])


def _as_key(key: Any) -> Key:
    key = unravel_key(key) if key else ()  # type: ignore[no-untyped-call]
    return (key,) if isinstance(key, str) else tuple(key)


def leaves_under(key: Any, value: Any) -> dict[Key, Any]:
    if not isinstance(value, dict) and not is_tensor_collection(value):
        return {_as_key(key): to_numpy(value)}
    nested = (leaves_under((*_as_key(key), *_as_key(name)), item) for name, item in value.items())
    return {leaf_key: leaf for leaves in nested for leaf_key, leaf in leaves.items()}
