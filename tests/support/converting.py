"""Runs replaydb-convert in this process, and reads back what it wrote."""

import contextlib
import io
import json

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
    assert (code, err) == (0, "")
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
