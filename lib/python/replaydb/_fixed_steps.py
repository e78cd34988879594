"""The steps that a store or a view had at one moment, which `replaydb.torch.Steps` reads."""

from __future__ import annotations

from typing import Any

from replaydb import _arguments, _core
from replaydb._batch import Batch
from replaydb._sampler import Mix
from replaydb._store import Store
from replaydb._view import View


class FixedSteps:
    """Gives the steps positions that later adds, updates and drops do not move. It survives `fork` and pickling."""

    def __init__(self, source: Store | View) -> None:
        if not isinstance(source, Store | View):
            remedy = "; join a dataset of each source with ConcatDataset" if isinstance(source, Mix) else ""
            raise TypeError(f"source must be an open local store or a view, got {source!r}{remedy}")
        self.store = source if isinstance(source, Store) else source._store
        self._core = source._core.fixed_steps()

    def __len__(self) -> int:
        return self._core.size()

    def read(self, positions: Any, how: _core.Reading) -> Batch:
        """Raises NotFoundError if one of the steps has been evicted or dropped."""
        return self._core.at(_arguments.integers("positions", positions), how)

    def __getstate__(self) -> tuple[Store, bytes]:
        return self.store, self._core.encode()

    def __setstate__(self, state: tuple[Store, bytes]) -> None:
        self.store, encoded = state
        self._core = self.store._core.decode_fixed_steps(encoded)
