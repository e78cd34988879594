"""What SB3 adds to the rule of `BufferStore`: its spaces and `buffer_size`, and models that were loaded."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import replaydb
from replaydb._arguments import Path
from replaydb._buffer_store import BufferStore
from replaydb._saves import Save
from replaydb._store import Store
from replaydb.sb3 import _models
from replaydb.sb3._capacity import check_capacity, rounded
from replaydb.sb3._layout import Layout

STORE_OPTIONS = frozenset(inspect.signature(replaydb.open).parameters) - {"path", "capacity", "seed"}


class Storage(BufferStore):
    """SB3's BufferStore. It opens nothing at first, since SB3 builds a buffer whenever it loads a model.

    Such a model may be loaded while a live run is writing the same store.
    """

    cut_is_due = False  # whether the open episodes of the loaded save end when it is restored
    _size_is_checked = False
    _source: tuple[Save, Path | None]  # what `load` was last given

    def __init__(
        self, path: Path | None, options: Mapping[str, Any], *, buffer_size: int, layout: Layout, **settings: Any
    ) -> None:
        if path is None:
            raise TypeError('the buffer needs a directory: pass replay_buffer_kwargs={"path": "runs/name"}')
        if unknown := sorted(options.keys() - STORE_OPTIONS):
            raise TypeError(
                f"the buffer got the option {unknown[0]!r}; of replaydb.open's it takes {sorted(STORE_OPTIONS)}"
            )
        capacity = rounded(buffer_size, layout.n_envs)
        super().__init__(path, options, trainer="sb3", new_capacity=capacity, cut=False, **settings)
        self.buffer_size, self.layout = buffer_size, layout

    def load(self, save: Save, file: Path | None = None) -> None:
        super().load(save, file)
        self._source = save, file

    def for_loaded_buffer(self, save: Save, file: Path | None, layout: Layout) -> Storage:
        """Makes the storage for a loaded buffer that replaces this one in a model. It inherits the path and options."""
        storage = self.duplicate()
        saved = {name: value for name, value in save["options"].items() if name not in ("mode", "checkpoint")}
        saved.pop("max_disk", None)
        storage.options = saved | self.options
        storage.layout, storage.new_capacity = layout, rounded(self.buffer_size, layout.n_envs)
        storage.load(save, file)
        if self.keep_saves is None and storage.loaded and self.is_at(storage.loaded["path"]):
            storage.keep_saves = save.get("keep_saves")
        self.close()
        return storage

    def moved_to(self, target: Storage) -> Storage:
        """Returns the storage for a buffer that was loaded or copied alone, and now belongs to `target`'s model."""
        if target.is_at(self.path) and (self.loaded is None or self.is_snapshot):
            return self
        if self.loaded is None and self.read_only:
            return self
        source = self.snapshot()
        save, file = self._source if self.loaded is not None and not self.is_snapshot else (source.loaded or {}, None)
        moved = target.for_loaded_buffer({**save, "options": self.options}, file, self.layout)
        moved.cut_is_due, moved._lease = self.cut_is_due, source._lease
        self.close()
        return moved

    def _check(self, store: Store) -> None:
        self.layout.check(store)

    def _open_live(self) -> Store:
        starts_empty = self._needs_folder and self.loaded is None
        store = super()._open_live()
        if starts_empty and self._is_resuming():
            warnings.warn(
                f"this loaded model has resume=False, so it starts with an empty buffer in {self.path!r}; to go on "
                "with its steps, call load_replay_buffer, or load it with its run's numbered folder as `path`",
                stacklevel=2,
            )
        if self.loaded is None:
            self._check_size(store, strict=True)
        return store

    def _restored(self) -> Store:
        restores = self.loaded is not None
        store = super()._restored()
        if restores:
            if self.cut_is_due:
                Store.end_episode(store)
            self.cut_is_due = False
            self._check_size(store, strict=False)  # As in SB3, the save's size overrides the model's.
        return store

    def _check_size(self, store: Store, *, strict: bool) -> None:
        if not self._size_is_checked:
            check_capacity(store, self.buffer_size, self.layout.n_envs, strict=strict)
            self._size_is_checked = True

    def _is_resuming(self) -> bool:
        return self.is_loaded_path and _models.is_resuming(self)

    def _refuse_found_steps(self, store: Store) -> None:
        if not self._is_resuming():
            super()._refuse_found_steps(store)

    def _resume_advice(self) -> str:
        if not self.is_loaded_path:
            return super()._resume_advice()
        return (
            "To go on with them, call learn(reset_num_timesteps=False), or load the model with resume=True beside "
            "`path` in replay_buffer_kwargs. With resume=False there, it starts empty in a numbered folder."
        )
