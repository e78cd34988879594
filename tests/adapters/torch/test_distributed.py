"""Two ranks of torch.distributed, which open one store with one seed."""

import multiprocessing
import os
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

import replaydb
from replaydb.torch import Dataset, Steps

LOADERS = {
    "no workers": {},
    "forked workers": {"num_workers": 2, "multiprocessing_context": "fork"},
    "workers without the process group": {
        "num_workers": 2,
        "multiprocessing_context": "forkserver",
        "persistent_workers": True,
    },
}
SOURCES = {
    "view": lambda store: store.view(where=[("t", ">", 5)]),
    "mix": lambda store: replaydb.mix({"all": (store, 1)}),
}


def two_passes(path, source=lambda store: store, **options):
    with replaydb.open(path, mode="r", seed=0) as store:
        loader = DataLoader(Dataset(source(store), 8, batches=2), batch_size=None, **options)
        return [tuple(batch["t"].tolist()) for _ in range(2) for batch in loader]


def under_accelerate(path):
    """Rank 0 draws for both ranks, joins the batches and sends each rank its rows."""
    with replaydb.open(path, mode="r", seed=0) as store:
        halves = {"low": store.view(where=[("t", "<", 500)]), "höher": store.view(where=[("t", ">=", 500)])}
        source = replaydb.mix({name: (view, 0.5) for name, view in halves.items()})
        loader = DataLoader(Dataset(source, 8, batches=4, length=2, pad=True), batch_size=None)
        batches = list(Accelerator(cpu=True).prepare(loader))
        for batch in batches:
            t = batch["t"][:, 0]
            assert batch.mask[:, 1].tolist() == (t % 2 == 0).tolist()
            assert batch.source.tolist() == np.where(t < 500, "low", "höher").tolist()
            assert batch.weights.tolist() == [1] * 8
        (batch,) = Accelerator(cpu=True).prepare(DataLoader(Dataset(store, 8, batches=2), batch_size=None))
        assert store.get(batch.ids)["t"].tolist() == batch["t"].tolist()
        return [tuple(batch["t"][:, 0].tolist()) for batch in batches]


def one_epoch_under_accelerate(path):
    accelerator = Accelerator(cpu=True)
    with replaydb.open(path, mode="r") as store:
        steps = accelerator.prepare(DataLoader(Steps(store, offsets={"terminated": [0, 1]}), 48, shuffle=True))
        gathered = [accelerator.gather_for_metrics(batch["t"]) for batch in steps]
        assert sorted(torch.cat(gathered).tolist()) == list(range(1000))
        share = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
        epoch = store.epoch(50, seed=0, device=accelerator.device, **share)
        assert sorted(torch.cat([accelerator.gather(batch["t"]) for batch in epoch]).tolist()) == list(range(1000))


def run_rank(rank, folder):
    folder = pathlib.Path(folder)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ.update(place, GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=int(rank), world_size=2)
    multiprocessing.set_forkserver_preload(["replaydb.torch"])
    cases = LOADERS | {name: {"source": source} for name, source in SOURCES.items()}
    found = {name: [two_passes(folder / "s", **options) for _ in range(2)] for name, options in cases.items()}
    found["accelerate"] = under_accelerate(folder / "s")
    one_epoch_under_accelerate(folder / "s")
    (folder / f"rank-{rank}").write_bytes(pickle.dumps(found))
    torch.distributed.destroy_process_group()


def test_each_rank_draws_its_own_repeatable_batches(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=1000) as store:
        store.extend(t=np.arange(1000), terminated=np.arange(1000) % 2 == 1)
    program = "import runpy, sys; runpy.run_path(sys.argv[1])['run_rank'](*sys.argv[2:])"
    processes = [subprocess.Popen([sys.executable, "-c", program, __file__, rank, tmp_path]) for rank in "01"]
    try:
        assert [process.wait() for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    ranks = [pickle.loads((tmp_path / f"rank-{rank}").read_bytes()) for rank in "01"]

    for case in [*LOADERS, *SOURCES]:
        (first, first_again), (second, second_again) = (rank[case] for rank in ranks)
        assert len({*first, *second}) == 8, case
        assert (first, second) == (first_again, second_again), case
    assert ranks[0]["no workers"][0] == two_passes(tmp_path / "s")
    assert len({batch for rank in ranks for batch in rank["accelerate"]}) == 4
