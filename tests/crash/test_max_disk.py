"""max_disk frees dropped steps and evicts in commits of its own. A kill between them loses nothing else."""

import shutil

import numpy as np
from crash import effort, shim
from crash.processes import Child
from crash.test_kills import kills_in_turn

import replaydb
from support.size_model import latents

LIMIT = 700_000


def add(store, first, end):
    keys = np.arange(first, end)
    store.extend(key=keys, x=latents(keys, 100), frame=latents(keys, 200), z=latents(keys, 300), done=keys % 25 == 24)
    store.flush()


def whole_keys(store):
    batch = store[:]
    for name, width in [("x", 100), ("frame", 200), ("z", 300)]:
        np.testing.assert_array_equal(batch[name], latents(batch["key"], width))
    return batch["key"].tolist()


def create(path):
    """Creates a store that is nearly full, and has dropped steps among the live ones."""
    with replaydb.open(path, max_disk=LIMIT) as store:
        store.add(key=0, x=latents([0], 100)[0], frame=latents([0], 200)[0], done=False)
        store.add_field("z", replaydb.Field((300,), "uint32"))
        store.clear()
        add(store, 0, 200)
        store.checkpoint("before")
        store.drop_episodes(store.episodes(numbers=[2, 3, 4]))


def test_kill_at_each_system_call_while_room_is_made(path, scratch):
    def run(fault):
        shim.watch(path.parent)
        store = replaydb.open(path, commit_interval=3600)
        fault()
        add(store, 200, 400)

    create(scratch / "original")
    for fault in kills_in_turn():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(scratch / "original", path)
        killed = Child(run, fault).was_killed()
        assert replaydb.verify(path)["problems"] == []
        with replaydb.open(path) as store:
            keys = whole_keys(store)
            assert keys == [key for key in range(keys[0], keys[-1] + 1) if not 50 <= key < 125] and keys[-1] >= 199
            add(store, keys[-1] + 1, 401)
            assert 15 / 16 * LIMIT <= store.stats()["live_bytes"] <= LIMIT and len(whole_keys(store)) > 200
            store.restore("before")
            assert whole_keys(store) == list(range(200))
        if not killed:
            break
        effort.counts["kills while max_disk makes room"] += 1
    assert effort.counts, "the shim never struck"
