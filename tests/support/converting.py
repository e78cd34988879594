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
    """Runs the converter. Returns the exit code, stdout and stderr."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return code, out.getvalue(), err.getvalue()


def succeed(*arguments):
    code, out, err = run(*arguments, "--json")
    assert (code, err) == (0, ""), err
    return json.loads(out)


def fail(*arguments):
    """Runs a conversion that must fail. Returns the exit code and the message."""
    code, out, err = run(*arguments)
    assert code != 0 and out == "" and len(err.splitlines()) == 1
    return code, err


def contents(path):
    """Returns all the steps of a store, and its episodes' lengths."""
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
    """Imports into a new store beside the source. Returns the result, all the steps, and the episodes' lengths."""
    store = next(path for index in range(99) if not (path := source.parent / f"store-{index}").exists())
    return succeed("import", source, store, *options), *contents(store)


def refused(source, *options):
    """Runs an import that must fail and leave nothing behind. Returns the exit code and the message."""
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
    """By how many bytes the memory of a new process grows while it runs the command."""
    out = subprocess.check_output([sys.executable, "-c", _PEAK_GROWTH, str(code), *map(str, arguments)], text=True)
    return int(out.split()[-1])
