"""The statistics that LeRobot keeps of each episode and of a whole dataset, gathered as the steps are written."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUANTILES = (1, 10, 50, 90, 99)  # in per cent
_KINDS = ("min", "max", "mean", "std", *(f"q{share:02}" for share in QUANTILES))
_MAX_SAMPLED_VALUES = 1 << 18  # The quantiles come from a sample of this size.
_MIN_SAMPLE = 256  # The sample has room for at least this many values of each entry.
_MAX_PARTS = 256
_MAX_SIDE = 128  # A larger picture counts with every n-th pixel, as in LeRobot.


class Stats:
    """Statistics of some steps of one feature, for each item of its last axis. NaN and infinities do not count."""

    def __init__(self, steps: NDArray[Any], *, is_picture: bool = False) -> None:
        if is_picture:
            stride = math.ceil(max(steps.shape[1:3]) / _MAX_SIDE)
            steps = steps[:, ::stride, ::stride]
        width = steps.shape[-1] if steps.ndim > 1 else 1
        values = np.array(steps.reshape(-1, width).T, np.float64, order="C")
        where: Any = True
        if steps.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
            values[~(where := is_finite)] = np.nan
        self._shape, self._steps = (width, 1, 1) if is_picture else (width,), len(steps)
        self._counts = np.full(width, values.shape[1]) if where is True else where.sum(1)
        self._least, self._most = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        self._mean = values.sum(1, where=where) / np.maximum(self._counts, 1)
        self._sample, self._sampled, self._share = [values], values.shape[1], 1.0
        self._shrink_sample()
        gaps = values - self._mean[:, None]
        self._squares = np.square(gaps, out=gaps).sum(1, where=where)

    def merge(self, other: Stats) -> Stats:
        """Adds the steps of `other`, and returns this object."""
        total, gap = self._counts + other._counts, other._mean - self._mean
        weight = other._counts / np.maximum(total, 1)
        self._squares += other._squares + gap**2 * self._counts * weight
        self._mean += gap * weight
        self._least, self._most = np.fmin(self._least, other._least), np.fmax(self._most, other._most)
        self._steps, self._counts = self._steps + other._steps, total
        self._shrink_sample(other._share)
        self._sample += [_subsample(values, self._share / other._share, self._steps) for values in other._sample]
        self._sampled += sum(values.shape[1] for values in self._sample[-len(other._sample) :])
        self._shrink_sample()
        return self

    def result(self, scale: float) -> dict[str, list[Any]]:
        sample = np.sort(np.concatenate(self._sample, 1), 1)  # NaN goes last
        places = np.outer(np.maximum(np.isfinite(sample).sum(1) - 1, 0), QUANTILES) / 100
        rows = np.arange(len(sample))[:, None]
        below, above = sample[rows, np.floor(places).astype(int)], sample[rows, np.ceil(places).astype(int)]
        std = np.sqrt(self._squares / np.maximum(self._counts, 1))
        found = (
            np.vstack([self._least, self._most, self._mean, std, (below + (above - below) * (places % 1)).T]) / scale
        )
        return as_listed(found.reshape(-1, *self._shape), self._steps)

    def _shrink_sample(self, most_share: float = 1) -> None:
        """Each value is in the sample with the same chance, which halves whenever the sample is full."""
        share, most = min(self._share, most_share), max(_MIN_SAMPLE, _MAX_SAMPLED_VALUES // len(self._mean))
        while self._sampled * share / self._share > most:
            share /= 2
        if share < self._share or len(self._sample) > _MAX_PARTS:
            whole = np.concatenate(self._sample, 1) if len(self._sample) > 1 else self._sample[0]
            self._sample = [_subsample(whole, share / self._share, self._steps)]
            self._sampled, self._share = self._sample[0].shape[1], share


def as_listed(found: NDArray[np.float64], steps: int) -> dict[str, list[Any]]:
    """A feature's entry in stats.json. Along its first axis, `found` has min, max, mean, std and the quantiles."""
    return dict(zip(_KINDS, np.where(np.isfinite(found), found, 0).tolist(), strict=True)) | {"count": [steps]}


def _subsample(values: NDArray[np.float64], share: float, seed: int) -> NDArray[np.float64]:
    if share == 1:
        return values
    random = np.random.default_rng(seed)
    return values[:, np.sort(random.integers(max(1, values.shape[1]), size=random.binomial(values.shape[1], share)))]
