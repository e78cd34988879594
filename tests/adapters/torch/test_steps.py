"""`Steps`, the map-style dataset, and epochs, in the loaders and trainers that take them."""

import itertools
import multiprocessing
import pickle

import lightning
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import replaydb
from replaydb import Field
from replaydb.torch import Steps
from support.batches import labelled
from support.scenes import scenes

pytestmark = pytest.mark.slow


@pytest.fixture
def store(tmp_path):
    with replaydb.open(tmp_path / "store", capacity=130) as store:
        labelled(store)
        yield store


def seen(loader):
    return [t for batch in loader for t in batch["obs"].tolist()]


def test_an_item_is_a_plain_dict_whatever_its_batch(tmp_path):
    fields = {"tags": Field((None,), "int64"), "rare": Field((), "float32", optional=True)}
    with replaydb.open(tmp_path / "store", capacity=9, fields=fields) as store:
        for t, frame in enumerate(scenes(4)):
            store.add(obs={"camera": frame, "t": t}, tags=np.arange(t), rare=t if t % 2 else None, task=f"task {t}")
        steps = Steps(store, offsets={"obs.t": [-1, 0], "task": [0, 1]}, resize={"obs.camera": (6, 8)})
        first, last = steps.__getitems__([0, -1])
        assert type(first) is dict and first.keys() == {"obs", "tags", "rare", "task", "padded", "present", "lengths"}
        assert first["obs"]["camera"].shape == (6, 8, 3) and last["obs"]["t"].tolist() == [2, 3]
        assert first["padded"]["obs.t"].tolist() == [True, False] and first["task"] == ["task 0", "task 1"]
        assert (first["tags"].tolist(), last["tags"].tolist()) == ([], [0, 1, 2])
        assert (first["present"]["rare"], last["present"]["rare"]) == (False, True)
        assert repr(steps[np.int64(3)]) == repr(last)
        assert list(Steps(store, fields="task", transform=lambda item: item["task"])) == [f"task {t}" for t in range(4)]


def test_sums_come_with_their_discount_and_mistakes_show_at_once(store, tmp_path):
    item = Steps(store, n_step=3, gamma=0.5)[8]
    assert (item["reward"], item["discount"], item["next_obs"]) == (1.5, 0.25, 10)
    with pytest.raises(TypeError, match="'length'"):
        Steps(store, length=4)
    with pytest.raises(replaydb.SchemaError, match="no field 'state'"):
        Steps(store, fields="state")
    with pytest.raises(TypeError, match="ConcatDataset"):
        Steps(replaydb.mix({"a": store}))
    with replaydb.open(tmp_path / "other", capacity=9) as other:
        other.add(obs=1, padded=True)
        assert Steps(other)[0]["padded"]
        with pytest.raises(replaydb.SchemaError, match="its own 'padded'"):
            Steps(other, offsets={"obs": [0]})


@pytest.mark.parametrize("context", [None, "fork", "forkserver"])
def test_indices_stay_with_their_steps_in_any_worker(store, context):
    multiprocessing.set_forkserver_preload(["replaydb.torch"])
    ids = store[:].ids
    store.drop_episodes(store.episodes(ids=ids[15]))
    labelled(store, 5)  # These are not committed yet.
    whole, thirds = Steps(store), Steps(store.view(where=[("third", "==", 0), ("obs", ">=", 3)]))
    expected = store[:]["obs"].tolist()
    store.update(ids, third=1)
    labelled(store, 18)  # This evicts three steps.
    options = {"batch_size": 16, "num_workers": 2 if context else 0, "multiprocessing_context": context}
    assert seen(DataLoader(whole, sampler=range(3, len(whole)), **options)) == expected[3:]
    assert seen(DataLoader(thirds, **options)) == [t for t in expected if t % 3 == 0 and t >= 3]
    with pytest.raises(replaydb.NotFoundError, match="evicted or dropped"):
        whole[0]
    copy = pickle.loads(pickle.dumps(whole))
    store.clear()
    labelled(store)
    store.flush()
    for steps in (whole, copy):
        with pytest.raises(replaydb.NotFoundError):
            steps[50]


def test_a_pickle_holds_no_list_of_ids(tmp_path):
    with replaydb.open(tmp_path / "store", capacity="1M") as store:
        store.extend(odd=np.arange(1_000_000) % 2 == 1)
        assert len(pickle.dumps(Steps(store.view(where=[("odd", "==", True)])))) < 10_000


def test_a_distributed_sampler_divides_the_steps(store):
    steps = Steps(store)
    loaders = (DataLoader(steps, 7, sampler=DistributedSampler(steps, 3, rank)) for rank in range(3))
    assert sorted(t for loader in loaders for t in seen(loader)) == list(range(120))


class Epochs(torch.utils.data.IterableDataset):
    """One epoch, which the loader's workers divide. It resumes without reading the batches before."""

    def __init__(self, store):
        self.store, self.done = store, 0

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        share = {"rank": worker.id, "world_size": worker.num_workers} if worker else {}
        for batch in self.store.epoch(8, seed=0, start=self.done, **share):
            self.done += 1
            yield batch.torch()

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["steps", "epochs"])
def test_a_stateful_loader_resumes_in_mid_epoch(store, kind, workers):
    def make():
        if kind == "epochs":
            return StatefulDataLoader(Epochs(store), batch_size=None, num_workers=workers)
        generator = torch.Generator().manual_seed(0)
        return StatefulDataLoader(Steps(store), 8, shuffle=True, generator=generator, num_workers=workers)

    broken, resumed = make(), make()
    begun = seen(itertools.islice(broken, 5))
    resumed.load_state_dict(broken.state_dict())
    whole = begun + seen(resumed)
    assert whole == seen(make()) and sorted(whole) == list(range(120)) != whole


@pytest.mark.filterwarnings("ignore:.*(workers|batch_size|LeafSpec)")
@pytest.mark.parametrize("kind", ["steps", "epochs"])
def test_lightning_trains_on_each_step_once_an_epoch(store, tmp_path, kind):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), [[], []]

        def train_dataloader(self):
            options = {"offsets": {"third": [0, 1]}}
            if kind == "steps":
                return DataLoader(Steps(store, **options), 16, shuffle=True)
            share = {"rank": self.global_rank, "world_size": self.trainer.world_size}
            return store.epoch(16, seed=self.current_epoch, device="cpu", **share, **options)

        def training_step(self, batch):
            padded = (batch["padded"] if kind == "steps" else batch.padded)["third"]
            assert padded[:, 1].tolist() == batch["done"].tolist() and batch["task"][0] in ("push", "lift")
            self.seen[self.current_epoch] += batch["obs"].tolist()
            return (self.weight - batch["reward"]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.2)

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", reload_dataloaders_every_n_epochs=1, **quiet)
    trainer.fit(model := Model())
    first, second = model.seen
    assert sorted(first) == sorted(second) == list(range(120)) and first != second and model.weight > 0.99
