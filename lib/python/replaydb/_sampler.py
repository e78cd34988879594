"""The sampling calls that a store, a view and a mix share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from replaydb import _arguments, _core
from replaydb._arguments import Amount
from replaydb._batch import Batch
from replaydb._warning import warn_caller

if TYPE_CHECKING:
    from replaydb.ray._client import Client
    from replaydb.ray._prefetcher import Prefetcher

Names = str | Iterable[str] | None
Offsets = Mapping[str, Any] | None
Resize = Mapping[str, Sequence[int]] | None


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
        resize: Resize = None,
        last: Amount | None = None,
        replace: bool = True,
    ) -> Batch:
        """Draws `n` steps. With `seed`, the draw depends only on the seed and the contents.

        With `offsets={"obs": [-1, 0]}`, `obs` gains an axis with its values at those offsets from the drawn step.
        `resize={"camera": (224, 224)}` resizes images as they are decoded. `last` draws among so many of the newest
        steps, and `replace=False` draws distinct steps.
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
                None if resize is None else _arguments.sizes(resize),
                None if last is None else _arguments.count("last", last),
                bool(replace),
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
        resize: Resize = None,
        last: Amount | None = None,
    ) -> Batch:
        """Draws `[n, length, ...]` windows, each consecutive in one stream. They start among the `last` steps."""
        return self._finish(
            self._core.sample_sequences(
                _arguments.integer("n", n),
                _arguments.integer("length", length),
                bool(across_episodes),
                bool(pad),
                beta,
                _arguments.names(fields),
                _arguments.seed(seed),
                _arguments.sizes(resize),
                None if last is None else _arguments.count("last", last),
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

    def field_stats(
        self, fields: Names = None, *, quantiles: Any = None, max_steps: Amount | None = None
    ) -> dict[str, dict[str, Any]]:
        """The count, mean, std, min and max of each numeric field: per element, or per channel of a picture.

        `quantiles=[0.01, 0.99]` adds "quantiles", with those as its first axis, each within 0.1% in rank. `max_steps`
        reads a random sample of that many steps, which is the same in each call.
        """
        if quantiles is not None and _arguments.to_numpy(quantiles).ndim != 1:
            raise TypeError(f"quantiles must be a list of numbers, such as [0.01, 0.99], got {quantiles!r}")
        return self._core.field_stats(
            _arguments.names(fields),
            [] if quantiles is None else _arguments.reals("quantiles", quantiles).tolist(),
            None if max_steps is None else _arguments.count("max_steps", max_steps),
        )

    def epoch(
        self,
        n: int,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        prefetch: int = 2,
        device: Any = None,
        rank: int = 0,
        world_size: int = 1,
        start: int = 0,
        drop_last: bool = False,
        **options: Any,
    ) -> Epoch:
        """An iterator that visits each currently live step once. It takes the options of `batches`.

        With one `seed` and the same contents, `world_size` ranks get each step once between them, in equally many
        batches. `start` skips so many of this rank's batches without reading them. `drop_last` leaves out the steps
        that do not fill a batch on every rank.
        """
        chosen = sampling_options("epoch", prefetch, options | {"seed": seed})
        chosen.shuffle, chosen.drop_last = bool(shuffle), bool(drop_last)
        chosen.rank, chosen.world_size = _arguments.integer("rank", rank), _arguments.integer("world_size", world_size)
        chosen.start = _arguments.integer("start", start)
        return Epoch(self, device, self._core.epoch(_arguments.integer("n", n), chosen))

    def batches(self, n: int, *, prefetch: int = 2, device: Any = None, **options: Any) -> Batches:
        """An endless iterator, filled by native threads.

        `options` are those of `sample`, or with `length` those of `sample_sequences`. With a `device`, the
        batches hold torch tensors.
        """
        chosen = sampling_options("batches", prefetch, options)
        return Batches(self, device, self._core.batches(_arguments.integer("n", n), chosen))


def sampling_options(call: str, prefetch: int, options: dict[str, Any]) -> _core.Options:
    sequences = options.get("length") is not None
    known = {"length", "beta", "fields", "seed", "resize", "last"} | (
        {"across_episodes", "pad"} if sequences else {"n_step", "gamma", "offsets", "replace"}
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
        _arguments.sizes(options.get("resize")),
        None if options.get("last") is None else _arguments.count("last", options["last"]),
        bool(options.get("replace", True)),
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
    _given = 0  # batches

    def __iter__(self) -> Epoch:
        if self._given >= len(self) > 0:
            warn_caller("this epoch has given all its batches, and does not start again; call epoch() for each pass")
        return self

    def __next__(self) -> Batch:
        batch = super().__next__()
        self._given += 1
        return batch

    def __len__(self) -> int:
        """The number of batches from `start` on, unless steps are evicted or dropped meanwhile."""
        return self._core.size()


MixSources = Mapping[str, tuple[Sampler, float]] | Mapping[str, Sampler]


class Mix(Sampler):
    """What `replaydb.mix` returns."""

    def __init__(self, sources: MixSources) -> None:
        usage = "mix takes {name: (store, share)}, or without shares {name: store}"
        if not isinstance(sources, Mapping):
            raise TypeError(f"{usage}, got {sources!r}")
        has_shares = not all(isinstance(entry, Sampler) for entry in sources.values())
        listed = []
        for name, entry in sources.items():
            pair: Any = entry if has_shares else (entry, 1)
            paired = isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Sampler)
            if not isinstance(name, str) or not paired:
                raise TypeError(f"{usage}, got {name!r}: {entry!r}")
            listed.append((name, pair[0], _arguments.real(f"the share of {name!r}", pair[1])))
        self._core = _core.mix([(name, source._core, share) for name, source, share in listed], has_shares)
        self._sources: dict[str, Any] = dict(sources)
        self._first = listed[0][1]
        self._names = np.array(list(sources), str)

    def _finish(self, batch: Batch) -> Batch:
        batch.source = self._names[batch.source]
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        return Mix, (self._sources,)


def mix(sources: MixSources) -> Mix:
    """Draws from several stores, and names each row's store in `batch.source`.

    With `{name: (store, share)}`, each batch has exactly those shares. With `{name: store}`, the mix draws as from one
    store that holds all the steps, so a source may be empty.
    """
    return Mix(sources)
