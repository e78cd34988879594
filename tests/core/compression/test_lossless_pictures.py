"""By default, pictures are compressed without loss and take little room."""

import numpy as np
import pytest

from support.kept import keep_exactly
from support.scenes import channels_first, scene, scenes, stacks

LAYOUTS = {
    "hwc": lambda: scenes(12),
    "chw": lambda: channels_first(scenes(12)),
    "grey": lambda: scenes(12, channels=1)[..., 0],
    "rgba": lambda: np.pad(scenes(12), [(0, 0)] * 3 + [(0, 1)], constant_values=255),
    "odd": lambda: scenes(12, 37, 53),
    "depth": lambda: scenes(12, channels=1)[..., 0].astype(np.uint16) + 1000,
    "hwc16": lambda: scenes(12).astype(np.uint16) * 2,
    "large-hwc": lambda: scenes(4, 301, 403),
    "large-chw": lambda: channels_first(scenes(4, 401, 403)),
    "large-chw16": lambda: channels_first(scenes(4, 201, 403)).astype(np.uint16) * 2,
    "large-depth": lambda: scenes(4, 301, 403, 1).astype(np.int16) - 100,
    "cameras": lambda: scenes(24).reshape(12, 2, 48, 64, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_camera_takes_little_room(path, layout):
    frames = LAYOUTS[layout]()
    kept = keep_exactly(path, {"obs": frames})
    assert "picture" in kept.codecs["obs"]
    assert kept.stored_bytes < 0.8 * frames.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("size", [(48, 64), (240, 320)])
@pytest.mark.parametrize("form", ["hw9", "9hw", "3hw3", "33hw", "hw4"])
def test_a_stack_costs_what_its_new_frame_does(tmp_path, form, size):
    frames = scenes(40, *size, channels=1 if form == "hw4" else 3)
    if form in ("9hw", "33hw"):
        frames = channels_first(frames)
    join = np.stack if len(form) == 4 else np.concatenate
    stacked = stacks(frames, 4 if form == "hw4" else 3, -1 if form[0] == "h" else 0, join)
    plain = keep_exactly(tmp_path / "plain", {"obs": frames})
    kept = keep_exactly(tmp_path / "stacked", {"obs": stacked[:-1], "next_obs": stacked[1:]})
    assert kept.stored_bytes < 1.15 * plain.stored_bytes


@pytest.mark.slow
@pytest.mark.parametrize("channels", [2, 4, 5, 12, 32])
def test_large_channels_that_lie_side_by_side(path, channels):
    keep_exactly(path, {"obs": scenes(2, 400, 700, channels), "wide": scenes(2, 200, 400, channels).astype(np.int32)})


def test_a_fixed_camera_is_coded_against_key_frames(tmp_path):
    fixed, moving = (scenes(24, 240, 320, moving=moving) for moving in (False, True))
    sizes = [keep_exactly(tmp_path / str(i), {"obs": frames}).stored_bytes for i, frames in enumerate((fixed, moving))]
    assert sizes[0] < 0.75 * sizes[1]


@pytest.mark.parametrize("side", [208, 210, 500])
def test_a_moving_square_costs_little_at_any_size(path, side):
    frames = np.repeat(scenes(1, side, side), 48, axis=0)
    for t, frame in enumerate(frames):
        frame[50:60, t : t + 10] = 255
    assert keep_exactly(path, {"obs": frames}).stored_bytes < 0.06 * frames.nbytes


def test_flat_frames_keep_their_codecs(path):
    frames = np.zeros((48, 96, 96, 3), np.uint8)
    for t, frame in enumerate(frames):
        frame[t : t + 20, 10:30] = 200, 100, 50
    assert "picture" not in keep_exactly(path, {"obs": frames}).codecs["obs"]


SCALINGS = {
    "whole": lambda frames, dtype: frames.astype(dtype),
    "divided": lambda frames, dtype: frames.astype(dtype) / dtype(255),
    "multiplied": lambda frames, dtype: frames.astype(dtype) * dtype(1 / 255),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_floats_of_eight_bits_are_stored_as_bytes(tmp_path, scaling, dtype):
    for order, frames in enumerate((scenes(6, 200, 300), channels_first(scenes(6, 200, 300)), scenes(6, channels=4))):
        frames[0].flat[:256] = range(256)
        plain = keep_exactly(tmp_path / f"plain{order}", {"obs": frames})
        kept = keep_exactly(tmp_path / f"floats{order}", {"obs": SCALINGS[scaling](frames, dtype)})
        assert kept.stored_bytes < 1.05 * plain.stored_bytes


@pytest.mark.parametrize("odd", [-0.0, np.nan, np.inf, 256, -1, 0.5, 1e-45, np.nextafter(np.float32(1), 0)])
def test_one_other_float_loses_nothing(tmp_path, odd):
    frames = scenes(8, 70, 90) / np.float32(255)
    frames[3, -1, -1, -1] = frames[5, 0, 0, 0] = odd
    keep_exactly(tmp_path / "a", {"a": frames, "b": channels_first(frames), "c": stacks(frames[[*range(8), 0]], 2, -1)})


@pytest.mark.parametrize("frames", [scenes(12), channels_first(scenes(12, 240, 320))], ids=["hwc", "chw"])
def test_a_frame_is_stored_once_under_any_names(tmp_path, frames):
    plain = keep_exactly(tmp_path / "plain", {"obs": frames})
    steps = {"left": frames[1:], "right": frames[1:], "before": frames[:-1], "both": stacks(frames, 2, 0, np.stack)}
    assert keep_exactly(tmp_path / "shared", steps).stored_bytes < 1.05 * plain.stored_bytes


def test_a_blank_first_frame_does_not_stop_sharing(tmp_path):
    frames = scenes(30, 96, 96)
    frames[:2] = 0
    steps = {"obs": frames[:-1], "next_obs": frames[1:]}
    plain = keep_exactly(tmp_path / "plain", steps)
    assert keep_exactly(tmp_path / "shared", steps | {"camera": frames[:-1]}).stored_bytes < 1.05 * plain.stored_bytes


def test_equal_bytes_of_other_shapes_and_dtypes_stay_themselves(path):
    frames = channels_first(scenes(5, 64, 64))
    floats = frames.astype(np.float32)
    views = {"flat": frames.reshape(5, -1), "last": frames.reshape(5, 64, 64, 3), "green": frames[:, 1]}
    views |= {"wide": frames.view(np.uint16), "floats": floats, "bits": floats.view(np.int32), "back": frames[:, ::-1]}
    keep_exactly(path, {"obs": frames, **views})


@pytest.mark.parametrize("seed", range(40))
def test_any_shape_comes_back(path, seed):
    rng = np.random.default_rng(seed)
    sides = rng.choice([1, 2, 3, 17, 31, 33, 100, 257, 411], 2).tolist()
    shape = [*rng.choice([1, 2, 3], rng.integers(2)), *sides]
    shape.insert(rng.choice([len(shape), len(shape) - 2]), rng.choice([1, 2, 3, 4, 6]))
    dtype = rng.choice(["uint8", "uint8", "int8", "uint16", "int16", "float16", "float32", "int32", "bool"])
    frames = [np.resize(scene(0, *sides, channels=shape[-1] % 5 + 1), shape).astype(dtype)]
    for _ in range(7):
        frame, kind = frames[-1].copy(), rng.integers(4)
        if kind == 0:
            frame = np.roll(frame, -1, rng.integers(len(shape)))
        elif kind == 1 and dtype != "bool":
            raw = frame.reshape(-1).view(np.uint8)
            raw[rng.integers(raw.size) :] = rng.choice([0, 255, 127, 128])
        else:
            frame.flat[rng.integers(frame.size, size=kind**4)] = 1
        frames.append(frame)
    keep_exactly(path, {"obs": np.array(frames[:-1]), "next_obs": np.array(frames[1:])})


def test_floats_that_hold_bfloat16_take_half_their_size(path):
    bits = np.random.default_rng(0).integers(0, 2**16, (40, 50_000), np.uint32) << 16
    bits[1::4] = bits[::4]
    bits[1::4, 7] = 0  # a patch against a key frame that is stored as bfloat16
    kept = keep_exactly(path, {"latent": bits.view(np.float32)})
    assert kept.codecs["latent"] == ["patch", "bfloat16"]
