"""Wrappers that record a Gymnasium env's steps: `obs`, `action`, `reward`, `next_obs`, `terminated`, `truncated`."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper

from replaydb import _recording
from replaydb._arguments import Path, to_numpy
from replaydb._autoreset import VectorAutoreset, has_autoreset_wrapper
from replaydb._recording import Space, convert
from replaydb._store import Store

__all__ = ["Recorder", "VectorRecorder"]


class Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds each step of one env to `stream`.

    `store` is an open store, or a path that is opened with `options` and closed with the env.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], store: Store | Path, *, stream: int = 0, **options: Any) -> None:
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"env must be a gymnasium.Env, got {env!r}; vector envs take a VectorRecorder")
        super().__init__(env)
        self.store = _open(store, env.observation_space, env.action_space, options)
        self._owns_store = self.store is not store
        self._copy_warning = _recording.CopyWarning()
        self._stream = stream
        self._obs: Any = None  # None until a reset, and after an observation was refused
        self._ended = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._ended = None, False
        self._obs = convert("obs", self.observation_space, obs)
        self.store.end_episode(self._stream)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        _require_reset(self._obs)
        taken = convert("action", self.action_space, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        previous, self._obs = self._obs, None
        self._obs = convert("next_obs", self.observation_space, obs)
        after_end, self._ended = self._ended, bool(terminated or truncated)
        if not (after_end and self._was_a_reset(reward)):
            self.store.add(
                obs=previous,
                action=taken,
                reward=_recording.reward(reward),
                next_obs=self._obs,
                terminated=bool(terminated),
                truncated=bool(truncated),
                stream=self._stream,
            )
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self._owns_store:
                self.store.close()

    def _was_a_reset(self, reward: Any) -> bool:
        """For a step that followed an episode's end with no `reset` in between."""
        if has_autoreset_wrapper(self.env):
            return True
        if self._ended or to_numpy(reward).any():
            return False
        warnings.warn(
            "a step after an episode's end had no reward or end flag, so it was taken for an automatic reset and is "
            "not stored; call reset() after each end, or use gymnasium.wrappers.Autoreset",
            stacklevel=3,
        )
        return True


class VectorRecorder(VectorWrapper):
    """Adds the steps of env i to stream `first_stream + i`, in any autoreset mode.

    `store` is an open store, or a path that is opened with `options` and closed with the envs.
    """

    def __init__(self, env: VectorEnv, store: Store | Path, *, first_stream: int = 0, **options: Any) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"env must be a gymnasium.vector.VectorEnv, got {env!r}; single envs take a Recorder")
        batch_size = getattr(env.unwrapped, "batch_size", None)
        if hasattr(env.unwrapped, "recv") and batch_size not in (None, env.num_envs):
            raise TypeError(
                f"cannot record an env that steps batch_size={batch_size} of its {env.num_envs} envs at a time; "
                "make it without batch_size"
            )
        autoreset = VectorAutoreset(env)
        opened = _open(store, env.single_observation_space, env.single_action_space, options)
        super().__init__(env)
        self.store = opened
        self._owns_store = opened is not store
        self._copy_warning = _recording.CopyWarning()
        self._autoreset = autoreset
        self._streams = first_stream + np.arange(env.num_envs)
        self._obs: Any = None  # None until a reset, and after an observation was refused
        self._awaiting_reset = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")  # first, because the env removes it from `options`
        obs, info = self.env.reset(seed=seed, options=options)
        chosen = slice(None) if mask is None else to_numpy(mask).astype(bool)
        self._obs = None
        self._obs = convert("obs", self.single_observation_space, obs, self.num_envs)
        self._awaiting_reset[chosen] = False
        for stream in self._streams[chosen]:
            self.store.end_episode(stream)
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        _require_reset(self._obs)
        taken = convert("action", self.single_action_space, actions, self.num_envs)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        flags = {"terminated": to_numpy(terminated).astype(bool), "truncated": to_numpy(truncated).astype(bool)}
        ended = flags["terminated"] | flags["truncated"]
        previous, self._obs = self._obs, None
        skip, self._awaiting_reset = self._awaiting_reset, np.zeros_like(self._awaiting_reset)
        finals = self._autoreset.final_observations(info) if ended.any() else None
        if self._autoreset.mode == AutoresetMode.NEXT_STEP:
            self._awaiting_reset = ended
        self._obs = convert("next_obs", self.single_observation_space, obs, self.num_envs)
        next_obs = self._obs if finals is None else self._with_final_observations(ended, finals)
        step = {"obs": previous, "action": taken, "reward": _recording.reward(reward), "next_obs": next_obs, **flags}
        self.store.add_batch(step, streams=self._streams, skip=skip)
        return obs, reward, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        try:
            super().close(**kwargs)
        finally:
            if self._owns_store:
                self.store.close()

    def _with_final_observations(self, ended: Any, finals: Any) -> Any:
        next_obs = copy.deepcopy(self._obs)
        for row in np.flatnonzero(ended):
            _set_row(next_obs, row, convert("next_obs", self.single_observation_space, finals[row]))
            may_be_reused = isinstance(self.unwrapped, AsyncVectorEnv) and _has_array(finals[row])
            if may_be_reused and _same_row(next_obs, self._obs, row):
                warnings.warn(
                    "a final observation equals the first of the next episode. If the env's reset() writes into the "
                    "array that step() returned, AsyncVectorEnv has lost the true one: return a copy from step(), "
                    "or use next-step autoreset",
                    stacklevel=3,
                )
        return next_obs


def _open(store: Store | Path, observations: Space, actions: Space, options: dict[str, Any]) -> Store:
    fields = dict([*_recording.leaves("obs", observations), *_recording.leaves("action", actions)])
    return _recording.open_store(store, fields, options)


def _require_reset(obs: Any) -> None:
    if obs is None:
        raise gymnasium.error.ResetNeeded("call reset() on the recorder before step()")


def _has_array(obs: Any) -> bool:
    """Or anything else that a reset could write into."""
    return any(map(_has_array, obs)) if isinstance(obs, tuple) else not np.isscalar(obs)


def _same_row(rows: Any, others: Any, row: Any) -> bool:
    if isinstance(rows, dict):
        return all(_same_row(part, others[key], row) for key, part in rows.items())
    return np.array_equal(rows[row], others[row])


def _set_row(rows: Any, row: Any, value: Any) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            _set_row(rows[key], row, part)
    else:
        rows[row] = value
