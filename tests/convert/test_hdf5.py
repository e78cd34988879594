"""Importing what an HDF5 file holds besides its arrays of steps: attributes, masks, picture files and links."""

import io

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image

import replaydb
from support.converting import assert_same, flat, imported, noted, peak_growth, refused, succeed
from support.layouts import column, hdf5, write_robomimic
from support.robots import camera
from support.scenes import psnr

STEPS = {"obs": column(1, 2, 3), "actions": column(4, 5)}


def metadata_of(result):
    with replaydb.open(result["store"], mode="r") as store:
        return store.metadata


def test_isaac_labs_success_is_a_field_and_every_row_a_step(tmp_path):
    with h5py.File(source := tmp_path / "demos.hdf5", "w") as file:
        for number, success in enumerate([True, False]):
            demo = file.create_group(f"data/demo_{number}")
            demo.update({"actions": column(1, 2, 3), "obs/joints": column(4, 5, 6), "initial_state/pose": column(0)})
            demo.attrs.update(
                num_samples=3, success=success, done=1, goal=[number] * (number + 1), model_file="x" * 9999
            )
        file["data"].attrs["env_args"] = '{"env_name": "Stack"}'
        file["calibration"] = np.eye(3)
    result, found, lengths = imported(source)
    assert lengths == [3, 3] and flat(found["success"]) == [1, 1, 1, 0, 0, 0] and found["recorded_done"].all()
    assert flat(found["goal"][2:4]) == ["[0]", "[1, 1]"]
    assert metadata_of(result) == {"attributes": {"data/env_args": '{"env_name": "Stack"}'}}
    assert all(noted(result, name) for name in ("'model_file'", "'initial_state/pose'", "'calibration'"))
    assert "success" not in imported(source, "--drop", "success")[1]


def test_robomimics_masks_are_fields(tmp_path):
    with h5py.File(source := write_robomimic(tmp_path / "demo.hdf5", demos=3), "a") as file:
        file["mask/valid"] = np.array([b"demo_2", b"demo_1"])
    assert_same(imported(source)[1]["mask"], {"train": np.arange(9) < 3, "valid": np.arange(9) >= 3})


@pytest.mark.parametrize("option", [["--ends", "truncated"], ["--max-episode-steps", 3]])
def test_options_overrule_robomimics_dones(tmp_path, option):
    assert not imported(write_robomimic(tmp_path / "demo.hdf5"), *option)[1]["terminated"].any()


def write_aloha(path, count=4, encode=None, **attributes):
    """As ALOHA records an episode. It gives OpenCV the cameras' RGB pictures."""
    frames = np.stack([camera(t) for t in range(count)])
    with h5py.File(path, "w") as file:
        file.attrs.update(sim=False, compress=bool(encode), **attributes)
        file.update(
            {
                "action": column(*range(count)),
                "base_action": np.ones((count, 2)),
                "observations/qpos": -column(*range(count)),
            }
        )
        file["observations/images/top"] = (
            encode([cv2.imencode(".jpg", frame)[1] for frame in frames]) if encode else frames
        )
        if encode:
            file["compress_len"] = np.ones((1, count))
    return path


def padded(files):
    return np.stack([np.pad(file, (0, max(map(len, files)) - len(file))) for file in files])


def as_strings(files):
    return np.array([file.tobytes() for file in files])


def as_lists(files):
    return np.array(files, h5py.vlen_dtype(np.uint8))


@pytest.mark.parametrize("encode", [None, padded, as_strings, as_lists])
def test_aloha_with_raw_pictures_or_jpeg_rows(tmp_path, encode):
    (folder := tmp_path / "episodes").mkdir()
    write_aloha(folder / "episode_10.hdf5", 3, encode)
    write_aloha(folder / "episode_9.hdf5", 4, encode)
    result, found, lengths = imported(folder)
    assert (result["layout"], lengths, flat(found["next_obs"]["qpos"][:4])) == ("ALOHA", [4, 3], [-1, -2, -3, -3])
    for t, picture in enumerate(found["obs"]["images"]["top"][:4]):
        loaded = cv2.imdecode(cv2.imencode(".jpg", camera(t))[1], cv2.IMREAD_COLOR) if encode else camera(t)
        assert np.abs(picture.astype(int) - loaded).max() <= 1 and psnr(picture + 0.1, camera(t)) > 30
    if encode:
        swapped = imported(folder, "--channel-order", "rgb")[1]["obs"]["images"]["top"]
        assert_same(swapped[..., ::-1], found["obs"]["images"]["top"])


def test_alohas_names_with_flags_are_several_episodes_and_other_arrays_change_nothing(tmp_path):
    with h5py.File(source := write_aloha(tmp_path / "a.hdf5"), "a") as file:
        file.update(end_effector=np.ones((4, 7)))
    assert imported(source)[0]["layout"] == "ALOHA"
    with h5py.File(source, "a") as file:
        file.update(terminations=[0, 1, 0, 1], truncations=[0] * 4, rewards=[0.0] * 4)
    assert imported(source)[2] == [2, 2]


@pytest.mark.parametrize("row", [0, 2])
def test_a_row_that_is_no_jpeg_among_jpegs_is_refused(tmp_path, row):
    with h5py.File(source := write_aloha(tmp_path / "episode_0.hdf5", encode=padded), "a") as file:
        file["observations/images/top"][row] = 0
    assert f"JPEG or PNG files, but row {row}" in refused(source)[1]


def test_an_attribute_that_differs_between_files_is_a_field_and_the_others_are_metadata(tmp_path):
    (folder := tmp_path / "episodes").mkdir()
    for number, task in enumerate(["lift", "lift", "zurück"]):
        write_aloha(
            folder / f"episode_{number}.hdf5", 1, task=task, fps=50, success=True, **{"slow": 1} if number == 1 else {}
        )
    result, found, _ = imported(folder)
    assert flat(found["task"]) == ["lift", "lift", "zurück"] and flat(found.present["slow"]) == [0, 1, 0]
    assert found["success"].all() and metadata_of(result) == {
        "attributes": {"sim": False, "fps": 50, "success": True},
        "fps": 50,
    }
    write_aloha(folder / "episode_3.hdf5", 1, fps=30)
    assert "its fps is 30" in refused(folder)[1]


def test_attributes_that_vary_keep_apart_and_can_be_dropped(tmp_path):
    (folder := tmp_path / "episodes").mkdir()
    for number in range(2):
        with h5py.File(hdf5(folder / f"{number}.h5", **STEPS, **{"left/x": [1, 2], "right/x": [1, 2]}), "a") as file:
            file["left"].attrs["gain"], file["right"].attrs["gain"], file.attrs["tag"] = (
                number,
                -number,
                [1.5, "a"][number],
            )
    assert "--drop" in refused(folder, "--keep", "left", "--keep", "right")[1]
    _, found, _ = imported(folder, "--drop", "tag", "--keep", "left", "--keep", "right")
    assert (flat(found["left_gain"]), flat(found["right_gain"])) == ([0, 0, 1, 1], [0, 0, -1, -1])


def test_a_part_of_the_observation_that_a_file_lacks_is_dropped_by_the_stores_name(tmp_path):
    (folder := tmp_path / "episodes").mkdir()
    write_aloha(folder / "episode_0.hdf5")
    with h5py.File(write_aloha(folder / "episode_1.hdf5"), "a") as file:
        file["observations/effort"] = np.ones((4, 2))
    assert "--drop obs/effort" in refused(folder)[1]
    found = imported(folder, "--drop", "obs/effort", "--rename", "obs.qpos=obs.state")[1]
    assert found["next_obs"].keys() == {"state", "images"}


@pytest.mark.parametrize("settings", [{"format": "JPEG", "comment": b"first"}, {"format": "PNG"}])
def test_a_jpeg_that_starts_with_a_comment_and_a_png_with_a_palette(tmp_path, settings):
    picture = Image.fromarray(camera(0))
    (picture.quantize() if settings["format"] == "PNG" else picture).save(file := io.BytesIO(), **settings)
    data = file.getvalue()
    data = data[:2] + data[data.index(b"\xff\xfe") :] if "comment" in settings else data  # as FFmpeg writes it
    source = hdf5(tmp_path / "a.h5", obs=padded([np.frombuffer(data, np.uint8)] * 3), actions=STEPS["actions"])
    assert psnr(imported(source)[1]["obs"][0] + 0.1, camera(0)) > 30


def test_numbered_groups_within_a_group_and_beside_others(tmp_path):
    arrays = {f"episodes/{n}/{key}": values + n for n in (10, 2) for key, values in STEPS.items()}
    with h5py.File(source := hdf5(tmp_path / "a.h5", **arrays, **{"stats/mean": [1.0]}), "a") as file:
        file["episodes/2"].attrs["seed"] = 7
    result, found, lengths = imported(source)
    assert (lengths, flat(found["obs"]), flat(found["seed"])) == ([2, 2], [3, 4, 11, 12], [7, 7, 0, 0])
    assert noted(result, "'stats/mean'")


def link_storage(file, other):
    file.create_dataset("extra", (2, 4), "u1", external=[(str(other), 0, 8)])


def link_file(file, other):
    file["extra"] = h5py.ExternalLink(str(other), "obs")


def link_through_a_link(file, other):
    file["metadata/door"] = h5py.ExternalLink(str(other), "/")
    file["extra"] = h5py.SoftLink("/metadata/door/obs")


def link_virtually(file, other):
    layout = h5py.VirtualLayout((3, 1), "f4")
    layout[:] = h5py.VirtualSource(str(other), "obs", (3, 1))
    file.create_virtual_dataset("extra", layout)


@pytest.mark.parametrize("link", [link_storage, link_file, link_through_a_link, link_virtually])
def test_no_other_files_bytes_enter_the_store(tmp_path, link):
    with h5py.File(source := hdf5(tmp_path / "a.h5", **STEPS), "a") as file:
        link(file, hdf5(tmp_path / "private.h5", **STEPS))
    assert "'extra': its values lie in another file" in refused(source)[1]
    assert imported(source, "--drop", "extra")[2] == [2]


@pytest.mark.parametrize("is_loop", [True, False])
def test_links_that_multiply_are_refused(tmp_path, is_loop):
    with h5py.File(source := hdf5(tmp_path / "a.h5", **STEPS), "a") as file:
        group = file.create_group("infos")
        for _ in range(1 if is_loop else 25):
            inner = group if is_loop else file.create_group(None)
            group["a"] = group["b"] = group["c"] = inner
            group = inner
    assert "'infos' has over" in refused(source)[1]


def test_a_link_within_the_file_is_followed_and_a_broken_one_named(tmp_path):
    links = {"again": h5py.SoftLink("/actions"), "broken": h5py.SoftLink("/nothing")}
    result, found, _ = imported(hdf5(tmp_path / "a.h5", **STEPS, **links))
    assert flat(found["again"]) == [4, 5] and noted(result, "'broken'")


def test_huge_rows_in_a_tiny_file_are_refused_before_they_are_read(tmp_path):
    with h5py.File(source := hdf5(tmp_path / "a.h5", **STEPS), "a") as file:
        file.create_dataset("huge", (2, 1 << 31), "u1", chunks=(1, 1 << 20))
    assert "'huge' must be read 2,147,483,648 bytes at a time" in refused(source)[1]
    assert peak_growth("import", source, tmp_path / "s", code=1) < 64 << 20
    assert succeed("import", source, tmp_path / "s", "--drop", "huge")["steps"] == 2
