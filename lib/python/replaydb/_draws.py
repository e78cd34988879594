"""A sampling call with its arguments, for the loaders of other frameworks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from replaydb import _arguments
from replaydb._batch import Batch
from replaydb._sampler import Sampler


def draws(source: Sampler, n: int, options: dict[str, Any]) -> Callable[..., Batch]:
    """`source.sample`, or with a `length` `source.sample_sequences`. Options are checked here, not in a worker."""
    if not hasattr(source, "sample_sequences"):
        raise TypeError(f"source must be a replaydb store or mix, or a view, got {source!r}")
    if "seed" in options:
        raise TypeError("a seed here would make every batch the same; give it to replaydb.open")
    if _arguments.whole("n", n) < 1:
        raise ValueError(f"n must be at least 1, got {n!r}")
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
