"""The PyTorch dataset in a DataLoader and its workers, and the PyTorch examples."""

import itertools
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import replaydb
from replaydb.torch import Dataset
from support.examples import run_example

WORKERS = 4

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def used_store(path):
    store = replaydb.open(path, capacity=1000, seed=1)
    store.extend(t=np.arange(20))
    store.sample(4)
    return store


def draws_around_a_commit(path, context):
    """Each worker's batch of one epoch, and of a second epoch after more steps."""
    with used_store(path) as store:
        dataset = Dataset(store, 1000, batches=WORKERS)
        loader = DataLoader(
            dataset, None, num_workers=WORKERS, multiprocessing_context=context, persistent_workers=True
        )
        before = [tuple(batch["t"].tolist()) for batch in loader]
        store.extend(t=np.arange(20, 30))
        store.flush()
        return before, [tuple(batch["t"].tolist()) for batch in loader]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_see_everything_in_different_repeatable_streams(tmp_path, method):
    context = multiprocessing.get_context(method)
    if method == "forkserver":
        context.set_forkserver_preload(["replaydb.torch"])  # imports torch once instead of in each worker
    before, after = draws_around_a_commit(tmp_path / "first", context)
    assert [set(batch) for batch in before] == [set(range(20))] * WORKERS
    assert [set(batch) for batch in after] == [set(range(30))] * WORKERS
    assert len(set(before)) == len(set(after)) == WORKERS
    # Spawn pickles a store as forkserver does, whose workers start much faster.
    again = multiprocessing.get_context("forkserver") if method == "spawn" else context
    again.set_forkserver_preload(["replaydb.torch"])
    assert draws_around_a_commit(tmp_path / "second", again) == (before, after)


@pytest.mark.parametrize("workers", [0, 2])
def test_epochs_have_their_length_and_differ(tmp_path, workers):
    with used_store(tmp_path / "s") as store:
        loader = DataLoader(Dataset(store, 32, batches=3), batch_size=None, num_workers=workers)
        batches = [tuple(batch["t"].tolist()) for _ in range(2) for batch in loader]
    assert len(loader) == 3
    assert len(set(batches)) == len(batches) == 6


def test_a_batch_keeps_its_attributes_on_the_way_from_a_worker(tmp_path):
    fields = {"text": replaydb.Field((None,), "int32")}
    with (
        replaydb.open(tmp_path / "a", capacity=10, fields=fields, priority_alpha=1) as online,
        replaydb.open(tmp_path / "b", capacity=10, fields=fields, priority_alpha=1) as demo,
    ):
        online.extend(obs={"t": [0, 1]}, text=[[7], [7, 7]])
        demo.extend(obs={"t": [10, 11]}, text=[[8, 8, 8], [8]])
        both = replaydb.mix({"online": (online, 0.5), "demo": (demo, 0.5)})
        (batch,) = itertools.islice(DataLoader(Dataset(both, 2, length=2), batch_size=None, num_workers=1), 1)
        order = np.argsort(batch.source)
        assert batch.source[order].tolist() == ["demo", "online"]
        assert batch["obs"]["t"][order].tolist() == [[10, 11], [0, 1]]
        assert batch.lengths["text"][order].tolist() == [[3, 1], [1, 2]]
        assert isinstance(batch.weights, torch.Tensor)
        assert both.update_priorities(batch.ids[:, 0], torch.ones(2)) == 2


def test_a_loader_that_stacks_batches_stacks_their_attributes(tmp_path):
    with used_store(tmp_path / "s") as store:
        (batch,) = DataLoader(Dataset(store, 8, batches=3), batch_size=3)
        assert batch["t"].shape == batch.weights.shape == (3, 8)
        assert store.get(batch.ids)["t"].tolist() == batch["t"].tolist()
        (mixed,) = DataLoader(Dataset(replaydb.mix({"all": (store, 1)}), 2, batches=2), batch_size=2)
        assert mixed.source.tolist() == [["all", "all"]] * 2


def test_a_dataset_of_ones_own_has_its_ids_stacked_without_an_import(tmp_path):
    program = """
import sys, torch, replaydb
with replaydb.open(sys.argv[1], capacity=10) as store:
    ids = store.extend(t=[5, 6, 7], task=["a", "b", "c"])
    (batch,) = torch.utils.data.DataLoader(store, batch_size=3)
    assert batch.ids.tolist() == ids.tolist() and list(batch["task"]) == ["a", "b", "c"]
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


def test_bad_options_are_refused_before_any_worker_starts(tmp_path):
    with used_store(tmp_path / "s") as store:
        with pytest.raises(TypeError, match="seed"):
            Dataset(store, 4, seed=0)
        with pytest.raises(TypeError, match=r"sample_sequences.*n_step"):
            Dataset(store, 4, length=2, n_step=3)
        with pytest.raises(ValueError, match="at least 1"):
            Dataset(store, 0)
        with pytest.raises(TypeError, match="store or mix"):
            Dataset(tmp_path / "s", 4)
        with pytest.raises(TypeError, match="endless"):
            len(Dataset(store, 4))


def test_example(tmp_path, monkeypatch, capsys):
    assert run_example("torch_dataloader.py", tmp_path, monkeypatch, capsys) == "gains: [1.0, -2.0, 3.0]\n"


def test_text_stays_text_beside_tensors(tmp_path):
    with replaydb.open(tmp_path, capacity=10) as store:
        store.extend(t=[0, 1], task=["push", "lift"])
        view = store.view(where=[("t", "==", 1)])
        assert next(view.epoch(2, device="cpu"))["task"].tolist() == ["lift"]
        dataset = replaydb.torch.Dataset(view, 3, batches=2, offsets={"t": [-1, 0]})
        (stacked,) = torch.utils.data.DataLoader(dataset, batch_size=2)
        assert stacked["task"].tolist() == [["lift"] * 3] * 2 and stacked["t"].tolist() == [[[0, 1]] * 3] * 2
        assert not stacked.padded["t"].any()
