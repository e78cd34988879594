"""Reads Parquet files with a row for each step, or for each episode."""

from __future__ import annotations

import itertools
import re
import urllib.parse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _ambiguity, _arrow, _endings, _episode_axis, _episode_bounds, _layouts
from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable
from replaydb.convert._job import Block, Finding, Job, each_read, reading
from replaydb.convert._names import OBS, Arrays, Name
from replaydb.convert._parquet_columns import MIXED, Shards, outcome, read_columns
from replaydb.convert._table import Table, blocks, count_rows, named_columns
from replaydb.errors import SchemaError

_KIND = "Parquet file"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SHARD = re.compile(r"[0-9]+-of-[0-9]+.*|(?<=^part-)[0-9]+.*")


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    # An episode may go on from one shard of a table to the next.
    for _, group in itertools.groupby(paths, lambda path: path.with_name(_SHARD.sub("*", path.name))):
        with reading(_KIND):
            shards = Shards(list(group), job)
        if shards.export_info is not None and job.layout is None:
            yield from _exported_steps(shards, job)
            continue
        tables = _episodes(shards, job) if job.first_axis == "episodes" else _table(shards, job)
        for table in each_read(tables, _KIND):
            yield from _layouts.steps([table], job)


def _table(shards: Shards, job: Job) -> Iterator[Table]:
    columns = _with_outcome_at_top(read_columns(shards, job), job)
    for name, column in job.naming.edit(columns).items():
        if getattr(column, "is_ragged", False) and outcome(name[0]) and job.layout != "unchanged":
            raise SchemaError(
                f"{names.show(name)!r} has a list in each row; pass --first-axis episodes if a row is one"
            )
    is_named = names.is_of_one_episode(shards.paths[0].stem)
    table = Table(
        job.origin, columns, shards.size, is_named_episode=is_named, is_whole_file=True, constants=_labels(shards, job)
    )
    yield replace(table, is_episode=any(map(names.is_episode_number, table.constants)))


def _labels(shards: Shards, job: Job) -> Arrays:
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


def _with_outcome_at_top(columns: Arrays, job: Job) -> Arrays:
    """Moves the reward and the flags out of `next`, where LeRobot's and TorchRL's tables have them."""
    later = {name for name in columns if name[0] == "next" and len(name) > 1}
    outcomes = {outcome(name[1]) for name in later} - {None}
    earlier = [name for name in columns if outcome(name[0]) in outcomes]
    job.leave_out(earlier, "a step has the one under 'next'")

    def renamed(name: Name) -> Name:
        if name in later and names.means(name[1], OBS):
            return names.successor(name[1:])
        return name[1:] if name in later and outcome(name[1]) else name

    return {renamed(name): column for name, column in columns.items() if name not in earlier}


def _episodes(shards: Shards, job: Job) -> Iterator[Table]:
    """Reads each row as an episode. A list has a value for each step, and any other value holds for all steps."""
    origin, labels = job.origin, _labels(shards, job)
    keys = [key for key in shards.keys if shards.types[key] is not None]
    for number, row in enumerate(shards.batches(1, keys)):
        columns: Arrays = {(key,): MIXED for key in shards.keys if key not in keys}
        constants = dict(labels)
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
        _ambiguity.check_marks(counts, None, job)
        if (given := _episode_bounds.find_lengths(sources, job)) is not None:
            rows = count_rows(names.standardise(job.naming.edit(table.columns)), job)
            padding = rows - int(_episode_bounds.lengths(given, np.array([constants.pop(sources[given])]), 1, rows)[0])
        yield _episode_axis.as_episode(replace(table, constants=constants), padding, job)


def _steps(array: Any) -> Any:
    if (values := _arrow.dense(array)) is None:
        return Unreadable("its rows lack values, or differ in shape")
    return (
        values.astype(str) if values.dtype == object and all(isinstance(text, str) for text in values.flat) else values
    )


def _exported_steps(shards: Shards, job: Job) -> Iterator[Block]:
    """Reads a file that `export` wrote. The steps come back as they were, whatever their fields are."""
    job.found_layout("replaydb")
    with reading(_KIND):
        columns = read_columns(shards, job)
        job.declared |= shards.export_info["fields"]
    if (episodes := columns.pop((shards.export_info["episode"],), None)) is None:
        raise SchemaError(f"its column {shards.export_info['episode']!r} is gone; --layout says how to read it without")
    table, unchanged = Table(job.origin, columns, shards.size), replace(job, layout="unchanged")
    start, last = 0, -1
    for block, following in _endings.with_next_row(blocks(table, named_columns(table, unchanged), unchanged)):
        numbers = episodes[start : (start := start + _endings.length(block)) + 1]
        is_first, last = numbers != np.append(last, numbers[:-1]), numbers[_endings.length(block) - 1]
        goes_on = np.append(~is_first[1:], False)[: _endings.length(block)]
        for name in names.twins(block):  # An update may have made a field and its twin differ.
            if (goes_on & _endings.jumps(block, following, name)).any():
                job.add_finding(Finding.INEXACT, name)
        yield from _layouts.split_at(block, is_first[: _endings.length(block)])
