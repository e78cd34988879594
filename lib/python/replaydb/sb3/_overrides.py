"""Refuses the subclasses and attribute writes that work on SB3's buffers and would have no effect on replaydb's."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NoReturn

from stable_baselines3.common.buffers import BaseBuffer

STOCK_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
HER_ARRAYS = ("infos", "ep_start", "ep_length", "_current_ep_start")

# replaydb's HER draws by id, and calls none of these methods.
HER_METHODS = ("_get_samples", "_get_real_samples", "_get_virtual_samples", "_sample_goals", "_compute_episode_length")
# replaydb's buffers replace these methods without calling the base class.
_REPLACED_METHODS = ("add", "sample", "reset", "size", "_get_samples", "truncate_last_trajectory")


def refuse_method(name: str) -> NoReturn:
    raise NotImplementedError(
        f"{name} takes rows of SB3's arrays, but this buffer draws steps by their ids, so it never calls it; "
        "override or call sample() instead, or read the steps from buffer.store"
    )


@functools.cache
def check_uncalled_overrides(kind: type[BaseBuffer], names: tuple[str, ...]) -> None:
    """Refuses a user's override of a method that SB3's `sample` would call, but replaydb's does not."""
    for name in names:
        defining = _overriding(kind, name)
        if not all(map(_is_user_class, defining)) and any(map(_is_user_class, defining)):
            refuse_method(f"{kind.__name__}.{name}")


def refuse_hidden_methods(kind: type[BaseBuffer]) -> None:
    """Refuses a subclass of SB3's buffer that comes after replaydb's among the bases, and so loses its methods."""
    for name in _REPLACED_METHODS:
        defining = _overriding(kind, name)
        if not defining or _is_user_class(defining[0]):
            continue
        if hidden := next(filter(_is_user_class, defining), None):
            raise TypeError(
                f"{hidden.__name__}.{name} is never called; to use it, list {hidden.__name__} before replaydb's "
                f"buffer among the bases of {kind.__name__}"
            )


def is_overridden(buffer: BaseBuffer, name: str) -> bool:
    return name in vars(buffer) or getattr(type(buffer), name) is not getattr(BaseBuffer, name)


def refuse_write(name: str, remedy: str) -> NoReturn:
    raise AttributeError(f"{name} cannot be set on a replaydb buffer: {remedy}")


def _overriding(kind: type[BaseBuffer], name: str) -> list[type]:
    """The classes whose method of that name goes before SB3's, in the order of lookup."""
    defining = (base for base in kind.__mro__ if name in vars(base))
    return list(itertools.takewhile(lambda base: _package(base) != "stable_baselines3", defining))


def _package(base: Any) -> str:
    return str(base.__module__).partition(".")[0]


def _is_user_class(base: Any) -> bool:
    return _package(base) != "replaydb"
