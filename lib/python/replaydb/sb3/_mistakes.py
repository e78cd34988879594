"""Loads after which the model's path may not be the store that its user means.

`saved_paths` are those of the save's store, as given and absolute, when its pickle was written.
"""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Sequence

import replaydb
from replaydb import _finding
from replaydb.sb3._home import Home
from replaydb.sb3._saves import Save, holds

BEFORE_LOAD = "before-load"


def follow_zip(home: Home, save: Save, saved_paths: Sequence[str]) -> Home:
    """If the path came from a zip that has moved together with the save's store, a home in that store."""
    if home.zip_file is None or home.written or home.given_path != saved_paths[0]:
        return home
    near = _finding.places_near(home.zip_file, saved_paths[1])
    nearest = next((place for place in near if holds(place, save.name)), None)
    if nearest is None or not os.path.samefile(nearest, save.directory) or not os.access(nearest, os.W_OK):
        return home
    if holds(home.path, None):
        warnings.warn(
            f"this run goes on in the store that came with its files, {nearest!r}, and not in the one that its zip "
            f"names, {home.path!r}; to choose, load the model with a `path` in replay_buffer_kwargs",
            stacklevel=2,
        )
    moved = copy.copy(home)
    moved.given_path = moved.path = save.directory
    return moved


def warn_of_replacing(home: Home, save: Save, saved_paths: Sequence[str]) -> bool:
    """True, with a warning, if `home` has steps and is the original of the save's store, or an unrelated run's."""
    if home.read_only or home.needs_folder or not holds(home.path, None):
        return False
    is_original = bool(saved_paths) and home.is_at(saved_paths[1])
    is_unrelated = not home.written and not holds(home.path, save.name)
    with replaydb.open(home.path, mode="r") as store:
        if not len(store) or not (is_original or is_unrelated):
            return False
    warnings.warn(
        f"this save, from the store {save.directory!r}, will replace the steps at the model's path, {home.path!r}, "
        f"where a checkpoint named {BEFORE_LOAD!r} will keep them; to leave that store alone, give the model another "
        "`path` in replay_buffer_kwargs",
        stacklevel=2,
    )
    return True
