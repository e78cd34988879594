"""Reads Parquet files with a row for each step, or for each episode."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _arrow, _layouts
from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable, check_size
from replaydb.convert._job import BLOCK_BYTES, Block, Job, each_read, load, reading
from replaydb.convert._metadata import as_json
from replaydb.convert._names import END_FLAGS, OBS, REWARD, Arrays, Name
from replaydb.convert._table import Table, blocks, named_columns
from replaydb.errors import SchemaError

OWN_KEY = b"replaydb"  # in the metadata of an export

_KIND = "Parquet file"
_OF_LIBRARIES = (b"pandas", b"huggingface", b"ARROW:schema")  # these only restate the columns' types
_SHARD = re.compile(r"[0-9]+-of-[0-9]+.*|(?<=^part-)[0-9]+.*")


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    # An episode may go on from one shard of a table to the next.
    for _, group in itertools.groupby(paths, lambda path: path.with_name(_SHARD.sub("*", path.name))):
        shards = list(group)
        job.origin = str(shards[0])
        with reading(_KIND), _arrow.open_parquet(shards[0]) as file:
            is_own = OWN_KEY in (file.schema_arrow.metadata or {}) and job.layout is None
        files = (file for path in shards for file in _opened(path, job))
        if is_own:
            yield from (block for file in files for block in _exported_steps(file, job))
        elif job.first_axis == "episodes":
            for table in each_read((table for file in files for table in _episodes(file, job)), _KIND):
                yield from _layouts.steps([table], job)
        else:
            yield from _layouts.steps(each_read((_table(file, job) for file in files), _KIND), job)


def _opened(path: Path, job: Job) -> Iterator[Any]:
    job.origin = str(path)
    with reading(_KIND):
        file = _arrow.open_parquet(path)
        described = {
            key: value for key, value in (file.schema_arrow.metadata or {}).items() if key not in _OF_LIBRARIES
        }
        values = names.flatten(json.loads(described.pop(OWN_KEY, "{}")).get("metadata", {}), keeps_empty=True)
    job.metadata.add(job.origin, values | {("attributes", as_json(key)): as_json(described[key]) for key in described})
    with file:
        yield file


def _table(file: Any, job: Job) -> Table:
    columns = {_with_outcome_at_top(name): column for name, column in _columns(file, job).items()}
    for name, column in job.naming.edit(columns).items():
        is_list = getattr(column, "is_ragged", False)
        if (
            is_list
            and any(names.means(name[0], meaning) for meaning in (REWARD, *END_FLAGS))
            and job.layout != "unchanged"
        ):
            raise SchemaError(
                f"{names.show(name)!r} has a list in each row; pass --first-axis episodes if a row is one"
            )
    return Table(
        job.origin, columns, Path(job.origin).stat().st_size, is_episode=names.is_of_one_episode(Path(job.origin).stem)
    )


def _with_outcome_at_top(name: Name) -> Name:
    """LeRobot's and TorchRL's tables have `next.reward`."""
    if name[0] != "next" or len(name) == 1:
        return name
    if names.means(name[1], OBS):
        return names.successor(name[1:])
    return name[1:] if any(names.means(name[1], meaning) for meaning in (REWARD, *END_FLAGS)) else name


def _columns(file: Any, job: Job) -> Arrays:
    keys, size = file.schema_arrow.names, _arrow.row_bytes(file)
    if len(set(keys)) < len(keys):
        raise SchemaError("two of its columns have the same name; save it again with another name for one")
    check_size(("a row",), size // 8, job)
    columns: Arrays = {}
    for key in keys:
        rows = _Rows(file, key, max(1, BLOCK_BYTES // size))
        found = {path: _Column(rows, path, array) for path, array in _arrow.leaves(rows.between(0, 0))}
        if any(column.is_number for column in found.values()):
            for batch in rows.batches():  # any row may be missing, or differ in shape
                for path, array in _arrow.leaves(batch):
                    found[path].survey(array)
        for path, column in found.items():
            name = (*names.nested_at_dots(key, keys), *path)
            columns[name] = column.surveyed(name, job)
    return columns


class _Rows:
    """One column of a file. It is fast when it is read front to back."""

    def __init__(self, file: Any, key: str, batch_rows: int) -> None:
        self._file, self._key, self._batch_rows, self._arrow = file, key, batch_rows, load("pyarrow")
        self.count: int = file.metadata.num_rows
        self._none = self._arrow.nulls(0, file.schema_arrow.field(key).type)
        self._first, self._held, self._batches = 0, self._none, self.batches()

    def batches(self) -> Iterator[Any]:
        for batch in self._file.iter_batches(self._batch_rows, columns=[self._key], use_threads=False):
            yield batch[self._key]

    def between(self, start: int, stop: int) -> Any:
        if start < self._first:
            self._first, self._held, self._batches = 0, self._none, self.batches()
        parts, end = [self._held], self._first + len(self._held)
        while end < stop:
            parts.append(next(self._batches))
            end += len(parts[-1])
        held = self._arrow.concat_arrays(parts) if len(parts) > 1 else self._held
        self._first, self._held = start, held.slice(start - self._first)
        return self._held.slice(0, stop - start)


class _Column:
    def __init__(self, rows: _Rows, path: Name, empty: Any) -> None:
        self._rows, self._path, types = rows, path, load("pyarrow").types
        values, levels = _arrow.unnest(empty)
        self._type, self._sizes = values.type, [set[int]() for _ in levels]
        self._is_time = types.is_timestamp(self._type) or types.is_duration(self._type)
        self._is_text = bool(re.fullmatch(r"(large_|fixed_size_)?(string|binary)(_view|\[[0-9]+\])?", str(self._type)))
        self.is_number = self._is_time or any(
            is_kind(self._type) for is_kind in (types.is_integer, types.is_floating, types.is_boolean)
        )
        self._lacks_rows = self._lacks_values = False

    def survey(self, array: Any) -> None:
        values, levels = _arrow.unnest(array)
        self._lacks_rows |= bool(array.null_count)
        self._lacks_values |= bool(values.null_count) or any((level < 0).any() for level in levels)
        for sizes, level in zip(self._sizes, levels, strict=True):
            sizes |= {int(level.min()), int(level.max())} if len(level) else set()

    def surveyed(self, name: Name, job: Job) -> Any:
        """Itself, now with `shape` and `dtype`, or else why it cannot be read."""
        if not self.is_number and not self._is_text:
            return Unreadable(f"it holds {self._type}, not numbers or text")
        if self.is_number and (self._lacks_values or any(len(sizes) > 1 for sizes in self._sizes[1:])):
            return Unreadable("its lists lack values, or differ in more than their first axis")
        if self._is_time:
            job.note(f"{names.show(name)!r} holds {self._type}, and became the int64 that counts its unit")
        self._axes = tuple(max(sizes, default=0) for sizes in self._sizes)
        self.is_ragged = self.is_number and any(len(sizes) > 1 for sizes in self._sizes)
        self.shape: tuple[int, ...] = (self._rows.count,)
        self.dtype = np.dtype(np.int64 if self._is_time else self._type.to_pandas_dtype() if self.is_number else object)
        if self._is_text:
            if self._sizes:
                job.note(f"the lists of texts in {names.show(name)!r} became JSON")
            self.dtype = np.dtype(object, metadata={"vlen": str if "string" in str(self._type) else bytes})
        elif self._lacks_rows or self.is_ragged:
            self.dtype = np.dtype(object, metadata={"vlen": self.dtype})
        else:
            self.shape += self._axes
        return self

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if isinstance(index, tuple):
            return np.asarray(self[index[0] : index[0] + 1][(0, *index[1:])])
        array = dict(_arrow.leaves(self._rows.between(*index.indices(self.shape[0])[:2])))[self._path]
        if self._is_text:
            texts = array.to_pylist()
            return np.array(
                [json.dumps(as_json(text), ensure_ascii=False) if isinstance(text, list) else text for text in texts],
                object,
            )
        if self._is_time and not self._sizes:
            array = array.cast("int64")
        values: Any = _arrow.each_row(array, self._axes[1:]) if self.dtype == object else _arrow.dense(array)
        return np.asarray(values, self.dtype)


def _episodes(file: Any, job: Job) -> Iterator[Table]:
    """A row is an episode. A list has a value for each of its steps, and any other value holds for them all."""
    keys, origin = file.schema_arrow.names, job.origin
    weight = Path(origin).stat().st_size / max(1, file.metadata.num_rows)
    for number, row in enumerate(file.iter_batches(1, use_threads=False)):
        columns, constants = {}, {}
        for key in keys:
            for name, array in _arrow.leaves(row[key], names.nested_at_dots(key, keys)):
                if not hasattr(array, "value_lengths"):
                    constants[name] = array[0].as_py()
                    continue
                for inner, steps in _arrow.leaves(array.flatten(), name):
                    values = _arrow.dense(steps)
                    is_text = (
                        values is not None
                        and values.dtype == object
                        and all(isinstance(text, str) for text in values.flat)
                    )
                    problem = Unreadable("its rows lack values, or differ in shape")
                    columns[inner] = problem if values is None else values.astype(str) if is_text else values
        job.found_layout("an episode in each row")
        yield Table(f"{origin}, row {number}", columns, weight, is_known=True, is_episode=True, constants=constants)


def _exported_steps(file: Any, job: Job) -> Iterator[Block]:
    """What `export` wrote comes back as it was, whatever its fields are."""
    job.found_layout("replaydb")
    with reading(_KIND):
        own, columns = json.loads(file.schema_arrow.metadata[OWN_KEY]), _columns(file, job)
        episodes, start, last = columns.pop((own["episode"],)), 0, -1
        job.declared |= own["fields"]
    table, unchanged = Table(job.origin, columns, Path(job.origin).stat().st_size), replace(job, layout="unchanged")
    for block in blocks(table, named_columns(table, unchanged), unchanged):
        numbers = episodes[start : (start := start + len(next(iter(block.values()))))]
        yield from _layouts.split_at(block, numbers != np.append(last, numbers[:-1]))
        last = numbers[-1]
