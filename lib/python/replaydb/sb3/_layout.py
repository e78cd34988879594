"""How the arrays of SB3's spaces map to a store's fields, and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import check_for_nested_spaces, get_action_dim, get_obs_shape

from replaydb._store import Store
from replaydb.errors import SchemaError

Shape = tuple[int, ...]


def _squeezed(shape: Any) -> Shape:
    return tuple(axis for axis in shape if axis != 1)


@dataclass
class Column:
    """One array of a step. It is stored in its space's shape, and sampled in the shape that SB3 gives it."""

    name: str
    dtype: np.dtype[Any]
    added_shape: Shape  # the first axis counts envs
    sampled_shape: Shape | None  # None where it is sampled as stored

    def to_store(self, value: Any) -> NDArray[Any]:
        array = np.asarray(value, self.dtype)
        if array.shape == self.added_shape:
            return array
        if _squeezed(array.shape) not in (_squeezed(self.added_shape), self._flattened_shape()):
            raise SchemaError(f"field {self.name!r}: expected the shape {self.added_shape}, got {array.shape}")
        return array.reshape(self.added_shape)

    def to_sb3(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype != self.dtype:
            array = array.astype(self.dtype)
        return array if self.sampled_shape is None else array.reshape(len(array), *self.sampled_shape)

    def _flattened_shape(self) -> Shape | None:
        return None if self.sampled_shape is None else _squeezed((self.added_shape[0], *self.sampled_shape))


def _column(name: str, space: spaces.Space[Any], n_envs: int, sampled_shape: Any, dtype: Any) -> Column:
    shape = space.shape or ()
    return Column(name, np.dtype(dtype), (n_envs, *shape), None if sampled_shape == shape else sampled_shape)


def _observation_column(name: str, space: spaces.Space[Any], n_envs: int) -> Column:
    return _column(name, space, n_envs, get_obs_shape(space), space.dtype)


def nested_name(parent: str, key: str) -> str:
    return parent + "." + key.replace("\\", "\\\\").replace(".", "\\.")


class Layout:
    """The fields `obs`, `next_obs`, `action`, `reward`, `terminated` and `truncated`."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], n_envs: int) -> None:
        check_for_nested_spaces(observation_space)
        self.obs: Column | dict[str, Column]
        if isinstance(observation_space, spaces.Dict):
            self.obs = {
                key: _observation_column(nested_name("obs", key), space, n_envs)
                for key, space in observation_space.spaces.items()
            }
        else:
            self.obs = _observation_column("obs", observation_space, n_envs)
        action_dtype = np.float32 if action_space.dtype == np.float64 else action_space.dtype
        self.action = _column("action", action_space, n_envs, (get_action_dim(action_space),), action_dtype)
        self.reward = Column("reward", np.dtype(np.float32), (n_envs,), (1,))
        self.terminated = Column("terminated", np.dtype(bool), (n_envs,), (1,))

    def obs_to_store(self, obs: Any) -> Any:
        if isinstance(self.obs, Column):
            return self.obs.to_store(obs)
        return {key: column.to_store(obs[key]) for key, column in self.obs.items()}

    def obs_to_sb3(self, obs: Any) -> Any:
        if isinstance(self.obs, Column):
            return self.obs.to_sb3(obs)
        return {key: column.to_sb3(obs[key]) for key, column in self.obs.items()}

    def check(self, store: Store) -> None:
        """Refuses a store of other spaces before a batch of it can reach the model."""
        stored = store.fields
        if not stored:
            return
        observations = [self.obs] if isinstance(self.obs, Column) else list(self.obs.values())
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


def _same_kind(first: np.dtype[Any], second: np.dtype[Any]) -> bool:
    return bool(first == second or first.kind == second.kind == "f")
