"""The replay buffer that SB3's off-policy algorithms take as `replay_buffer_class`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common import buffers
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from replaydb import _arguments
from replaydb._batch import Batch
from replaydb._store import Store
from replaydb.errors import EmptyError, SchemaError
from replaydb.sb3 import _models, _overrides, _ring, _stock
from replaydb.sb3._capacity import rounded
from replaydb.sb3._layout import STEP_FIELDS, Layout, timeouts_of
from replaydb.sb3._model_binding import StoredBuffer
from replaydb.sb3._storage import Storage

_CPU = torch.device("cpu")
# A write to one of these attributes must not change the shape that its function gives. A space's bounds mean nothing to
# a buffer.
_SHAPES: dict[str, Callable[[Any], Any]] = {
    "observation_space": get_obs_shape,
    "action_space": get_action_dim,
    "obs_shape": lambda shape: shape,
    "action_dim": int,
}


class ReplayBuffer(StoredBuffer):
    """SB3's ReplayBuffer, DictReplayBuffer and NStepReplayBuffer in one, kept in the directory `path`.

    `n_steps` and `gamma` are by default those of the model that builds the buffer. Without `seed`, draws follow NumPy's
    global generator, which SB3 seeds. Pickling makes a checkpoint of the store; `keep_saves` releases all but that many
    of the newest saves. Steps of another run raise ExistsError, unless `resume=True` goes on with them, or
    `resume=False` starts empty in a new numbered folder under `path`. `options` go to `replaydb.open`.
    """

    _STOCK_ARRAYS: ClassVar[tuple[str, ...]] = _overrides.STOCK_ARRAYS

    _UNCALLED_METHODS: ClassVar[tuple[str, ...]] = ()  # SB3's `sample` calls these methods, but this class's does not.

    _added_at_reset = 0

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        path: _arguments.Path | None = None,
        n_steps: int | None = None,
        gamma: float | None = None,
        seed: int | None = None,
        keep_saves: int | None = None,
        resume: bool | None = None,
        **options: Any,
    ) -> None:
        # SB3's constructors would allocate the arrays that this class replaces.
        _overrides.refuse_hidden_methods(type(self))
        model = _models.model_building_buffer()
        capacity = _arguments.capacity("buffer_size", buffer_size)
        self.n_envs = _arguments.positive("n_envs", n_envs)
        self.observation_space = observation_space
        self.action_space = action_space
        self.obs_shape = get_obs_shape(observation_space)  # type: ignore[assignment]
        self.action_dim = get_action_dim(action_space)
        self.device = get_device(device)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = _arguments.positive("n_steps", getattr(model, "n_steps", 1) if n_steps is None else n_steps)
        self.gamma = _arguments.real("gamma", getattr(model, "gamma", 0.99) if gamma is None else gamma)
        self._generator = None if seed is None else np.random.default_rng(_arguments.seed(seed))
        layout = self._layout_for(observation_space, action_space, self.n_envs)
        self._storage = Storage(
            path, options, buffer_size=capacity, layout=layout, resume=resume, keep_saves=keep_saves
        )
        if model is not None:
            self._storage.is_loaded_path = model.num_timesteps > 0
            self._attach(model, self.n_steps, self.gamma)

    @property
    def buffer_size(self) -> int:  # type: ignore[override]
        """The store's capacity. As in SB3, it is in rows of one step per env."""
        store = self._storage.for_reading()
        capacity = None if store is None else store.capacity
        return max(self._rows(capacity or rounded(self._storage.buffer_size, self.n_envs)), self.size())

    def size(self) -> int:
        """The number of stored rows. As in SB3, a row has one step of each env."""
        store = self._storage.for_reading()
        return 0 if store is None else self._rows(len(store))

    @property
    def full(self) -> bool:  # type: ignore[override]
        return self.size() == self.buffer_size

    @property
    def pos(self) -> int:  # type: ignore[override]
        if not self.full:
            return self.size()
        return self._rows(self._storage.store._core.added() - self._added_at_reset) % self.buffer_size

    def reset(self) -> None:
        """Empties the store. Saves stay loadable."""
        if self._storage.for_reading() is not None:
            self.store.clear()
            self._added_at_reset = self.store._core.added()

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        self._bind_to_owner()
        storage, timeouts = self._storage, timeouts_of(infos) if self.handle_timeout_termination else None
        step = self._step(storage.layout, obs, next_obs, action, reward, done, timeouts, infos)
        storage.for_writing()._core.add_batch(step, {}, None, None, None)

    def extend(self, *columns: Any, **keywords: Any) -> None:
        if keywords:  # SB3 accepts keywords, but then adds nothing.
            raise TypeError(f"extend takes the arguments of add by position, got the keyword {next(iter(keywords))!r}")
        super().extend(*columns)

    def extend_from(self, source: buffers.ReplayBuffer | _arguments.Path) -> int:
        """Adds the steps of one of SB3's own buffers, or of its pickle, oldest first. Returns how many it added."""
        stock = _stock.load(source)
        layout = self._layout_for(stock.observation_space, stock.action_space, stock.n_envs)
        if (found := layout.shapes()) != (wanted := self._storage.layout.shapes()):
            raise SchemaError(f"this buffer holds the shapes {wanted}, but extend_from got a buffer of {found}")
        layout = self._layout_for(self.observation_space, self.action_space, stock.n_envs)
        store, count = self._writable_store(), 0
        store.end_episode()
        for row in _stock.rows(stock):
            store.add_batch(self._step(layout, *row))
            count += stock.n_envs
        store.end_episode()
        store.flush()
        if count > len(store):
            warnings.warn(
                f"the store has room for only the newest {len(store)} of these {count} steps; "
                "to keep all, use a larger buffer_size or max_disk",
                stacklevel=2,
            )
        return count

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        if "_get_samples" not in vars(self) and type(self)._get_samples is ReplayBuffer._get_samples:
            return self._samples(self._draw(batch_size, env), env)
        self._store_to_sample(batch_size)
        if not (rows := self.size()):
            raise EmptyError(f"the store {self._storage.path!r} has no steps to sample; add some first")
        rows -= self.optimize_memory_usage and self.full  # SB3 keeps the newest next_obs in the oldest row.
        later_rows = (self._random(batch_size) * rows).astype(np.int64)
        return self._get_samples((self.pos - 1 - later_rows) % self.buffer_size, env=env)

    def _get_samples(self, batch_inds: Any, env: VecNormalize | None = None) -> Any:
        """Reads the given rows of SB3's arrays, and picks a random env for each row."""
        rows, store = _arguments.integers("batch_inds", batch_inds), self._filled_store()
        positions = _ring.positions(self, rows, (self._random(len(rows)) * self.n_envs).astype(np.int64))
        if ((rows < -self.buffer_size) | (np.where(rows < 0, rows + self.buffer_size, rows) >= self.size())).any():
            raise IndexError(f"batch_inds must be among the {self.size()} rows that hold steps, got {batch_inds}")
        positions = positions.clip(0)  # max_disk may have evicted a part of the oldest row
        if self.n_steps > 1:
            windows = store.get_sequences(store.read(positions, fields=()).ids, self.n_steps, fields="reward")
            return self._samples(self._as_sb3(self._sum_normalized(store, windows, env)), env)
        batch = self._as_sb3(store.read(positions, fields=STEP_FIELDS))
        batch["reward"] = self._normalize_reward(batch["reward"], env)
        return self._samples(batch, env)

    def _rows(self, steps: int) -> int:
        return -(-steps // self.n_envs)

    def _step(
        self, layout: Layout, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, timeouts: Any, infos: Any
    ) -> dict[str, Any]:
        return layout.step(obs, next_obs, action, reward, done, timeouts)

    def _filled_store(self) -> Store:
        store = self._storage.for_drawing()
        if store is None:
            raise EmptyError(f"there is no store at {self._storage.path!r} to sample from; add steps first")
        return store

    def _random(self, size: int | None = None) -> Any:
        return (np.random if self._generator is None else self._generator).random(size)

    def _draw_seed(self) -> int:
        return int(self._random() * 2**53)

    def _store_to_sample(self, batch_size: int) -> Store:
        if type(batch_size) is not int or batch_size < 1:
            _arguments.positive("batch_size", batch_size)
        _overrides.check_uncalled_overrides(type(self), self._UNCALLED_METHODS)
        return self._filled_store()

    def _draw(self, batch_size: int, env: VecNormalize | None, beta: float = 0.0) -> Batch:
        """A batch in SB3's shapes, whose rewards are normalised."""
        store, seed = self._store_to_sample(batch_size), self._draw_seed()
        if self.n_steps > 1 and (
            (env is not None and env.norm_reward) or _overrides.is_overridden(self, "_normalize_reward")
        ):
            windows = store.sample_sequences(batch_size, self.n_steps, pad=True, beta=beta, fields="reward", seed=seed)
            return self._as_sb3(self._sum_normalized(store, windows, env))
        batch = self._as_sb3(store.sample(batch_size, n_step=self.n_steps, gamma=self.gamma, beta=beta, seed=seed))
        batch["reward"] = self._normalize_reward(batch["reward"], env)
        return batch

    def _sum_normalized(self, store: Store, windows: Batch, env: VecNormalize | None) -> Batch:
        """Sums normalised rewards over n steps. VecNormalize clips each reward, so the store's own sum would differ."""
        lengths = windows.mask.sum(axis=1)
        batch = store.get(windows.ids[:, 0], fields=("obs", "action"))
        batch.update(store.get(windows.ids[np.arange(len(lengths)), lengths - 1], fields=("next_obs", "terminated")))
        rewards = np.where(windows.mask, self._normalize_reward(windows["reward"], env), 0)
        batch["reward"] = rewards @ self.gamma ** np.arange(self.n_steps)
        batch.discount = (self.gamma**lengths).astype(np.float32)
        batch.weights = windows.weights
        return batch

    def _as_sb3(self, batch: Batch) -> Batch:
        layout = self._storage.layout
        batch["obs"], batch["next_obs"] = layout.obs_to_sb3(batch["obs"]), layout.obs_to_sb3(batch["next_obs"])
        batch["action"], batch["reward"] = layout.action.to_sb3(batch["action"]), layout.reward.to_sb3(batch["reward"])
        return batch

    def _samples(self, batch: Batch, env: VecNormalize | None) -> Any:
        samples = DictReplayBufferSamples if isinstance(batch["obs"], dict) else ReplayBufferSamples
        tensor = self._tensor_maker()
        return samples(
            self._observations(batch["obs"], env, tensor),
            tensor(batch["action"]),
            self._observations(batch["next_obs"], env, tensor),
            tensor(batch["terminated"].astype(np.float32)[:, None]),
            tensor(batch["reward"]),
            None if self.n_steps == 1 else tensor(batch.discount[:, None]),
        )

    def _observations(self, raw: Any, env: VecNormalize | None, tensor: Callable[[Any], torch.Tensor]) -> Any:
        obs = self._normalize_obs(raw, env)
        return {key: tensor(array) for key, array in obs.items()} if isinstance(obs, dict) else tensor(obs)

    def _tensor_maker(self) -> Callable[[Any], torch.Tensor]:
        return self.to_torch if _overrides.is_overridden(self, "to_torch") else self._tensor

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        """Wraps an array as a tensor. No copy is needed, since the batch owns its arrays."""
        tensor = torch.from_numpy(array)
        return tensor if self.device == _CPU else tensor.to(self.device)

    def __getattr__(self, name: str) -> Any:
        if name == "dones" and self.optimize_memory_usage and _models.is_starting_to_learn():
            return _DonesProxy(self)
        if name in _overrides.STOCK_ARRAYS and "_storage" in vars(self):
            return _ring.array(self, name)
        hint = ": the steps are on disk, read them with buffer.store[a:b]" if name in self._STOCK_ARRAYS else ""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def __setattr__(self, name: str, value: Any) -> None:
        if "_storage" in vars(self):
            value = self._checked_write(name, value)
        if name != "buffer_size":  # `buffer_size` comes from the store.
            super().__setattr__(name, value)

    def _checked_write(self, name: str, value: Any) -> Any:
        """Gives a write to one of SB3's attributes its effect, or refuses it."""
        if name in self._STOCK_ARRAYS:
            _overrides.refuse_write(name, "the steps are on disk; change them with buffer.store.update(ids, ...)")
        elif name in ("pos", "full"):
            _overrides.refuse_write(name, "it follows the store; reset() empties the buffer")
        elif name == "buffer_size" and value != self.buffer_size:
            _overrides.refuse_write(name, "it follows the store; call buffer.store.resize(steps)")
        elif name in _SHAPES and _SHAPES[name](value) != _SHAPES[name](getattr(self, name)):
            _overrides.refuse_write(name, "a store keeps its fields; build a buffer with other spaces and a new path")
        elif name in self._UNCALLED_METHODS:
            _overrides.refuse_method(name)
        elif name == "n_envs":
            value = _arguments.positive(name, value)
            self._storage.layout = self._layout_for(self.observation_space, self.action_space, value)
        elif name == "n_steps":
            value = _arguments.positive(name, value)
        return value


class _DonesProxy:
    """With optimize_memory_usage, `learn()` writes to `dones` before it resets the env.

    This proxy turns the write into a cut of the open episodes, which does not make their last steps terminal.
    """

    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer

    def __setitem__(self, row: int, done: bool) -> None:
        self._buffer._writable_store().end_episode()
