"""TorchRL, and steps for its buffers. Import this before TorchRL itself."""

# ruff: noqa: E402
import multiprocessing

import torch
from tensordict import TensorDict

# Unless the start method is settled, importing TorchRL makes it "spawn" for every other test too.
multiprocessing.get_start_method()

from torchrl import data as rl

from replaydb.torchrl import Storage

__all__ = ["Storage", "assert_same", "buffer_on", "rl", "steps", "times"]


def steps(start, stop, envs=None):
    """Episodes of 7 steps. With `envs`, [env, time], and env e is 1,003 * e steps ahead."""
    t = torch.arange(start, stop)
    t = t if envs is None else t + 1003 * torch.arange(envs)[:, None]
    done, no = (t % 7 == 6)[..., None], torch.zeros((*t.shape, 1), dtype=torch.bool)
    return TensorDict(
        {
            "observation": t[..., None].float(),
            "step_count": (t % 7)[..., None],
            "done": no,
            "next_to.me": -t,
            "collector": {"traj_ids": t // 7},
            "next": {"observation": t[..., None] + 1.0, "reward": t[..., None] / 2, "done": done, "terminated": done},
        },
        t.shape,
    )


def assert_same(actual, expected):
    assert actual.shape == expected.shape
    torch.testing.assert_close(actual.to_dict(), expected.to_dict(), rtol=0, atol=0)


def buffer_on(storage, **options):
    return rl.TensorDictReplayBuffer(storage=storage, generator=torch.Generator().manual_seed(0), **options)


def times(data):
    """The `t` of each step of `steps`, from a batch or from a whole buffer in the order of its slots."""
    return data["observation"].reshape(-1).int().tolist()
