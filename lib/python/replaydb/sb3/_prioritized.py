"""Prioritized experience replay (Schaul et al., 2016), and DQN with it."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecNormalize

from replaydb import _arguments
from replaydb.sb3._buffer import ReplayBuffer


class PrioritizedSamples(NamedTuple):
    """SB3's samples, with the importance weights (`[n, 1]`) and the ids that `update_priorities` takes."""

    observations: Any
    actions: torch.Tensor
    next_observations: Any
    dones: torch.Tensor
    rewards: torch.Tensor
    discounts: torch.Tensor | None
    weights: torch.Tensor
    ids: NDArray[np.int64]


class PrioritizedReplayBuffer(ReplayBuffer):
    """A ReplayBuffer that draws a step in proportion to `(priority + priority_eps) ** priority_alpha`."""

    _UNCALLED_METHODS = ("_get_samples",)

    def __init__(self, *arguments: Any, priority_alpha: float = 0.6, **options: Any) -> None:
        super().__init__(*arguments, priority_alpha=_arguments.real("priority_alpha", priority_alpha), **options)

    def sample(  # type: ignore[override]
        self, batch_size: int, env: VecNormalize | None = None, *, beta: float = 0.4
    ) -> PrioritizedSamples:
        self._bind_to_owner()
        if self._storage.loaded is not None:
            _ = self.store  # The ids must be those of the store that takes the updates.
        batch = self._draw(batch_size, env, beta)
        weights = self._tensor_maker()(batch.weights.astype(np.float32, copy=False)[:, None])
        return PrioritizedSamples._make((*self._samples(batch, env), weights, batch.ids))

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Returns how many priorities were applied; steps that are gone are skipped."""
        return self._writable_store().update_priorities(ids, priorities)


class PrioritizedDQN(DQN):
    """SB3's DQN, drawing steps by their last absolute TD error.

    It takes DQN's arguments, with the store's `path` in `replay_buffer_kwargs`. The exponent of the importance
    weights moves from `initial_beta` to `final_beta` over a `learn()`.
    """

    replay_buffer: PrioritizedReplayBuffer

    def __init__(
        self, policy: Any, env: Any, *arguments: Any, initial_beta: float = 0.4, final_beta: float = 1.0, **options: Any
    ) -> None:
        self.initial_beta = _arguments.real("initial_beta", initial_beta)
        self.final_beta = _arguments.real("final_beta", final_beta)
        super().__init__(policy, env, *arguments, **options)

    def _setup_model(self) -> None:
        if self.replay_buffer_class in (None, ReplayBuffer):
            self.replay_buffer_class = PrioritizedReplayBuffer
        if self.replay_buffer_class is None or not issubclass(self.replay_buffer_class, PrioritizedReplayBuffer):
            raise TypeError(f"replay_buffer_class must be a PrioritizedReplayBuffer, got {self.replay_buffer_class!r}")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`n_steps=\d+` is ignored")  # This buffer does use n_steps.
            super()._setup_model()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if not isinstance(self.replay_buffer, PrioritizedReplayBuffer):
            raise TypeError(
                f"PrioritizedDQN needs a PrioritizedReplayBuffer, but a {type(self.replay_buffer).__name__} was loaded "
                "or assigned; to train on its steps, make its store the model's `path`, or for one of SB3's own "
                "buffers call model.replay_buffer.extend_from"
            )
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        progress = min(1 - self._current_progress_remaining, 1)
        beta = self.initial_beta + (self.final_beta - self.initial_beta) * progress
        losses = [self._gradient_step(batch_size, beta) for _ in range(gradient_steps)]
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))
        self.logger.record("train/beta", beta)

    def _gradient_step(self, batch_size: int, beta: float) -> float:
        batch = self.replay_buffer.sample(batch_size, self._vec_normalize_env, beta=beta)
        with torch.no_grad():
            best_next = self.q_net_target(batch.next_observations).amax(dim=1, keepdim=True)
            discounts = self.gamma if batch.discounts is None else batch.discounts
            targets = batch.rewards + (1 - batch.dones) * discounts * best_next
        values = self.q_net(batch.observations).gather(1, batch.actions.long())
        # The weights are scaled within the batch, so that one step with a tiny priority does not shrink every gradient.
        weights = batch.weights / batch.weights.max()
        loss = (weights * torch.nn.functional.smooth_l1_loss(values, targets, reduction="none")).mean()
        self.policy.optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()
        self.replay_buffer.update_priorities(batch.ids, (values.detach() - targets).abs())
        return float(loss.item())
