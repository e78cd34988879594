"""Importing Zarr as diffusion_policy and UMI write it, compared with what zarr reads."""

import json
import shutil

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import zarr

from replaydb.convert import _table
from support.converting import assert_same, flat, imported, noted, refused
from support.layouts import column
from support.robots import camera

IS_ZARR_3 = int(zarr.__version__[0]) >= 3
FRAMES = np.stack([camera(t) for t in range(7)])


@pytest.fixture(params=[1, 4 << 20], ids=["row", "whole"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(_table, "BLOCK_BYTES", request.param)


def write(path, arrays, version=2, **codecs):
    of_version = {"zarr_format": version} if IS_ZARR_3 else {}
    root = zarr.open_group(str(path), mode="w", **of_version)
    for name, values in arrays.items():
        values, codec = np.asarray(values), codecs.get(name.split("/")[-1])
        options = {"compressors" if IS_ZARR_3 else "compressor": codec} if codec else {}
        chunks = (1 if codec else 3, *values.shape[1:])
        create = root.create_array if IS_ZARR_3 else root.create_dataset
        create(name, shape=values.shape, dtype=values.dtype, chunks=chunks, **options)[:] = values
    return root


PUSHT = {
    "data/action": column(*range(1, 8)),
    "data/img": np.float32(FRAMES),
    "data/state": -column(*range(1, 8)),
    "meta/episode_ends": [4, 7],
}


@pytest.mark.parametrize("version", [2, 3] if IS_ZARR_3 else [2])
@pytest.mark.parametrize("packing", ["folder", "zip", "zip of the folder"])
def test_diffusion_policy(tmp_path, version, packing, any_block_size):
    root = write(
        source := tmp_path / "pusht.zarr", PUSHT | {"meta/success": [True, False], "meta/seeds": [1, 2, 3]}, version
    )
    root.attrs["fps"] = 10
    (source / "README.txt").write_text("PushT")
    if packing != "folder":
        shutil.make_archive(source, "zip", *([source] if packing == "zip" else [tmp_path, source.name]))
        source = tmp_path / "pusht.zarr.zip"
    result, found, lengths = imported(source)
    assert (result["layout"], lengths, flat(found["meta"]["success"])) == (
        "diffusion_policy",
        [4, 3],
        [1] * 4 + [0] * 3,
    )
    assert_same(found["obs"], {key: root[f"data/{key}"][:] for key in ("img", "state")})
    assert flat(found["action"]) == flat(root["data/action"][:]) and flat(found["next_obs"]["state"]) == [
        -2,
        -3,
        -4,
        -4,
        -6,
        -7,
        -7,
    ]
    assert noted(result, "'meta/seeds'") and noted(result, "README.txt")


def test_umi_has_jpeg_xl_pictures_and_no_actions(tmp_path):
    imagecodecs.numcodecs.register_codecs(verbose=False)
    arrays = {"data/camera0_rgb": FRAMES, "data/robot0_eef_pos": column(*range(1, 8)), "meta/episode_ends": [2, 7]}
    root = write(source := tmp_path / "cup.zarr", arrays, camera0_rgb=imagecodecs.numcodecs.Jpegxl(level=99))
    wanted = {key: root[f"data/{key}"][:] for key in ("camera0_rgb", "robot0_eef_pos")}
    described = json.loads((source / "data/camera0_rgb/.zarray").read_text())
    for key in ("bitspersample", "squeeze"):  # UMI's own class lacks these
        described["compressor"].pop(key)
    (source / "data/camera0_rgb/.zarray").write_text(json.dumps(described))
    del numcodecs.registry.codec_registry["imagecodecs_jpegxl"]
    _, found, lengths = imported(source)
    assert lengths == [2, 5] and np.abs(wanted["camera0_rgb"].astype(int) - FRAMES).mean() < 2
    assert_same(found["obs"], wanted)


def test_an_array_called_obs_is_the_observation_and_rewards_ask_how_episodes_ended(tmp_path):
    write(source := tmp_path / "a.zarr", PUSHT | {"data/obs": column(*range(1, 8)), "data/reward": np.ones(7)})
    assert "--ends" in refused(source)[1]
    _, found, _ = imported(source, "--ends", "terminated", "--drop", "data/img")
    assert found.keys() == {"obs", "next_obs", "action", "reward", "state", "terminated", "truncated"}


def test_other_arrays_in_zarr_go_by_their_names(tmp_path):
    write(
        source := tmp_path / "a.zarr",
        {"observations": column(1, 2, 3), "actions": column(4, 5), "terminals": [False, True]},
    )
    assert flat(imported(source)[1]["next_obs"]) == [2, 3]


def test_missing_and_damaged_chunks_are_named(tmp_path):
    write(source := tmp_path / "a.zarr", PUSHT)
    (source / "data/state/1.0").unlink()
    assert noted(imported(source)[0], "1 of the 3 chunks of 'data/state' have no file")
    (source / "data/state/0.0").write_bytes(b"cut")
    assert refused(source)[0] == 5


def test_a_pickle_is_never_loaded(tmp_path, monkeypatch):
    write(source := tmp_path / "a.zarr", PUSHT, state=numcodecs.Pickle())
    monkeypatch.setattr(numcodecs.Pickle, "decode", lambda *_: pytest.fail("it was loaded"))
    result, found, _ = imported(source)
    assert noted(result, "'state': it holds pickled") and found["obs"].keys() == {"img"}
