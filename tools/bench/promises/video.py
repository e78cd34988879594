"""Video fields beside AV1 with LeRobot's settings, and merge's encoding on several cores."""

from __future__ import annotations

import os
import pathlib
import shutil
import statistics
from typing import Any

import measure
import numpy as np
from cameras import footage
from cameras.keepers import Av1
from measure import Setup
from recordings import Array

import replaydb
from promises.figure import Figure, figure

_FRAMES = 96
_QUALITY = 75
_SIZE = (224, 224)
_READS = 24


def _clips() -> dict[str, Array]:
    """REPLAYDB_CLIPS may name a folder of more videos. Their openings, which are mostly still, are skipped."""
    clips = {name: footage.CLIPS[name]()[:_FRAMES] for name in ("box", "cup", "vtest", "cube")}
    if folder := os.environ.get("REPLAYDB_CLIPS"):
        for path in sorted(pathlib.Path(folder).resolve().glob("*.mp4")):
            clips[path.stem] = footage.video(str(path))[_FRAMES : 2 * _FRAMES].copy()
    return clips


def _prepared(frames: Array) -> Array:
    """Crops and scales the frames, so that no codec meets the blocks of the clip's own codec again."""
    import cv2

    colour = frames if frames.ndim == 4 else frames[..., None].repeat(3, -1)
    return np.array([cv2.resize(frame[3:-6, 5:-7], (640, 480), interpolation=cv2.INTER_AREA) for frame in colour])


def _psnr(found: Array, wanted: Array) -> float:
    return float(10 * np.log10(255**2 / np.mean(np.square(found.astype(np.float32) - wanted))))


def _compare(setup: Setup, name: str, frames: Array) -> dict[str, float]:
    import cv2

    cv2.setNumThreads(1)
    (folder := setup.scratch / name).mkdir()
    av1 = Av1({"obs": frames}, folder)
    av1.fill()
    av1.video.streams.video[0].thread_count = 1
    av1_bytes, everything = av1.stored_bytes(), np.arange(len(frames))

    def open_store(loss: str) -> replaydb.Store:
        field = replaydb.Field(**{loss: _QUALITY})  # type: ignore[arg-type]
        return replaydb.open(folder / loss, capacity=len(frames), threads=1, fields={"obs": field})

    def av1_resized(in_ffmpeg: bool) -> Any:
        for index in av1.random.integers(len(frames), size=_READS):
            frame = av1.frame(index)
            if in_ffmpeg:
                frame.to_ndarray(format="rgb24", height=_SIZE[0], width=_SIZE[1], interpolation="AREA")
            else:
                cv2.resize(frame.to_ndarray(format="rgb24"), _SIZE, interpolation=cv2.INTER_AREA)

    with open_store("video") as video, open_store("jpeg") as jpeg:
        video.extend(obs=frames)
        video.flush()
        figures = {
            "size": video.stats()["live_bytes"] / av1_bytes,
            "psnr": _psnr(video[:]["obs"], frames) - _psnr(av1.get(everything), frames),
        }
        # Single frames are drawn, since a batch from so short a clip would share its key frames.
        own, peer, own_resized, *peers_resized = measure.medians_in_turns(
            lambda: [video.sample(1).ids for _ in range(_READS)],
            lambda: [av1.frame(i).to_ndarray(format="rgb24").size for i in av1.random.choice(everything, _READS)],
            lambda: [video.sample(1, resize={"obs": _SIZE}).ids for _ in range(_READS)],
            lambda: av1_resized(True),
            lambda: av1_resized(False),
            turns=9,
        )
        add_video, add_jpeg = measure.medians_in_turns(
            lambda: [video.add(obs=frame) for frame in frames],
            lambda: [jpeg.add(obs=frame) for frame in frames],
            turns=7,
        )
    return figures | {"read": peer / own, "resized": min(peers_resized) / own_resized, "add": add_video / add_jpeg}


def beside_av1(setup: Setup) -> list[Figure]:
    count = max(4, setup.scaled(_FRAMES))
    clips = {name: _compare(setup, name, _prepared(frames[:count])) for name, frames in _clips().items()}

    def mean(key: str) -> float:
        return statistics.geometric_mean(clip[key] for clip in clips.values())

    psnr = statistics.mean(clip["psnr"] for clip in clips.values())
    return [
        figure("video: size over AV1's", "ratio", mean("size"), 1.25, clips=clips),
        figure("video: PSNR below AV1's", "decibels", -psnr, 0.5),
        figure("video: time for a random frame, over AV1's", "ratio", 1 / mean("read"), 1 / 3),
        figure("video: the same at 224x224", "ratio", 1 / mean("resized"), 1 / 5),
        figure("video: add, over jpeg's, for the worst clip", "ratio", max(c["add"] for c in clips.values()), 1.5),
    ]


def lossless(setup: Setup) -> list[Figure]:
    frames = footage.CLIPS["vtest"]()[:48]
    with replaydb.open(setup.scratch / "vtest", capacity=len(frames)) as store:
        store.extend(obs=frames)
        store.flush()
        share = store.stats()["live_bytes"] / frames.nbytes
    return [figure("vtest's first 48 frames without loss, over their raw size", "share", share, 1 / 4)]


def merging(setup: Setup) -> list[Figure]:
    frames, cores = footage.CLIPS["box"](), os.sched_getaffinity(0)
    with replaydb.open(setup.scratch / "source", capacity="unlimited") as store:
        for _ in range(4):
            store.extend(obs=frames[: setup.scaled(len(frames))])
        steps = len(store)

    def merge(field: replaydb.Field, allowed: set[int]) -> None:
        os.sched_setaffinity(0, allowed)
        replaydb.merge([store.path], setup.scratch / "merged", fields={"obs": field})
        shutil.rmtree(setup.scratch / "merged")

    def figures(name: str, field: replaydb.Field) -> list[Figure]:
        one, every = measure.medians_in_turns(lambda: merge(field, {min(cores)}), lambda: merge(field, cores), turns=3)
        return [
            figure(f"merge to {name}: a frame of 480x640", "seconds", every / steps),
            figure(f"merge to {name}: speed on {len(cores)} cores, over one", "ratio", one / every),
        ]

    return figures("video", replaydb.Field(video=_QUALITY)) + figures(
        "video of 224x224", replaydb.Field(video=_QUALITY, resize=_SIZE)
    )
