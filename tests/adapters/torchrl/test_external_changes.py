"""A TorchRL buffer follows changes that are made to its store directly or by other processes."""

import pickle

import numpy as np
import pytest
import torch

import replaydb
from support.torchrl import Storage, buffer_on, rl, steps, times

CHANGES = {
    "grow": lambda store: store.resize(30),
    "shrink": lambda store: store.resize(8),
    "clear": lambda store: store.clear(),
    "restore a part": lambda store: store.restore("part"),
    "restore a full ring": lambda store: store.restore("full"),
}


def wrapped_buffer(path, envs=None, **options):
    buffer = buffer_on(Storage(path, 12, ndim=2 if envs else 1), **options)
    for start, stop, checkpoint in ((0, 4, "part"), (4, 15, "full"), (15, 19, None)):
        buffer.extend(steps(start, stop, envs))
        buffer.storage.store.checkpoint(checkpoint)
    return buffer


def test_a_store_without_a_capacity_is_refused_until_it_has_one(tmp_path):
    with pytest.raises(ValueError, match="unlimited"):
        Storage(tmp_path / "s", "unlimited")
    buffer = buffer_on(Storage(tmp_path / "s", 12))
    buffer.extend(steps(0, 5))
    buffer.storage.store.resize("unlimited")
    replaydb.merge([tmp_path / "s"], tmp_path / "merged")
    for use in (lambda: buffer.sample(4), lambda: buffer.extend(steps(5, 6)), lambda: Storage(tmp_path / "merged")):
        with pytest.raises(replaydb.SchemaError, match=r"no capacity.*resize"):
            use()
    buffer.storage.store.resize(20)
    with replaydb.open(tmp_path / "merged") as merged:
        merged.resize(20)
    for resized in (buffer, buffer_on(Storage(tmp_path / "merged", resume=True))):
        resized.extend(steps(5, 7))
        assert times(resized) == list(range(7))


@pytest.mark.parametrize("envs", [None, 2])
@pytest.mark.parametrize("change", CHANGES)
def test_size_capacity_and_slots_follow_the_store(tmp_path, change, envs):
    buffer = wrapped_buffer(tmp_path / "s", envs)
    store = buffer.storage.store
    assert len(buffer["step_count"].reshape(-1)) == 12
    CHANGES[change](store)
    for start in range(100, 140, 5):  # the first call after the change is a write
        written = steps(start, start + 2, envs)
        index = buffer.extend(written).reshape(-1, buffer.storage.ndim)
        assert sorted(times(buffer.storage[tuple(index.T)])) == sorted(times(written))
        assert (len(buffer), buffer.storage.max_size) == (len(store), store.capacity)
        assert sorted(times(buffer)) == sorted(times(store[:].torch()))
        assert (buffer["step_count"] == buffer["observation"] % 7).all()


@pytest.mark.parametrize("change", CHANGES)
def test_add_returns_the_slot_of_its_step(tmp_path, change):
    buffer = wrapped_buffer(tmp_path / "s")
    CHANGES[change](buffer.storage.store)
    assert times(buffer[buffer.add(steps(99, 100)[0])]) == [99]


@pytest.mark.parametrize("options", [{}, {"cache_values": True}, {"fragmented": True}])
@pytest.mark.parametrize("change", [name for name in CHANGES if name != "clear"])
def test_slices_follow_the_store(tmp_path, change, options):
    buffer = wrapped_buffer(tmp_path / "s", sampler=rl.SliceSampler(slice_len=3, **options))
    buffer.sample(6)
    CHANGES[change](buffer.storage.store)
    slices = {tuple(row) for row in np.reshape(times(buffer.sample(300)), (-1, 3)).tolist()}
    stored = times(buffer.storage.store[:].torch())
    assert slices == {(t, t + 1, t + 2) for t in stored[:-2] if t % 7 < 5}


def test_a_reader_follows_a_writer(tmp_path):
    writer = buffer_on(Storage(tmp_path / "s", 12))
    reader = buffer_on(Storage(tmp_path / "s", mode="r"), sampler=rl.SliceSampler(slice_len=3, cache_values=True))
    for start in range(0, 40, 5):
        writer.extend(steps(start, start + 5))
        writer.storage.store.flush()
        slices = np.reshape(times(reader.sample(60)), (-1, 3))
        assert (np.diff(slices) == 1).all() and (slices[:, 0] % 7 < 5).all()
        assert times(reader) == times(writer)


def test_a_forked_reader_keeps_up_with_the_commits_that_it_sees(tmp_path):
    buffer = wrapped_buffer(tmp_path / "s", sampler=rl.SliceSampler(slice_len=3), batch_size=300)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "persistent_workers": True}
    loader = torch.utils.data.DataLoader(buffer.as_dataset(num_batches=1), None, collate_fn=times, **options)
    for start in range(19, 39, 5):
        (batch,) = loader
        slices = np.reshape(batch, (-1, 3))
        assert (np.diff(slices) == 1).all() and (slices[:, 0] % 7 < 5).all()
        buffer.extend(steps(start, start + 5))
        if start == 29:
            buffer.storage.store.flush()
    assert max(batch) == 33


def test_writers_with_a_storage_each_take_turns(tmp_path):
    buffers = [buffer_on(Storage(tmp_path / "s", 12, shared=True)) for _ in range(2)]
    stock = buffer_on(rl.LazyTensorStorage(12))
    for turn in range(6):
        written = steps(5 * turn, 5 * turn + 5)
        assert torch.equal(buffers[turn % 2].extend(written.clone()), stock.extend(written))
    assert times(buffers[0]) == times(buffers[1]) == times(stock)


def test_a_resize_that_cuts_a_row_of_envs_is_named(tmp_path):
    buffer = wrapped_buffer(tmp_path / "s", envs=2)
    buffer.storage.store.resize(7)
    with pytest.raises(replaydb.SchemaError, match="whole rows of 2 envs"):
        buffer.sample(4)
    buffer.storage.store.restore("full")
    assert len(buffer) == 12 and len(buffer.sample(4)) == 4


class Tree:
    """Stands in for TorchRL's compiled priority trees, which load only beside one release of torch."""

    def __init__(self, size):
        self.values = torch.zeros(size)

    def __setitem__(self, index, value):
        self.values[index] = value


@pytest.fixture
def trees(monkeypatch):
    for name in ("SumSegmentTreeFp32", "MinSegmentTreeFp32", "SumSegmentTreeFp64", "MinSegmentTreeFp64"):
        monkeypatch.setattr(f"torchrl.data.replay_buffers.samplers.prioritized.{name}", Tree)


def test_priorities_stay_with_their_steps_or_start_afresh(tmp_path, trees):
    def priorities():
        return dict(zip(times(buffer), buffer.sampler._sum_tree.values.round(decimals=3).tolist(), strict=False))

    buffer = buffer_on(Storage(tmp_path / "s", 4, shared=True), sampler=rl.PrioritizedSampler(4, alpha=1, beta=1))
    buffer.update_priority(buffer.extend(steps(0, 4)), torch.tensor([0.125, 0.25, 0.5, 0.75]))
    buffer_on(Storage(tmp_path / "s", shared=True, resume=True)).extend(steps(4, 6))
    assert priorities() == {2: 0.5, 3: 0.75, 4: 1, 5: 1}
    buffer.storage.store.resize(6)
    buffer.extend(steps(6, 8))
    assert priorities() == dict.fromkeys(range(2, 8), 1)


def test_priorities_outlast_the_write_that_restores_a_pickle(tmp_path, trees):
    buffer = buffer_on(Storage(tmp_path / "s", 4), sampler=rl.PrioritizedSampler(4, alpha=1, beta=1))
    buffer.extend(steps(0, 2))
    buffer.update_priority(buffer.extend(steps(2, 6)), torch.tensor([0.125, 0.25, 0.5, 0.75]))
    priorities, pickled = buffer.sampler._sum_tree.values.clone(), pickle.dumps(buffer.storage)
    buffer.extend(steps(6, 9))
    loaded = buffer_on(pickle.loads(pickled), sampler=rl.PrioritizedSampler(4, alpha=1, beta=1))
    loaded.sampler._sum_tree.values = priorities
    with pytest.warns(RuntimeWarning, match="later-steps"):
        loaded.extend(steps(20, 21))
    assert times(loaded) == [4, 5, 20, 3]
    assert loaded.sampler._sum_tree.values[[0, 1, 3]].tolist() == pytest.approx([0.5, 0.75, 0.25])
