"""Stores steps, and returns what was read back, the bytes that they took and their codecs."""

from typing import NamedTuple

import numpy as np

import replaydb
from support.command import result


class Kept(NamedTuple):
    steps: dict
    stored_bytes: int
    codecs: dict


def keep(path, steps, **options):
    """Stores the steps, and checks that the write buffer, the cache and the file all give the same values."""
    with replaydb.open(path, capacity=10_000, mode="x", **options) as store:
        store.extend(steps)
        buffered = store[:]
    with replaydb.open(path, mode="r", memory="32MiB", seed=0) as store:
        for batch in (store[:], store.sample(20)):
            rows = np.searchsorted(buffered.ids, batch.ids)
            assert all(batch[name].tobytes() == buffered[name][rows].tobytes() for name in steps)
    assert replaydb.verify(path, full=True)["problems"] == []
    fields = result("info", path)["fields"]
    codecs = {field["name"]: field["codecs"] for field in fields}
    return Kept(dict(buffered), sum(field["stored_bytes"] for field in fields), codecs)


def keep_exactly(path, steps, **options):
    kept = keep(path, steps, **options)
    for name, values in steps.items():
        assert (kept.steps[name].dtype, kept.steps[name].shape) == (values.dtype, values.shape)
        assert kept.steps[name].tobytes() == values.tobytes(), name
    return kept
