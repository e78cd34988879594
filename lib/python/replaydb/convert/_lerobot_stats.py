"""The statistics that LeRobot keeps of each episode and of a whole dataset, gathered as the steps are written."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_QUANTILES = (1, 10, 50, 90, 99)
_MOST_SAMPLED_VALUES = 1 << 18  # the quantiles come from these
_MOST_SIDE = 128  # of a picture; a larger one counts with every n-th pixel, as in LeRobot


class Stats:
    """Of one feature, with an entry for each item of its last axis. NaN and infinities do not count."""

    def __init__(self, width: int, is_picture: bool) -> None:
        self._shape = (width, 1, 1) if is_picture else (width,)
        self._steps, self._counts = 0, np.zeros(width)
        self._least, self._most = np.full(width, np.inf), np.full(width, -np.inf)
        self._mean, self._squares = np.zeros(width), np.zeros(width)  # the latter are of the distances to the mean
        self._random, self._share = np.random.default_rng(0), 1.0
        self._sample: list[NDArray[np.float64]] = []
        self._sampled = 0

    def add(self, steps: int, values: NDArray[np.float64]) -> None:
        """`values` is `[width, count]`, as `columns` gives it."""
        is_finite = np.isfinite(values)
        where: Any = True if is_finite.all() else is_finite
        counts = is_finite.sum(1)
        mean = values.sum(1, where=where) / np.maximum(counts, 1)
        total, gap = self._counts + counts, mean - self._mean
        weight = counts / np.maximum(total, 1)
        self._squares += np.square(values - mean[:, None]).sum(1, where=where) + gap**2 * self._counts * weight
        self._mean += gap * weight
        self._least = np.minimum(self._least, values.min(1, where=where, initial=np.inf))
        self._most = np.maximum(self._most, values.max(1, where=where, initial=-np.inf))
        self._steps, self._counts = self._steps + steps, total
        self._add_to_sample(values if where is True else np.where(is_finite, values, np.nan))

    def result(self) -> dict[str, list[Any]]:
        sample = np.sort(np.concatenate(self._sample, 1), 1)  # NaN goes last
        places = np.outer(np.maximum(np.isfinite(sample).sum(1) - 1, 0), _QUANTILES) / 100
        below, above = (np.take_along_axis(sample, end(places).astype(int), 1) for end in (np.floor, np.ceil))
        quantiles = below + (above - below) * (places % 1)
        found = {"min": self._least, "max": self._most, "mean": self._mean}
        found["std"] = np.sqrt(self._squares / np.maximum(self._counts, 1))
        found |= {f"q{share:02}": quantiles[:, index] for index, share in enumerate(_QUANTILES)}
        finite = {kind: np.where(np.isfinite(values), values, 0) for kind, values in found.items()}
        return {kind: values.reshape(self._shape).tolist() for kind, values in finite.items()} | {
            "count": [self._steps]
        }

    def _add_to_sample(self, values: NDArray[np.float64]) -> None:
        """Each value is in it with the same chance, which halves whenever it is full."""
        self._sample.append(values if self._share == 1 else self._some(values, self._share))
        self._sampled += self._sample[-1].shape[1]
        while self._sampled > max(64, _MOST_SAMPLED_VALUES // len(values)):
            self._sample, self._share = [self._some(np.concatenate(self._sample, 1), 0.5)], self._share / 2
            self._sampled = self._sample[0].shape[1]
        if len(self._sample) > 256:
            self._sample = [np.concatenate(self._sample, 1)]

    def _some(self, values: NDArray[np.float64], share: float) -> NDArray[np.float64]:
        count = values.shape[1]
        return values[:, self._random.choice(count, self._random.binomial(count, share), replace=False, shuffle=False)]


def columns(values: NDArray[Any], *, is_picture: bool = False) -> NDArray[np.float64]:
    """Of several steps, with their last axis first."""
    if is_picture:
        stride = math.ceil(max(values.shape[1:3]) / _MOST_SIDE)
        values = values[:, ::stride, ::stride]
    return np.ascontiguousarray(values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1).T, np.float64)
