"""The fields that all shards share, and the check of steps before they are buffered.

A shard checks again, but by then the call that added the step has returned.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb import _values
from replaydb._batch import Batch
from replaydb._field import Field
from replaydb._names import split_name
from replaydb.errors import SchemaError
from replaydb.ray._rows import STEPS, Key, Rows, leaves

Fields = dict[str, Field]
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def infer(declared: Mapping[str, Field], memory: int, add: Callable[[replaydb.Store], object]) -> Fields:
    """The fields that a store takes from its first steps."""
    with (
        tempfile.TemporaryDirectory(prefix="replaydb-") as scratch,
        replaydb.open(scratch, capacity=1, fields=declared, memory=memory, threads=1) as store,
    ):
        add(store)
        return store.fields


def gather(step: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[Key, Any]:
    if step is None:
        return leaves(keywords, (STEPS,), {})
    if not isinstance(step, Mapping):
        raise TypeError(f"a step must be a dict of fields, got a {type(step).__name__}")
    if twice := step.keys() & keywords.keys():
        raise SchemaError(f"field {min(twice)!r} was given twice, in the dict and as a keyword")
    return leaves(keywords, (STEPS,), leaves(step, (STEPS,), {}))


class Schema:
    """Copies steps into rows of the stored dtypes, with every field there."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self._leaves = {(STEPS, *split_name(name)): _Leaf(name, field) for name, field in fields.items()}

    def one(self, values: dict[Key, Any]) -> Rows:
        self._check_names(values)
        rows: Rows = {}
        for key, leaf in self._leaves.items():
            value = values.get(key)
            if (array := leaf.copy_if_plain(value)) is not None:
                rows[key] = array
            else:
                given = (
                    None if value is None else (_values.convert_numbers(leaf.name, value, False)[0][None], None, None)
                )
                leaf.fill(rows, key, 1, given)
        return rows

    def several(self, values: dict[Key, Any], source: Any, skip: NDArray[np.bool_] | None) -> tuple[Rows, int]:
        """Also the number of steps, skipped ones included. A Batch as `source` brings lengths and presence."""
        self._check_names(values)
        converted = {key: _values.convert_numbers(self._leaves[key].name, value, True) for key, value in values.items()}
        counts = {self._leaves[key].name: array.shape[:1] for key, (array, *_) in converted.items()}
        if skip is not None:
            counts["skip"] = skip.shape
        if len(set(counts.values())) != 1 or () in counts.values():
            raise SchemaError(f"every field's first axis must count the same steps, got {counts}")
        (total,) = next(iter(counts.values()))
        kept = slice(None) if skip is None else ~skip
        rows: Rows = {}
        for key, leaf in self._leaves.items():
            given = None
            if key in converted:
                array, _, lengths, present = converted[key]
                if isinstance(source, Batch):
                    lengths, present = source.lengths.get(leaf.name, lengths), source.present.get(leaf.name, present)
                given = array[kept], *(None if extra is None else np.array(extra)[kept] for extra in (lengths, present))
            leaf.fill(rows, key, total if skip is None else int(total - skip.sum()), given)
        return rows, total

    def _check_names(self, values: dict[Key, Any]) -> None:
        if not values.keys() <= self._leaves.keys():
            name = next(".".join(map(str, key[1:])) for key in values if key not in self._leaves)
            raise SchemaError(f"field {name!r} is not in the store, whose fields are {', '.join(self.fields)}")


class _Leaf:
    def __init__(self, name: str, field: Field) -> None:
        shape: Any = field.shape
        self.name = name
        self._field = field
        self._dtype = np.dtype(field.dtype)
        if field.jpeg and self._dtype != np.uint8:
            raise SchemaError(f"field {name!r}: on a cluster, jpeg needs uint8; add the pictures as that")
        if self._dtype.kind == "U":
            raise SchemaError(f"field {name!r}: a cluster does not take text; add it as an array of bytes or tokens")
        self._variable = shape[:1] == (None,)
        self._plain_shape = None if field.optional or self._variable or field.store_as is not None else shape
        self._empty_shape = tuple(axis or 0 for axis in shape)
        self._takes_floats = self._plain_shape == () and self._dtype in (np.float32, np.float64)

    def copy_if_plain(self, value: Any) -> NDArray[Any] | None:
        """The common cases, quickly."""
        kind = type(value)
        if kind is np.ndarray or isinstance(value, np.generic):
            fits = value.dtype == self._dtype and value.shape == self._plain_shape
        elif kind is float:
            fits = self._takes_floats and math.fabs(value) <= _FLOAT32_MAX
        elif kind is int:
            fits = self._plain_shape == () and self._dtype == np.int64 and -(2**63) <= value < 2**63
        else:
            fits = kind is bool and self._plain_shape == ()
        return np.array(value, self._dtype, order="C")[None] if fits else None

    def fill(self, rows: Rows, key: Key, count: int, given: Any) -> None:
        array: NDArray[Any]
        array, lengths, present = given or (np.empty(0), None, np.zeros(count, bool))
        present = np.ones(count, bool) if present is None else present
        if not self._field.optional and not present.all():
            raise SchemaError(f"field {self.name!r} is missing; only Field(optional=True) may be left out")
        if not present.any() or (self._variable and array.shape[1:] == (0,)):
            array, lengths = np.zeros((count, *self._empty_shape), self._dtype), None
        self._check_shape(array, None if lengths is None else lengths[present])
        rows[key] = self._cast(array)
        if self._variable:
            rows["lengths", self.name] = np.full(count, array.shape[1], np.int64) if lengths is None else lengths
        if self._field.optional:
            rows["present", self.name] = present

    def _check_shape(self, array: NDArray[Any], lengths: NDArray[Any] | None) -> None:
        shape = array.shape[1:]
        if self._variable and shape:
            shape = (0, *shape[1:])
        elif lengths is not None and len(wrong := lengths[lengths != self._empty_shape[:1]]):
            shape = (int(wrong[0]), *shape[1:])
        if shape != self._empty_shape:
            got = array.shape[1:] if self._variable else shape
            raise SchemaError(f"field {self.name!r}: expected the shape {self._field.shape}, got {got}")

    def _cast(self, array: NDArray[Any]) -> NDArray[Any]:
        """Floats may round; no other value may change."""
        if array.dtype == self._dtype and self._field.store_as is None:
            return array.copy()
        with np.errstate(all="ignore"):
            real = array.real if array.dtype.kind == "c" and self._dtype.kind != "c" else array
            cast = real.astype(self._dtype, order="C")
            if real.dtype.kind in "fc" and self._dtype.kind in "fc":
                wrong = np.zeros(array.shape, bool)
            else:
                wrong = (cast != array) | (cast.real.astype(real.dtype) != real)
            narrowest = cast if self._field.store_as is None else cast.astype(self._field.store_as)
            wrong |= np.isfinite(array) & ~np.isfinite(narrowest)
            if real is not array:
                wrong |= array.imag != 0
        if wrong.any():
            raise SchemaError(f"field {self.name!r}: {array[wrong].flat[0]} does not fit {narrowest.dtype}")
        return cast
