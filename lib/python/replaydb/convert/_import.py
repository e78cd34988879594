"""Fills a new store from other libraries' files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import replaydb
from replaydb.convert import _hdf5, _minari, _npz, _sb3, _sources
from replaydb.convert._job import Block, Job, staged
from replaydb.convert._names import dotted, nest
from replaydb.errors import EmptyError, SchemaError

_READERS = {"sb3": _sb3.read, "minari": _minari.read, "hdf5": _hdf5.read, "npz": _npz.read}
_UNLIMITED = 10**12  # until the steps are counted


def run(sources: list[str], destination: Path, job: Job, *, capacity: int | None, memory: int) -> dict[str, Any]:
    kind, paths = _sources.find(sources)
    if kind in ("sb3", "minari") and (job.layout or job.max_episode_steps):
        raise ValueError("--layout and --max-episode-steps apply to HDF5 and .npz files only")
    job.progress.total = sum(_minari.size(path) if kind == "minari" else path.stat().st_size for path in paths)
    with staged(destination) as path:
        blocks = itertools.dropwhile(lambda block: not block.steps, _READERS[kind](paths, job))
        if (first := next(blocks, None)) is None:
            raise EmptyError("there are no steps to import")
        text = replaydb.Field((None,), "uint8")
        fields = {dotted(name): text for name, values in first.steps.items() if values.dtype == object}
        with replaydb.open(path, mode="x", capacity=capacity or _UNLIMITED, memory=memory, fields=fields) as store:
            _fill(store, itertools.chain([first], blocks))
            job.origin = ""
            if capacity is None:
                store.resize(max(len(store), job.source_capacity))
            store.flush()
            result = _describe(store, job)
    return {"format": kind, "store": str(destination), **result, "notes": list(job.notes)}


def _fill(store: replaydb.Store, blocks: Iterator[Block]) -> None:
    for block in blocks:
        try:
            _add(store, block)
        except SchemaError as error:
            raise SchemaError(f"{error}. --drop NAME leaves a field out") from None


def _add(store: replaydb.Store, block: Block) -> None:
    if block.steps:
        shape = next(iter(block.steps.values())).shape
        if not block.envs:
            store.extend(nest(block.steps))
        elif shape[1] == 1:
            store.extend(nest({name: values[:, 0] for name, values in block.steps.items()}))
        else:
            for time in range(shape[0]):
                store.add_batch(nest({name: values[time] for name, values in block.steps.items()}))
    if block.cut:
        store.end_episode()


def _describe(store: replaydb.Store, job: Job) -> dict[str, Any]:
    stats = store.stats()
    if job.rows_left_out:
        job.note(f"left out {job.rows_left_out:,} rows whose obs or next_obs was not recorded")
    if stats["added"] > stats["steps"]:
        job.note(f"--capacity kept the last {stats['steps']:,} of {stats['added']:,} steps")
    return {
        "steps": stats["steps"],
        "episodes": stats["episodes"],
        "capacity": store.capacity,
        "disk_bytes": stats["disk_bytes"],
        "fields": list(store.fields),
        "rows_left_out": job.rows_left_out,
    }
