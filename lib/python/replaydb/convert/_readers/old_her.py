"""Reads the HerReplayBuffer of SB3 up to 1.7. Its ring has a slot for each episode."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from replaydb.convert._job import Job
from replaydb.convert._names import ACTION, NEXT_OBS, OBS, REWARD, TERMINATED, TRUNCATED, Arrays
from replaydb.errors import FormatError

NAME = "SB3 1.7 HER"

_SUCCESSORS = {"observation": "next_obs", "achieved_goal": "next_achieved_goal", "desired_goal": "next_desired_goal"}


def recognises(buffer: Any) -> bool:
    return all(name in vars(buffer) for name in ("_buffer", "episode_lengths", "current_idx"))


def episodes(buffer: Any, job: Job) -> Iterator[Arrays]:
    if not buffer.online_sampling:
        raise FormatError("with online_sampling=False, its steps are mixed with relabelled ones, and have no order")
    slots = len(buffer.episode_lengths)
    job.buffer_capacities.append(slots * buffer.max_episode_length)
    first, count = (buffer.pos, slots) if buffer.full else (0, buffer.pos)
    overwritten = bool(buffer.full and buffer.current_idx)
    for slot in range(first + overwritten, first + count):
        yield _episode(buffer, slot % slots, buffer.episode_lengths[slot % slots], is_over=True)
    if buffer.current_idx:
        yield _episode(buffer, buffer.pos, buffer.current_idx, is_over=False)


def _episode(buffer: Any, slot: int, length: int, *, is_over: bool) -> Arrays:
    rows = {key: np.array(array[slot, :length]) for key, array in buffer._buffer.items()}
    terminated = rows["done"][:, 0] != 0
    space = vars(buffer.action_space)
    action = rows["action"].reshape(length, *space.get("_shape", space.get("shape")))
    return {
        **{(*OBS, key): rows[key][:, 0] for key in _SUCCESSORS},
        ACTION: action if np.dtype(space["dtype"]).kind == "f" else action.astype(space["dtype"]),
        REWARD: rows["reward"][:, 0],
        **{(*NEXT_OBS, key): rows[successor][:, 0] for key, successor in _SUCCESSORS.items()},
        TERMINATED: terminated,
        TRUNCATED: (np.arange(length) == length - 1) & ~terminated & is_over,
    }
