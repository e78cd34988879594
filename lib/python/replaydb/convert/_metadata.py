"""Gathers what the sources say about themselves, for `store.metadata`."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from replaydb.convert._names import Arrays, Name, show
from replaydb.errors import SchemaError

_MAX_BYTES = 900_000  # A store takes 1 MiB of metadata.
_MUST_AGREE = ("fps", "names", "units")  # Otherwise a value would mean different things in different steps.


class Metadata:
    """The values on which all sources agree, by their paths."""

    def __init__(self) -> None:
        self._values: Arrays = {}  # Each value comes from the first source that has it.
        self._origins: dict[Name, str] = {}
        self._is_first = True
        self.conflicting: dict[Name, None] = {}
        self.in_fields: set[Name] = set()  # These values are fields of the steps as well.

    def add(self, origin: str, values: Arrays) -> None:
        """Adds all the metadata of one source."""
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
        """Returns the agreed values that fit in a store, and the names of those that were left out as too large."""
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
    """Converts an attribute to plain values. A value that JSON cannot hold becomes its text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")  # h5py escapes bytes that are not UTF-8 this way.
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)
