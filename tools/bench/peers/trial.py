"""One contender at one kind of work, timed in turns."""

from __future__ import annotations

import abc
from typing import Any

from measure import Calls, Setup

from peers.rows import Row


class Trial(abc.ABC):
    """It lives in a process of its own. A machine's speed drifts, so two trials are compared by alternating turns."""

    turns: int
    processes = 1  # how often it starts anew

    def __init__(self, setup: Setup, name: str, rows: list[Row]) -> None:
        self.setup = setup
        self.name = name

    def prepare(self, row: Row) -> None:  # noqa: B027
        """Untimed, before each series of turns."""

    @abc.abstractmethod
    def turn(self, row: Row) -> Calls: ...

    @abc.abstractmethod
    def figures(self, row: Row) -> dict[str, Any]:
        """What else there is to report, after a series of turns. It also checks the contender's batches."""

    def close(self) -> None:  # noqa: B027
        """Releases what garbage collection does not."""
