"""Priorities across shards, then shards that die, hang and stay away. test_cluster.py runs these, in this order."""

import copy
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import ray

import replaydb
from support.frequencies import assert_frequencies, assert_uniform
from support.loopback_ray import DISK

PATH = f"{DISK}/failures"
OPTIONS = {"priority_alpha": 0.5, "priority_eps": 0, "write_buffer": "1MiB"}


@pytest.fixture(scope="module")
def opened(cluster):
    with replaydb.ray.open(PATH, capacity=10**6, **OPTIONS) as store:
        yield store


@pytest.fixture
def store(opened):
    opened.clear(checkpoints=True)
    return opened


def shard_on(store, node):
    return next(shard for shard in store.stats()["shards"] if f"/{node}/failures/" in shard["path"])


def stored_on(cluster, node):
    (directory,) = (cluster.root / node / "failures").glob("shard-?")
    with replaydb.open(directory, mode="r") as shard:
        return shard[:]["t"].tolist()


def add_from_b(store, t, priority=None):
    def add(store):
        store.extend(t=t, priority=priority)
        store.flush()

    ray.get(ray.remote(add).options(resources={"b": 1}).remote(store))


def variant(store, **settings):
    """A copy of the handle, as if the store had been opened with these settings."""
    make, (old, *rest) = store.__reduce__()
    return make(type(old)(**vars(old) | settings), *rest)


def test_priorities_and_weights_are_those_of_one_store(store, cluster, tmp_path):
    t = np.arange(50)
    priorities = np.where(t < 45, 1 + t % 3, 100.0 * (t - 44))
    store.extend(t=t[:45], priority=priorities[:45])
    add_from_b(store, t[45:], priorities[45:])
    store.flush()
    assert (stored_on(cluster, "a"), stored_on(cluster, "b")) == (list(range(45)), list(range(45, 50)))

    def check(batch):
        masses = np.sqrt(priorities)
        within = masses / np.where(t < 45, masses[:45].sum() / 45, masses[45:].sum() / 5)
        wrong = {"weighs the shards by their steps": dict(enumerate(within))}
        assert_frequencies(batch["t"].reshape(-1), dict(enumerate(masses)), unlike=wrong)
        with replaydb.open(tmp_path / "one", capacity=50, priority_alpha=0.5, priority_eps=0) as one:
            one.extend(t=t, priority=priorities)
            theirs = one.sample(20_000, beta=0.7, seed=0)
        weights = dict(zip(theirs["t"], theirs.weights, strict=True))
        np.testing.assert_allclose(batch.weights, [weights[step] for step in batch["t"].reshape(-1)], rtol=1e-5)

    check(batch := store.sample(20_000, beta=0.7, seed=0))
    ids = batch.ids[np.unique(batch["t"], return_index=True)[1]]
    priorities = np.where(t < 45, 9.0 + t, 0.25)
    with pytest.raises(ValueError, match="nan"):
        store.update_priorities(ids, np.r_[priorities[:-1], np.nan])
    assert store.stats()["least_mass"] == 1
    assert store.update_priorities(np.r_[ids, -1, 10**9], np.r_[priorities, 1, 1]) == 50
    check(store.sample_sequences(20_000, 1, beta=0.7, seed=1))


def test_a_new_step_gets_the_largest_priority_of_any_shard(store):
    add_from_b(store, [0])
    store.update_priorities(store.sample(1).ids, [10_000])
    store.add(t=1)
    assert [shard["total_mass"] for shard in store.stats()["shards"]] == [100, 100]


def test_priorities_that_do_not_wait_arrive_in_order_and_before_the_next_draw(store, cluster):
    store.extend(t=[0, 1])
    add_from_b(store, [2, 3])
    batch = store.sample(200)
    ids, priorities = batch.ids[np.unique(batch["t"], return_index=True)[1]], np.array([0.0, 4, 0, 0])
    pids = [shard["pid"] for shard in store.stats()["shards"]]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        assert store.update_priorities(ids, [9, 9, 9, 9], wait=False) is None
        store.update_priorities(ids, priorities, wait=False)
        priorities[:] = 1
        with pytest.raises(ValueError, match="-1"):
            store.update_priorities(ids, -priorities, wait=False)
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    assert set(store.sample(50)["t"]) == {1}
    store.update_priorities(ids, [0, 0, 0, 4], wait=False)
    assert set(store.sample(50)["t"]) == {3}

    with variant(store) as other:
        store.update_priorities(ids[:1], 16, wait=False)  # no call of this handle follows
        deadline = time.monotonic() + 30
        while other.stats()["total_mass"] != 6:
            assert time.monotonic() < deadline
    store.update_priorities(ids[1:2], 25, wait=False)
    store.flush()
    os.kill(shard_on(store, "a")["pid"], signal.SIGKILL)
    assert store.stats()["total_mass"] == 11


def test_a_killed_writer_leaves_its_flushed_steps_and_a_gapless_rest(store, cluster):
    class Writer:
        def start(self, store, first):
            store.extend(t=first + np.arange(100))
            store.flush()
            threading.Thread(target=lambda: [store.add(t=t) for t in range(first + 100, first + 10**5)]).start()
            return os.getpid()

    for first in (0, 10**6):
        actor = ray.remote(Writer).options(resources={"b": 1}).remote()
        pid = ray.get(actor.start.remote(store, first))
        store.wait(len(store) + 1, timeout=30)
        os.kill(pid, signal.SIGKILL)
    store.checkpoint()
    t = np.array(stored_on(cluster, "b"))
    for own in (t[t < 10**6], t[t >= 10**6] - 10**6):
        assert len(own) >= 100 and own.tolist() == list(range(len(own)))


def test_killing_a_shard_while_writing_loses_and_repeats_nothing(store, cluster):
    stop, counts = threading.Event(), [0, 0]

    def write(index, handle, flush_every):
        with handle:
            while not stop.wait(0.002):
                handle.extend(t=index * 10**7 + counts[index] + np.arange(7))
                counts[index] += 7
                if counts[index] % flush_every == 0:
                    handle.flush()

    threads = [threading.Thread(target=write, args=(i, variant(store), n)) for i, n in enumerate([70, 10**9])]
    for thread in threads:
        thread.start()
    pids = []
    for pause in (0.3, 0.05, 0.45):
        pids.append(shard_on(store, "a")["pid"])
        time.sleep(pause)
        os.kill(pids[-1], signal.SIGKILL)
    len(store)
    stop.set()
    for thread in threads:
        thread.join()
    t = np.array(stored_on(cluster, "a"))
    assert len(set(pids)) == 3 and min(counts) > 0
    assert t[t < 10**7].tolist() == list(range(counts[0])) and (t[t >= 10**7] - 10**7).tolist() == list(
        range(counts[1])
    )


def test_steps_that_a_killed_shard_had_not_committed_are_sent_again(store, cluster):
    store.extend(t=[0, 1])
    store.flush()
    store.extend(t=[2, 3])
    os.kill(shard_on(store, "a")["pid"], signal.SIGKILL)
    assert stored_on(cluster, "a") == [0, 1]
    store.add(t=4)
    store.flush()
    assert stored_on(cluster, "a") == [0, 1, 2, 3, 4]


def test_a_hanging_shard_holds_writers_back_and_stores_their_retries_once(store, cluster):
    hasty, pid, count = variant(store, timeout=1), shard_on(store, "a")["pid"], 0
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(replaydb.ray.ShardError, match=r"shard \d .*within 1 s"):
            while True:
                hasty.extend(t=np.arange(count, count + 1000))
                count += 1000
        with pytest.raises(replaydb.ray.ShardError):
            hasty.flush()
    finally:
        os.kill(pid, signal.SIGCONT)
    assert 0 < count * 8 <= 2**20
    store.wait(count, timeout=30)
    hasty.close()
    assert stored_on(cluster, "a") == list(range(count))


def test_a_close_that_fails_can_be_repeated_or_give_up(store, cluster):
    patient, hasty, pid = variant(store, timeout=0.5), variant(store, timeout=0.5), shard_on(store, "a")["pid"]
    for handle, t in ((patient, 0), (hasty, 10)):
        handle.add(t=t)
        handle.flush()
    os.kill(pid, signal.SIGSTOP)
    try:
        patient.add(t=1)
        hasty.add(t=11)
        with pytest.raises(replaydb.ray.ShardError):
            patient.close()
        hasty.close(discard=True)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert hasty.closed and not patient.closed
    store.wait(3, timeout=30)
    patient.add(t=2)
    patient.close()
    assert [t for t in stored_on(cluster, "a") if t != 11] == [0, 10, 1, 2]


def test_the_opener_stops_no_shard_before_the_steps_that_it_knows_of_are_durable(cluster):
    class Writer:
        def add(self, store):
            self.store = store
            store.extend(t=np.arange(5000))
            return len(store)

    store = replaydb.ray.open(f"{DISK}/full", capacity="unlimited", shards=1, commit_interval=1000)
    store.add(t=-1)
    store.flush()
    (shard,) = store.stats()["shards"]
    limits = resource.prlimit(shard["pid"], resource.RLIMIT_FSIZE)
    resource.prlimit(shard["pid"], resource.RLIMIT_FSIZE, (os.path.getsize(f"{shard['path']}/data.mdb"), limits[1]))
    actor = ray.remote(Writer).remote()
    assert ray.get(actor.add.remote(store)) == 5001
    ray.kill(actor)
    with pytest.raises(replaydb.IoError):
        store.close()
    resource.prlimit(shard["pid"], resource.RLIMIT_FSIZE, limits)
    other = variant(store)
    other.add(t=5000)
    store.close()
    other.close()
    with replaydb.open(shard["path"], mode="r") as stored:
        assert stored[:]["t"].tolist() == list(range(-1, 5001))


def end_with_a_step_unflushed(name, ending):
    program = f"""
import signal, ray, replaydb.ray
ray.init(address="auto")
store = replaydb.ray.open("{DISK}/{name}", capacity=100, shards=1, commit_interval=1000)
store.add(t=7)
{ending}
"""
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)


def test_a_driver_that_gets_sigterm_delivers_its_steps(cluster):
    assert end_with_a_step_unflushed("sigterm", "signal.raise_signal(signal.SIGTERM)").returncode != 0
    (directory,) = cluster.root.glob("*/sigterm/shard-0")
    with replaydb.open(directory, mode="r") as shard:
        assert shard[:]["t"].tolist() == [7]


def test_steps_that_are_lost_at_exit_fail_the_process(cluster):
    done = end_with_a_step_unflushed("exit", "len(store); ray.shutdown()")
    assert done.returncode == 1 and "steps of a sharded store may be lost" in done.stderr, done.stderr


def test_the_coordinator_can_be_killed(store):
    store.extend(t=[1, 2, 3])
    saved = store.checkpoint()
    ray.kill(store._core._coordinator.actor, no_restart=False)
    store.add(t=4)
    assert store.checkpoint() and store.checkpoints()[0] == saved and len(store) == 4


def test_a_shard_whose_node_goes_is_missed_and_comes_back_with_its_disk(store, cluster):
    store.extend(t=[0, 1, 2])
    add_from_b(store, [10, 11])
    store.checkpoint("both")
    index = store.stats()["shards"].index(shard_on(store, "b"))
    strict, lenient = variant(store, timeout=0.5), variant(store, timeout=2, allow_missing=True, prefer_local=False)
    cluster.remove_node("b")

    with pytest.raises(replaydb.ray.ShardError, match=f"shard {index} .*allow_missing"):
        strict.sample(1)
    assert set(lenient.sample(100)["t"]) == {0, 1, 2} and lenient.stats()["missing"] == [index]
    lenient.add_batch(t=[3, 4])
    lenient.flush()
    assert len(lenient) == 5

    cluster.add_node("b")
    assert set(store.sample(200)["t"]) == {0, 1, 2, 3, 4, 10, 11}
    lenient.wait(7, timeout=30)
    assert store.restore("both").steps == 5
    strict.close(), lenient.close()


def test_a_writer_that_has_never_met_a_missing_shard_leaves_it_out(cluster):
    path = f"{DISK}/never-met"
    with replaydb.ray.open(path, capacity=100, prefer_local=False) as store:
        store.add_batch(t=[0, 1])
    with replaydb.ray.open(path, allow_missing=True, prefer_local=False, timeout=2) as store:
        cluster.remove_node("b")
        store.add_batch(t=[2, 3])
        store.flush()
        assert len(store) == 3
    cluster.add_node("b")


def test_priorities_are_taken_by_a_handle_that_does_not_draw_by_them(cluster):
    path = f"{DISK}/no-alpha"
    with replaydb.ray.open(path, capacity="unlimited", shards=1, **OPTIONS) as store:
        store.add(t=0)
    with replaydb.ray.open(path) as store:
        assert store.update_priorities(store.sample(1).ids, [9]) == 1
        with pytest.raises(replaydb.SchemaError, match=r"would draw uniformly; open .* with priority_alpha=0\.5"):
            store.sample(1)
        store.add(t=1, priority=16)
        with copy.copy(store) as other:
            assert_uniform(other.sample(4000)["t"], [0, 1])
    with pytest.raises(replaydb.SchemaError, match="has the capacity unlimited, not 100"):
        replaydb.ray.open(path, capacity=100)
    with replaydb.ray.open(path, capacity="unlimited", **OPTIONS) as store:
        assert store.stats()["total_mass"] == 3 + 4


def test_an_update_follows_a_field_that_another_handle_has_replaced(store):
    store.add(t=0)
    store.checkpoint("bare")
    other, ids = variant(store), store.sample(1).ids
    store.add_field("label", replaydb.Field((), "int8"))
    other.update(ids, label=1)
    store.restore("bare")
    store.add_field("label", replaydb.Field((), "float32"))
    assert other.update(ids, label=2) == 1 and store.sample(1)["label"].tolist() == [2.0]
    other.close()
    store.restore("bare")


def test_a_new_cluster_resumes_from_the_same_directories(store, cluster):
    store.extend(t=[0, 1, 2], priority=4)
    add_from_b(store, [10, 11], 16)
    store.checkpoint("early", state=b"weights")
    store.add(t=3, priority=1)
    other = variant(store)
    store.close()
    with pytest.raises(ValueError, match="closed"):
        len(other)
    other.close()
    cluster.stop()
    with pytest.raises(ValueError, match=r"ray\.init"):
        replaydb.ray.open(PATH)
    cluster.start()

    with pytest.raises(replaydb.ray.ShardError, match="no node of the cluster has shard"):
        replaydb.ray.open(PATH, capacity=10**6, resource="a")
    with pytest.raises(replaydb.SchemaError, match="has 2 shards, not 3"):
        replaydb.ray.open(PATH, shards=3)
    with replaydb.ray.open(PATH, **OPTIONS) as resumed:
        assert set(resumed.sample(300)["t"]) == {0, 1, 2, 3, 10, 11} and resumed.stats()["total_mass"] == 15
        assert resumed.restore().state == b"weights"
        resumed.add(t=4)
    assert (stored_on(cluster, "a"), stored_on(cluster, "b")) == ([0, 1, 2, 4], [10, 11])
