"""Steps that follow from their keys, so that any process can check any batch bit for bit.

A key is `lane * LANE + time`, and a lane stands for one environment. Consecutive keys continue an episode.
"""

import numpy as np

LANE = 10**9
EPISODE = 23
STACK = 4

_random = np.random.default_rng(0)
_FRAMES = _random.integers(0, 256, (61, 40, 40), np.uint8)
_FRAMES[30:, 4:] = 7  # half of them compress


def frames(keys):
    keys = np.asarray(keys, np.int64)
    pixels = _FRAMES[keys % len(_FRAMES)]
    pixels[..., 0, :8] = keys[..., None].view(np.uint8)
    return pixels


def make(keys):
    keys = np.array(keys, np.int64, ndmin=1)
    stacks = frames(keys[:, None] + np.arange(STACK + 1))
    return {
        "key": keys,
        "obs": stacks[:, :-1],
        "next_obs": stacks[:, 1:],
        "action": np.sqrt(keys[:, None] + np.array([0.1, 0.2, 0.3])),
        "reward": (keys // EPISODE % 2).astype(np.float32),
        "terminated": keys % EPISODE == EPISODE - 1,
    }


def one(key):
    return {name: values[0] for name, values in make(key).items()}


def check(batch):
    """Returns the keys of a batch whose every byte is right."""
    keys = batch["key"]
    expected = make(keys)
    assert batch.keys() - {"label"} == expected.keys()
    if "label" in batch:  # an absent one is all zeros
        serials = batch["label"][:, 0, :8].copy().view(np.int64)[:, 0]
        expected["action"] += np.where(serials != 0, serials - keys, 0)[:, None]
    for name, values in expected.items():
        assert np.array_equal(batch[name], values), f"wrong data in {name!r}"
    return keys.tolist()


def make_labels(keys, serial):
    """The values of an update: a large one for the added field `label`, and a new `action`."""
    return {"label": frames(np.asarray(keys) + serial), "action": make(keys)["action"] + serial}


def check_labels(batch):
    """Returns the key and the serial of each labelled step, or None without the field."""
    if "label" not in batch:
        return None
    keys, present = batch["key"], batch.present["label"]
    serials = np.where(present, batch["label"][:, 0, :8].copy().view(np.int64)[:, 0] - keys, 0)
    assert np.array_equal(batch["label"][present], frames(keys + serials)[present]), "wrong data in 'label'"
    return tuple(sorted(zip(keys[present].tolist(), serials[present].tolist(), strict=True)))


def check_windows(batch):
    """Each window must hold consecutive steps of one episode."""
    keys, mask = batch["key"], batch.mask
    check({name: values[mask] for name, values in batch.items()})
    assert (keys == keys[:, :1] + np.arange(keys.shape[1]))[mask].all(), "a window crosses a gap"
    assert not (batch["terminated"][:, :-1] & mask[:, 1:]).any(), "a window crosses an episode's end"


def priorities_of(store, ids):
    """The priorities are rounded, because a store keeps float32 masses. The tests use small whole numbers."""
    return store.priorities(ids).round(2)


def keys_of(store):
    return check(store[:]) if len(store) else []
