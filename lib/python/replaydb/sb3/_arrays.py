"""SB3's arrays of steps, read from a store only where they are indexed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

Cells = NDArray[np.int64]


class StoredArray(NDArrayOperatorsMixin):
    """A read-only array of the shape `[rows, envs, ...]`. `read` gives the values of pairs of a row and an env."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: Any, read: Callable[[Cells, Cells], Any]) -> None:
        self.shape, self.dtype, self.ndim = shape, np.dtype(dtype), len(shape)
        self.size, self.itemsize = math.prod(shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize
        self._name, self._read = name, read

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """Reads only the chosen cells into a block, and lets NumPy index the block, so that all of its rules apply."""
        parts = _expand_index(index, self.shape)
        axes = [place for place, part in enumerate(parts) if _axes_named(part)]
        row_part, env_part = parts[axes[0]], parts[axes[1]]
        rows, envs = _chosen(row_part, self.shape[0], 0), _chosen(env_part, self.shape[1], 1)
        if isinstance(row_part, slice) or isinstance(env_part, slice):
            parts[axes[0]], parts[axes[1]] = _renumbered(row_part, rows), _renumbered(env_part, envs)
            rows, envs = np.meshgrid(rows.ravel(), envs.ravel(), indexing="ij")
        else:
            rows, envs = np.broadcast_arrays(rows, envs)
            parts[axes[0]], parts[axes[1]] = _renumbered(row_part, rows), 0
            rows, envs = rows.reshape(-1, 1), envs.reshape(-1, 1)
        block = self._read(rows.ravel(), envs.ravel()).reshape(rows.shape + self.shape[2:])
        block.flags.writeable = False  # SB3 would return a view here, and a write to this copy would be lost.
        return block[tuple(parts)]

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._name in ("dones", "timeouts"):
            raise ValueError(f"{self._name} is read-only; to cut the open episodes, call buffer.store.end_episode()")
        raise ValueError(f"{self._name} is read-only; to change stored steps, call buffer.store.update(ids, ...)")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "at" or any(isinstance(out, StoredArray) for out in keywords.get("out", ())):
            self[:] = None
        arrays = (np.asarray(item) if isinstance(item, StoredArray) else item for item in inputs)
        return getattr(ufunc, method)(*arrays, **keywords)

    def __getattr__(self, name: str) -> Any:
        """An array's other methods, such as `mean`, read the whole array."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if callable(getattr(np.ndarray, name)):
            return lambda *arguments, **keywords: getattr(np.asarray(self), name)(*arguments, **keywords)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self[:],)

    def __repr__(self) -> str:
        return f"<{self._name} on disk: {self.dtype} of shape {self.shape}>"


def _expand_index(index: Any, shape: tuple[int, ...]) -> list[Any]:
    """Expands an index to one entry for each axis, and turns masks into positions.

    A None stays, and so does the Ellipsis, which then stands for no axis.
    """
    given: list[Any] = [
        part if part is None or part is Ellipsis or isinstance(part, slice) else np.asarray(part)
        for part in (index if isinstance(index, tuple) else (index,))
    ]
    unnamed = len(shape) - sum(map(_axes_named, given))
    if unnamed < 0:
        raise IndexError(f"too many indices for an array of the shape {shape}")
    parts: list[Any] = []
    for part in given:
        if part is Ellipsis:
            parts, unnamed = [*parts, *[slice(None)] * unnamed, part], 0
        elif _is_mask(part):
            if not part.ndim or part.shape != shape[sum(map(_axes_named, parts)) :][: part.ndim]:
                raise IndexError(f"a mask of the shape {part.shape} does not fit an array of the shape {shape}")
            parts += part.nonzero()
        else:
            parts.append(part)
    return parts + [slice(None)] * unnamed


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype == bool


def _axes_named(part: Any) -> int:
    return 0 if part is None or part is Ellipsis else part.ndim if _is_mask(part) else 1


def _chosen(part: Any, size: int, axis: int) -> Cells:
    if isinstance(part, slice):
        return np.arange(*part.indices(size))
    if part.size and (part.dtype.kind not in "iu" or part.min() < -size or part.max() >= size):
        raise IndexError(f"axis {axis} takes whole numbers from {-size} to {size - 1}, a slice or a mask, got {part}")
    return np.asarray(part.astype(np.int64) % size)


def _renumbered(part: Any, chosen: Cells) -> Any:
    if isinstance(part, slice):
        return slice(None)
    return np.arange(chosen.size).reshape(chosen.shape) if chosen.ndim else 0
