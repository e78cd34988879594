"""`replaydb export`, which writes a store's steps as NumPy files."""

import json
import resource

import numpy as np
import pytest

import replaydb
from support.command import result, run

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"


def test_numpy_loads_every_dtype_bit_for_bit(tmp_path):
    random = np.random.default_rng(0)
    steps = {name: random.integers(0, 100, (30, 2, 3)).astype(name) for name in DTYPES.split()}
    steps["scalar"] = random.normal(size=30)
    with replaydb.open(tmp_path / "store", capacity=20) as store:
        store.extend(steps)
        ids = store[:].ids
    assert result("export", tmp_path / "store", "-o", tmp_path / "npy")["steps"] == 20
    loaded = {file.stem: np.load(file, mmap_mode="r") for file in (tmp_path / "npy").glob("*.npy")}
    assert set(loaded) == set(steps)
    for name, values in steps.items():
        np.testing.assert_array_equal(loaded[name], values[10:], strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "npy/steps/id.npy"), ids, strict=True)


def test_variable_and_optional_fields(tmp_path):
    fields = {"speech": replaydb.Field((None, 2), "float32"), "obs.b": replaydb.Field((), "int64", optional=True)}
    speech = [np.full((length, 2), length, np.float32) for length in (3, 0, 5, 1)]
    with replaydb.open(tmp_path / "store", capacity=10, fields=fields) as store:
        for t, sound in enumerate(speech):
            store.add(speech=sound, obs={"a": t, "b": 10 + t} if t % 2 else {"a": t})
    index = result("export", tmp_path / "store", "-o", tmp_path / "npy")
    assert index["fields"] == json.loads((tmp_path / "npy/export.json").read_text())["fields"]
    assert {"name": "obs.b", "file": "obs.b.npy", "lengths": None, "present": "present/obs.b.npy"} in index["fields"]
    np.testing.assert_array_equal(np.load(tmp_path / "npy/speech.npy"), np.concatenate(speech), strict=True)
    assert np.load(tmp_path / "npy/lengths/speech.npy").tolist() == [3, 0, 5, 1]
    assert np.load(tmp_path / "npy/obs.b.npy").tolist() == [0, 11, 0, 13]
    assert np.load(tmp_path / "npy/present/obs.b.npy").tolist() == [False, True, False, True]


@pytest.mark.parametrize("by_episode", [False, True])
def test_interleaved_streams_longer_than_one_read(tmp_path, by_episode):
    t = np.arange(40_000)
    with replaydb.open(tmp_path / "store", capacity=len(t)) as store:
        for run_number, steps in enumerate(t.reshape(-1, 100)):
            store.extend(t=steps, wide=np.repeat(steps[:, None], 40, 1), stream=run_number % 2)
    run("export", tmp_path / "store", "-o", tmp_path / "npy", *["--by-episode"] * by_episode)
    expected = t[np.argsort(t // 100 % 2, kind="stable")] if by_episode else t
    np.testing.assert_array_equal(np.load(tmp_path / "npy/t.npy"), expected)
    np.testing.assert_array_equal(np.load(tmp_path / "npy/wide.npy")[:, -1], expected)
    assert expected[np.load(tmp_path / "npy/steps/is_first.npy")].tolist() == [0, 100]


def test_some_fields_of_a_checkpoint(path, tmp_path):
    run("export", "--field", "t", "--field", "reward", path, "--checkpoint", "phase-1", "-o", tmp_path / "npy")
    assert {file.name for file in (tmp_path / "npy").glob("*.npy")} == {"t.npy", "reward.npy"}
    assert np.load(tmp_path / "npy/t.npy").tolist() == list(range(13))


def test_more_fields_than_open_files(tmp_path):
    with replaydb.open(tmp_path / "store", capacity=10) as store:
        store.add({f"f{i}": i for i in range(200)})
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
    run("export", tmp_path / "store", "-o", tmp_path / "npy", preexec_fn=limit)
    assert [np.load(tmp_path / f"npy/f{i}.npy").item() for i in range(200)] == list(range(200))


def test_nothing_is_overwritten(path, tmp_path):
    (tmp_path / "npy").mkdir()
    (tmp_path / "npy/t.npy").write_text("mine")
    assert "new or empty" in run("export", path, "-o", tmp_path / "npy", code=1).stderr
    assert [file.read_text() for file in (tmp_path / "npy").iterdir()] == ["mine"]


def test_a_failed_export_leaves_nothing(path, tmp_path):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    assert "obs.npy" in run("export", path, "-o", tmp_path / "npy", preexec_fn=limit, code=1).stderr
    assert not (tmp_path / "npy").exists()


def episodes_by_id(path):
    with replaydb.open(path, mode="r") as store:
        return {step: episode.number for episode in store.episodes() for step in episode.ids.tolist()}


@pytest.mark.parametrize(
    "words", [[], ["--by-episode"], ["--where", "env==1"], ["--episode", "-1", "--episode", "2", "--by-episode"]]
)
def test_each_step_of_a_vector_env_has_its_episodes_number(tmp_path, words):
    """Episodes are long, short, open, cut, dropped and partly evicted, and two writers use the same streams."""
    path, random = tmp_path / "store", np.random.default_rng(0)
    with replaydb.open(path, capacity=5000, shared=True) as first, replaydb.open(path, shared=True) as second:
        for turn in range(40):
            store = (first, second)[turn % 2]
            for _ in range(50):
                store.add_batch(env=np.arange(3), done=random.random(3) < [0, 0.02, 0.5])
            if turn % 7 == 0:
                store.end_episode(1)
            store.flush()
        first.drop_episodes(first.episodes(numbers=[7, 30]))
    run("export", path, "-o", tmp_path / "npy", *words)
    ids, numbers = (np.load(tmp_path / f"npy/steps/{name}.npy") for name in ("id", "episode"))
    wanted = episodes_by_id(path)
    assert numbers.dtype == np.int64 and len(set(numbers)) > 1
    assert numbers.tolist() == [wanted[step] for step in ids.tolist()]


def test_episode_numbers_are_those_that_the_command_lists(path, tmp_path):
    run("export", path, "-o", tmp_path / "npy")
    listed = result("episodes", path)["episodes"]
    wanted = [episode["episode"] for episode in listed for _ in range(episode["length"])]
    assert np.load(tmp_path / "npy/steps/episode.npy").tolist() == wanted


@pytest.mark.parametrize(("name", "word"), [("x.parquet", "x.parquet"), ("my x.PARQUET", "'my x.PARQUET'")])
def test_a_parquet_file_is_left_to_the_converter(path, tmp_path, name, word):
    assert f"replaydb-convert export store {word}\n" in run("export", "store", "-o", name, cwd=tmp_path, code=2).stderr
    assert not (tmp_path / name).exists()
