"""Presents a store to LeRobot as a dataset."""

from __future__ import annotations

import hashlib
import importlib
import logging
import pathlib
import tempfile
from collections.abc import Iterable, Mapping

from replaydb import _arguments
from replaydb._records import Match
from replaydb._store import Store

_logger = logging.getLogger("replaydb.lerobot")


def dataset_root(
    store: Store,
    *,
    where: str | Iterable[str] = (),
    match: Match = None,
    fps: float | None = None,
    task: str | None = None,
    resize: tuple[int, int] | None = None,
    drop: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
) -> pathlib.Path:
    """Returns the `root` for a `LeRobotDataset` of the episodes that the store has now.

    The folder lies under `HF_LEROBOT_HOME`, and holds only the dataset's description: the frames stay in the store.
    `resize` is the height and width of all pictures. The other options are those of `replaydb-convert export`, such as
    `where="success==true"`.
    """
    # The online learner's buffers work without the converter, and with LeRobot releases that take no readers.
    from lerobot.utils.constants import HF_LEROBOT_HOME

    from replaydb.convert import _lerobot_link
    from replaydb.convert._job import Job
    from replaydb.convert._names import Naming
    from replaydb.convert._selection import Selection

    importlib.import_module("replaydb.lerobot.reader")
    if not isinstance(store, Store):
        raise TypeError(f"store must be what replaydb.open returns, got {store!r}")
    if store._settings["mode"] != "r":
        store.flush()  # The reader has a handle of its own.
    job = Job(Naming(_arguments.names(drop) or [], list((rename or {}).items())), store._settings["memory"])
    selection = Selection(store, job, _arguments.names(where) or [], match, [])
    (home := HF_LEROBOT_HOME / "replaydb").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=home) as scratch:
        written = pathlib.Path(scratch, "dataset")
        _lerobot_link.write(selection, written, job, fps=fps, task=task, resize=resize and tuple(resize))  # type: ignore[arg-type]
        # The name follows from the contents, so the ranks of a run agree on it, and a folder in use never changes.
        root: pathlib.Path = home / _digest(written)
        try:
            written.rename(root)
        except OSError:
            if not root.is_dir():
                raise
    for note in job.all_notes():
        _logger.warning("%s: %s", store.path, note)
    return root


def _digest(folder: pathlib.Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:24]
