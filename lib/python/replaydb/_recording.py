"""What the Gymnasium and PettingZoo recorders share: their store, their streams in it, and what a copy does."""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from replaydb import _arguments, _store
from replaydb._arguments import Path, to_numpy
from replaydb._base_store import Step
from replaydb._field import Field, describe
from replaydb._store import Store
from replaydb.errors import SchemaError

_lock = threading.Lock()
_unclosed: weakref.WeakSet[Recording] = weakref.WeakSet()


class Recording:
    """One recorder's connection to a store: `count` consecutive streams from `first`, or else the lowest free ones.

    A path is opened with `options`. The `needed` fields that a first step cannot describe are declared too.
    """

    def __init__(
        self,
        store: Store | Path,
        needed: Mapping[str, Field],
        options: Mapping[str, Any],
        first: int | None,
        count: int = 1,
    ) -> None:
        self._given_first = None if first is None else _arguments.integer("stream", first)
        self._count = count
        self._store = _open(store, needed, options)
        self._owns_store = self._store is not store
        self._reward_shapes: dict[str, tuple[int, ...]] = {}  # by field, for rewards of one element
        self._has_begun = False
        # This is false before a reset, and after another recorder's reset on the same streams.
        self._holds_streams = False
        self._reserve_streams()

    @property
    def store(self) -> Store:
        return self._store

    def begin(self, rows: Any = slice(None)) -> None:
        """Cuts the open episodes of the streams in `rows`, when their envs are reset."""
        if not self._holds_streams:
            self._reserve_streams(take=True)
            self._has_begun, rows = True, slice(None)
        for stream in self._streams[rows]:
            self._store.end_episode(stream)

    def require_streams(self) -> None:
        """Raises unless this recorder holds its streams. Recorders call this before the env moves."""
        if not self._holds_streams:
            raise RuntimeError(
                f"stream {self._first} has passed to another recorder, or this recorder was closed; call reset(). "
                "Recorders that take turns at steps need different streams, which they get by default"
            )

    def add(self, step: Step, row: int = 0) -> None:
        self._store.add(step, stream=self._first + row)

    def add_batch(self, steps: Step, skip: Any) -> None:
        self._store.add_batch(steps, streams=self._streams, skip=skip)

    def reward(self, value: Any, name: str = "reward", envs: int | None = None) -> Any:
        """Converts a reward to Python floats, which take the field's dtype.

        A number and an array of one element are interchangeable.
        """
        given = to_numpy(value)
        if given.dtype.kind == "c" or (given.dtype == object and any(item is None for item in given.flat)):
            raise SchemaError(f"field {name!r}: expected real numbers, got {value!r}")
        rows = () if envs is None else (envs,)
        if given.size == (envs or 1):
            if name not in self._reward_shapes:
                self._reward_shapes[name] = self._reward_shape(name, given.shape[len(rows) :])
            given = given.reshape(rows + self._reward_shapes[name])
        return given.astype(np.float64).tolist()

    def close(self) -> None:
        with _lock:
            _unclosed.discard(self)
            self._holds_streams = False
        if self._owns_store:
            self._store.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Recording:
        return _NoRecording(may_reset=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # Before its first reset an env has no state to plan from, so the pickle is on its way to a worker.
        if self._has_begun:
            return _NoRecording, (False,)
        return Recording, (self._store, {}, {}, self._given_first, self._count), {"_owns_store": self._owns_store}

    def _reward_shape(self, name: str, first: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the stored or declared field if the field has one element, or else that of the first reward."""
        store = self._store
        fields = (store.fields or describe(store._declared)) if isinstance(store, Store) else {}
        shapes = getattr(fields.get(name), "shape", None), first
        return next((shape for shape in shapes if shape is not None and set(shape) <= {1}), ())

    def _reserve_streams(self, *, take: bool = False) -> None:
        """Chooses this recorder's streams. With `take`, other recorders lose them.

        Two recorders can have the same stream only if the user gave its number.
        """
        with _lock:
            others = [other for other in _unclosed if other is not self and other._store is self._store]
            if self._given_first is not None:
                self._first = self._given_first
            elif self not in _unclosed or any(map(self._overlaps, others)):
                self._first = 0
                for other in sorted(others, key=lambda other: other._first):
                    if self._overlaps(other):
                        self._first = other._first + other._count
            self._streams = self._first + np.arange(self._count)
            _unclosed.add(self)
            if take:
                for other in filter(self._overlaps, others):
                    other._holds_streams = False
                self._holds_streams = True

    def _overlaps(self, other: Recording) -> bool:
        return self._first < other._first + other._count and other._first < self._first + self._count


class _NoRecording(Recording):
    """Stands in for a copied recorder's `Recording`, and stores nothing.

    Planners copy an env to try moves, which must not be stored as if they were played.
    """

    def __init__(self, may_reset: bool) -> None:
        self._may_reset = may_reset

    @property
    def store(self) -> Store:
        raise ValueError("a copy of a recorder has no store; use the original's")

    def begin(self, rows: Any = slice(None)) -> None:
        # A worker or a resumed run would otherwise play on, and store nothing.
        if not self._may_reset:
            raise RuntimeError(
                "this recorder was pickled after a reset, so it records nothing. To record, wrap its `env` in a new "
                "recorder; to play without recording, use its `env`"
            )

    def require_streams(self) -> None:
        pass

    def add(self, step: Step, row: int = 0) -> None:
        pass

    def add_batch(self, steps: Step, skip: Any) -> None:
        pass

    def reward(self, value: Any, name: str = "reward", envs: int | None = None) -> Any:
        return value

    def close(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return _NoRecording, (self._may_reset,)


def unexplained_step() -> RuntimeError:
    """The error for a step that follows an end without a reset, and has neither a reward nor an end flag."""
    return RuntimeError(
        "cannot tell whether the step after an episode's end was a move or an automatic reset; call reset() after each "
        "end. To play on after a lost life, let a wrapper under the recorder ignore that reset"
    )


def _open(store: Store | Path, needed: Mapping[str, Field], options: Mapping[str, Any]) -> Store:
    if not isinstance(store, str | os.PathLike):
        if not hasattr(store, "add_batch"):
            raise TypeError(f"store must be a replaydb store or a path, got {store!r}")
        if options:
            raise TypeError(f"{next(iter(options))!r} is an option for opening a path, but the store is already open")
        return store
    fields = {name: field for name, field in needed.items() if field.optional or _is_variable(field)}
    for name, field in (options.get("fields") or {}).items():
        fields[name] = _override(fields[name], field) if name in fields else field
    return _store.open(store, **{**options, "fields": fields})


def _is_variable(field: Field) -> bool:
    return isinstance(field.shape, tuple) and None in field.shape


def _override(field: Field, declared: Field) -> Field:
    given = {key: value for key, value in vars(declared).items() if value is not None and value is not False}
    return dataclasses.replace(field, **given)
