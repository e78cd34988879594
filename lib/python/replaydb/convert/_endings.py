"""Decides where and how episodes end. If the source does not say, an error asks the user for an option."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert import _names as names
from replaydb.convert._job import Finding, Job
from replaydb.convert._names import DONE, END_FLAGS, IS_FIRST, OBS, REWARD, TERMINATED, TRUNCATED, Arrays, Name, show
from replaydb.errors import SchemaError

_FEW_CUTS = 10
ENDS_ADVICE = (
    "Pass --ends terminated if each episode ended in a terminal state, --ends truncated if each was stopped, or "
    "--max-episode-steps N if those of N steps were stopped and the others terminated"
)


def length(rows: Arrays) -> int:
    return len(next(iter(rows.values())))


def flag(rows: Arrays, name: Name) -> NDArray[np.bool_]:
    return rows[name] if name in rows else np.zeros(length(rows), bool)


def has_ended(rows: Arrays) -> NDArray[np.bool_]:
    return flag(rows, TERMINATED) | flag(rows, TRUNCATED) | flag(rows, DONE)


def with_next_row(blocks: Iterable[Arrays]) -> Iterator[tuple[Arrays, Arrays | None]]:
    """Pairs each block with the row that follows it, or None."""
    held: Arrays | None = None
    for block in blocks:
        if held is not None:
            if held.keys() != block.keys() or any(held[name].shape[1:] != block[name].shape[1:] for name in held):
                raise SchemaError(f"its fields differ from the file before: {names.listing(block)}")
            yield held, {name: values[:1] for name, values in block.items()}
        held = block
    if held is not None:
        yield held, None


def shifted(block: Arrays, following: Arrays | None, name: Name) -> NDArray[Any]:
    """Each row's next value. The final row repeats its own."""
    return np.concatenate([block[name][1:], block[name][-1:] if following is None else following[name]])


def starts_next(block: Arrays, following: Arrays | None) -> NDArray[np.bool_]:
    """Whether the next row starts an episode, or there is none."""
    return np.append(flag(block, IS_FIRST)[1:], following is None or flag(following, IS_FIRST)[0])


def with_numbered_starts(blocks: Iterable[Arrays], job: Job) -> Iterator[Arrays]:
    """An episode starts wherever a column of episodes' numbers changes."""
    last: Arrays = {}
    was_ended = False
    unfinished: set[object] = set()  # Only an unfinished episode can show that episodes alternate.
    for block in blocks:
        for name in numbering(block):
            numbers = block[name].reshape(-1)
            before = np.append(last.get(name, numbers[:1]), numbers[:-1])
            changes = numbers != before
            block[IS_FIRST], last[name] = flag(block, IS_FIRST) | changes, numbers[-1:]
            ended = np.append(was_ended, has_ended(block)[:-1])
            for row in np.flatnonzero(changes) if job.ends is None else ():
                if (name, numbers[row]) in unfinished:
                    raise SchemaError(
                        f"{show(name)!r} comes back to {numbers[row]}, so rows of several episodes may alternate; save "
                        "them one episode after another. If its numbers are only used again, pass --ends"
                    )
                if not ended[row]:
                    unfinished.add((name, before[row]))
        was_ended = bool(has_ended(block)[-1])
        yield block


def numbering(rows: Arrays) -> list[Name]:
    return [name for name, values in rows.items() if names.is_episode_number(name) and values.size == len(values)]


def with_flags_only_at_ends(blocks: Iterable[Arrays], job: Job) -> Iterator[Arrays]:
    """Clears end flags before an episode's last row, for a source that defines its episodes.

    Some sources leave a flag true after a success. The original flags are then kept as data.
    """
    early = job.findings[Finding.EARLY_FLAG]
    for block, following in with_next_row(blocks):
        is_last, block = starts_next(block, following), dict(block)
        for name in (name for name in END_FLAGS if name in block):
            if (block[name] & ~is_last).any():
                job.add_finding(Finding.EARLY_FLAG, name)
            if name in early:
                recorded = names.as_data(name, block)
                job.note(
                    f"{show(name)!r} is true before the end of an episode, so it is kept as {show(recorded)!r}, and "
                    "ends one only at its last row"
                )
                block[recorded], block[name] = block[name], block[name] & is_last
        yield block


def note_inner_ends(blocks: Iterable[Arrays], job: Job) -> Iterator[Arrays]:
    """Adds a note if end flags split a table whose name says that it is one episode."""
    for block, following in with_next_row(blocks):
        if has_ended(block)[: -1 if following is None else None].any():
            job.note(
                "end flags split a file or group that is named as one episode; if they stay true after a success, "
                "--rename that array to keep it as data, and pass --ends"
            )
        yield block


def with_end_flags(blocks: Iterable[Arrays], has_episodes: bool, default: str | None, job: Job) -> Iterator[Arrays]:
    """Gives each row `terminated` and `truncated`. `default` is the ending of an episode that has no flag."""
    elapsed, limit = 0, job.max_episode_steps
    for block, following in with_next_row(blocks):
        done, terminated, truncated = (flag(block, name) for name in (DONE, TERMINATED, TRUNCATED))
        ended, is_last = done | terminated | truncated, starts_next(block, following)
        counts = np.arange(1, len(done) + 1)
        begins = flag(block, IS_FIRST) | np.append(False, ended[:-1])
        steps = counts - np.maximum.accumulate(np.where(begins, counts - 1, -elapsed))
        elapsed = 0 if ended[-1] else int(steps[-1])
        at_limit = steps % limit == 0 if limit else np.zeros_like(done)
        if TERMINATED in block:
            truncated = truncated | (done & ~terminated)
        elif TRUNCATED in block:
            terminated = done & ~truncated
        else:
            truncated = done & (at_limit | (job.ends == "truncated"))
            terminated = done & ~truncated
            if done.any() and not (limit or job.ends):
                job.note("`done` counts as terminated; --max-episode-steps or --ends says otherwise")
                if REWARD in block:
                    _count_longest(steps[done], job)
        job.has_used_ends |= not block.keys() & {TERMINATED, TRUNCATED} and bool(done.any())
        truncated = truncated | (at_limit & ~terminated)
        # The end of a file that has flags, but no episodes, is no end of an episode.
        if (ending := job.ends or default) and (has_episodes or not block.keys() & {*END_FLAGS}):
            unflagged = is_last & ~terminated & ~truncated
            terminated, truncated = (
                terminated | unflagged & (ending == "terminated"),
                truncated | unflagged & (ending == "truncated"),
            )
            job.has_used_ends |= bool(unflagged.any())
            if unflagged.any() and not job.ends and not limit:
                job.note(f"episodes without an end flag count as {ending}; --ends says otherwise")
        others = {name: values for name, values in block.items() if name != DONE}
        yield {**others, TERMINATED: terminated, TRUNCATED: truncated}


def _count_longest(lengths: NDArray[np.int64], job: Job) -> None:
    most, count = job.longest_done
    longest = max(most, int(lengths.max()))
    job.longest_done = longest, count * (longest == most) + int((lengths == longest).sum())


def check_all_steps(total: int, job: Job) -> None:
    """Runs the checks that need all the steps."""
    if job.jumps is None and job.cuts > max(_FEW_CUTS, total // 2):
        raise SchemaError(
            f"in {job.cuts:,} of {total:,} steps, next_obs is not the following step's obs. Pass --jumps cut if the "
            "rows are shuffled or of several envs, so that each jump cuts an episode, or --jumps keep if the "
            "observations have noise or are normalised"
        )
    if job.ends and not job.has_used_ends:
        job.note("--ends changed nothing, since the source says how its episodes ended")
    if job.cuts:
        job.note(f"an episode is cut at each of {job.cuts:,} steps whose next_obs is not the following step's obs")
    steps, count = job.longest_done
    if count > 1:  # `done` does not tell a time limit from a terminal state, but equal lengths show one
        raise SchemaError(
            f"`done` ends {count:,} episodes after {steps:,} steps and none later, as a time limit would. {ENDS_ADVICE}"
        )


def check_successors(blocks: Iterable[Arrays], has_episodes: bool, job: Job) -> Iterator[Arrays]:
    """Counts the cuts, and finds the inexact fields.

    A store cuts an episode where `X` is not the `next_X` of the step before, which is right only after a reset.
    """
    for block, following in with_next_row(blocks):
        goes_on, is_jump = ~has_ended(block) & ~starts_next(block, following), np.zeros(length(block), bool)
        for name in names.twins(block):
            differs = goes_on & jumps(block, following, name)
            if names.under(name, OBS) and not has_episodes and job.jumps != "keep":
                is_jump |= differs
            elif differs.any():
                job.add_finding(Finding.INEXACT, name)
        job.cuts += int(is_jump.sum())
        yield block


def jumps(block: Arrays, following: Arrays | None, name: Name) -> NDArray[np.bool_]:
    """Whether each row's successor differs from the next row's own value."""
    successors = block[names.successor(name)]
    last = [False] if following is None else _differ(following[name], successors[-1:])
    return np.append(_differ(block[name][1:], successors[:-1]), last)


def _items_differ(value: Any, other: Any) -> bool:
    """Whether two texts or arrays differ. A missing value counts as equal to anything."""
    if value is None or other is None:
        return False
    return bool(
        value != other if isinstance(value, str) else _differ(np.asarray(value)[None], np.asarray(other)[None])[0]
    )


def _differ(values: NDArray[np.generic], others: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Compares row by row, as a store does: by their bytes, in the coarser dtype."""
    if object in (values.dtype, others.dtype):
        return np.array([_items_differ(*pair) for pair in zip(values, others, strict=True)], bool)
    if values.shape != others.shape or not values.size:
        return np.full(len(values), values.shape != others.shape)
    dtype = min(values.dtype, others.dtype, key=lambda dtype: dtype.itemsize)
    first, second = (
        np.ascontiguousarray(rows, dtype).reshape(len(rows), -1).view(f"u{min(dtype.itemsize, 8)}")
        for rows in (values, others)
    )
    return np.asarray((first != second).any(1))
