"""LeRobot datasets of version 2.1, written to its description, with oddities that LeRobot itself would not write."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CAMERA = "observation.images.top"
JOINTS = ["waist", "elbow"]


def feature(dtype, *shape, **others):
    return {"dtype": dtype, "shape": list(shape or [1]), "names": None, **others}


def write_dataset(root, lengths=(3, 2), *, fps=10, features=None, columns=None, without=()):
    """Frame t of episode e has the state [e, t]. `columns` maps a key to a function of e and the frames' numbers."""
    listed = {key: feature("float32", 2, names=JOINTS) for key in ("action", "observation.state")}
    listed |= {"timestamp": feature("float32")}
    listed |= {key: feature("int64") for key in ("frame_index", "episode_index", "index", "task_index")}
    (root / "meta").mkdir(parents=True)
    (root / "data").mkdir()
    for episode, length in enumerate(lengths):
        t = np.arange(length)
        pairs = pa.array([[episode, step] for step in t], pa.list_(pa.float32()))
        table = {"action": pairs, "observation.state": pairs, "timestamp": np.float32(t / fps), "frame_index": t}
        table |= {"episode_index": np.full(length, episode), "index": t + sum(lengths[:episode])}
        table |= {"task_index": np.full(length, 1 - episode % 2)}
        table |= {key: make(episode, t) for key, make in (columns or {}).items()}
        pq.write_table(pa.table(table).drop_columns(list(without)), root / f"data/{episode}.parquet")
    info = {
        "codebase_version": "v2.1",
        "robot_type": "arm",
        "fps": fps,
        "chunks_size": 1000,
        "total_episodes": len(lengths),
        "total_frames": sum(lengths),
        "data_path": "data/{episode_index:d}.parquet",
        "video_path": "videos/{video_key}/{episode_index:d}.mp4",
        "features": {key: value for key, value in (listed | (features or {})).items() if key not in without},
    }
    (root / "meta/info.json").write_text(json.dumps(info, indent=4))
    write_lines(root / "meta/tasks.jsonl", [{"task_index": 0, "task": "zurück"}, {"task_index": 1, "task": "lift"}])
    write_lines(root / "meta/episodes.jsonl", [{"episode_index": e, "length": n} for e, n in enumerate(lengths)])
    return root


def write_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")


def write_video(path, frames, *, fps=10, codec="libx264", given="rgb24", stored="yuv420p", tags=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options=options)
        frames = [av.VideoFrame.from_ndarray(pixels, given) for pixels in frames]
        stream.width, stream.height, stream.pix_fmt = frames[0].width, frames[0].height, stored
        for tag, value in (tags or {}).items():
            setattr(stream.codec_context, tag, value)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return path


def filmed(root, frames, rows, *, described=None, columns=None, without=(), **video):
    """One episode with one camera."""
    write_dataset(
        root, [rows], features={CAMERA: described or feature("video", 32, 32, 3)}, columns=columns, without=without
    )
    write_video(root / f"videos/{CAMERA}/0.mp4", frames, **video)
    return root
