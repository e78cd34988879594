"""The usual replay buffer, for comparison: NumPy arrays in RAM, which die with the process."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch


class RamReplay:
    """Has DiskReplay's calls. The rows' pages count only once they are written."""

    def __init__(self, phases: int, phase_steps: int, seed: int) -> None:
        self._capacity = phases * phase_steps
        self._rng = np.random.default_rng(seed)
        self._arrays: dict[str, Any] = {}
        self._size = 0

    def resume(self) -> bytes | None:
        return None

    def checkpoint(self, state: bytes, finished_phase: int | None = None) -> None:
        """Saves nothing: this run cannot be resumed."""

    def enter_phase(self, phase: int, *, fresh: bool) -> None:
        """All phases stay in the arrays."""

    def add(self, step: Mapping[str, Any]) -> None:
        if not self._arrays:
            self._arrays = _map(lambda value: np.empty((self._capacity, *value.shape), value.dtype), step)
        _map(lambda array, value: array.__setitem__(self._size, value), self._arrays, step)
        self._size += 1

    def sample(self, n: int) -> Mapping[str, Any]:
        rows = self._rng.integers(self._size, size=n)
        return _map(lambda array: torch.from_numpy(array[rows]), self._arrays)

    def close(self) -> None:
        self._arrays = {}


def _map(function: Callable[..., Any], *trees: Any) -> Any:
    if isinstance(trees[0], Mapping):
        return {key: _map(function, *(tree[key] for tree in trees)) for key in trees[0]}
    return function(*trees)
