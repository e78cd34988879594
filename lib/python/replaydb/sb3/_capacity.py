"""How SB3's `buffer_size` relates to a store's capacity."""

from __future__ import annotations

import itertools
import warnings

from replaydb._store import Store
from replaydb.errors import SchemaError

_MAX_ENVS = 4096
_PLAUSIBLE_ROUNDING = 0.05  # as a share of the capacity


def rounded(buffer_size: int, n_envs: int) -> int:
    """SB3 holds whole rows of one step per env."""
    return max(buffer_size // n_envs, 1) * n_envs


def check_capacity(store: Store, buffer_size: int, n_envs: int, *, strict: bool) -> None:
    """Refuses a store that was made with another `buffer_size`, or without `strict` warns of it.

    A store does not record how many envs its capacity was rounded for. Its streams show that number, until their steps
    are evicted.
    """
    capacity = store.capacity
    if capacity in (buffer_size, rounded(buffer_size, n_envs)):
        return
    envs = next((count for count in range(2, _MAX_ENVS + 1) if rounded(buffer_size, count) == capacity), None)
    if envs is not None and capacity is not None:
        if any(episode.stream >= envs - 1 for episode in itertools.islice(store.episodes(), _MAX_ENVS)):
            return
        has_first_steps = 0 < len(store) == store.stats()["added"]
        if not has_first_steps and abs(buffer_size - capacity) <= _PLAUSIBLE_ROUNDING * capacity:
            strict = False
    found = f"buffer_size is {buffer_size}, but the store {str(store.path)!r} has"
    resize = "`replaydb resize` or Store.resize"
    if capacity is None:
        warnings.warn(f"{found} no capacity, so buffer_size does not limit it; give it one with {resize}", stacklevel=2)
    elif strict:
        raise SchemaError(f"{found} the capacity {capacity}; pass that as buffer_size, or change it with {resize}")
    else:
        warnings.warn(f"{found} the capacity {capacity}, which applies; change it with {resize}", stacklevel=2)
