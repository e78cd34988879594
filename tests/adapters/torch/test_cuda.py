"""Moving batches to and from a GPU. These tests are skipped where torch sees no GPU."""

import gc

import numpy as np
import pytest
import torch

import replaydb
from support.batches import arrays_of, assert_identical

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")

DTYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]
BUSY_CYCLES = 20_000_000  # about 10 ms, in which the host runs ahead of the GPU


@pytest.fixture
def store(tmp_path):
    fields = {"words": replaydb.Field((None,), "int32"), "note": replaydb.Field((), "float32", optional=True)}
    random = np.random.default_rng(0)
    with replaydb.open(tmp_path / "s", capacity=1000, fields=fields, priority_alpha=1.0) as store:
        for t in range(200):
            store.add(
                obs={"camera": random.integers(0, 256, (96, 128, 3), np.uint8), "nothing": np.zeros(0, np.float32)},
                every={dtype: random.integers(0, 100, 3).astype(dtype) for dtype in DTYPES},
                words=np.arange(t % 5, dtype=np.int32),
                reward=float(t),
                terminated=t % 20 == 19,
                **({"note": 0.5} if t % 2 else {}),
            )
        yield store


def assert_on_gpu_and_equal(moved, batch):
    moved, expected = arrays_of(moved), arrays_of(batch)
    assert moved.keys() == expected.keys()
    for name, array in expected.items():
        if array.dtype.kind == "U":
            assert_identical(moved[name], array, name)
        else:
            assert moved[name].is_cuda, name
            assert_identical(moved[name].cpu().numpy(), array, name)


@pytest.mark.parametrize("options", [{}, {"n_step": 3}, {"length": 30, "pad": True}])
@pytest.mark.parametrize("mixed", [False, True])
def test_batches_on_the_gpu_equal_those_on_the_host(store, options, mixed):
    source = replaydb.mix({"a": (store, 1), "b": (store, 1)}) if mixed else store
    with source.batches(8, seed=1, device="cuda", **options) as moved, source.batches(8, seed=1, **options) as plain:
        for _ in range(5):
            batch = next(plain)
            assert_on_gpu_and_equal(next(moved), batch)
            assert_on_gpu_and_equal(batch.torch("cuda"), batch)


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_dropped_batch_is_not_overwritten_before_the_gpu_has_used_it(store, own_stream):
    stream = torch.cuda.Stream() if own_stream else torch.cuda.current_stream()
    sums = []
    with torch.cuda.stream(stream), store.batches(64, seed=1, device="cuda", fields="obs") as moved:
        for _ in range(50):
            batch = next(moved)
            torch.cuda._sleep(BUSY_CYCLES)
            sums.append(batch["obs"]["camera"].sum())
            del batch
    torch.cuda.synchronize()
    with store.batches(64, seed=1, fields="obs") as plain:
        assert [total.item() for total in sums] == [next(plain)["obs"]["camera"].sum() for _ in sums]


def test_a_batch_is_whole_before_an_idle_gpu_reads_it(store):
    with store.batches(4096, seed=1, device="cuda", fields="obs") as moved:
        last_rows = [next(moved)["obs"]["camera"][-1].clone() for _ in range(10)]
    with store.batches(4096, seed=1, fields="obs") as plain:
        for row in last_rows:
            assert_identical(row.cpu().numpy(), next(plain)["obs"]["camera"][-1])


def test_memory_stays_flat_when_the_trainer_never_waits_for_the_gpu(store):
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with store.batches(512, device="cuda", fields="obs") as moved:
        for _ in range(200):
            batch = next(moved)
            torch.cuda._sleep(5 * BUSY_CYCLES)
    held = torch.cuda.memory_reserved() - before
    torch.cuda.synchronize()
    assert held <= 8 * batch["obs"]["camera"].nbytes


def test_steps_ids_and_priorities_may_be_on_the_gpu(tmp_path):
    obs = torch.arange(40.0, device="cuda", requires_grad=True).reshape(10, 4)
    with replaydb.open(tmp_path / "s", capacity=100, priority_alpha=1.0) as store:
        store.add(obs=obs[0], reward=obs[0, 0])
        store.extend(obs=obs[1:].bfloat16(), reward=obs[1:, 0])
        batch = store[:].torch("cuda")
        assert torch.equal(batch["obs"], obs)
        assert store.update_priorities(batch.ids, (obs[:, 0] == 12) * (obs[:, 0] * 1e12)) == 10
        assert set(store.sample(100)["reward"].tolist()) == {12}
        assert store.get(batch.ids[2:4])["reward"].tolist() == [8, 12]


def test_sb3_trains_on_the_gpu(tmp_path):
    from support.sb3 import collector

    model = collector(tmp_path / "s", device="cuda", learning_starts=20)
    before = [weights.clone() for weights in model.policy.parameters()]
    model.learn(100)
    assert model.replay_buffer.sample(4).observations.is_cuda
    assert not all(map(torch.equal, before, model.policy.parameters()))


def test_torchrl_takes_and_gives_steps_on_the_gpu(tmp_path):
    from support.torchrl import Storage, assert_same, buffer_on, steps

    buffer = buffer_on(Storage(tmp_path / "s", 48, device="cuda"))
    buffer.extend(steps(0, 20).cuda())
    assert_same(buffer[:].exclude("index"), steps(0, 20).cuda())
    assert buffer.sample(8)["next", "reward"].is_cuda
