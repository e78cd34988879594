"""Ties a buffer to its store and to its model, through saving, loading and copying."""

from __future__ import annotations

import copy
import os
import warnings
import weakref
from typing import Any, NamedTuple

from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from replaydb import _arguments
from replaydb._store import Store
from replaydb.sb3 import _models
from replaydb.sb3._layout import Layout
from replaydb.sb3._storage import STORE_OPTIONS, Storage


class _Settings(NamedTuple):
    """What a model was given for its buffer."""

    storage: Storage
    n_steps: int
    gamma: float


# The settings are not an attribute of the model, since SB3 would write them into its zip.
_settings: weakref.WeakKeyDictionary[OffPolicyAlgorithm, _Settings] = weakref.WeakKeyDictionary()


class StoredBuffer(buffers.ReplayBuffer):
    """Keeps one rule: a buffer writes only under the path that its own model was given."""

    n_steps: int
    gamma: float
    _storage: Storage
    _seeks_model = False  # This is true for a loaded or copied buffer, until it is seen in a model with a path.
    _is_being_copied = False

    @property
    def store(self) -> Store:
        """The store, which is created if need be.

        After a load it shows the save, and the first write restores the save.
        """
        self._bind_to_owner()
        return self._storage.store

    def close(self) -> None:
        """Flushes and releases the store. A later call opens it again."""
        self._storage.close()

    def _writable_store(self) -> Store:
        self._bind_to_owner()
        return self._storage.for_writing()

    def _layout_for(self, observation_space: Any, action_space: Any, n_envs: int) -> Layout:
        return Layout(observation_space, action_space, n_envs, self._maybe_cast_dtype(action_space.dtype))

    def _attach(self, model: OffPolicyAlgorithm, n_steps: int, gamma: float) -> None:
        _settings[model], self._seeks_model = _Settings(self._storage, n_steps, gamma), False
        weakref.finalize(self, _on_buffer_dropped, weakref.ref(model), self._storage)

    def _bind_to_owner(self) -> None:
        """Binds a loaded buffer to its model.

        A buffer is not told of an assignment, so it checks before each change.
        """
        if self._seeks_model and (model := _models.model_owning(self, list(_settings))) is not None:
            if (settings := _settings_of(model, self._storage.layout)) is not None:
                self._storage = self._storage.moved_to(settings.storage)
            self._bind(model, settings)

    def _bind(self, model: OffPolicyAlgorithm, settings: _Settings | None) -> None:
        if settings is not None and self._storage.read_only == settings.storage.read_only:
            self._attach(model, settings.n_steps, settings.gamma)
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
        self._bind_to_owner()
        storage = self._storage
        if self._is_being_copied:
            return dict(vars(self))
        save = storage.save(_models.file_being_saved(storage.path))
        settings = {name: getattr(storage, name) for name in ("buffer_size", "options", "keep_saves", "cut_is_due")}
        return {**vars(self), "_storage": save | settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _seeks_model=True, _is_being_copied=False)
        if isinstance(state["_storage"], Storage):  # a deep copy
            return
        save, file = _take_save(vars(self)), _models.file_being_loaded()
        layout = self._layout_for(self.observation_space, self.action_space, self.n_envs)
        model = _models.model_loading_buffer()
        settings = None if model is None else _settings_of(model, layout)
        if settings is not None and save["checkpoint"] is not None:
            self._storage = settings.storage.for_loaded_buffer(save, file, layout)
        else:
            saved = {"buffer_size": save["buffer_size"], "keep_saves": save["keep_saves"]}
            self._storage = Storage.from_save(save, save["options"], file, layout=layout, **saved)
            self._storage._size_is_checked = True
        self._storage.cut_is_due = save["cut_is_due"]
        if model is not None:
            self._bind(model, settings)

    def __copy__(self) -> StoredBuffer:
        """Shares the store, as a shallow copy of SB3's buffer shares the arrays."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> StoredBuffer:
        """A read-only snapshot. It goes through `__getstate__`, where a subclass leaves out what cannot be copied."""
        self._bind_to_owner()
        source = copy.copy(self)
        source._is_being_copied, source._seeks_model = True, False
        snapshot = memo[id(self)] = object.__new__(type(self))
        snapshot.__setstate__(copy.deepcopy(source.__getstate__(), memo))
        return snapshot


def _take_save(state: dict[str, Any]) -> dict[str, Any]:
    """Removes the save from a pickle's state. The pickles of earlier releases have parts of it in other places."""
    state.pop("buffer_size", None)
    save = {"keep_saves": state.pop("_keep_saves", None), "cut_is_due": state.pop("_cut_is_due", False)}
    save |= state.pop("_storage")
    if "paths" in save:  # Such a pickle has no path from its file, so the store may be in its folder.
        given_path, path = save.pop("paths")
        save |= {"given_path": given_path, "path": path, "path_from_file": os.path.basename(path)}
    return save


def _settings_of(model: OffPolicyAlgorithm, layout: Layout) -> _Settings | None:
    """The settings that the model was given for its buffer, or None if it was given no path."""
    present = getattr(model, "replay_buffer", None)
    if isinstance(present, StoredBuffer) and not present._seeks_model:  # The buffer may have been built by hand.
        lenders = (
            other for other, lent in _settings.items() if other is not model and lent.storage is present._storage
        )
        if next(lenders, None) is None:
            return _Settings(present._storage, present.n_steps, present.gamma)
    given = model.replay_buffer_kwargs
    if model not in _settings and given.get("path") is not None:  # The model came out of its zip with a buffer.
        options = {name: value for name, value in given.items() if name in STORE_OPTIONS}
        rule = {name: given.get(name) for name in ("resume", "keep_saves")}
        size = _arguments.count("buffer_size", model.buffer_size)
        storage = Storage(given["path"], options, buffer_size=size, layout=layout, **rule)
        _settings[model] = _Settings(storage, given.get("n_steps") or model.n_steps, given.get("gamma") or model.gamma)
    return _settings.get(model)


def _on_buffer_dropped(reference: weakref.ref[OffPolicyAlgorithm], storage: Storage) -> None:
    """Runs when a buffer is freed. Its model keeps the settings, but not the handle and its lock."""
    if (model := reference()) is None:
        return
    if (settings := _settings[model]).storage is storage:
        _settings[model] = settings._replace(storage=storage.duplicate())
    # Loading a pickle of SB3's own buffer runs no code of this package, so this is the first chance to warn.
    replacement = getattr(model, "replay_buffer", None)
    if isinstance(replacement, buffers.BaseBuffer) and "observations" in vars(replacement):
        warnings.warn(
            f"the model's buffer is now a {type(replacement).__name__} in RAM, and new steps will not reach "
            f"{storage.path!r}; to move the steps of one of SB3's own buffers into the store, call "
            "model.replay_buffer.extend_from(pickle_or_buffer) instead of loading or assigning it",
            stacklevel=3,
        )
