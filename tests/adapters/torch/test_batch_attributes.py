"""A batch keeps its attributes on the way through torch, Accelerate and Lightning."""

import lightning
import numpy as np
import pytest
import torch
from accelerate import Accelerator
from torch.distributed.utils import _recursive_to
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory

import replaydb
from replaydb.torch import Dataset

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(DataLoader will create|many workers|IterableDataset` has|pin_memory|LeafSpec)"
)


@pytest.fixture
def store(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=100, priority_alpha=1, seed=0) as store:
        t = np.arange(12)
        store.extend(t=t, obs={"x": t / 4}, task=["push"] * 12, terminated=t % 3 == 2, priority=2.0 ** (t % 2))
        yield store


def windows(store, **options):
    return DataLoader(Dataset(store, 8, batches=2, length=3, pad=True, beta=1), batch_size=None, **options)


def assert_whole(store, batch):
    assert (
        list(batch) == list(batch.keys()) == [name for name, _ in batch.items()] == ["t", "obs", "task", "terminated"]
    )
    first = batch["t"][:, 0]
    assert store.get(batch.ids[:, 0])["t"].tolist() == first.tolist()
    assert batch.mask.sum(1).tolist() == (3 - first % 3).tolist()
    priorities = 2.0 ** (first % 2)
    assert (batch.weights / batch.weights.max()).tolist() == pytest.approx((priorities.min() / priorities).tolist())


def test_a_dtype_casts_the_floating_point_fields_only(store):
    drawn = store.sample_sequences(8, 3, pad=True, beta=1)
    like = torch.zeros(1, dtype=torch.bfloat16)
    for batch in (
        drawn.torch(dtype=like.dtype),
        drawn.to(like.dtype),
        drawn.torch().to("cpu", like.dtype),
        drawn.to(like),
    ):
        assert_whole(store, batch)
        dtypes = [tensor.dtype for tensor in (batch["obs"]["x"], batch["t"], batch["terminated"], batch.weights)]
        assert dtypes == [torch.bfloat16, torch.int64, torch.bool, torch.float32]
        assert batch["obs"]["x"].tolist() == drawn["obs"]["x"].tolist()
    for dtype in (torch.int32, np.float32):
        with pytest.raises(TypeError, match="floating-point type of torch"):
            drawn.torch(dtype=dtype)


def test_to_moves_attributes_and_what_a_collate_fn_added(store):
    batch = store.sample(4).torch()
    batch.update(crops=[torch.zeros(1)], words=["a"], count=3)
    moved = batch.to("meta", non_blocking=True)
    assert all(tensor.is_meta for tensor in (moved["obs"]["x"], moved["crops"][0], moved.ids, moved.weights))
    assert (moved["words"], moved["count"], moved["task"].tolist()) == (["a"], 3, ["push"] * 4)
    assert not batch.ids.is_meta


def test_a_loader_pins_the_attributes_too(store, monkeypatch):
    def pin(tensor):  # the real call needs a GPU
        (pinned := tensor.clone()).was_pinned = True
        return pinned

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    batch = pin_memory(next(iter(windows(store))))
    assert_whole(store, batch)
    assert all(tensor.was_pinned for tensor in (batch["obs"]["x"], batch.ids, batch.weights, batch.mask))


@pytest.mark.parametrize("dispatch", [None, False])
@pytest.mark.parametrize("workers", [0, 1])
def test_accelerate(store, dispatch, workers):
    accelerator = Accelerator(cpu=True)
    accelerator.dataloader_config.dispatch_batches = dispatch
    first, second = accelerator.prepare(windows(store, num_workers=workers, pin_memory=True))
    assert_whole(store, first)
    assert_whole(store, second)


@pytest.mark.parametrize(("precision", "dtype"), [("32-true", torch.float64), ("bf16-true", torch.bfloat16)])
def test_lightning(store, tmp_path, precision, dtype):
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.append(batch)
            return (self.gain * batch["obs"]["x"] * batch.mask * batch.weights[:, None]).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, precision=precision, default_root_dir=tmp_path, **quiet
    )
    trainer.fit(Model(), windows(store, num_workers=1, pin_memory=True))
    assert [batch["obs"]["x"].dtype for batch in seen] == [dtype] * 2
    for batch in seen:
        assert_whole(store, batch)


def test_distributed_data_parallel_moves_the_attributes_with_its_inputs(store):
    (batch,) = _recursive_to(next(iter(windows(store))), torch.device("cpu"), False)  # as its forward does on a GPU
    assert_whole(store, batch)


def test_a_dataset_of_ones_own_under_accelerate(store):
    class Windows(IterableDataset):
        def __iter__(self):
            yield store.sample_sequences(8, 3, pad=True, beta=1)

    (batch,) = Accelerator(cpu=True).prepare(DataLoader(Windows(), batch_size=None))
    assert_whole(store, batch)


def test_a_compiled_function_can_walk_a_batch(store):
    @torch.compile(backend="eager", fullgraph=True)
    def doubled(batch):
        return {name: 2 * value for name, value in batch.items()}

    batch = store.sample(4, fields="t").torch()
    assert doubled(batch)["t"].tolist() == (2 * batch["t"]).tolist()
