"""Gathers what the sources say about themselves, for `store.metadata`."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from replaydb.convert._names import Arrays, Name, show
from replaydb.errors import SchemaError

_MAX_BYTES = 900_000  # a store takes 1 MiB
_MUST_AGREE = ("fps", "names", "units")  # or the same value would mean different things in different steps


class Metadata:
    """The values on which all sources agree, by their paths."""

    def __init__(self) -> None:
        self._values: Arrays = {}  # each as the first source that has it gives it
        self._origins: dict[Name, str] = {}
        self._is_first = True
        self.conflicting: dict[Name, None] = {}
        self.in_fields: set[Name] = set()  # these are fields of the steps as well

    def add(self, origin: str, values: Arrays) -> None:
        """Takes all that one source says."""
        for name in self._values | values:
            if name not in values or (name not in self._values and not self._is_first):
                self.conflicting[name] = None
            if name not in self._values:
                self._values[name], self._origins[name] = values[name], origin
            elif (theirs := values.get(name, ours := self._values[name])) != ours:
                if name[0] in _MUST_AGREE:
                    raise SchemaError(
                        f"its {show(name)} is {theirs}, but that of {self._origins[name]} is {ours}; import each to a "
                        "store of its own. `replaydb.mix` draws from several, and `replaydb merge` joins them anyway"
                    )
                self.conflicting[name] = None
        self._is_first = False

    def agreed(self) -> tuple[Arrays, list[Name]]:
        """The values that fit a store, and the names of the largest ones if not all do."""
        kept = {name: value for name, value in self._values.items() if name not in self.conflicting}
        sizes = {name: len(json.dumps([name, value])) for name, value in kept.items()}
        total, too_large = sum(sizes.values()), []
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if total > _MAX_BYTES:
                total -= sizes[name]
                too_large.append(name)
                del kept[name]
        return kept, too_large


def as_json(value: Any) -> Any:
    """An attribute as plain values. JSON has no place for the others, which become their text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")  # as h5py gives bytes that are no UTF-8
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)
