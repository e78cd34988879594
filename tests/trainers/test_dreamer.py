"""The DreamerV3 adapter, compared with Dreamer's own replay and run in its loop. REPLAYDB_DREAMER is a clone."""

import json
import os
import re
import sys

import numpy as np
import pytest

import replaydb
from replaydb.dreamer import Replay
from support.batches import assert_identical
from support.converting import imported
from support.dreamer import feed, step
from support.trainers import run_script

CLONE = os.environ["REPLAYDB_DREAMER"]
sys.path.insert(0, CLONE)

import elements  # noqa: E402
import embodied  # noqa: E402

LAUNCHER = """
import sys
sys.path.insert(0, sys.argv.pop(1))
import embodied, replaydb.dreamer
from dreamerv3.main import main

class Replay(replaydb.dreamer.Replay):
    def update(self, data):
        super().update(data)
        print("wrote back", *data)
    def save(self):
        print("saving", len(self))
        return super().save()
    def load(self, data):
        super().load(data)
        print("loaded", len(self))

embodied.replay.Replay = Replay
main()
"""


def windows(replay):
    batch = replay.sample(1500, "report")
    _, chosen = np.unique(batch["key"][:, 0], return_index=True)
    return {key: value[chosen] for key, value in batch.items()}


def assert_same(ours, stock):
    assert ours.keys() == stock.keys()
    for key, value in stock.items():
        assert (ours[key].shape, ours[key].dtype) == (value.shape, value.dtype), key
        if key != "stepid":
            assert_identical(ours[key], value, key)


@pytest.mark.parametrize(("length", "workers", "capacity"), [(1, 2, 9), (5, 1, 20), (6, 3, 40)])
def test_the_same_calls_give_the_same_windows(tmp_path, length, workers, capacity):
    def make():
        options = {"length": length, "capacity": capacity, "online": True, "chunksize": 8, "save_wait": True}
        kinds = {"ours": Replay, "stock": embodied.replay.Replay}
        return [kind(directory=elements.Path(tmp_path) / name, **options) for name, kind in kinds.items()]

    both = ours, stock = make()
    for t in range(60):
        assert len(feed(ours, [t], workers)) == len(feed(stock, [t], workers))
        if queued := len(stock.queue):
            batches = [replay.sample(queued) for replay in both]
            assert_same(*batches)
            for replay, batch in zip(both, batches, strict=True):
                replay.update({"stepid": batch["stepid"], "dyn/deter": -batch["dyn/deter"]})
    assert_same(windows(ours), windows(stock))
    found, wanted = ours.stats(), stock.stats()
    assert all(found[key] == wanted[key] for key in wanted.keys() - {"chunks", "ram_gb"})

    saves = [replay.save() for replay in both]
    feed(ours, range(60, 70), workers).store.close()
    both = make()
    for replay, saved in zip(both, saves, strict=True):
        replay.load(saved)
    assert len(both[0]) == len(both[1])
    assert_same(windows(both[0]), windows(stock))


@pytest.mark.parametrize("keep", [1, 3, None])
def test_all_that_dreamers_checkpointer_keeps_loads_and_the_rest_is_released(tmp_path, keep):
    checkpointer = elements.Checkpoint(tmp_path / "ckpt", keep=keep)
    checkpointer.replay = replay = Replay(1, 100, tmp_path / "replay")
    feed(replay, [0])
    checkpointer.save(tmp_path / "best")
    for t in range(1, 7):
        feed(replay, [t])
        checkpointer.save()
    assert len(replay.store.checkpoints()) == 1 + (keep + 1 if keep else 6)
    sizes = []
    for done in sorted(tmp_path.rglob("done")):
        checkpointer.load(done.parent)
        sizes.append(len(replay))
    assert sizes == [1, *range(8 - (keep or 6), 8)]


def test_its_chunks_are_imported(tmp_path):
    stock = embodied.replay.Replay(2, directory=tmp_path / "replay", chunksize=8, save_wait=True)
    for t in range(30):
        stock.add({**step(t), "state": np.float32([t]), "action": np.float32([-t])})
    stock.save()
    wanted = windows(stock)
    wanted = {key: values[~wanted["is_first"][:, 1]] for key, values in wanted.items()}
    _, found, _ = imported(tmp_path / "replay")
    for name in ("image", "state"):
        assert_identical(np.stack([found["obs"][name], found["next_obs"][name]], 1), wanted[name])
    assert_identical(found["action"], wanted["action"][:, 0])
    assert_identical(found["reward"], wanted["reward"][:, 1])


def test_dreamers_selectors(tmp_path):
    selectors = embodied.replay.selectors

    def mixture(**shares):
        return selectors.Mixture({"uniform": selectors.Uniform(), "priority": selectors.Prioritized()}, shares)

    with pytest.raises(NotImplementedError, match="Prioritized"):
        Replay(4, 10, tmp_path, selector=mixture(uniform=0.5, priority=0.5))
    assert len(feed(Replay(4, 10, tmp_path, selector=mixture(uniform=1, priority=0)), range(4))) == 1


@pytest.mark.timeout(900)
def test_dreamer_trains_is_killed_and_resumes(tmp_path):
    command = ["-c", LAUNCHER, CLONE, "--configs", "debug", "--logdir", tmp_path, "--logger.outputs", "jsonl"]
    command += ["--run.save_every", 2, "--run.log_every", 1, "--run.usage.nvsmi", False, "--jax.debug", False]
    lines = []

    def has_trained_since_a_save(line):
        lines.append(line)
        return re.search(r"wrote back.*Saved checkpoint.*wrote back", "".join(lines[-400:]), re.DOTALL)

    first = run_script(*command, kill_at=has_trained_since_a_save)
    assert "dyn/deter" in re.search("wrote back.*", first)[0]
    saved = int(re.findall(r"saving (\d+)", first.rpartition("Saved checkpoint")[0])[-1])
    steps = saved + 4 * 10  # four envs have each ten steps that start no window
    second = run_script(*command, "--run.steps", steps + 400)
    assert saved > 0 and f"loaded {saved}\n" in second and "wrote back" in second
    logged = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert all(np.isfinite(losses := [row["train/loss/image"] for row in logged if "train/loss/image" in row]))
    with replaydb.open(tmp_path / "replay", mode="r") as store:
        assert losses and steps + 400 <= len(store) < steps + 420
    assert replaydb.verify(tmp_path / "replay", full=True)["problems"] == []
