"""`replaydb plan`, which predicts the size and speed of a full store."""

import numpy as np
import pytest

import replaydb
from support.command import result, run


def test_plan_predicts_a_real_store_ten_times_the_size(tmp_path):
    def record(name, steps):
        with replaydb.open(tmp_path / name, capacity=steps) as store:
            store.extend(obs=np.random.default_rng(0).integers(0, 256, (steps, 32, 32), np.uint8))
            store.flush()
            return store.stats()

    record("short", 1000)
    full = record("full", 10_000)
    options = ("--capacity", "10k", "--batch-size", "8,64", "--threads", "1,2", "--time", "10ms")
    plan = result("plan", tmp_path / "short", *options)
    assert plan["stored_bytes"] == pytest.approx(full["live_bytes"], rel=0.05)
    assert plan["disk_bytes"] >= full["disk_bytes"]
    assert plan["in_ram_buffer_bytes"] == 10_000 * 1024
    assert [(rate["threads"], rate["batch_size"]) for rate in plan["rates"]] == [(1, 8), (1, 64), (2, 8), (2, 64)]
    assert all(
        rate["steps_per_second"] == rate["batches_per_second"] * rate["batch_size"] > 0 for rate in plan["rates"]
    )
    advice = plan["recommendation"]
    assert advice.pop("threads") in (1, 2)
    assert advice == {"memory_bytes": 256 << 20, "fits_memory": True, "fits_disk": True}

    vast = ("--capacity", "1e13", "--time", "0")
    advice = result("plan", tmp_path / "short", *vast)["recommendation"]
    assert (advice["fits_memory"], advice["fits_disk"]) == (False, False)
    assert "set max_disk" in run("plan", tmp_path / "short", *vast).stdout


def test_plan_measures_smaller_batches_if_one_step_would_pad_them_to_gigabytes(tmp_path):
    with replaydb.open(tmp_path / "store", capacity=100, fields={"points": replaydb.Field((None,), "uint8")}) as store:
        for t in range(100):
            store.add(points=np.zeros(12_000_000 if t == 77 else 3, np.uint8))
    plan = result("plan", tmp_path / "store", "--time", "0", "--threads", "1")
    assert [rate["batch_size"] for rate in plan["rates"]] == [4]
