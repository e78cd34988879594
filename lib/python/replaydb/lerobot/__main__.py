"""Runs `lerobot-train` on a store: `python -m replaydb.lerobot STORE --policy.type=act ...`."""

from __future__ import annotations

import argparse
import importlib
import json
import pathlib
import sys
from typing import Any

import replaydb
from replaydb.convert import _parser
from replaydb.lerobot import dataset_root

_OWNER = "replaydb/"  # of the datasets' ids


def main(argv: list[str]) -> None:
    try:
        sys.argv = ["lerobot-train", *_with_dataset(argv)]
    except (replaydb.Error, ValueError) as error:
        _parser.print_escaped(f"replaydb.lerobot: {error}", sys.stderr)
        raise SystemExit(1) from None
    importlib.import_module("replaydb.lerobot.reader")
    importlib.import_module("lerobot.scripts.lerobot_train").main()


def _with_dataset(argv: list[str]) -> list[str]:
    """Returns LeRobot's own arguments, with those that name the store's dataset."""
    given = _lerobots_arguments(argv)
    saved = _saved_dataset(given.config_path)
    if given.config_path and argv[0].startswith("-"):
        if saved and not pathlib.Path(saved["root"], "meta").is_dir():
            raise replaydb.NotFoundError(
                f"the description {saved['root']} is gone; give the store and its options first"
            )
        return argv
    own, others = _parser.parse_training(argv)
    with replaydb.open(own.store, mode="r", checkpoint=own.checkpoint, memory=own.memory) as store:
        source = store.view(episodes=store._choose_episodes(own.where, own.match, [])) if own.where else store
        root = dataset_root(
            source, fps=own.fps, task=own.task, resize=own.resize, drop=own.drop, rename=dict(own.rename)
        )
    name = _OWNER + root.name.partition("-")[0]
    if saved and given.resume.lower() == "true" and given.repo_id is None and saved["repo_id"] != name:
        raise ValueError(
            "the store and its options do not give the frames that the run began with; leave them out, give the same "
            f"options as before, or pass --dataset.repo_id={name} to go on with these frames"
        )
    return [f"--dataset.repo_id={name}", *others, f"--dataset.root={root}"]


def _lerobots_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config_path")
    parser.add_argument("--resume", default="false")
    parser.add_argument("--dataset.repo_id", dest="repo_id")
    return parser.parse_known_args(argv)[0]


def _saved_dataset(config_path: str | None) -> dict[str, Any] | None:
    """The dataset in a run's saved configuration, if that is a local file and this command made the dataset."""
    if config_path is None:
        return None
    path = pathlib.Path(config_path)
    path = path / "train_config.json" if path.is_dir() else path
    dataset = json.loads(path.read_text()).get("dataset", {}) if path.suffix == ".json" and path.is_file() else {}
    return dataset if str(dataset.get("repo_id")).startswith(_OWNER) else None


if __name__ == "__main__":
    main(sys.argv[1:])
