"""Reads the steps of SB3's own buffers."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common import buffers
from stable_baselines3.common.save_util import load_from_pkl


def load(source: Any) -> buffers.ReplayBuffer:
    """Accepts one of SB3's buffers, or the file that `save_replay_buffer` wrote for it."""
    if isinstance(source, str | os.PathLike):
        source = load_from_pkl(os.fspath(source))
    elif isinstance(source, io.BufferedIOBase):
        source = load_from_pkl(source)
    if not isinstance(source, buffers.ReplayBuffer) or "observations" not in vars(source):
        raise TypeError(
            f"extend_from takes one of SB3's own replay buffers or its pickle, got a {type(source).__module__}."
            f"{type(source).__name__}; a save of a replaydb buffer loads with model.load_replay_buffer"
        )
    return source


def rows(buffer: buffers.ReplayBuffer) -> Iterator[tuple[Any, ...]]:
    """Oldest first: `obs`, `next_obs`, `action`, `reward`, `done`, the timeouts and the infos of each `add`."""
    first, count = (buffer.pos, buffer.buffer_size) if buffer.full else (0, buffer.pos)
    if buffer.optimize_memory_usage and buffer.full:  # The oldest row holds the newest next_obs.
        first, count = first + 1, count - 1
    for index in range(first, first + count):
        row = index % buffer.buffer_size
        if buffer.optimize_memory_usage:
            next_obs = buffer.observations[(row + 1) % buffer.buffer_size]
        else:
            next_obs = _row(buffer.next_observations, row)
        timeouts = buffer.timeouts[row] if hasattr(buffer, "timeouts") else np.zeros(buffer.n_envs)
        infos = buffer.infos[row] if getattr(buffer, "copy_info_dict", False) else [{}]  # type: ignore[attr-defined]
        obs = _row(buffer.observations, row)
        yield obs, next_obs, buffer.actions[row], buffer.rewards[row], buffer.dones[row], timeouts, infos


def _row(arrays: Any, row: int) -> Any:
    return {key: array[row] for key, array in arrays.items()} if isinstance(arrays, dict) else arrays[row]
