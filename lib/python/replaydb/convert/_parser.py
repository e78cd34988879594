"""The arguments of `replaydb-convert`, and of the command that runs LeRobot's trainer."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import replaydb
from replaydb import _arguments
from replaydb.convert._job import UNLIMITED
from replaydb.convert._layouts import LAYOUTS

USAGE = 2  # the exit code

_IMPORT_EXAMPLES = """examples:
  replaydb-convert import hopper_medium-v2.hdf5 runs/hopper
  replaydb-convert import logdir/replay runs/dreamer --drop dyn
  replaydb-convert import D4RL/door/human-v2 runs/door
  replaydb-convert import datasets/so101_pick runs/pick --video 75 --resize 240x320
  replaydb-convert import pusht_replay.zarr runs/pusht
  replaydb-convert import buffer.pkl runs/pong --trust-pickle --capacity 2M"""
_EXPORT_EXAMPLES = """examples:
  replaydb-convert export runs/cartpole cartpole/dqn-v0 --env CartPole-v1
  replaydb-convert export runs/pick datasets/pick --format lerobot --where 'success==true'
  replaydb-convert export runs/cartpole steps.parquet"""
_VIDEO_EXAMPLES = """example:
  replaydb-convert video runs/pick best.mp4 --episode best"""


def print_escaped(text: str, stream: Any) -> None:
    """Prints with control characters escaped, since names come from files and must not control the terminal."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        print_escaped(f"{self.prog}: {message}; see `{self.prog} --help`", sys.stderr)
        raise SystemExit(USAGE)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Options may stand between the sources and the store, which argparse allows only without subcommands."""
    parser, commands = _make_parsers()
    if not argv or argv[0] not in commands:
        return parser.parse_args(argv)
    defaults = argparse.Namespace(command=argv[0], drop=[], rename=[], keep=[])
    return commands[argv[0]].parse_intermixed_args(argv[1:], defaults)


def parse_training(argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the arguments of `python -m replaydb.lerobot` itself, and those that go to `lerobot-train`."""
    parser = _Parser(
        prog="python -m replaydb.lerobot",
        usage="%(prog)s STORE [options] [lerobot-train's options]",
        description="Runs lerobot-train on a store. To resume, give only its --config_path and --resume=true.",
        epilog="example:\n  python -m replaydb.lerobot runs/pick --policy.type=act --policy.push_to_hub=false",
    )
    add = parser.add_argument
    add("store", type=_path, metavar="STORE", help="the store to read; it must come first")
    _add_where(add)
    add("--checkpoint", metavar="NAME", help="read that checkpoint of the store, not the live steps")
    add("--fps", type=_rate, metavar="N", help="frames a second; default: the store's, or 30")
    add("--task", metavar="TEXT", help="the task of every frame; default: the field task")
    add("--resize", type=_sides, metavar="HxW", help="scale pictures to that height and width as they are read")
    _add_naming(add)
    _add_memory(add)
    own, others = parser.parse_known_args(argv)
    if argv[0].startswith("-"):
        parser.error("STORE must come first")
    if given := [word for word in others if word.partition("=")[0] in ("--dataset.root", "--dataset.streaming")]:
        parser.error(f"the store is the dataset, so leave out {given[0]}")
    return own, others


def _make_parsers() -> tuple[argparse.ArgumentParser, dict[str, _Parser]]:
    parser = _Parser(
        prog="replaydb-convert",
        description="Moves steps between replaydb stores and other libraries' files.",
        epilog="\n".join([_IMPORT_EXAMPLES, *_EXPORT_EXAMPLES.splitlines()[1:], _VIDEO_EXAMPLES.splitlines()[1]]),
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {replaydb.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{import,export,video}")

    about = (
        "create a store from LeRobot or Minari datasets, SB3 or TorchRL buffers, or HDF5, .npz, Zarr or Parquet files"
    )
    add = commands.add_parser("import", help=about, description=about, epilog=_IMPORT_EXAMPLES).add_argument
    add("sources", nargs="+", type=_path, metavar="SOURCE", help="a file, a directory, or a local Minari dataset's id")
    add("store", type=_path, metavar="STORE", help="the directory to create")
    add("--capacity", type=_capacity, metavar="N", help="or 'unlimited'; default: a saved buffer's own, else unlimited")
    add("--trust-pickle", action="store_true", help="load SB3's or cpprb's pickle; a pickle can run any code")
    add("--layout", choices=LAYOUTS, help="how the rows of arrays line up; by default detected")
    add("--first-axis", choices=("steps", "episodes"), help="what the first axis of arrays counts")
    add("--max-episode-steps", type=_time_limit, metavar="N", help="or 'unlimited'; for files without timeouts")
    add("--ends", choices=("terminated", "truncated"), help="how episodes ended, where the source does not say")
    add("--jumps", choices=("cut", "keep"), help="whether an obs that is not the last next_obs cuts an episode")
    add("--channel-order", choices=("rgb", "bgr"), help="how JPEG and PNG rows are decoded; bgr is OpenCV's order")
    add("--keep", action="append", default=[], metavar="NAME", help="this array is ordinary data; may be repeated")
    add("--video", type=_quality, metavar="Q", help="store 8-bit pictures as video of that quality, from 1 to 100")
    add("--jpeg", type=_quality, metavar="Q", help="store them as JPEG instead")
    add("--resize", type=_sides, metavar="HxW", help="scale pictures to that height and width")
    _add_naming(add)
    _add_shared(add)

    about = "write a store's episodes as a Minari dataset, under MINARI_DATASETS_PATH, a LeRobot dataset or Parquet"
    add = commands.add_parser("export", help=about, description=about, epilog=_EXPORT_EXAMPLES).add_argument
    add("store", type=_path, metavar="STORE", help="the store to read")
    add("dataset", type=_path, metavar="DATASET", help="a Minari id such as pong/random-v0, or a new folder or file")
    add("--format", choices=("minari", "lerobot", "parquet"), help="default: parquet for a .parquet file, else minari")
    _add_where(add)
    add("--episode", action="append", default=[], type=_episode, metavar="N", help="only that one; may be repeated")
    add("--env", metavar="ID", help="Minari: the Gymnasium env that gives the spaces")
    add("--discrete", action="append", default=[], type=_choices, metavar="NAME=N", help="Minari: it has N values")
    add("--checkpoint", metavar="NAME", help="export that checkpoint, not the live steps")
    add("--fps", type=_rate, metavar="N", help="LeRobot: frames a second; default: the store's, or 30")
    add("--task", metavar="TEXT", help="LeRobot: the task of every frame; default: the field task")
    add("--lossless", action="store_true", help="LeRobot: store pictures as PNG images, not as videos")
    _add_naming(add)
    _add_shared(add)

    about = "write an episode's cameras, side by side, as an MP4 or a GIF"
    add = commands.add_parser("video", help=about, description=about, epilog=_VIDEO_EXAMPLES).add_argument
    add("store", type=_path, metavar="STORE", help="the store to read")
    add("file", type=_path, metavar="FILE", help="the .mp4 or .gif to write")
    add("--episode", type=_episode, required=True, metavar="N", help="its number, -1 for the newest, best or worst")
    add("--field", action="append", default=[], metavar="NAME", help="default: all pictures; may be repeated")
    add("--fps", type=_rate, metavar="N", help="frames a second; default: the store's, or 30")
    add("--checkpoint", metavar="NAME", help="read that checkpoint, not the live steps")
    _add_shared(add)
    return parser, commands.choices


def _add_where(add: Callable[..., object]) -> None:
    add("--where", action="append", default=[], metavar="TEST", help="only episodes that meet it: 'success==true'")
    add("--match", choices=("any", "all", "last"), help="which steps of an episode must meet --where; default: any")


def _add_naming(add: Callable[..., object]) -> None:
    add("--drop", action="append", default=[], metavar="NAME", help="leave out a field or group; may be repeated")
    add("--rename", action="append", default=[], type=_renaming, metavar="OLD=NEW", help="NEW may nest: obs/camera")


def _add_memory(add: Callable[..., object]) -> None:
    add("--memory", type=_positive(_arguments.size), default="256MiB", metavar="SIZE", help="default: %(default)s")


def _add_shared(add: Callable[..., object]) -> None:
    _add_memory(add)
    add("--json", action="store_true", help="print the result as JSON")


def _capacity(text: str) -> int | str:
    return "unlimited" if text.strip().lower() == "unlimited" else _positive(_arguments.count)(text)


def _time_limit(text: str) -> int:
    return UNLIMITED if isinstance(limit := _capacity(text), str) else limit


def _choices(text: str) -> tuple[str, int]:
    name, _, count = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected a field and its number of values, such as action=4, got {text!r}")
    return name, _positive(_arguments.count)(count)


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


def _quality(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]?|100", text):
        raise argparse.ArgumentTypeError(f"expected a quality from 1 to 100, got {text!r}")
    return int(text)


def _sides(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,4}) ?[xX] ?([1-9][0-9]{0,4})", text)):
        raise argparse.ArgumentTypeError(f"expected a height and a width, such as 240x320, got {text!r}")
    return int(match[1]), int(match[2])


def _rate(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0.01 <= float(text) <= 1000:
        raise argparse.ArgumentTypeError(f"expected a number from 0.01 to 1000, got {text!r}")
    return float(text)


def _episode(text: str) -> str:
    if not re.fullmatch(r"-?[0-9]+|best|worst", text):
        raise argparse.ArgumentTypeError(f"expected a number, 'best' or 'worst', got {text!r}")
    return text


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.rpartition("=")
    if not old or not all(new.split("/")):
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, got {text!r}")
    return old, new
