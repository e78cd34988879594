"""The maintenance commands: prune, compact, checkpoint, clear, resize, verify, copy and merge."""

import signal
import subprocess
import time

import numpy as np
import pytest
from scipy import stats

import replaydb
from support.command import Terminal, result, run

EVERYTHING = list(range(45)), {"phase-1": list(range(13))}

# Each command that drops data, and the live steps and checkpoints that it leaves.
DROPPING = {
    "prune STORE --keep-last 5": (list(range(40, 45)), EVERYTHING[1]),
    "prune STORE --max-size 0": ([], EVERYTHING[1]),
    "prune STORE --older-than 0s": ([], EVERYTHING[1]),
    "prune STORE --return-below -0.5": ([*range(10), *range(13, 45)], EVERYTHING[1]),
    "prune STORE --shorter-than 8": ([*range(10), *range(13, 33), *range(40, 45)], EVERYTHING[1]),
    "clear STORE": ([], EVERYTHING[1]),
    "clear STORE --checkpoints": ([], {}),
    "resize STORE 4": (list(range(41, 45)), EVERYTHING[1]),
    "checkpoint restore STORE phase-1": (list(range(13)), EVERYTHING[1]),
    "checkpoint restore STORE": (list(range(13)), EVERYTHING[1]),
    "checkpoint drop STORE phase-1": (EVERYTHING[0], {}),
    "checkpoint create STORE phase-1": (EVERYTHING[0], {"phase-1": EVERYTHING[0]}),
}


def words(line, path):
    return [path if word == "STORE" else word for word in line.split()]


def steps(path, checkpoint=None):
    with replaydb.open(path, mode="r", checkpoint=checkpoint) as store:
        return store[:]["t"].tolist() if len(store) else []


def contents(path):
    with replaydb.open(path, mode="r") as store:
        return steps(path), {checkpoint.name: steps(path, checkpoint.name) for checkpoint in store.checkpoints()}


@pytest.mark.parametrize("line", DROPPING)
def test_dropping_needs_yes_and_has_a_dry_run(path, line):
    command = words(line, path)
    before = (path / "data.mdb").read_bytes()
    assert "--yes" in run(*command, code=6).stderr
    assert "--yes" in run(*command, code=6, stdin=None, input="y\n").stderr
    assert run(*command, "--dry-run").stdout.startswith("Would")
    foreseen = result(*command, "--dry-run", "--yes")
    assert (path / "data.mdb").read_bytes() == before

    assert result(*command, "--yes") == {**foreseen, "dry_run": False}
    assert contents(path) == DROPPING[line]
    assert foreseen.get("steps_dropped", 45 - len(steps(path))) == 45 - len(steps(path))


@pytest.mark.parametrize("line", [*DROPPING, "verify STORE --repair"])
def test_a_live_writer_is_refused(path, line):
    with replaydb.open(path) as store:
        store.update_priorities(store[:1].ids, [1.0])
        [pid] = result("info", path)["writers"]
        assert str(pid) in run(*words(line, path), "--yes", code=4).stderr
        run(*words(line, path), "--dry-run")
    assert contents(path) == EVERYTHING


@pytest.mark.parametrize(
    "line", ["prune STORE --keep-last 45 --older-than 2h", "resize STORE 45", "verify STORE --repair"]
)
def test_what_drops_nothing_does_not_ask(path, line):
    run(*words(line, path))
    assert contents(path) == EVERYTHING


@pytest.mark.parametrize(
    ("answer", "agreed"), [("y\n", True), (" YES\n", True), ("n\n", False), ("\n", False), ("\x04", False)]
)
def test_a_terminal_is_asked(path, answer, agreed):
    with Terminal("prune", path, "--keep-last", "5") as terminal:
        terminal.expect("This will drop 40 steps and keep 5. Go ahead? [y/N]")
        terminal.type(answer)
        assert terminal.finish() == (0 if agreed else 6)
    assert len(steps(path)) == (5 if agreed else 45)


def test_an_interrupt_at_the_question(path):
    with Terminal("clear", path) as terminal:
        terminal.expect("[y/N]")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == -signal.SIGINT
    assert contents(path) == EVERYTHING


@pytest.mark.parametrize(
    "line", ["clear STORE", "resize STORE 40", "checkpoint restore STORE", "prune STORE --keep-last 5"]
)
@pytest.mark.parametrize("still_open", [True, False])
def test_a_writer_that_comes_during_the_question_loses_nothing(path, line, still_open):
    with Terminal(*words(line, path)) as terminal, replaydb.open(path) as store:
        terminal.expect("[y/N]")
        store.extend(store[-1:])
        if not still_open:
            store.close()
        terminal.type("y\n")
        assert terminal.finish() == 4
    assert steps(path) == [*range(45), 44]


@pytest.mark.parametrize("line", ["verify STORE --full", "compact STORE", "copy STORE OUT", "export STORE -o OUT"])
def test_progress_goes_to_a_terminal_and_not_into_the_result(path, tmp_path, line):
    command = [tmp_path / "out" if word == "OUT" else word for word in words(line, path)]
    with Terminal(*command, "--json", stdout=subprocess.PIPE) as terminal:
        assert terminal.finish() == 0
        assert "% [" in terminal.screen
        assert terminal.screen.endswith("\r\x1b[K")
        assert terminal.process.stdout.read().startswith(b"{")


@pytest.mark.slow
def test_older_than_takes_only_the_old(tmp_path):
    with replaydb.open(tmp_path / "store", capacity=10) as store:
        store.add(t=0)
        store.flush()
        time.sleep(2)
        between = time.time() - 1
        store.add(t=1)
    run("prune", tmp_path / "store", "--older-than", f"{time.time() - between:.3f}s", "--yes")
    assert steps(tmp_path / "store") == [1]


def test_after_pruning_the_middle_sampling_is_uniform_and_crosses_no_gap(tmp_path):
    t = np.arange(200)
    kept = t // 10 % 3 != 1
    with replaydb.open(tmp_path / "store", capacity=200) as store:
        store.extend(t=t, next_t=t + 1, reward=np.where(kept, 1.0, -1.0), done=t % 10 == 9)
    assert result("prune", tmp_path / "store", "--return-below", "0", "--yes")["episodes_dropped"] == 7

    with replaydb.open(tmp_path / "store", seed=0) as store:
        batch = store.sample(26_000, n_step=4, gamma=1)
        windows = store.sample_sequences(2000, 14, across_episodes=True)["t"]
    counts = np.bincount(batch["t"], minlength=200)
    assert not counts[~kept].any()
    assert stats.chisquare(counts[kept]).pvalue > 1e-3
    np.testing.assert_array_equal(batch["reward"], np.minimum(4, 10 - batch["t"] % 10))
    assert (np.diff(windows) == 1).all()


def test_a_checkpoint_keeps_priorities(path):
    assert result("checkpoint", "create", path, "mine")["replaced"] is False
    run("clear", path, "--yes")
    run("checkpoint", "restore", path, "mine", "--yes")
    run("resize", path, "10", "--yes")
    with replaydb.open(path, priority_alpha=0.6) as store:
        np.testing.assert_allclose(store.priorities(store[:].ids), np.arange(36, 46), rtol=1e-5)
    assert [entry["name"] for entry in result("checkpoint", "list", path)["checkpoints"]] == ["phase-1", "mine"]
    assert [entry["steps"] for entry in result("checkpoint", "list", path, "mine")["checkpoints"]] == [45]
    assert "'other'" in run("checkpoint", "restore", path, "other", "--yes", code=3).stderr


@pytest.fixture
def noise(tmp_path):
    """A store of 12 MB, and its images."""
    images = np.random.default_rng(0).integers(0, 256, (3000, 64, 64), np.uint8)
    with replaydb.open(tmp_path / "noise", capacity=10_000) as store:
        store.extend(t=np.arange(3000), image=images)
    return tmp_path / "noise", images


def test_compact_shrinks_the_directory(noise):
    path, _ = noise
    run("prune", path, "--keep-last", "10", "--yes")
    before = (path / "data.mdb").stat().st_size
    sizes = result("compact", path)
    assert sizes["bytes_after"] < sizes["bytes_before"]
    assert (path / "data.mdb").stat().st_size < before / 2
    assert steps(path) == list(range(2990, 3000))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_compact_is_safe_to_stop(noise, number):
    path, _ = noise
    with Terminal("compact", path) as terminal:
        terminal.expect("Compacting")
        terminal.process.send_signal(number)
        assert terminal.finish() in (0, -number)
    assert result("verify", path, "--full")["steps_checked"] == 3000
    run("compact", path)
    assert steps(path) == list(range(3000))


def test_verify_finds_a_flipped_byte_and_repair_drops_little(noise):
    path, images = noise
    assert result("verify", path)["ok"]
    data = bytearray((path / "data.mdb").read_bytes())
    data[data.index(images[1500].tobytes()[:64])] ^= 1
    (path / "data.mdb").write_bytes(data)

    quick = result("verify", path, "--quick")
    assert not quick["full"] and quick["steps_checked"] < 100
    run("verify", path, "--quick", "--repair", code=2)
    found = result("verify", path, code=5)
    assert found == result("verify", path, "--full", code=5)
    assert (found["ok"], found["repaired"]) == (False, False)
    assert found["problems"]
    assert "would drop" in run("verify", path, "--repair", "--dry-run", code=5).stdout
    assert "--yes" in run("verify", path, "--repair", code=6).stderr
    run("export", path, "-o", path.parent / "npy", code=5)
    assert (path / "data.mdb").read_bytes() == data

    repair = result("verify", path, "--repair", "--yes")
    assert repair["repaired"]
    kept = steps(path)
    assert 1500 not in kept
    assert 3000 - len(kept) == repair["steps_damaged"] == found["steps_damaged"] < 1000
    assert result("verify", path, "--full")["ok"]


def test_a_repeated_copy_takes_only_what_is_new(noise, tmp_path):
    path, images = noise
    first = result("copy", path, tmp_path / "copy")
    with replaydb.open(path) as store:
        store.add(t=3000, image=images[0])
    second = result("copy", path, tmp_path / "copy")
    assert second["bytes_copied"] < first["bytes_copied"] / 2 < second["bytes_reused"]
    assert steps(tmp_path / "copy") == list(range(3001))


def test_copy_of_a_checkpoint_and_merge(path, tmp_path):
    assert result("copy", path, tmp_path / "early", "--checkpoint", "phase-1")["steps"] == 13
    assert result("merge", path, tmp_path / "early", "-o", tmp_path / "all")["steps"] == 58
    assert steps(tmp_path / "all") == [*range(45), *range(13)]
    run("merge", "-o", tmp_path / "few", path, tmp_path / "early", "--capacity", "15")
    assert steps(tmp_path / "few") == [43, 44, *range(13)]
    run("merge", tmp_path / "early", "-o", path, code=1)
    assert contents(path) == EVERYTHING
