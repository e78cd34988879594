"""Transitions as LeRobot's actor sends them."""

import torch

from support.scenes import channels_first, scene

STATE_KEYS = ["observation.images.front", "observation.state"]


def state(t, side=32):
    picture = torch.from_numpy(channels_first(scene(t, side, side))) / 255
    return {STATE_KEYS[0]: picture[None], STATE_KEYS[1]: torch.tensor([[t, -t]], dtype=torch.float64)}


def transition(t, **changes):
    """Episodes of 10 steps."""
    return {
        "state": state(t),
        "action": torch.tensor([[t / 100, 0.5, -0.5]]),
        "reward": t if t % 2 else torch.tensor([float(t)]),
        "next_state": state(t + 1),
        "done": t % 20 == 9,
        "truncated": torch.tensor([t % 20 == 19]),
        "complementary_info": {"discrete_penalty": torch.tensor([-0.5]), "gripper": t},
        **changes,
    }


def feed(buffer, times, **changes):
    for t in times:
        buffer.add(**transition(t, **changes))
    return buffer


def rows(batch, chosen):
    if isinstance(batch, dict):
        return {key: rows(value, chosen) for key, value in batch.items()}
    return None if batch is None else batch[chosen]


def contents(buffer):
    """Each transition that sampling reaches, by its reward."""
    found = {}
    for batch in (buffer.sample(64) for _ in range(40)):
        found |= {int(reward): (batch, row) for row, reward in enumerate(batch["reward"])}
    return {reward: rows(*found[reward]) for reward in sorted(found)}
