"""Prepares the sampling calls of the datasets for PyTorch and TensorFlow."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from replaydb import _arguments
from replaydb._batch import Batch
from replaydb._sampler import Mix, Sampler
from replaydb._store import Store
from replaydb._view import View


def bind_sample_call(source: Sampler, n: int, options: dict[str, Any]) -> Callable[..., Batch]:
    """Binds the arguments to `source.sample`, or with a `length` to `source.sample_sequences`.

    The options are checked here, so that a mistake does not first show in a worker.
    """
    if not hasattr(source, "sample_sequences"):
        raise TypeError(f"source must be a replaydb store or mix, or a view, got {source!r}")
    if "seed" in options:
        raise TypeError("a seed here would make every batch the same; give it to replaydb.open")
    _arguments.positive("n", n)
    options = dict(options)
    if options.get("length") is None:
        options.pop("length", None)
    if "fields" in options:
        options["fields"] = _arguments.names(options["fields"])
    call = source.sample_sequences if "length" in options else source.sample
    try:
        inspect.signature(call).bind(n, **options)
    except TypeError as error:
        raise TypeError(f"the options go to {call.__name__}(), which {error}") from None
    return functools.partial(call, n, **options)


def seeds_of_rank(source: Sampler, rank: int) -> Iterator[int | None]:
    """A seed for each draw of one pass. Ranks open the source with one `seed`, and must not draw the same batches.

    Rank 0 draws from the source's own stream, as a single process does.
    """
    if rank == 0:
        return itertools.repeat(None)
    random = np.random.default_rng(np.random.SeedSequence(_child_seed(source), spawn_key=[rank]))
    return (int(random.integers(2**63)) for _ in itertools.count())


def _child_seed(source: Any) -> int | None:
    """Derives a new seed from the source's `seed` at each call. A local source without a seed gives None."""
    if isinstance(source, Mix):
        return _child_seed(source._first)
    if isinstance(source, View):
        return _child_seed(source._store)
    if isinstance(source, Store):
        return source._core.worker_settings()[0]
    return int(source._core.next_seed())  # The source is a sharded store.
