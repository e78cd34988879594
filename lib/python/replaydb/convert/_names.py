"""Field names: their usual spellings, the user's edits, and nesting."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from replaydb._names import join_name, split_name
from replaydb.errors import SchemaError

Name = tuple[str, ...]
Arrays = dict[Name, Any]

OBS, NEXT_OBS, ACTION, REWARD = ("obs",), ("next_obs",), ("action",), ("reward",)
TERMINATED, TRUNCATED, DONE = ("terminated",), ("truncated",), ("done",)
IS_FIRST, STEP_TYPE, DISCOUNT = ("is_first",), ("step_type",), ("discount",)
STEP_FIRST, STEP_LAST = 0, 2  # dm_env.StepType
END_FLAGS = (TERMINATED, TRUNCATED, DONE)
FLAGS = (*END_FLAGS, IS_FIRST)

EPISODE = "(episode|ep|traj|trajectory|demo|rollout|path)"  # as a pattern

# Patterns for names in lower case without separators. A later pattern counts only where no earlier one matches,
# so `states` beside `observations` is an extra field.
_SPELLINGS: dict[Name, tuple[str, ...]] = {
    OBS: ("obs|observations?|obses|obs[t1]", "states?|o|s"),
    NEXT_OBS: (
        "(next|new)(obs|obses|observations?)|(obs|observations?)(next|2|tp1)",
        "(next|new)(states?|o|s)|(states?|o|s)(next|2|tp1)",
    ),
    ACTION: ("actions?|acts?", "a"),
    REWARD: ("rewards?|rews?", "r"),
    TERMINATED: ("(is)?(terminals?|terminateds?|terminations?)",),
    TRUNCATED: ("(is)?(timeouts?|truncateds?|truncations?)|timelimittruncated",),
    DONE: ("(is)?dones?|islast", "d"),
    IS_FIRST: ("isfirst",),
    STEP_TYPE: ("steptypes?",),
    DISCOUNT: ("discounts?",),
}


# The Dreamers store these keys beside the observation.
_NOT_OBSERVED = re.compile(r"action|reward|discount|stepid|id|reset|consec|logprob|log|log_.*|dyn|enc|dec|deter|stoch")


def show(name: Name) -> str:
    return "/".join(name)


def dotted(name: Name) -> str:
    """The name as a store spells it."""
    return join_name(name)


def spellings(name: Name) -> tuple[str, ...]:
    """The ways in which a user may type the name."""
    return show(name), ".".join(name), dotted(name)


def may_be_observed(name: Name) -> bool:
    """Whether the array may be a part of the observation, in a file that has no key for the observation."""
    return name not in (*FLAGS, STEP_TYPE) and not _NOT_OBSERVED.fullmatch(name[0])


def is_episode_number(name: Name) -> bool:
    return bool(re.fullmatch(r"(episode|eps?|traj|trajectory)(ids?|index|idx|number)|episode", normalise_key(name[-1])))


def is_of_one_episode(key: str) -> bool:
    """Whether a group or a file is named as `traj_7` is."""
    return bool(re.fullmatch(f"{EPISODE}[0-9]+", normalise_key(key)))


def means(key: str, meaning: Name) -> bool:
    """Whether the key is one of the unmistakable spellings."""
    return bool(re.fullmatch(_SPELLINGS[meaning][0], normalise_key(key)))


def as_data(name: Name, others: Iterable[Name]) -> Name:
    """A name that a store treats as plain data, and not as a flag, a reward, a successor or another field."""
    roots, root = {other[0] for other in others} | {"obs", "next_obs", "terminated", "truncated"}, name[0]
    while (
        {root, root.removeprefix("next_"), f"next_{root}"} & roots
        or root in ("reward", "rewards")
        or any(means(root, flag) for flag in FLAGS)
    ):
        root = f"recorded_{root}"
    return (root, *name[1:])


def nested_at_dots(key: str, keys: Iterable[str]) -> Name:
    """Splits a column's name at its dots, unless it begins with the name of another column."""
    return (key,) if any(key.startswith(f"{other}.") for other in keys) else split_name(key) or (key,)


def normalise_key(key: str) -> str:
    """The key in lower case, without separators."""
    return re.sub(r"[\s_.-]", "", key.lower())


def successor(name: Name) -> Name:
    return (f"next_{name[0]}", *name[1:])


def twins(names: Iterable[Name]) -> list[Name]:
    """The names that have a successor among the others."""
    names = dict.fromkeys(names)
    return [name for name in names if successor(name) in names]


def under(name: Name, root: Name) -> bool:
    return name[: len(root)] == root


def has(names: Iterable[Name], root: Name) -> bool:
    return any(under(name, root) for name in names)


def flatten(tree: Any, root: Name = (), *, keeps_empty: bool = False) -> Arrays:
    """The leaves of nested dicts and tuples. A tuple's items are named by their index."""
    if isinstance(tree, tuple):
        tree = dict(enumerate(tree))
    if not isinstance(tree, Mapping) or (keeps_empty and root and not tree):
        return {root: tree}
    parts = (flatten(item, (*root, str(key)), keeps_empty=keeps_empty) for key, item in tree.items())
    return {name: leaf for part in parts for name, leaf in part.items()}


def nest(leaves: Arrays) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, leaf in leaves.items():
        branch = tree
        for part in name[:-1]:
            branch = branch.setdefault(part, {})
        branch[name[-1]] = leaf
    return tree


@dataclass
class Naming:
    """Decides what each field is called, from `--drop`, `--rename`, `--keep` and the usual spellings."""

    drops: list[str] = field(default_factory=list)
    renames: list[tuple[str, str]] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    _used: set[str] = field(default_factory=set)

    def edit(self, leaves: Arrays) -> Arrays:
        """Applies `--rename` and `--drop`, which take `next_X` along with `X`."""
        edited: Arrays = {}
        for name, leaf in leaves.items():
            twin = (name[0].removeprefix("next_"), *name[1:])
            if [
                typed
                for typed in self.drops
                if self._match(name, typed) or (twin in leaves and self._match(twin, typed))
            ]:
                continue
            if (renamed := self._renamed(name)) is not None:
                name = renamed
            elif twin != name and twin in leaves and (renamed := self._renamed(twin)) is not None:
                name = successor(renamed)
            if name in edited:
                raise _clash(name)
            edited[name] = leaf
        for name in edited:
            for depth in range(1, len(name)):
                if name[:depth] in edited:
                    raise _clash(name[:depth])
        return edited

    def edit_again(self, standard: Arrays, sources: Iterable[Name]) -> Arrays:
        """Lets the user type a name as the store will have it: applies the options that match no name of the source."""
        sources = list(sources)

        def is_left(typed: str) -> bool:
            return not any(self._match(name, typed) for name in sources)

        drops, renames = list(filter(is_left, self.drops)), [pair for pair in self.renames if is_left(pair[0])]
        return Naming(drops, renames, _used=self._used).edit(standard) if drops or renames else standard

    def keeps(self, name: Name) -> bool:
        return any(self._match(name, typed) for typed in self.kept)

    def drops_any(self, names: Iterable[Name]) -> bool:
        return any(self._match(name, typed) for name in names for typed in self.drops)

    def accept_prefix(self, group: str) -> None:
        """Lets the user type a name as the file has it, when a reader strips `group` from the names."""

        def inside(typed: str) -> str:
            return re.sub(rf"^{group}[/.]", "", typed)

        self.drops = [inside(typed) for typed in self.drops]
        self.renames = [(inside(old), new) for old, new in self.renames]

    def accept_aliases(self, aliases: dict[str, Name]) -> None:
        """Lets the user type names as LeRobot has them."""

        def resolve(typed: str) -> str:
            return show(aliases[typed]) if typed in aliases else typed

        self.drops = [resolve(typed) for typed in self.drops]
        self.renames = [(resolve(old), re.sub(r"^observation\.", "obs.", new)) for old, new in self.renames]

    def check_all_used(self, names: Iterable[Name]) -> None:
        for typed in (*self.drops, *(old for old, _ in self.renames)):
            if typed not in self._used:
                raise ValueError(f"there is no field {typed!r} to drop or rename; found {listing(names)}")

    def _renamed(self, name: Name) -> Name | None:
        for old, new in self.renames:
            if depth := self._match(name, old):
                # A part of the observation may be typed as a store spells it.
                is_dotted = new.startswith(("obs.", "next_obs.")) and "/" not in new
                return (*(split_name(new) if is_dotted else new.split("/")), *name[depth:])
        return None

    def _match(self, name: Name, typed: str) -> int:
        """How many leading parts of `name` the user has typed, with slashes or with dots."""
        for depth in range(1, len(name) + 1):
            if typed in spellings(name[:depth]):
                self._used.add(typed)
                return depth
        return 0


def _clash(name: Name) -> SchemaError:
    return SchemaError(f"two fields would be called {show(name)!r}; --drop or --rename one")


def standardise(leaves: Arrays, *, but: Iterable[Name] = ()) -> Arrays:
    """Gives the fields with a meaning their standard names."""
    heads = {name[0]: normalise_key(name[0]) for name in leaves}
    standard: dict[str, str] = {}
    for (meaning,), patterns in _SPELLINGS.items():
        for pattern in () if (meaning,) in but else patterns:
            found = [head for head, spelled in heads.items() if re.fullmatch(pattern, spelled)]
            if len(found) > 1:
                raise SchemaError(f"{found[0]!r} and {found[1]!r} both look like {meaning}; --drop or --rename one")
            if found:
                standard[found[0]] = meaning
                break
    return {(standard.get(name[0], name[0]), *name[1:]): leaf for name, leaf in leaves.items()}


def require(names: Iterable[Name], *roots: Name, otherwise: str = "") -> None:
    names = list(names)
    for root in roots:
        if not has(names, root):
            raise SchemaError(
                f"no field looks like {show(root)}; found {listing(names)}. Name it with --rename NAME={show(root)}"
                + otherwise
            )


def listing(names: Iterable[Name], most: int = 20) -> str:
    shown = [repr(show(name)) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "") or "no fields"
