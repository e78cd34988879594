"""Refuses what the general reader would have to guess: possible episode marks, and observations without successors."""

from __future__ import annotations

import re
import shlex
from typing import Any, NamedTuple

from replaydb.convert import _episode_bounds
from replaydb.convert import _names as names
from replaydb.convert._image_files import has_image_files
from replaydb.convert._job import Job
from replaydb.convert._names import (
    ACTION,
    DISCOUNT,
    FLAGS,
    IS_FIRST,
    NEXT_OBS,
    OBS,
    REWARD,
    STEP_TYPE,
    Arrays,
    Name,
    show,
)
from replaydb.convert._pictures import is_picture
from replaydb.errors import SchemaError

_UNDERSTOOD = (OBS, NEXT_OBS, ACTION, REWARD, DISCOUNT, STEP_TYPE, ("stepid",), *FLAGS)
_ENDS = r"dones?|terms?|terminals?|terminated|truncs?|truncated|timeouts?|resets?|first|last|starts?|ends?"
_FILLED = r"valids?|masks?|filled|full|pad|padding"
_MARKS = re.compile(
    rf"{_ENDS}|{_FILLED}|ep|eps|episodes?|trajs?|trajector(y|ies)|demos?|rollouts?|envs?|workers?|len|lens|lengths?|"
    r"sizes?|ptr|pointer|cursor|top|idxs?|index|indices|t|steps?|timesteps?|cont|continues?|alive|boundar(y|ies)"
)
# These names count only for an array without a value for each row.
_COUNTS = re.compile(r"pos|position|counts?|counter|n|num")
_NO_MARKS = {"return", "returns", "reward", "rewards", "seed", "seeds", "dim", "dims", "shape", "max"}
_OBSERVATIONS = re.compile(r"obs|observations?|images?|imgs?|pixels?|rgb|depth|cameras?|cam|frames?|proprio")
_INFOS = ("info", "infos")


def check(columns: Arrays, rows: int, has_episodes: bool, job: Job) -> None:
    """Raises if a column is ambiguous. The columns must already have their standard names."""
    check_marks(columns, rows, job, has_episodes=has_episodes)
    for name, column in _unexplained(columns, job).items():
        if column.shape[:1] == (rows,) and _lacks_successor(name, columns):
            _refuse_observation(name, names.has(columns, NEXT_OBS))


def check_marks(columns: Arrays, rows: int | None, job: Job, *, has_episodes: bool = False) -> None:
    has_ends = any(name in (*FLAGS, STEP_TYPE, DISCOUNT) or names.is_episode_number(name) for name in columns)
    known = _Known(has_ends, IS_FIRST in columns, names.has(columns, NEXT_OBS), has_episodes)
    for name, column in _unexplained(columns, job).items():
        if name[:1] not in _UNDERSTOOD and _could_mark(name, column, rows, known):
            _refuse_mark(name, column.shape[:1] == (rows,))


def may_mark_episodes(key: str) -> bool:
    """Whether the key's name alone suggests that it marks episodes or filled rows."""
    return any(re.fullmatch(f"{_ENDS}|{_FILLED}|{names.EPISODE}s?", word) for word in _words((key,)))


class _Known(NamedTuple):
    has_ends: bool
    has_starts: bool
    has_successors: bool
    has_episodes: bool


def _unexplained(columns: Arrays, job: Job) -> Arrays:
    arrays = {name: column for name, column in columns.items() if getattr(column, "shape", None) is not None}
    bounds = _episode_bounds.find(arrays, job)
    return {name: column for name, column in arrays.items() if not job.naming.keeps(name) and name not in bounds}


def _words(name: Name) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name[-1])]


def _could_mark(name: Name, column: Any, rows: int | None, known: _Known) -> bool:
    kind, shape, words = column.dtype.kind, column.shape, _words(name)

    def is_named(pattern: str | re.Pattern[str]) -> bool:
        return any(re.fullmatch(pattern, word) for word in words)

    if kind not in "biuf" or shape[1:] not in ((), (1,)) or names.is_episode_number(name) or _NO_MARKS & {*words}:
        return False
    if name[0] in _INFOS:
        return is_named(_ENDS)
    if shape[:1] != (rows,):
        return is_named(_MARKS) or is_named(_COUNTS) or (kind in "iu" and bool(shape) and not known.has_episodes)
    if known.has_episodes or (known.has_ends and known.has_successors):  # A jump in the observations would show an end.
        return is_named(_ENDS) or is_named(_FILLED)
    return is_named(_MARKS) or (kind != "f" and not known.has_ends) or (kind == "b" and not known.has_starts)


def _lacks_successor(name: Name, columns: Arrays) -> bool:
    if name[0].startswith("next_") or names.successor(name) in columns or name[0] in _INFOS:
        return False
    if name[:1] in _UNDERSTOOD:
        return names.under(name, OBS) and names.has(columns, NEXT_OBS)
    column = columns[name]
    looks_so = is_picture(column.shape[1:], column.dtype) or any(map(_OBSERVATIONS.fullmatch, _words(name)))
    return looks_so and (len(column.shape) > 1 or has_image_files(column)) and names.has(columns, OBS)


def _refuse_mark(name: Name, has_rows: bool) -> None:
    typed = shlex.quote(show(name))
    remedy = (
        f"If it does neither, pass --drop {typed}. If it has each episode's first row, the row after its last, or its "
        f"length, pass --rename {typed}=NAME with episode_starts, episode_ends or episode_lengths. Otherwise cut the "
        "arrays to their steps, and save end flags"
    )
    if has_rows:
        remedy = (
            f"Pass --keep {typed} if it is ordinary data, or --rename {typed}=NAME with terminated, truncated, "
            "episode_ends or is_first if it is true at such a row, or episode_id if it numbers the episodes. If it is "
            "false at an end or in padding, or rows of several envs alternate, save the steps again with one of those"
        )
    raise SchemaError(f"{show(name)!r} could mark episodes, or the rows that are filled. {remedy}")


def _refuse_observation(name: Name, has_next: bool) -> None:
    typed = shlex.quote(show(name))
    nested = f"--rename {typed}=obs/{typed} and likewise for the other observation, "
    if has_next:
        nested = f"--rename NAME={shlex.quote(show(names.successor(name)))} if another array is that, "
    raise SchemaError(
        f"{show(name)!r} looks like an observation, but would get no successor. "
        f"Pass {nested}--keep {typed} to store it without one, or --drop {typed}"
    )
