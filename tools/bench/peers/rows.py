"""What is compared, among whom, and the ratio that replaydb aims for."""

from __future__ import annotations

import dataclasses

from recordings import GAMES

# These show what the machine allows, and are nobody's choice of a buffer.
LIMITS = ("numpy", "memcpy", "fio")
# Another build of replaydb, which joins every row if it is given.
BASELINE = "baseline"
CODECS = ("torchrl-lz4",)

_PLAIN = ("sb3", "cpprb", "torchrl-tensor", "torchrl-memmap", "tianshou")
_STATES = ("replaydb", *_PLAIN, "cpprb-shared", "numpy")
_IMAGES = ("replaydb", *_PLAIN, "sb3-optimized", "cpprb-shared", "tianshou-shared", *CODECS, "numpy")
_PRIORITIZED = ("replaydb", "cpprb", "torchrl-tensor", "tianshou")
_SEQUENCES = ("replaydb", "torchrl-tensor", "torchrl-memmap", "tianshou", "tianshou-shared", "numpy")


@dataclasses.dataclass(frozen=True)
class Target:
    """replaydb should be `ratio` times as fast as the fastest of `among`, by default of all the peers."""

    ratio: float
    among: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Row:
    """Rows with the same `task` and `workload` share one process and one filled buffer per contender."""

    name: str
    title: str
    task: str
    workload: str
    contenders: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    call: str = ""
    statistic: str = "median"  # a rate is judged by the mean, stalls included
    default: bool = True


def _buffer(workload: str, call: str, title: str, contenders: tuple[str, ...], *targets: Target) -> Row:
    limits = () if call in ("add", "resume", "prioritized") else ("memcpy",)
    name, title = f"{workload}-{call}", f"{workload}: {title}"
    task = call if call in ("resume", "prioritized") else "buffer"
    return Row(name, title, task, workload, contenders + limits, targets, call, default=workload not in GAMES)


def _atari(workload: str) -> list[Row]:
    return [
        _buffer(workload, "add", "add", _IMAGES, Target(2)),
        _buffer(workload, "sample32", "sample(32)", _IMAGES, Target(1)),
        _buffer(workload, "sample256", "sample(256)", _IMAGES, Target(1.5)),
        _buffer(workload, "sequences", "sample_sequences(16, 64)", _SEQUENCES, Target(1.5)),
        _buffer(workload, "resume", "checkpoint and resume", _IMAGES),
    ]


def _sustained(name: str, call: str, store: str) -> Row:
    title = f"noise: sustained add to {store}, flush included"
    return Row(name, title, "sustained", "noise", ("replaydb", "fio"), (Target(0.5, ("fio",)),), call, "mean")


_UNCOMPRESSED = tuple(name for name in _IMAGES if name not in ("replaydb", *CODECS, *LIMITS))

ROWS = (
    _buffer("states", "add", "add", _STATES, Target(2)),
    _buffer("states", "sample256", "sample(256)", _STATES, Target(2.5)),
    _buffer("states", "prioritized", "prioritized sample(256) + update", _PRIORITIZED, Target(4)),
    _buffer("states", "resume", "checkpoint and resume", _STATES),
    *(row for workload in ("atari", *GAMES) for row in _atari(workload)),
    _buffer("camera", "sample256", "sample(256)", _IMAGES, Target(0.5, _UNCOMPRESSED), Target(3, CODECS)),
    Row(
        "cold",
        "noise, 10x the budget, cold: sample(256)",
        "cold",
        "noise",
        ("replaydb", "torchrl-memmap", "fio"),
        (Target(5), Target(0.7, ("fio",))),
    ),
    Row(
        "growth",
        "noise, 100x the budget, cold: sample(256)",
        "growth",
        "noise",
        ("replaydb", "replaydb-tenth"),
        (Target(1 / 1.3, ("replaydb-tenth",)),),
    ),
    _sustained("sustained", "grow", "a new store"),
    _sustained("sustained-full", "wrap", "a full store"),
    Row("dqn", "SB3 DQN on Pong: an env step", "training", "dqn", ("replaydb", "sb3"), (Target(1),), statistic="mean"),
    Row(
        "sac",
        "SB3 SAC on HalfCheetah: an env step",
        "training",
        "sac",
        ("replaydb", "sb3"),
        (Target(1),),
        statistic="mean",
    ),
)
