"""`LeRobotDataset` and `lerobot-train` on a store, beside LeRobot's own reader on the same dataset."""

import json
import pathlib
import pickle
import shutil

import numpy as np
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils import constants
from safetensors.torch import load_file
from torchvision.transforms import v2

import replaydb
from replaydb.lerobot import __main__ as command
from replaydb.lerobot import dataset_root
from support.converting import succeed
from support.lerobot_annotated import write_annotated
from support.robots import camera, record_robot
from support.trainers import run_script

WRITER = pathlib.Path(__file__).with_name("lerobot_dataset.py")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_LEROBOT_HOME", tmp_path / "home")
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """A folder with two datasets that LeRobot wrote, and the store of each."""
    folder = tmp_path_factory.mktemp("datasets")
    write_annotated(folder / "annotated")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(WRITER.parents[1]), prepend=":")
        run_script(WRITER, folder / "plain")
    for name in ("annotated", "plain"):
        succeed("import", folder / name, folder / f"{name}.store")
    return folder


def of_store(path, choice=None, **options):
    with replaydb.open(path, mode="r") as store:
        return LeRobotDataset("tests/store", dataset_root(store, **choice or {}), **options)


def assert_same_items(ours, theirs):
    indices = np.random.default_rng(0).permutation(len(theirs)).tolist()
    assert (len(ours), ours.num_episodes, ours.episodes) == (len(theirs), theirs.num_episodes, theirs.episodes)
    assert ours.absolute_to_relative_idx == theirs.absolute_to_relative_idx
    pairs = zip([*ours.__getitems__(indices), ours[-1]], [*theirs.__getitems__(indices), theirs[-1]], strict=True)
    for found, wanted in pairs:
        assert found.keys() == wanted.keys()
        for key, value in wanted.items():
            assert type(found[key]) is type(value), key
            if isinstance(value, torch.Tensor):
                torch.testing.assert_close(
                    found[key], value, rtol=0, atol=0, msg=lambda text, key=key: f"{key}: {text}"
                )
            else:
                assert found[key] == value, key


@pytest.mark.parametrize("name", ["annotated", "plain"])
@pytest.mark.parametrize("offsets", [None, [0], [-2, 0, 1, 5]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_uint8": True, "depth_output_unit": "m", "episodes": [2, 0]},
        {"return_uint8": True, "image_transforms": v2.RandomHorizontalFlip(1), "episodes": [1]},
    ],
)
def test_the_items_equal_those_of_lerobots_own_reader(datasets, name, offsets, options):
    plain = LeRobotDataset("tests/own", datasets / name)
    keys = [key for key, feature in plain.features.items() if feature["dtype"] not in ("string", "language")]
    # LeRobot's reader finds a frame by its own index, episode and time, so those cannot be windows.
    keys = [key for key in keys if key not in ("index", "episode_index", "timestamp", "task_index")]
    deltas = offsets and {key: [offset / plain.fps for offset in offsets] for key in keys}
    theirs = LeRobotDataset(
        "tests/own", datasets / name, delta_timestamps=deltas, video_backend="torchcodec", **options
    )
    ours = of_store(datasets / f"{name}.store", delta_timestamps=deltas, **options)
    assert_same_items(pickle.loads(pickle.dumps(ours)), theirs)


@pytest.mark.parametrize("name", ["annotated", "plain"])
def test_the_description_and_the_statistics_are_the_datasets(datasets, name):
    theirs, ours = (
        LeRobotDataset("tests/own", datasets / name, video_backend="pyav"),
        of_store(datasets / f"{name}.store"),
    )
    assert list(ours.features) == list(theirs.features) and ours.meta.depth_keys == theirs.meta.depth_keys
    for key, feature in theirs.features.items():
        assert all(
            ours.features[key][entry] == feature[entry] for entry in ("dtype", "shape", "names") if feature[entry]
        )
    assert (ours.fps, ours.meta.robot_type) == (theirs.fps, theirs.meta.robot_type)
    assert ours.meta.tasks.equals(theirs.meta.tasks)
    assert ours.meta.episodes["length"][:] == theirs.meta.episodes["length"][:]
    assert ours.meta.stats.keys() == theirs.meta.stats.keys()
    items = list(theirs)
    for key, stats in ours.meta.stats.items():
        assert stats.keys() == theirs.meta.stats[key].keys()
        values = np.stack([np.atleast_1d(item[key]) for item in items]).astype(float)
        is_sampled = key in ours.meta.camera_keys  # A quantile of pixels may be one level off.
        axes = (0, 2, 3) if is_sampled else 0
        if values.ndim == 2 or is_sampled:
            assert all(stats[kind].shape == theirs.meta.stats[key][kind].shape for kind in stats), key
        if not is_sampled:
            values = values.reshape(-1, values.shape[-1])
        wanted = {"mean": values.mean(axes), "std": values.std(axes), "min": values.min(axes), "max": values.max(axes)}
        wanted |= {f"q{share:02}": np.percentile(values, share, axes) for share in (1, 10, 50, 90, 99)}
        for kind, value in wanted.items():
            np.testing.assert_allclose(
                stats[kind].ravel(),
                value.ravel(),
                rtol=1e-4,
                atol=0.004 if is_sampled and kind[0] == "q" else 1e-5,
                err_msg=f"{key} {kind}",
            )


def test_a_recorded_store_reads_as_its_lossless_export_does(tmp_path):
    path = record_robot(tmp_path / "robot")
    succeed("export", path, tmp_path / "dataset", "--format", "lerobot", "--fps", 10, "--lossless")
    deltas = {"action": [0, 0.1], "observation.images.wrist": [-0.1, 0], "next.done": [0, 0.2]}
    theirs = LeRobotDataset("tests/own", tmp_path / "dataset", delta_timestamps=deltas)
    assert_same_items(of_store(path, {"fps": 10}, delta_timestamps=deltas), theirs)


def test_interleaved_episodes_are_chosen_resized_and_stay_as_they_were(tmp_path):
    with replaydb.open(tmp_path / "envs", capacity="unlimited") as store:
        for t in range(6):
            obs = {"top": np.stack([camera(t), camera(-t)]), "state": [[0.0, t], [1.0, t]]}
            store.add_batch(obs=obs, action=[[t], [-t]], done=[t % 3 == 2] * 2, good=[False, True], points=[[1], [2]])
        good = store.view(where=[("good", "==", True)])
        with pytest.raises(ValueError, match="only some steps of an episode"):
            dataset_root(store.view(where=[("done", "==", True)]))
        options = {"resize": (32, 48), "drop": "points", "task": "lift"}
        root = dataset_root(good, **options)
        assert dataset_root(good, **options) == root
        store.drop_episodes(store.episodes(numbers=0))
        wanted = good.read(slice(None), resize={"obs.top": (32, 48)})
    replaydb.compact(tmp_path / "envs")
    dataset = LeRobotDataset("tests/store", root, return_uint8=True, delta_timestamps={"action": [0, 1 / 30]})
    assert dataset.features["observation.images.top"]["shape"] == (32, 48, 3) and "points" not in dataset.features
    (batch,) = torch.utils.data.DataLoader(dataset, 6, num_workers=1, multiprocessing_context="spawn")
    assert batch["action"].tolist() == [[0, -1], [-1, -2], [-2, -2], [-3, -4], [-4, -5], [-5, -5]]
    assert batch["task"] == ["lift"] * 6 and batch["episode_index"].tolist() == [0, 0, 0, 1, 1, 1]
    assert np.array_equal(batch["observation.images.top"].permute(0, 2, 3, 1), wanted["obs"]["top"])
    with pytest.raises(IndexError):
        dataset[6]


def test_flat_names_late_light_and_arrays_suit_a_policy(tmp_path):
    with replaydb.open(tmp_path / "flat", capacity="unlimited") as store:
        for t in range(120):
            dark = np.float32(camera(t, 240, 320) * (t > 100)) / 255
            store.add(camera=dark, state=[1.0, t], grid=np.full((3, 32, 32), t + 0.5), action=[t, 0.0], done=t == 119)
        dataset = LeRobotDataset("tests/store", dataset_root(store))
    assert dataset.meta.camera_keys == ["observation.images.camera"] and "observation.state" in dataset.features
    assert np.array_equal(dataset[119]["observation.images.camera"].permute(1, 2, 0), dark)
    assert (dataset[0]["grid"].numpy() - dataset.meta.stats["grid"]["mean"]).mean() == -59.5


def test_another_store_or_other_options_are_not_taken_for_the_dataset(tmp_path, capsys):
    path, config = record_robot(tmp_path / "robot"), tmp_path / "train_config.json"
    name, *_, root = (word.partition("=")[2] for word in command._with_dataset([str(path), "--where", "reward>4"]))
    config.write_text(json.dumps({"dataset": {"repo_id": name, "root": root}}))
    resume = [f"--config_path={config}", "--resume=true"]
    assert len(LeRobotDataset(name, root)) == 7 and command._with_dataset(resume) == resume
    path.rename(moved := tmp_path / "moved")
    with pytest.raises(replaydb.NotFoundError, match=r"is gone; .* the store and its options first"):
        LeRobotDataset(name, root)
    record_robot(path)
    with pytest.raises(replaydb.NotFoundError, match="another store has replaced"):
        LeRobotDataset(name, root)
    assert command._with_dataset([str(moved), "--where", "reward>4", *resume])[0] == f"--dataset.repo_id={name}"
    shutil.rmtree(root)
    for arguments, error in [([str(moved), *resume], "frames that the run began with"), (resume, "is gone; give")]:
        with pytest.raises(SystemExit):
            command.main(arguments)
        assert error in capsys.readouterr().err


def test_act_is_killed_and_resumes_to_the_weights_of_an_unbroken_run(tmp_path):
    with replaydb.open(tmp_path / "robot", capacity="unlimited") as store:
        for t in range(40):
            obs = {"top": camera(t), "wrist": camera(-t), "state": np.float32([t, -t])}
            store.add(obs=obs, action=np.float32([t / 2, t % 5]), done=t % 10 == 9, task="lift")
    policy = {"type": "act", "device": "cpu", "push_to_hub": "false", "pretrained_backbone_weights": "null"}
    policy |= {"dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "chunk_size": 4, "n_action_steps": 4}
    arguments = ["-m", "replaydb.lerobot", tmp_path / "robot", "--fps", 10, "--resize", "32x48"]
    arguments += [f"--policy.{name}={value}" for name, value in policy.items()]
    arguments += ["--steps=12", "--save_freq=4", "--log_freq=1", "--batch_size=4", "--num_workers=1"]
    arguments += ["--dataset.episodes=[0,1,3]", "--trackio.enable=false"]
    run_script(*arguments, f"--output_dir={tmp_path / 'unbroken'}")
    run_script(*arguments, f"--output_dir={tmp_path / 'broken'}", kill_at=lambda line: "step:6 " in line)
    assert not (tmp_path / "broken/checkpoints/000012").exists()
    with replaydb.open(tmp_path / "robot") as store:
        store.extend(store[:10])  # The resumed run goes on with the frames that it began with.
    saved = tmp_path / "broken/checkpoints/last/pretrained_model/train_config.json"
    run_script("-m", "replaydb.lerobot", f"--config_path={saved}", "--resume=true")

    def weights(run, step):
        return load_file(tmp_path / run / f"checkpoints/{step:06}/pretrained_model/model.safetensors")

    torch.testing.assert_close(weights("broken", 12), weights("unbroken", 12), rtol=0, atol=0)
    assert not torch.equal(
        weights("broken", 12)["model.action_head.bias"], weights("broken", 4)["model.action_head.bias"]
    )
    for run in ("broken", "unbroken"):
        shutil.rmtree(tmp_path / run)
