"""Chooses the fields that an import declares. If a later step needs other fields, the import takes another pass."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import replaydb
from replaydb.convert._job import Block, Finding, Job
from replaydb.convert._names import ACTION, END_FLAGS, NEXT_OBS, OBS, REWARD, Name, dotted, listing, show
from replaydb.convert._pictures import holds_bytes, is_picture
from replaydb.errors import SchemaError

_NEVER_LACKING = (OBS, NEXT_OBS, ACTION, REWARD, *END_FLAGS)
_NO_LOSS = re.compile(r"depth|segmentation|semantic|instance|(masks?|(?<![a-z])(seg|labels?))(?![a-z])")
_TEXT = np.dtype(str), ()


@dataclass(frozen=True)
class _Seen:
    """What the values of a field have been so far. `dtype` is None while they have all been missing."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] = ()
    is_optional: bool = False
    is_widened: bool = False
    suits_jpeg: bool = True

    def with_values(self, dtype: np.dtype[Any], shape: tuple[int | None, ...], may_vary: bool) -> _Seen:
        """Widens the dtype and the shape for new values.

        Incompatible values change nothing, and the store refuses them.
        """
        if self.dtype is None:
            return _Seen(dtype, shape, self.is_optional)
        wider = self.dtype
        if "U" not in (wider.kind, dtype.kind) and not np.can_cast(dtype, wider):
            wider = np.result_type(wider, dtype)
        varies = may_vary and shape[:1] != self.shape[:1] and shape[1:] == self.shape[1:] and bool(shape and self.shape)
        shape = (None, *shape[1:]) if varies else self.shape
        return _Seen(wider, shape, self.is_optional, self.is_widened or wider != self.dtype, self.suits_jpeg)


@dataclass
class Declarations:
    jpeg: int | None = None
    video: int | None = None
    resize: tuple[int, int] | None = None
    seen: dict[Name, _Seen] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.jpeg and self.video:
            raise ValueError("--video excludes --jpeg")

    def cover(self, block: Block) -> bool:
        """Widens the declarations for the block, and returns whether they were already wide enough."""
        if not block.steps:
            return True
        before = dict(self.seen)
        for name, values in block.steps.items():
            self.seen[name] = self._with_block(self.seen.get(name, _Seen()), values, block.envs)
        for name in sorted(block.steps.keys() ^ before.keys(), reverse=True) if before else ():  # `obs` before its twin
            if name[:1] in _NEVER_LACKING:
                raise SchemaError(
                    f"only some of the sources' episodes have {show(name)!r}, but a step needs its whole observation, "
                    f"action and reward; --drop {shlex.quote(show(name))} leaves it out"
                )
            self.seen[name] = replace(self.seen[name], is_optional=True)
        return self.seen == before

    def fields(self, job: Job) -> dict[str, replaydb.Field]:
        fields = {}
        for name, seen in self.seen.items():
            options = self._lossy_options(name)
            if name in job.findings[Finding.INEXACT]:
                options["inexact"] = True
            if seen.is_optional or seen.is_widened or None in seen.shape:
                options |= {"optional": seen.is_optional, "dtype": seen.dtype}
                options |= {"shape": seen.shape} if seen.dtype is not None and seen.dtype.kind != "U" else {}
                if name[:1] == REWARD and seen.dtype is not None and seen.dtype.kind != "f":
                    del options["dtype"]  # A store keeps rewards as floats.
            options |= job.declared.get(dotted(name), {})
            if options and seen.dtype is not None:
                fields[dotted(name)] = replaydb.Field(**options)
        return fields

    def check_lossy_options(self) -> None:
        if (self.jpeg or self.video or self.resize) and not any(map(self._lossy_options, self.seen)):
            wanted = "pictures" if self.resize else "8-bit pictures"
            options = f"--{'video' if self.video else 'jpeg'} and --resize"
            raise SchemaError(f"{options} apply to {wanted}, and there are none among {listing(self.seen)}")

    def add_notes(self, job: Job) -> None:
        for option in ("jpeg", "video", "resize"):
            if chosen := [name for name in self.seen if option in self._lossy_options(name)]:
                job.note(f"--{option} applies to {listing(chosen)}")
        job.leave_out([name for name, seen in self.seen.items() if seen.dtype is None], "no step has a value of it")
        if optional := sorted(name for name, seen in self.seen.items() if seen.is_optional and seen.dtype is not None):
            job.note(f"only some steps have {listing(optional)}, which the store has as optional")
        for name, seen in self.seen.items():
            if seen.is_widened:
                job.note(f"{show(name)!r} has several dtypes, and is stored as {seen.dtype}")
        if inexact := sorted(job.findings[Finding.INEXACT]):
            job.note(f"{listing(inexact)} is not always its `next_` twin of the step before, and is declared inexact")

    def _with_block(self, seen: _Seen, values: NDArray[Any], has_envs: bool) -> _Seen:
        if values.dtype != object:
            seen = seen.with_values(values.dtype.newbyteorder("="), values.shape[1 + has_envs :], False)
            is_lossy = (self.jpeg or self.video) and seen.suits_jpeg
            if is_lossy and is_picture(seen.shape, values.dtype) and not holds_bytes(values):
                return replace(seen, suits_jpeg=False)
            return seen
        for kind in set(map(_kind, values)):
            seen = replace(seen, is_optional=True) if kind is None else seen.with_values(*kind, True)
        return seen

    def _lossy_options(self, name: Name) -> dict[str, Any]:
        seen = self.seen[name]
        if name[:1] == ACTION or seen.dtype is None or not is_picture(seen.shape, seen.dtype):
            return {}
        losses: dict[str, Any] = {"resize": self.resize}
        if seen.suits_jpeg and not _NO_LOSS.search(dotted(name).lower()):
            losses |= {"jpeg": self.jpeg, "video": self.video}
        return {option: value for option, value in losses.items() if value}


def _kind(item: Any) -> tuple[np.dtype[Any], tuple[int, ...]] | None:
    return None if item is None else _TEXT if isinstance(item, str) else (item.dtype, item.shape)
