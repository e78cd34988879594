"""The parts of replaydb.ray that need no cluster: a shard across crashes, the check of steps, and placement."""

import multiprocessing
import os
import signal

import numpy as np
import pytest

import replaydb
from replaydb import Field
from replaydb.ray import _directory, _placement, _rows
from replaydb.ray._schema import Schema, gather
from replaydb.ray._shard import STREAMS, Chunk, Shard

OPTIONS = {"commit_interval": 1000.0}


def chunk(writer, start, stop):
    t = np.arange(start, stop)
    return Chunk({("steps", "t"): t + 100 * writer, STREAMS: t % 2}, position=start)


# Each of three writers sends 8 steps: (writer, chunks).
MESSAGES = [(0, [(0, 3), (3, 5)]), (1, [(0, 2)]), (2, [(0, 8)]), (1, [(2, 4), (4, 8)]), (0, [(5, 8)])]


def send(shard, messages):
    return [shard.write(str(w), 0, [chunk(w, *span) for span in spans], False, {}) for w, spans in messages]


def crash(path, committed):
    """Dies after all of MESSAGES, of which a background commit caught the first `committed` steps."""
    shard = Shard(path, 0, OPTIONS)
    store, add_batch = shard.store, shard.store.add_batch

    def add_one_by_one(steps, streams, priority):
        for row in range(len(streams)):
            add_batch(t=steps["t"][row : row + 1], streams=streams[row : row + 1])
            if len(store) == committed:
                store.flush()

    store.add_batch = add_one_by_one
    send(shard, MESSAGES)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def shard(tmp_path):
    shard = Shard(str(tmp_path), 0, OPTIONS)
    shard.create(1000)
    yield shard
    shard.close()


def by_writer(shard):
    t = shard.store[:]["t"]
    return [(t[t // 100 == writer] % 100).tolist() for writer in range(3)]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("committed", [0, 1, 3, 5, 6, 10, 15, 18, 24])
def test_a_crash_anywhere_in_a_message_is_repaired_by_sending_again(shard, tmp_path, committed):
    child = multiprocessing.get_context("fork").Process(target=crash, args=(str(tmp_path), committed))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and len(shard.store) == committed
    assert sum(receipt.stored for receipt in send(shard, [(writer, []) for writer in range(3)])) == committed
    send(shard, MESSAGES[::-1])  # these leave gaps, and must wait
    send(shard, MESSAGES * 2)
    assert by_writer(shard) == [list(range(8))] * 3


def test_a_repeat_does_not_bring_back_what_restore_dropped(shard):
    send(shard, MESSAGES[:1])
    shard.checkpoint("early", None)
    send(shard, MESSAGES[1:3])
    shard.restore("early")
    send(shard, MESSAGES)
    assert by_writer(shard) == [list(range(8)), list(range(2, 8)), []]


def test_a_refused_chunk_is_reported_and_does_not_shift_the_count(shard):
    bad = chunk(0, 2, 4)
    bad.rows["steps", "t"] = np.zeros((2, 3))
    receipt = shard.write("0", 0, [chunk(0, 0, 2), bad, chunk(0, 4, 6)], False, {})
    assert receipt.stored == 6 and receipt.refusal.startswith("2 steps were not stored")
    shard._release()  # the store commits, and the ledger is left as a crash leaves it
    assert send(shard, [(0, [(4, 8)])])[0].stored == 8
    assert by_writer(shard)[0] == [0, 1, 4, 5, 6, 7]


def test_a_shard_has_one_owner_even_while_it_is_empty(shard, tmp_path, monkeypatch):
    monkeypatch.setattr("replaydb.ray._shard._HANDOVER_SECONDS", 0)
    assert shard.masses().steps == 0
    with pytest.raises(replaydb.BusyError, match="pass its handle"):
        Shard(str(tmp_path), 0, OPTIONS).masses()


def test_the_first_fields_agreed_bind_an_empty_shard(shard):
    fields = {"t": Field((), "int16")}
    assert shard.agree(fields) == shard.agree({"t": Field((), "float32")}) == fields
    send(shard, MESSAGES[:1])
    assert shard.store[:]["t"].dtype == np.int16


DECLARATIONS = [
    *(Field((), dtype) for dtype in ("bool", "uint8", "int64", "uint64", "float16", "float32", "float64", "complex64")),
    Field((), "float32", store_as="float16"),
    Field((2,), "int8"),
    Field((2,), "float32", optional=True),
    Field((None,), "uint8"),
    Field((None, 2), "float32", optional=True),
]
VALUES = [
    *(
        None,
        True,
        0,
        1,
        2,
        -1,
        300,
        2**24 + 1,
        2**53 + 1,
        2**63,
        0.5,
        1.0,
        7e4,
        1e39,
        float("nan"),
        float("inf"),
        "text",
    ),
    *(1j, 1 + 0j, np.int8(-1), np.float64(0.1), np.uint64(2**64 - 1), [], [1], [1, 2], [1, 2.5], [[1, 2]] * 3),
]


def outcome(call):
    try:
        call()
    except replaydb.SchemaError:
        return "refused"
    return "added"


@pytest.mark.parametrize("field", DECLARATIONS, ids=lambda field: f"{field.dtype}{field.shape}")
def test_a_handle_takes_and_refuses_what_a_store_does(tmp_path, field):
    direct, through = (replaydb.open(tmp_path / name, capacity=1000, fields={"x": field}) for name in "ab")
    with direct, through:
        for store in (direct, through):
            store.add(t=0, x=np.zeros([axis or 1 for axis in field.shape], field.dtype))
        schema = Schema(direct.fields)
        for value in VALUES:
            step, steps = {"t": 1, "x": value}, {"t": [1, 2], "x": [value, value]}
            ragged = {"t": [1, 2], "x": [value, None if field.optional else direct[0]["x"]]}
            for call, check in [
                (lambda s=step: direct.add(s), lambda s=step: schema.one(gather(s, {}))),
                (lambda s=steps: direct.extend(s), lambda s=steps: schema.several(gather(s, {}), s, None)[0]),
                (lambda s=ragged: direct.extend(s), lambda s=ragged: schema.several(gather(s, {}), s, None)[0]),
            ]:
                assert outcome(check) == outcome(call), value
                if outcome(check) == "added":
                    through.extend(_rows.to_batch(check()))
        ours, theirs = (_rows.from_batch(store[:]) for store in (through, direct))
        for key in theirs.keys() - {("ids",)}:
            np.testing.assert_array_equal(ours[key], theirs[key], strict=True)


def test_a_handle_takes_jpeg_pictures_only_as_bytes():
    picture = np.zeros((32, 32, 3), np.uint8)
    assert Schema({"x": Field(picture.shape, "uint8", jpeg=90)}).one(gather({"x": picture}, {}))
    with pytest.raises(replaydb.SchemaError, match="'x': on a cluster, jpeg needs uint8"):
        Schema({"x": Field(picture.shape, "float32", jpeg=90)})


def node(root, name, *labels):
    (root / name).mkdir(exist_ok=True)
    for index, store_id in labels:
        _directory.write_label(root / name, index, _directory.Label(store_id, 2, True))
    return _placement.Node(name, name, _directory.inspect(str(root / name)))


def test_a_shared_disk_is_one_copy_and_two_disks_are_two(tmp_path):
    first = node(tmp_path, "a", (0, "x"))
    assert len(_placement.holders([first, node(tmp_path, "a"), node(tmp_path, "b")], 0, "x")) == 2
    with pytest.raises(replaydb.FormatError, match="copies of shard 0"):
        _placement.holders([first, node(tmp_path, "b", (0, "x"))], 0, "x")
    with pytest.raises(replaydb.FormatError, match="different stores"):
        _placement.label_of([first, node(tmp_path, "c", (1, "y"))], "path")


def test_a_path_that_holds_something_else_is_refused(tmp_path):
    replaydb.open(tmp_path / "local", capacity=1).close()
    for path in (tmp_path / "local", tmp_path / "local" / "replaydb.json"):
        with pytest.raises(replaydb.FormatError, match="something other"):
            _directory.inspect(str(path))
    with pytest.raises(ValueError, match="NO_SUCH_DISK is not set"):
        _directory.inspect("$NO_SUCH_DISK/run")
    (tmp_path / "shard-0.json").write_text("{")
    with pytest.raises(replaydb.CorruptError, match=r"shard-0\.json"):
        _directory.inspect(str(tmp_path))
