"""Append requests to a shard: what it stores, also after crashes, retries and damage. It needs no cluster."""

import multiprocessing
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support import random_schema
from support.batches import assert_same_batch, nest
from support.command import result
from support.scenes import channels_first, passing_by, scenes, stacks
from support.wire import Learner, Writer, assert_sound, new_shard, reopened, resealed_damages


@pytest.fixture
def shard(tmp_path):
    shard = new_shard(tmp_path)
    yield shard
    shard.close()


def frames_of(store):
    store.flush()
    return {field["name"]: field["stored_bytes"] for field in result("info", store.path)["fields"]}


@pytest.mark.parametrize("seed", range(40))
def test_a_shard_holds_what_a_local_store_does_in_the_same_room(tmp_path, seed):
    rng = np.random.default_rng(seed)
    schema = random_schema.Schema(rng)
    envs = [random_schema.Environment(schema) for _ in range(3)]
    fields = schema.declarations()
    flushes = seed % 2  # a commit makes a store forget the frames of idle streams, which takes a little more room
    shard = new_shard(tmp_path, fields=fields, priority_alpha=0.5)
    writer = Writer(shard, fields, request_bytes=random_schema.pick(rng, 1, 20_000, 2**20), priority_alpha=0.5)
    with replaydb.open(tmp_path / "local", capacity=10_000, fields=fields, priority_alpha=0.5) as local:
        for _ in range(150):
            stream, priority = int(rng.integers(3)), random_schema.pick(rng, None, 0.5, 7)
            step = nest(envs[stream].step())
            local.add(step, stream=stream, priority=priority)
            writer.add(step, stream, priority)
            if rng.random() < 0.03:
                local.end_episode(stream)
                writer.sender.end_episode(stream)
            if rng.random() < 0.03:
                envs[stream].reset()
            if rng.random() < 0.2:
                writer.send(flush=flushes and rng.random() < 0.2)
        writer.send()
        assert_same_batch(shard.store[:], local[:])
        assert (shard.store.priorities(local[:].ids) == local.priorities(local[:].ids)).all()
        assert flushes or frames_of(shard.store) == frames_of(local)
        assert shard.store.stats()["raw_bytes"] == local.stats()["raw_bytes"]
    assert_sound(shard)
    shard.close()


CAMERAS = {
    "keys of several tiles": ({}, lambda: scenes(40, 300, 460, moving=False)),
    "colour planes": ({}, lambda: channels_first(scenes(40, 260, 500, moving=False))),
    "floats": ({}, lambda: channels_first(scenes(40)) / np.float32(255)),
    "jpeg": ({"obs": Field(jpeg=90)}, lambda: scenes(40)),
    "jpeg of floats": ({"obs": Field(jpeg=90)}, lambda: scenes(40) / np.float32(255)),
    "jpeg in parts": (
        {"obs": Field(jpeg=100)},
        lambda: np.random.default_rng(0).integers(256, size=(14, 400, 400, 3), dtype="u1"),
    ),
    "video": ({"obs": Field(video=75)}, lambda: passing_by(80, 200, 640)),
    "video of float stacks": (
        {"obs": Field(video=75)},
        lambda: stacks(channels_first(passing_by(43)), 2, 0) / np.float32(255),
    ),
    "stack": ({}, lambda: stacks(scenes(43, moving=False), 4, -1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CAMERAS)
def test_a_camera_survives_a_shard_that_forgets_its_frames(tmp_path, name):
    fields, frames = CAMERAS[name][0], CAMERAS[name][1]()
    steps = [{"obs": frames[t], "next_obs": frames[t + 1]} for t in range(len(frames) - 1)]
    writer = Writer(new_shard(tmp_path, fields=fields), fields)
    with replaydb.open(tmp_path / "local", capacity=100, fields=fields) as local:
        for t, step in enumerate(steps):
            local.add(step)
            writer.add(step)
            if t % 3 == 2:
                writer.send(flush=t == 5)
            if t == 8:  # the next append request refers to frames and key frames that the shard already has
                writer.shard.close()
                writer.shard = reopened(tmp_path)
        writer.send()
        for field in ("obs", "next_obs"):
            assert writer.shard.store[:][field].tobytes() == local[:][field].tobytes()
        batch = Learner([writer.shard]).sample(10)
        assert (
            batch["next_obs"].tobytes()
            == local.get(local[:].ids[np.searchsorted(writer.shard.store[:].ids, batch.ids)])["next_obs"].tobytes()
        )
        assert sum(frames_of(writer.shard.store).values()) < 1.4 * sum(frames_of(local).values())
    assert_sound(writer.shard)
    writer.shard.close()


def test_a_small_ring_keeps_the_frames_that_later_steps_refer_to(tmp_path):
    frames = scenes(61, 200, 300, moving=False)
    shard = new_shard(tmp_path, capacity=3, memory=4 << 20)
    writers = [Writer(shard), Writer(shard)]
    for t in range(60):
        for writer in writers[: 1 + (t % 20 == 0)]:  # the second writer is idle for longer than its frames are kept
            at = writer.sender.accepted
            writer.add({"t": at, "obs": frames[at], "next_obs": frames[at + 1]})
            writer.send(flush=True)
            assert (shard.store[:]["obs"] == frames[shard.store[:]["t"]]).all()
    assert_sound(shard)
    shard.close()


def test_a_writer_whose_streams_pass_its_budget_forgets_frames_and_loses_nothing(shard):
    frames = np.random.default_rng(0).integers(256, size=(4, 40, 200_000), dtype="u1")
    writer = Writer(shard, memory=4 << 20)
    for t in range(3):
        writer.put({"obs": frames[t], "next_obs": frames[t + 1]}, True)
        writer.send()
    assert (shard.store[:]["next_obs"] == frames[1:].reshape(120, -1)).all() and shard.store.stats()["episodes"] == 40


def noise(writer, t):
    return np.random.default_rng([writer, t]).integers(256, size=100_000, dtype="u1")


def three_writers(shard):
    """Each writer has 24 steps in two streams, which a shard with little memory takes in several commits."""
    writers = [Writer(shard, request_bytes=10**6) for _ in range(3)]
    for index, writer in enumerate(writers):
        for t in range(24):
            writer.add({"t": 100 * index + t, "obs": noise(index, t), "next_obs": noise(index, t + 2)}, t % 2)
    return writers


def by_writer(shard):
    steps = shard.store[:]
    assert all((steps["obs"][row] == noise(*divmod(t, 100))).all() for row, t in enumerate(steps["t"].tolist()))
    return [(steps["t"][steps["t"] // 100 == writer] % 100).tolist() for writer in range(3)]


def crash(root, messages):
    shard = reopened(root, memory=2 << 20)
    for sender, requests in messages:
        shard.write(sender, 0, requests, False)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("delivered", [1, 2, 4, 5])
def test_a_crash_in_the_middle_of_a_message_is_repaired_by_sending_again(shard, tmp_path, delivered):
    writers = three_writers(shard)
    shard.close()
    messages = [(writer.sender.id, writer.sender.dispatch(stored)[0]) for stored in (0, 12) for writer in writers]
    child = multiprocessing.get_context("fork").Process(target=crash, args=(tmp_path, messages[:delivered]))
    child.start()
    child.join()
    shard = reopened(tmp_path)
    kept = by_writer(shard)
    assert child.exitcode == -signal.SIGKILL
    assert [shard.write(writer.sender.id, 0, [], False).stored for writer in writers] == list(map(len, kept))
    shard.write(messages[delivered - 1][0], 0, messages[delivered - 1][1], False)
    assert 0 < len(shard.store) - sum(map(len, kept)) < 8  # of a message's nine steps or more
    for sender, requests in [*messages[::-1], *messages]:  # the reversed ones arrive early, and must wait
        shard.write(sender, 0, requests, False)
    for writer in writers:
        writer.shard = shard
        writer.send()
    assert by_writer(shard) == [list(range(24))] * 3
    shard.close()


@pytest.mark.parametrize("drop", ["restore", "clear"])
def test_a_repeat_does_not_bring_back_what_was_dropped(shard, drop):
    writer = Writer(shard)
    shard.checkpoint("early", None)
    writer.extend({"t": [0, 1]})
    requests = writer.requests()
    writer.send()
    shard.restore("early") if drop == "restore" else shard.clear(False)
    shard.write(writer.sender.id, 0, requests, False)
    writer.extend({"t": [2]})
    writer.send()
    assert shard.store[:]["t"].tolist() == [2] and shard.store[:].is_first.all()


def test_positions_outlast_maintenance_and_the_oldest_are_forgotten(shard, tmp_path):
    writer = Writer(shard)
    writer.extend({"t": [0, 1]})
    requests = writer.requests()
    for sender in range(16_385):
        shard.write(sender, 0, requests, False)
    shard.close()
    replaydb.compact(tmp_path / "shard-0")
    replaydb.prune(tmp_path / "shard-0", keep_last=10)
    shard = reopened(tmp_path)
    assert [shard.write(sender, 0, [], False).durable for sender in (0, 1, 16_384)] == [0, 2, 2]
    assert_sound(shard)
    shard.close()


def test_more_streams_than_a_store_has_room_for_never_share_an_episode(shard):
    shard.resize(10**6)
    for first in (0, 40_000):
        writer = Writer(shard)
        for _ in range(2):
            writer.put({"stream": first + np.arange(40_000)}, True)
        writer.send()
    assert shard.store.stats()["episodes"] == 80_000
    assert not np.diff(shard.store.sample_sequences(500, 2)["stream"]).any()
    with pytest.raises(replaydb.EmptyError):
        shard.store.sample_sequences(1, 3)


def test_a_damaged_message_stores_nothing(shard):
    writer = Writer(shard)
    writer.add({"obs": scenes(1, 12, 16)[0], "task": "push"})
    (request,) = writer.requests()
    for at in range(len(request)):
        for damaged in (request[:at], request[:at] + bytes([request[at] ^ 1 << at % 8]) + request[at + 1 :]):
            with pytest.raises(replaydb.CorruptError, match="damaged"):
                shard.write(writer.sender.id, 0, [damaged], False)
    assert len(shard.store) == 0 and writer.send().stored == len(shard.store) == 1


def test_a_wrong_message_under_a_right_checksum_leaves_the_shard_sound(shard):
    writer = Writer(shard)
    writer.extend({"obs": scenes(2, 12, 16), "t": [0, 1]})  # a wrong length of text shows only when it is decoded
    (request,) = writer.requests()
    refusals = set()
    for sender, damaged in enumerate(resealed_damages(request)):
        try:
            shard.write(sender, 0, [damaged], False)
        except (replaydb.Error, ValueError) as error:
            refusals.add(str(error))
    assert refusals >= {"a message with steps is damaged", "a frame is missing", "a frame is damaged"}
    assert_sound(shard)


@pytest.mark.parametrize("ends", [True, False])
def test_idle_streams_leave_room_for_the_frames_of_busy_ones(tmp_path, ends):
    shard = new_shard(tmp_path)
    writer = Writer(shard, memory=16 << 20)
    frames = stacks(scenes(45, 84, 84, channels=1, moving=False), 4, -1)
    sent = []
    for stream in range(300):
        last = ends & (np.arange(40) == 39)
        writer.extend({"obs": frames[:40], "next_obs": frames[1:41], "terminated": last}, stream)
        writer.send()
        sent.append(writer.sent_bytes)
    assert sent[-1] - sent[-11] < 1.1 * sent[9]
    shard.close()


@pytest.mark.slow
def test_a_shard_has_one_owner_even_while_it_is_empty(shard, tmp_path):
    assert shard.size() == 0
    script = "import sys; from replaydb.ray._shard import Shard; Shard(sys.argv[1], 0, {}).size()"
    second = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert "BusyError" in second.stderr and "pass its handle" in second.stderr


def test_the_first_fields_agreed_bind_an_empty_shard(shard):
    first, second = Writer(shard), Writer(shard)
    first.add({"t": np.int16(1)})
    second.add({"t": 2.0})
    with pytest.raises(replaydb.SchemaError, match="int16"):
        second.add({"t": 2.5})
    second.send()
    assert shard.store[:]["t"].dtype == np.int16


@pytest.mark.parametrize("declared", [False, True])
def test_declarations_of_plain_data_and_inexact_twins_reach_the_shard(tmp_path, declared):
    fields = {"timeouts": Field(role="data"), "obs": Field(inexact=True)} if declared else {}
    shard = new_shard(tmp_path, fields=fields)
    writer, t = Writer(shard, fields), np.arange(40)
    writer.extend({"obs": t * 1.0, "next_obs": t + 1.5, "reward": t * 0 + 1.0, "done": t == 39, "timeouts": t == 9})
    writer.send()
    if declared:
        assert shard.store.stats()["episodes"] == 1
        batch = Learner([shard]).sample(500, n_step=3, gamma=1)
        assert (batch["reward"] == np.minimum(3, 40 - batch["obs"])).all()
    else:
        assert shard.store.fields["timeouts"].role == "end"
        with pytest.raises(replaydb.SchemaError, match="inexact=True"):
            Learner([shard]).sample(1, n_step=3)
    shard.close()


def test_late_fields_travel_with_steps_and_updates(shard):
    pictures = scenes(3)
    writer = Writer(shard)
    writer.extend({"t": [0, 1]})
    writer.send()
    shard.checkpoint("early", None)
    for name, field in {
        "note": Field(dtype=str),
        "goal": Field(pictures.shape[1:], "uint8"),
        "n": Field((), "i2"),
    }.items():
        shard.add_field(name, field)
    writer.learn()
    writer.add({"t": 2, "note": "third", "goal": pictures[2], "n": 3})
    writer.send()
    assert writer.update([1, -1, 99], {"note": ["second", "x", "y"], "goal": pictures[1], "t": 10}) == 1
    with replaydb.open(shard.store.path, mode="r") as committed:
        steps = committed[:]
    assert (steps["t"].tolist(), steps["note"].tolist(), steps["n"].tolist()) == (
        [0, 10, 2],
        ["", "second", "third"],
        [0, 0, 3],
    )
    assert (steps["goal"][1:] == pictures[1:]).all() and steps.present["goal"].tolist() == [False, True, True]

    writer.add({"t": 3, "n": 4})
    shard.restore("early")
    assert "without field 'n'" in writer.send().rejection.replace('"', "'")
    with pytest.raises(replaydb.SchemaError, match="restore has removed"):
        writer.update([0], {"n": 1})
    assert dict(shard.store[-1]) == {"t": 3}


DECLARATIONS = [
    *(Field((), dtype) for dtype in ("bool", "uint8", "int64", "uint64", "float16", "float32", "float64", "complex64")),
    Field((), "float32", store_as="float16"),
    Field((2,), "int8"),
    Field((2,), "float32", optional=True),
    Field((None,), "uint8"),
    Field((None, 2), "float32", optional=True),
    Field((), str),
]
VALUES = [
    None, True, 0, 1, 2, -1, 300, 2**24 + 1, 2**53 + 1, 2**63, 0.5, 1.0, 7e4, 1e39, float("nan"), float("inf"), "text",
    1j, 1 + 0j, np.int8(-1), np.float64(0.1), np.uint64(2**64 - 1), [], [1], [1, 2], [1, 2.5], [[1, 2]] * 3,
]  # fmt: skip


def outcome(call, *arguments):
    try:
        call(*arguments)
    except replaydb.SchemaError as error:
        return str(error)
    return "added"


@pytest.mark.parametrize("field", DECLARATIONS, ids=lambda field: f"{field.dtype}{field.shape}")
def test_a_writer_takes_and_refuses_what_a_store_does(tmp_path, field):
    writer = Writer(new_shard(tmp_path), {"x": field})
    with replaydb.open(tmp_path / "local", capacity=1000, fields={"x": field}) as local:
        first = "" if field.dtype.kind == "U" else np.zeros([axis or 1 for axis in field.shape], field.dtype)
        outcomes = set()
        for value in [first, *VALUES]:
            step, steps = {"t": 1, "x": value}, {"t": [1, 2], "x": [value, value]}
            ragged = {"t": [1, 2], "x": [value, None if field.optional else first]}
            for call, given in [
                ("add", step),
                ("extend", steps),
                ("extend", ragged),
                ("add", step | {"next_x": value}),
            ]:
                outcomes.add(found := outcome(getattr(local, call), given))
                assert outcome(getattr(writer, call), given) == found
        writer.send()
        assert_same_batch(writer.shard.store[:], local[:])
        assert len(outcomes) > 2 and ("next_x" in local.fields) == field.optional
    writer.shard.close()
