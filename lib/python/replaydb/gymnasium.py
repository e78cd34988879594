"""Wrappers that record a Gymnasium env's steps: `obs`, `action`, `reward`, `next_obs`, `terminated`, `truncated`."""

from __future__ import annotations

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from replaydb import _recording
from replaydb._arguments import Path, to_numpy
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
        self._stream = stream
        self._obs: Any = None
        self._ended = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._ended = convert("obs", self.observation_space, obs), False
        self.store.end_episode(self._stream)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        _require_reset(self._obs)
        taken = convert("action", self.action_space, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        previous, self._obs = self._obs, convert("next_obs", self.observation_space, obs)
        resetting, self._ended = self._ended, bool(terminated or truncated)
        if not resetting:  # under an Autoreset wrapper, the step after an end is the reset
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


class VectorRecorder(VectorWrapper):
    """Adds the steps of env i to stream `first_stream + i`, in any autoreset mode.

    `store` is an open store, or a path that is opened with `options` and closed with the envs.
    """

    def __init__(self, env: VectorEnv, store: Store | Path, *, first_stream: int = 0, **options: Any) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"env must be a gymnasium.vector.VectorEnv, got {env!r}; single envs take a Recorder")
        super().__init__(env)
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resets_in_same_step = mode == AutoresetMode.SAME_STEP
        self.store = _open(store, env.single_observation_space, env.single_action_space, options)
        self._owns_store = self.store is not store
        self._streams = first_stream + np.arange(env.num_envs)
        self._obs: Any = None
        self._awaiting_reset = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask", slice(None))  # first, because the env removes it from `options`
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = convert("obs", self.single_observation_space, obs, self.num_envs)
        self._awaiting_reset[chosen] = False
        for stream in self._streams[chosen]:
            self.store.end_episode(stream)
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        _require_reset(self._obs)
        taken = convert("action", self.single_action_space, actions, self.num_envs)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        previous, self._obs = self._obs, convert("next_obs", self.single_observation_space, obs, self.num_envs)
        flags = {"terminated": to_numpy(terminated).astype(bool), "truncated": to_numpy(truncated).astype(bool)}
        ended = flags["terminated"] | flags["truncated"]
        skip, next_obs = self._awaiting_reset, self._obs
        if not self._resets_in_same_step:
            self._awaiting_reset = ended
        elif ended.any():
            next_obs = self._with_final_observations(ended, info)
        step = {"obs": previous, "action": taken, "reward": _recording.reward(reward), "next_obs": next_obs, **flags}
        self.store.add_batch(step, streams=self._streams, skip=skip)
        return obs, reward, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        try:
            super().close(**kwargs)
        finally:
            if self._owns_store:
                self.store.close()

    def _with_final_observations(self, ended: Any, info: dict[str, Any]) -> Any:
        if "final_obs" not in info:
            raise ValueError(
                "an env ended in same-step autoreset mode, but info has no 'final_obs'; "
                "put the recorder under the wrapper that removes it"
            )
        next_obs = copy.deepcopy(self._obs)
        for row in np.flatnonzero(ended):
            _set_row(next_obs, row, convert("next_obs", self.single_observation_space, info["final_obs"][row]))
        return next_obs


def _open(store: Store | Path, observations: Space, actions: Space, options: dict[str, Any]) -> Store:
    fields = dict([*_recording.leaves("obs", observations), *_recording.leaves("action", actions)])
    return _recording.open_store(store, fields, options)


def _require_reset(obs: Any) -> None:
    if obs is None:
        raise gymnasium.error.ResetNeeded("call reset() on the recorder before step()")


def _set_row(rows: Any, row: Any, value: Any) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            _set_row(rows[key], row, part)
    else:
        rows[row] = value
