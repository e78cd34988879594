"""Wrappers that record a Gymnasium env's steps: `obs`, `action`, `reward`, `next_obs`, `terminated`, `truncated`."""

from __future__ import annotations

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from replaydb._arguments import Path, to_numpy
from replaydb._autoreset import SingleAutoreset, VectorAutoreset, require_final_observation
from replaydb._field import Field
from replaydb._recording import Recording, unexplained_step
from replaydb._spaces import Space, convert, space_fields
from replaydb._store import Store

__all__ = ["Recorder", "VectorRecorder"]


class Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds each step of one env to `stream`, by default a stream that no other recorder of this handle has.

    `store` is an open store, or a path that is opened with `options` and closed with the env.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], store: Store | Path, *, stream: int | None = None, **options: Any
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"env must be a gymnasium.Env, got {env!r}; vector envs take a VectorRecorder")
        super().__init__(env)
        self._recording = Recording(store, _fields(env.observation_space, env.action_space), options, stream)
        self._autoreset = SingleAutoreset(env)
        self._obs: Any = None  # None until a reset, and after an observation was refused
        self._ended = False

    @property
    def store(self) -> Store:
        return self._recording.store

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._ended = None, False
        self._recording.begin()
        self._obs = convert("obs", self.observation_space, obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        _require_reset(self._obs)
        self._recording.require_streams()
        taken = convert("action", self.action_space, action)
        is_reset = self._autoreset.resets_next()
        obs, reward, terminated, truncated, info = self.env.step(action)
        previous, self._obs = self._obs, None
        after_end, self._ended = self._ended, bool(terminated or truncated)
        if self._ended:
            require_final_observation(obs, info)
        self._obs = convert("next_obs", self.observation_space, obs)
        if is_reset:
            self._recording.begin()
        elif after_end and is_reset is None and not (self._ended or to_numpy(reward).any()):
            raise unexplained_step()
        else:
            step = {"obs": previous, "action": taken, "reward": self._recording.reward(reward), "next_obs": self._obs}
            self._recording.add({**step, "terminated": bool(terminated), "truncated": bool(truncated)})
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._recording.close()


class VectorRecorder(VectorWrapper):
    """Adds the steps of env i to stream `first_stream + i`, in any autoreset mode.

    By default the streams are ones that no other recorder of this handle has.
    `store` is an open store, or a path that is opened with `options` and closed with the envs.
    """

    def __init__(self, env: VectorEnv, store: Store | Path, *, first_stream: int | None = None, **options: Any) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"env must be a gymnasium.vector.VectorEnv, got {env!r}; single envs take a Recorder")
        batch_size = getattr(env.unwrapped, "batch_size", None)
        if hasattr(env.unwrapped, "recv") and batch_size not in (None, env.num_envs):
            raise TypeError(
                f"cannot record an env that steps batch_size={batch_size} of its {env.num_envs} envs at a time; "
                "make it without batch_size"
            )
        autoreset = VectorAutoreset(env)
        fields = _fields(env.single_observation_space, env.single_action_space)
        recording = Recording(store, fields, options, first_stream, env.num_envs)
        super().__init__(env)
        self._recording = recording
        self._autoreset = autoreset
        self._obs: Any = None  # None until a reset, and after an observation was refused
        self._awaiting_reset = np.zeros(env.num_envs, bool)
        self._may_lose_finals = isinstance(env.unwrapped, AsyncVectorEnv)

    @property
    def store(self) -> Store:
        return self._recording.store

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")  # The env removes the mask from `options`.
        obs, info = self.env.reset(seed=seed, options=options)
        chosen = np.ones(self.num_envs, bool) if mask is None else to_numpy(mask).astype(bool)
        previous, self._obs = self._obs, None
        self._awaiting_reset[chosen] = False
        self._recording.begin(chosen)
        self._obs = convert("obs", self.single_observation_space, obs, self.num_envs)
        # A wrapper may show the other envs' observations with new noise or scales, which would cut their episodes.
        # Other kinds of vector env may ignore the mask, and reset all.
        if previous is not None and isinstance(self.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            _copy_rows(self._obs, previous, np.flatnonzero(~chosen))
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        _require_reset(self._obs)
        self._recording.require_streams()
        taken = convert("action", self.single_action_space, actions, self.num_envs)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        flags = {"terminated": to_numpy(terminated).astype(bool), "truncated": to_numpy(truncated).astype(bool)}
        ended = flags["terminated"] | flags["truncated"]
        previous, self._obs = self._obs, None
        skip, self._awaiting_reset = self._awaiting_reset, np.zeros_like(self._awaiting_reset)
        self._autoreset.require_resets(skip, reward, ended)
        finals = self._autoreset.final_observations(info) if ended.any() else None
        if self._autoreset.mode == AutoresetMode.NEXT_STEP:
            self._awaiting_reset = ended
        self._obs = convert("next_obs", self.single_observation_space, obs, self.num_envs)
        next_obs = self._obs if finals is None else self._with_final_observations(ended, finals)
        rewards = self._recording.reward(reward, envs=self.num_envs)
        self._recording.add_batch(
            {"obs": previous, "action": taken, "reward": rewards, "next_obs": next_obs, **flags}, skip
        )
        return obs, reward, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        try:
            super().close(**kwargs)
        finally:
            self._recording.close()

    def _with_final_observations(self, ended: Any, finals: Any) -> Any:
        next_obs, rows = copy.deepcopy(self._obs), np.flatnonzero(ended)
        for row in rows:
            _set_row(next_obs, row, convert("next_obs", self.single_observation_space, finals[row]))
        # An env whose reset overwrites its final observation does so every time, so a single observation that differs
        # shows that this env is safe.
        if self._may_lose_finals and all(_has_array(finals[r]) and _same_row(next_obs, self._obs, r) for r in rows):
            raise ValueError(
                "a final observation equals the first of the next episode, as when reset() writes into the array that "
                "step() returned and AsyncVectorEnv loses the true one; use next-step autoreset, or SyncVectorEnv"
            )
        self._may_lose_finals = False
        return next_obs


def _fields(observations: Space, actions: Space) -> dict[str, Field]:
    return dict([*space_fields("obs", observations), *space_fields("action", actions)])


def _require_reset(obs: Any) -> None:
    if obs is None:
        raise gymnasium.error.ResetNeeded("call reset() on the recorder before step()")


def _has_array(obs: Any) -> bool:
    """Whether the observation holds an array, or anything else that a reset could write into."""
    return any(map(_has_array, obs)) if isinstance(obs, tuple) else not np.isscalar(obs)


def _same_row(rows: Any, others: Any, row: Any) -> bool:
    if isinstance(rows, dict):
        return all(_same_row(part, others[key], row) for key, part in rows.items())
    return np.array_equal(rows[row], others[row])


def _copy_rows(target: Any, source: Any, rows: Any) -> None:
    if isinstance(target, dict):
        for key, part in target.items():
            _copy_rows(part, source[key], rows)
    elif isinstance(target, list):
        for row in rows:
            target[row] = source[row]
    else:
        target[rows] = source[rows]


def _set_row(rows: Any, row: Any, value: Any) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            _set_row(rows[key], row, part)
    else:
        rows[row] = value
