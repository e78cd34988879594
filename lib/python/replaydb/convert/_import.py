"""Fills a new store from other libraries' files."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import replaydb
from replaydb.convert import _endings, _hdf5, _npz, _parquet, _sources, _zarr
from replaydb.convert._declarations import Declarations
from replaydb.convert._job import Block, Job, staged
from replaydb.convert._names import nest
from replaydb.convert._readers import lerobot, minari, sb3, torchrl
from replaydb.errors import EmptyError, SchemaError

_ARRAY_READERS = {"hdf5": _hdf5, "npz": _npz, "zarr": _zarr, "parquet": _parquet}
_READERS = {**_ARRAY_READERS, "sb3": sb3, "minari": minari, "lerobot": lerobot, "torchrl": torchrl}
_EARLY_SHARE = 0.05  # A pass that fails within this share of the sources starts again at once.


def run(
    sources: list[str], destination: Path, job: Job, declarations: Declarations, capacity: int | str | None
) -> dict[str, Any]:
    kind, paths, ignored = _sources.find(sources)
    if kind not in _ARRAY_READERS and (job.layout or job.first_axis or job.max_episode_steps or job.channel_order):
        raise ValueError(
            "--layout, --first-axis, --max-episode-steps and --channel-order apply to HDF5, .npz, Zarr and Parquet only"
        )
    if kind == "sb3" and job.ends:
        raise ValueError("an SB3 buffer says how its episodes ended; leave out --ends")
    job.source_count, source_bytes = len(paths), sum(map(_sources.size, paths))
    with staged(destination) as path:
        while True:
            job.start_pass(source_bytes)
            job.leave_out(ignored, "it is not a source of this import")
            blocks = itertools.dropwhile(lambda block: not block.steps, _READERS[kind].read(paths, job))
            if (first := next(blocks, None)) is None:
                raise EmptyError("there are no steps to import")
            declarations.cover(first)
            declarations.check_lossy_options()
            fields = declarations.fields(job)
            store = replaydb.open(path, mode="x", capacity=capacity or "unlimited", memory=job.memory, fields=fields)
            try:
                if _fill(store, itertools.chain([first], blocks), declarations, job):
                    _finish(store, declarations, job)
                    # A buffer was meant to evict its oldest steps, and a dataset was not. So the store gets a capacity
                    # only if all sources are buffers.
                    if capacity is None and len(job.buffer_capacities) == len(paths):
                        store.resize(max(len(store), sum(job.buffer_capacities)))
                        job.note(
                            f"as in the buffer, steps past {store.capacity:,} will evict the oldest; "
                            "`replaydb resize STORE unlimited` keeps all"
                        )
                    store.flush()
                    return {"format": kind, "store": str(destination), **_describe(store, job)}
            finally:
                store.close(discard=True)  # A finished import has already flushed.
            shutil.rmtree(path)
            if job.new_findings:  # Findings may add fields, which would then look optional.
                declarations.seen.clear()


def _fill(store: replaydb.Store, blocks: Iterator[Block], declarations: Declarations, job: Job) -> bool:
    """Adds the blocks. Returns False if a block needs other declarations, so that the import must start again.

    It then reads on without adding, to find all such blocks in one pass.
    """
    is_whole = True
    for block in blocks:
        is_whole = declarations.cover(block) and is_whole and not job.new_findings
        if not is_whole and job.progress.share < _EARLY_SHARE:
            break
        if is_whole:
            valueless = [name for name, seen in declarations.seen.items() if seen.dtype is None]
            block.steps = {name: values for name, values in block.steps.items() if name not in valueless}
            try:
                _add(store, block)
            except SchemaError as error:
                cause = str(error).partition("; ")[0]  # The rest of the message is advice for a program.
                raise SchemaError(f"{cause}; --drop NAME leaves a field out") from None
    return is_whole and not job.new_findings


def _finish(store: replaydb.Store, declarations: Declarations, job: Job) -> None:
    job.origin = ""
    job.naming.check_all_used(declarations.seen)
    _endings.check_all_steps(store.stats()["added"], job)
    declarations.add_notes(job)
    metadata, too_large = job.metadata.agreed()
    job.leave_out(too_large, "the store's metadata have no room for it")
    conflicting = [name for name in job.metadata.conflicting if name not in job.metadata.in_fields]
    job.leave_out(conflicting, "the sources' metadata differ in it")
    if metadata:
        store.set_metadata(nest(metadata))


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
        "notes": job.all_notes(),
        "layout": ", ".join(job.layouts),
        "complete_episodes": complete,
        "shortest_episode": shortest,
        "longest_episode": longest,
    }
