"""What a store with many streams costs, on disk and in RAM."""

import re
import struct

import numpy as np
import pytest

import replaydb


def bytes_written():
    with open("/proc/self/io") as counts:
        return int(re.search(r"wchar: (\d+)", counts.read())[1])


def test_a_flush_writes_only_the_streams_that_changed(open_store):
    def cost(store):
        before = bytes_written()
        for stream in range(10):
            store.add(done=True, stream=stream)
            store.flush()
        return bytes_written() - before

    for name, streams in (("few", 10), ("many", 60_000)):
        with open_store(name, capacity=200_000) as store:
            store.add_batch(done=np.ones(streams, bool))
            store.flush()
            cost(store)
            first = cost(store)
        with open_store(name) as store:
            reopened = cost(store)
        if name == "few":
            least = first
    assert max(first, reopened) < 2 * least


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_each_stream_goes_on_from_its_newest_state(open_store, path, seed):
    rng = np.random.default_rng(seed)
    store = open_store(capacity=10**6, memory="1MiB")
    times, episodes, ended = np.zeros(2000, int), np.zeros(2000, int), np.ones(2000, bool)
    saved = None
    for _ in range(120):
        streams = rng.choice(2000, int(2000 ** rng.random()), replace=False)
        done = rng.random(len(streams)) < 0.1
        obs = streams * 1000 + times[streams]
        store.add_batch(obs=obs, next_obs=obs + 1, done=done, streams=streams)
        times[streams] += 1
        episodes[streams] += ended[streams]
        ended[streams] = done
        action = rng.choice(["none", "flush", "reopen", "cut", "save", "restore"], p=[0.2, 0.4, 0.2, 0.1, 0.05, 0.05])
        if action == "flush":
            store.flush()
        elif action == "reopen":
            store.close()
            store = open_store(memory="1MiB")
        elif action == "cut":
            store.end_episode(streams[0])
            ended[streams[0]] = True
        elif action == "save":
            store.checkpoint("saved")
            saved = times.copy(), episodes.copy(), ended.copy()
        elif action == "restore" and saved:
            store.restore("saved", cut=False)
            times, episodes, ended = (array.copy() for array in saved)
    assert store.stats()["episodes"] == episodes.sum()
    windows = store.sample_sequences(5000, 4, across_episodes=True)["obs"]
    assert (np.diff(windows) == 1).all() and len(set(windows[:, 0] // 1000)) > 1000
    store.close()
    assert replaydb.verify(path, full=True)["ok"]


def test_streams_past_the_budget_are_refused_with_a_budget_that_works(open_store):
    step = {f"{prefix}x{i}": np.zeros(65536, np.uint8) for prefix in ("", "next_") for i in range(24)}
    with open_store(capacity=10**6, memory="16MiB") as store:
        with pytest.raises(ValueError, match="65536 streams with 24 next_ fields take") as raised:
            store.add_batch(step)
        assert len(store) == 0
    store = open_store(memory=re.search(r'memory="(\d+MiB)"', str(raised.value))[1])
    store.add_batch(step)
    store.close()
    with pytest.raises(ValueError, match="65536 streams with 24 next_ fields take"):
        open_store(memory="16MiB").end_episode()


def test_ended_streams_never_keep_a_store_from_resuming_with_a_small_budget(open_store):
    step = {f"{prefix}x{i}": np.zeros(65536, np.uint8) for prefix in ("", "next_") for i in range(24)}
    with open_store(capacity=10**6) as store:
        store.add_batch(step, done=np.arange(65536) % 1000 > 0)
    for _ in range(2):
        with open_store(memory="16MiB") as store:
            goes_on = np.arange(0, 65536, 1000)
            store.add_batch({name: values[goes_on] for name, values in step.items()}, done=goes_on < 0, streams=goes_on)
            assert store.stats()["episodes"] == 65536


def test_a_repair_that_loses_a_record_of_streams_does_not_go_back_to_an_older_one(open_store, path):
    def add(store, streams, time):
        store.add_batch(obs=np.full(streams, time), next_obs=np.full(streams, time + 1))
        store.flush()

    with open_store(capacity=10_000) as store:
        add(store, 2000, 0)
        add(store, 100, 1)
    data = (path / "data.mdb").read_bytes()
    # The newer record starts with its count, its first stream, and that stream's last step.
    record = struct.pack("<IIQ", 100, 0, 2000)
    assert record in data
    (path / "data.mdb").write_bytes(data.replace(record, b"\xff" * len(record)))
    assert replaydb.verify(path, repair=True)["repaired"]
    store = open_store()
    add(store, 100, 1)  # by the older record, these would be second successors
    assert store.stats()["episodes"] == 2100
