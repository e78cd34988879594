"""`resize` in the reading calls, against what `Field(resize=)` stores."""

import numpy as np
import pytest

import replaydb
from replaydb import Field
from support.batches import assert_identical, assert_same_batch
from support.scenes import channels_first, psnr, scenes, stacks

LAYOUTS = {
    "colour": lambda frames: frames,
    "channels first": channels_first,
    "grey": lambda frames: frames[..., 0],
    "stack": lambda frames: stacks(frames[..., 0], 4, 0, np.stack),
    "stack of colours": lambda frames: stacks(frames, 2, -1),
    "levels": lambda frames: channels_first(frames) / np.float32(255),
    "depth": lambda frames: frames[..., :1] * np.uint16(200),
    "signed": lambda frames: np.int16(frames) - 128,
    "halves": lambda frames: np.float16(frames) / 7,
    "in the row": lambda frames: frames[:, :6, :5, 0],
}


def steps_of(frames):
    t = np.arange(len(frames) - 1)
    return {"obs": {"camera": frames[:-1]}, "next_obs": {"camera": frames[1:]}, "reward": t, "done": t % 5 == 4}


def every_read(store, **options):
    ids, offsets = store[:].ids, {"obs": [-1, 0, 0]}
    view, mixed = store.view(where=[("reward", ">", 2)]), replaydb.mix({"only": store})
    yield store.sample(9, seed=0, **options)
    yield view.sample(9, seed=0, n_step=3, offsets=offsets, **options)
    yield mixed.sample_sequences(3, 4, pad=True, seed=0, **options)
    yield next(store.batches(5, seed=0, **options))
    yield next(mixed.epoch(5, seed=0, **options))
    yield view.read(1, **options)
    yield store.read(slice(0, 0), **options)
    yield store.get(ids[::-1], offsets=offsets, **options)
    yield store.get_sequences(ids[3:5], 3, **options)
    yield next(store.episodes()).read(fields="next_obs", **options)


@pytest.mark.parametrize("size", [(21, 17), (60, 3)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_read_gives_what_the_declaration_would_have_stored(open_store, layout, size):
    whole = open_store("whole", capacity=100)
    declared = open_store("declared", capacity=100, fields={"obs": Field(resize=size)})
    for store in (whole, declared):
        store.extend(steps_of(LAYOUTS[layout](scenes(14))))
    for _ in ("buffered", "committed"):
        for found, expected in zip(every_read(whole, resize={"obs": size}), every_read(declared), strict=True):
            assert_same_batch(found, expected)
        whole.flush()


def test_updated_optional_variable_and_narrowed_values_are_resized_too(open_store):
    fields = {"clip": {"shape": (None, 48, 64, 3)}, "rare": {"optional": True}, "half": {"store_as": "float16"}}
    frames, stores = scenes(6), []
    for name, more in {"whole": {}, "declared": {"resize": (12, 16)}}.items():
        stores.append(store := open_store(name, capacity=9, fields={k: Field(**v, **more) for k, v in fields.items()}))
        ids = [store.add(clip=frames[:t], rare=None if t % 2 else frames[t], half=frames[t] * 1.0) for t in range(6)]
        store.update(ids[1], rare=frames[5])
    found, expected = stores[0].read(slice(None), resize=dict.fromkeys(fields, (12, 16))), stores[1][:]
    np.testing.assert_allclose(found.pop("half"), expected.pop("half"), rtol=1e-3)
    assert_same_batch(found, expected)


@pytest.mark.parametrize("size", [(100, 100), (48, 64), (40, 30), (24, 32), (8, 12), (97, 129)])
@pytest.mark.parametrize("layout", ["colour", "channels first", "grey", "stack", "stack of colours", "levels"])
def test_jpeg_frames_are_close_to_their_resized_pixels_at_every_scale(open_store, layout, size):
    y, x, channel = np.ogrid[:96, :128, :3]
    frames = np.uint8([128 + 100 * np.sin((x + 2 * y) / 40 + channel + t) for t in range(8)])
    store = open_store(capacity=100, fields={"obs": Field(jpeg=95)})
    store.extend(steps_of(LAYOUTS[layout](frames)))
    plain = store[:]
    declared = open_store("declared", capacity=100, fields={"obs": Field(resize=size)})
    declared.extend(dict(plain))
    found = store.read(slice(None), resize={"obs": size})
    for name in ("obs", "next_obs"):
        errors = np.float64(found[name]["camera"]) - declared[:][name]["camera"]
        assert np.abs(errors).mean() < (3 / 255 if layout == "levels" else 3)
    # One value's pieces at two scales must not be taken for each other.
    half = store.read(slice(None), resize={"obs": size, "next_obs": (96, 128)})
    assert_identical(half["obs"]["camera"], found["obs"]["camera"])
    assert_identical(half["next_obs"]["camera"], plain["next_obs"]["camera"])


def test_jpeg_frames_of_several_bands_and_frames_kept_without_loss_are_resized(open_store):
    lossy = open_store(capacity=9, fields={"obs": Field(jpeg=95)})
    lossy.extend(obs=scenes(2, 72, 128).repeat(10, 1).repeat(10, 2))
    again, exact = (
        open_store(name, capacity=9, fields={"obs": field})
        for name, field in {"again": Field(jpeg=50), "exact": Field(resize=(90, 160))}.items()
    )
    again.extend(lossy[:])  # They have had their loss, so they are not stored as JPEG again.
    exact.extend(obs=lossy[:]["obs"])
    assert_identical(again.read([0, 1], resize={"obs": (90, 160)})["obs"], exact[:]["obs"])
    assert psnr(lossy.read([0, 1], resize={"obs": (90, 160)})["obs"], exact[:]["obs"]) > 25


def test_sources_of_different_sizes_mix_once_they_are_resized_alike(open_store):
    small, large = open_store("small", capacity=9), open_store("large", capacity=9)
    small.add(obs=np.full((24, 32, 3), 1, np.uint8))
    large.add(obs=np.full((48, 64, 3), 2, np.uint8))
    mixed = replaydb.mix({"1": (small, 1), "2": (large, 1)})
    batch = mixed.sample(6, resize={"obs": (24, 32)})
    assert batch["obs"].shape == (6, 24, 32, 3) and (np.uint8(batch.source) == batch["obs"].T).all()
    with pytest.raises(replaydb.SchemaError, match="obs"):
        mixed.sample(6)


def test_a_resized_batch_can_be_added_to_a_store_with_or_without_the_declaration(open_store):
    store = open_store(capacity=9)
    store.extend(obs=scenes(3))
    batch = store.read(slice(None), resize={"obs": (20, 20)})
    for name, fields in {"plain": {}, "declared": {"obs": Field((48, 64, 3), resize=(20, 20))}}.items():
        other = open_store(name, capacity=9, fields=fields)
        other.extend(batch)
        assert_identical(other[:]["obs"], batch["obs"])


@pytest.mark.parametrize(
    ("resize", "error", "message"),
    [
        ((8, 8), TypeError, "must map names"),
        ({"obs": 8}, TypeError, "must map names"),
        ({"obs": (8, 8, 3)}, TypeError, "must map names"),
        ({"obs": (0.5, 8)}, ValueError, "whole number"),
        ({"obs": (0, 8)}, ValueError, "positive height and width"),
        ({"obs": (8, 2**40)}, replaydb.SchemaError, "at most 16384"),
        ({"obs": (16384, 16384)}, ValueError, "memory"),
        ({"camera": (8, 8)}, replaydb.SchemaError, "no field 'camera'"),
        ({"state": (8, 8)}, replaydb.SchemaError, "need an image"),
        ({"task": (8, 8)}, replaydb.SchemaError, "no images"),
    ],
)
def test_wrong_sizes_are_refused(store, resize, error, message):
    store.add(obs=scenes(1)[0], state=np.zeros(3), task="lift")
    with pytest.raises(error, match=message):
        store.sample(100_000, resize=resize)
