"""Ties a buffer to its store and to its model, through saving, loading and copying."""

from __future__ import annotations

import copy
import dataclasses
import warnings
from typing import Any

from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from replaydb._store import Store
from replaydb.sb3 import _models
from replaydb.sb3._home import Home
from replaydb.sb3._layout import Layout
from replaydb.sb3._storage import Storage


class StoredBuffer(buffers.ReplayBuffer):
    """Keeps one rule: a buffer writes only under the path that its own model was given."""

    n_steps: int
    gamma: float
    _storage: Storage
    _seeks_model = False  # loaded or copied, and not yet seen in a model that has a path

    @property
    def store(self) -> Store:
        """The live store. Asking for it creates it, or restores the save that this buffer was loaded from."""
        self._join_holder()
        return self._storage.for_writing()

    def close(self) -> None:
        """Flushes and releases the store. A later call opens it again."""
        self._storage.close()

    def _move_in(self, home: Home, model: OffPolicyAlgorithm | None) -> None:
        """The last part of a constructor."""
        self._storage = Storage(home, self._layout_for(self.observation_space, self.action_space, self.n_envs))
        self._has_model = model is not None
        self._is_new_run = model is None or model.num_timesteps == 0
        self._first_use_is_checked = home.read_only
        if model is not None:
            home.zip_file = _models.zip_of(model)
            _models.attach(self, model, _models.Settings(home, self.n_steps, self.gamma))

    def _layout_for(self, observation_space: Any, action_space: Any, n_envs: int) -> Layout:
        return Layout(observation_space, action_space, n_envs, self._maybe_cast_dtype(action_space.dtype))

    def _check_first_use(self, store: Store) -> None:
        """Warns of a start that the user may not expect. Not when the buffer is built: a load or reset may follow."""
        self._first_use_is_checked = True
        home, at_first = self._storage.home, self._storage.steps_found
        found = len(store) if at_first is None else min(at_first, len(store))
        if home.resume is None and self._is_new_run and found:
            warnings.warn(
                f"this new run starts with the {found} steps that an earlier one left in {home.path!r}; pass "
                "resume=True beside `path` if that is meant, or resume=False to start empty in a numbered folder",
                stacklevel=3,
            )
        elif home.resume is False and not self._is_new_run and not len(store):
            warnings.warn(
                f"this loaded model has resume=False, so it starts with an empty buffer in {home.path!r}; to go on "
                "with its steps, call load_replay_buffer, or load it with its run's numbered folder as `path`",
                stacklevel=3,
            )

    def _join_holder(self) -> None:
        """A buffer is not told when it is assigned to a model, so it looks before each change."""
        if self._seeks_model and (model := _models.holding(self)) is not None:
            self._join(model, _models.settings_of(model))

    def _join(self, model: OffPolicyAlgorithm, settings: _models.Settings | None) -> None:
        """From here on, this loaded buffer writes where the model was told to."""
        if settings is not None and self._storage.move_to(settings.home):
            home = self._storage.home
            if home is not settings.home:  # the run was moved, and the model's next zip must say so
                model.replay_buffer_kwargs = {**model.replay_buffer_kwargs, "path": home.path}
            _models.attach(self, model, dataclasses.replace(settings, home=home))
            self._seeks_model = False
            saved, given = (self.n_steps, self.gamma), (settings.n_steps, settings.gamma)
            if saved != given and max(self.n_steps, settings.n_steps) > 1:
                warnings.warn(
                    f"the loaded buffer keeps the (n_steps, gamma) of its save, {saved}, and not the model's, {given}; "
                    "set replay_buffer.n_steps and replay_buffer.gamma to change them",
                    stacklevel=2,
                )
        if model.n_envs not in (None, self.n_envs):
            self.n_envs = model.n_envs

    def __getstate__(self) -> dict[str, Any]:
        self._join_holder()
        return {**vars(self), "_storage": self._storage.save()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {**state, "_first_use_is_checked": True, "_seeks_model": True}
        # A pickle of version 0.1.0 has these two among its attributes.
        state.pop("buffer_size", None)
        saved = {"keep_saves": state.pop("_keep_saves", None), **state.pop("_storage")}
        vars(self).update(state)
        model = _models.loading()
        settings = None if model is None else _settings_of(model)
        layout = self._layout_for(self.observation_space, self.action_space, self.n_envs)
        self._storage = Storage.load(saved, layout, None if settings is None else settings.home.path)
        if model is not None:
            self._join(model, settings)

    def __copy__(self) -> StoredBuffer:
        """Shares the store, as a shallow copy of SB3's buffer shares the arrays."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> StoredBuffer:
        """A read-only snapshot. Its checkpoint is no save, and goes with it."""
        self._join_holder()
        storage = self._storage.snapshot()
        # Goes through __getstate__, where a subclass leaves out what cannot be copied.
        source = copy.copy(self)
        source._storage, source._seeks_model = storage.without_lease(), False
        snapshot = memo[id(self)] = object.__new__(type(self))
        snapshot.__setstate__(copy.deepcopy(source.__getstate__(), memo))
        snapshot._storage = storage
        return snapshot


def _settings_of(model: OffPolicyAlgorithm) -> _models.Settings | None:
    """The buffer that the model has now counts, since it may have been built by hand, unless it is borrowed."""
    present = getattr(model, "replay_buffer", None)
    if isinstance(present, StoredBuffer) and not (
        present._seeks_model or _models.is_anothers(present._storage.home, model)
    ):
        return _models.Settings(present._storage.home, present.n_steps, present.gamma)
    return _models.settings_of(model)
