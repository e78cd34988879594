"""Runs `lerobot-train` on a store: `python -m replaydb.lerobot STORE --policy.type=act ...`."""

from __future__ import annotations

import importlib
import sys

import replaydb
from replaydb.convert import _parser
from replaydb.lerobot import dataset_root


def main(argv: list[str]) -> None:
    # A resumed run has its dataset in its saved configuration.
    is_resumed = any(word.startswith("--config_path") for word in argv) and argv[0].startswith("-")
    sys.argv = ["lerobot-train", *(argv if is_resumed else _with_dataset(argv))]
    importlib.import_module("replaydb.lerobot.reader")
    importlib.import_module("lerobot.scripts.lerobot_train").main()


def _with_dataset(argv: list[str]) -> list[str]:
    """Returns LeRobot's own arguments, with those that name the store's dataset."""
    own, others = _parser.parse_training(argv)
    try:
        with replaydb.open(own.store, mode="r", checkpoint=own.checkpoint, memory=own.memory) as store:
            choice = {name: getattr(own, name) for name in ("where", "match", "fps", "task", "resize", "drop")}
            root = dataset_root(store, **choice, rename=dict(own.rename))
    except (replaydb.Error, ValueError) as error:
        _parser.print_escaped(f"replaydb.lerobot: {error}", sys.stderr)
        raise SystemExit(1) from None
    return [f"--dataset.repo_id=replaydb/{root.name}", *others, f"--dataset.root={root}"]


if __name__ == "__main__":
    main(sys.argv[1:])
