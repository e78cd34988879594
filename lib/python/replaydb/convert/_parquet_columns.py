"""Reads the columns of a Parquet table, which may span several files. A column's shape depends on all its rows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _arrow
from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable, check_size
from replaydb.convert._job import BLOCK_BYTES, Job, import_optional
from replaydb.convert._metadata import as_json
from replaydb.convert._names import END_FLAGS, REWARD, Arrays, Name
from replaydb.errors import SchemaError

EXPORT_KEY = b"replaydb"  # in the metadata of an export

_LIBRARY_KEYS = (b"pandas", b"huggingface", b"ARROW:schema")  # These keys only restate the columns' types.
_MAX_TEXTS = 256
MIXED = Unreadable("its type differs from shard to shard; save them all with one", is_refused=True)


class Shards:
    """The files of one table."""

    def __init__(self, paths: list[Path], job: Job) -> None:
        self.paths, self.rows, self.row_bytes = paths, 0, 1
        self.size, self._arrow = sum(path.stat().st_size for path in paths), import_optional("pyarrow")
        self.types: dict[str, Any] = {}  # Each column's type holds every shard's values, or is None if no type does.
        for path in reversed(paths):
            job.origin = str(path)
            with _arrow.open_parquet(path) as file:
                schema, self.rows = file.schema_arrow, self.rows + file.metadata.num_rows
                self.row_bytes = max(self.row_bytes, _arrow.row_bytes(file))
            if len(set(schema.names)) < len(schema):
                raise SchemaError("two of its columns have the same name; save it again with another name for one")
            self.types = {field.name: self._unified(field) for field in schema} | {
                key: kind for key, kind in self.types.items() if key not in schema.names
            }
        self.keys = list(self.types)
        check_size(("a row",), self.row_bytes // 8, job)
        described = {key: value for key, value in (schema.metadata or {}).items() if key not in _LIBRARY_KEYS}
        self.export_info = json.loads(described.pop(EXPORT_KEY, "null"))
        values = names.flatten((self.export_info or {}).get("metadata", {}), keeps_empty=True)
        job.metadata.add(
            job.origin, values | {("attributes", as_json(key)): as_json(described[key]) for key in described}
        )

    def batches(self, rows: int, keys: list[str]) -> Iterator[dict[str, Any]]:
        """Yields batches of rows. A column that a shard lacks is null in that shard's rows."""
        for path in self.paths:
            with _arrow.open_parquet(path) as file:
                present = [key for key in keys if key in file.schema_arrow.names]
                for batch in file.iter_batches(rows, columns=present or file.schema_arrow.names[:1], use_threads=False):
                    yield {
                        key: self._cast(batch[key] if key in present else self._arrow.nulls(len(batch)), key)
                        for key in keys
                    }

    def _cast(self, array: Any, key: str) -> Any:
        if array.type == self.types[key]:
            return array
        return (
            array.cast(self.types[key])
            if array.null_count < len(array)
            else self._arrow.nulls(len(array), self.types[key])
        )

    def _unified(self, field: Any) -> Any:
        if (known := self.types.get(field.name, field.type)) is None or known == field.type:
            return known
        try:
            both = [self._arrow.schema([version]) for version in (field, field.with_type(known))]
            return self._arrow.unify_schemas(both, promote_options="permissive")[0].type
        except (TypeError, ValueError):
            return None


def outcome(key: str) -> Name | None:
    return next((meaning for meaning in (REWARD, *END_FLAGS) if names.means(key, meaning)), None)


def read_columns(shards: Shards, job: Job) -> Arrays:
    columns: Arrays = {}
    declared = shards.export_info["fields"] if shards.export_info else {}
    for key in shards.keys:
        if shards.types[key] is None:
            columns[names.nested_at_dots(key, shards.keys)] = MIXED
            continue
        rows = _Rows(shards, key)
        found = {path: _Column(rows, path, array) for path, array in _arrow.leaves(rows.between(0, 0))}
        # A repeated text takes no room in the file, but does in memory.
        if any(column.is_text for column in found.values()):
            rows.batch_rows = min(rows.batch_rows, _MAX_TEXTS)
        for batch in rows.batches():  # Any row may be missing, or differ in shape.
            for path, array in _arrow.leaves(batch):
                found[path].scan(array)
        for path, column in found.items():
            name = (*names.nested_at_dots(key, shards.keys), *path)
            if name in columns:
                raise SchemaError(
                    f"two of its columns would be called {names.show(name)!r}; save it again with another name for one"
                )
            columns[name] = column.finish_scan(name, declared.get(names.dotted(name), {}), job)
    return columns


class _Rows:
    """One column of a table. It is fast when it is read front to back."""

    def __init__(self, shards: Shards, key: str) -> None:
        self._shards, self._key, self._arrow = shards, key, import_optional("pyarrow")
        self.count, self.batch_rows = shards.rows, max(1, BLOCK_BYTES // shards.row_bytes)
        self._none = self._arrow.nulls(0, shards.types[key])
        self._first, self._held, self._batches = 0, self._none, self.batches()

    def batches(self) -> Iterator[Any]:
        for batch in self._shards.batches(self.batch_rows, [self._key]):
            yield batch[self._key]

    def between(self, start: int, stop: int) -> Any:
        if start < self._first:
            self._first, self._held, self._batches = 0, self._none, self.batches()
        parts, end = [self._held], self._first + len(self._held)
        while end < stop:
            if end <= start:
                self._first, parts = end, []
            parts.append(next(self._batches))
            end += len(parts[-1])
        held = self._arrow.concat_arrays(parts) if len(parts) > 1 else parts[0]
        self._first, self._held = start, held.slice(start - self._first)
        return self._held.slice(0, stop - start)


class _Column:
    def __init__(self, rows: _Rows, path: Name, empty: Any) -> None:
        self._rows, self._path, types = rows, path, import_optional("pyarrow").types
        values, levels = _arrow.unnest(empty)
        self._empty, self._type, self._sizes = values, values.type, [set[int]() for _ in levels]
        self._is_time = types.is_timestamp(self._type) or types.is_duration(self._type)
        self.is_text = bool(re.fullmatch(r"(large_|fixed_size_)?(string|binary)(_view|\[[0-9]+\])?", str(self._type)))
        self.is_number = self._is_time or any(
            is_kind(self._type) for is_kind in (types.is_integer, types.is_floating, types.is_boolean)
        )
        self.lacks_rows = self._lacks_lists = self._lacks_values = False
        self.first_present = self.item_bytes = 0

    def scan(self, array: Any) -> None:
        values, levels = _arrow.unnest(array)
        if not self.item_bytes:  # No row so far has had a value.
            self.first_present += int(np.argmax(np.append(array.is_valid(), True)))
        if len(array) > array.null_count:
            self.item_bytes = max(self.item_bytes, array.nbytes // (len(array) - array.null_count) + 1)
        self.lacks_rows |= bool(array.null_count)
        self._lacks_values |= bool(values.null_count)
        self._lacks_lists |= any((level < 0).any() for level in levels)
        for sizes, level in zip(self._sizes, levels, strict=True):
            sizes |= {int(level.min()), int(level.max())} if len(level) else set()

    def finish_scan(self, name: Name, declared: dict[str, Any], job: Job) -> Any:
        """Sets `shape` and `dtype` and returns the column, or returns Unreadable. `declared` is what an export said."""
        if not self.is_number and not self.is_text:
            return Unreadable(f"it holds {self._type}, not numbers or text")
        # pandas writes NaN as null, and a reward cannot be optional.
        is_reward = (
            self.lacks_rows
            and not self._sizes
            and not declared
            and name[:-1] in ((), ("next",))
            and outcome(name[-1]) == REWARD
        )
        has_nan = (self._lacks_values or is_reward) and import_optional("pyarrow").types.is_floating(self._type)
        if has_nan:
            job.note(f"the nulls among the numbers of {names.show(name)!r} became NaN")
            self._lacks_values, self.lacks_rows = False, self.lacks_rows and not is_reward
        if self.is_number and (
            self._lacks_lists or self._lacks_values or any(len(sizes) > 1 for sizes in self._sizes[1:])
        ):
            return Unreadable("its lists lack values, or differ in more than their first axis")
        if self._is_time:
            job.note(f"{names.show(name)!r} holds {self._type}, and became the int64 that counts its unit")
        self.first_present *= bool(self.item_bytes)
        self._axes = tuple(declared.get("shape") or (max(sizes, default=0) for sizes in self._sizes))
        self.is_ragged = self.is_number and ("shape" in declared or any(len(sizes) > 1 for sizes in self._sizes))
        self.shape: tuple[int, ...] = (self._rows.count,)
        if self.is_text:
            if self._sizes:
                job.note(f"the lists of texts in {names.show(name)!r} became JSON")
            self.dtype = np.dtype(object, metadata={"vlen": str if "string" in str(self._type) else bytes})
            return self
        self.dtype = np.dtype(np.int64 if self._is_time else self._empty.to_numpy(zero_copy_only=False).dtype)
        if self.lacks_rows or self.is_ragged:
            self.dtype = np.dtype(object, metadata={"vlen": self.dtype})
        else:
            self.shape += self._axes
        return self

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if isinstance(index, tuple):
            return np.asarray(self[index[0] : index[0] + 1][(0, *index[1:])])
        array = dict(_arrow.leaves(self._rows.between(*index.indices(self.shape[0])[:2])))[self._path]
        if self.is_text:
            texts = array.to_pylist()
            return np.array(
                [json.dumps(as_json(text), ensure_ascii=False) if isinstance(text, list) else text for text in texts],
                object,
            )
        if self.dtype == object:
            return _arrow.each_row(array, self._axes[1:])
        values = _arrow.unnest(array)[0] if self._sizes else array  # A null float becomes NaN.
        return np.asarray(values.to_numpy(zero_copy_only=False), self.dtype).reshape(len(array), *self._axes)
