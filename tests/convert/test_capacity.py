"""An imported store has no capacity, unless one is given or all its sources are buffers that had one."""

import h5py
import numpy as np
import pytest

import replaydb
from support.converting import succeed

STEPS = {"obs": np.arange(6.0), "obs_next": np.arange(1.0, 7), "act": np.arange(6), "rew": np.ones(6, np.float32)}
STEPS |= {"terminated": np.arange(6) == 5, "truncated": np.zeros(6, bool)}


def dataset(path):
    names = {"obs_next": "next_obs", "act": "action", "rew": "reward"}
    with h5py.File(path, "w") as file:
        file.update({names.get(name, name): values for name, values in STEPS.items()})
    return path


def buffer(path):
    """A full buffer, as Tianshou saves it."""
    with h5py.File(path, "w") as file:
        file.create_group("_meta").update(STEPS)
        for column in file["_meta"].values():
            column.attrs["__data_type__"] = "ndarray"
        file["last_index"] = [5]
        file.attrs.update(maxsize=6, _size=6, _index=0)
    return path


@pytest.mark.parametrize(
    ("sources", "options", "capacity"),
    [
        ([dataset], [], None),
        ([dataset], ["--capacity", 8], 8),
        ([buffer], [], 6),
        ([buffer, buffer], [], 12),
        ([buffer], ["--capacity", "unlimited"], None),
        ([buffer, dataset], [], None),
    ],
)
def test_recording_after_an_import_evicts_only_for_such_a_limit(tmp_path, sources, options, capacity):
    paths = [write(tmp_path / f"{index}.hdf5") for index, write in enumerate(sources)]
    result = succeed("import", *paths, tmp_path / "store", *options)
    assert (result["steps"], result["capacity"]) == (6 * len(sources), capacity)
    assert any("will evict" in note for note in result["notes"]) == bool(capacity and not options)
    with replaydb.open(tmp_path / "store") as store:
        store.extend(dict(store[:6]))
        assert len(store) == (capacity or result["steps"] + 6)
