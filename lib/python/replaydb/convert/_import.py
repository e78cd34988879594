"""Fills a new store from other libraries' files."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import replaydb
from replaydb.convert import _hdf5, _npz, _sources
from replaydb.convert._declarations import Declarations
from replaydb.convert._job import Block, Job, staged
from replaydb.convert._names import nest
from replaydb.convert._readers import lerobot, minari, sb3, torchrl
from replaydb.errors import EmptyError, SchemaError

_READERS = {"hdf5": _hdf5, "npz": _npz, "sb3": sb3, "minari": minari, "lerobot": lerobot, "torchrl": torchrl}


def run(
    sources: list[str],
    destination: Path,
    job: Job,
    declarations: Declarations,
    *,
    capacity: int | str | None,
    memory: int,
) -> dict[str, Any]:
    kind, paths = _sources.find(sources)
    if kind not in ("hdf5", "npz") and (job.layout or job.first_axis or job.max_episode_steps):
        raise ValueError("--layout, --first-axis and --max-episode-steps apply to HDF5 and .npz files only")
    with staged(destination) as path:
        # Fields that only some episodes have must be declared before the first step, and so take a second pass.
        while True:
            job.start_pass(sum(map(_sources.size, paths)))
            blocks = itertools.dropwhile(lambda block: not block.steps, _READERS[kind].read(paths, job))
            if (first := next(blocks, None)) is None:
                raise EmptyError("there are no steps to import")
            fields = declarations.fields(first, job)
            store = replaydb.open(path, mode="x", capacity=capacity or "unlimited", memory=memory, fields=fields)
            try:
                if _fill(store, itertools.chain([first], blocks), declarations):
                    job.origin = ""
                    job.naming.check_all_used(declarations.names)
                    # A buffer was meant to forget its oldest steps. A dataset was not, even beside a buffer.
                    if capacity is None and len(job.buffer_capacities) == len(paths):
                        store.resize(max(len(store), sum(job.buffer_capacities)))
                        job.note(
                            f"as in the buffer, steps past {store.capacity:,} will evict the oldest; "
                            "`replaydb resize STORE unlimited` keeps all"
                        )
                    store.flush()
                    return {"format": kind, "store": str(destination), **_describe(store, job)}
            finally:
                store.close(discard=True)  # an import that is whole has flushed
            shutil.rmtree(path)


def _fill(store: replaydb.Store, blocks: Iterator[Block], declarations: Declarations) -> bool:
    """False if it found fields to declare. It then reads on, to find them all."""
    is_whole = True
    for block in blocks:
        is_whole = declarations.cover(block) and is_whole
        try:
            if is_whole:
                _add(store, block)
        except SchemaError as error:
            raise SchemaError(f"{error}. --drop NAME leaves a field out") from None
    return is_whole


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
    complete, shortest, longest = 0, stats["steps"], 0
    for episode in store.episodes():
        complete, shortest, longest = (
            complete + episode.complete,
            min(shortest, len(episode)),
            max(longest, len(episode)),
        )
    return {
        "steps": stats["steps"],
        "episodes": stats["episodes"],
        "capacity": store.capacity,
        "disk_bytes": stats["disk_bytes"],
        "fields": list(store.fields),
        "rows_left_out": job.rows_left_out,
        "notes": list(job.notes),
        "layout": ", ".join(job.layouts),
        "complete_episodes": complete,
        "shortest_episode": shortest,
        "longest_episode": longest,
    }
