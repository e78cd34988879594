"""Moves batches to a torch device."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from replaydb._batch import Batch, map_arrays

# A trainer that never waits for the GPU would otherwise queue batches there without end.
_MAX_AHEAD = 3


def uploader(device: Any) -> Callable[[Batch], Batch]:
    target = torch.device(device)
    if target.type != "cuda":
        return lambda batch: batch.torch(target)
    if not torch.cuda.is_available():
        raise ValueError(f"device {device!r} was asked for, but torch sees no CUDA device")
    side = torch.cuda.Stream(target)  # type: ignore[no-untyped-call]
    reached: deque[torch.cuda.Event] = deque()

    def upload(batch: Batch) -> Batch:
        # The copies overlap the kernels that the trainer has queued; its later kernels wait for the copies.
        consumer = torch.cuda.current_stream(target)
        reached.append(consumer.record_event())
        if len(reached) > _MAX_AHEAD:
            reached.popleft().synchronize()

        def send(array: Any) -> torch.Tensor:
            tensor = torch.from_numpy(array).pin_memory().to(target, non_blocking=True)
            tensor.record_stream(consumer)
            return tensor

        with torch.cuda.stream(side):
            moved = map_arrays(batch, send)
        consumer.wait_stream(side)
        return moved

    return upload
