"""The replay buffer that SB3's off-policy algorithms take as `replay_buffer_class`."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from replaydb import _arguments
from replaydb._batch import Batch
from replaydb._store import Store
from replaydb.errors import EmptyError
from replaydb.sb3._layout import Layout
from replaydb.sb3._storage import Storage

_STOCK_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class ReplayBuffer(buffers.ReplayBuffer):
    """SB3's ReplayBuffer, DictReplayBuffer and NStepReplayBuffer in one, kept in the directory `path`.

    `n_steps` and `gamma` are by default those of the model that builds the buffer. Without `seed`, draws follow
    NumPy's global generator, which SB3 seeds. Pickling makes a checkpoint of the store; `keep_saves` releases all
    but that many of the newest. `options` go to `replaydb.open`.
    """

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
        **options: Any,
    ) -> None:
        # SB3's constructors would allocate the arrays that this class replaces.
        model = _building_model()
        capacity = _positive("buffer_size", _arguments.count("buffer_size", buffer_size))
        self.n_envs = _positive("n_envs", n_envs)
        self.buffer_size = max(capacity // self.n_envs, 1)
        self.observation_space = observation_space
        self.action_space = action_space
        self.obs_shape = get_obs_shape(observation_space)  # type: ignore[assignment]
        self.action_dim = get_action_dim(action_space)
        self.device = get_device(device)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = _positive("n_steps", getattr(model, "n_steps", 1) if n_steps is None else n_steps)
        self.gamma = _arguments.real("gamma", getattr(model, "gamma", 0.99) if gamma is None else gamma)
        self._keep_saves = None if keep_saves is None else _positive("keep_saves", keep_saves)
        self._generator = None if seed is None else np.random.default_rng(_arguments.seed(seed))
        self._layout = Layout(observation_space, action_space, self.n_envs)
        self._storage = Storage(path, capacity, self.n_envs, options, self._layout.check)

    @property
    def store(self) -> Store:
        """The live store. Asking for it creates it, or restores the save that this buffer was loaded from."""
        return self._storage.for_writing()

    def close(self) -> None:
        """Flushes and releases the store. A later call opens it again."""
        self._storage.close()

    def size(self) -> int:
        """As in SB3, in rows of one step per env."""
        store = self._storage.for_reading()
        return 0 if store is None else min(-(-len(store) // self.n_envs), self.buffer_size)

    @property
    def full(self) -> bool:  # type: ignore[override]
        return self.size() == self.buffer_size

    @property
    def pos(self) -> int:  # type: ignore[override]
        if not self.full:
            return self.size()
        return int(self._filled_store().stats()["added"] // self.n_envs % self.buffer_size)

    def reset(self) -> None:
        """Empties the store. Saves stay loadable."""
        if self._storage.for_reading() is not None:
            self.store.clear()

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        step = self._step(obs, next_obs, action, reward, done, infos)
        self._storage.for_writing().add_batch(step)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        return self._samples(self._draw(batch_size, env), env)

    def _step(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> dict[str, Any]:
        layout = self._layout
        terminated = layout.terminated.to_store(done)
        truncated = np.zeros(self.n_envs, bool)
        if self.handle_timeout_termination:
            if isinstance(infos, dict):
                raise TypeError(
                    "infos must be a list with a dict for each env; with Gymnasium's vector envs, build the buffer "
                    "with handle_timeout_termination=False and pass the terminations as `done`"
                )
            timeouts = [info.get("TimeLimit.truncated", False) for info in infos]
            if any(timeouts):
                truncated[:] = timeouts
                terminated = terminated & ~truncated
        return {
            "obs": layout.obs_to_store(obs),
            "action": layout.action.to_store(action),
            "reward": layout.reward.to_store(reward),
            "next_obs": layout.obs_to_store(next_obs),
            "terminated": terminated,
            "truncated": truncated,
        }

    def _filled_store(self) -> Store:
        store = self._storage.for_reading()
        if store is None:
            raise EmptyError(f"there is no store at {self._storage.path!r} to sample from; add steps first")
        return store

    def _random(self, size: int | None = None) -> Any:
        return (np.random if self._generator is None else self._generator).random(size)

    def _draw_seed(self) -> int:
        return int(self._random() * 2**53)

    def _draw(self, batch_size: int, env: VecNormalize | None, beta: float = 0.0) -> Batch:
        """A batch whose rewards are normalised."""
        store, seed = self._filled_store(), self._draw_seed()
        if env is not None and env.norm_reward and self.n_steps > 1:
            windows = store.sample_sequences(batch_size, self.n_steps, pad=True, beta=beta, fields="reward", seed=seed)
            return self._sum_normalized(store, windows, env)
        batch = store.sample(batch_size, n_step=self.n_steps, gamma=self.gamma, beta=beta, seed=seed)
        batch["reward"] = self._normalize_reward(batch["reward"], env)
        return batch

    def _sum_normalized(self, store: Store, windows: Batch, env: VecNormalize) -> Batch:
        """VecNormalize clips each reward, so the store's own n-step sum would be another number."""
        lengths = windows.mask.sum(axis=1)
        batch = store.get(windows.ids[:, 0], fields=("obs", "action"))
        batch.update(store.get(windows.ids[np.arange(len(lengths)), lengths - 1], fields=("next_obs", "terminated")))
        batch["reward"] = env.normalize_reward(windows["reward"]) @ self.gamma ** np.arange(self.n_steps)
        batch.discount = (self.gamma**lengths).astype(np.float32)
        batch.weights = windows.weights
        return batch

    def _samples(self, batch: Batch, env: VecNormalize | None) -> Any:
        layout = self._layout
        samples = DictReplayBufferSamples if isinstance(layout.obs, dict) else ReplayBufferSamples
        return samples(
            self._observations(batch["obs"], env),
            self._tensor(layout.action.to_sb3(batch["action"])),
            self._observations(batch["next_obs"], env),
            self._tensor(batch["terminated"].astype(np.float32)[:, None]),
            self._tensor(layout.reward.to_sb3(batch["reward"])),
            None if self.n_steps == 1 else self._tensor(batch.discount[:, None]),
        )

    def _observations(self, stored: Any, env: VecNormalize | None) -> Any:
        obs = self._normalize_obs(self._layout.obs_to_sb3(stored), env)
        if isinstance(obs, dict):
            return {key: self._tensor(array) for key, array in obs.items()}
        return self._tensor(obs)

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        """A batch's arrays are its own, so no copy is needed."""
        tensor = torch.from_numpy(array)
        return tensor if self.device == _CPU else tensor.to(self.device)

    def __getattr__(self, name: str) -> Any:
        if name == "dones" and self.optimize_memory_usage:
            return _RestartMark()
        hint = ": the steps are on disk, read them with buffer.store[a:b]" if name in _STOCK_ARRAYS else ""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_layout"}
        return {**state, "_storage": self._storage.save(self._keep_saves)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._layout = Layout(self.observation_space, self.action_space, self.n_envs)
        self._storage = Storage.load(state["_storage"], self.n_envs, self._layout.check)

    def __deepcopy__(self, memo: dict[int, Any]) -> ReplayBuffer:
        """A read-only snapshot: a copy that could write would take the original's store back."""
        state = copy.deepcopy(self.__getstate__(), memo)
        state["_storage"]["options"]["mode"] = "r"
        snapshot = object.__new__(type(self))
        snapshot.__setstate__(state)
        return snapshot


_CPU = torch.device("cpu")


class _RestartMark:
    """With optimize_memory_usage, `learn()` writes to `dones` before it resets the env.

    The store sees that reset in the observations, and cuts the episode without making it terminal.
    """

    def __setitem__(self, row: int, done: bool) -> None:
        pass


def _positive(name: str, value: Any) -> int:
    number = _arguments.whole(name, value)
    if number < 1:
        raise ValueError(f"{name} must be at least 1, got {value!r}")
    return number


def _building_model() -> OffPolicyAlgorithm | None:
    """The model that is calling a buffer's constructor. SB3 passes a custom class neither n_steps nor gamma."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not OffPolicyAlgorithm._setup_model.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["self"]
