"""How a field's dtype and role follow from its name, its first value and its declaration."""

import re
import time

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support import command

STEP = np.arange(100)
END = STEP % 10 == 9
OBS = (STEP + STEP // 10).astype(np.float32)  # so next_obs % 11 == 10 at each end
TERMINAL_NAMES = ["terminal", "terminals", "terminations", "is_terminal"]
TIME_LIMIT_NAMES = ["timeouts", "truncations"]


def advised(error):
    """The declarations that an error recommends."""
    return eval(re.search(r"fields=(\{.*\})", str(error.value))[1], {"Field": Field})


def test_python_floats_keep_their_digits(store):
    times = [time.time() + 0.01 * i for i in range(50)]
    latitudes = [48.8583701 + 9e-8 * i for i in range(50)]
    for now, latitude in zip(times, latitudes, strict=True):
        store.add(time=now, place=[latitude, 2.29], phase=1j * now, reward=0.1)
    batch = store[:]
    assert batch["time"].tolist() == times and batch["place"][:, 0].tolist() == latitudes
    assert batch["phase"].imag.tolist() == times
    assert batch["reward"].dtype == np.float32


@pytest.mark.parametrize("typed", ["obs", "next_obs"])
def test_the_twin_of_a_float32_field_is_float32(store, typed):
    for t in range(5):
        step = {"obs": [0.1 * t], "next_obs": [0.1 * (t + 1)]}
        store.add(step | {typed: np.array(step[typed], np.float32)})
    assert {field.dtype for field in store.fields.values()} == {np.dtype("float32")}
    assert store.stats()["episodes"] == 1


def test_a_declared_dtype_wins_over_the_twins(open_store):
    store = open_store(capacity=9, fields={"next_obs": Field(dtype="float64")})
    store.add(obs=np.float32(0), next_obs=0.1)
    assert store[0]["next_obs"] == 0.1


@pytest.mark.parametrize("name", TERMINAL_NAMES + TIME_LIMIT_NAMES)
def test_the_usual_names_are_end_flags(store, path, name):
    store.extend({"episode": STEP // 10, name: END})
    windows = store.sample_sequences(1000, 5)["episode"]
    assert (windows[:, 0] == windows[:, -1]).all()
    store.flush()
    ending = "terminated" if name in TERMINAL_NAMES else "truncated"
    assert [episode["ending"] for episode in command.result("episodes", path)["episodes"]] == [ending] * 10


def test_is_last_without_is_terminal_is_a_time_limit(store, path):
    store.extend(is_last=END, is_terminal=END & (STEP < 30))
    store.flush()
    endings = [episode["ending"] for episode in command.result("episodes", path)["episodes"]]
    assert endings == ["terminated"] * 3 + ["truncated"] * 7


def test_n_step_takes_terminal_from_the_last_step(store):
    store.extend(obs=OBS, next_obs=OBS + 1, reward=np.ones(100), terminal=END, truncated=np.zeros(100, bool))
    batch = store.sample(1000, n_step=3)
    assert batch["terminal"].tolist() == (batch["next_obs"] % 11 == 10).tolist()


def test_a_field_that_is_declared_data_has_no_meaning_also_after_reopening(open_store, path, tmp_path):
    fields = {"terminal": Field(role="data"), "reward": Field(role="data")}
    open_store(capacity=100, fields=fields).close()
    with replaydb.open(path) as store:
        store.extend(terminal=["tty"] * 100, reward=STEP)
        store.add_field("timeouts", Field(dtype="int64", role="data"))
    replaydb.merge([path], tmp_path / "merged")
    for name in ("store", "merged"):
        store = open_store(name, fields=fields)
        assert [field.role for field in store.fields.values()] == ["data"] * 3
        assert store.stats()["episodes"] == 1 and store[:]["reward"].dtype == np.int64


def test_a_value_that_can_be_no_end_flag_points_to_the_data_role(store):
    with pytest.raises(replaydb.SchemaError, match='role="data"'):
        store.add(terminal="tty")
    store.add(x=1)
    with pytest.raises(replaydb.SchemaError, match='role="data"'):
        store.add_field("terminal", Field(dtype=bool))


def test_an_end_flag_cannot_become_data(open_store):
    open_store(capacity=9).add(terminal=True)
    with pytest.raises(replaydb.SchemaError, match="role end, not data"):
        open_store(fields={"terminal": Field(role="data")})


@pytest.mark.parametrize("name", ["masks", "not_done", "discount"])
def test_n_step_refuses_a_field_that_may_mark_the_ends(open_store, name):
    store = open_store(capacity=100, seed=0)
    store.extend({name: 1.0 - END}, obs=OBS, next_obs=OBS + 1, reward=np.ones(100), dones=END)
    store.flush()
    with pytest.raises(replaydb.SchemaError, match=f"field '{name}' from the first step") as error:
        store.sample(8, n_step=3)
    assert name in store.sample(8)
    assert store.sample(100, n_step=3, gamma=1, fields="reward")["reward"].max() == 3
    batch = open_store(mode="r", fields=advised(error)).sample(100, n_step=3)
    assert batch[name].tolist() == (batch["obs"] % 11 != 9).tolist()


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"r_n": [0, 0, 0]}, {"r_n": [0.5, 0, 0]}),
        ({"x": np.uint8(1)}, {"x": -1}),
        ({"x": True}, {"x": 2}),
        ({"x": np.float32(1)}, {"x": 1e300}),
        ({"x": 0, "next_x": 0}, {"x": 0, "next_x": 0.5}),
        ({"tokens": [1, 2]}, {"tokens": [1, 2, 3]}),
        ({"a": {"b": np.ones((2, 5))}}, {"a": {"b": np.ones((3, 5))}}),
    ],
    ids=str,
)
def test_the_advice_on_a_value_that_does_not_fit_works(store, open_store, first, later):
    store.add(first)
    with pytest.raises(replaydb.SchemaError, match="use a new directory") as error:
        store.add(later)
    new = open_store("new", capacity=9, fields=advised(error))
    new.add(first)
    np.testing.assert_equal(dict(new.get(new.add(later))), later)


def test_the_advice_on_an_undeclared_ragged_field_works(store, open_store):
    ragged = [np.ones((2, 5)), np.ones((3, 5))]
    with pytest.raises(replaydb.SchemaError, match="differ in length") as error:
        store.extend(audio=ragged)
    again = open_store(fields=advised(error))
    assert again.get(again.extend(audio=ragged)).lengths["audio"].tolist() == [2, 3]
