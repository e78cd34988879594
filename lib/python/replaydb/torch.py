"""Datasets for PyTorch's DataLoader."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from replaydb import _arguments
from replaydb._batch import Batch, is_text
from replaydb._dataset_sampling import bind_sample_call, seeds_of_rank
from replaydb._fixed_steps import FixedSteps
from replaydb._items import split_into_items
from replaydb._reading import reading
from replaydb._sampler import Sampler
from replaydb._store import Store
from replaydb._view import View

__all__ = ["Dataset", "Steps"]


class Dataset(IterableDataset[Batch]):
    """Batches of `n` from a store, view or mix, as tensors, for `DataLoader(dataset, batch_size=None)`.

    An epoch has `batches` batches over all workers, or never ends. `options` are those of `sample`, or with
    `length` those of `sample_sequences`. Each worker of each rank of `torch.distributed` draws its own random stream,
    and follows new commits.
    """

    def __init__(self, source: Sampler, n: int, *, batches: int | None = None, **options: Any) -> None:
        self._source = source
        self._draw = bind_sample_call(source, n, options)
        self._rank_of_sender = 0  # A spawned worker has no process group to ask.
        self._batches = None if batches is None else _arguments.count("batches", batches)

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        first, stride = (0, 1) if worker is None else (worker.id, worker.num_workers)
        seeds = seeds_of_rank(self._source, self._rank())
        for _ in itertools.count() if self._batches is None else range(first, self._batches, stride):
            yield self._draw(seed=next(seeds)).torch()

    def __len__(self) -> int:
        if self._batches is None:
            raise TypeError("this dataset is endless; give it `batches` for a length")
        return self._batches

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rank_of_sender": self._rank()}

    def _rank(self) -> int:
        in_group = distributed.is_available() and distributed.is_initialized()
        return distributed.get_rank() if in_group else self._rank_of_sender


class Steps(torch.utils.data.Dataset[Any]):
    """The steps that a store or a view has now, as a map-style dataset. `options` are those of `read`.

    An item is a dict of tensors and texts, which goes through `transform` if there is one. With `offsets`, its masks
    are under "padded". Later adds, updates and drops move no index. A step that is gone raises NotFoundError.
    """

    def __init__(self, source: Store | View, *, transform: Callable[[Any], Any] | None = None, **options: Any) -> None:
        self._steps, self._transform = FixedSteps(source), transform
        if unknown := sorted(options.keys() - inspect.signature(reading).parameters):
            raise TypeError(f"Steps got the option {unknown[0]!r}; it takes transform and the options of read()")
        self._options: dict[str, Any] = options | {"fields": _arguments.names(options.get("fields"))}
        self._read([])  # A mistake in the options should not first show in a worker.

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([_arguments.integer("an index", index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        items = self._read(indices)
        return items if self._transform is None else [self._transform(item) for item in items]

    def _read(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        return split_into_items(self._steps.read(indices, reading(**self._options)))


def _stack(batches: list[Batch], *, collate_fn_map: Any = None) -> Batch:
    """Stacks batches for a loader with a `batch_size`. The default would keep only the first batch's attributes."""
    stack_array = collate_fn_map[np.ndarray]
    collate_fn_map = collate_fn_map | {
        np.ndarray: lambda arrays, **options: np.stack(arrays) if is_text(arrays[0]) else stack_array(arrays, **options)
    }
    stacked = Batch(collate([dict(batch) for batch in batches], collate_fn_map=collate_fn_map))
    for name, first in vars(batches[0]).items():
        values = [getattr(batch, name) for batch in batches]
        if name == "_losses":
            stacked._losses = first
        elif first is not None:
            setattr(stacked, name, collate(values, collate_fn_map=collate_fn_map))
    return stacked


default_collate_fn_map[Batch] = _stack
