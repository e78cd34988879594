"""Adding steps and reading them back."""

import collections
import gc
import types

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_identical, assert_same_batch, counted, counting, flatten


def test_the_final_observation_survives_across_wraps(open_store):
    store = open_store(capacity=7, seed=0)
    for base in range(0, 500, 100):
        store.add(counted(base + 10))
        store.add(counted(base + 11, end="truncated"))
        store.add(counted(base + 20))
        step = store[-2]
        assert (step["obs"], step["next_obs"], step["truncated"], step["terminated"]) == (
            base + 11,
            base + 12,
            True,
            False,
        )


def test_the_newest_step_can_be_sampled_at_once_and_is_whole(open_store):
    store = open_store(capacity=8, seed=0)
    for t in range(20):
        store.add(obs=t, next_obs=t + 1)
        batch = store.sample(200)
        assert_identical(batch["next_obs"], batch["obs"] + 1)
        assert set(batch["obs"].tolist()) == set(range(max(t - 7, 0), t + 1))


def test_stacks_outlive_the_eviction_of_their_oldest_frames(open_store):
    store = open_store(capacity=6)
    rng, added = np.random.default_rng(0), []
    for length in (9, 3, 14):
        frames = rng.integers(0, 256, (length + 1, 32, 32), np.uint8)[[0, 0, 0, *range(length + 1)]]
        for t in range(length):
            added.append((frames[t : t + 4], frames[t + 1 : t + 5]))
            store.add(obs=added[-1][0], next_obs=added[-1][1], truncated=t == length - 1)
            if t % 2:
                store.flush()
            assert_identical(np.stack([store[:]["obs"], store[:]["next_obs"]], 1), added[-6:])


@pytest.mark.parametrize("size", [3, 100_000])
def test_inputs_and_batches_share_nothing_with_the_store(store, size):
    obs = np.ones(size, np.uint8)
    store.add(obs=obs, next_obs=obs)
    obs[:] = 2
    first, second = store.sample(2), store.sample(2)
    first["obs"][:] = 3
    first.ids[:] = first.weights[:] = first.discount[:] = 3
    for untouched in (first["next_obs"], second["obs"], store.sample(2)["obs"], store[0]["obs"]):
        assert (untouched == 1).all()
    assert (store.sample(2).weights == 1).all()


def test_an_array_outlives_its_batch_and_its_store(path):
    with replaydb.open(path, capacity=10) as store:
        store.add(obs=np.full(100_000, 1, np.uint8))
        view = store.sample(4)["obs"][2, 10:]
        store.clear()
        store.add(obs=np.full(100_000, 2, np.uint8))
        for _ in range(10):
            store.sample(4)
    del store
    gc.collect()
    assert (view == 1).all()


GRID = np.arange(4 * 6 * 50, dtype=np.int32).reshape(4, 6, 50)
LAYOUTS = {
    "fortran": np.asfortranarray(GRID),
    "transposed": GRID.transpose(0, 2, 1),
    "reversed": GRID[::-1, :, ::-1],
    "strided": GRID[:, ::2, ::3],
    "broadcast": np.broadcast_to(GRID[0, 0], GRID.shape),
    "big-endian": GRID.astype(">i4"),
    "unaligned": np.frombuffer(b"\0" + GRID.tobytes(), np.int32, offset=1).reshape(GRID.shape),
    "record field": np.rec.fromarrays([GRID.astype(np.uint8), GRID], names="a,b")["b"],
    "empty axis": GRID[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_accepted(store, layout):
    rows = LAYOUTS[layout]
    store.add(x=rows[0])
    store.extend(x=rows)
    store.add_batch(x=rows)
    assert_identical(store[:]["x"], np.concatenate([rows[:1], rows, rows]).astype(np.int32))


def test_lists_tuples_and_any_mapping_are_accepted(store):
    store.add(types.MappingProxyType({"x": collections.OrderedDict(a=[[1, 2], (3, 4)], b=[0.5])}), y=(True, False))
    store.extend({"x": {"b": [[1.5]], "a": [np.array([[5, 6], [7, 8]])]}, "y": [[False, True]]})
    assert_identical(store[:]["x"]["a"], np.arange(1, 9).reshape(2, 2, 2))
    assert_identical(store[:]["x"]["b"], [[0.5], [1.5]])
    assert_identical(store[:]["y"], np.eye(2, dtype=bool))


@pytest.mark.slow
def test_torch_tensors_go_in_and_come_out_without_a_copy(store):
    import torch

    grid = torch.arange(6.0).reshape(2, 3)
    store.add(x=grid.clone().requires_grad_(), y=grid.T, z=grid.bfloat16(), flag=torch.tensor(True))
    batch = store.sample(2)
    tensors = batch.torch()
    assert isinstance(tensors, replaydb.Batch)
    for name, expected in {"x": grid, "y": grid.T, "z": grid, "flag": torch.tensor(True)}.items():
        assert torch.equal(tensors[name][1], expected)
        assert tensors[name].data_ptr() == batch[name].ctypes.data
    assert torch.equal(tensors.weights, torch.ones(2))
    assert torch.equal(torch.from_dlpack(batch["x"])[0], grid)
    assert_same_batch(store.get(tensors.ids), store[[0, 0]])
    assert next(store.batches(2, device="cpu"))["y"].shape == torch.Size([2, 3, 2])


def test_any_name_works(open_store):
    names = [
        "stream",
        "priority",
        "ids",
        "weights",
        "mask",
        "keys",
        "self",
        "step",
        "a.b",
        "a\\",
        "next_",
        "ü <b>\n",
        " ",
    ]
    step = {name: index for index, name in enumerate(names)} | {"a": {"b": 100, "b.c": 101}}
    with open_store(capacity=10) as store:
        store.add(step)
    batch = open_store().sample(1)
    assert {name: batch[name].item() for name in names} == {name: step[name] for name in names}
    assert (batch["a"]["b"].item(), batch["a"]["b.c"].item(), batch.weights.item()) == (100, 101, 1)
    assert list(open_store().sample(1, fields=["a\\.b"])) == ["a.b"]


def test_a_step_and_a_batch_can_be_added_as_they_were_read(open_store):
    fields = {"speech": Field((None, 2), "float32"), "rare": Field((), "int64", optional=True)}
    source, target = (open_store(name, capacity=10, fields=fields) for name in ("source", "target"))
    source.extend(speech=[np.ones((3, 2)), np.ones((0, 2)), np.ones((1, 2))], rare=[None, 5, None])
    target.extend(source[:])
    assert_same_batch(target[:], source[:], ids=False)
    target.add(source[2])
    assert (target[-1].lengths["speech"], target[-1].present["rare"]) == (1, False)


@pytest.mark.parametrize(
    "index",
    [0, 9, -1, -10, np.int32(3), [3, 3, -1], np.array([[0, 1], [9, 2]]), np.array([4], np.uint8), [],
     slice(None), slice(2, 5), slice(-3, None), slice(5, 500), slice(7, 2), slice(None, None, -1),
     slice(8, 1, -3), slice(-500, 500, 4), slice(500, -500, -1)],
    ids=str,
)  # fmt: skip
def test_positions_index_as_in_numpy(open_store, index):
    store = open_store(capacity=10)
    store.extend(counting(0, 15))
    assert_identical(store[index]["obs"], np.arange(5, 15)[index])
    assert_identical(store.get(store[index].ids)["obs"], np.arange(5, 15)[index])


def test_iterating_a_store_ends(store):
    store.extend(counting(0, 3))
    assert [step["obs"] for step in store] == [0, 1, 2]


def test_add_batch_routes_and_skips_rows_in_order(store):
    store.add_batch(x=[0, 1, 2])
    store.add_batch(x=[3, 4, 5], streams=[2, 9, 0], skip=[False, True, False])
    store.add_batch(x=[6, 7, 8], skip=np.ones(3))
    assert store[:]["x"].tolist() == [0, 1, 2, 3, 5]
    assert [(episode.stream, episode.read()["x"].tolist()) for episode in store.episodes()] == [
        (0, [0, 5]),
        (1, [1]),
        (2, [2, 3]),
    ]


def test_adding_no_rows_adds_nothing(store):
    store.extend(counting(0, 0))
    store.extend(counting(0, 2))
    store.add_batch(counting(0, 0))
    assert len(store) == store.stats()["added"] == 2


def test_one_call_may_hold_more_than_the_capacity_and_the_budget(open_store):
    store = open_store(capacity=1000, memory="1MiB")
    rows = np.random.default_rng(0).integers(0, 256, (5000, 2000), np.uint8)
    store.extend(x=rows)
    assert_identical(store[:]["x"], rows[-1000:])


def test_fields_selects_leaves_and_dicts(store):
    store.add(obs={"camera": 1, "joints": {"arm": 2, "leg": 3}}, observed=4, reward=1.0)
    for read in (
        lambda names: store.sample(1, fields=names),
        lambda names: store.sample_sequences(1, 1, fields=names),
        lambda names: store.read([0], fields=names),
        lambda names: store.get(store[:].ids, fields=names),
        lambda names: next(store.episodes()).read(fields=names),
    ):
        assert flatten(read("obs")).keys() == {"obs.camera", "obs.joints.arm", "obs.joints.leg"}
        assert flatten(read(["obs.joints.leg", "reward"])).keys() == {"obs.joints.leg", "reward"}
        assert read([]) == {}


def test_variable_length_fields_are_padded_to_the_longest_in_the_batch(open_store):
    store = open_store(capacity=10, fields={"audio": Field((None, 80), "float32"), "text": Field((None,), "int32")})
    store.add(audio=np.ones((3, 80)), text=[])
    store.extend(audio=[np.ones((5000, 80)), np.ones((1, 80))], text=[[1, 2], [3]])
    batch = store[[0, 2]]
    assert batch["audio"].sum(2).tolist() == [[80, 80, 80], [80, 0, 0]]
    assert batch["text"].tolist() == [[0], [3]]
    assert {name: lengths.tolist() for name, lengths in batch.lengths.items()} == {"audio": [3, 1], "text": [0, 1]}
    assert store[1]["audio"].shape == (5000, 80)


def test_a_declaration_covers_the_next_twin_and_nested_fields(open_store):
    store = open_store(capacity=10, fields={"obs": Field(dtype="float64", optional=True)})
    store.add(obs={"a": 0.1, "b": [1, 2]}, next_obs={"a": 0.2, "b": [3, 4]}, t=0)
    store.add(obs={"a": 0.2, "b": None}, t=1)
    assert store.fields["next_obs.b"] == Field((2,), "float64", optional=True)
    assert store[:]["next_obs"]["a"].tolist() == [0.2, 0]
    assert {name: flags[1] for name, flags in store[:].present.items()} == {
        "obs.a": True, "obs.b": False, "next_obs.a": False, "next_obs.b": False
    }  # fmt: skip


def test_an_optional_array_takes_its_shape_from_the_rows_that_have_it(open_store):
    store = open_store(capacity=10, fields={"goal": Field(optional=True)})
    store.extend(t=[0, 1, 2], goal=[None, [1, 2], [3, 4]])
    assert store[:]["goal"].tolist() == [[0, 0], [1, 2], [3, 4]]


def test_stats_count_steps_and_bytes(open_store):
    store = open_store(capacity=100)
    store.extend(obs=np.zeros((150, 1000), np.uint8), done=np.arange(150) % 20 == 19)
    store.flush()
    store.sample(50)
    stats = store.stats()
    assert (stats["steps"], stats["added"], stats["episodes"], stats["raw_bytes"]) == (100, 150, 6, 100_100)
    assert 0 < stats["live_bytes"] < stats["raw_bytes"]
    assert stats["disk_bytes"] == pytest.approx(sum(file.stat().st_size for file in store.path.iterdir()), rel=0.5)
    assert 0 < stats["memory_bytes"] <= 256 * 2**20
    assert 0 < stats["cache_hit_rate"] <= 1
    assert (stats["total_mass"], stats["least_mass"], stats["wait_seconds"]) == (100, 1, 0)
