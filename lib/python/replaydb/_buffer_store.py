"""The store behind a trainer's buffer, with the rule for `resume` and for saves. Every adapter has such a store."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any

import numpy as np

from replaydb import _arguments, _saves, _store
from replaydb._arguments import Path
from replaydb._saves import Save
from replaydb._store import Store
from replaydb._warning import warn_caller
from replaydb.errors import ExistsError, FormatError, NotFoundError, ReadOnlyError

if TYPE_CHECKING:
    from typing_extensions import Self

_LIMITS = ("capacity", "max_disk")
_READING_OPTIONS = ("memory", "threads", "seed", "priority_alpha", "priority_eps")
_COPY = "copy"  # The names of snapshots' checkpoints begin with this prefix.
_LATER = "later-steps"  # This prefix marks a checkpoint of the steps that came after a loaded save.

_writers: weakref.WeakValueDictionary[int, BufferStore] = weakref.WeakValueDictionary()


class BufferStore:
    """Opens the store at first use, and keeps a run from mixing its steps with another run's.

    A loaded save is only read, from whichever store holds it, until the first write restores it at `path`. No other
    directory is written. `options` go to `replaydb.open`, and `new_capacity` applies only if the store is created.
    The names of the saves begin with `trainer`. `cut` goes to `Store.restore`.
    """

    def __init__(
        self,
        path: Path,
        options: Mapping[str, Any],
        *,
        trainer: str,
        resume: bool | None = None,
        keep_saves: int | None = None,
        new_capacity: int | str | None = None,
        cut: bool = True,
    ) -> None:
        if not isinstance(resume, bool | np.bool_ | None):
            raise TypeError(f"resume must be True, False or None, got {resume!r}")
        self.given_path = os.fsdecode(_arguments.path(path))
        self.path = os.path.abspath(self.given_path)
        self.options, self.trainer, self.new_capacity, self.cut = dict(options), trainer, new_capacity, cut
        self.resume = None if resume is None else bool(resume)
        self.keep_saves = None if keep_saves is None else _arguments.positive("keep_saves", keep_saves)
        self.loaded: Save | None = None  # This save is only read, until a write restores it.
        self.owns_steps = False  # whether this run added or loaded the steps at `path`
        self.is_snapshot = False
        self.is_loaded_path = False  # whether `path` came out of a saved file, and not from the user
        self._needs_folder = self.resume is False  # While this is true, `path` is the numbered folders' parent.
        self._store: Store | None = None
        self._writing = False
        self._save_is_foreign = False
        self._save_may_be_foreign = False
        self._recent_saves: list[str] = []  # This run has loaded or made these saves.
        self._lease: _saves.Lease | None = None
        if self._needs_folder and self.read_only:
            raise ValueError('resume=False starts a new store, which mode="r" cannot write; leave one of them out')

    @property
    def read_only(self) -> bool:
        return self.options.get("mode") == "r"

    def is_at(self, directory: str) -> bool:
        return not self._needs_folder and os.path.realpath(self.path) == os.path.realpath(directory)

    @property
    def store(self) -> Store:
        """The store for the user, which is created if need be.

        It is always the same object, and writes through it obey the rules for `resume` and for loaded saves.
        """
        if self.loaded is not None and not (self.read_only or self.is_at(self.loaded["path"])) and self._exists():
            self._copy_in()  # The ids that the user reads must still be right after the first write.
        return self.for_reading() or self._use(self._open_live())

    def for_reading(self) -> Store | None:
        """Returns the loaded save or the live store, or None while there is no store."""
        if self._store is not None and not self._store.closed:
            return self._store
        if self.loaded is not None:
            return self._use(self._open_save(self.loaded))
        return self._use(self._open_live()) if self._exists() else None

    def for_drawing(self) -> Store | None:
        """As `for_reading`, but refuses another run's steps."""
        store = self.for_reading()
        if store is not None and not (self.owns_steps or self.resume or self.read_only) and self.loaded is None:
            self._refuse_found_steps(store)
        return store

    def for_writing(self) -> Store:
        """Returns the live store. It first restores a loaded save, or refuses another run's steps."""
        store = self._store
        if self._writing and store is not None and not store._core.closed():
            return store
        store = self._restored()
        if not self.owns_steps:
            self._refuse_found_steps(store)
        self._take_over()
        return store

    def close(self) -> None:
        """Closes the store. A later call opens it again."""
        if self._store is not None:
            self._store.close()

    def save(self, file: Path | None = None) -> dict[str, Any]:
        """Makes a save, and releases the saves beyond `keep_saves` and the save that `file` held. `file` must exist."""
        with self.saving(file) as save:
            return save

    @contextlib.contextmanager
    def saving(self, file: Path | None = None) -> Iterator[dict[str, Any]]:
        """As `save`, but releases nothing until the block has written the new save.

        The block must write `file` in place, since a file is identified by its inode.
        """
        released: set[str] = set()
        if self.loaded is not None:
            save = self._save_again(file)
        elif self.read_only:
            save = {"checkpoint": None, "path": self.path}
        else:
            save, released = self._save_live(file)
        path = save["path"]
        from_file = None if file is None else os.path.relpath(os.path.realpath(path), _saves.folder_of(file))
        yield {**save, "given_path": self.given_path if self.is_at(path) else path, "path_from_file": from_file}
        if released:
            _saves.release(self.store, released)

    def load(self, save: Save, file: Path | None = None) -> None:
        """Reads from the save from now on. If this call raises, nothing has changed."""
        directory = _saves.find(save, None if self._needs_folder else self.path, file)
        if save["checkpoint"] is None:
            if self.is_at(directory):
                return
            raise NotFoundError(f"a read-only buffer made this save, which has no checkpoint. Open {directory} itself.")
        loaded = {"checkpoint": save["checkpoint"], "time": save.get("time"), "path": directory}
        self._use(self._open_save(loaded))
        # The file may have come with a copy of its store, while `path` names the original, whose run has gone on.
        moved_path = _saves.path_beside_file(save, file)
        may_be_of_copy = self.is_at(save.get("path") or directory) and not (moved_path and self.is_at(moved_path))
        is_of_copy = may_be_of_copy and moved_path is not None and _saves.holds(moved_path, save)
        self.loaded, self._save_is_foreign = loaded, is_of_copy or not self.is_at(directory)
        self._save_may_be_foreign = may_be_of_copy and self.is_loaded_path and not self.owns_steps
        self._recent_saves.append(save["checkpoint"])
        if self.is_at(directory) and self.options.get("mode") == "x":  # The run continues in the store that it created.
            del self.options["mode"]

    @classmethod
    def from_save(cls, save: Save, options: Mapping[str, Any], file: Path | None = None, **settings: Any) -> Self:
        """Serves an unpickled buffer, which has no path of its own and continues in the store that holds its save."""
        directory, given = _saves.find(save, None, file), save.get("given_path")
        path = given if given is not None and os.path.abspath(given) == directory else directory
        loading = cls(path, _for_reopening(options), **settings)
        loading.is_loaded_path = True
        loading.load(save, file)
        return loading

    def snapshot(self) -> Self:
        """A read-only BufferStore of the steps as they are now.

        The snapshot's checkpoint is dropped with the snapshot, unless the snapshot has been saved.
        """
        save, lease = self.loaded, self._lease
        if save is None and not self.read_only:
            try:
                store = self.for_writing()
            except ExistsError:  # A model that was loaded for inference may be copied. Its copy refuses the steps too.
                return self.duplicate()
            save = {"checkpoint": _saves.checkpoint(store, _COPY).name, "path": self.path}
            lease = _saves.Lease(save, self.options)
        snapshot = self.duplicate()
        snapshot.options = {**_for_reopening(self.options), "mode": "r"}
        snapshot.loaded, snapshot._lease, snapshot.is_snapshot = save, lease, True
        return snapshot

    def duplicate(self) -> Self:
        """The same settings and state, with a handle of its own that is not open yet."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _store=None, _writing=False, options=dict(self.options))
        duplicate._recent_saves = list(self._recent_saves)
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.snapshot()

    def __getstate__(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"trainer": self.trainer, "keep_saves": self.keep_saves, "cut": self.cut}
        if get_spawning_popen() is not None and self.loaded is None:  # A worker shares the live store.
            settings["resume"] = self.resume or self.owns_steps or None
            return {"save": {"checkpoint": None, "path": self.path}, "options": self.options, **settings}
        return {"save": self.save(), "options": self.options, **settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loading = self.from_save(**state)
        loading.close()
        vars(self).update(vars(loading.duplicate()))

    # Opening.

    def _check(self, store: Store) -> None:
        """An adapter raises here if it cannot use a store or a save that was just opened."""

    def _exists(self) -> bool:
        if self._needs_folder or not os.path.exists(self.path):
            return False
        try:
            _store.open(self.path, mode="r").close()
        except NotFoundError:
            return False
        except FormatError:  # The path is not empty, and opening it will say why it cannot be used.
            pass
        return True

    def _open_live(self) -> Store:
        if self._needs_folder:
            number = _make_numbered_folder(self.path)
            self.given_path, self.path = os.path.join(self.given_path, number), os.path.join(self.path, number)
            self._needs_folder = False
        options = dict(self.options)
        if self.new_capacity is not None and not self._exists():
            options["capacity"] = self.new_capacity
        try:
            store = _store.open(self.path, **options)
        except FormatError:
            if os.path.isdir(self.path) and (last := _last_number(self.path)) and not _saves.holds(self.path):
                raise FormatError(
                    f"{self.path} holds the numbered folders of resume=False. Pass resume=False for a new run, or the "
                    f"path {os.path.join(self.path, str(last))} to go on with the last."
                ) from None
            raise
        self._checked(store)
        self.options = _for_reopening(self.options)
        if self.options.get("shared") and not len(store):  # This run's other processes may add the first steps.
            self.owns_steps = True
        return store

    def _open_save(self, save: Save) -> Store:
        options = {name: value for name, value in self.options.items() if name in _READING_OPTIONS}
        return self._checked(_store.open(save["path"], mode="r", checkpoint=save["checkpoint"], **options))

    def _checked(self, store: Store) -> Store:
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(store)
            self._check(store)
            on_failure.pop_all()
        return store

    def _use(self, opened: Store) -> Store:
        """Puts the handle into the one Store object that users and adapters hold."""
        if self._store is None:
            self._store = opened
        else:
            self._store.close()
            vars(self._store).update(vars(opened))
        self._intercept_writes()
        return self._store

    @contextlib.contextmanager
    def _live(self) -> Iterator[Store]:
        """The store at `path`, also while a save is being read."""
        with contextlib.nullcontext(self.store) if self.loaded is None else self._open_live() as store:
            yield store

    # The first write.

    def _intercept_writes(self) -> None:
        """Routes the next write to the Store object through `_first_write`. Later writes cost nothing extra."""
        self._writing = False
        for name in () if self.read_only else _WRITES:
            setattr(self._store, name, functools.partial(self._first_write, name))

    def _first_write(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        with _WRITES[name](self) as store:
            return getattr(Store, name)(store, *arguments, **keywords)

    @contextlib.contextmanager
    def _adding(self) -> Iterator[Store]:
        yield self.for_writing()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Store]:
        yield self._restored() if self.loaded is None else self.for_writing()

    @contextlib.contextmanager
    def _replacing(self) -> Iterator[Store]:
        self._flush_other_writers()
        yield self._restored()
        self._take_over()

    def _take_over(self) -> None:
        if not self.options.get("shared"):
            for other in self._other_writers():
                other.owns_steps = False
                other._intercept_writes()
        self.owns_steps = self._writing = True
        for name in _WRITES:
            vars(self._store).pop(name, None)
        _writers[id(self)] = self

    def _other_writers(self) -> list[BufferStore]:
        """This process's other buffers that have written the store."""
        # `valuerefs` makes its list in one step, so another thread may add a writer meanwhile.
        writers = (reference() for reference in _writers.valuerefs())
        return [other for other in writers if other is not None and other is not self and self.is_at(other.path)]

    def _flush_other_writers(self) -> None:
        for other in self._other_writers():
            if other._writing and other._store is not None and not other._store.closed:
                other._store.flush()

    def _refuse_found_steps(self, store: Store) -> None:
        self._flush_other_writers()
        if not self.resume and (steps := len(store)):
            found = f"{self.path} has {steps} steps that this run neither added nor loaded"
            raise ExistsError(f"{found}. {self._resume_advice()}")

    def _resume_advice(self) -> str:
        return "Pass resume=True to go on with them, or resume=False to start empty in a numbered folder."

    def _restored(self) -> Store:
        if self.read_only:
            raise ReadOnlyError(f'this buffer only reads {self.path}: it is a deep copy, or has mode="r"')
        if self.loaded is None:
            return self.store
        self._flush_other_writers()
        name = self._copy_in()["checkpoint"]
        live = self._open_live()
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(live)
            if self._replaces_found_steps(live):
                _saves.checkpoint(live, "before-load")
            elif self._save_may_be_foreign and len(live) and _extent(live) != _extent(self.store):
                warn_caller(
                    f"{self.path} went on after this save, which may have come with a copy of the run. The checkpoint "
                    f"{_saves.checkpoint(live, _LATER).name} keeps those steps; `replaydb checkpoint drop` releases it."
                )
            live.restore(name, cut=self.cut)
            if name.startswith(_COPY) and self._save_is_foreign:
                live.drop_checkpoint(name)
            on_failure.pop_all()
        self.loaded, self._lease, self.owns_steps = None, None, True
        return self._use(live)

    def _replaces_found_steps(self, live: Store) -> bool:
        """Whether another store's save is about to replace another run's steps, which takes resume=True."""
        steps = len(live) if self._save_is_foreign and not self.owns_steps else 0
        if steps and not self.resume:
            raise ExistsError(
                f"{self.path} has {steps} steps of another run, which this save from another store would replace. "
                "Pass another `path`, or resume=True to move those steps into a checkpoint."
            )
        return steps > 0

    def _copy_in(self) -> Save:
        """Copies the loaded save into the store at `path`, unless it is there. The live steps stay as they are."""
        save = self.loaded
        assert save is not None
        if not self.is_at(save["path"]):
            _saves.find(save, None, None)
            self._flush_other_writers()
            with self._open_live() as live:  # This creates the store with this buffer's own limits.
                self._replaces_found_steps(live)
            self.loaded = save = _saves.copy_in(save, self.path)
            self._use(self._open_save(save))
        return save

    # Saving.

    def _save_live(self, file: Path | None) -> tuple[Save, set[str]]:
        """Makes a checkpoint. Returns the new save, and the names of the saves that it supersedes."""
        store = self.for_writing()
        made = _saves.checkpoint(store, self.trainer)
        self._recent_saves.append(made.name)
        released = set()
        if file is not None:
            released = _saves.saves_in_file(self.path, file)
            _saves.record_file(self.path, made.name, file)
        if (keep := self.keep_saves) is not None:
            names = [kept.name for kept in store.checkpoints() if kept.name not in released]
            for prefix in self.trainer, _LATER:
                older = [name for name in names if name.startswith(f"{prefix}-")][:-keep]
                # The save that a run came from stays too, since the newer saves may be from runs that died while
                # saving.
                released |= set(older) - set(self._recent_saves[-keep:])
        return {"checkpoint": made.name, "time": made.time, "path": self.path}, released

    def _save_again(self, file: Path | None) -> Save:
        """Nothing has changed since the load, so the new save shares the loaded save's checkpoint."""
        assert self.loaded is not None
        save = self.loaded if self.read_only else self._copy_in()
        _saves.forget_file(_saves.find(save, None, None), save["checkpoint"], unless=file)
        if self._lease is not None:
            self._lease.keep()
        return save


# This table says how each of a Store's writing methods gets the store that it acts on.
_WRITES: dict[str, Callable[[BufferStore], contextlib.AbstractContextManager[Store]]] = {
    **dict.fromkeys(("add", "add_batch", "extend"), BufferStore._adding),
    **dict.fromkeys(("clear", "restore"), BufferStore._replacing),
    **dict.fromkeys(
        ("update", "update_priorities", "end_episode", "add_field", "drop_episodes", "resize", "checkpoint"),
        BufferStore._changing,
    ),
    "drop_checkpoint": BufferStore._live,
}


def _for_reopening(options: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the options that create a store. The store has its limits by now, and they may have been changed."""
    return {name: value for name, value in options.items() if name not in _LIMITS and (name, value) != ("mode", "x")}


def _extent(store: Store) -> tuple[int, list[int]]:
    """Tells two states of one store apart, since an id is never used again."""
    return len(store), store.read(slice(-1, None), fields=()).ids.tolist()


def _make_numbered_folder(parent: str) -> str:
    """Creates the next numbered folder. If several runs want the same number, `mkdir` lets only one win."""
    os.makedirs(parent, exist_ok=True)
    for number in itertools.count(_last_number(parent) + 1):
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.join(parent, str(number)))
            break
    return str(number)


def _last_number(parent: str) -> int:
    return max((int(name) for name in os.listdir(parent) if name.isascii() and name.isdigit()), default=0)
