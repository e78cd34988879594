"""The TorchRL storage with TorchRL's samplers and collectors, compared with TorchRL's own storage."""

import functools
import multiprocessing
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from tensordict import TensorDict, UnbatchedTensor, lazy_stack

import replaydb
from support.examples import run_example
from support.torchrl import Storage, assert_same, buffer_on, rl, steps, times

# isort: split
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data.replay_buffers import Sequence
from torchrl.envs import GymEnv, SerialEnv


def compiled(sampler):
    """TorchRL's priority trees are in an extension that loads only beside the torch release it was built for."""
    try:
        import torchrl._torchrl  # noqa: F401
    except ImportError:
        pytest.skip(f"TorchRL's extension does not load beside torch {torch.__version__}")
    return {"sampler": sampler(48, alpha=0.7, beta=0.5)}


SAMPLERS = {
    "random": lambda: {},
    "without replacement": lambda: {"sampler": rl.SamplerWithoutReplacement()},
    "prioritized": lambda: compiled(rl.PrioritizedSampler),
    "slices": lambda: {"sampler": rl.SliceSampler(slice_len=4)},
    "slices by end": lambda: {"sampler": rl.SliceSampler(slice_len=4, end_key=("next", "done"), cache_values=True)},
    "slices without replacement": lambda: {
        "sampler": rl.SliceSamplerWithoutReplacement(slice_len=4, strict_length=False)
    },
    "prioritized slices": lambda: compiled(functools.partial(rl.PrioritizedSliceSampler, slice_len=4)),
    "sequences": lambda: {"sample_unit": Sequence(3)},
}


@pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
@pytest.mark.parametrize("envs", [None, 2])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samplers_draw_what_they_draw_from_torchrls_own_storage(tmp_path, sampler, envs):
    ndim = 2 if envs else 1
    ours = buffer_on(Storage(tmp_path / "s", 48, ndim=ndim), **SAMPLERS[sampler]())
    theirs = buffer_on(rl.LazyTensorStorage(48, ndim=ndim), **SAMPLERS[sampler]())
    for start in range(0, 110, 11):
        batches = []
        for buffer in (ours, theirs):
            buffer.extend(steps(start, start + 11, envs))
            batches.append(batch := buffer.sample(8))
            buffer.update_tensordict_priority(batch.clone().set("td_error", batch["observation"][:, 0] + 1))
        assert_same(*batches)
    assert_same(ours[:], theirs[:])


@pytest.mark.parametrize("envs", [None, 3])
def test_indexing_matches_torchrls_own_storage(tmp_path, envs):
    storages = Storage(tmp_path / "s", 12, ndim=2 if envs else 1), rl.LazyTensorStorage(12, ndim=2 if envs else 1)
    for buffer in (rl.ReplayBuffer(storage=storage) for storage in storages):
        for t in range(15):
            buffer.add(steps(t, t + 1, envs)[..., 0])
    pairs = torch.tensor([[0, 2], [1, -1]])
    indices = [0, -1, [3, 1], pairs, slice(1, 3), torch.arange(len(storages[1][:])) % 2 == 0]
    if envs:
        indices += [(1, 2), (slice(None), 1), (pairs, pairs), (pairs, slice(1, 3)), (slice(2), pairs)]
    for index in indices:
        assert_same(storages[0][index], storages[1][index])
    with pytest.raises(IndexError):
        storages[0][12]


@pytest.mark.parametrize("options", [{}, {"end_key": ("next", "done")}, {"fragmented": True}])
def test_the_slice_sampler_does_not_load_the_images(tmp_path, monkeypatch, options):
    buffer = buffer_on(Storage(tmp_path / "s", 500), sampler=rl.SliceSampler(slice_len=4, **options))
    buffer.extend(steps(0, 500).set("pixels", torch.zeros(500, 64, 64, dtype=torch.uint8)))
    rows_read, read = {"pixels": 0, "other": 0}, replaydb.Store.read

    def counting_read(store, index, **options):
        batch = read(store, index, **options)
        rows_read["pixels" if "pixels" in batch else "other"] += batch.ids.size
        return batch

    monkeypatch.setattr(replaydb.Store, "read", counting_read)
    assert (buffer.sample(8)["observation"].view(2, 4).diff() == 1).all()
    assert 8 <= rows_read["pixels"] <= 20
    rows_read["other"] = 0
    buffer.extend(steps(500, 505).set("pixels", torch.zeros(5, 64, 64, dtype=torch.uint8)))
    buffer.sample(8)
    assert rows_read["other"] == 0


def test_a_batch_costs_no_memory_in_proportion_to_the_store(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 100_000))
    buffer.extend(TensorDict({"t": torch.arange(100_000)}, 100_000))
    buffer.sample(8)
    tracemalloc.start()
    buffer.sample(8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


@pytest.mark.parametrize("stored", [4, 25])
@pytest.mark.parametrize("envs", [None, 2])
def test_a_reopened_storage_goes_on_after_its_steps(tmp_path, stored, envs):
    for span in ((0, stored), (stored, stored + 3)):
        storage = Storage(tmp_path / "s", 20, ndim=2 if envs else 1, resume=True)
        buffer = buffer_on(storage, sampler=rl.SliceSampler(slice_len=3))
        buffer.extend(steps(*span, envs))
        slices = buffer.sample(600)["observation"].view(-1, 3)
        storage.store.close()
    assert (slices.diff() == 1).all()
    assert [stored - 1, stored, stored + 1] in slices.tolist()


@pytest.mark.parametrize("sampler", ["prioritized", "slices"])
def test_loads_gives_the_batches_that_followed_dumps(tmp_path, sampler):
    def go_on(buffer):
        batches = [buffer.sample(8)]
        for start in range(70, 140, 35):
            buffer.extend(steps(start, start + 35))
            batches.append(buffer.sample(8))
        return torch.cat(batches)

    first = buffer_on(Storage(tmp_path / "s", 48), **SAMPLERS[sampler]())
    for start in (0, 35):
        first.extend(steps(start, start + 35))
        first.dumps(tmp_path / "dump")
    expected = go_on(first)
    assert len(first.storage.store.checkpoints()) == 1
    assert sum(file.stat().st_size for file in (tmp_path / "dump/storage").iterdir()) < 1000
    first.storage.store.close()

    second = buffer_on(Storage(tmp_path / "s"), **SAMPLERS[sampler]())
    second.loads(tmp_path / "dump")
    assert_same(go_on(second), expected)

    third = buffer_on(Storage(tmp_path / "other", 48), **SAMPLERS[sampler]())
    third.loads(tmp_path / "dump")
    assert_same(go_on(third), expected)


def test_state_dict_and_empty(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    buffer.extend(steps(0, 7))
    saved, contents = buffer.state_dict(), buffer[:].clone()
    buffer.empty()
    buffer.extend(steps(50, 53))
    assert buffer["observation"].view(-1).tolist() == [50, 51, 52]
    buffer.load_state_dict(saved)
    assert_same(buffer[:], contents)


def cartpole():
    return GymEnv("CartPole-v1")


def test_a_collectors_steps_form_the_stores_episodes(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 1000, ndim=2))
    env = SerialEnv(2, cartpole)
    env.set_seed(0)
    ends = 0
    for collected in Collector(env, None, frames_per_batch=60, total_frames=180):
        buffer.extend(collected)
        ends += int(collected["next", "done"].sum())
    assert_same(buffer[:][:, -30:].exclude("index"), collected.exclude("index"))
    episodes = [episode for episode in buffer.storage.store.episodes() if episode.complete]
    assert len(episodes) == ends > 0
    assert all(episode.total_reward == len(episode) for episode in episodes)


def test_collector_processes_write_to_a_shared_storage(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 100, shared=True), sampler=rl.SliceSampler(slice_len=4))
    collector = MultiSyncCollector([cartpole] * 2, None, frames_per_batch=40, total_frames=160, replay_buffer=buffer)
    try:
        for _ in collector:
            slices = buffer.sample(80).view(-1, 4)
            assert torch.equal(slices["observation"][:, 1:], slices["next", "observation"][:, :-1])
    finally:
        collector.shutdown()
    assert len(buffer) == 100
    assert buffer.storage.store.stats()["added"] == 160


def test_a_buffer_goes_to_a_spawned_writer_and_through_pickle(tmp_path):
    default = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)  # TorchRL's locks come from the default context
    try:
        buffer = buffer_on(Storage(tmp_path / "s", 10, shared=True), shared=True)
        buffer.extend(steps(0, 3))
        assert len(buffer["step_count"]) == 3
        writer = multiprocessing.Process(target=buffer.extend, args=(steps(3, 6),))
        writer.start()
        writer.join()
    finally:
        multiprocessing.set_start_method(default, force=True)
    buffer.extend(steps(6, 8))
    assert_same(buffer[:].exclude("index"), steps(0, 8))

    alone = buffer_on(Storage(tmp_path / "alone", 10))
    alone.extend(steps(0, 3))
    copy = pickle.loads(pickle.dumps(alone))
    copy.extend(steps(3, 5))
    assert_same(copy[:].exclude("index"), steps(0, 5))


def test_refused_steps_change_nothing(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    buffer.extend(steps(0, 3))
    refused = {
        "observation": steps(3, 5).set("observation", torch.zeros(2, 9)),
        "step_count": steps(3, 5).exclude("step_count"),
        "ndim=2": steps(3, 5, envs=2),
        "'mission'": steps(3, 5).set_non_tensor("mission", "go"),
    }
    for cause, data in refused.items():
        for attempt in (data, data.clone().set("late", torch.zeros(data.shape))):
            with pytest.raises(replaydb.SchemaError, match=cause):
                buffer.extend(attempt)
    buffer.extend(steps(3, 5))
    assert_same(buffer[:].exclude("index"), steps(0, 5))
    assert buffer.write_count == 5


def team_steps(start, stop, envs=None):
    data = steps(start, stop, envs)
    sight = data["observation"][..., None] + torch.arange(6.0).view(3, 2)
    limbs = TensorDict({"angle": sight}, sight.shape)
    agents = TensorDict({"sight": sight, "limbs": limbs, "info": {"id": sight[..., 0]}}, sight.shape[:-1])
    return data.update(
        {"agents": agents, ("next", "agents"): agents.apply(torch.neg), "no.info": TensorDict({}, data.shape)}
    )


def batch_sizes(data):
    return {key: value.shape for key, value in data.items(include_nested=True)}


@pytest.mark.parametrize("envs", [None, 2])
def test_nested_entries_keep_their_batch_sizes(tmp_path, envs):
    ndim = 2 if envs else 1
    theirs = buffer_on(rl.LazyTensorStorage(20, ndim=ndim))
    for start in (0, 5):
        ours = buffer_on(Storage(tmp_path / "s", 20, ndim=ndim, resume=True))
        if start:
            assert ours.sample(4)["agents"].shape == (4, 3)
        for buffer in (ours, theirs):
            buffer.extend(team_steps(start, start + 5, envs))
            buffer.set_rng(torch.Generator().manual_seed(start))
        for read in (lambda buffer: buffer.sample(4), lambda buffer: buffer[:], lambda buffer: buffer[[1]]):
            actual, expected = read(ours), read(theirs)
            assert batch_sizes(actual) == batch_sizes(expected)
            assert_same(actual, expected)
        ours.storage.store.close()


def test_entries_that_are_not_arrays_are_named(tmp_path):
    buffer = rl.ReplayBuffer(storage=Storage(tmp_path / "s", 10))
    first, second = steps(0, 2).unbind(0)
    ragged = torch.nested.nested_tensor([torch.zeros(1), torch.zeros(2)], layout=torch.jagged)
    refused = {
        "'observation': its values do not stack": [first.clone().set("observation", torch.zeros(2)), second],
        "'ragged': expected a dense": steps(0, 2).set("ragged", ragged),
        "'sparse': expected a dense": steps(0, 2).set("sparse", torch.eye(2).to_sparse()),
        "'one': expected a dense": steps(0, 2).set("one", UnbatchedTensor(torch.zeros(2))),
        "'tiny': cannot store torch.float8": steps(0, 2).set("tiny", torch.zeros(2, dtype=torch.float8_e5m2)),
    }
    for cause, data in refused.items():
        with pytest.raises(replaydb.SchemaError, match=cause):
            buffer.extend(data)
    buffer.extend([first, second])
    assert times(buffer) == [0, 1] and buffer.write_count == 2


def test_a_key_that_only_some_stacked_steps_have_is_refused(tmp_path):
    buffer = rl.ReplayBuffer(storage=Storage(tmp_path / "s", 10))
    first, second = steps(0, 2).unbind(0)
    with pytest.raises(replaydb.SchemaError, match=r"'rare': only some.*a call of their own"):
        buffer.extend(lazy_stack([second.clone().set("rare", torch.ones(())), first]))
    buffer.add(first)
    buffer.add(second.set("rare", torch.ones(())))
    assert buffer["rare"].tolist() == [0, 1]


def test_hooks_and_save_formats_are_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="checkpointer=FlatStorageCheckpointer would never run"):
        buffer_on(Storage(tmp_path / "s", 10), checkpointer=rl.FlatStorageCheckpointer())
    buffer = buffer_on(Storage(tmp_path / "s", 10), checkpointer=rl.TensorStorageCheckpointer())
    for owner in (buffer, buffer.storage.checkpointer):
        with pytest.raises(NotImplementedError, match="a save hook would never run"):
            owner.register_save_hook(rl.TED2Flat())
        with pytest.raises(NotImplementedError, match="a load hook would never run"):
            owner.register_load_hook(rl.Flat2TED())


def test_settings_that_do_not_fit_are_named(tmp_path):
    with pytest.raises(TypeError, match="max_disk"):
        Storage(tmp_path / "s", 10, max_disk="1GB")
    buffer = buffer_on(Storage(tmp_path / "s", 10, ndim=2))
    with pytest.raises(AttributeError, match=r"resize\(20\)"):
        buffer.storage.max_size = 20
    with pytest.raises(replaydb.SchemaError, match="multiple of the 3 envs"):
        buffer.extend(steps(0, 2, envs=3))
    buffer.extend(steps(0, 2, envs=2))
    with pytest.raises(replaydb.SchemaError, match="2 envs side by side, got 5"):
        buffer.extend(steps(0, 2, envs=5))


def test_a_store_without_a_capacity_needs_one(tmp_path):
    buffer_on(storage := Storage(tmp_path / "s", 10)).extend(steps(0, 3))
    with storage.store as store:
        store.resize("unlimited")
    for max_size in (None, 10):
        with pytest.raises(replaydb.SchemaError, match="resize"):
            Storage(tmp_path / "s", max_size)
    with replaydb.open(tmp_path / "s") as store:
        store.resize(10)
    assert times(buffer_on(Storage(tmp_path / "s", 10))) == [0, 1, 2]


def test_example(tmp_path, monkeypatch, capsys):
    printed = [run_example("torchrl_dqn.py", tmp_path, monkeypatch, capsys) for _ in range(2)]
    assert "200 steps stored" in printed[0] and "400 steps stored" in printed[1]
    with replaydb.open(tmp_path / "runs/torchrl", mode="r") as store:
        assert np.all(store[:]["reward"] == 1)
