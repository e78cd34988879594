"""Reads what Stable-Baselines3's `save_replay_buffer` writes."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _names as names
from replaydb.convert._job import BLOCK_BYTES, Block, Job, each_read, reading
from replaydb.convert._names import ACTION, NEXT_OBS, OBS, REWARD, TERMINATED, TRUNCATED, Arrays, Name
from replaydb.convert._pickle import load_mapped
from replaydb.convert._readers import old_her
from replaydb.errors import FormatError

_ATTRIBUTES = {"observations", "actions", "rewards", "dones", "pos", "full"}
_READ = _ATTRIBUTES | {"next_observations", "timeouts", "episode_lengths"}


def read(paths: list[Path], job: Job) -> Iterator[Block]:
    for index, path in enumerate(paths):
        job.origin = str(path)
        job.require_trust()
        with path.open("rb") as file, reading("pickle"):
            buffer, mapped = load_mapped(file)
        if not getattr(buffer, "__dict__", {}).keys() >= _ATTRIBUTES:
            kind = f"{type(buffer).__module__}.{type(buffer).__name__}"
            raise FormatError(f"it holds a {kind}, not the arrays of an SB3 replay buffer")
        others = {key: value for key, value in vars(buffer).items() if key not in _READ}
        arrays = [(key,) for key, value in others.items() if isinstance(value, np.ndarray | list) and len(value)]
        job.leave_out(arrays, "it is not part of a plain buffer's steps")
        if index:
            yield Block({}, cut=True)
        is_old_her = old_her.recognises(buffer)
        job.found_layout(old_her.NAME if is_old_her else "SB3")
        yield from _old_her(buffer, mapped, job) if is_old_her else _oldest_first(buffer, mapped, job)


def _old_her(buffer: Any, mapped: mmap.mmap, job: Job) -> Iterator[Block]:
    for steps in each_read(old_her.episodes(buffer, job), "buffer"):
        mapped.madvise(mmap.MADV_DONTNEED)
        yield Block(job.naming.edit(steps), cut=True)
        job.progress.advance(sum(values.nbytes for values in steps.values()))


def _oldest_first(buffer: Any, mapped: mmap.mmap, job: Job) -> Iterator[Block]:
    slots, envs = buffer.rewards.shape
    job.buffer_capacities.append(slots * envs)
    first, rows = (buffer.pos, slots) if buffer.full else (0, buffer.pos)
    if getattr(buffer, "optimize_memory_usage", False):
        job.note("with optimize_memory_usage, SB3 overwrote each episode's final next_obs with the reset observation")
        if buffer.full:  # The oldest slot holds the newest step's next_obs.
            first, rows = first + 1, rows - 1
            job.rows_left_out += envs
    row_bytes = sum(array[0].nbytes for array in names.flatten(buffer.observations).values()) + buffer.actions[0].nbytes
    size = max(1, BLOCK_BYTES // max(1, row_bytes))
    for start in range(0, rows, size):
        taken = (first + np.arange(start, min(start + size, rows))) % slots
        with reading("buffer"):
            found = _steps(buffer, taken)
        mapped.madvise(mmap.MADV_DONTNEED)
        edited = job.naming.edit(found)
        job.naming.check_all_used(found)
        yield Block(edited, envs=True)
        job.progress.advance(len(mapped) * len(taken) / rows)


def _steps(buffer: Any, slots: Any) -> Arrays:
    if getattr(buffer, "optimize_memory_usage", False):
        successors = _take(NEXT_OBS, buffer.observations, buffer.observation_space, (slots + 1) % len(buffer.rewards))
    else:
        successors = _take(NEXT_OBS, buffer.next_observations, buffer.observation_space, slots)
    done = buffer.dones[slots] != 0
    timed_out = buffer.timeouts[slots] != 0 if hasattr(buffer, "timeouts") else np.zeros_like(done)
    return {
        **_take(OBS, buffer.observations, buffer.observation_space, slots),
        **_take(ACTION, buffer.actions, buffer.action_space, slots),
        REWARD: buffer.rewards[slots],
        **successors,
        TERMINATED: done & ~timed_out,
        TRUNCATED: timed_out,
    }


def _take(root: Name, arrays: Any, space: Any, slots: Any) -> Arrays:
    """Reads slots in the space's shape, as `replaydb.sb3` stores them.

    SB3 flattens actions, and gives discrete values an axis.
    """
    if isinstance(arrays, dict):
        parts = (_take((*root, key), item, space.spaces[key], slots) for key, item in arrays.items())
        return {name: values for part in parts for name, values in part.items()}
    shape = space._shape if hasattr(space, "_shape") else space.shape  # Gym before 0.20 has `shape`.
    return {root: arrays[slots].reshape(len(slots), arrays.shape[1], *shape)}
