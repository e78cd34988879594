"""The commands work on a store that a trainer is writing, and on a read-only directory."""

import os
import signal
import subprocess

import numpy as np
import pytest

import replaydb
from support.command import Terminal, result, run, strict_json


def read_in_every_way(path, out, **options):
    size = result("info", path, **options)["steps"]
    assert result("episodes", path, "--sort", "length", **options)["episodes"]
    assert result("show", path, **options)["priority"] > 0
    assert result("show", path, "--episode", "-2", "--png", out / "a.png", **options)["steps"]
    assert result("report", path, "-o", out / "page.html", **options)["best"]
    assert result("watch", path, "--count", "1", "--interval", "10ms", **options)["steps"] == size
    assert result("verify", path, "--full", **options)["ok"]
    assert result("plan", path, "--time", "10ms", **options)["rates"]
    assert result("prune", path, "--keep-last", "5", "--dry-run", **options)["steps_kept"] == 5
    assert result("copy", path, out / "copy", **options)["steps"] == size
    assert result("export", path, "-o", out / "npy", **options)["steps"] > 0
    with replaydb.open(out / "copy") as copy:
        assert (np.diff(copy[:]["t"]) == 1).all()


def test_beside_a_trainer(start_trainer, tmp_path):
    path, pid = start_trainer()
    read_in_every_way(path, tmp_path)
    assert result("info", path)["writers"] == [pid]
    assert str(pid) in run("compact", path, code=4).stderr
    assert str(pid) in run("checkpoint", "create", path, "now", code=4).stderr


def test_on_a_read_only_directory(path, tmp_path):
    # Root must give up its right to ignore permissions.
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    for file in path.iterdir():
        file.chmod(0o444)
    path.chmod(0o555)
    try:
        assert subprocess.run([*prefix, "touch", path / "data.mdb", path / "new"], capture_output=True).returncode == 1
        read_in_every_way(path, tmp_path, prefix=prefix)
        assert str(path) in run("clear", path, "--yes", code=1, prefix=prefix).stderr
    finally:
        path.chmod(0o755)


@pytest.mark.parametrize("order", [(), ("--by-episode",)])
def test_an_export_beside_evictions_has_whole_steps_once(start_trainer, tmp_path, order):
    path, _ = start_trainer()
    index = result("export", path, "-o", tmp_path / "npy", *order)
    t = np.load(tmp_path / "npy/t.npy")
    assert (len(t), index["steps"], index["steps_missed"]) == (20_000, 20_000, 0)
    assert (np.diff(t) == 1).all()
    np.testing.assert_array_equal(np.load(tmp_path / "npy/image.npy")[:, 3, 3], t % 251)


def test_a_checkpoint_beside_writers_that_share(start_trainer):
    path, _ = start_trainer(shared=True)
    assert result("checkpoint", "create", path, "now")["steps"] == 20_000


def test_watch_follows_a_trainer(start_trainer):
    path, pid = start_trainer()
    lines = run("watch", path, "--json", "--count", "2", "--interval", "400ms").stdout.splitlines()
    first, second = map(strict_json, lines)
    [before], [after] = first["processes"], second["processes"]
    assert (second["fill"], after["pid"], after["writer"]) == (1, pid, True)
    assert second["add_rate"] == pytest.approx(
        (after["added"] - before["added"]) / (second["time"] - first["time"]), 0.3
    )
    assert second["sample_rate"] > 2 * second["add_rate"] > 0
    assert after["resident_bytes"] > 10 << 20
    assert after["memory_bytes"] > 0
    assert 0 <= after["cache_hit_rate"] <= 1
    assert after["wait_seconds"] == 0

    with Terminal("watch", path, "--interval", "50ms") as terminal:
        terminal.expect(f"{pid}  writer")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 0
        assert terminal.screen.startswith("\x1b[H\x1b[J")
