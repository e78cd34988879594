"""The reads by position and by id that a store and a view share."""

from __future__ import annotations

import sys
from typing import Any

from replaydb import _arguments, _core
from replaydb._batch import Batch, is_text, map_arrays
from replaydb._core import Reading
from replaydb._sampler import Names, Offsets, Resize, Sampler


class Readable(Sampler):
    """A local store or a view. A view counts only its own steps, but follows their episodes out of it."""

    _core: _core.Readable

    def __getitem__(self, index: Any) -> Batch:
        """Reads by position, 0 being the oldest step: an integer, a slice or an array."""
        return self._read(index, _PLAIN)

    def read(
        self,
        index: Any,
        *,
        fields: Names = None,
        offsets: Offsets = None,
        n_step: int | None = None,
        gamma: float | None = None,
        resize: Resize = None,
    ) -> Batch:
        """As `store[index]`, with the options of `sample`. With `n_step` or `gamma`, the batch has a `discount`."""
        return self._read(index, reading(fields=fields, offsets=offsets, n_step=n_step, gamma=gamma, resize=resize))

    def get(
        self,
        ids: Any,
        *,
        fields: Names = None,
        offsets: Offsets = None,
        n_step: int | None = None,
        gamma: float | None = None,
        resize: Resize = None,
    ) -> Batch:
        """As `read`, by id. An id that is gone, or is not in the view, raises NotFoundError."""
        ids = _arguments.to_numpy(ids)
        how = reading(fields=fields, offsets=offsets, n_step=n_step, gamma=gamma, resize=resize)
        return _shaped(self._core.get(_arguments.integers("ids", ids), how), ids.shape)

    def get_sequences(
        self, ids: Any, length: int, *, across_episodes: bool = False, fields: Names = None, resize: Resize = None
    ) -> Batch:
        """The windows that start at these ids, padded and masked as by `sample_sequences(pad=True)`."""
        ids = _arguments.to_numpy(ids)
        starts, length = _arguments.integers("ids", ids), _arguments.integer("length", length)
        how = reading(fields=fields, resize=resize)
        return _shaped(self._core.get_sequences(starts, length, bool(across_episodes), how), ids.shape)

    def _read(self, index: Any, how: Reading) -> Batch:
        if isinstance(index, slice):
            step = 1 if index.step is None else _arguments.integer("a slice's step", index.step)
            ends = (-sys.maxsize, sys.maxsize) if step > 0 else (sys.maxsize, -sys.maxsize)
            start, stop = (
                end if bound is None else _arguments.integer("a slice's bound", bound)
                for bound, end in zip((index.start, index.stop), ends, strict=True)
            )
            return self._core.slice(start, stop, step, how)
        positions = _arguments.to_numpy(index)
        return _shaped(self._core.at(_arguments.integers("positions", positions), how), positions.shape)


def reading(
    *,
    fields: Names = None,
    offsets: Offsets = None,
    n_step: int | None = None,
    gamma: float | None = None,
    resize: Resize = None,
) -> Reading:
    """Converts the options of `read`."""
    return Reading(
        None if fields is None else _arguments.names(fields),
        None if offsets is None else _arguments.offsets(offsets),
        None if n_step is None else _arguments.integer("n_step", n_step),
        None if gamma is None else _arguments.real("gamma", gamma),
        None if resize is None else _arguments.sizes(resize),
    )


_PLAIN = reading()


def _shaped(batch: Batch, shape: tuple[int, ...]) -> Batch:
    if len(shape) == 1:
        return batch

    def reshape(array: Any) -> Any:
        array = array.reshape(shape + array.shape[1:])
        return array.item() if array.ndim == 0 and is_text(array) else array

    return map_arrays(batch, reshape, text=True)
