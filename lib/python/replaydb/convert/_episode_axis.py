"""Files whose arrays are `[episode, time, ...]`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from replaydb.convert import _names as names
from replaydb.convert._columns import item
from replaydb.convert._job import Job
from replaydb.convert._names import ACTION, DONE, FLAGS, OBS, REWARD, TERMINATED, TRUNCATED, Arrays, Name
from replaydb.convert._table import Table, named_columns
from replaydb.errors import SchemaError


def split(table: Table, job: Job) -> Iterator[Table] | None:
    """A table for each episode, or None if the table has a row for each step."""
    if table.is_known or table.dreamer_chunk or job.layout == "unchanged":
        return None
    shapes: dict[Name, Any] = {
        name: getattr(column, "shape", None) or () for name, column in named_columns(table, job).items()
    }
    scalars = [shapes[name] for name in (*FLAGS, REWARD) if name in shapes]
    actions = [shape for name, shape in shapes.items() if names.under(name, ACTION)]
    observed = [shape for name, shape in shapes.items() if names.under(name, OBS)]
    if len(axes := actions[0][:2]) < 2 or axes[1] < 2 or (not scalars and len(actions[0]) < 3):
        return None
    if any(shape[:2] != axes for shape in scalars) or any(
        shape[:2] not in (axes, (axes[0], axes[1] + 1)) for shape in observed
    ):
        return None
    if job.layout is None:
        raise SchemaError(
            f"its arrays all begin with the two axes {list(axes)}. If those are [episode, time], pass --layout d4rl, "
            "drqv2 or dreamer; if they are [step, agent], --layout unchanged. Save [time, env] with its axes swapped"
        )
    weight = None if table.weight is None else table.weight / axes[0]
    columns = ({name: item(column, index) for name, column in table.columns.items()} for index in range(axes[0]))
    return (replace(table, columns=own, weight=weight) for own in columns)


def without_padding(rows: Iterator[Arrays]) -> Iterator[Arrays]:
    """Checks one episode's rows. Those after its end could be padding, or the next episode of an env."""
    has_ended = False
    for block in rows:
        ends = [block[name] for name in (TERMINATED, TRUNCATED, DONE) if name in block]
        if has_ended or any(flags[:-1].any() for flags in ends):
            raise SchemaError(
                "an episode's rows go on after its end flag, and may be padding; save the steps in flat arrays without "
                "it, or pass --layout unchanged to store each episode as one row"
            )
        has_ended = any(flags[-1] for flags in ends)
        yield block
