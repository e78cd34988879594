"""Turns rows, aligned as their library aligns them, into steps."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from replaydb.convert import _endings, _episode_axis, _episode_bounds
from replaydb.convert import _names as names
from replaydb.convert._container import Container
from replaydb.convert._endings import flag, length, shifted, starts_next, with_next_row
from replaydb.convert._job import Block, Job, each_read, reading
from replaydb.convert._metadata import as_json
from replaydb.convert._names import (
    ACTION,
    DISCOUNT,
    DONE,
    END_FLAGS,
    FLAGS,
    IS_FIRST,
    NEXT_OBS,
    OBS,
    REWARD,
    STEP_FIRST,
    STEP_LAST,
    STEP_TYPE,
    TERMINATED,
    TRUNCATED,
    Arrays,
)
from replaydb.convert._table import Table, blocks, count_rows, named_columns
from replaydb.errors import SchemaError

LAYOUTS = ("d4rl", "demos", "dreamer", "drqv2", "unchanged")

_MAX_CONSTANT_CHARACTERS = 2000  # Every step gets a copy of a constant.


def steps_of_file(file: Container, readers: Sequence[Any], kind: str, job: Job) -> Iterator[Block]:
    """Reads a file's steps with the first of the `readers` that recognises the file."""
    origin = job.origin
    with reading(kind):
        reader = next(reader for reader in readers if reader.recognises(file))
    if reader.NAME:
        job.found_layout(reader.NAME)
    for table in each_read(reader.tables(file, job), f"file of {reader.NAME}" if reader.NAME else kind):
        if table.is_known and (job.layout in ("dreamer", "drqv2") or job.first_axis):
            raise ValueError(
                f"this is a file of {reader.NAME}, whose layout is known; leave out --layout and --first-axis"
            )
        yield from steps([replace(table, constants=file.varying_attributes() | table.constants)], job)
        job.origin = origin
    with reading(kind):
        file.finish()


def steps(tables: Iterable[Table], job: Job) -> Iterator[Block]:
    """The steps of one unbroken recording, which may span several tables, or of a table with an axis of episodes."""
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    episodes = _episode_axis.split(first, job)
    for table, others in [(first, tables)] if episodes is None else ((table, iter(())) for table in episodes):
        found = _steps_of_recording(table, others, job)
        yield from with_constants(found, job.naming.edit(table.constants), job)
    for _ in tables:  # Exhausting the iterator checks and closes the file.
        pass


def with_constants(found: Iterable[Block], constants: Arrays, job: Job) -> Iterator[Block]:
    """What a source says of a whole episode, such as `success`, becomes a field of each of its steps."""
    values = {name: _scalar(value) for name, value in constants.items() if value is not None}
    long = [name for name, value in values.items() if isinstance(value, str) and len(value) > _MAX_CONSTANT_CHARACTERS]
    job.leave_out(long, f"it is an attribute of over {_MAX_CONSTANT_CHARACTERS:,} characters")
    values = {name: value for name, value in values.items() if name not in long}
    for block in found:
        recorded = list(block.steps)
        for name, value in values.items() if recorded else ():
            others = [*recorded, *(other for other in values if other[0] != name[0])]
            column = np.full(length(block.steps), value, object if isinstance(value, str) else None)
            block.steps[names.as_data(name, others)] = column
        yield block


def _scalar(value: Any) -> Any:
    """Converts a constant to a number or a text. Lists may differ in length between episodes, so they become JSON."""
    if isinstance(value, np.number | np.bool_ | float) or (isinstance(value, int) and abs(value) < 1 << 63):
        return value
    return plain if isinstance(plain := as_json(value), str) else json.dumps(plain, ensure_ascii=False)


def _steps_of_recording(table: Table, others: Iterator[Table], job: Job) -> Iterator[Block]:
    columns = named_columns(table, job)
    later = (block for other in others for block in blocks(other, named_columns(other, job), job))
    rows: Iterator[Arrays] = itertools.chain(blocks(table, columns, job), later)
    if (first := next(rows, None)) is None:
        return
    rows, has_episodes = itertools.chain([first], rows), table.has_episodes(columns, job)
    layout = job.layout or _detect(table, first, has_episodes, IS_FIRST in columns)
    if not table.is_known or layout == "unchanged":
        job.found_layout(f"{layout} in [episode, time]" if table.is_of_episode_axis else layout)
    if layout == "unchanged":
        yield from _split_at_starts(rows)
    else:
        starts = [
            name for name, kind in _episode_bounds.find(columns, job).items() if kind is _episode_bounds.Bound.STARTS
        ]
        is_flagged = IS_FIRST in columns or any(columns[name].shape[0] == count_rows(columns, job) for name in starts)
        keeps_flag = is_flagged and not _endings.numbering(first)
        rows = _endings.with_numbered_starts(_episode_axis.without_padding(rows) if table.may_be_padded else rows, job)
        if layout in ("dreamer", "drqv2"):
            found = _steps_from_observation_rows(_endings.check_successors(rows, True, job), layout, job)
            yield from _split_at_starts(found, keeps_flag=False)
        else:
            names.require(first, OBS)
            default = _default_ending(table, first, layout, has_episodes, job)
            if has_episodes or table.is_named_episode:
                rows = (_endings.with_flags_only_at_ends if has_episodes else _endings.note_inner_ends)(rows, job)
            rows = _endings.with_end_flags(
                rows, has_episodes or table.is_named_episode or layout == "demos", default, job
            )
            rows = _endings.check_successors(rows, has_episodes, job)
            if names.has(first, NEXT_OBS):
                yield from _split_at_starts(rows, keeps_flag=keeps_flag)
            else:
                yield from with_successors(rows, job, keeps_all=layout == "demos")
    yield Block({}, cut=True)


def _detect(table: Table, rows: Arrays, has_episodes: bool, has_starts: bool) -> str:
    if names.has(rows, NEXT_OBS):
        return "d4rl"
    if table.is_known:
        return "demos" if has_episodes and REWARD not in rows else "d4rl"
    if table.dreamer_chunk or ("stepid",) in rows:
        return "dreamer"
    first = [values[0] for name, values in rows.items() if name[:1] in (ACTION, REWARD)]
    if DISCOUNT in rows and not any(np.nan_to_num(value).any() for value in first):
        return "drqv2"
    names.require(rows, *([] if has_starts else [OBS]))
    if (has_episodes or rows.keys() & {*END_FLAGS}) and not has_starts and not rows.keys() & {STEP_TYPE, DISCOUNT}:
        if REWARD not in rows and has_episodes:
            return "demos"
        if REWARD not in rows and rows.keys() & {TERMINATED, DONE}:
            raise SchemaError(
                "it has no rewards, so an end flag may mark a last step, or a row with only the final observation. "
                "Pass --layout demos for the first, or --rename the flag to timeouts for the second"
            )
        return "d4rl"
    raise SchemaError(
        "cannot tell how its rows line up. Pass --layout demos if the file is one demonstration, d4rl if a row's "
        "action and reward follow its observation, drqv2 if both led to it, or dreamer if the reward led to it and the "
        "action follows"
    )


def _default_ending(table: Table, rows: Arrays, layout: str, has_episodes: bool, job: Job) -> str | None:
    """How an episode without an end flag has ended. It raises if a step's successor would be a guess."""
    if names.has(rows, NEXT_OBS):
        return None
    if layout == "demos":
        return "truncated"
    has_flags = bool(rows.keys() & {*END_FLAGS})
    if has_episodes or IS_FIRST in rows:
        if has_flags or REWARD not in rows:
            return None
        if not (job.ends or job.max_episode_steps):
            raise SchemaError(f"it does not say how its episodes ended. {_endings.ENDS_ADVICE}")
        return "terminated"
    is_answered = job.max_episode_steps or (job.ends and not has_flags)
    timeouts = [name for name in table.columns if names.means(name[0], TRUNCATED)]
    if not (is_answered or TRUNCATED in rows or job.naming.drops_any([*timeouts, TRUNCATED])):
        raise SchemaError(
            "it has no timeouts and no next observations, so a step could lead into a reset. Pass --max-episode-steps "
            "N with the env's time limit, or --max-episode-steps unlimited if it had none"
            + ("" if has_flags else ". If it is one episode, --ends terminated or --ends truncated says how that ended")
        )
    return None


def _take(rows: Arrays, index: Any) -> Arrays:
    return {name: values[index] for name, values in rows.items()}


def with_successors(rows: Iterable[Arrays], job: Job, *, keeps_all: bool) -> Iterator[Block]:
    """Makes steps of rows that hold an observation, its action and the outcome. The next row has the successor.

    The observation after an episode's last row is unknown. A terminal step needs no successor, so it repeats its own
    observation. With `keeps_all`, every last step does so.
    """
    for now, following in with_next_row(rows):
        repeats = now[TERMINATED] | (now[TRUNCATED] & keeps_all)
        kept = repeats | ~(now[TRUNCATED] | starts_next(now, following))
        job.rows_left_out += int((~kept).sum())
        step = dict(now)
        if not keeps_all:
            stops = shifted(now, following, TRUNCATED) & ~shifted(now, following, TERMINATED)
            step[TRUNCATED] = now[TRUNCATED] | (~repeats & stops)
        for name in filter(lambda name: names.under(name, OBS), now):
            step[names.successor(name)] = shifted(now, following, name)
            step[names.successor(name)][repeats] = now[name][repeats]
        if repeats.any():
            job.note("the observation after an episode's last step was not recorded, so its next_obs repeats its obs")
        if kept.any():
            yield from _split_at_starts([step if kept.all() else _take(step, kept)], keeps_flag=False)


def _steps_from_observation_rows(rows: Iterable[Arrays], layout: str, job: Job) -> Iterator[Arrays]:
    """Makes steps of rows that hold an observation and the reward for arriving there.

    Such an episode has one more row than it has steps.
    """
    from_later = [REWARD, DISCOUNT, *([ACTION, ("logprob",)] if layout == "drqv2" else [])]
    held: Arrays | None = None  # The last step is known only at the end.
    for now, following in with_next_row(map(_name_observations, rows)):
        data = [name for name in now if name not in FLAGS]
        step = {name: shifted(now, following, name) if name[:1] in from_later else now[name] for name in data}
        step |= {names.successor(name): shifted(now, following, name) for name in now if names.under(name, OBS)}
        step[IS_FIRST], step[TERMINATED] = flag(now, IS_FIRST), shifted(now, following, TERMINATED)
        step[TRUNCATED] = shifted(now, following, DONE) & ~step[TERMINATED]
        step = _take(step, ~(now[DONE] | starts_next(now, following)))
        if len(step[TERMINATED]):
            if held is not None:
                yield held
            held = step
    if held is not None:
        moved = names.listing(name for name in held if name[:1] in from_later)
        job.note(
            f"an episode has a row more than it has steps: its first row's {moved} and its last row's other values, "
            "but for the observation, belong to no step"
        )
        if layout == "drqv2":  # DrQ-v2 writes a file when its episode is over.
            held[TRUNCATED][-1] = not held[TERMINATED][-1]
        yield held


def _name_observations(rows: Arrays) -> Arrays:
    """Nests the observations under `obs`, and gives every row the flags `done` and `terminated`."""
    if names.has(rows, NEXT_OBS):
        raise SchemaError("it has next observations, so its layout is d4rl")
    rows = dict(rows)
    if STEP_TYPE in rows:
        kinds = rows.pop(STEP_TYPE)
        rows |= {IS_FIRST: kinds == STEP_FIRST, DONE: kinds == STEP_LAST}
    if TERMINATED not in rows and DISCOUNT in rows:
        rows[TERMINATED] = (rows[DISCOUNT] == 0) & ~flag(rows, IS_FIRST)
    ends = flag(rows, DONE) | flag(rows, TRUNCATED)
    if IS_FIRST not in rows:  # With `is_first`, an episode may continue after a lost life, which is terminal.
        ends |= flag(rows, TERMINATED)
    rows |= {DONE: ends, TERMINATED: flag(rows, TERMINATED)}
    if not names.has(rows, OBS):
        observed = set(filter(names.may_be_observed, rows))
        rows = {(*OBS, *name) if name in observed else name: values for name, values in rows.items()}
    names.require(rows, OBS)
    return rows


def _split_at_starts(rows: Iterable[Arrays], *, keeps_flag: bool = True) -> Iterator[Block]:
    """Cuts before each `is_first`. An abandoned episode has no end flag, so only the next episode's start shows it."""
    for block in rows:
        flags = block.get(IS_FIRST, ())
        block = block if keeps_flag else {name: values for name, values in block.items() if name != IS_FIRST}
        if not keeps_flag and len(flags):
            # An end flag needs no cut after it, and short episodes can then share a block.
            flags = flags & ~np.append(False, _endings.has_ended(block)[:-1])
        yield from split_at(block, flags if np.ndim(flags) == 1 else ())


def split_at(block: Arrays, is_first: Any) -> Iterator[Block]:
    starts = set(np.flatnonzero(is_first).tolist())
    for start, stop in itertools.pairwise(sorted({0, *starts, length(block)})):
        if start in starts:
            yield Block({}, cut=True)
        yield Block(_take(block, slice(start, stop)))
