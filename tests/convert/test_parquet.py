"""Importing and exporting Parquet, compared with what pyarrow reads."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import replaydb
from replaydb.convert import _parquet_columns, _selection, _table
from replaydb.convert._image_files import encode
from support.converting import assert_same, contents, fail, flat, imported, noted, refused, succeed
from support.robots import camera, record_robot


@pytest.fixture(autouse=True, params=[1, 4 << 20], ids=["row", "whole"])
def any_block_size(request, monkeypatch):
    for module in (_parquet_columns, _selection, _table):
        monkeypatch.setattr(module, "BLOCK_BYTES", request.param)


def write(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=2)
    return path


STEPS = {"eps_id": list("aaabb"), "obs": [[t, -t] for t in (1.0, 2.0, 3.0, 11.0, 12.0)], "action": [0, 1, 0, 1, 0]}


def test_columns_of_every_kind(tmp_path):
    columns = {
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(20, dtype="i2").reshape(5, 2, 2)),
        "info": [{"cost": t / 2, "tags": {"kind": str(t)}} for t in range(5)],
        "info2.x": pa.array(list("xyxyx")).dictionary_encode(),
        "wrist": [{"bytes": encode(camera(t)), "path": None} for t in range(5)],
        "points": [[[1, 2]], [[3, 4]], [], [[5, 6]], [[7, 8], [9, 0]]],
        "score": [1 << 60, 2, 3, 4, None],
        "remark": [None, None, "zurück", "", None],
        "nothing": pa.nulls(5, pa.float32()),
        "clock": pa.array(range(5), pa.timestamp("ms")),
        "holes": [[1, None]] * 5,
        "table": pa.array([[("a", 1)]] * 5, pa.map_(pa.string(), pa.int8())),
    }
    result, found, lengths = imported(write(tmp_path / "a.parquet", **STEPS, **columns), "--keep", "wrist")
    assert lengths == [3, 2] and flat(found["next_obs"][:, 0]) == [2, 3, 3, 12, 12]
    assert flat(found["grid"]) == list(range(20)) and flat(found["info"]["tags"]["kind"]) == list("01234")
    assert flat(found["info2"]["x"]) == list("xyxyx") and flat(found["clock"]) == list(range(5))
    assert_same(found["wrist"], np.stack([camera(t) for t in range(5)]))
    assert flat(found.lengths["points"]) == [1, 1, 0, 1, 2] and flat(found["points"][4]) == [7, 8, 9, 0]
    assert flat(found["score"]) == [1 << 60, 2, 3, 4, 0] and flat(found.present["score"]) == [1, 1, 1, 1, 0]
    assert flat(found.present["remark"]) == [0, 0, 1, 1, 0] and found["remark"][2] == "zurück"
    assert all(noted(result, f"'{name}'") for name in ("nothing", "holes", "table", "clock"))


def test_an_episode_goes_on_from_shard_to_shard(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for number, rows in enumerate([slice(2), slice(2, 5)]):
        columns = STEPS | {"goal": [[1, 2]] * 4 + [None]}
        write(folder / f"train-0000{number}-of-00002.parquet", **{key: values[rows] for key, values in columns.items()})
    _, found, lengths = imported(folder)
    assert lengths == [3, 2] and flat(found["next_obs"][:, 0]) == [2, 3, 3, 12, 12]


def test_lerobots_names_in_a_table_alone(tmp_path):
    columns = {"observation.state": STEPS["obs"], "action": STEPS["action"], "episode_index": [0, 0, 0, 1, 1]}
    columns |= {"next.reward": [0.0, 1, 1, 0, 1], "next.done": [False, True, True, False, True]}
    _, found, lengths = imported(write(tmp_path / "a.parquet", **columns))
    assert (lengths, flat(found["reward"]), flat(found["terminated"])) == ([3, 2], [0, 1, 1, 0, 1], [0, 0, 1, 0, 1])


def test_an_episode_in_each_row(tmp_path):
    columns = {"observations": [[[1], [2], [3]], [[11], [12]]], "actions": [[0, 1], [1]], "rewards": [[0.0, 1], [2.0]]}
    source = write(tmp_path / "a.parquet", **columns, terminals=[[False, True], [False]], level=["easy", "hard"])
    assert "--first-axis episodes" in refused(source)[1]
    _, found, lengths = imported(source, "--first-axis", "episodes")
    assert (lengths, flat(found["next_obs"]), flat(found["level"])) == ([2, 1], [2, 3, 12], ["easy", "easy", "hard"])


def test_nan_as_pandas_writes_it(tmp_path):
    columns = STEPS | {"obs": [[1.0, None]] * 5, "reward": [1.0, 2, 3, 4, None]}
    result, found, lengths = imported(write(tmp_path / "a.parquet", **columns), "--ends", "terminated")
    assert (
        lengths == [3, 2] and np.isnan(found["obs"][:, 1]).all() and flat(np.isnan(found["reward"])) == [0, 0, 0, 0, 1]
    )
    assert noted(result, "'reward' became NaN")


def test_the_outcome_under_next_wins(tmp_path):
    later = {"next": [{"reward": 1.0, "terminated": t in (2, 4)} for t in range(5)]}
    result, found, _ = imported(
        write(tmp_path / "a.parquet", **STEPS, **later, reward=[0.0] * 5, terminated=[False] * 5)
    )
    assert (flat(found["reward"]), found["terminated"].sum()) == ([1] * 5, 2) and noted(result, "under 'next'")


def test_what_the_paths_say_becomes_fields(tmp_path):
    paths = [
        tmp_path / "robot=left%20arm" / f"day={day}" / f"{split}-00000-of-00001.parquet"
        for day, split in enumerate(["train", "test"])
    ]
    for path in paths:
        path.parent.mkdir(parents=True)
        write(path, **STEPS)
    found, _ = contents(succeed("import", *paths, tmp_path / "s")["store"])
    assert [flat(found[name][::5]) for name in ("robot", "day", "split")] == [
        ["left arm"] * 2,
        ["0", "1"],
        ["train", "test"],
    ]


def test_padded_episodes_in_rows(tmp_path):
    columns = {"obs": [[[1], [2], [0]]], "actions": [[5, 0]], "terminals": [[True, False]]}
    assert "padding" in refused(write(tmp_path / "a.parquet", **columns), "--first-axis", "episodes")[1]
    _, found, _ = imported(write(tmp_path / "a.parquet", **columns, episode_length=[1]), "--first-axis", "episodes")
    assert (flat(found["next_obs"]), flat(found["terminated"])) == ([2], [True])
    source = write(tmp_path / "a.parquet", **columns, length=[1])
    assert "'length' could mark" in refused(source, "--first-axis", "episodes")[1]
    assert imported(source, "--first-axis", "episodes", "--rename", "length=episode_lengths")[2] == [1]


def test_shards_may_differ_in_their_columns(tmp_path):
    (folder := tmp_path / "data").mkdir()
    write(
        folder / "part-0.parquet",
        odd=[1],
        x=[None],
        times=pa.array([[1]], pa.list_(pa.timestamp("s"))),
        obs=[1],
        eps_id=[0],
    )
    write(folder / "part-1.parquet", eps_id=[0], obs=[2.5], x=["a"], odd=["b"], late=[[1, 2]])
    assert "'odd': its type differs" in refused(folder, "--layout", "demos")[1]
    found = imported(folder, "--layout", "demos", "--drop", "odd")[1]
    assert (flat(found["next_obs"]), flat(found["x"]), flat(found.present["late"])) == ([2.5, 2.5], ["", "a"], [0, 1])


def test_declarations_that_the_values_do_not_show_come_back(tmp_path):
    fields = {"audio": replaydb.Field((None, 8), "float32"), "points": replaydb.Field((None,), "float32")}
    fields |= {
        "reward.a": replaydb.Field((), "float32", optional=True),
        "goal": replaydb.Field((), "int8", optional=True),
    }
    with replaydb.open(tmp_path / "s", capacity=9, fields=fields) as store:
        for t in range(3):
            reward = {"a": 1.0 if t else None, "b": 2.0}
            store.add(
                audio=np.zeros((0, 8)), points=[np.nan] * t, next_points=[np.nan] * (t + 1), reward=reward, goal=1
            )
        wanted = store.fields
    succeed("export", tmp_path / "s", tmp_path / "a.parquet")
    with replaydb.open(imported(tmp_path / "a.parquet")[0]["store"], mode="r") as store:
        assert store.fields == wanted and flat(store[:].present["reward.a"]) == [0, 1, 1]


def test_an_optional_picture_and_an_updated_successor_come_back(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=9) as store:
        ids = store.extend(obs=np.arange(4.0), next_obs=np.arange(1.0, 5))
        store.add_field("goal", replaydb.Field((64, 96, 3), "uint8"))
        store.update(ids[2], goal=camera(0), next_obs=99)
    succeed("export", tmp_path / "s", tmp_path / "a.parquet", "--rename", "obs=state")
    _, found, lengths = imported(tmp_path / "a.parquet")
    assert (lengths, flat(found["next_state"]), flat(found.present["goal"])) == ([4], [1, 2, 99, 4], [0, 0, 1, 0])
    assert_same(found["goal"][2], camera(0))


def test_a_missing_flag_and_a_cut_file_are_refused(tmp_path):
    source = write(tmp_path / "a.parquet", **STEPS, terminated=[False] * 4 + [None])
    assert "'terminated': some of its values are missing" in refused(source)[1]
    source.write_bytes(source.read_bytes()[:-20])
    assert refused(source)[0] == 5


def test_a_vector_envs_episodes_can_be_told_apart(tmp_path):
    with replaydb.open(tmp_path / "s", capacity=99) as store:
        for t in range(4):
            store.add_batch(obs=np.float32([[t, 0], [t, 1]]), reward=[t, -t], done=[t == 1, False])
    assert succeed("export", tmp_path / "s", tmp_path / "a.parquet")["format"] == "parquet"
    table = pq.read_table(tmp_path / "a.parquet").to_pydict()
    assert (table["episode"], table["reward"]) == ([0, 0, 1, 1, 1, 1, 2, 2], [0, 1, 0, -1, -2, -3, 2, 3])
    assert table["obs"][2] == [0, 1] and "left untouched" in fail("export", tmp_path / "s", tmp_path / "a.parquet")[1]
    succeed("export", tmp_path / "s", tmp_path / "b", "--format", "parquet", "--where", "reward>2", "--drop", "obs")
    assert pq.read_table(tmp_path / "b").to_pydict() == {"episode": [2, 2], "reward": [2, 3], "done": [False, False]}


def test_a_store_comes_back_from_parquet_as_it_was(tmp_path):
    with replaydb.open(record_robot(tmp_path / "robot")) as store:
        store.set_metadata({"fps": 15, "names": {"action": ["x", "grip"]}, "empty": {}, "none": None})
        store.add_field("episode", replaydb.Field(dtype="float16"))
        store.add_field("words", replaydb.Field((None, 2), "uint16"))
        store.add_field("goal", replaydb.Field((2,), "int8"))
        store.add_field("a\\.b", replaydb.Field(dtype="str"))
        for t, step in enumerate(store[3:9].ids):
            store.update(step, {"episode": t / 2, "words": np.ones((t, 2), np.uint16), "goal": [t, 1], "a.b": "x" * t})
        described = store.metadata
    succeed("export", tmp_path / "robot", tmp_path / "a.parquet")
    (result, found, lengths), (wanted, _) = imported(tmp_path / "a.parquet"), contents(tmp_path / "robot")
    assert lengths == [5, 3, 4]
    for ours, theirs in [(found, wanted), (found.present, wanted.present), (found.lengths, wanted.lengths)]:
        assert_same(ours, dict(theirs))
    with replaydb.open(result["store"], mode="r") as store:
        assert store.metadata == described


def test_declared_meanings_and_cuts_come_back_too(tmp_path):
    fields = {
        "score": replaydb.Field(role="reward"),
        "terminal": replaydb.Field(role="data"),
        "x": replaydb.Field(inexact=True),
    }
    with replaydb.open(tmp_path / "s", capacity=9, fields=fields) as store:
        for count in (3, 2):
            store.extend(score=np.ones(count), terminal=np.ones(count, bool), x=np.ones(count), next_x=np.zeros(count))
            store.end_episode()
    succeed("export", tmp_path / "s", tmp_path / "a.parquet")
    with replaydb.open(imported(tmp_path / "a.parquet")[0]["store"], mode="r") as store:
        assert [(len(episode), episode.total_reward) for episode in store.episodes()] == [(3, 3), (2, 2)]
