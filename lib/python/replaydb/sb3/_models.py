"""Finds the model and the file that a buffer belongs to. SB3 tells a buffer neither, so this reads the call stack."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from replaydb._call_stack import frames, is_first_save


def model_building_buffer() -> OffPolicyAlgorithm | None:
    """The model that is constructing its buffer."""
    return next(
        (model for model in _calling_models("_setup_model") if getattr(model, "replay_buffer", None) is None), None
    )


def model_loading_buffer() -> OffPolicyAlgorithm | None:
    """The model that is unpickling its buffer."""
    return next(_calling_models("load_replay_buffer"), None)


def model_owning(buffer: BaseBuffer, known: list[OffPolicyAlgorithm]) -> OffPolicyAlgorithm | None:
    """The model that a buffer was assigned to, among the calling models and the `known` models."""
    models = *_calling_models("_store_transition", "_setup_learn", "train", "save_replay_buffer"), *known
    return next((model for model in models if getattr(model, "replay_buffer", None) is buffer), None)


def is_starting_to_learn() -> bool:
    return any(_calling_models("_setup_learn"))


def is_resuming(storage: object) -> bool:
    """Whether the model that owns `storage` is in `learn(reset_num_timesteps=False)`."""
    return any(
        model._num_timesteps_at_start > 0 and getattr(model.replay_buffer, "_storage", None) is storage
        for model in _calling_models("learn", "collect_rollouts")
    )


def file_being_loaded() -> str | None:
    return _name(_file_of("load_from_pkl", "load_from_zip_file"))


def file_being_saved(store_path: str) -> str | None:
    """The file that SB3 is saving to, or None.

    It is also None if the file has other contents, since the new save then replaces no earlier save.
    """
    file = _file_of("save_to_pkl", "save_to_zip_file")
    name = _name(file)
    return name if name is not None and not file.tell() and is_first_save(file, store_path) else None


def _file_of(*functions: str) -> Any:
    return next((frame.f_locals.get("file") for frame in frames(*functions)), None)


def _name(file: Any) -> str | None:
    name = getattr(file, "name", None)
    return os.path.abspath(name) if isinstance(name, str) and os.path.isfile(name) else None


def _calling_models(*methods: str) -> Iterator[OffPolicyAlgorithm]:
    """The models that are in one of these methods. Methods are matched by name, since SBX has its own."""
    owners = (frame.f_locals.get("self") for frame in frames(*methods))
    return (owner for owner in owners if isinstance(owner, OffPolicyAlgorithm))
