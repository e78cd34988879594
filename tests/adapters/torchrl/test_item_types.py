"""Trajectories, pytrees and tensorclasses as items, and assignment, compared with TorchRL's own storage."""

import collections
import sys

import numpy as np
import pytest
import torch
from tensordict import TensorDict, tensorclass
from torch.utils._pytree import tree_map, tree_structure

import replaydb
from support.scenes import channels_first, scenes
from support.torchrl import Storage, assert_same, buffer_on, rl, steps, times


def trajectories(start, stop):
    return steps(5 * start, 5 * stop).reshape(-1, 5).clone()


def test_whole_trajectories_are_items(tmp_path):
    theirs = buffer_on(rl.LazyTensorStorage(8))
    for start in range(0, 12, 4):
        ours = buffer_on(Storage(tmp_path / "s", 8, resume=True))
        for buffer in (ours, theirs):
            buffer.extend(trajectories(start, start + 4))
            buffer.set_rng(torch.Generator().manual_seed(start))
        if start < 8:  # a full ring that is opened again starts at its oldest step
            assert_same(ours.sample(3), theirs.sample(3))
            assert_same(ours[:], theirs[:])
        assert sorted(times(ours)) == sorted(times(theirs))
        ours.storage.store.close()


def test_a_trajectory_is_added_and_replaced_with_its_flags(tmp_path):
    ours, theirs = buffer_on(Storage(tmp_path / "s", 4)), buffer_on(rl.LazyTensorStorage(4))
    for buffer in (ours, theirs):
        for start in range(6):
            buffer.add(trajectories(start, start + 1)[0])
        buffer[1] = trajectories(20, 21)[0]
    for index in ((..., 1), (1, 2), torch.ones(4, 5, dtype=torch.bool)):
        with pytest.raises(IndexError, match="whole trajectories"):
            ours.set_at_("observation", torch.tensor(9.0), index)
    assert_same(ours[:], theirs[:])
    assert_same(ours[2], theirs[2])
    ours[1] = ours[1].set("advantage", torch.ones(5))
    assert ours["advantage"].tolist() == [[0] * 5, [1] * 5, [0] * 5, [0] * 5]
    with pytest.raises(replaydb.SchemaError, match=r"items of batch size \[5\], got \[\]"):
        ours.extend(steps(0, 5))


@pytest.mark.parametrize("arrange", [np.asarray, channels_first, lambda frames: channels_first(frames[..., :1]) / 255])
def test_a_trajectory_stores_each_frame_once(tmp_path, arrange):
    frames = torch.from_numpy(arrange(scenes(51)))[None]
    sizes = []
    for entries in ({"pixels": frames[:, :-1]}, {"pixels": frames[:, :-1], "next": {"pixels": frames[:, 1:]}}):
        storage = Storage(tmp_path / str(len(entries)), 4)
        buffer_on(storage).extend(steps(0, 50)[None].select().update(entries))
        storage.store.flush()
        sizes.append(storage.store.stats()["live_bytes"])
    assert sizes[1] < 1.1 * sizes[0]
    storage.store.close()
    replaydb.compact(storage.store.path)
    assert_same(Storage(storage.store.path)[:].exclude("index"), steps(0, 50)[None].select().update(entries))


TREES = {
    "tensor": lambda t: t[..., None].float(),
    "scalars": lambda t: t,
    "tuple": lambda t: (t, t.float(), *[-t] * 10),
    "integer keys": lambda t: {1: t, -2: {"1": -t, 1: t.bfloat16()}},
    "dict": lambda t: {"z": t, "done": t % 2 == 0, "a": [t.half(), {"data": (t,)}], "next": {"z": t + 1}},
}


@pytest.mark.parametrize("envs", [None, 2])
@pytest.mark.parametrize("tree", TREES)
def test_tensors_and_pytrees_keep_their_structure(tmp_path, tree, envs):
    def make(start, stop):
        return TREES[tree](steps(start, stop, envs)["observation"][..., 0].long())

    def assert_equal(found, wanted):
        assert tree_structure(found) == tree_structure(wanted)
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)

    ndim = 2 if envs else 1
    theirs = rl.ReplayBuffer(storage=rl.LazyTensorStorage(12, ndim=ndim))
    for start, stop in [(0, 3), (3, 8)]:
        ours = rl.ReplayBuffer(storage=Storage(tmp_path / "s", 12, ndim=ndim, resume=True))
        for buffer in (ours, theirs):
            buffer.extend(make(start, stop))
            if not envs:
                buffer.add(one := tree_map(lambda leaf: leaf[0], make(50, 51)))
                buffer.extend([one, one])
                buffer[[2, 0]] = make(60, 62)
            buffer.set_rng(torch.Generator().manual_seed(start))
        assert_equal(ours.sample(4), theirs.sample(4))
        assert_equal(ours[:], theirs[:])
        ours.storage.store.close()


def test_other_items_are_refused_by_name(tmp_path):
    buffer, row = rl.ReplayBuffer(storage=Storage(tmp_path / "s", 10)), torch.zeros(2)
    for data in (collections.namedtuple("Pair", "a b")(row, row), {1.5: row}, {"a": row, "b": None}, ["a", "b"]):
        with pytest.raises(TypeError, match="plain tuples, lists and dicts"):
            buffer.extend(data)
    with pytest.raises(replaydb.SchemaError, match="agree in their first"):
        buffer.extend((row, torch.zeros(3)))
    assert len(buffer) == 0


@pytest.mark.parametrize("tree", ["tensor", "tuple"])
def test_a_pytree_cannot_change_its_structure(tmp_path, tree):
    buffer, t = rl.ReplayBuffer(storage=Storage(tmp_path / "s", 10)), torch.arange(2)
    buffer.extend((t,))
    with pytest.raises(replaydb.SchemaError, match="keep their first structure"):
        buffer.extend(TREES[tree](t))
    assert [leaf.tolist() for leaf in buffer[:]] == [[0, 1]]


@tensorclass
class Arm:
    angle: torch.Tensor


@tensorclass
class Step:
    t: torch.Tensor
    arm: Arm
    done: torch.Tensor
    note: torch.Tensor = None


def class_steps(start, stop):
    t = torch.arange(start, stop)
    return Step(t=t, arm=Arm(angle=t / 2, batch_size=t.shape), done=t % 3 == 2, batch_size=t.shape)


def test_tensorclasses_come_back_as_they_were_given(tmp_path, monkeypatch):
    ours, theirs = (
        rl.ReplayBuffer(storage=storage) for storage in (Storage(tmp_path / "s", 8), rl.LazyTensorStorage(8))
    )
    for buffer in (ours, theirs):
        buffer.extend(class_steps(0, 6))
        buffer.add(class_steps(6, 7)[0])
        buffer.extend(list(class_steps(7, 9).unbind(0)))
        buffer[2] = class_steps(20, 21)[0]
        buffer.set_rng(torch.Generator().manual_seed(0))
    for read in (lambda buffer: buffer.sample(4), lambda buffer: buffer[:], lambda buffer: buffer[1]):
        actual, expected = read(ours), read(theirs)
        assert (type(actual), type(actual.arm), actual.note) == (Step, Arm, None)
        assert_same(actual._tensordict, expected._tensordict)
    ours.storage.store.close()

    monkeypatch.setattr("replaydb.torchrl._tensordicts._classes", {})  # as in a later process
    assert type(Storage(tmp_path / "s", mode="r")[0]) is Step
    monkeypatch.delattr(sys.modules[__name__], "Step")
    assert type(Storage(tmp_path / "s", mode="r")[0]) is TensorDict


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool, torch.bfloat16])
def test_bfloat16_and_whole_rewards_come_back_as_they_were_given(tmp_path, dtype):
    rewards = torch.tensor([[1], [0], [2**40 + 1]]).to(dtype)
    data = steps(4, 7).update({"h": torch.randn(3, 5).bfloat16(), ("next", "reward"): rewards})
    (first := buffer_on(Storage(tmp_path / "s", 10))).extend(data)
    first.storage.store.close()
    buffer = buffer_on(Storage(tmp_path / "s", resume=True))
    assert_same(buffer[:].exclude("index"), data)
    assert_same(buffer[[0, 1, 2]].exclude("index"), data)
    assert next(buffer.storage.store.episodes()).total_reward == rewards.double().sum()
    buffer[0] = data[1]
    assert_same(buffer[0].exclude("index"), data[1])


@pytest.mark.parametrize("reward", [0.5, 2**53 + 1])
def test_a_reward_that_would_not_come_back_is_refused(tmp_path, reward):
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    buffer.extend(steps(0, 1).set(("next", "reward"), torch.tensor([[3]])))
    with pytest.raises(replaydb.SchemaError, match="give floats from the start"):
        buffer.extend(steps(1, 2).set(("next", "reward"), torch.tensor([[reward]])))
    assert buffer["next", "reward"].tolist() == [[3]]


def test_keys_that_a_store_would_take_for_end_flags_end_no_episode(tmp_path):
    names = ["terminal", "terminals", "terminations", "is_terminal", "timeouts", "truncations"]
    data = steps(0, 7).update({name: torch.arange(7.0) for name in names})
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    buffer.extend(data)
    assert_same(buffer[:].exclude("index"), data)
    assert [len(episode) for episode in buffer.storage.store.episodes()] == [7]


def later_steps(start, stop, envs):
    data = steps(start, stop, envs)
    t = data["observation"]
    agents = TensorDict({"x": t.expand(*data.shape, 3).bfloat16()}, [*data.shape, 3])
    return data.update({"log_prob": -t, "agents": agents, "next": {"log_prob": t, "truncated": t > 0}})


@pytest.mark.parametrize("envs", [None, 2])
def test_keys_that_appear_later_are_stored(tmp_path, envs):
    ndim = 2 if envs else 1
    buffer = buffer_on(Storage(tmp_path / "s", 20, ndim=ndim))
    reader = buffer_on(Storage(tmp_path / "s", ndim=ndim, mode="r"))
    buffer.extend(steps(0, 2, envs))
    early = buffer.state_dict()
    assert len(reader) == len(buffer)
    buffer.extend(later_steps(2, 4, envs))
    buffer.extend(steps(4, 6, envs))
    buffer.storage.store.flush()

    expected = later_steps(0, 6, envs)
    for key in ("log_prob", ("agents", "x"), ("next", "log_prob"), ("next", "truncated")):
        expected[key] = expected[key].clone()
        expected[key].transpose(0, ndim - 1)[[0, 1, 4, 5]] = 0
    for found in (buffer[:], reader[:]):
        assert_same(found.exclude("index"), expected)
        assert found["agents"].shape == expected["agents"].shape
    assert reader.sample(3)["agents", "x"].dtype == torch.bfloat16
    buffer.load_state_dict(early)
    assert_same(buffer[:].exclude("index"), steps(0, 2, envs))
    assert "log_prob" not in reader.sample(3)


ASSIGNMENTS = {
    "row": lambda buffer, data: buffer.__setitem__(slice(1, 2), data[1:2]),
    "rows": lambda buffer, data: buffer.__setitem__(torch.tensor([1, 0]), data[[1, 0]]),
    "slice": lambda buffer, data: buffer.__setitem__(slice(None), data),
    "tuple": lambda buffer, data: buffer.__setitem__(at := (0, slice(3, 4))[-data.ndim :], data[at]),
    "set_": lambda buffer, data: buffer.set_(("next", "reward"), data["next", "reward"].transpose(0, data.ndim - 1)),
    "set_at_": lambda buffer, data: buffer.set_at_("observation", torch.tensor(7.0), 2),
    "update_": lambda buffer, data: buffer.update_(data.transpose(0, -1), keys_to_update=["observation", "collector"]),
    "write_all": lambda buffer, data: buffer.write_all(data),
    "storage": lambda buffer, data: buffer.storage.__setitem__(0, data[..., 0]),
    "storage.set": lambda buffer, data: buffer.storage.set(2, data[..., 2]),
}


@pytest.mark.parametrize("envs", [None, 2])
@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_assignments_have_the_effect_that_they_have_in_torchrls_storage(tmp_path, name, envs):
    ndim = 2 if envs else 1
    ours, theirs = (
        buffer_on(Storage(tmp_path / "s", 7 * ndim, ndim=ndim)),
        buffer_on(rl.LazyTensorStorage(7 * ndim, ndim=ndim)),
    )
    for buffer in (ours, theirs):
        for start in (0, 5):
            buffer.extend(steps(start, start + 5, envs))
        before = buffer[:].clone()
        ASSIGNMENTS[name](buffer, steps(70, 77, envs))
    assert (ours[:] != before).any()
    assert_same(ours[:], theirs[:])


def test_assigning_a_key_takes_effect_and_writes_only_what_differs(tmp_path):
    storage = Storage(tmp_path / "s", 100)
    buffer = buffer_on(storage)
    buffer.extend(steps(0, 50).set("pixels", torch.from_numpy(scenes(50))))
    buffer["next", "reward"] = 3.0
    storage.store.flush()
    before, edited = storage.store.stats()["live_bytes"], buffer[:].clone()
    assert (edited["next", "reward"] == 3).all()
    edited["observation"] += 1
    assert times(buffer) == list(range(50))
    buffer[:] = edited
    storage.store.flush()
    assert times(buffer) == list(range(1, 51)) and storage.store.stats()["live_bytes"] < 1.1 * before
    for t, commits in [(-1, False), (-2, False), (-3, True)]:
        storage.store.update(storage.store[0].ids, observation=[t])
        if commits:
            storage.store.flush()
        assert times(buffer)[0] == t


def test_a_late_field_that_comes_or_goes_without_a_step(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    buffer.extend(steps(0, 2))
    store = buffer.storage.store
    store.checkpoint()
    for read in (lambda: buffer[[0, 1]], lambda: buffer[:]):
        store.add_field("score", replaydb.Field(dtype="int8"))
        store.add_field("comment", replaydb.Field(dtype=str))
        store.update(store[1].ids, score=7)
        assert read()["score"].tolist() == [0, 7]
        store.restore()
        assert_same(read().exclude("index"), steps(0, 2))


def test_a_refused_assignment_changes_nothing(tmp_path):
    buffer = buffer_on(Storage(tmp_path / "s", 10))
    buffer.extend(steps(0, 3))
    with pytest.raises(replaydb.SchemaError, match="end flags cannot be changed"):
        buffer[0] = steps(6, 7).set("late", torch.ones(1))[0]
    with pytest.raises(replaydb.SchemaError, match=r"expected the shape \(3, 1\)"):
        buffer.set_("observation", torch.zeros(3, 2))
    with pytest.raises(KeyError, match="late"):
        buffer["late"] = torch.zeros(3)
    with pytest.raises(IndexError, match="follow the 3 stored"):
        buffer[5] = steps(0, 1)[0]
    assert_same(buffer[:].exclude("index"), steps(0, 3))
    buffer[1:] = buffer[1:].set("late", torch.ones(2))
    buffer.storage[0] = {"late": torch.tensor(2.0)}
    assert buffer["late"].tolist() == [2, 1, 1]


def test_a_writer_that_keeps_the_best_steps(tmp_path):
    found = []
    for storage in (Storage(tmp_path / "s", 6), rl.LazyTensorStorage(6)):
        buffer = buffer_on(storage, writer=rl.TensorDictMaxValueWriter(rank_key="observation"))
        for scores in torch.randperm(20, generator=torch.Generator().manual_seed(0)).split(4):
            buffer.extend(steps(0, 4).set("observation", scores[:, None].float()))
        found.append(times(buffer))
    assert found[0] == found[1] and sorted(found[0]) == list(range(14, 20))


def test_the_keywords_of_torchrls_storages(tmp_path):
    usual = {"compilable": True, "consolidated": True, "shared_init": True, "existsok": True, "cleanup_memmap": False}
    buffer = buffer_on(Storage(tmp_path / "s", max_size=10, device="auto", scratch_dir=None, **usual))
    buffer.extend(steps(0, 3))
    assert buffer.sample(2).device == torch.device("cpu")
    with replaydb.open(tmp_path / "s", mode="r") as other:
        assert len(other) == 3  # a shared storage commits at once
    with pytest.warns(UserWarning, match="scratch_dir has no effect"):
        Storage(tmp_path / "t", 10, scratch_dir=tmp_path / "scratch")
