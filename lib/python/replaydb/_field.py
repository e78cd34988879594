"""Declarations of fields, and the limiter's settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from replaydb import _arguments, _core


@dataclass(frozen=True)
class Field:
    """Declares a field, its `next_` twin and all fields nested under it. The first step supplies the rest.

    `shape` is that of the values as added; a first axis of None is variable. `jpeg` and `video` are qualities from 1
    to 100; with `video`, blocks that have not changed come from an earlier frame. `store_as`, `grayscale`, `resize`,
    `jpeg` and `video` lose information. `next_of` names the field whose successor this field is. `role="data"` takes
    the usual meaning away from a name such as "terminal". With `inexact`, a value that differs from the `next_` twin of
    the step before cuts no episode.
    """

    shape: Sequence[int | None] | int | None = None
    dtype: Any = None
    _: KW_ONLY
    optional: bool = False
    role: Literal["reward", "end", "data"] | None = None
    store_as: Any = None
    grayscale: bool = False
    resize: tuple[int, int] | None = None
    jpeg: int | None = None
    video: int | None = None
    next_of: str | None = None
    inexact: bool = False

    def __post_init__(self) -> None:
        if self.role not in (None, "reward", "end", "data"):
            raise ValueError(f"role must be 'reward', 'end', 'data' or None, got {self.role!r}")
        for name in ("dtype", "store_as"):
            if (dtype := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.dtype(_dtype_name(np.dtype(dtype))))
        if not isinstance(self.next_of, str | None):
            raise TypeError(f"next_of must be the name of a field, got {self.next_of!r}")
        if self.shape is not None:
            axes = (self.shape,) if isinstance(self.shape, int) else self.shape
            shape = tuple(None if axis is None else _arguments.count("shape", axis) for axis in axes)
            object.__setattr__(self, "shape", shape)
        if self.resize is not None:
            if np.shape(self.resize) != (2,):
                raise ValueError(f"resize must be (height, width), got {self.resize!r}")
            object.__setattr__(self, "resize", tuple(_arguments.count("resize", side) for side in self.resize))
        for name in ("jpeg", "video"):
            if (quality := getattr(self, name)) is not None:
                if isinstance(quality, bool | np.bool_) or quality not in range(1, 101):
                    raise ValueError(f"{name} must be a quality from 1 to 100, such as 90, got {quality!r}")
                object.__setattr__(self, name, int(quality))
        if self.jpeg and self.video:
            raise ValueError("a field takes jpeg or video, not both")


@dataclass(frozen=True)
class Limiter:
    """Keeps sampling and adding in step, across all handles that open a store with the limiter.

    Sampling waits for `min_size` steps. From then on, either side may run `tolerance` samples ahead of
    `samples_per_insert`, give or take one call. A call that waits `timeout` seconds raises TimeoutError.
    """

    samples_per_insert: float
    _: KW_ONLY
    min_size: int = 1
    tolerance: float = 1000
    timeout: float = 60


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "str" if dtype.kind in "UT" else dtype.name


def declare(fields: Mapping[str, Field] | None) -> list[_core.Field]:
    if fields is None:
        return []
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must map names to replaydb.Field, got {fields!r}")
    return [_declare(name, field) for name, field in fields.items()]


def _declare(name: str, field: Field) -> _core.Field:
    if not isinstance(name, str) or not isinstance(field, Field):
        raise TypeError(f"fields must map names to replaydb.Field, got {name!r}: {field!r}")
    shape: Any = field.shape
    try:
        return _core.Field(
            name=name,
            shape=None if shape is None else [-1 if axis is None else axis for axis in shape],
            dtype=None if field.dtype is None else _dtype_name(field.dtype),
            optional=bool(field.optional),
            role=field.role,
            store_as=None if field.store_as is None else field.store_as.name,
            grayscale=bool(field.grayscale),
            resize=field.resize,
            video=field.video,
            jpeg=field.jpeg,
            next_of=field.next_of,
            inexact=bool(field.inexact),
        )
    except ValueError as error:
        raise ValueError(f"field {name!r}: {error}") from None


def describe(fields: Sequence[_core.Field]) -> dict[str, Field]:
    return {
        field.name: Field(
            None if field.shape is None else [None if axis < 0 else axis for axis in field.shape],
            field.dtype,
            optional=field.optional,
            role=field.role,  # type: ignore[arg-type]
            store_as=field.store_as,
            grayscale=field.grayscale,
            resize=None if field.resize is None else (field.resize[0], field.resize[1]),
            video=field.video,
            jpeg=field.jpeg,
            next_of=field.next_of,
            inexact=field.inexact,
        )
        for field in fields
    }
