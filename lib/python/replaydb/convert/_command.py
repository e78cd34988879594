"""The arguments, the output and the exit codes of `replaydb-convert`."""

from __future__ import annotations

import argparse
import errno
import json
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import replaydb
from replaydb import _arguments
from replaydb.convert import _export, _import
from replaydb.convert._job import Job
from replaydb.convert._layouts import LAYOUTS
from replaydb.convert._names import Naming


class _Terminated(KeyboardInterrupt):
    pass


_USAGE, _DISK_FULL = 2, 7
# The first that matches counts. Anything else is 1.
_EXIT_CODES: tuple[tuple[type[BaseException], int], ...] = (
    (replaydb.NotFoundError, 3),
    (replaydb.BusyError, 4),
    (replaydb.CorruptError, 5),
    (replaydb.DiskFullError, _DISK_FULL),
    (replaydb.Error, 1),
    (ValueError, _USAGE),
    (_Terminated, 128 + signal.SIGTERM),
    (KeyboardInterrupt, 128 + signal.SIGINT),
)

_IMPORT_EXAMPLES = """examples:
  replaydb-convert import hopper_medium-v2.hdf5 runs/hopper
  replaydb-convert import logdir/replay runs/dreamer --drop dyn
  replaydb-convert import D4RL/door/human-v2 runs/door
  replaydb-convert import buffer.pkl runs/pong --trust-pickle --capacity 2M"""
_EXPORT_EXAMPLES = """example:
  replaydb-convert export runs/cartpole cartpole/dqn-v0 --env CartPole-v1"""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with `argv`, by default the process's arguments, and returns its exit code."""
    try:
        arguments = _parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    job = Job(Naming(arguments.drop, arguments.rename))
    try:
        result = _run(arguments, job)
    except (replaydb.Error, ValueError, OSError, ImportError, MemoryError, KeyboardInterrupt) as error:
        cause = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error) or type(error).__name__
        _say(f"replaydb-convert: {job.origin + ': ' if job.origin else ''}{cause}", sys.stderr)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return _DISK_FULL
        return next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1)
    if arguments.json:
        print(json.dumps(result, indent=2))
        return 0
    target = result.get("store") or result["path"]
    steps, episodes = (f"{result[key]:,} {key[:-1] if result[key] == 1 else key}" for key in ("steps", "episodes"))
    _say(f"{arguments.command}ed {steps} in {episodes} to {target}", sys.stdout)
    if "fields" in result:
        _say(f"fields: {', '.join(result['fields'])}", sys.stdout)
    for note in result["notes"]:
        _say(f"note: {note}", sys.stdout)
    return 0


def _run(arguments: argparse.Namespace, job: Job) -> dict[str, Any]:
    store_path = Path(arguments.store).expanduser()
    restore_signal = _treat_sigterm_as_interrupt()
    try:
        if arguments.command == "export":
            with replaydb.open(store_path, mode="r", checkpoint=arguments.checkpoint, memory=arguments.memory) as store:
                return _export.run(store, arguments.dataset, job, env_id=arguments.env)
        job.layout = arguments.layout
        job.max_episode_steps = arguments.max_episode_steps
        job.trust_pickle = arguments.trust_pickle
        return _import.run(arguments.sources, store_path, job, capacity=arguments.capacity, memory=arguments.memory)
    finally:
        restore_signal()
        job.progress.erase()


def _treat_sigterm_as_interrupt() -> Callable[[], object]:
    """So that a preempted job removes its half-written output."""

    def terminate(*_: object) -> None:
        raise _Terminated

    try:
        previous = signal.signal(signal.SIGTERM, terminate)
    except ValueError:  # not the main thread
        return lambda: None
    return lambda: signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


def _say(text: str, stream: Any) -> None:
    """Names come from files, and must not steer the terminal."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        _say(f"{self.prog}: {message}; see `{self.prog} --help`", sys.stderr)
        raise SystemExit(_USAGE)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="replaydb-convert",
        description="Moves steps between replaydb stores and other libraries' files.",
        epilog=f"{_IMPORT_EXAMPLES}\n{_EXPORT_EXAMPLES.splitlines()[1]}",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {replaydb.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{import,export}")

    about = "create a store from SB3 buffer pickles, Minari datasets, HDF5 or .npz files"
    add = commands.add_parser("import", help=about, description=about, epilog=_IMPORT_EXAMPLES).add_argument
    add("sources", nargs="+", type=_path, metavar="SOURCE", help="a file, a directory, or a local Minari dataset's id")
    add("store", type=_path, metavar="STORE", help="the directory to create")
    add("--capacity", type=_positive(_arguments.count), metavar="N", help="default: all steps, or SB3's buffer_size")
    add("--trust-pickle", action="store_true", help="load SB3's pickle; a pickle can run any code")
    add("--layout", choices=LAYOUTS, help="how the rows of HDF5 and .npz files line up; by default detected")
    add("--max-episode-steps", type=_positive(_arguments.count), metavar="N", help="for files without timeouts")
    _add_shared(add)

    about = "write a store's episodes as a Minari dataset, under MINARI_DATASETS_PATH or ~/.minari/datasets"
    add = commands.add_parser("export", help=about, description=about, epilog=_EXPORT_EXAMPLES).add_argument
    add("store", type=_path, metavar="STORE", help="the store to read")
    add("dataset", metavar="DATASET_ID", help="the new dataset's id, such as pong/random-v0")
    add("--env", metavar="ID", help="the Gymnasium env that gives the spaces; by default they are inferred")
    add("--checkpoint", metavar="NAME", help="export that checkpoint, not the live steps")
    _add_shared(add)
    return parser


def _add_shared(add: Callable[..., object]) -> None:
    add("--drop", action="append", default=[], metavar="NAME", help="leave out a field or group; may be repeated")
    add("--rename", action="append", default=[], type=_renaming, metavar="OLD=NEW", help="NEW may nest: obs/camera")
    add("--memory", type=_positive(_arguments.size), default="256MiB", metavar="SIZE", help="default: %(default)s")
    add("--json", action="store_true", help="print the result as JSON")


def _positive(parse: Callable[[str, str], int]) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            number = parse("value", text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error).removeprefix("value: ")) from None
        if not number:
            raise argparse.ArgumentTypeError(f"must be at least 1, got {text!r}")
        return number

    return convert


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.rpartition("=")
    if not old or not all(new.split("/")):
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, got {text!r}")
    return old, new
