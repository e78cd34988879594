"""The output and the exit codes of `replaydb-convert`."""

from __future__ import annotations

import argparse
import errno
import json
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import replaydb
from replaydb.convert import _import, _lerobot_export, _minari_export, _parquet_export, _video_export
from replaydb.convert._declarations import Declarations
from replaydb.convert._job import Job
from replaydb.convert._names import Naming
from replaydb.convert._parser import USAGE, parse, print_escaped
from replaydb.convert._selection import Selection


class _Terminated(KeyboardInterrupt):
    pass


_DISK_FULL = 7
# The first matching type gives the exit code. Any other error gives 1.
_EXIT_CODES: tuple[tuple[type[BaseException], int], ...] = (
    (replaydb.NotFoundError, 3),
    (replaydb.BusyError, 4),
    (replaydb.CorruptError, 5),
    (replaydb.DiskFullError, _DISK_FULL),
    (replaydb.Error, 1),
    (ValueError, USAGE),
    (_Terminated, 128 + signal.SIGTERM),
    (KeyboardInterrupt, 128 + signal.SIGINT),
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with `argv`, by default the process's arguments, and returns its exit code."""
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    job = Job(Naming(arguments.drop, arguments.rename, arguments.keep), arguments.memory)
    try:
        result = _run(arguments, job)
    except (replaydb.Error, ValueError, OSError, ImportError, MemoryError, KeyboardInterrupt) as error:
        cause = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error) or type(error).__name__
        print_escaped(f"replaydb-convert: {job.origin + ': ' if job.origin else ''}{cause}", sys.stderr)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return _DISK_FULL
        return next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1)
    if arguments.json:
        print(json.dumps(result, indent=2))
        return 0
    target = result.get("store") or result["path"]
    steps, episodes = (f"{result[key]:,} {key[:-1] if result[key] == 1 else key}" for key in ("steps", "episodes"))
    verb = "wrote" if arguments.command == "video" else f"{arguments.command}ed"
    print_escaped(f"{verb} {steps} in {episodes} to {target}", sys.stdout)
    if "layout" in result:
        print_escaped(f"layout: {result['layout']}", sys.stdout)
        lengths = " to ".join(f"{count:,}" for count in sorted({result["shortest_episode"], result["longest_episode"]}))
        print_escaped(f"episodes: {lengths} steps long; {result['complete_episodes']:,} end with a flag", sys.stdout)
    if "fields" in result:
        print_escaped(f"fields: {', '.join(result['fields'])}", sys.stdout)
    for note in result["notes"]:
        print_escaped(f"note: {note}", sys.stdout)
    return 0


def _run(arguments: argparse.Namespace, job: Job) -> dict[str, Any]:
    store_path = Path(arguments.store).expanduser()
    restore_signal = _treat_sigterm_as_interrupt()
    try:
        if arguments.command != "import":
            with _open_snapshot(store_path, arguments) as store:
                return _write_out(store, arguments, job)
        job.layout = arguments.layout
        job.first_axis = arguments.first_axis
        job.max_episode_steps = arguments.max_episode_steps
        job.ends = arguments.ends
        job.jumps = arguments.jumps
        job.channel_order = arguments.channel_order
        job.trust_pickle = arguments.trust_pickle
        declarations = Declarations(arguments.jpeg, arguments.video, arguments.resize)
        return _import.run(arguments.sources, store_path, job, declarations, arguments.capacity)
    finally:
        restore_signal()
        job.progress.erase()


def _open_snapshot(path: Path, arguments: argparse.Namespace) -> replaydb.Store:
    """Opens a handle that keeps the store's present steps, whatever a writer evicts or adds meanwhile."""
    with replaydb.open(path, mode="r", checkpoint=arguments.checkpoint, memory=arguments.memory) as store:
        return replaydb.Store(bytes(path), [], store._settings | {"snapshot": True})


def _write_out(store: replaydb.Store, arguments: argparse.Namespace, job: Job) -> dict[str, Any]:
    if arguments.command == "video":
        file = Path(arguments.file).expanduser()
        return _video_export.run(store, file, job, episode=arguments.episode, fields=arguments.field, fps=arguments.fps)
    path = Path(arguments.dataset).expanduser()
    kind = arguments.format or ("parquet" if path.suffix.lower() == ".parquet" else "minari")
    if kind != "lerobot" and (arguments.fps or arguments.task is not None or arguments.lossless):
        raise ValueError("--fps, --task and --lossless need --format lerobot")
    if kind != "minari" and (arguments.env or arguments.discrete):
        raise ValueError("--env and --discrete are for Minari; leave them out")
    if arguments.env and arguments.discrete:
        raise ValueError("--env gives all the spaces; leave out --discrete")
    selection = Selection(store, job, arguments.where, arguments.match, arguments.episode)
    if kind == "minari":
        return _minari_export.run(selection, arguments.dataset, job, env_id=arguments.env, discrete=arguments.discrete)
    if kind == "parquet":
        return _parquet_export.run(selection, path, job)
    return _lerobot_export.run(
        selection, path, job, fps=arguments.fps, task=arguments.task, lossless=arguments.lossless
    )


def _treat_sigterm_as_interrupt() -> Callable[[], object]:
    """Lets a preempted job remove its half-written output. Returns a function that restores the old handler."""

    def terminate(*_: object) -> None:
        raise _Terminated

    try:
        previous = signal.signal(signal.SIGTERM, terminate)
    except ValueError:  # Only the main thread may set a handler.
        return lambda: None
    return lambda: signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
