"""Ignores or refuses the settings of TorchRL's own storages that mean nothing for a store."""

from __future__ import annotations

import warnings
from typing import Any, NoReturn

from torchrl.data import TensorStorageCheckpointer

_KEYWORDS = (
    "auto_cleanup", "cleanup_memmap", "compilable", "consolidated", "existsok", "scratch_dir", "shared_init",
)  # fmt: skip


def without_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Removes TorchRL's keywords. Most of them say how its storages hold tensors, which makes no difference here."""
    for name in ("scratch_dir", "auto_cleanup"):
        if options.get(name):
            warnings.warn(f"{name} has no effect: the steps are kept in `path`, and stay there", stacklevel=3)
    shared = {"shared": True} if options.get("shared_init") else {}
    return {name: value for name, value in options.items() if name not in _KEYWORDS} | shared


class Checkpointer(TensorStorageCheckpointer):  # type: ignore[misc]
    """Refuses hooks. A dump is a checkpoint in the store, so it has no steps that a hook could convert."""

    def register_save_hook(self, hook: Any) -> NoReturn:
        _refuse("a save hook")

    def register_load_hook(self, hook: Any) -> NoReturn:
        _refuse("a load hook")


def check_checkpointer(value: Any) -> None:
    plain = type(value) in (TensorStorageCheckpointer, Checkpointer)
    if value is not None and (not plain or value._save_hooks or value._load_hooks):
        _refuse(f"checkpointer={type(value).__name__}")


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"{what} would never run, since a dump of this storage holds no steps; leave it out")
