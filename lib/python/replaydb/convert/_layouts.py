"""Turns rows, aligned as their library aligns them, into steps."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _episode_axis
from replaydb.convert import _names as names
from replaydb.convert._job import Block, Job, each_read
from replaydb.convert._names import (
    ACTION,
    DISCOUNT,
    DONE,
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
    Name,
)
from replaydb.convert._table import Table, blocks
from replaydb.errors import SchemaError

LAYOUTS = ("d4rl", "dreamer", "drqv2", "unchanged")


def known_steps(reader: Any, file: Any, job: Job) -> Iterator[Block]:
    """Of an HDF5 or .npz file that one of `_readers` has recognised."""
    if job.layout in ("dreamer", "drqv2") or job.first_axis:
        raise ValueError(f"this is a file of {reader.NAME}, whose layout is known; leave out --layout and --first-axis")
    job.found_layout(reader.NAME)
    for columns in each_read(reader.recordings(file, job), f"file of {reader.NAME}"):
        yield from steps([Table(job.origin, columns, is_known=True)], job)


def steps(tables: Iterable[Table], job: Job) -> Iterator[Block]:
    """The steps of one unbroken recording, which may span several tables, or of a table of several."""
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    episodes = _episode_axis.split(first, job)
    for recording in [itertools.chain([first], tables)] if episodes is None else ([table] for table in episodes):
        yield from _steps_of_recording(recording, job, may_go_on=episodes is None)
    for _ in tables:  # which lets their file be checked and closed
        pass


def _steps_of_recording(tables: Iterable[Table], job: Job, *, may_go_on: bool) -> Iterator[Block]:
    pairs = ((table, block) for table in tables for block in blocks(table, job))
    if (head := next(pairs, None)) is None:
        return
    is_known = head[0].is_known and job.layout != "unchanged"
    layout = "d4rl" if is_known else job.layout or _detect(*head)
    if not is_known:
        job.found_layout(layout if may_go_on else f"{layout} in [episode, time]")
    rows = itertools.chain([head[1]], (block for _, block in pairs))
    if layout == "unchanged":
        yield from _split_at_starts(rows)
    else:
        marked = _with_numbered_starts(rows if may_go_on else _episode_axis.without_padding(rows))
        yield from _from_d4rl(marked, job, is_known) if layout == "d4rl" else map(Block, _from_arrivals(marked, layout))
    yield Block({}, cut=True)


def _detect(table: Table, rows: Arrays) -> str:
    if names.has(rows, NEXT_OBS):
        return "d4rl"
    if table.dreamer_chunk or ("stepid",) in rows:
        return "dreamer"
    first = [values[0] for name, values in rows.items() if name[:1] in (ACTION, REWARD)]
    if DISCOUNT in rows and not any(np.nan_to_num(value).any() for value in first):
        return "drqv2"
    names.require(rows, *([] if IS_FIRST in rows else [OBS]))
    if rows.keys() & {TERMINATED, TRUNCATED, DONE} and not rows.keys() & {IS_FIRST, STEP_TYPE, DISCOUNT}:
        if REWARD not in rows and rows.keys() & {TERMINATED, DONE}:
            raise SchemaError(
                "it has no rewards, so an end flag may mark a last step, or a row with only the final observation. "
                "Pass --layout d4rl for the first, or --rename the flag to timeouts for the second"
            )
        return "d4rl"
    raise SchemaError(
        "cannot tell how its rows line up. Pass --layout d4rl if a row's action and reward follow its observation, "
        "drqv2 if both led to it, or dreamer if the reward led to it and the action follows"
    )


def _with_numbered_starts(rows: Iterator[Arrays]) -> Iterator[Arrays]:
    """An episode starts wherever a column of episodes' numbers changes."""
    last: Arrays = {}
    for block in rows:
        for name in _numbering(block):
            numbers = block[name].reshape(-1)
            block[IS_FIRST] = _flag(block, IS_FIRST) | (numbers != np.append(last.get(name, numbers[0]), numbers[:-1]))
            last[name] = numbers[-1]
        yield block


def _numbering(rows: Arrays) -> list[Name]:
    return [name for name, values in rows.items() if names.is_episode_number(name) and values.size == len(values)]


def _length(rows: Arrays) -> int:
    return len(next(iter(rows.values())))


def _take(rows: Arrays, index: Any) -> Arrays:
    return {name: values[index] for name, values in rows.items()}


def _flag(rows: Arrays, name: Name) -> NDArray[np.bool_]:
    return rows[name] if name in rows else np.zeros(_length(rows), bool)


def with_following(rows: Iterable[Arrays]) -> Iterator[tuple[Arrays, Arrays]]:
    """Pairs each row with the one after it. The final row gets a copy of itself, marked `is_first`."""
    held: Arrays = {}
    for block in rows:
        block[IS_FIRST] = _flag(block, IS_FIRST)
        if held:
            if _signature(held) != _signature(block):
                raise SchemaError(f"its fields differ from the file before: {names.listing(block)}")
            block = {name: np.concatenate([held[name], values]) for name, values in block.items()}
        yield _take(block, slice(-1)), _take(block, slice(1, None))
        held = _take(block, slice(-1, None))
    yield held, {**held, IS_FIRST: np.ones(1, bool)}


def _signature(rows: Arrays) -> dict[Name, Any]:
    return {name: (values.shape[1:], values.dtype) for name, values in rows.items()}


def _from_d4rl(rows: Iterator[Arrays], job: Job, is_known: bool) -> Iterator[Block]:
    """A row holds an observation, the action taken there, and its outcome."""
    first = next(rows)
    names.require(first, OBS)
    complete = names.has(first, NEXT_OBS)
    if not (complete or is_known or first.keys() & {TRUNCATED, IS_FIRST} or job.max_episode_steps):
        job.note("no timeouts are recorded; if episodes had a time limit, import again with --max-episode-steps")
    flagged = map(_end_flags(job.max_episode_steps), itertools.chain([first], rows))
    if complete:
        yield from _split_at_starts(flagged, keeps_flag=not _numbering(first))
        return
    for now, later in with_following(flagged):
        # The observation after an episode's last row is unknown. A terminal step needs none, so it repeats its own.
        ended = now[TERMINATED]
        kept = ended | ~(now[TRUNCATED] | later[IS_FIRST])
        job.rows_left_out += int((~kept).sum())
        step = {name: values for name, values in now.items() if name != IS_FIRST}
        step[TRUNCATED] = now[TRUNCATED] | (~ended & later[TRUNCATED] & ~later[TERMINATED])
        for name in filter(lambda name: names.under(name, OBS), now):
            step[names.successor(name)] = later[name].copy()
            step[names.successor(name)][ended] = now[name][ended]
        if kept.any():
            yield Block(_take(step, kept))


def _end_flags(time_limit: int | None) -> Callable[[Arrays], Arrays]:
    """Settles `terminated` and `truncated`, for one block after the other."""
    elapsed = 0

    def settle(rows: Arrays) -> Arrays:
        nonlocal elapsed
        done, terminated, truncated = (_flag(rows, name) for name in (DONE, TERMINATED, TRUNCATED))
        if TERMINATED in rows:
            truncated = truncated | (done & ~terminated)
        else:
            terminated = done & ~truncated
        if time_limit is not None:
            counts = np.arange(1, len(done) + 1)
            ends = terminated | truncated
            begins = _flag(rows, IS_FIRST) | np.r_[False, ends[:-1]]
            steps = counts - np.maximum.accumulate(np.where(begins, counts - 1, -elapsed))
            truncated = truncated | (~terminated & (steps % time_limit == 0))
            elapsed = 0 if ends[-1] else int(steps[-1])
        others = {name: values for name, values in rows.items() if name != DONE}
        return {**others, TERMINATED: terminated, TRUNCATED: truncated}

    return settle


def _from_arrivals(rows: Iterable[Arrays], layout: str) -> Iterator[Arrays]:
    """A row holds an observation and the reward for arriving there, so an episode has one more than it has steps."""
    from_later = [REWARD, DISCOUNT, *([ACTION, ("logprob",)] if layout == "drqv2" else [])]
    held: Arrays | None = None  # the last step is known only at the end
    for now, later in with_following(map(_name_observations, rows)):
        step = {name: (later if name[:1] in from_later else now)[name] for name in now if name not in FLAGS}
        step |= {names.successor(name): later[name] for name in now if names.under(name, OBS)}
        step[TERMINATED] = later[TERMINATED]
        step[TRUNCATED] = later[DONE] & ~later[TERMINATED]
        step = _take(step, ~(now[DONE] | later[IS_FIRST]))
        if len(step[TERMINATED]):
            if held is not None:
                yield held
            held = step
    if held is not None:
        if layout == "drqv2":  # these files are written when their episode is over
            held[TRUNCATED][-1] = not held[TERMINATED][-1]
        yield held


def _name_observations(rows: Arrays) -> Arrays:
    """Also gives every row the flags `is_first`, `done` and `terminated`."""
    if names.has(rows, NEXT_OBS):
        raise SchemaError("it has next observations, so its layout is d4rl")
    if STEP_TYPE in rows:
        kinds = rows.pop(STEP_TYPE)
        rows |= {IS_FIRST: kinds == STEP_FIRST, DONE: kinds == STEP_LAST}
    if TERMINATED not in rows and DISCOUNT in rows:
        rows[TERMINATED] = (rows[DISCOUNT] == 0) & ~_flag(rows, IS_FIRST)
    ends = _flag(rows, DONE) | _flag(rows, TRUNCATED)
    if IS_FIRST not in rows:  # or else an episode may go on after a lost life, which is terminal
        ends |= _flag(rows, TERMINATED)
    rows |= {DONE: ends, TERMINATED: _flag(rows, TERMINATED)}
    if not names.has(rows, OBS):
        observed = set(filter(names.may_be_observed, rows))
        rows = {(*OBS, *name) if name in observed else name: values for name, values in rows.items()}
    names.require(rows, OBS)
    return rows


def _split_at_starts(rows: Iterable[Arrays], *, keeps_flag: bool = True) -> Iterator[Block]:
    """An abandoned episode has no end flag: only the next one's `is_first` shows it."""
    for block in rows:
        flags = block.get(IS_FIRST, ()) if keeps_flag else block.pop(IS_FIRST, ())
        starts = set(np.flatnonzero(flags).tolist()) if np.ndim(flags) == 1 else set()
        for start, stop in itertools.pairwise(sorted({0, *starts, _length(block)})):
            if start in starts:
                yield Block({}, cut=True)
            yield Block(_take(block, slice(start, stop)))
