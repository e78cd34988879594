"""TorchRL's storages under its plain ReplayBuffer, which does less per call than TensorDictReplayBuffer."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import lz4.block
import numpy as np
import torch
from recordings import Array, Steps
from tensordict import TensorDict

from contenders import torchrl_extension
from contenders.base import ALPHA, BETA, Contender

data = torchrl_extension.import_data()
logging.getLogger("torchrl").setLevel(logging.WARNING)


def _tensors(steps: dict[str, Any]) -> TensorDict:
    values = {name: steps[name] for name in ("obs", "next_obs", "action", "reward", "terminated")}
    values["done"] = steps["terminated"] | steps["truncated"]
    return TensorDict({name: torch.as_tensor(value) for name, value in values.items()}, np.shape(steps["reward"]))


class Tensors(Contender):
    package = "torchrl"

    def _storage(self) -> Any:
        return data.LazyTensorStorage(self.capacity)

    def create(self) -> None:
        self.storage = self._storage()
        sampler = data.PrioritizedSampler(self.capacity, ALPHA, BETA) if self.prioritized else None
        self.buffer = data.ReplayBuffer(storage=self.storage, sampler=sampler)
        self.add = self.buffer.add
        self.sample = self.buffer.sample

    def extend(self, steps: Steps) -> None:
        self.buffer.extend(_tensors(steps))

    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        return (_tensors(step),)

    def observations(self, batch: Any) -> tuple[Array, Array]:
        return batch["obs"].numpy(), batch["next_obs"].numpy()

    def sample_and_update(self, n: int, priorities: Array) -> Any:
        batch, info = self.buffer.sample(n, return_info=True)
        self.buffer.update_priority(info["index"], torch.from_numpy(priorities))
        return batch

    def sequence_sampler(self, n: int, length: int) -> Callable[[], Any]:
        # `cache_values` finds the episodes once, which holds while nothing is added.
        sampler = data.SliceSampler(slice_len=length, end_key="done", truncated_key=None, cache_values=True)
        return functools.partial(data.ReplayBuffer(storage=self.storage, sampler=sampler).sample, n * length)

    def checkpoint(self) -> None:
        self.buffer.dumps(self.folder / "buffer")

    def resume(self) -> None:
        self.create()
        self.buffer.loads(self.folder / "buffer")


class Memmap(Tensors):
    def _storage(self) -> Any:
        # Where `dumps` puts the storage, so that a checkpoint copies nothing.
        folder = self.folder / "buffer" / "storage"
        folder.mkdir(parents=True, exist_ok=True)
        return data.LazyMemmapStorage(self.capacity, scratch_dir=folder, existsok=True)

    def flush(self) -> None:
        # Sampling is several times slower while the kernel writes the pages back.
        for path in self.folder.rglob("*.memmap"):
            with path.open("rb") as file:
                os.fdatasync(file)


def _compress(tensor: torch.Tensor) -> torch.Tensor:
    return torch.frombuffer(lz4.block.compress(tensor.numpy().tobytes(), return_bytearray=True), dtype=torch.uint8)


def _decompress(compressed: torch.Tensor, metadata: dict[str, Any]) -> torch.Tensor:
    plain = lz4.block.decompress(compressed.numpy(), return_bytearray=True)
    return torch.frombuffer(plain, dtype=metadata["dtype"]).reshape(metadata["shape"])


class Compressed(Tensors):
    """CompressedListStorage with lz4, which is faster than its default codec."""

    def _storage(self) -> Any:
        return data.CompressedListStorage(self.capacity, compression_fn=_compress, decompression_fn=_decompress)

    def extend(self, steps: Steps) -> None:
        self.buffer.extend(list(_tensors(steps).unbind(0)))

    def checkpoint(self) -> None:
        # `dumps` writes a file for every field of every step.
        torch.save(self.buffer.state_dict(), self.folder / "buffer.pt")

    def resume(self) -> None:
        self.create()
        self.buffer.load_state_dict(torch.load(self.folder / "buffer.pt", weights_only=False))
