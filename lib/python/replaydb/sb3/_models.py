"""Which model a buffer belongs to. SB3 tells a buffer nothing of its model, so this looks at who is calling."""

from __future__ import annotations

import inspect
import os
import pathlib
import warnings
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from replaydb import _arguments
from replaydb.sb3._home import STORE_OPTIONS, Home


@dataclass(frozen=True)
class Settings:
    """What a model was given for its buffer."""

    home: Home
    n_steps: int
    gamma: float


# Not an attribute of the model, which SB3 would write into its zip.
_settings: weakref.WeakKeyDictionary[OffPolicyAlgorithm, Settings] = weakref.WeakKeyDictionary()


def building() -> OffPolicyAlgorithm | None:
    """The model that is constructing its buffer."""
    return next((model for model in _callers("_setup_model") if getattr(model, "replay_buffer", None) is None), None)


def loading() -> OffPolicyAlgorithm | None:
    """The model that is unpickling its buffer."""
    return next(_callers("load_replay_buffer"), None)


def holding(buffer: BaseBuffer) -> OffPolicyAlgorithm | None:
    """The model that a buffer was assigned to."""
    models = *_callers("_store_transition", "_setup_learn", "train", "save_replay_buffer"), *_settings
    return next((model for model in models if getattr(model, "replay_buffer", None) is buffer), None)


def zip_of(model: OffPolicyAlgorithm) -> pathlib.Path | None:
    """The file that a model is being loaded from, unless `load` was given other buffer options than those in it."""
    for frame in _frames("load"):
        if (arguments := frame.f_locals).get("model") is model:
            overrides = {**arguments.get("kwargs", {}), **(arguments.get("custom_objects") or {})}
            file = arguments.get("path")
            file = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
            if "replay_buffer_kwargs" not in overrides and isinstance(file, str | os.PathLike):
                return pathlib.Path(file).resolve()
    return None


def is_starting_to_learn() -> bool:
    return any(_callers("_setup_learn"))


def settings_of(model: OffPolicyAlgorithm) -> Settings | None:
    """None for a model that was given no path."""
    given = model.replay_buffer_kwargs
    if model not in _settings and given.get("path") is not None:  # it came out of its zip with a buffer
        options = {key: value for key, value in given.items() if key in STORE_OPTIONS}
        size = _arguments.count("buffer_size", model.buffer_size)
        home = Home(given["path"], size, options, resume=given.get("resume"), keep_saves=given.get("keep_saves"))
        _settings[model] = Settings(home, given.get("n_steps") or model.n_steps, given.get("gamma") or model.gamma)
    return _settings.get(model)


def is_anothers(home: Home, model: OffPolicyAlgorithm) -> bool:
    return any(other is not model and settings.home is home for other, settings in _settings.items())


def attach(buffer: BaseBuffer, model: OffPolicyAlgorithm, settings: Settings) -> None:
    """Loading a stock pickle runs none of this package's code. What shows is that the model lets go of its buffer."""
    _settings[model] = settings
    weakref.finalize(buffer, _warn_if_in_ram, weakref.ref(model), settings.home)


def _warn_if_in_ram(model: weakref.ref[OffPolicyAlgorithm], home: Home) -> None:
    successor = getattr(model(), "replay_buffer", None)
    if isinstance(successor, BaseBuffer) and "observations" in vars(successor):
        warnings.warn(
            f"the model's buffer is now a {type(successor).__name__} in RAM, and new steps will not reach "
            f"{home.path!r}; to move the steps of one of SB3's own buffers into the store, call "
            "model.replay_buffer.extend_from(pickle_or_buffer) instead of loading or assigning it",
            stacklevel=3,
        )


def _callers(*methods: str) -> Iterator[OffPolicyAlgorithm]:
    """The models that are in one of these methods. They go by name, since SBX has versions of its own."""
    owners = (frame.f_locals.get("self") for frame in _frames(*methods))
    return (owner for owner in owners if isinstance(owner, OffPolicyAlgorithm))


def _frames(*functions: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in functions:
            yield frame
        frame = frame.f_back
