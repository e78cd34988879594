"""Hindsight experience replay."""

from __future__ import annotations

import pickle
import warnings
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her import her_replay_buffer
from stable_baselines3.her.goal_selection_strategy import KEY_TO_GOAL_STRATEGY, GoalSelectionStrategy

from replaydb import _arguments
from replaydb._batch import Batch
from replaydb._field import Field
from replaydb._store import Store
from replaydb.errors import EmptyError
from replaydb.sb3 import _models, _overrides
from replaydb.sb3._buffer import ReplayBuffer
from replaydb.sb3._layout import STEP_FIELDS, Column, Layout

Ids = NDArray[np.int64]

_INFO = "pickled_info"
_SCAN_STEPS = 4096


class _NoFinishedEpisodeError(EmptyError, RuntimeError):
    """SB3 raises a RuntimeError here."""


class HerReplayBuffer(ReplayBuffer, her_replay_buffer.HerReplayBuffer):
    """SB3's HerReplayBuffer on disk. It takes that class's arguments, and ReplayBuffer's except `n_steps`."""

    _STOCK_ARRAYS = _overrides.STOCK_ARRAYS + _overrides.HER_ARRAYS
    _UNCALLED_METHODS = _overrides.HER_METHODS

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        env: VecEnv,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(observation_space, spaces.Dict) or {"achieved_goal", "desired_goal"} - {*observation_space}:
            raise ValueError(
                f"HER needs Dict observations with achieved_goal and desired_goal, got {observation_space}"
            )
        if "n_steps" not in options and (n_steps := getattr(_models.model_building_buffer(), "n_steps", 1)) != 1:
            warnings.warn(f"HER relabels single steps, so the model's n_steps={n_steps} has no effect", stacklevel=2)
        _require_single_steps(options.setdefault("n_steps", 1))
        self.copy_info_dict = copy_info_dict
        if copy_info_dict:
            options["fields"] = {**(options.get("fields") or {}), _INFO: Field((None,), "uint8", optional=True)}
        super().__init__(
            buffer_size,
            observation_space,
            action_space,
            device,
            n_envs,
            optimize_memory_usage,
            handle_timeout_termination,
            **options,
        )
        self.env = env
        self.goal_selection_strategy = _strategy(goal_selection_strategy)
        self.n_sampled_goal = n_sampled_goal  # This sets her_ratio too.

    def truncate_last_trajectory(self) -> None:
        """Cuts the open episodes, so that they can be sampled."""
        self._bind_to_owner()
        if self.size() and not self._storage.cut_is_due and _has_open_episode(self._filled_store(), self.n_envs):
            warnings.warn(
                "The last trajectory in the replay buffer will be truncated. If the env goes on in that episode, "
                "load the buffer with truncate_last_traj=False.",
                stacklevel=2,
            )
        if self._storage.loaded is not None:
            self._storage.cut_is_due = True  # A load writes nothing, so the cut waits for the restore.
        elif self.size():
            self._storage.for_writing().end_episode()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draws steps of finished episodes. The real steps come first, and then the steps with a new goal."""
        store = self._store_to_sample(batch_size)
        ids, goal_ids = self._draw_finished(store, batch_size)
        batch = self._as_sb3(store.get(ids, fields=STEP_FIELDS))
        real = batch_size - int(self.her_ratio * batch_size)
        if real < batch_size:
            self._relabel(batch, real, self._goals(store, goal_ids[real:]), self._infos(store, ids[real:]))
        batch["reward"] = self._normalize_reward(batch["reward"], env)
        return self._samples(batch, env)

    def _get_real_samples(self, *arguments: Any, **keywords: Any) -> Any:
        _overrides.refuse_method("_get_real_samples")

    def _get_virtual_samples(self, *arguments: Any, **keywords: Any) -> Any:
        _overrides.refuse_method("_get_virtual_samples")

    def _sample_goals(self, *arguments: Any, **keywords: Any) -> Any:
        _overrides.refuse_method("_sample_goals")

    def _compute_episode_length(self, *arguments: Any, **keywords: Any) -> None:
        _overrides.refuse_method("_compute_episode_length")

    def _checked_write(self, name: str, value: Any) -> Any:
        if name == "n_steps":
            _require_single_steps(value)
        elif name == "goal_selection_strategy":
            value = _strategy(value)
        elif name == "n_sampled_goal":
            value = _arguments.count(name, value)
            self.her_ratio = 1 - 1 / (value + 1)
        elif name == "copy_info_dict" and value and _INFO not in (self._storage.options.get("fields") or {}):
            _overrides.refuse_write(name, "the store has no field for infos; pass it in replay_buffer_kwargs")
        return super()._checked_write(name, value)

    def _step(
        self, layout: Layout, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, timeouts: Any, infos: Any
    ) -> dict[str, Any]:
        step = layout.step(obs, next_obs, action, reward, done, timeouts)
        if timeouts is not None:  # SB3's HER ends an episode only at a `done`
            step["truncated"] = step["truncated"] & layout.terminated.to_store(done)
        if self.copy_info_dict:
            step[_INFO] = _pickled(infos, layout.n_envs)
        return step

    def _draw_finished(self, store: Store, count: int) -> tuple[Ids, Ids]:
        """Draws the ids of steps, and of the steps that supply their goals. A draw from an open episode is repeated."""
        strategy = self.goal_selection_strategy.name.lower()
        ids: Ids = np.empty(0, np.int64)
        goal_ids = ids
        draws = count + count // 8
        while len(ids) < count:
            drawn = store.sample(draws, fields="terminated", seed=self._draw_seed()).ids
            goals = store._core.episode_steps(drawn, self._random(draws), strategy, self._storage.cut_is_due)
            finished = goals >= 0
            if not finished.any() and not _has_finished_episode(store):
                raise _NoFinishedEpisodeError(
                    "HER cannot sample before the first episode has ended; "
                    "choose a learning_starts above the episode's length times the number of envs"
                )
            ids, goal_ids = np.append(ids, drawn[finished]), np.append(goal_ids, goals[finished])
            draws = max(draws, min(2 * draws, _SCAN_STEPS))
        return ids[:count], goal_ids[:count]

    def _infos(self, store: Store, ids: Ids) -> Any:
        if not self.copy_info_dict:
            return [{} for _ in ids]
        batch = store.get(ids, fields=_INFO)
        rows = zip(batch[_INFO], batch.present[_INFO], strict=True)
        return np.array([pickle.loads(padded) if present else {} for padded, present in rows])

    def _goals(self, store: Store, ids: Ids) -> NDArray[Any]:
        goals = store.get(ids, fields="next_obs.achieved_goal")["next_obs"]["achieved_goal"]
        return cast(dict[str, Column], self._storage.layout.obs)["achieved_goal"].to_sb3(goals)

    def _relabel(self, batch: Batch, first: int, goals: NDArray[Any], infos: Any) -> None:
        """Gives the rows from `first` on these goals, and the rewards for them."""
        if self.env is None:
            raise ValueError("this buffer has no env to compute rewards with; call set_env first")
        achieved = batch["next_obs"]["achieved_goal"][first:]
        for obs in (batch["obs"], batch["next_obs"]):
            obs["desired_goal"] = _joined(obs["desired_goal"][:first], goals)
        rewards = np.asarray(self.env.env_method("compute_reward", achieved, goals, infos, indices=[0])[0])
        if rewards.size != len(goals):
            raise ValueError(
                f"compute_reward must return a reward for each of the {len(goals)} goals that it is given, got the "
                f"shape {rewards.shape}; reduce over the last axis only, as np.linalg.norm(a - b, axis=-1) does"
            )
        batch["reward"][first:] = rewards.reshape(-1, 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "env": None}


def _require_single_steps(n_steps: Any) -> None:
    if n_steps != 1:
        raise ValueError(f"HER relabels single steps, so n_steps must be 1, got {n_steps!r}")


def _pickled(infos: Any, n_envs: int) -> list[NDArray[np.uint8]]:
    """Pickles each env's info. As in SB3, a single info stands for every env."""
    infos = [infos] if isinstance(infos, dict) else infos
    if len(infos) not in (1, n_envs):
        raise ValueError(f"infos must have a dict for each of the {n_envs} envs, got {len(infos)}")
    try:
        return [np.frombuffer(pickle.dumps(info), np.uint8) for info in infos] * (n_envs // len(infos))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(f"copy_info_dict stores infos as pickles, so leave out what has none: {error}") from error


def _joined(real: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    """Concatenates the goals. Different dtypes are promoted by torch's rules, as in SB3."""
    if real.shape[1:] != new.shape[1:]:
        raise ValueError(f"achieved_goal must have the shape of desired_goal, {real.shape[1:]}, got {new.shape[1:]}")
    if real.dtype == new.dtype:
        return np.concatenate([real, new])
    return torch.cat([torch.from_numpy(real), torch.from_numpy(new)]).numpy()


def _strategy(strategy: GoalSelectionStrategy | str) -> GoalSelectionStrategy:
    found = KEY_TO_GOAL_STRATEGY.get(strategy.lower()) if isinstance(strategy, str) else strategy
    if not isinstance(found, GoalSelectionStrategy):
        raise ValueError(f"goal_selection_strategy must be one of {list(KEY_TO_GOAL_STRATEGY)}, got {strategy!r}")
    return found


def _has_finished_episode(store: Store) -> bool:
    """Scans from the oldest step, and stops at the first finished episode."""
    for start in range(0, len(store), _SCAN_STEPS):
        if _are_finished(store, slice(start, start + _SCAN_STEPS)).any():
            return True
    return False


def _has_open_episode(store: Store, n_envs: int) -> bool:
    return not _are_finished(store, slice(-n_envs, None)).all()


def _are_finished(store: Store, positions: slice) -> NDArray[np.bool_]:
    """Whether each step's episode has ended, or was cut."""
    ids = store.read(positions, fields=()).ids
    return store._core.episode_steps(ids, np.zeros(len(ids)), "final") >= 0
