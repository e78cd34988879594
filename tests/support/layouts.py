"""Files that are written to their libraries' descriptions, since writing them takes a simulator."""

import h5py
import numpy as np


def column(*values):
    return np.array(values, np.float32)[:, None]


def npz(path, **arrays):
    np.savez(path, **arrays)
    return path


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_robomimic(path, demos=11, with_next=True):
    """Demo N has the observations 10 N, 10 N + 1 and 10 N + 2. Even ones succeed from their second step on."""
    with h5py.File(path, "w") as file:
        for number in range(demos):
            demo, obs = file.create_group(f"data/demo_{number}"), column(0, 1, 2) + 10 * number
            dones = np.array([0, 1, 1]) * (number % 2 == 0)
            demo.update({"obs/eef": obs, "actions": -obs, "rewards": dones * 1.0, "dones": dones, "states": obs * 2})
            demo.update({"next_obs/eef": obs + 1} if with_next else {})
            demo.attrs["num_samples"] = 3
        file["mask/train"] = np.array([b"demo_0"])
    return path


def write_ogbench(path):
    obs = column(1, 2, 3, 11, 12)
    np.savez_compressed(path, observations=obs, actions=-obs, terminals=np.isin(obs[:, 0], [3, 12]), qpos=obs * 2)
    return path
