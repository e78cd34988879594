"""Views: the steps of a store that meet a condition."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from replaydb import _arguments, _core
from replaydb._reading import Readable
from replaydb._records import Episode, Match, check_match, each_episode

if TYPE_CHECKING:
    from replaydb._store import Store

Where = Iterable[tuple[str, str, Any]] | None
_USAGE = 'where is a list of (field, operator, value), such as [("success", "==", True)]'


class View(Readable):
    """What `Store.view` returns. It follows later adds, updates and evictions, and pickles as its store does."""

    _core: _core.View

    def __init__(self, store: Store, where: Where, episodes: Iterable[Any] | None) -> None:
        if isinstance(episodes, list) and episodes and isinstance(episodes[0], int):
            # Earlier releases pickled a view's episodes as ids.
            episodes = iter(store._core.episodes([], None, None, np.array(episodes, np.int64)).next, None)
        clauses = parse_where(where)
        self._store = store
        self._where = [(field, test, values if test == "in" else values[0]) for field, test, values in clauses]
        self._core = store._core.view(clauses, episodes)

    def episodes(self, *, match: Match = None) -> Iterator[Episode]:
        """The whole episodes that have any step in the view, or as `match` says, all their steps or the last."""
        return each_episode(self._store._core, self._core.episodes(check_match(match)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<replaydb.View of {str(self._store.path)!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._store, self._where, self._core.bookmarks())


def parse_where(where: Where) -> list[tuple[str, str, list[Any]]]:
    if where is not None and not isinstance(where, Iterable):
        raise TypeError(f"{_USAGE}, got {where!r}")
    return [] if where is None else [_clause(clause) for clause in where]


def _clause(clause: Any) -> tuple[str, str, list[Any]]:
    if not (
        isinstance(clause, tuple | list) and len(clause) == 3 and all(isinstance(part, str) for part in clause[:2])
    ):
        raise TypeError(f"{_USAGE}, got {clause!r} in it")
    field, test, value = clause
    if test == "in" and (isinstance(value, str) or not isinstance(value, Iterable)):
        raise TypeError(f"field {field!r}: 'in' takes a list of values, got {value!r}")
    if isinstance(value, range):
        value = _arguments.to_numpy(value)  # This refuses a range that is too long for one call.
    return field, test, [_operand(field, item) for item in (value if test == "in" else [value])]


def _operand(field: str, value: Any) -> str | int | float:
    if hasattr(value, "shape") and not isinstance(value, str) and np.prod(value.shape) == 1:
        value = _arguments.to_numpy(value).item()
    if isinstance(value, str):
        return value
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**64:
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"field {field!r} can be compared with a number or a str, got {value!r}; 'in' takes several")
