"""The Gymnasium spaces that a Minari dataset declares."""

from __future__ import annotations

import shlex
from typing import Any

import numpy as np

from replaydb.convert import _names as names
from replaydb.convert._job import import_optional
from replaydb.convert._names import ACTION, OBS, Arrays, Name, show
from replaydb.convert._selection import Selection
from replaydb.errors import SchemaError


def of_env(env_id: str) -> tuple[Any, Arrays]:
    """The env's spec and its spaces."""
    gymnasium = import_optional("gymnasium")
    try:
        with gymnasium.make(env_id) as env:
            return env.spec, {OBS: env.observation_space, ACTION: env.action_space}
    except gymnasium.error.Error as error:
        raise ValueError(f"--env {env_id!r}: {error}") from None


def infer(
    selection: Selection, stored: dict[Name, Name], described: dict[str, Any], discrete: list[tuple[str, int]]
) -> Arrays:
    """A field has the space that it was imported with, or that `--discrete` gives it, or else the widest Box."""
    spaces, recorded = import_optional("gymnasium.spaces"), _leaves(_recorded(described))
    counts = {}
    for typed, count in discrete:
        found = [name for name, source in stored.items() if typed in {*names.spellings(name), *names.spellings(source)}]
        if not found or found[0][:1] not in (OBS, ACTION) or selection.example[stored[found[0]]].size != 1:
            raise ValueError(f"--discrete {typed!r} is not a single number among the observations and actions")
        counts[found[0]] = count

    def leaf(name: Name) -> Any:
        shape, dtype = selection.example[stored[name]].shape[1:], selection.example[stored[name]].dtype
        if name in counts:
            return spaces.Discrete(counts[name])
        if name in recorded and (recorded[name].shape or ()) == shape:
            return recorded[name]
        if dtype.kind in "cO":
            kind = "complex numbers have no space" if dtype.kind == "c" else "its texts' space is not known"
            raise SchemaError(f"cannot export {show(stored[name])!r}: {kind}; use --env, --drop or --rename")
        if dtype.kind in "iu" and not shape:
            raise SchemaError(
                f"{show(stored[name])!r} is discrete, but the steps cannot show a value that was never taken; pass "
                f"--env ID, or --discrete {shlex.quote(names.dotted(stored[name]))}=N for the values from 0 to N - 1"
            )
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


def are_recorded(spaces: Arrays, described: dict[str, Any]) -> bool:
    return _leaves(spaces) == _leaves(_recorded(described))


def _recorded(described: dict[str, Any]) -> Arrays:
    """The spaces in the metadata of the Minari dataset that the store was imported from."""
    keys = {OBS: "observation_space", ACTION: "action_space"}
    parse = import_optional("minari.serialization").deserialize_space
    return {root: parse(described[key]) for root, key in keys.items() if key in described}


def _leaves(spaces: Arrays) -> Arrays:
    found: Arrays = {}
    for name, space in spaces.items():
        members = names.flatten(getattr(space, "spaces", space), name)
        found |= members if name in members else _leaves(members)
    return found


def fit(steps: Arrays, root: Name, space: Any) -> Any:
    """The fields under `root`, structured and shaped as `space` is."""
    spaces = import_optional("gymnasium.spaces")
    keys = {name[len(root)] for name in steps if names.under(name, root) and name != root}
    if isinstance(space, spaces.Dict) and keys == space.spaces.keys():
        return {key: fit(steps, (*root, key), item) for key, item in space.spaces.items()}
    if isinstance(space, spaces.Tuple) and keys == set(map(str, range(len(space)))):
        return tuple(fit(steps, (*root, str(index)), item) for index, item in enumerate(space.spaces))
    if root in steps and isinstance(space, spaces.Text) and steps[root].dtype == object:
        return steps[root].tolist()
    if root in steps and space.shape is not None:
        values = steps[root]
        if isinstance(space, spaces.Discrete) and ((values < space.start) | (values >= space.start + space.n)).any():
            raise SchemaError(
                f"{show(root)!r} has values from {values.min()} to {values.max()}, but its space is {space}; "
                "correct --env or --discrete"
            )
        # SB3 gives a discrete value an axis of its own.
        if [size for size in values.shape[1:] if size != 1] == [size for size in space.shape if size != 1]:
            return values.reshape(len(values), *space.shape)
    held = f"has shape {steps[root].shape[1:]}" if root in steps else f"has the keys {sorted(keys)}"
    raise SchemaError(f"{show(root)!r} {held}, but the env's space is {space}; leave out --env to infer the spaces")
