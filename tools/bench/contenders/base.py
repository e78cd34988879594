"""What a buffer must offer to be measured."""

from __future__ import annotations

import abc
import pathlib
from collections.abc import Callable
from typing import Any

from recordings import Array, Recording, Steps

ALPHA = 0.6
BETA = 0.4


class Contender(abc.ABC):
    """`add` and `sample` are the library's own bound methods, so no wrapper is timed with them."""

    package: str
    add: Callable[..., Any]
    sample: Callable[[int], Any]

    def __init__(self, recording: Recording, capacity: int, folder: pathlib.Path, prioritized: bool = False) -> None:
        self.recording = recording
        self.capacity = capacity
        self.folder = folder
        self.prioritized = prioritized

    @abc.abstractmethod
    def create(self) -> None:
        """Makes an empty buffer."""

    @abc.abstractmethod
    def extend(self, steps: Steps) -> None:
        """Adds steps of one episode in the quickest way there is. This is never timed."""

    @abc.abstractmethod
    def arguments(self, step: dict[str, Any]) -> tuple[Any, ...]:
        """A step in the form that `add` likes best. Converting it is not timed."""

    @abc.abstractmethod
    def observations(self, batch: Any) -> tuple[Array, Array]:
        """A batch's `obs` and `next_obs`, to check them."""

    @abc.abstractmethod
    def checkpoint(self) -> None:
        """Saves everything under `folder`."""

    @abc.abstractmethod
    def resume(self) -> None:
        """Instead of `create`: takes up the checkpoint in `folder`."""

    def sample_and_update(self, n: int, priorities: Array) -> Any:
        raise NotImplementedError(f"{self.package} has no prioritized replay")

    def sequence_sampler(self, n: int, length: int) -> Callable[[], Any]:
        raise NotImplementedError(f"{self.package} samples no sequences")

    def flush(self) -> None:  # noqa: B027
        """Finishes work in the background."""

    def close(self) -> None:  # noqa: B027
        """Releases what garbage collection does not."""

    def fill(self) -> None:
        for steps in self.recording.chunks(0, self.capacity):
            self.extend(steps)
