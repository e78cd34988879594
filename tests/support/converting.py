"""Runs replaydb-convert in this process, and reads back what it wrote."""

import contextlib
import io
import json
import subprocess
import sys

import numpy as np

import replaydb
from replaydb.convert import main


def run(*arguments):
    """The exit code, stdout and stderr."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return code, out.getvalue(), err.getvalue()


def succeed(*arguments):
    code, out, err = run(*arguments, "--json")
    assert (code, err) == (0, ""), err
    return json.loads(out)


def fail(*arguments):
    """The exit code and the message."""
    code, out, err = run(*arguments)
    assert code != 0 and out == "" and len(err.splitlines()) == 1
    return code, err


def contents(path):
    """All steps, and the episodes' lengths."""
    with replaydb.open(path, mode="r") as store:
        return store[:], [len(episode) for episode in store.episodes()]


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    else:
        np.testing.assert_array_equal(found, expected, strict=isinstance(expected, np.ndarray))


def imported(source, *options):
    """The result, all steps, and the episodes' lengths, of a new store beside the source."""
    store = next(path for index in range(99) if not (path := source.parent / f"store-{index}").exists())
    return succeed("import", source, store, *options), *contents(store)


def refused(source, *options):
    """The exit code and the message. Nothing is left beside the source."""
    before = set(source.parent.iterdir())
    code, message = fail("import", source, source.parent / "refused", *options)
    assert set(source.parent.iterdir()) == before
    return code, message


def noted(result, text):
    return any(text in note for note in result["notes"])


def flat(values):
    return np.ravel(values).tolist()


_PEAK_GROWTH = """
import sys, av, h5py, pyarrow.parquet
from replaydb.convert import main
def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
before = peak()
assert main(sys.argv[2:]) == int(sys.argv[1])
print(peak() - before)
"""


def peak_growth(*arguments, code=0):
    """Of the memory of a new process that runs the command, in bytes."""
    out = subprocess.check_output([sys.executable, "-c", _PEAK_GROWTH, str(code), *map(str, arguments)], text=True)
    return int(out.split()[-1])
