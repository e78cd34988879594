"""Presents a store to LeRobot as a dataset."""

from __future__ import annotations

import hashlib
import importlib
import logging
import pathlib
import tempfile
from collections.abc import Iterable, Mapping

from replaydb import _arguments
from replaydb._store import Store
from replaydb._view import View

_logger = logging.getLogger("replaydb.lerobot")


def dataset_root(
    source: Store | View,
    *,
    fps: float | None = None,
    task: str | None = None,
    resize: tuple[int, int] | None = None,
    drop: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
) -> pathlib.Path:
    """Returns the `root` for a `LeRobotDataset` of the episodes that a store, or a view of whole episodes, has now.

    The folder lies under `HF_LEROBOT_HOME`, and holds only the dataset's description: the frames stay in the store.
    `resize` is the height and width of all pictures. The other options are those of `replaydb-convert export`.
    """
    # The online learner's buffers work without the converter, and with LeRobot releases that take no readers.
    from lerobot.utils.constants import HF_LEROBOT_HOME

    from replaydb.convert import _lerobot_link
    from replaydb.convert._job import Job
    from replaydb.convert._names import Naming
    from replaydb.convert._selection import Selection

    importlib.import_module("replaydb.lerobot.reader")
    if not isinstance(source, Store | View):
        raise TypeError(f"source must be an open local store or a view, got {source!r}")
    if resize is not None and _arguments.to_numpy(resize).shape != (2,):
        raise TypeError(f"resize must be the height and width of all pictures, such as (224, 224), got {resize!r}")
    size = (
        None
        if resize is None
        else (_arguments.integer("a height", resize[0]), _arguments.integer("a width", resize[1]))
    )
    store = source if isinstance(source, Store) else source._store
    if store._settings["mode"] != "r":
        store.flush()  # The reader has a handle of its own.
    job = Job(Naming(_arguments.names(drop) or [], list((rename or {}).items())), store._settings["memory"])
    selection = Selection(source, job, [], None, [])
    if isinstance(source, View) and sum(1 for _ in source.episodes(match="all")) < selection.count:
        raise ValueError("the view has only some steps of an episode; pass store.view(episodes=view.episodes())")
    (home := HF_LEROBOT_HOME / "replaydb").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=home) as scratch:
        written = pathlib.Path(scratch, "dataset")
        _lerobot_link.write(selection, written, job, fps=fps, task=task, resize=size)
        # The name follows from the contents, so the ranks of a run agree on it, and a folder in use never changes. Its
        # first part does not depend on where the store is.
        link = written / _lerobot_link.LINK_PATH
        others = sorted(path for path in written.rglob("*") if path.is_file() and path != link)
        root: pathlib.Path = home / f"{_digest(others)}-{_digest([link])}"
        try:
            written.rename(root)
        except OSError:
            if not root.is_dir():
                raise
    for note in job.all_notes():
        _logger.warning("%s: %s", store.path, note)
    return root


def _digest(paths: list[pathlib.Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:16]
