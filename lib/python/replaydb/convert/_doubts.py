"""What the general reader will not guess at: arrays that could mark episodes, and observations without successors."""

from __future__ import annotations

import re
import shlex
from typing import Any

from replaydb.convert import _names as names
from replaydb.convert._columns import Unreadable
from replaydb.convert._job import Job
from replaydb.convert._names import ACTION, DISCOUNT, FLAGS, NEXT_OBS, OBS, REWARD, STEP_TYPE, Arrays, Name, show
from replaydb.convert._pictures import is_picture
from replaydb.errors import SchemaError

_UNDERSTOOD = (OBS, NEXT_OBS, ACTION, REWARD, DISCOUNT, STEP_TYPE, ("stepid",), *FLAGS)
_ENDS = r"dones?|terminals?|terminated|truncated|timeouts?"
_MARKS = re.compile(
    rf"{_ENDS}|ep|eps|episodes?|trajs?|trajector(y|ies)|demos?|rollouts?|valids?|masks?|filled|full|resets?|first|last|"
    r"starts?|ends?|len|lens|lengths?|sizes?|ptr|pointer|cursor|top|idxs?|index|indices|t|steps?|timesteps?|"
    r"cont|continues?|alive|boundar(y|ies)|pad|padding"
)
_COUNTS = re.compile(r"pos|position|counts?|counter|n|num")  # of a number that is not one for each row
_OBSERVATIONS = re.compile(r"obs|observations?|images?|imgs?|pixels?|rgb|depth|cameras?|cam|frames?|proprio")
_INFOS = ("info", "infos")


def check(columns: Arrays, rows: int, job: Job) -> None:
    """The columns have their standard names."""
    has_ends = any(name in (*FLAGS, STEP_TYPE, DISCOUNT) or names.is_episode_number(name) for name in columns)
    for name, column in columns.items():
        if isinstance(column, Unreadable) or column.shape is None or job.naming.keeps(name):
            continue
        if name[:1] not in _UNDERSTOOD and _could_mark(name, column, rows, has_ends):
            _refuse_mark(name, column.shape[:1] == (rows,))
        if column.shape[:1] == (rows,) and _lacks_successor(name, columns):
            _refuse_observation(name, names.has(columns, NEXT_OBS))


def _words(name: Name) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name[-1])]


def _could_mark(name: Name, column: Any, rows: int, has_ends: bool) -> bool:
    kind, shape, words = column.dtype.kind, column.shape, _words(name)
    if kind not in "biuf" or shape[1:] not in ((), (1,)) or names.is_episode_number(name):
        return False
    if name[0] in _INFOS:
        return any(re.fullmatch(_ENDS, word) for word in words)
    is_named_so = any(map(_MARKS.fullmatch, words)) and not {"return", "returns", "reward", "rewards"} & {*words}
    if shape[:1] == (rows,):
        return is_named_so or (kind != "f" and not has_ends)
    return is_named_so or any(map(_COUNTS.fullmatch, words)) or (kind in "iu" and bool(shape))


def _lacks_successor(name: Name, columns: Arrays) -> bool:
    if name[0].startswith("next_") or names.successor(name) in columns or name[0] in _INFOS:
        return False
    if name[:1] in _UNDERSTOOD:
        return names.under(name, OBS) and names.has(columns, NEXT_OBS)
    column = columns[name]
    looks_so = is_picture(column.shape[1:], column.dtype) or any(map(_OBSERVATIONS.fullmatch, _words(name)))
    return looks_so and len(column.shape) > 1 and names.has(columns, OBS)


def _refuse_mark(name: Name, has_rows: bool) -> None:
    typed = shlex.quote(show(name))
    remedy = f"If it does neither, pass --drop {typed}; otherwise cut the arrays to their steps, and save end flags"
    if has_rows:
        remedy = (
            f"Pass --rename {typed}=done if it is true at an episode's last row, {typed}=is_first if at its first, "
            f"{typed}=episode_id if it numbers the episodes, or --keep {typed} if it is ordinary data"
        )
    raise SchemaError(f"{show(name)!r} could mark episodes, or the rows that are filled. {remedy}")


def _refuse_observation(name: Name, has_next: bool) -> None:
    typed = shlex.quote(show(name))
    nested = "" if has_next else f"--rename {typed}=obs/{typed} and likewise for the other observation, or "
    raise SchemaError(
        f"{show(name)!r} looks like an observation, but would get no successor. "
        f"Pass {nested}--keep {typed} to store it without one, or --drop {typed}"
    )
