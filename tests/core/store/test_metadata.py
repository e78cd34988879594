"""`store.metadata` and `set_metadata`, and what copy, merge, compact and repair do with the metadata."""

import json
import pickle
import types

import numpy as np
import pytest

import replaydb

MIB = 1 << 20
ROBOT = {
    "robot": 'so-100 "é" \\ 🤖 \x00\x1b {[,:]}',
    "fps": 30,
    "dt": 1.0,
    "joints": ["pan", "lift", {"z": None, "a": True}],
    "numbers": [2**100 + 1, -0.0, 1e-7, 1e300, 0.1],
    "": {"a b": {}, "日本": []},
}


def stored(path, **options):
    """The stored metadata as text, which shows the order of the keys and tells 1 from 1.0."""
    with replaydb.open(path, mode="r", **options) as store:
        return repr(store.metadata)


def create(path, metadata):
    with replaydb.open(path, capacity=100) as store:
        store.set_metadata(metadata)
        store.extend(t=np.arange(10), reward=np.arange(10.0), done=[True] * 10)
    return path


def test_it_comes_back_as_given_also_before_the_first_step(store, path):
    assert store.metadata == {}
    store.set_metadata(ROBOT)
    assert repr(store.metadata) == stored(path) == repr(ROBOT)
    store.metadata["joints"].clear()
    assert pickle.loads(pickle.dumps(store)).metadata == ROBOT
    store.set_metadata({"fps": 50})
    assert stored(path) == "{'fps': 50}"
    store.set_metadata({})
    assert stored(path) == "{}"


def test_numpy_values_tuples_and_other_mappings_become_plain(store):
    given = {"low": np.float32([[-1, 0.5]]), "n": np.int8(3), "ok": np.True_, "size": (2, np.array("rgb"))}
    store.set_metadata(types.MappingProxyType(given))
    assert repr(store.metadata) == repr({"low": [[-1.0, 0.5]], "n": 3, "ok": True, "size": [2, "rgb"]})


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.0.0", reason="needs NumPy 2")
def test_an_array_of_numpys_string_dtype_becomes_a_list(store):
    store.set_metadata({"joints": np.array(["pan", "é"], "T")})
    assert store.metadata == {"joints": ["pan", "é"]}


def nested(levels, width=1):
    value = 0
    for _ in range(levels - 1):
        value = [value] * width
    return {"a": value}


def cyclic():
    value = {}
    value["self"] = [value]
    return value


REFUSED = {
    "nan": ({"a": [1, float("nan")]}, ValueError, r"metadata\['a'\]\[1\] is NaN"),
    "inf": ({"a": np.float32("-inf")}, ValueError, "infinite"),
    "huge": ({"a": 10**5000}, ValueError, "too large"),
    "key": ({"a": {1: 2}}, TypeError, r"metadata\['a'\] has the key 1"),
    "bytes": ({"a": b"x"}, TypeError, "is a bytes"),
    "surrogate": ({"a": "\udc80"}, ValueError, "surrogate"),
    "list": ([1], TypeError, "must be a mapping"),
    "cycle": (cyclic(), ValueError, "contains itself"),
    "deep": (nested(65), ValueError, "64 levels"),
    "very deep": (nested(5000), ValueError, "64 levels"),
    "doubling": (nested(60, width=2), ValueError, "1 MiB"),
    "array": ({"a": np.broadcast_to(0, 10**12)}, ValueError, "1 MiB"),
    "a byte too many": ({"a": "é" * (MIB // 2 - 4) + "x"}, ValueError, "1 MiB"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_json_cannot_hold_is_refused_and_nothing_changes(store, path, case):
    given, error, words = REFUSED[case]
    store.set_metadata(ROBOT)
    with pytest.raises(error, match=words):
        store.set_metadata(given)
    assert stored(path) == repr(ROBOT)


def test_the_limits_themselves_are_allowed(store):
    for given in (nested(64), {"a": "é" * (MIB // 2 - 4)}, {"a": [0] * (MIB // 2 - 4)}):
        store.set_metadata(given)
        assert store.metadata == given


def test_replaced_metadata_gives_its_space_back(store):
    for turn in range(40):
        store.set_metadata({"a": "x" * (MIB - 100), "turn": turn})
    assert store.stats()["disk_bytes"] < 10 * MIB


def test_it_belongs_to_the_store_and_not_to_a_checkpoint(store, path):
    store.set_metadata({"fps": 1})
    store.add(t=0)
    store.checkpoint("early")
    store.set_metadata({"fps": 2})
    assert stored(path, checkpoint="early") == "{'fps': 2}"
    store.restore("early")
    assert store.metadata == {"fps": 2}
    store.clear(checkpoints=True)
    assert stored(path) == "{'fps': 2}"


def test_other_handles_see_a_change_but_a_snapshot_does_not(open_store, path):
    first, second = open_store(capacity=10, shared=True), open_store(shared=True)
    reader = open_store(mode="r")
    first.set_metadata({"turn": -1})
    with replaydb.Store(bytes(path), [], reader._settings | {"snapshot": True}) as snapshot:
        for turn in range(6):
            (first, second)[turn % 2].set_metadata({"turn": turn})
            first.add(t=turn)
            first.flush()
            assert first.metadata == second.metadata == reader.metadata == {"turn": turn}
        assert snapshot.metadata == {"turn": -1}
    with pytest.raises(replaydb.ReadOnlyError):
        reader.set_metadata({})


@pytest.mark.parametrize("checkpoint", [None, "early"])
def test_each_copy_has_the_newest(store, path, tmp_path, checkpoint):
    store.extend(t=np.arange(100))
    store.checkpoint("early")
    for turn, given in enumerate([ROBOT, {"fps": 2}, {}, ROBOT]):
        store.set_metadata(given)
        assert (replaydb.copy(path, tmp_path / "copy", checkpoint=checkpoint)["bytes_reused"] > 0) == (turn > 0)
        assert stored(tmp_path / "copy") == repr(given)
        assert replaydb.verify(tmp_path / "copy")["problems"] == []


@pytest.mark.parametrize("checkpoint", [None, "early"])
@pytest.mark.parametrize(("older", "newer"), [({}, {"fps": 2}), ({"fps": 1}, {"fps": 2}), ({"fps": 1}, {})])
def test_an_older_copy_does_not_take_it_back_unasked(store, path, tmp_path, checkpoint, older, newer):
    store.add(t=0)
    store.checkpoint("early")
    for name, given in {"old": older, "new": newer}.items():
        store.set_metadata(given)
        replaydb.copy(path, tmp_path / name, checkpoint=checkpoint)
    with pytest.raises(replaydb.ExistsError, match="overwrite"):
        replaydb.copy(tmp_path / "old", tmp_path / "new")
    replaydb.copy(tmp_path / "new", tmp_path / "old")
    assert stored(tmp_path / "old") == stored(tmp_path / "new") == repr(newer)


def train_on(path, metadata=None):
    with replaydb.open(path) as store:
        for t in range(8):
            store.add(t=t)
            store.flush()
        if metadata is not None:
            store.set_metadata(metadata)


@pytest.mark.parametrize("of_branch", [None, {}, {"v": "branch"}])
def test_another_branch_does_not_replace_it_unasked(store, path, tmp_path, of_branch):
    branch, backup = tmp_path / "branch", tmp_path / "backup"
    store.add(t=0)
    store.checkpoint("early")
    replaydb.copy(path, branch, checkpoint="early")
    store.set_metadata({"v": "precious"})
    replaydb.copy(path, backup, checkpoint="early")
    train_on(branch, of_branch)
    with pytest.raises(replaydb.ExistsError, match=r"metadata of .* may be newer.*overwrite=True"):
        replaydb.copy(branch, backup)
    assert stored(backup) == "{'v': 'precious'}"
    replaydb.copy(branch, backup, overwrite=True)
    assert stored(backup) == repr(of_branch or {})


@pytest.mark.parametrize(
    ("checkpoint", "given"), [(None, None), (None, {}), (None, {"v": 2}), ("early", None), ("early", {"v": 1})]
)
def test_a_run_that_goes_on_from_its_backup_updates_that_backup(store, path, tmp_path, checkpoint, given):
    resumed, backup = tmp_path / "resumed", tmp_path / "backup"
    store.add(t=0)
    store.checkpoint("early")
    store.set_metadata({"v": 1})
    replaydb.copy(path, backup, checkpoint=checkpoint)
    replaydb.copy(backup, resumed)
    train_on(resumed, given)
    assert replaydb.copy(resumed, backup)["steps"] == 9
    assert stored(backup) == repr({"v": 1} if given is None else given)


def test_rewrites_keep_it(path):
    create(path, ROBOT)
    with replaydb.open(path) as store:
        store.update(store[:].ids, reward=np.arange(10) % 2)
    for rewrite in (replaydb.compact, replaydb.compact, lambda path: replaydb.prune(path, return_below=1)):
        before = (path / "data.mdb").stat().st_ino
        rewrite(path)
        assert (path / "data.mdb").stat().st_ino != before
        assert stored(path) == repr(ROBOT)


def overwrite(path, old, new):
    data = (path / "data.mdb").read_bytes()
    assert old in data
    (path / "data.mdb").write_bytes(data.replace(old, new))


@pytest.mark.parametrize(("damaged", "repaired"), [(b"so-101", ROBOT), (b"??????", {})], ids=["a bit", "six bytes"])
def test_damage_is_reported_and_a_repair_keeps_the_steps(path, tmp_path, damaged, repaired):
    with replaydb.open(create(path, {"fps": "older"})) as store:
        store.set_metadata(ROBOT)
    overwrite(path, b"so-100", damaged)
    for read in (
        stored,
        lambda path: replaydb.copy(path, tmp_path / "a"),
        lambda path: replaydb.merge([path], tmp_path / "b"),
    ):
        with pytest.raises(replaydb.CorruptError, match="metadata is damaged"):
            read(path)
    assert replaydb.verify(path, full=False)["problems"] == ["the store's metadata is damaged"]
    report = replaydb.verify(path, repair=True)
    assert report["repaired"] and any("metadata is lost" in problem for problem in report["problems"]) == (not repaired)
    assert replaydb.verify(path)["problems"] == []
    with replaydb.open(path) as store:
        assert store.metadata == repaired and store[:]["t"].tolist() == list(range(10))


def test_a_store_whose_repair_lost_it_does_not_take_it_from_the_backup(path, tmp_path):
    replaydb.copy(create(path, ROBOT), tmp_path / "backup")
    overwrite(path, b"so-100", b"??????")
    assert replaydb.verify(path, repair=True)["repaired"]
    with pytest.raises(replaydb.ExistsError, match="metadata"):
        replaydb.copy(path, tmp_path / "backup")
    assert stored(tmp_path / "backup") == repr(ROBOT)


def test_a_repair_of_a_step_keeps_it(store, path):
    store.set_metadata(ROBOT)
    store.extend(t=np.frombuffer(b"first...second..", np.int64))
    store.close()
    overwrite(path, b"second..", b"????????")
    report = replaydb.verify(path, repair=True)
    assert (report["repaired"], report["steps_damaged"], stored(path)) == (True, 1, repr(ROBOT))


@pytest.mark.parametrize(
    ("sources", "agreed", "left_out"),
    [
        ([ROBOT], ROBOT, []),
        ([ROBOT, dict(reversed(ROBOT.items()))], ROBOT, []),
        ([{}, {}], {}, []),
        ([{"a": 1, "b": 2}, {}], {}, ["a", "b"]),
        ([{"a": 1}, {"a": 1, "b": 2}, {"a": 1, "b": 2}], {"a": 1}, ["b"]),
        ([{"c": {"w": 64, "x.y": 1}}, {"c": {"x.y": 2, "w": 64}}], {"c": {"w": 64}}, ["c.x\\.y"]),
        ([{"a": [1, 2], "b": [1], "c": {}}, {"a": [1, 3], "b": [1, 1], "c": []}], {}, ["a", "b", "c"]),
        (
            [{"a": [{"x": 1, "y": 2}], "f": 30}, {"a": [{"y": 2, "x": 1}], "f": 30.0}],
            {"a": [{"x": 1, "y": 2}], "f": 30},
            [],
        ),
        ([{"a": 1, "b": 2**100, "c": None, "d": "1"}, {"a": True, "b": 2**100 + 1, "d": 1}], {}, ["a", "b", "c", "d"]),
        ([{"a": 2**53 + 1, "b": 2.0**100}, {"a": 2.0**53, "b": 2**100 + 1}], {}, ["a", "b"]),
        (
            [{"a": -(2**53), "b": 2.0**100, "c": 0}, {"a": -(2.0**53), "b": 2**100, "c": -0.0}],
            {"a": -(2**53), "b": 2.0**100, "c": 0},
            [],
        ),
    ],
)
def test_merge_keeps_what_all_sources_agree_on(tmp_path, path, sources, agreed, left_out):
    paths = [create(tmp_path / str(number), metadata) for number, metadata in enumerate(sources)]
    assert replaydb.merge(paths, path) == {"steps": 10 * len(sources), "metadata_left_out": left_out}
    assert stored(path) == repr(agreed)


@pytest.mark.slow
def test_merge_of_very_many_keys(tmp_path, path):
    keys = dict.fromkeys(map(str, range(100_000)), 0)
    assert len(json.dumps(keys, separators=(",", ":"))) > 0.9 * MIB
    sources = [create(tmp_path / "a", keys), create(tmp_path / "b", {**keys, "7": 1})]
    assert replaydb.merge(sources, path)["metadata_left_out"] == ["7"]
    del keys["7"]
    assert stored(path) == repr(keys)
