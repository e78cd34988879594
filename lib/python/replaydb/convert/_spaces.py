"""The Gymnasium spaces that a Minari dataset declares."""

from __future__ import annotations

from typing import Any

import numpy as np

import replaydb
from replaydb.convert import _names as names
from replaydb.convert._job import load
from replaydb.convert._names import ACTION, OBS, Arrays, Name, show
from replaydb.errors import SchemaError

_SCAN_STEPS = 65536


def of_env(env_id: str) -> tuple[Any, Arrays]:
    """The env's spec and its spaces."""
    gymnasium = load("gymnasium")
    try:
        with gymnasium.make(env_id) as env:
            return env.spec, {OBS: env.observation_space, ACTION: env.action_space}
    except gymnasium.error.Error as error:
        raise ValueError(f"--env {env_id!r}: {error}") from None


def infer(store: replaydb.Store, stored: dict[Name, Name]) -> Arrays:
    """Integer scalars are Discrete over the stored values. Any other array is a Box as wide as its dtype."""
    spaces = load("gymnasium.spaces")
    example = names.flatten(store[:1])

    def leaf(name: Name) -> Any:
        shape, dtype = example[stored[name]].shape[1:], example[stored[name]].dtype
        if dtype.kind == "c":
            raise SchemaError(f"cannot export {show(stored[name])!r}: Gymnasium has no space of complex numbers")
        if dtype.kind in "iu" and not shape:
            low, high = _range(store, [stored[key] for key in (name, names.successor(name)) if key in stored])
            if high - low < 2**31:
                return spaces.Discrete(high - low + 1, start=low)
        if dtype.kind in "iu":
            return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        return spaces.Box(0, 1, shape, dtype) if dtype.kind == "b" else spaces.Box(-np.inf, np.inf, shape, dtype)

    def combine(tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        indices = [str(index) for index in range(len(tree))]
        if tree.keys() == set(indices):
            return spaces.Tuple([combine(tree[index]) for index in indices])
        return spaces.Dict({key: combine(item) for key, item in tree.items()})

    tree = names.nest({name: leaf(name) for name in stored if name[:1] in (OBS, ACTION)})
    return {root: combine(tree[root[0]]) for root in (OBS, ACTION)}


def _range(store: replaydb.Store, fields: list[Name]) -> tuple[int, int]:
    low = high = 0
    for start in range(0, len(store), _SCAN_STEPS):
        batch = store.read(slice(start, start + _SCAN_STEPS), fields=[names.dotted(name) for name in fields])
        for values in names.flatten(batch).values():
            low, high = min(low, int(values.min(initial=0))), max(high, int(values.max(initial=0)))
    return low, high


def fit(steps: Arrays, root: Name, space: Any) -> Any:
    """The fields under `root`, structured and shaped as `space` is."""
    spaces = load("gymnasium.spaces")
    keys = {name[len(root)] for name in steps if names.under(name, root) and name != root}
    if isinstance(space, spaces.Dict) and keys == space.spaces.keys():
        return {key: fit(steps, (*root, key), item) for key, item in space.spaces.items()}
    if isinstance(space, spaces.Tuple) and keys == set(map(str, range(len(space)))):
        return tuple(fit(steps, (*root, str(index)), item) for index, item in enumerate(space.spaces))
    if root in steps and space.shape is not None:
        values = steps[root]
        # SB3 gives a discrete value an axis of its own.
        if [size for size in values.shape[1:] if size != 1] == [size for size in space.shape if size != 1]:
            return values.reshape(len(values), *space.shape)
    held = f"has shape {steps[root].shape[1:]}" if root in steps else f"has the keys {sorted(keys)}"
    raise SchemaError(f"{show(root)!r} {held}, but the env's space is {space}; leave out --env to infer the spaces")
