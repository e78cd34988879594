"""How the learner assembles one batch from the draw replies of several shards. It needs no cluster."""

import contextlib

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support import random_schema
from support.batches import arrays_of, assert_identical, counting, flatten, nest
from support.frequencies import assert_frequencies
from support.scenes import scenes, stacks
from support.wire import Learner, new_shard, resealed_damages


@pytest.fixture
def shards(tmp_path):
    with contextlib.ExitStack() as opened:

        def make(count, **options):
            made = [new_shard(tmp_path, index, **options) for index in range(count)]
            return [opened.enter_context(contextlib.closing(shard)) for shard in made]

        yield make


def assert_rows_are_their_shards(batch, shards, read):
    """`read(store, ids)` gives the rows as a shard's own store has them. Variable axes are padded further."""
    starts = batch.ids.reshape(len(batch.ids), -1)[:, 0]
    ours = arrays_of(batch, ids=False) | flatten(batch.padded, "@padded.")
    for index, shard in enumerate(shards):
        rows = np.flatnonzero(starts % len(shards) == index)
        assert len(rows) > 0
        local, at = read(shard.store, starts[rows] // len(shards))
        assert (np.where(local.ids < 0, -1, local.ids * len(shards) + index)[at] == batch.ids[rows]).all()
        theirs = arrays_of(local, ids=False) | flatten(local.padded, "@padded.")
        assert (
            ours.keys() - {"@discount"} >= {name for name in theirs if not name.startswith("@")}
            and local._losses == batch._losses
        )
        for name in ours.keys() & theirs.keys():
            got, wanted = ours[name][rows], theirs[name][at]
            width = np.maximum(got.shape, wanted.shape)
            padded = [
                np.pad(array, [(0, more) for more in width - array.shape]) if (width > array.shape).any() else array
                for array in (got, wanted)
            ]
            assert_identical(*padded, name)


def among_drawn(n_step):
    def read(store, ids):
        local = store.sample(1500, n_step=n_step, seed=0)
        where = {id_: row for row, id_ in enumerate(local.ids.tolist())}
        return local, [where[id_] for id_ in ids.tolist()]

    return read


@pytest.mark.parametrize("seed", range(40))
def test_a_batch_has_what_each_shards_own_store_gives(shards, seed):
    """The shards make their own schemas, as those of version 0.1.0 did, so their orders and layouts differ."""
    rng = np.random.default_rng(seed)
    schema = random_schema.Schema(rng)
    twins = {f"next_{name}": column.declaration() for name, column in schema.observed.items() if schema.has_next}
    parts = shards(3, fields={name: column.declaration() for name, column in schema.columns.items()} | twins)
    late = random_schema.any_column(rng)
    for shard, count in zip(parts, (60, 25, 40), strict=True):
        env = random_schema.Environment(schema)
        for t in range(count):
            shard.store.add(nest(env.step()))
            if t == 15:
                shard.flush()
        shard.add_field("late", late.declaration())
        for id_ in shard.store[::3].ids:
            shard.store.update(id_, late=late.draw(None))
    learner = Learner(parts)
    everything = slice(None)
    assert_rows_are_their_shards(learner.sample(70), parts, lambda store, ids: (store.get(ids), everything))
    offsets = {"obs": [-2, 0, 1], "late": [0, 3], "tag": [1]}
    assert_rows_are_their_shards(
        learner.sample(70, offsets=offsets), parts, lambda store, ids: (store.get(ids, offsets=offsets), everything)
    )
    windows = learner.sample(70, length=4, pad=True)
    assert_rows_are_their_shards(windows, parts, lambda store, ids: (store.get_sequences(ids, 4), everything))
    if schema.allows_n_step:
        assert_rows_are_their_shards(learner.sample(70, n_step=3), parts, among_drawn(3))


def test_shards_with_the_same_addresses_and_other_layouts_are_told_apart(shards):
    parts = shards(2)
    grey = stacks(scenes(33, channels=1, moving=False), 3, -1)
    for shard, frames in zip(parts, (grey, scenes(31, moving=False)), strict=True):
        shard.store.extend(obs=frames[:-1], next_obs=frames[1:])
    assert parts[0].merge_schema(None) != parts[1].merge_schema(None)
    draw, batches = Learner(parts).fetch(300, count=3), []
    while more := draw.next_batches():
        batches += more
    assert len(batches) == 3 and len({batch.ids.tobytes() for batch in batches}) == 3
    for batch in batches:
        assert_rows_are_their_shards(batch, parts, lambda store, ids: (store.get(ids), slice(None)))


def test_frames_travel_as_they_are_stored(shards):
    (shard,) = shards(1)
    shard.store.extend(obs=scenes(200, 96, 96))
    learner, stats = Learner([shard]), shard.store.stats()
    for _ in range(10):
        learner.sample(8)
    assert (
        0.8 < learner.received_bytes / 80 / (stats["live_bytes"] / 200) < 1.1
        and stats["live_bytes"] < 0.8 * stats["raw_bytes"]
    )


def test_a_draw_takes_one_trip_while_the_masses_drift(shards):
    parts = shards(3)
    for shard, count in zip(parts, (3000, 1000, 200), strict=True):
        shard.store.extend(counting(0, count))
    learner = Learner(parts)
    learner.sample(256)
    assert learner.trips == 2  # the first trip learns the masses
    for t in range(200):
        parts[t % 3].store.extend(counting(0, 4))
        learner.sample(256)
    assert learner.trips <= 2 + 200 + 3


@pytest.mark.parametrize("options", [{}, {"length": 2}], ids=["steps", "windows"])
def test_masses_that_jump_between_draws_bias_no_batch(shards, options):
    parts = shards(2, priority_alpha=1, priority_eps=0)
    ids = [shard.store.extend(t=100 * index + np.arange(6)) for index, shard in enumerate(parts)]
    learner, drawn = Learner(parts), {1: [], 1.15: [], 5: []}
    for priority in [1, 1.15, 1, 5] * 60:
        parts[1].store.update_priorities(ids[1], priority)
        batch = learner.sample(256, beta=1, **options)
        drawn[priority].append(t := batch["t"].reshape(256, -1)[:, 0])
        np.testing.assert_allclose(batch.weights, np.where(t < 100, 1, 1 / priority), rtol=1e-5)

    def masses(priority):
        return {100 * shard + t: priority**shard for shard in (0, 1) for t in range(7 - options.get("length", 1))}

    for priority, before in [(1.15, 1), (5, 1), (1, 1.15)]:
        assert_frequencies(
            np.concatenate(drawn[priority]), masses(priority), unlike={"goes by the last masses": masses(before)}
        )


@pytest.mark.parametrize("options", [{}, {"length": 3}], ids=["steps", "windows"])
def test_a_seed_gives_its_batch_whatever_was_drawn_before(shards, options):
    parts = shards(2)
    used = Learner(parts)
    for count in (20, 22, 23):
        for index, shard in enumerate(parts):
            shard.store.extend(counting(0, count * (index + 1) + index * count % 7, end="terminated"))
        used.sample(200, **options)
    parts[0].store.extend(counting(0, 3))
    assert (used.sample(200, seed=5, **options).ids == Learner(parts).sample(200, seed=5, **options).ids).all()


def test_a_shard_that_empties_between_two_trips_is_left_out(shards):
    parts = shards(2)
    for index, shard in enumerate(parts):
        shard.store.extend(t=[index] * 5)

    def clear_first(answer):
        parts[0].clear(False)
        return answer

    assert Learner(parts).sample(50, tamper=clear_first)["t"].tolist() == [1] * 50
    with pytest.raises(replaydb.EmptyError, match=r"the fullest one says: .*6"):
        Learner(parts).sample(1, length=6)


def test_shards_that_differ_in_their_fields_are_refused_by_name(shards):
    parts = shards(2)
    for shard in parts:
        shard.store.extend(t=[1, 2])
    parts[1].add_field("label", Field((), "int8"))
    with pytest.raises(replaydb.SchemaError, match=r"differ in field .label"):
        Learner(parts).sample(50)
    parts[0].merge_schema(parts[1].merge_schema(None)[0])
    assert not Learner(parts).sample(50).present["label"].any()


def test_a_damaged_draw_reply_reaches_no_batch(shards):
    parts = shards(1)
    parts[0].store.add(obs=scenes(1, 12, 16)[0], task="push")
    learner = Learner(parts)
    learner.sample(1)
    for at in range(learner.received_bytes):
        for damage in (
            lambda sent, at=at: sent[:at],
            lambda sent, at=at: sent[:at] + bytes([sent[at] ^ 4]) + sent[at + 1 :],
        ):
            with pytest.raises(replaydb.CorruptError, match="damaged"):
                learner.sample(1, tamper=damage)


def test_a_wrong_draw_reply_under_a_right_checksum_is_refused_or_harmless(shards):
    parts = shards(1)
    parts[0].store.add(obs=scenes(1, 12, 16)[0], task="push")
    answers, refusals = [], set()
    Learner(parts).sample(1, tamper=lambda sent: answers.append(sent) or sent)
    for damaged in resealed_damages(answers[-1]):
        try:
            assert len(Learner(parts).sample(1, tamper=lambda _, damaged=damaged: damaged).ids) == 1
        except (replaydb.Error, ValueError, RuntimeError) as error:  # the last, for a name that is not UTF-8
            refusals.add(str(error))
    assert any("frame" in refusal for refusal in refusals)


@pytest.mark.parametrize("part", ["key", "frame"])
def test_a_shard_does_not_send_a_frame_that_is_damaged_on_its_disk(shards, tmp_path, part):
    frames = np.zeros((2, 4096), np.uint8)
    frames[:, :2000] = np.random.default_rng(0).integers(256, size=2000)
    frames[1, 3000:3012] = np.frombuffer(b"a short note", np.uint8)
    (shard,) = shards(1, capacity=1)
    with replaydb.open(tmp_path / "shard-0") as store:
        store.extend(obs=frames)
    data = (tmp_path / "shard-0/data.mdb").read_bytes()
    marker = frames[0, 500:512].tobytes() if part == "key" else b"a short note"
    (tmp_path / "shard-0/data.mdb").write_bytes(data.replace(marker, bytes(12)))
    with pytest.raises(replaydb.CorruptError, match="a frame is damaged"):
        Learner([shard]).sample(1)
