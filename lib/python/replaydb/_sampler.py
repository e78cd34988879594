"""The sampling calls that a store, a view and a mix share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from replaydb import _arguments, _core
from replaydb._batch import Batch

if TYPE_CHECKING:
    from replaydb.ray._client import Client
    from replaydb.ray._prefetcher import Prefetcher

Names = str | Iterable[str] | None
Offsets = Mapping[str, Any] | None


class BaseSampler:
    """The calls that check their arguments in the same way for a local store and for shards on Ray."""

    if TYPE_CHECKING:  # Importing the client would import Ray.
        _core: _core.Sampler | Client

    def __len__(self) -> int:
        return self._core.size()

    def sample(
        self,
        n: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        beta: float = 0.4,
        fields: Names = None,
        seed: int | None = None,
        offsets: Offsets = None,
    ) -> Batch:
        """Draws `n` steps with replacement. With `seed`, the draw depends only on the seed and the contents.

        With `offsets={"obs": [-1, 0]}`, `obs` gains an axis with its values at those offsets from the drawn step.
        """
        return self._finish(
            self._core.sample(
                n if type(n) is int else _arguments.integer("n", n),
                n_step if type(n_step) is int else _arguments.integer("n_step", n_step),
                gamma,
                beta,
                None if fields is None else _arguments.names(fields),
                None if seed is None else _arguments.seed(seed),
                None if offsets is None else _arguments.offsets(offsets),
            )
        )

    def sample_sequences(
        self,
        n: int,
        length: int,
        *,
        across_episodes: bool = False,
        pad: bool = False,
        beta: float = 0.4,
        fields: Names = None,
        seed: int | None = None,
    ) -> Batch:
        """Draws `[n, length, ...]` windows, each consecutive in one stream."""
        return self._finish(
            self._core.sample_sequences(
                _arguments.integer("n", n),
                _arguments.integer("length", length),
                bool(across_episodes),
                bool(pad),
                beta,
                _arguments.names(fields),
                _arguments.seed(seed),
            )
        )

    def update(self, ids: Any, values: Mapping[str, Any] | None = None, /, **fields: Any) -> int:
        """Overwrites fields of stored steps, and returns how many steps it changed.

        A value has the shape of `ids` first, or is one value for all. Ids that are gone are skipped; of
        duplicates the last wins.
        """
        return self._core.update(*_arguments.shaped_ids(ids), values, fields)

    def _finish(self, batch: Batch) -> Batch:
        return batch


class Sampler(BaseSampler):
    """A local store, a view or a mix."""

    _core: _core.Sampler

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Returns how many priorities were applied. Ids that are gone are skipped; of duplicates the last wins."""
        return self._core.update_priorities(_arguments.integers("ids", ids), _arguments.reals("priorities", priorities))

    def field_stats(self, fields: Names = None) -> dict[str, dict[str, Any]]:
        """The count, mean, std, min and max of each numeric field: per element, or per channel of a picture."""
        return self._core.field_stats(_arguments.names(fields))

    def epoch(
        self,
        n: int,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        prefetch: int = 2,
        device: Any = None,
        **options: Any,
    ) -> Epoch:
        """An iterator that visits each currently live step once. It takes the options of `batches`."""
        chosen = sampling_options("epoch", prefetch, bool(shuffle), options | {"seed": seed})
        return Epoch(self, device, self._core.epoch(_arguments.integer("n", n), chosen))

    def batches(self, n: int, *, prefetch: int = 2, device: Any = None, **options: Any) -> Batches:
        """An endless iterator, filled by native threads.

        `options` are those of `sample`, or with `length` those of `sample_sequences`. With a `device`, the
        batches hold torch tensors.
        """
        chosen = sampling_options("batches", prefetch, True, options)
        return Batches(self, device, self._core.batches(_arguments.integer("n", n), chosen))


def sampling_options(call: str, prefetch: int, shuffle: bool, options: dict[str, Any]) -> _core.Options:
    sequences = options.get("length") is not None
    known = {"length", "beta", "fields", "seed"} | (
        {"across_episodes", "pad"} if sequences else {"n_step", "gamma", "offsets"}
    )
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"{call}() got the option {unknown[0]!r}; here it takes {', '.join(sorted(known))}")
    return _core.Options(
        _arguments.integer("prefetch", prefetch),
        _arguments.integer("length", options["length"]) if sequences else None,
        _arguments.integer("n_step", options.get("n_step", 1)),
        options.get("gamma", 0.99),
        bool(options.get("across_episodes")),
        bool(options.get("pad")),
        options.get("beta", 0.4),
        _arguments.names(options.get("fields")),
        _arguments.seed(options.get("seed")),
        _arguments.offsets(options.get("offsets")),
        shuffle,
    )


class Batches(Iterator[Batch]):
    """What `batches()` returns. Dropping or closing it stops its threads."""

    def __init__(self, sampler: BaseSampler, device: Any, core: _core.Batches | _core.Epoch | Prefetcher) -> None:
        self._sampler = sampler
        self._core = core
        self._upload = None
        if device is not None:
            from replaydb._cuda import uploader

            self._upload = uploader(device)

    def __next__(self) -> Batch:
        if (batch := self._core.next()) is None:
            raise StopIteration
        batch = self._sampler._finish(batch)
        return batch if self._upload is None else self._upload(batch)

    def close(self) -> None:
        self._core.close()

    def __enter__(self) -> Batches:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Epoch(Batches):
    """What `epoch()` returns."""

    _core: _core.Epoch

    def __len__(self) -> int:
        """The number of batches in the epoch, unless steps are evicted or dropped meanwhile."""
        return self._core.size()


class Mix(Sampler):
    """What `replaydb.mix` returns."""

    def __init__(self, sources: Mapping[str, tuple[Sampler, float]]) -> None:
        usage = "mix takes {name: (store, share)}"
        if not isinstance(sources, Mapping):
            raise TypeError(f"{usage}, got {sources!r}")
        for name, entry in sources.items():
            paired = isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], Sampler)
            if not isinstance(name, str) or not paired:
                raise TypeError(f"{usage}, got {name!r}: {entry!r}")
        self._sources = dict(sources)
        self._names = np.array(list(sources), str)
        self._core = _core.mix(
            [
                (name, store._core, _arguments.real(f"the share of {name!r}", share))
                for name, (store, share) in sources.items()
            ]
        )

    def _finish(self, batch: Batch) -> Batch:
        batch.source = self._names[batch.source]
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        return Mix, (self._sources,)


def mix(sources: Mapping[str, tuple[Sampler, float]]) -> Mix:
    """Draws exact shares of each batch from several stores, and names each row's store in `batch.source`."""
    return Mix(sources)
