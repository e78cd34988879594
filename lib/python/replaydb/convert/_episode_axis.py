"""Splits files whose arrays are `[episode, time, ...]` into episodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from replaydb.convert import _ambiguity, _episode_bounds
from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable, read_all, row_range, subarray
from replaydb.convert._job import Job
from replaydb.convert._names import (
    ACTION,
    END_FLAGS,
    FLAGS,
    NEXT_OBS,
    OBS,
    REWARD,
    STEP_LAST,
    STEP_TYPE,
    Arrays,
    Name,
)
from replaydb.convert._table import Table, named_columns
from replaydb.errors import SchemaError


def split(table: Table, job: Job) -> Iterator[Table] | None:
    """A table for each episode, or None if the table has a row for each step."""
    if table.is_known or table.dreamer_chunk or table.is_of_episode_axis:
        return None
    if job.layout == "unchanged" or job.first_axis == "steps":
        return None
    named = named_columns(table, job)
    shapes: dict[Name, Any] = {name: getattr(column, "shape", None) or () for name, column in named.items()}
    axes: tuple[int, ...] = next((shape for name, shape in shapes.items() if names.under(name, ACTION)), ())[:2]
    if job.first_axis is None and not _has_episode_axis(shapes, axes, job):
        return None
    if len(axes) < 2:
        raise SchemaError(f"with --first-axis episodes, the actions need an axis of time, but have the shape {axes}")
    _ambiguity.check_marks({name: column for name, column in named.items() if len(shapes[name]) < 2}, None, job)
    lengths, given = np.full(axes[0], axes[1]), _episode_bounds.find_lengths(named, job)
    if given is not None:
        lengths = _episode_bounds.lengths(given, read_all(named[given], given, job), axes[0], axes[1])
    columns = {name: column for name, column in table.columns.items() if given is None or column is not named[given]}
    labels = {name: read_all(column, name, job) for name, column in columns.items() if _is_label(column, axes[0])}
    weight = None if table.weight is None else table.weight / axes[0]

    def episode(index: int) -> Table:
        rows = {name: subarray(column, index) for name, column in columns.items() if name not in labels}
        constants = table.constants | {name: values[index] for name, values in labels.items()}
        padding = None if given is None else int(axes[1] - lengths[index])
        return as_episode(replace(table, columns=rows, weight=weight, constants=constants), padding, job)

    return map(episode, range(axes[0]))


def _is_label(column: Any, episodes: int) -> bool:
    return getattr(column, "shape", None) == (episodes,)


def as_episode(table: Table, padding: int | None, job: Job) -> Table:
    """One item of `[episode, time]`, without its rows of padding if their number is known."""
    columns = table.columns
    if padding:
        job.note("the rows past each episode's length are padding, and are left out")
        columns = {
            name: column if isinstance(column, Unreadable) else row_range(column, 0, column.shape[0] - padding)
            for name, column in columns.items()
        }
    return replace(
        table,
        columns=columns,
        is_episode=True,
        is_of_episode_axis=True,
        may_be_padded=padding is None,
        is_whole_file=False,
    )


def _has_episode_axis(shapes: dict[Name, Any], axes: tuple[int, ...], job: Job) -> bool:
    """Whether the arrays are `[episode, time, ...]`. It raises if the shapes allow both readings.

    Agents, frame stacks and chunks of actions also give a step a second axis.
    """
    observed = [shape for name, shape in shapes.items() if names.under(name, OBS)]
    if len(axes) < 2 or axes[1] < 2 or any(shape[:2] not in (axes, (axes[0], axes[1] + 1)) for shape in observed):
        return False
    have_both = [shapes[name][:2] == axes for name in (*FLAGS, STEP_TYPE, REWARD) if name in shapes]
    are_vectors = all(len(shape) == 2 for shape in observed)
    if not (have_both and all(have_both)) and (are_vectors or (have_both and names.has(shapes, NEXT_OBS))):
        return False
    if job.layout is None or not all(have_both):
        raise SchemaError(
            f"its observations and actions begin with the two axes {list(axes)}. Pass --first-axis episodes if those "
            "are [episode, time], or --first-axis steps if the second is a step's own. Save [time, env] with its axes "
            "swapped"
        )
    return True


def without_padding(rows: Iterator[Arrays]) -> Iterator[Arrays]:
    """Checks one episode's rows. Rows after its end flag could be padding, or the next episode of an env."""
    has_ended = False
    for block in rows:
        ends = [block[name] for name in END_FLAGS if name in block]
        ends += [block[STEP_TYPE] == STEP_LAST] if STEP_TYPE in block else []
        if has_ended or any(flags[:-1].any() for flags in ends):
            raise SchemaError(
                "an episode's rows go on after its end flag, and may be padding; save `episode_lengths` beside "
                "them, or pass --layout unchanged to store each episode as one row"
            )
        has_ended = any(flags[-1] for flags in ends)
        yield block
