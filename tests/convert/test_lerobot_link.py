"""The description through which LeRobot reads a store. tests/trainers has it read by LeRobot itself."""

import json

import numpy as np
import pyarrow.parquet as pq

import replaydb
from replaydb.convert import _lerobot_link as link
from replaydb.convert import _lerobot_meta as meta
from replaydb.convert._job import Job
from replaydb.convert._names import Naming
from replaydb.convert._selection import Selection
from support.converting import succeed
from support.robots import record_robot


def test_it_describes_what_an_export_holds(tmp_path):
    path, exported, linked = record_robot(tmp_path / "robot"), tmp_path / "exported", tmp_path / "linked"
    succeed("export", path, exported, "--format", "lerobot", "--fps", 10)
    with replaydb.open(path, mode="r") as store:
        job = Job(Naming(), 2**26)
        link.write(Selection(store, job, [], None, []), linked, job, fps=10, task=None, resize=None)
        assert link.map_frames(linked)["id"].tolist() == store[:].ids.tolist()

    def both(name):
        return (json.loads((root / "meta" / name).read_text()) for root in (linked, exported))

    ours, theirs = both("info.json")
    for feature in theirs["features"].values():
        feature.pop("info", None)
    assert ours.pop("storage_format") == "replaydb" and ours.items() <= theirs.items()
    ours, theirs = both("stats.json")
    assert ours.keys() == theirs.keys()
    for key, stats in theirs.items():
        for kind, values in stats.items():
            np.testing.assert_allclose(ours[key][kind], values, atol=1e-6, strict=True, err_msg=f"{key} {kind}")
    for name in ("meta/tasks.parquet", meta.EPISODES_PATH):
        ours = pq.read_table(linked / name)
        assert ours.equals(pq.read_table(exported / name, columns=ours.column_names))
