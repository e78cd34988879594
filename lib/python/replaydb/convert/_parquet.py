"""Reads Parquet files with a row for each step, or for each episode."""

from __future__ import annotations

import itertools
import json
import re
import urllib.parse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _arrow, _bounds, _doubts, _endings, _episode_axis, _layouts
from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable, check_size
from replaydb.convert._job import BLOCK_BYTES, Block, Finding, Job, each_read, load, reading
from replaydb.convert._metadata import as_json
from replaydb.convert._names import END_FLAGS, OBS, REWARD, Arrays, Name
from replaydb.convert._table import Table, blocks, count_rows, named_columns
from replaydb.errors import SchemaError

OWN_KEY = b"replaydb"  # in the metadata of an export

_KIND = "Parquet file"
_OF_LIBRARIES = (b"pandas", b"huggingface", b"ARROW:schema")  # these only restate the columns' types
_MOST_TEXTS = 256
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MIXED = Unreadable("its type differs from shard to shard; save them all with one", is_refused=True)
_SHARD = re.compile(r"[0-9]+-of-[0-9]+.*|(?<=^part-)[0-9]+.*")


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    # An episode may go on from one shard of a table to the next.
    for _, group in itertools.groupby(paths, lambda path: path.with_name(_SHARD.sub("*", path.name))):
        with reading(_KIND):
            shards = _Shards(list(group), job)
        if shards.own is not None and job.layout is None:
            yield from _exported_steps(shards, job)
            continue
        tables = _episodes(shards, job) if job.first_axis == "episodes" else _table(shards, job)
        for table in each_read(tables, _KIND):
            yield from _layouts.steps([table], job)


class _Shards:
    """The files of one table."""

    def __init__(self, paths: list[Path], job: Job) -> None:
        self.paths, self.rows, self.row_bytes = paths, 0, 1
        self.size, self._arrow = sum(path.stat().st_size for path in paths), load("pyarrow")
        self.types: dict[str, Any] = {}  # that hold every shard's values; None where none does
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
        described = {key: value for key, value in (schema.metadata or {}).items() if key not in _OF_LIBRARIES}
        self.own = json.loads(described.pop(OWN_KEY, "null"))
        values = names.flatten((self.own or {}).get("metadata", {}), keeps_empty=True)
        job.metadata.add(
            job.origin, values | {("attributes", as_json(key)): as_json(described[key]) for key in described}
        )

    def batches(self, rows: int, keys: list[str]) -> Iterator[dict[str, Any]]:
        """A column that a shard lacks is null there."""
        for path in self.paths:
            with _arrow.open_parquet(path) as file:
                own = [key for key in keys if key in file.schema_arrow.names]
                for batch in file.iter_batches(rows, columns=own or file.schema_arrow.names[:1], use_threads=False):
                    yield {
                        key: self._cast(batch[key] if key in own else self._arrow.nulls(len(batch)), key)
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
            both = [self._arrow.schema([own]) for own in (field, field.with_type(known))]
            return self._arrow.unify_schemas(both, promote_options="permissive")[0].type
        except (TypeError, ValueError):
            return None


def _table(shards: _Shards, job: Job) -> Iterator[Table]:
    columns = _with_outcome_at_top(_columns(shards, job), job)
    for name, column in job.naming.edit(columns).items():
        if getattr(column, "is_ragged", False) and _outcome(name[0]) and job.layout != "unchanged":
            raise SchemaError(
                f"{names.show(name)!r} has a list in each row; pass --first-axis episodes if a row is one"
            )
    is_named = names.is_of_one_episode(shards.paths[0].stem)
    table = Table(
        job.origin, columns, shards.size, is_named_episode=is_named, is_whole_file=True, constants=_labels(shards, job)
    )
    yield replace(table, is_episode=any(map(names.is_episode_number, table.constants)))


def _labels(shards: _Shards, job: Job) -> Arrays:
    """What the path says of all the rows: the columns of a partition, and the split of a Hugging Face dataset."""
    path = shards.paths[0]
    folders = itertools.takewhile(bool, (re.fullmatch(r"(\w+)=([^=]*)", name) for name in reversed(path.parent.parts)))
    labels: Arrays = {
        (match[1],): urllib.parse.unquote(match[2]) for match in folders if match and match[2] != _NO_PARTITION
    }
    if job.source_count > len(shards.paths) and (split := re.match(r"(\w+)-[0-9]+-of-", path.name)):
        labels["split",] = split[1]
    for name in labels:
        job.note(f"{names.show(name)!r} is a text from the files' paths")
    return labels


def _outcome(key: str) -> Name | None:
    return next((meaning for meaning in (REWARD, *END_FLAGS) if names.means(key, meaning)), None)


def _with_outcome_at_top(columns: Arrays, job: Job) -> Arrays:
    """LeRobot's and TorchRL's tables have a step's reward and flags under `next`."""
    later = {name for name in columns if name[0] == "next" and len(name) > 1}
    outcomes = {_outcome(name[1]) for name in later} - {None}
    earlier = [name for name in columns if _outcome(name[0]) in outcomes]
    job.leave_out(earlier, "a step has the one under 'next'")

    def renamed(name: Name) -> Name:
        if name in later and names.means(name[1], OBS):
            return names.successor(name[1:])
        return name[1:] if name in later and _outcome(name[1]) else name

    return {renamed(name): column for name, column in columns.items() if name not in earlier}


def _columns(shards: _Shards, job: Job) -> Arrays:
    columns: Arrays = {}
    declared = shards.own["fields"] if shards.own else {}
    for key in shards.keys:
        if shards.types[key] is None:
            columns[names.nested_at_dots(key, shards.keys)] = _MIXED
            continue
        rows = _Rows(shards, key)
        found = {path: _Column(rows, path, array) for path, array in _arrow.leaves(rows.between(0, 0))}
        if any(column.is_text for column in found.values()):  # a text that repeats takes no room in the file
            rows.batch_rows = min(rows.batch_rows, _MOST_TEXTS)
        for batch in rows.batches():  # any row may be missing, or differ in shape
            for path, array in _arrow.leaves(batch):
                found[path].survey(array)
        for path, column in found.items():
            name = (*names.nested_at_dots(key, shards.keys), *path)
            if name in columns:
                raise SchemaError(
                    f"two of its columns would be called {names.show(name)!r}; save it again with another name for one"
                )
            columns[name] = column.surveyed(name, declared.get(names.dotted(name), {}), job)
    return columns


class _Rows:
    """One column of a table. It is fast when it is read front to back."""

    def __init__(self, shards: _Shards, key: str) -> None:
        self._shards, self._key, self._arrow = shards, key, load("pyarrow")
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
        self._rows, self._path, types = rows, path, load("pyarrow").types
        values, levels = _arrow.unnest(empty)
        self._empty, self._type, self._sizes = values, values.type, [set[int]() for _ in levels]
        self._is_time = types.is_timestamp(self._type) or types.is_duration(self._type)
        self.is_text = bool(re.fullmatch(r"(large_|fixed_size_)?(string|binary)(_view|\[[0-9]+\])?", str(self._type)))
        self.is_number = self._is_time or any(
            is_kind(self._type) for is_kind in (types.is_integer, types.is_floating, types.is_boolean)
        )
        self.lacks_rows = self._lacks_lists = self._lacks_values = False
        self.first_present = self.item_bytes = 0

    def survey(self, array: Any) -> None:
        values, levels = _arrow.unnest(array)
        if not self.item_bytes:  # no row so far has had a value
            self.first_present += int(np.argmax(np.append(array.is_valid(), True)))
        if len(array) > array.null_count:
            self.item_bytes = max(self.item_bytes, array.nbytes // (len(array) - array.null_count) + 1)
        self.lacks_rows |= bool(array.null_count)
        self._lacks_values |= bool(values.null_count)
        self._lacks_lists |= any((level < 0).any() for level in levels)
        for sizes, level in zip(self._sizes, levels, strict=True):
            sizes |= {int(level.min()), int(level.max())} if len(level) else set()

    def surveyed(self, name: Name, declared: dict[str, Any], job: Job) -> Any:
        """Itself, now with `shape` and `dtype`, or else why it cannot be read. `declared` is what an export said."""
        if not self.is_number and not self.is_text:
            return Unreadable(f"it holds {self._type}, not numbers or text")
        # pandas writes NaN as null, and a reward cannot be optional.
        is_reward = (
            self.lacks_rows
            and not self._sizes
            and not declared
            and name[:-1] in ((), ("next",))
            and _outcome(name[-1]) == REWARD
        )
        has_nan = (self._lacks_values or is_reward) and load("pyarrow").types.is_floating(self._type)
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
        self.dtype = np.dtype(
            np.int64
            if self._is_time
            else self._empty.to_numpy(zero_copy_only=False).dtype
            if self.is_number
            else object
        )
        if self.is_text:
            if self._sizes:
                job.note(f"the lists of texts in {names.show(name)!r} became JSON")
            self.dtype = np.dtype(object, metadata={"vlen": str if "string" in str(self._type) else bytes})
        elif self.lacks_rows or self.is_ragged:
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
        if self._is_time and not self._sizes:
            array = array.cast("int64")
        if self.dtype == object:
            return _arrow.each_row(array, self._axes[1:])
        values = _arrow.unnest(array)[0] if self._sizes else array  # a null float becomes NaN
        return np.asarray(values.to_numpy(zero_copy_only=False), self.dtype).reshape(len(array), *self._axes)


def _episodes(shards: _Shards, job: Job) -> Iterator[Table]:
    """A row is an episode. A list has a value for each of its steps, and any other value holds for them all."""
    origin = job.origin
    keys = [key for key in shards.keys if shards.types[key] is not None]
    for number, row in enumerate(shards.batches(1, keys)):
        columns: Arrays = {(key,): _MIXED for key in shards.keys if key not in keys}
        constants = _labels(shards, job)
        for key in keys:
            for name, array in _arrow.leaves(row[key], names.nested_at_dots(key, shards.keys)):
                if hasattr(array, "value_lengths"):
                    columns |= {inner: _steps(steps) for inner, steps in _arrow.leaves(array.flatten(), name)}
                else:
                    constants[name] = array[0].as_py()
        table = Table(f"{origin}, row {number}", _with_outcome_at_top(columns, job), shards.size / shards.rows)
        padding = None
        sources = job.naming.edit({name: name for name in constants})
        counts = {
            name: np.asarray(constants[source]) for name, source in sources.items() if type(constants[source]) is int
        }
        _doubts.check_marks(counts, None, job)
        if (given := _bounds.find_lengths(sources, job)) is not None:
            rows = count_rows(names.standardise(job.naming.edit(table.columns)), job)
            padding = rows - int(_bounds.lengths(given, np.array([constants.pop(sources[given])]), 1, rows)[0])
        yield _episode_axis.as_episode(replace(table, constants=constants), padding, job)


def _steps(array: Any) -> Any:
    if (values := _arrow.dense(array)) is None:
        return Unreadable("its rows lack values, or differ in shape")
    return (
        values.astype(str) if values.dtype == object and all(isinstance(text, str) for text in values.flat) else values
    )


def _exported_steps(shards: _Shards, job: Job) -> Iterator[Block]:
    """What `export` wrote comes back as it was, whatever its fields are."""
    job.found_layout("replaydb")
    with reading(_KIND):
        columns = _columns(shards, job)
        job.declared |= shards.own["fields"]
    if (episodes := columns.pop((shards.own["episode"],), None)) is None:
        raise SchemaError(f"its column {shards.own['episode']!r} is gone; --layout says how to read it without")
    table, unchanged = Table(job.origin, columns, shards.size), replace(job, layout="unchanged")
    start, last = 0, -1
    for block, following in _endings.with_next_row(blocks(table, named_columns(table, unchanged), unchanged)):
        numbers = episodes[start : (start := start + _endings.length(block)) + 1]
        is_first, last = numbers != np.append(last, numbers[:-1]), numbers[_endings.length(block) - 1]
        goes_on = np.append(~is_first[1:], False)[: _endings.length(block)]
        for name in names.twins(block):  # an update may have made them differ
            if (goes_on & _endings.jumps(block, following, name)).any():
                job.find(Finding.INEXACT, name)
        yield from _layouts.split_at(block, is_first[: _endings.length(block)])
