"""Presents a store's steps as SB3's ring would hold them: a row for each `add`, and a column for each env."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from replaydb._names import split_name
from replaydb.sb3._arrays import Cells, StoredArray
from replaydb.sb3._layout import Column

if TYPE_CHECKING:
    from replaydb.sb3._buffer import ReplayBuffer


def positions(buffer: ReplayBuffer, rows: Cells, envs: Cells) -> Cells:
    """Maps cells of the ring to positions in the store. A position is negative where the ring has no step.

    The count starts from the newest row, since the oldest row may be partly evicted.
    """
    store = buffer._storage.for_reading()
    later_rows = (buffer.pos - 1 - rows) % buffer.buffer_size
    return (0 if store is None else len(store)) - (later_rows + 1) * buffer.n_envs + envs


def array(buffer: ReplayBuffer, name: str) -> StoredArray | dict[str, StoredArray]:
    """One of SB3's six arrays. For Dict observations, it is a dict of arrays."""

    def of(column: Column, read: Any) -> StoredArray:
        shape = column.added_shape[1:] if column.sampled_shape is None else column.sampled_shape
        cell = () if column.name in ("reward", "terminated", "truncated") else shape
        dtype = np.float32 if name in ("dones", "timeouts") else column.dtype
        shape = (buffer.buffer_size, buffer.n_envs, *cell)
        return StoredArray(name, shape, dtype, functools.partial(read, buffer, column.name, cell, dtype))

    layout = buffer._storage.layout
    if name in ("observations", "next_observations"):
        read = _read_observations if name == "observations" else _read_successors
        if isinstance(layout.obs, Column):
            return of(layout.obs, read)
        return {key: of(column, read) for key, column in layout.obs.items()}
    if name == "dones":
        return of(layout.terminated, _read_dones)
    return of({"actions": layout.action, "rewards": layout.reward, "timeouts": layout.truncated}[name], _read)


def _read(buffer: ReplayBuffer, field: str, cell: Any, dtype: Any, rows: Cells, envs: Cells) -> NDArray[Any]:
    found = positions(buffer, rows, envs)
    if not (stored := found >= 0).any():
        return np.zeros((len(found), *cell), dtype)
    batch = buffer._storage.store.read(found[stored], fields=field)
    values = np.asarray(functools.reduce(dict.__getitem__, split_name(field), batch), dtype).reshape(
        len(batch.ids), *cell
    )
    if stored.all():
        return values
    padded = np.zeros((len(found), *cell), dtype)
    padded[stored] = values
    return padded


def _read_successors(buffer: ReplayBuffer, field: str, *rest: Any) -> NDArray[Any]:
    return _read(buffer, f"next_{field}", *rest)


def _read_observations(
    buffer: ReplayBuffer, field: str, cell: Any, dtype: Any, rows: Cells, envs: Cells
) -> NDArray[Any]:
    """With optimize_memory_usage, SB3 keeps the newest successor in the row that it writes next."""
    values = _read(buffer, field, cell, dtype, rows, envs)
    if buffer.optimize_memory_usage and (ahead := rows == buffer.pos).any():
        values[ahead] = _read_successors(buffer, field, cell, dtype, rows[ahead] - 1, envs[ahead])
    return values


def _read_dones(buffer: ReplayBuffer, field: str, *rest: Any) -> NDArray[Any]:
    return np.asarray(np.maximum(_read(buffer, field, *rest), _read(buffer, "truncated", *rest)))
