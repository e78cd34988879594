"""The command's help, argument parsing, JSON keys and exit codes."""

import re
import shlex
import shutil
import subprocess

import pytest

import replaydb
from support.command import result, run, strict_json

# The keys of --json are public: they may be added to, never renamed or removed.
KEYS = {
    "info": "path format steps capacity max_disk added episodes raw_bytes stored_bytes disk_bytes priority_alpha "
    "priority_eps writers fields checkpoints metadata",
    "episodes": "total episodes",
    "show": "png field width height steps episode",
    "report": "output episodes_charted mean_return best worst",
    "watch": "time steps capacity fill episodes disk_bytes add_rate sample_rate processes",
    "prune": "dry_run steps_dropped steps_kept episodes_dropped",
    "compact": "bytes_before bytes_after",
    "checkpoint": "checkpoints",
    "checkpoint list": "checkpoints",
    "checkpoint create": "dry_run name steps replaced",
    "checkpoint restore": "dry_run name steps steps_before",
    "checkpoint drop": "dry_run name steps",
    "clear": "dry_run steps_dropped checkpoints_dropped",
    "resize": "dry_run capacity capacity_before steps_dropped steps_kept",
    "verify": "ok full dry_run repaired steps_checked steps_damaged checkpoints_damaged problems",
    "copy": "destination steps bytes_copied bytes_reused",
    "merge": "destination steps declared metadata_left_out",
    "export": "output steps steps_missed by_episode fields",
    "plan": "capacity steps_measured stored_bytes_per_step raw_bytes_per_step stored_bytes disk_bytes "
    "disk_available_bytes ram_bytes ram_available_bytes in_ram_buffer_bytes rates recommendation",
}


def test_the_help_lists_exactly_these_commands():
    listed = re.findall(r"^  (\w+)  ", run("--help").stdout.lower().partition("subcommands:")[2], re.MULTILINE)
    assert set(listed) == {command.split()[0] for command in KEYS}
    assert run("--version").stdout == f"replaydb {replaydb.__version__}\n"


@pytest.mark.parametrize("command", KEYS)
def test_the_example_in_the_help_runs_as_text_and_as_json(command, recorded, tmp_path):
    example = re.search(r"Example:\s+replaydb (.*)", run(*command.split(), "--help").stdout)[1]
    assert example.startswith(command)
    for folder in ("text", "json"):
        for name in ("pong", "demos"):
            shutil.copytree(recorded, tmp_path / folder / "runs" / name)

    text = run(*shlex.split(example), cwd=tmp_path / "text")
    assert text.stdout.endswith("\n")
    assert text.stderr == ""
    output = run(*shlex.split(example), "--json", cwd=tmp_path / "json").stdout
    assert set(strict_json(output.splitlines()[0] if command == "watch" else output)) == set(KEYS[command].split())


@pytest.mark.parametrize("text", ["1e6", "1M", "1_000_000", "1,000,000", "1000k"])
def test_counts_as_people_type_them(path, text):
    assert result("resize", path, text)["capacity"] == result("info", path)["capacity"] == 1_000_000


@pytest.mark.parametrize(
    ("words", "size"),
    [(["10GB"], 10**10), (["10 GiB"], 10 << 30), (["10", "GiB"], 10 << 30), (["512m"], 512 << 20), (["1e9"], 10**9)],
)
def test_sizes_as_people_type_them(path, words, size):
    plan = result("plan", "--memory", *words, path, "--time", "0", "--threads", "1")
    assert plan["ram_bytes"] == size + (32 << 20)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "info"),
        ("inof STORE", "inof"),
        ("checkpoint undo STORE", "undo"),
        ("info", "STORE"),
        ("info STORE --jsno", "--jsno"),
        ("prune STORE --yes", "--keep-last"),
        ("prune STORE --yes --keep-last -5", "--keep-last"),
        ("prune STORE --yes --keep-last 1.5", "1.5"),
        ("prune STORE --yes --keep-last ''", "--keep-last"),
        ("prune STORE --yes --keep-last 40 --keep-last 1", "--keep-last"),
        ("prune STORE --yes --max-size 10XB", "10XB"),
        ("prune STORE --yes --older-than yesterday", "yesterday"),
        ("prune STORE --yes --return-below nan", "nan"),
        ("resize STORE 0 --yes", "at least 1"),
        ("checkpoint drop STORE --yes", "NAME"),
        ("checkpoint restore STORE '' --yes", "NAME"),
        ("episodes STORE --sort colour", "colour"),
        ("episodes STORE --ending happy", "happy"),
        ("show STORE --episode first", "first"),
        ("show STORE --field nothing", "nothing"),
        ("show STORE --id 3 --step 2", "--id"),
        ("show STORE --png a.png --frames 1M", "1024"),
        ("show STORE --png a.png --field reward", "(H, W)"),
        ("report STORE -o STORE/data.mdb", "inside the store"),
        ("show STORE --png STORE/../store/data.mdb", "inside the store"),
        ("export STORE -o STORE/npy", "inside the store"),
        ("watch STORE --interval 0", "--interval"),
        ("plan STORE --threads 0", "--threads"),
    ],
)
def test_bad_usage_names_the_cause_and_changes_nothing(path, line, named):
    before = (path / "data.mdb").read_bytes()
    done = run(*shlex.split(line.replace("STORE", "store")), code=2, cwd=path.parent)
    assert named in done.stderr
    assert done.stdout == ""
    assert (path / "data.mdb").read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("command", [command for command in KEYS if command != "checkpoint"])
def test_a_missing_store_is_named_and_not_created(command, tmp_path):
    example = re.search(r"Example:\s+replaydb (.*)", run(*command.split(), "--help").stdout)[1]
    done = run(*shlex.split(example), "--json", code=3, cwd=tmp_path)
    assert "runs/pong" in done.stderr
    assert done.stdout == ""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "line",
    [
        "show --step 45",
        "show --step -46",
        "show --episode 5",
        "show --episode 1 --step 3",
        "show --id 999999999",
        "episodes --checkpoint nope",
    ],
)
def test_what_is_not_there_exits_with_3(path, line):
    assert line.split()[-1] in run(*line.split(), path, code=3).stderr


def test_a_folder_of_something_else_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert str(tmp_path) in run("clear", tmp_path, "--yes", code=1).stderr
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_full_disk_exits_with_7(path):
    assert "No space" in run("report", path, "-o", "/dev/full", code=7).stderr
    with open("/dev/full", "w") as full:
        assert "No space" in run("info", path, stdout=full, code=7).stderr


def test_a_closed_pipe_ends_it_quietly(path):
    with subprocess.Popen(["true"], stdin=subprocess.PIPE) as reader:
        reader.wait()
        assert run("show", path, "--all", stdout=reader.stdin, code=-13).stderr == ""
