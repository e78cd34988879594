"""Writes the files in a LeRobot dataset's `meta` folder that do not depend on where its frames are."""

from __future__ import annotations

import json
from fractions import Fraction
from pathlib import Path
from typing import Any

from replaydb.convert._job import import_optional
from replaydb.convert._lerobot_features import Features

EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"


def rate(fps: Fraction) -> float:
    return int(fps) if fps.denominator == 1 else float(fps)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=4))


def write_tasks(root: Path, tasks: list[str]) -> None:
    # LeRobot reads the tasks with pandas, and takes their texts from its index.
    column = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    for_pandas = {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": [column]})}
    table = import_optional("pyarrow").table({"task_index": range(len(tasks)), "task": tasks}, metadata=for_pandas)
    import_optional("pyarrow.parquet").write_table(table, root / "meta/tasks.parquet")


def write_info(root: Path, features: Features, fps: Fraction, *, episodes: int, frames: int, **more: Any) -> None:
    """Writes info.json, with what an import kept of the original. `more` has the entries that are left."""
    recorded = {key: value for key, value in features.recorded.items() if key not in ("tasks", "features")}
    if recorded.get("total_episodes") != episodes or "splits" not in recorded:
        recorded["splits"] = {"train": f"0:{episodes}"}
    info = {
        "codebase_version": "v3.0",
        "robot_type": features.robot_type,
        "total_episodes": episodes,
        "total_frames": frames,
        "fps": rate(fps),
    }
    write_json(root / "meta/info.json", recorded | info | more | {"features": features.described()})
