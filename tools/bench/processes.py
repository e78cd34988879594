"""Fresh interpreters, so that no measurement inherits another's memory or threads."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import multiprocessing
import os
import pathlib
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from measure import Setup

Result = TypeVar("Result")
Remote = Callable[..., Any]  # takes a method's name and its arguments

_PR_SET_PDEATHSIG = 1
_hosted: list[Any] = []


def _start_process(setup: Setup) -> None:
    if setup.uses_baseline:
        sys.path.insert(0, str(setup.baseline))
    # SB3 and Tianshou import TensorBoard, which spends seconds on TensorFlow if it finds it.
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    # A stopped process would not notice that its parent is gone.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextlib.contextmanager
def _process(setup: Setup) -> Iterator[tuple[ProcessPoolExecutor, Setup]]:
    setup.scratch.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=setup.scratch) as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_process, (setup,)) as process,
    ):
        yield process, dataclasses.replace(setup, scratch=pathlib.Path(folder))


def isolated(function: Callable[..., Result], setup: Setup, *arguments: Any) -> Result:
    """Calls `function` in a new interpreter, with a scratch folder that is deleted afterwards."""
    with _process(setup) as (process, own_setup):
        return process.submit(function, own_setup, *arguments).result()


def _host(make: Callable[..., Any], *arguments: Any) -> int:
    _hosted.append(make(*arguments))
    return os.getpid()


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_hosted[0], method)(*arguments)


@contextlib.contextmanager
def hosted(make: Callable[..., Any], setup: Setup, *arguments: Any) -> Iterator[Remote]:
    """Makes an object as `isolated` would, and keeps it there.

    Its process is stopped between calls, so that its threads take nothing from another's turn.
    """
    with _process(setup) as (process, own_setup):
        pid = process.submit(_host, make, own_setup, *arguments).result()

        def send(number: signal.Signals) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

        def call(method: str, *values: Any) -> Any:
            send(signal.SIGCONT)
            result = process.submit(_call, method, *values).result()
            send(signal.SIGSTOP)
            return result

        send(signal.SIGSTOP)
        try:
            yield call
        finally:
            send(signal.SIGCONT)
