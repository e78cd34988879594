"""What `open` accepts and refuses, and who may write."""

import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import time

import pytest

import replaydb
from replaydb import Field
from support.batches import counted, counting


def contents(directory):
    return {entry: entry.is_file() and entry.read_bytes() for entry in directory.rglob("*")}


@pytest.fixture
def filled(path):
    with replaydb.open(path, capacity=100, priority_alpha=0.5, priority_eps=0.25) as store:
        store.extend(counting(0, 5))
        store.checkpoint("saved")


@pytest.mark.parametrize("capacity", [1_000_000, 1e6, "1e6", "1M", "1_000_000"], ids=repr)
def test_a_capacity_is_written_as_people_write_it(open_store, capacity):
    assert open_store("new/parents/store", capacity=capacity).capacity == 1_000_000


@pytest.mark.parametrize("memory", [2**20, 2e8, "1MiB", "64MiB", "2 GB", "512m", "1.5 GiB"], ids=repr)
def test_a_size_is_written_as_people_write_it(open_store, memory):
    store = open_store(max_disk=memory, memory=memory)
    store.add(x=1)
    assert (len(store), store.capacity) == (1, None)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"capacity": 0}, "capacity"),
        ({"capacity": -1}, "capacity"),
        ({"capacity": 1.5}, "capacity"),
        ({"capacity": True}, "capacity"),
        ({"capacity": "lots"}, "lots"),
        ({"capacity": float("inf")}, "capacity"),
        ({"capacity": float("nan")}, "capacity"),
        ({"max_disk": 0}, "max_disk"),
        ({"max_disk": "9 parsecs"}, "9 parsecs"),
        ({"memory": "64 MiBs"}, "64 MiBs"),
        ({"memory": ""}, "memory"),
        ({"memory": "-1GB"}, "-1GB"),
        ({"memory": "1e30"}, "1e30"),
        ({"memory": 64}, r"memory.*1(\.0)? ?MiB"),
        ({"memory": None}, "memory"),
        ({"mode": "w"}, "mode"),
        ({"seed": 1.5}, "seed"),
        ({"threads": 0}, "threads"),
        ({"threads": 2**40}, "threads"),
        ({"priority_alpha": -1}, "priority_alpha"),
        ({"priority_alpha": float("nan")}, "priority_alpha"),
        ({"priority_alpha": 1, "priority_eps": -1}, "priority_eps"),
        ({"commit_interval": -1}, "commit_interval"),
        ({"commit_interval": float("nan")}, "commit_interval"),
        ({"busy_timeout": -1}, "busy_timeout"),
        ({"checkpoint": "saved"}, "checkpoint"),
        ({"fields": {"obs": (3,)}}, "obs"),
        ({"fields": {"obs": Field((3, None))}}, "obs"),
        ({"fields": {"obs": Field((), object)}}, "obs"),
        ({"fields": {"reward": Field((), "int32")}}, "reward"),
        ({"limiter": 2}, "limiter"),
        ({"limiter": replaydb.Limiter(0)}, "samples_per_insert"),
        ({"limiter": replaydb.Limiter(1, min_size=11)}, "min_size"),
    ],
    ids=str,
)
def test_a_bad_option_is_named_and_creates_nothing(path, options, named):
    with pytest.raises((ValueError, TypeError), match=named):
        replaydb.open(path, **{"capacity": 10, **options})
    assert not path.exists()


@pytest.mark.parametrize("options", [{}, {"mode": "r"}, {"mode": "r", "capacity": 10}], ids=str)
def test_a_missing_store_is_named_and_not_created(path, options):
    with pytest.raises(FileNotFoundError, match=str(path)) as caught:
        replaydb.open(path, **options)
    assert isinstance(caught.value, replaydb.NotFoundError)
    assert not path.exists()


def test_mode_x_creates_only(open_store, path):
    path.mkdir()
    open_store(mode="x", capacity=10).add(x=1)
    with pytest.raises(FileExistsError, match=str(path)):
        open_store(mode="x", capacity=10)


@pytest.mark.parametrize("other", ["store", "store/notes.txt", "store/data.mdb", "store/replaydb.json", "store/a/b"])
@pytest.mark.parametrize("mode", ["a", "x", "r"])
def test_a_path_that_holds_something_else_is_left_untouched(tmp_path, path, other, mode):
    (tmp_path / other).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / other).write_text("a year of work")
    before = contents(tmp_path)
    with pytest.raises(replaydb.Error, match=str(path)):
        replaydb.open(path, capacity=10, mode=mode)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["with space", "ünï 数据", os.fsdecode(b"not utf-8 \xff")], ids=ascii)
def test_any_directory_name_works_also_in_errors(open_store, tmp_path, name):
    with pytest.raises(replaydb.NotFoundError):
        open_store(name)
    with open_store(name, capacity=10) as store:
        store.add(x=1)
        assert store.path == tmp_path / name
    assert len(open_store(name)) == 1


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with replaydb.open("relative", capacity=10) as store:
        monkeypatch.chdir("/")
        store.add(x=1)
        with pickle.loads(pickle.dumps(store)) as twin:
            assert len(twin) == 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"capacity": 50}, "resize"),
        ({"priority_alpha": 0.7}, "priority_alpha"),
        ({"priority_alpha": 0.5, "priority_eps": 1e-6}, "priority_eps"),
        ({"fields": {"obs": Field((2,))}}, "obs"),
        ({"fields": {"obs": Field(dtype="int32")}}, "obs"),
        ({"fields": {"obs": Field(optional=True)}}, "obs"),
        ({"fields": {"reward": Field(store_as="float16")}}, "reward"),
        ({"fields": {"extra": Field((), "int8")}}, "extra"),
    ],
    ids=str,
)
def test_a_differing_setting_is_named_and_changes_nothing(open_store, filled, options, named):
    with pytest.raises(replaydb.SchemaError, match=named):
        open_store(**options)
    store = open_store(capacity=100, priority_alpha=0.5, fields={"obs": Field((), "int64")})
    assert len(store) == 5
    assert store.stats()["least_mass"] == pytest.approx(1.25**0.5)


def test_declarations_are_stored_before_the_first_step(open_store):
    open_store(capacity=10, fields={"x": Field(dtype="float64")}).close()
    store = open_store()
    store.add(x=0.1)
    assert store[0]["x"].item() == 0.1


CHANGES = {
    "add": lambda store: store.add(counted(5)),
    "add_batch": lambda store: store.add_batch(counting(5, 7)),
    "extend": lambda store: store.extend(counting(5, 7)),
    "end_episode": lambda store: store.end_episode(),
    "update_priorities": lambda store: store.update_priorities(store[:1].ids, [2]),
    "checkpoint": lambda store: store.checkpoint(),
    "restore": lambda store: store.restore(),
    "drop_checkpoint": lambda store: store.drop_checkpoint("saved"),
    "clear": lambda store: store.clear(),
    "resize": lambda store: store.resize(2),
}


def assert_unchanged(store):
    assert store.priorities(store[:].ids).tolist() == pytest.approx([1] * 5)
    assert [checkpoint.name for checkpoint in store.checkpoints()] == ["saved"]


def test_a_reader_refuses_every_change(open_store, filled):
    reader = open_store(mode="r", priority_alpha=0.5)
    for change in CHANGES.values():
        with pytest.raises(replaydb.ReadOnlyError, match="mode"):
            change(reader)
    assert_unchanged(reader)


WRITER = """
import sys
import replaydb
store = replaydb.open(sys.argv[1], shared=sys.argv[2] == "True")
store.end_episode()
print(flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def other_writer(path, *, shared):
    command = [sys.executable, "-c", WRITER, path, str(shared)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


@pytest.mark.parametrize(("theirs", "ours"), [(False, False), (True, False), (False, True)])
def test_a_second_process_may_read_but_not_write_unless_both_share(open_store, path, filled, theirs, ours):
    with other_writer(path, shared=theirs) as process:
        store = open_store(shared=ours, priority_alpha=0.5)
        for change in CHANGES.values():
            with pytest.raises(replaydb.BusyError, match=str(process.pid)):
                change(store)
        assert_unchanged(store)
    store.add(counted(5))
    assert len(store) == 6


def test_clear_and_restore_refuse_beside_a_shared_writer(open_store, path, filled):
    with other_writer(path, shared=True):
        store = open_store(shared=True)
        store.add(counted(5))
        for change in (store.clear, store.restore):
            with pytest.raises(replaydb.BusyError):
                change()
        assert len(store) == 6


def test_two_handles_of_one_process_both_write_each_to_its_own_streams(open_store):
    first, second = open_store(capacity=100), open_store()
    for t in range(3):
        for offset, store in ((0, first), (10, second)):
            store.add(obs=offset + t)
            store.flush()
    second.close()
    first.add(obs=3)
    assert [episode.read()["obs"].tolist() for episode in first.episodes()] == [[0, 1, 2, 3], [10, 11, 12]]


def test_the_later_of_two_first_steps_must_fit_the_earlier(open_store):
    first, second = open_store(capacity=100), open_store()
    first.add(obs=[1, 2])
    with pytest.raises(replaydb.SchemaError, match="obs"):
        second.add(obs=[1, 2, 3])


def test_an_idle_writers_steps_become_visible_by_themselves(open_store):
    writer, reader = open_store(capacity=10, commit_interval=0.02), open_store(mode="r")
    writer.add(x=1)
    reader.wait(1, timeout=30)
    assert reader[0]["x"] == 1


def test_wait_times_out(store):
    store.add(x=1)
    store.wait(1, timeout=0)
    start = time.monotonic()
    with pytest.raises(TimeoutError):
        store.wait(2, timeout=0.05)
    assert time.monotonic() - start >= 0.05


def test_a_copy_of_a_closed_directory_is_a_store_of_its_own(open_store, path, filled):
    shutil.copytree(path, path.with_name("copy"))
    original, copy = open_store(), open_store("copy")
    original.clear()
    copy.add(counted(5))
    copy.flush()
    assert (len(original), copy[:]["obs"].tolist()) == (0, list(range(6)))


def test_a_store_can_be_deleted_and_created_again(open_store, path, filled):
    assert len(open_store(mode="r")) == 5
    shutil.rmtree(path)
    store = open_store(capacity=3)
    store.add(other=1)
    store.flush()
    assert list(open_store()[:]) == ["other"]


def test_dropping_the_last_reference_commits_and_releases_everything(path, filled):
    def open_files():
        return len(os.listdir("/proc/self/fd"))

    before = open_files()
    for t in range(5, 10):
        replaydb.open(path).add(counted(t))
    assert open_files() <= before
    assert replaydb.prune(path, keep_last=8)["steps_dropped"] == 2


def test_a_closed_handle_says_so(open_store, filled):
    store = open_store(priority_alpha=0.5)
    store.close()
    store.close()
    assert store.closed
    for call in (*CHANGES.values(), len, lambda store: store.sample(1), lambda store: store.stats()):
        with pytest.raises(ValueError, match="closed"):
            call(store)


@pytest.mark.parametrize("made", ["anew", "from a copy"])
def test_only_the_old_handle_fails_when_its_store_is_made_again(open_store, path, filled, made):
    shutil.copytree(path, path.with_name("copy"))
    old = replaydb.open(path, commit_interval=3600)
    old.add(counted(50))
    shutil.rmtree(path)
    if made == "from a copy":
        path.with_name("copy").rename(path)
    new = open_store(capacity=3 if made == "anew" else None)
    new.add(counted(5))
    new.checkpoint("first")
    new.restore("first")
    with pytest.raises((replaydb.NotFoundError, replaydb.BusyError)):
        old.close()
    assert open_store()[:]["obs"].tolist() == ([5] if made == "anew" else list(range(6)))
