"""The C++ calls beside plain vectors. native.cpp makes the calls, a run of them for each line that it is sent."""

from __future__ import annotations

import functools
import subprocess

from measure import Setup

from sweep.case import Case, Cases

# The call, the steps in each, and the calls in a run.
_CALLS = (("add", 1, 10_000), ("extend", 1000, 10), ("sample", 1, 5000), ("sample", 256, 200), ("sample", 8192, 10))


def calls(setup: Setup) -> Cases:
    program = setup.built("sweep_native")
    for floats in (17, 200):
        command = [program, setup.scratch / str(floats), str(floats), str(max(setup.scaled(2e7 / floats), 1000))]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as driver:

            def run(*words: object, driver: subprocess.Popen[str] = driver) -> None:
                print(*words, file=driver.stdin, flush=True)
                if driver.stdout is None or not driver.stdout.readline():
                    raise RuntimeError(f"{program} has ended")

            for call, steps, repeats in _CALLS:
                yield Case(
                    f"C++, {floats} floats: {call} of {steps:,}",
                    functools.partial(run, "store", call, steps, repeats),
                    "std::vector",
                    functools.partial(run, "vectors", call, steps, repeats),
                    finish=None if call == "sample" else functools.partial(run, "store", "flush", 0, 1),
                    repeats=repeats,
                )
