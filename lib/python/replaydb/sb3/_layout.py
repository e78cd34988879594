"""How the arrays of SB3's spaces map to a store's fields, and back."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import check_for_nested_spaces, get_action_dim, get_obs_shape

from replaydb._names import nested_name
from replaydb._store import Store
from replaydb.errors import SchemaError

Shape = tuple[int, ...]

STEP_FIELDS = ("obs", "action", "reward", "next_obs", "terminated")  # what a sample is made of
# SB3 would keep a fraction in these flags, but a store cannot.
_FLAGS = {"terminated": "done", "truncated": "TimeLimit.truncated"}


def _squeezed(shape: Any) -> Shape:
    return tuple(axis for axis in shape if axis != 1)


@dataclass
class Column:
    """One array of a step. It is stored in its space's shape, and sampled in the shape that SB3 gives it."""

    name: str
    dtype: np.dtype[Any]
    added_shape: Shape  # The first axis counts envs.
    sampled_shape: Shape | None  # None means that the column is sampled as it is stored.
    reshapes: bool = False  # SB3 reshapes actions and Discrete observations, and broadcasts the rest

    def to_store(self, value: Any) -> NDArray[Any]:
        """Casts and shapes a value as writing it into SB3's array would."""
        array = value if type(value) is np.ndarray else self._numbers(value)
        if array.dtype != self.dtype:
            if self.name in _FLAGS and any(flag % 1 for flag in set(self._numbers(array, float).ravel().tolist())):
                raise SchemaError(f"{_FLAGS[self.name]} must be true or false, not a fraction, got {value!r}")
            array = self._numbers(array, self.dtype)
        if array.shape == self.added_shape:
            return array
        same_axes = _squeezed(array.shape) == _squeezed(self.added_shape)
        if same_axes or (self.reshapes and array.size == math.prod(self.added_shape)):
            return array.reshape(self.added_shape)
        if not self.reshapes:
            with contextlib.suppress(ValueError):
                broadcast = np.empty(self.added_shape, self.dtype)
                broadcast[...] = array
                return broadcast
        raise SchemaError(f"field {self.name!r}: expected the shape {self.added_shape}, got {array.shape}")

    def to_sb3(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype != self.dtype:
            array = array.astype(self.dtype)
        return array if self.sampled_shape is None else array.reshape(len(array), *self.sampled_shape)

    def _numbers(self, value: Any, dtype: Any = None) -> NDArray[Any]:
        try:
            return np.asarray(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise SchemaError(f"field {self.name!r}: expected an array of {self.dtype}: {error}") from None


def _column(name: str, space: spaces.Space[Any], n_envs: int, sampled_shape: Any, dtype: Any) -> Column:
    shape = space.shape or ()
    reshapes = name == "action" or isinstance(space, spaces.Discrete)
    return Column(name, np.dtype(dtype), (n_envs, *shape), None if sampled_shape == shape else sampled_shape, reshapes)


def _observation_column(name: str, space: spaces.Space[Any], n_envs: int) -> Column:
    return _column(name, space, n_envs, get_obs_shape(space), space.dtype)


def _observation_name(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"the keys of a Dict observation space must be strings, got {key!r}")
    return nested_name("obs", key)


class Layout:
    """The fields `obs`, `next_obs`, `action`, `reward`, `terminated` and `truncated`."""

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], n_envs: int, action_dtype: Any
    ) -> None:
        check_for_nested_spaces(observation_space)
        self.n_envs = n_envs
        self.obs: Column | dict[str, Column]
        if isinstance(observation_space, spaces.Dict):
            if not observation_space.spaces:
                raise ValueError("a Dict observation space must have at least one key, got none")
            self.obs = {
                key: _observation_column(_observation_name(key), space, n_envs)
                for key, space in observation_space.spaces.items()
            }
        else:
            self.obs = _observation_column("obs", observation_space, n_envs)
        self.action = _column("action", action_space, n_envs, (get_action_dim(action_space),), action_dtype)
        self.reward = Column("reward", np.dtype(np.float32), (n_envs,), (1,))
        self.terminated = Column("terminated", np.dtype(bool), (n_envs,), (1,))
        self.truncated = Column("truncated", np.dtype(bool), (n_envs,), (1,))
        self._no_timeouts = np.zeros(n_envs, bool)
        self._no_timeouts.flags.writeable = False
        # For each argument of `add`: its field, the dtype and shape that need no conversion, and its converter.
        obs = (self.obs.dtype, self.obs.added_shape) if isinstance(self.obs, Column) else (None, None)
        self._arguments = [(name, *obs, self.obs_to_store) for name in ("obs", "next_obs")] + [
            (column.name, column.dtype, column.added_shape, column.to_store)
            for column in (self.action, self.reward, self.terminated)
        ]

    def step(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, timeouts: Any) -> dict[str, Any]:
        """A step of each env, for `add_batch`. `timeouts` is None when no env has one."""
        step = {
            "obs": obs,
            "action": action,
            "reward": reward,
            "next_obs": next_obs,
            "terminated": done,
            "truncated": self._no_timeouts,
        }
        for name, dtype, shape, convert in self._arguments:
            value = step[name]
            if type(value) is not ndarray or value.dtype is not dtype or value.shape != shape:
                step[name] = convert(value)
        if timeouts is not None:
            step["truncated"] = truncated = self.truncated.to_store(timeouts)
            step["terminated"] = step["terminated"] & ~truncated
        return step

    def shapes(self) -> dict[str, Shape]:
        """The shapes of one env's observations and action."""
        return {column.name: column.added_shape[1:] for column in (*self._observations(), self.action)}

    def obs_to_store(self, obs: Any) -> Any:
        if isinstance(self.obs, Column):
            return self.obs.to_store(obs)
        return {key: column.to_store(obs[key]) for key, column in self.obs.items()}

    def obs_to_sb3(self, obs: Any) -> Any:
        if isinstance(self.obs, Column):
            return self.obs.to_sb3(obs)
        return {key: column.to_sb3(obs[key]) for key, column in self.obs.items()}

    def check(self, store: Store) -> None:
        """Refuses a store of other spaces before any of its batches can reach the model."""
        stored = store.fields
        if not stored:
            return
        observations = self._observations()
        wanted = {column.name: column for column in (*observations, self.action, self.reward, self.terminated)}
        wanted.update({f"next_{column.name}": column for column in observations})
        for name, column in wanted.items():
            field, shape = stored.get(name), column.added_shape[1:]
            if field is None or field.shape != shape or not _same_kind(field.dtype, column.dtype):
                found = "no such field" if field is None else f"{field.dtype} of shape {field.shape}"
                raise SchemaError(
                    f"field {name!r}: the model needs {column.dtype} of shape {shape}, but the store "
                    f"{str(store.path)!r} has {found}; give this env a path of its own"
                )

    def _observations(self) -> list[Column]:
        return [self.obs] if isinstance(self.obs, Column) else list(self.obs.values())


def timeouts_of(infos: Any) -> Any:
    """Each env's `TimeLimit.truncated`, which may be an array of one element. None when all are plainly false."""
    if isinstance(infos, dict):
        raise TypeError(
            "infos must be a list with a dict for each env; with Gymnasium's vector envs, build the buffer "
            "with handle_timeout_termination=False and pass the terminations as `done`"
        )
    infos = infos if type(infos) is list else list(infos)
    for info in infos:
        flag = info.get("TimeLimit.truncated")
        if flag is not False and flag is not None and flag is not np.False_:
            flags = (info.get("TimeLimit.truncated") for info in infos)
            return np.concatenate([np.ravel(False if flag is None else flag) for flag in flags])
    return None


def _same_kind(first: np.dtype[Any], second: np.dtype[Any]) -> bool:
    return bool(first == second or first.kind == second.kind == "f")
