"""Turns a mapping into the JSON text that a store keeps as its metadata."""

from __future__ import annotations

import json
import math
import reprlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from replaydb import _core

_Keys = tuple[str | int, ...]


def encode_metadata(mapping: Mapping[str, Any]) -> str:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"metadata must be a mapping, such as {{'fps': 30}}, got a {type(mapping).__name__}")
    return json.dumps(_Converter().convert(mapping, ()), ensure_ascii=False, separators=(",", ":"))


def _location(keys: _Keys) -> str:
    return "metadata" + "".join(f"[{reprlib.repr(key)}]" for key in keys)


class _Converter:
    """Converts to plain values. `json` alone would turn any key into text, and learn the size only at the end."""

    def __init__(self) -> None:
        self._least_bytes = 0

    def convert(self, value: Any, keys: _Keys) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUTO":
            # An axis of length zero leaves no items, but the axes before it still make lists.
            self._check_room(math.prod(max(length, 1) for length in value.shape))
            value = value.tolist()
        if isinstance(value, Mapping | list | tuple):
            return self._container(value, keys)
        if isinstance(value, str):
            return self._text(value, keys)
        if value is not None and not isinstance(value, int | float):
            raise TypeError(
                f"{_location(keys)} is a {type(value).__name__}, which JSON lacks; "
                "use text, a number, a bool, None, a list or a dict"
            )
        if value is not None and not abs(value) <= sys.float_info.max:
            raise ValueError(f"{_location(keys)} is NaN, infinite or too large for JSON; use None or text")
        return value

    def _container(self, value: Mapping[Any, Any] | list[Any] | tuple[Any, ...], keys: _Keys) -> Any:
        if len(keys) == _core.MAX_METADATA_DEPTH:
            raise ValueError(f"{_location(keys[:3])} contains itself, or is nested more than {len(keys)} levels deep")
        self._count(2 * len(value))
        if not isinstance(value, Mapping):
            return [self.convert(item, (*keys, index)) for index, item in enumerate(value)]
        for key in value:
            if not isinstance(key, str):
                raise TypeError(
                    f"{_location(keys)} has the key {reprlib.repr(key)}, but keys must be text; use str(key)"
                )
        return {self._text(key, keys): self.convert(item, (*keys, key)) for key, item in value.items()}

    def _text(self, text: str, keys: _Keys) -> str:
        self._count(len(text))
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ValueError(
                f"{_location(keys)} has text with a lone surrogate, which UTF-8 lacks; use ascii()"
            ) from None
        return text

    def _count(self, least_bytes: int) -> None:
        self._check_room(least_bytes)
        self._least_bytes += least_bytes

    def _check_room(self, least_bytes: int) -> None:
        if self._least_bytes + least_bytes > _core.MAX_METADATA_BYTES:
            raise ValueError("metadata may take 1 MiB as JSON; keep larger data in a field or in a checkpoint's state")
