"""Keeps the writers and samplers of TorchRL's buffers in step with a storage, which their interfaces cannot do."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torchrl.data import PrioritizedSampler, ReplayBuffer, RoundRobinWriter
from torchrl.data.replay_buffers.samplers import StalenessAwareSampler

from replaydb import _call_stack
from replaydb.torchrl._ring import Change

_ASSIGNMENTS = ("__setitem__", "set_", "set_at_", "update_")


def make_append(writer: Any) -> bool:
    """Makes a round-robin writer start each write at its storage's head.

    Returns True if the writer had used its own cursor until now.
    """
    if not isinstance(writer, RoundRobinWriter) or "extend" in vars(writer):
        return False
    writer.add = functools.partial(_write, writer, "add")
    writer.extend = functools.partial(_write, writer, "extend")
    return True


def _write(writer: Any, method: str, data: Any) -> Any:
    write = getattr(type(writer), method)
    if not hasattr(storage := writer._storage, "_frozen_ring"):  # The writer has been given another kind of storage.
        return write(writer, data)
    with storage._frozen_ring():  # The cursor stays valid during the block.
        cursor = storage._cursor
        writer._cursor, count = cursor, writer._write_count
        try:
            return write(writer, data)
        except BaseException:
            writer._cursor, writer._write_count = cursor, count  # The writer advances before it stores.
            raise


def notify_sampler(buffer: Any, change: Change, capacity: int) -> None:
    """Tells a buffer's sampler of steps that did not come through its writer."""
    if (sampler := getattr(buffer, "_sampler", None)) is None:
        return
    prioritized = isinstance(sampler, PrioritizedSampler)
    if not change.appended:
        if prioritized:
            sampler._max_capacity = max(sampler._max_capacity, capacity)
        # A StalenessAwareSampler's only state is the learner's version.
        if not isinstance(sampler, StalenessAwareSampler):
            sampler._empty()
    slots = torch.from_numpy(change.slots)
    sampler.extend(slots)
    # Stored steps are marked only for a prioritized sampler, as when a buffer is constructed on them. Other samplers
    # would read every step.
    if len(slots) and (change.appended or prioritized):
        buffer.mark_update(slots)


def is_assigning() -> bool:
    """Whether the caller works for `buffer[...] = value` or a similar assignment.

    A buffer assigns by editing `storage[:]` in place, and the storage sees nothing but that read.
    """
    return any(isinstance(frame.f_locals.get("self"), ReplayBuffer) for frame in _call_stack.frames(*_ASSIGNMENTS))
