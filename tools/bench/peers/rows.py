"""What is compared, among whom, and the ratio that replaydb aims for."""

from __future__ import annotations

import dataclasses

from recordings import GAMES

# These show what the machine allows, and are nobody's choice of a buffer.
LIMITS = ("numpy", "memcpy", "fio")
# Another build of replaydb, which joins every row if it is given.
BASELINE = "baseline"
# replaydb at the plain draw that an n-step or window draw is compared with.
PLAIN = "replaydb-plain"
CODECS = ("torchrl-lz4",)

_COMMON = ("sb3", "cpprb", "torchrl-tensor", "torchrl-memmap", "tianshou")
_STATES = ("replaydb", *_COMMON, "cpprb-shared", "numpy")
_LARGE = ("replaydb", "sb3", "cpprb", "torchrl-tensor", "flashbax", "numpy")
_IMAGES = ("replaydb", *_COMMON, "sb3-optimized", "cpprb-shared", "tianshou-shared", *CODECS, "numpy")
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


def _past(workload: str, store: str, n: int, contenders: tuple[str, ...], ratio: float, task: str = "past") -> Row:
    name, title = f"{task}-{workload}-sample{n}", f"{store}: sample({n})"
    return Row(name, title, task, workload, contenders, (Target(ratio),), f"sample{n}")


def _against_plain(name: str, title: str, task: str, call: str, most_cost: float) -> Row:
    return Row(name, title, task, "states", ("replaydb", PLAIN), (Target(1 / most_cost),), call)


def _start(workload: str, store: str, call: str) -> Row:
    work = {
        "warm": "in the page cache: a new process reaches full speed",
        "cold": "cold: a new process's first batches",
    }
    title = f"{store}, a budget of 4 GiB, {work[call]}"
    return Row(f"start-{workload}-{call}", title, "start", workload, ("replaydb",), call=call)


_TEN_MILLION = "10M states, 8x the budget"
_ATARI_PEERS = ("replaydb", "sb3", "cpprb", "torchrl-tensor")
_UNCOMPRESSED = tuple(name for name in _IMAGES if name not in ("replaydb", *CODECS, *LIMITS))

ROWS = (
    _buffer("states", "add", "add", _STATES, Target(2)),
    _buffer("states", "sample256", "sample(256)", (*_STATES, "flashbax"), Target(2.5)),
    _buffer("states", "prioritized", "prioritized sample(256) + update", _PRIORITIZED, Target(4)),
    _buffer("states", "resume", "checkpoint and resume", _STATES),
    *(row for workload in ("atari", *GAMES) for row in _atari(workload)),
    _buffer("camera", "sample256", "sample(256)", _IMAGES, Target(0.5, _UNCOMPRESSED), Target(3, CODECS)),
    _past("states", _TEN_MILLION, 256, _LARGE, 0.8),
    _past("states", _TEN_MILLION, 8192, _LARGE, 0.8),
    _against_plain("past-states-nstep", f"{_TEN_MILLION}: n_step=3 against 1", "past", "nstep", 1.6),
    _past("states", f"{_TEN_MILLION}, without io_uring", 256, _LARGE, 0.8, "past-pread"),
    _past("states", f"{_TEN_MILLION}, without io_uring", 8192, _LARGE, 0.8, "past-pread"),
    _past("states", "10M states, a budget of 4 GiB", 8192, ("replaydb", "flashbax"), 1, "held"),
    *(_start("states", "10M states", call) for call in ("warm", "cold")),
    *(_start("noise", "2.7 GB of noise", call) for call in ("warm", "cold")),
    _past("wide", "1M steps of 64 floats, 2x the budget", 32768, _LARGE, 0.8),
    _past("atari", "atari, 10x the budget", 32, _ATARI_PEERS, 0.8),
    _past("atari", "atari, 10x the budget", 256, _ATARI_PEERS, 2),
    _against_plain("streams-nstep", "64 streams, cold: n_step=3 against sample(1024)", "streams", "nstep", 4),
    _against_plain(
        "streams-sequences",
        "64 streams, cold: sample_sequences(16, 64) against sample(1024)",
        "streams",
        "sequences",
        2,
    ),
    Row(
        "cold",
        "noise, 10x the budget, cold: sample(256)",
        "cold",
        "noise",
        ("replaydb", "torchrl-memmap", "fio"),
        (Target(5), Target(0.9, ("fio",))),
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
