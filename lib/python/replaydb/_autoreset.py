"""Finds out when a Gymnasium env resets itself, and where it then puts the episode's final observation."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorObservationWrapper, VectorWrapper

from replaydb._arguments import to_numpy

_MODE = "autoreset_mode"


class SingleAutoreset:
    """Watches the `Autoreset` wrappers under a single env."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._wrappers = [wrapper for wrapper in _wrappers(env) if isinstance(wrapper, gymnasium.wrappers.Autoreset)]

    def resets_next(self) -> bool | None:
        """Whether the next step is a reset, or None if the env has no `Autoreset` wrapper.

        The end flags cannot tell, since an outer wrapper may set or hide them.
        """
        return any(wrapper.autoreset for wrapper in self._wrappers) if self._wrappers else None


def require_final_observation(obs: Any, info: Any) -> None:
    """Raises if a single env reset itself in the step that ended its episode, so that `obs` is not the final one."""
    for key in ("final_obs", "final_observation"):
        if isinstance(info, Mapping) and key in info and not data_equivalence(info[key], obs):
            raise ValueError(
                f"the env reset itself in the step that ended its episode, as info[{key!r}] shows; put the recorder "
                "under the wrapper that resets"
            )


class VectorAutoreset:
    """The autoreset mode of a vector env.

    `metadata` alone cannot tell the mode: ale-py, and Gymnasium before 1.4, write the mode into a dict that all envs of
    a class share, so it holds the mode of whichever was built last.
    """

    def __init__(self, env: VectorEnv) -> None:
        own = _own_mode(env)
        listed = AutoresetMode(env.metadata.get(_MODE, AutoresetMode.NEXT_STEP))
        self.mode = listed if own is None else AutoresetMode(own)
        self._certain = own is not None and self.mode == listed
        self._is_named = own is not None or _MODE in env.metadata
        if (self.mode, listed) == (AutoresetMode.DISABLED, AutoresetMode.NEXT_STEP):
            self.mode = listed  # This suits both modes: with autoreset disabled, a reset follows each end.
        self._env = env
        if self.mode == AutoresetMode.SAME_STEP:
            _prepare_for_same_step(env)

    def require_resets(self, rows: Any, reward: Any, ended: Any) -> None:
        """Checks that the step only reset the envs in `rows`.

        An env that names its mode is trusted, since a wrapper may give a reset a reward.
        """
        if not self._is_named and (np.any(to_numpy(reward)[rows]) or ended[rows].any()):
            raise ValueError(
                "the step after an episode's end had a reward or an end flag, so it may be a move and no automatic "
                f"reset; name the env's mode in its metadata[{_MODE!r}]"
            )

    def final_observations(self, info: Any) -> Any:
        """Returns the final observations by row after an env has ended, or None if `step` itself returned them."""
        if isinstance(info, list):  # DictInfoToList makes such a list.
            finals = {row: entry["final_obs"] for row, entry in enumerate(info) if "final_obs" in entry} or None
        else:
            finals = info.get("final_obs")
        if finals is not None and not self._certain and self.mode != AutoresetMode.SAME_STEP:
            _prepare_for_same_step(self._env)
            self.mode = AutoresetMode.SAME_STEP
        if self.mode != AutoresetMode.SAME_STEP:
            return None
        if finals is None:
            raise ValueError(
                "an env ended in same-step autoreset mode, but info has no 'final_obs'; put the recorder under the "
                "wrapper that removes it. A wrapper that changes the mode must say so in a `metadata` dict of its own"
            )
        return finals


def _wrappers(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env


def _own_mode(env: VectorEnv) -> Any:
    """The mode that a wrapper has set, or else the env's attribute. Gymnasium's wrappers never change the mode."""
    for wrapper in _wrappers(env):
        mode = wrapper.metadata.get(_MODE)
        if mode not in (None, wrapper.env.metadata.get(_MODE)) and not _is_gymnasiums(type(wrapper)):
            return mode
    mode = getattr(env.unwrapped, _MODE, None)
    return mode if any(mode in (known, known.value) for known in AutoresetMode) else None


def _is_gymnasiums(definition: Any) -> bool:
    return bool(definition.__module__.startswith("gymnasium."))


def _prepare_for_same_step(env: VectorEnv) -> None:
    for wrapper in _wrappers(env):
        # Gymnasium refuses such wrappers itself, unless the shared metadata has misled it.
        transforms = isinstance(wrapper, VectorObservationWrapper) and _is_gymnasiums(type(wrapper).step)
        if transforms and getattr(wrapper, _MODE, None) != AutoresetMode.SAME_STEP:
            raise TypeError(
                f"{type(wrapper).__name__} does not transform the final observations of an env in same-step "
                "autoreset mode; use next-step mode, or put the recorder under that wrapper"
            )
    if isinstance(base := env.unwrapped, SyncVectorEnv):
        for single in base.envs:
            if not isinstance(single.step, _CopyingStep):
                single.step = _CopyingStep(single.step)  # type: ignore[method-assign]


class _CopyingStep:
    """Copies a final observation. SyncVectorEnv holds it across `reset`, which may write into the same array."""

    def __init__(self, step: Callable[[Any], Any]) -> None:
        self._step = step

    def __call__(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self._step(action)
        return copy.deepcopy(obs) if terminated or truncated else obs, reward, terminated, truncated, info
