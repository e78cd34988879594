"""Seeded frames that behave as a camera's do. They use only integers, so that they are the same everywhere."""

import numpy as np


def _scramble(numbers):
    numbers = (numbers.astype(np.uint32) + np.uint32(1)) * np.uint32(2654435761)
    numbers = (numbers ^ numbers >> np.uint32(15)) * np.uint32(2246822519)
    return (numbers >> np.uint32(16)).astype(np.int64)


def scene(t, height=48, width=64, channels=3, moving=True):
    """Slopes under a texture and a sensor's noise, channels last. lz4 finds next to nothing in them."""
    y, x, channel = np.ogrid[:height, :width, :channels]
    x = x + (3 * t if moving else 0)
    slopes = abs((2 * x + y) % 240 - 120) + abs((y + 40 * channel) % 160 - 80)
    texture = _scramble(y * 4099 + x) % 16
    noise = _scramble(((t * 1021 + y) * 2053 + x) * 7 + channel) % 2 * (moving or y % 8 == 0)
    return (slopes + texture + noise).astype(np.uint8)


def scenes(count, *arguments, **options):
    return np.array([scene(t, *arguments, **options) for t in range(count)])


def passing_by(count, height=48, width=64, channels=3):
    """A still scene, through which a small bright thing moves."""
    frames = np.repeat(scene(0, height, width, channels)[None], count, 0)
    for t, frame in enumerate(frames):
        frame[height // 3 :][:5, 2 * t % width :][:, :5] = 250
    return frames


def channels_first(frames):
    return np.ascontiguousarray(np.moveaxis(frames, -1, -3))


def stacks(frames, depth, axis, join=np.concatenate):
    return np.array([join(frames[t : t + depth], axis) for t in range(len(frames) - depth + 1)])


# The ways in which a trainer may pass colour frames.
FORMS = {
    "hwc": lambda frames: frames,
    "chw": channels_first,
    "hw9": lambda frames: stacks(frames, 3, -1),
    "9hw": lambda frames: stacks(channels_first(frames), 3, 0),
    "2hwc": lambda frames: stacks(frames, 2, 0, np.stack),
    "2chw": lambda frames: stacks(channels_first(frames), 2, 0, np.stack),
    "float": lambda frames: channels_first(frames) / np.float32(255),
    "whole": lambda frames: frames.astype(np.float64),
}


def psnr(got, wanted, peak=255):
    return 10 * np.log10(peak**2 / np.mean((got.astype(float) - wanted) ** 2))
