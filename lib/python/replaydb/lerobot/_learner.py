"""Puts the buffers into LeRobot's learner, which has no setting for their class."""

from __future__ import annotations

import pathlib
from typing import Any

from replaydb import _arguments
from replaydb.errors import ExistsError, NotFoundError
from replaydb.lerobot._buffer import ReplayBuffer


def use_in(learner: Any, path: _arguments.Path | None = None, *, resume: bool | None = None, **options: Any) -> None:
    """Makes the module `lerobot.rl.learner` keep its buffers in the stores `replay` and `replay_offline`.

    They lie under `path`, by default the run's `output_dir`. `resume` is as for `ReplayBuffer`, and by default true
    for a run that LeRobot resumes. `options` go to `replaydb.open` for each.
    """

    def make(cfg: Any, device: Any, name: str, capacity: int) -> ReplayBuffer:
        folder = pathlib.Path(cfg.output_dir if path is None else path) / name
        goes_on = True if resume is None and cfg.resume else resume
        keys = cfg.policy.input_features
        buffer = ReplayBuffer(folder, capacity, device, keys, resume=goes_on, _will_fill=True, **options)
        if not goes_on and buffer._has_steps():
            buffer.store.close()
            raise ExistsError(f"{folder} holds the steps of an earlier run; give use_in resume=True or resume=False")
        return buffer

    def saved_by_lerobot(cfg: Any, name: str) -> Any:
        """The dataset that a run with LeRobot's own buffers has exported, or None."""
        root = pathlib.Path(cfg.output_dir) / name
        if not cfg.resume or not root.exists():
            return None
        return learner.LeRobotDataset(repo_id=cfg.dataset and cfg.dataset.repo_id, root=root)

    def online(cfg: Any, device: Any, storage_device: Any) -> ReplayBuffer:
        buffer = make(cfg, device, "replay", cfg.policy.online_buffer_capacity)
        if not buffer._has_steps() and (dataset := saved_by_lerobot(cfg, "dataset")) is not None:
            buffer._fill(dataset)
        if cfg.resume and resume is None and not len(buffer):
            buffer.store.close()
            raise NotFoundError(
                f"this run resumes, but {buffer._storage.path} has no steps. Give use_in their `path`, or resume=True "
                "to go on without them."
            )
        return buffer

    def offline(cfg: Any, device: Any, storage_device: Any) -> ReplayBuffer:
        buffer = make(cfg, device, "replay_offline", cfg.policy.offline_buffer_capacity)
        if not buffer._has_steps():
            buffer._fill(saved_by_lerobot(cfg, "dataset_offline") or learner.make_dataset(cfg))
        return buffer

    for name, function in {"initialize_replay_buffer": online, "initialize_offline_replay_buffer": offline}.items():
        if not hasattr(learner, name):
            raise TypeError(f"use_in takes the module lerobot.rl.learner, but {learner!r} lacks {name}")
        setattr(learner, name, function)
