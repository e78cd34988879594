"""The stated limits hold exactly, and are enforced before any work is done."""

import re

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_identical, flatten, nest


def terabyte():
    return np.broadcast_to(np.uint8(0), (2**20, 2**20))


LIMITS = {
    "fields": (4096, lambda count: {f"f{index}": index for index in range(count)}),
    "nesting": (16, lambda depth: nest({".".join("x" * depth): 1})),
    "axes": (16, lambda axes: {"x": np.ones((1,) * axes, np.int64)}),
    "name": (1024, lambda size: {"n" * size: 1}),
}


@pytest.mark.parametrize("kind", LIMITS)
def test_a_step_at_the_limit_fits_and_one_past_it_does_not(open_store, kind):
    limit, step_of = LIMITS[kind]
    with open_store(capacity=10) as store:
        with pytest.raises(ValueError, match=str(limit)):
            store.add(step_of(limit + 1))
        store.add(step_of(limit))
    np.testing.assert_equal(flatten(open_store()[0]), flatten(step_of(limit)))


def test_a_dict_that_holds_itself_is_too_deep(store):
    step = {}
    step["again"] = step
    with pytest.raises(ValueError, match="16"):
        store.add(step)


def test_a_step_over_a_gibibyte_is_refused_without_reading_it(open_store):
    with pytest.raises(ValueError, match="GiB"):
        open_store("fixed", capacity=10).add(x=terabyte())
    variable = open_store("variable", capacity=10, fields={"x": Field((None, 2**20), "uint8")})
    variable.add(x=terabyte()[:1])
    with pytest.raises(ValueError, match="GiB"):
        variable.add(x=terabyte())
    with pytest.raises(ValueError, match="GiB"):
        open_store("declared", capacity=10, fields={"x": Field((2**32, 2**32), "uint8")})


def test_65536_streams_may_have_an_open_episode(open_store):
    store = open_store(capacity=200_000)
    store.add_batch(done=np.zeros(65536, bool))
    with pytest.raises(ValueError, match="65536"):
        store.add(done=False, stream=65536)
    store.add(done=True, stream=0)
    store.add(done=False, stream=65536)
    assert store.stats()["episodes"] == 65537


def test_a_step_of_four_1080p_cameras_fits_the_default_budget(open_store):
    frames = np.frombuffer(np.random.default_rng(0).bytes(3 * 4 * 1080 * 1920 * 3), np.uint8).reshape(
        3, 4, 1080, 1920, 3
    )
    with open_store(capacity=10) as store:
        for t in range(2):
            store.add(
                obs=dict(zip("abcd", frames[t], strict=True)), next_obs=dict(zip("abcd", frames[t + 1], strict=True))
            )
    step = open_store()[1]
    for camera, name in enumerate("abcd"):
        assert_identical(step["obs"][name], frames[1, camera])
        assert_identical(step["next_obs"][name], frames[2, camera])


def test_a_budget_too_small_for_the_schema_names_one_that_works(open_store):
    image = np.ones((1080, 1920, 3), np.uint8)
    with open_store(capacity=10, memory="1MiB") as store, pytest.raises(ValueError, match="memory") as caught:
        store.add(obs=image)
    needed = re.search(r"at least ([\d.]+ ?[KMG]iB)", str(caught.value))[1]
    store = open_store(memory=needed)
    store.add(obs=image)
    assert_identical(store[:]["obs"], image[None])


def test_a_call_of_too_many_steps_is_refused_at_once(store):
    store.extend(x=np.zeros((5, 0)))
    calls = [
        lambda: store.sample(10**9),
        lambda: store.sample_sequences(2**14, 2**14 + 1, pad=True),
        lambda: store.batches(2**28 + 1),
        lambda: store.episodes(ids=range(2**40)),
        lambda: replaydb.mix({"a": (store, 1)}).sample(10**9),
        lambda: store.extend(x=np.zeros((10**11, 0))),
        lambda: store.add_batch(x=np.zeros((10**11, 0))),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=str(2**28)):
            call()
    assert len(store) == 5


def test_a_batch_larger_than_the_machines_memory_is_refused(store):
    store.add(image=np.zeros(2**24, np.uint8), t=7)
    for call in (lambda: store.sample(2**24), lambda: store[np.zeros(2**22, int)]):
        with pytest.raises(ValueError, match="fewer steps or fields"):
            call()
    assert set(store.sample(2**16, fields="t")["t"]) == {7}


def test_too_many_offsets_or_ids_are_refused_before_they_are_converted(store):
    first = store.add(x=0)
    assert store.get([first], offsets={"x": range(2**18)})["x"].shape == (1, 2**18)
    for offsets in (range(2**18 + 1), range(2**40), np.broadcast_to(0, 2**40)):
        with pytest.raises(ValueError, match="262144 offsets"):
            store.sample(1, offsets={"x": offsets})
    for ids in (range(2**40), np.broadcast_to(first, 2**40)):
        for call in (lambda ids: store.update(ids, x=1), lambda ids: store.update_priorities(ids, 1), store.get):
            with pytest.raises(ValueError, match="268435456 steps"):
                call(ids)


def test_a_condition_with_too_many_values_is_refused(store):
    store.extend(x=np.arange(9))
    assert len(store.view(where=[("x", "in", range(3))])) == 3
    with pytest.raises(ValueError, match="268435456"):
        store.view(where=[("x", "in", range(2**40))])


def test_a_late_field_that_no_value_could_fill_is_refused(store):
    store.add(x=0)
    with pytest.raises(replaydb.SchemaError, match=r"16\.0 MiB"):
        store.add_field("large", Field((2**24 + 1,), "uint8"))
    store.add_field("large", Field((2**24,), "uint8"))
    assert store.fields["large"].shape == (2**24,)
