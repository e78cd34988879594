"""What an import declares before its first step: lossy pictures, and fields that only some episodes have."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import replaydb
from replaydb.convert._job import Block, Job
from replaydb.convert._names import ACTION, FLAGS, NEXT_OBS, OBS, REWARD, Name, dotted, listing
from replaydb.convert._pictures import holds_bytes, is_picture
from replaydb.errors import SchemaError

_NEVER_OPTIONAL = (OBS, NEXT_OBS, ACTION, REWARD, *FLAGS)


@dataclass
class Declarations:
    jpeg: int | None = None
    resize: tuple[int, int] | None = None
    names: dict[Name, dict[str, Any]] = field(default_factory=dict)  # of all blocks so far, with shapes and dtypes
    _optional: set[Name] = field(default_factory=set)
    _pictures: dict[Name, dict[str, Any]] = field(default_factory=dict)

    def fields(self, first: Block, job: Job) -> dict[str, replaydb.Field]:
        self.cover(first)
        if (self.jpeg or self.resize) and not self._pictures:
            wanted = "pictures" if self.resize else "8-bit pictures"
            raise SchemaError(f"--jpeg and --resize apply to {wanted}, and there are none among {listing(self.names)}")
        for option in ("jpeg", "resize"):
            if chosen := [name for name, lossy in self._pictures.items() if option in lossy]:
                job.note(f"--{option} applies to {listing(chosen)}")
        if self._optional:
            job.note(f"only some steps have {listing(sorted(self._optional))}, which the store has as optional")
        optional = {name: {**self.names[name], "optional": True} for name in self._optional}
        declared = sorted(optional.keys() | self._pictures.keys())
        return {
            dotted(name): replaydb.Field(**optional.get(name, {}), **self._pictures.get(name, {})) for name in declared
        }

    def cover(self, block: Block) -> bool:
        """Whether a store with the fields so far takes the block. If not, the next ones will."""
        if not block.steps:
            return True
        uneven = block.steps.keys() ^ self.names.keys() if self.names else set()
        uneven = {name for name in uneven - self._optional if name[:1] not in _NEVER_OPTIONAL}
        self._optional |= uneven
        for name in [name for name in block.steps if name not in self.names]:
            values = block.steps[name]
            shape = values.shape[1 + block.envs :]
            self.names[name] = {"dtype": "str"} if values.dtype == object else {"shape": shape, "dtype": values.dtype}
            lossy = {"resize": self.resize, "jpeg": self.jpeg} if is_picture(shape, values.dtype) else {}
            lossy = {
                option: value
                for option, value in lossy.items()
                if value and (option != "jpeg" or _suits_jpeg(name, values))
            }
            if lossy and name[:1] != ACTION:
                self._pictures[name] = lossy
        return not uneven


def _suits_jpeg(name: Name, values: Any) -> bool:
    """Blank floats do not show whether later ones will hold bytes."""
    return holds_bytes(values) and "depth" not in name[-1] and bool(values.dtype.kind != "f" or values.any())
