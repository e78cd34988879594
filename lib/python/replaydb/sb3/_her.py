"""Hindsight experience replay."""

from __future__ import annotations

import pickle
from typing import Any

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
from replaydb.sb3._buffer import ReplayBuffer

Ids = NDArray[np.int64]

_INFO = "pickled_info"
_STEP_FIELDS = ("obs", "action", "reward", "next_obs", "terminated")
_SCAN_STEPS = 4096


class _NoFinishedEpisodeError(EmptyError, RuntimeError):
    """SB3 raises a RuntimeError here."""


class HerReplayBuffer(ReplayBuffer, her_replay_buffer.HerReplayBuffer):
    """SB3's HerReplayBuffer on disk. It takes that class's arguments, and ReplayBuffer's except `n_steps`."""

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
        if options.setdefault("n_steps", 1) != 1:
            raise ValueError(f"HER relabels single steps, so n_steps must be 1, got {options['n_steps']!r}")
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
        self.copy_info_dict = copy_info_dict
        self.goal_selection_strategy = _strategy(goal_selection_strategy)
        self.n_sampled_goal = _arguments.count("n_sampled_goal", n_sampled_goal)
        self.her_ratio = 1 - 1 / (self.n_sampled_goal + 1)

    def truncate_last_trajectory(self) -> None:
        """Cuts the open episodes, so that they can be sampled."""
        if self.size():
            self.store.end_episode()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Steps of finished episodes: real ones first, then those with a new goal."""
        store = self._filled_store()
        ids, goal_ids = self._draw_finished(store, batch_size)
        batch = store.get(ids, fields=_STEP_FIELDS)
        real = batch_size - int(self.her_ratio * batch_size)
        if real < batch_size:
            goals = store.get(goal_ids[real:], fields="next_obs.achieved_goal")["next_obs"]["achieved_goal"]
            self._relabel(batch, slice(real, None), goals, self._infos(store, ids[real:]))
        batch["reward"] = self._normalize_reward(batch["reward"], env)
        return self._samples(batch, env)

    def _step(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> dict[str, Any]:
        step = super()._step(obs, next_obs, action, reward, done, infos)
        if self.copy_info_dict:
            step[_INFO] = [np.frombuffer(pickle.dumps(info), np.uint8) for info in infos]
        return step

    def _draw_finished(self, store: Store, count: int) -> tuple[Ids, Ids]:
        """Steps, and for each the step that supplies its goal. Draws from open episodes are drawn again."""
        strategy = self.goal_selection_strategy.name.lower()
        ids = goal_ids = np.empty(0, np.int64)
        draws = count + count // 8
        while len(ids) < count:
            drawn = store.sample(draws, fields="terminated", seed=self._draw_seed()).ids
            goals = store._core.episode_steps(drawn, self._random(draws), strategy)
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

    def _relabel(self, batch: Batch, rows: slice, goals: NDArray[Any], infos: Any) -> None:
        if self.env is None:
            raise ValueError("this buffer has no env to compute rewards with; call set_env first")
        batch["obs"]["desired_goal"][rows] = batch["next_obs"]["desired_goal"][rows] = goals
        after = self._layout.obs_to_sb3({key: array[rows] for key, array in batch["next_obs"].items()})
        rewards = self.env.env_method(
            "compute_reward", after["achieved_goal"], after["desired_goal"], infos, indices=[0]
        )
        batch["reward"][rows] = np.reshape(rewards[0], -1)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "env": None}


def _strategy(strategy: GoalSelectionStrategy | str) -> GoalSelectionStrategy:
    found = KEY_TO_GOAL_STRATEGY.get(strategy.lower()) if isinstance(strategy, str) else strategy
    if not isinstance(found, GoalSelectionStrategy):
        raise ValueError(f"goal_selection_strategy must be one of {list(KEY_TO_GOAL_STRATEGY)}, got {strategy!r}")
    return found


def _has_finished_episode(store: Store) -> bool:
    """Reads no further than the open episodes reach."""
    for start in range(0, len(store), _SCAN_STEPS):
        ids = store.read(slice(start, start + _SCAN_STEPS), fields="terminated").ids
        if (store._core.episode_steps(ids, np.zeros(len(ids)), "final") >= 0).any():
            return True
    return False
