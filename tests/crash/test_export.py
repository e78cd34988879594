"""`replaydb export` writes the steps that the store had at its start, whatever a writer does meanwhile."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
from crash import steps
from crash.processes import PATIENCE, until

import replaydb
from support.command import argv

STEPS = 10_000


def write(store, first, end):
    for key in range(first, end, 1000):
        store.extend(steps.make(range(key, key + 1000)))
        store.flush()


def export_across(path, output, change, *options):
    """The command is stopped from the moment that it begins to write until `change` returns."""
    with subprocess.Popen(argv("export", path, "-o", output, *options), stderr=subprocess.PIPE, text=True) as export:
        until(lambda: (output / "steps").exists(), pause=0)
        export.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, export.pid, os.WSTOPPED | os.WNOWAIT)
        assert not (output / "export.json").exists()
        try:
            change()
        finally:
            export.send_signal(signal.SIGCONT)
        return export.communicate(timeout=PATIENCE)[1], export.returncode


@pytest.mark.parametrize("options", [(), ("--by-episode",), ("--checkpoint", "early")], ids=str)
def test_it_holds_steps_that_are_updated_dropped_evicted_and_cleared(path, scratch, options):
    def change():
        store.update(ids, steps.make_labels(range(STEPS), 2))
        store.drop_checkpoint("early")
        write(store, STEPS, 2 * STEPS)
        store.clear()
        write(store, 0, 3000)

    store = replaydb.open(path, capacity=STEPS)
    write(store, 0, STEPS)
    ids = store.read(np.arange(STEPS), fields=[]).ids
    store.add_field("label", replaydb.Field((40, 40), "uint8"))
    store.update(ids, steps.make_labels(range(STEPS), 1))
    store.checkpoint("early")
    assert export_across(path, scratch / "out", change, *options) == ("", 0)
    assert json.loads((scratch / "out/export.json").read_text())["steps_missed"] == 0
    for name, values in (steps.make(range(STEPS)) | steps.make_labels(range(STEPS), 1)).items():
        assert np.array_equal(np.load(scratch / "out" / f"{name}.npy"), values), name


def test_it_fails_beside_a_writer_that_cannot_see_its_lock(path, scratch):
    store = replaydb.open(path, capacity=STEPS)
    write(store, 0, STEPS)
    (path / "replaydb.lock").unlink()
    message, code = export_across(path, scratch / "out", lambda: write(store, STEPS, 3 * STEPS))
    assert code == 4 and "make a checkpoint" in message and not (scratch / "out").exists()
