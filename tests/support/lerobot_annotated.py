"""A dataset that LeRobot itself writes. Only the tests in LeRobot's environment can import this module."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lerobot.datasets import language
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from support.robots import camera


def depth_of(t):
    return np.uint16(np.linspace(200, 9000, 64 * 64).reshape(64, 64, 1) + 37 * t)


def write_annotated(root):
    """Written by LeRobot, with depth as a video and as images, and language in the types that LeRobot gives it."""
    camera_axes, depth = ["height", "width", "channels"], {"is_depth_map": True}
    features = {
        "action": {"dtype": "float32", "shape": (2,), "names": ["waist.pos", "elbow.pos"]},
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["waist.pos", "elbow.pos"]},
        "observation.images.top": {"dtype": "video", "shape": (64, 96, 3), "names": camera_axes},
        "observation.images.depth": {"dtype": "video", "shape": (64, 64, 1), "names": camera_axes, "info": dict(depth)},
        "observation.images.raw": {"dtype": "image", "shape": (64, 64, 1), "names": camera_axes, "info": dict(depth)},
    }
    dataset = LeRobotDataset.create("tests/arm", 20, features, root, robot_type="so101")
    for episode, length in enumerate([4, 6, 3]):
        for t in range(length):
            pair = np.float32([episode, t])
            values = pair, -pair, camera(t), depth_of(t), np.float32(depth_of(t) / 1000)
            dataset.add_frame({**dict(zip(features, values, strict=True)), "task": ["lift", "zurück"][episode % 2]})
        dataset.save_episode()
    dataset.finalize()
    (file,) = root.glob("data/*/*.parquet")
    table = pq.read_table(file)
    plan = {"role": "assistant", "content": "reach", "style": "subtask", "timestamp": 0.05}
    speech = {
        "role": "assistant",
        "tool_calls": [json.dumps({"function": {"name": "say", "arguments": {"text": "ü"}}})],
    }
    for key, rows, kind in [
        ("language_persistent", [[plan]] * 13, language.language_persistent_arrow_type()),
        ("language_events", [[speech] * (t == 5) for t in range(13)], language.language_events_arrow_type()),
    ]:
        plain = pa.struct(
            [
                field.with_type(pa.list_(pa.string())) if field.name == "tool_calls" else field
                for field in kind.value_type
            ]
        )
        table = table.append_column(key, pa.array(rows, pa.list_(plain)).cast(kind))
    pq.write_table(table, file)
    info = json.loads((root / "meta/info.json").read_text())
    info["features"] |= language.language_feature_info()
    (root / "meta/info.json").write_text(json.dumps(info | {"tools": language.DEFAULT_TOOLS}))
    return LeRobotDataset("tests/arm", root, video_backend="pyav")
