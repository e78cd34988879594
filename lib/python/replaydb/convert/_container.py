"""Wraps a file of arrays in nested groups, and tracks which arrays its reader has taken.

HDF5, .npz and Zarr are read through it. `finish` names each array that no reader took, and each attribute becomes a
field or metadata, so a reader cannot lose anything by overlooking it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from replaydb.convert._columns import read_all
from replaydb.convert._job import Finding, Job
from replaydb.convert._metadata import as_json
from replaydb.convert._names import Arrays, Name, show
from replaydb.errors import CorruptError, SchemaError

_MAX_DEPTH = 32
_MAX_ITEMS = 20_000  # This limits one table, since links can give a tiny file billions of paths.


class Group(dict[str, Any]):
    """A group of a format whose arrays are all listed at once. Other groups need only `keys`, `get` and `attrs`."""

    def __init__(self) -> None:
        self.attrs: dict[str, Any] = {}

    def subgroup(self, path: Iterable[str]) -> Group:
        group = self
        for key in path:
            if not isinstance(group := group.setdefault(key, Group()), Group):
                raise SchemaError(f"{key!r} is both an array and a group; save it again with another name for one")
        return group


class Container:
    def __init__(self, root: Any, job: Job) -> None:
        self._root, self._job = root, job
        self._taken: set[Name] = set()
        self._described: set[Name] = set()  # the paths whose attributes are accounted for
        self._ignored_attributes: set[str] = set()
        self._attributes: Arrays = {}

    def find(self, *path: str) -> Any:
        """Returns the group or array at the path, or None, without marking it as taken."""
        node = self._root
        for key in path:
            node = node.get(key) if is_group(node) else None
        return node

    def members(self, *path: str) -> list[str]:
        return list(group.keys()) if is_group(group := self.find(*path)) else []

    def take(self, *path: str) -> Arrays:
        """Takes the arrays at the path that are not taken yet, and returns them by their names below the path."""
        arrays = {}
        for name, node in self._take(path):
            self._describe((*path, *name), node)
            if not is_group(node):
                arrays[name] = node
        return arrays

    def value(self, *path: str) -> NDArray[Any]:
        """Takes one array, and reads all of it."""
        return read_all(self.take(*path)[()], path, self._job)

    def episode(self, *path: str) -> tuple[Arrays, Arrays]:
        """Takes the group of one episode. Returns its arrays and its attributes."""
        arrays: Arrays = {}
        attributes: Arrays = {}
        for name, node in self._take(path):
            attributes |= {("_".join((*name, key)),): value for key, value in self._attributes_of(node).items()}
            if not is_group(node):
                arrays[name] = node
        return arrays, attributes

    def leave_out(self, *path: str, reason: str) -> None:
        self._taken.add(path)
        self._job.leave_out([path], reason)

    def ignore_attributes(self, *attributes: str) -> None:
        """Keeps these attributes out of the fields and the metadata, wherever they are. They only serve the reader."""
        self._ignored_attributes |= {*attributes}

    def varying_attributes(self) -> Arrays:
        """The attributes so far that become fields: a label of success, and those that differ between the sources."""
        fields: Arrays = {}
        for name, value in self._attributes.items():
            key = "attributes", show(name)
            if key in self._job.findings[Finding.VARYING] or re.fullmatch(r"(is_)?success(ful)?", name[-1]):
                fields["_".join(name).removeprefix("data_" * (len(name) > 1)),] = value
                self._job.metadata.in_fields.add(key)
        return fields

    def finish(self) -> None:
        self._describe((), self._root)
        for key in self.members():
            self._job.leave_out([(key, *name) for name in self._left_over(key)], "it is not part of the steps")
        values: Arrays = {("attributes", show(name)): as_json(value) for name, value in self._attributes.items()}
        if isinstance(rate := values.get(("attributes", "fps")), int | float):
            values["fps",] = rate
        self._job.metadata.add(self._job.origin, values)
        for name in self._job.metadata.conflicting.keys() - self._job.metadata.in_fields:
            self._job.add_finding(Finding.VARYING, name)

    def _left_over(self, key: str) -> Arrays:
        return {} if () in self._taken or (key,) in self._taken else self.take(key)

    def _take(self, path: Name) -> Iterator[tuple[Name, Any]]:
        for depth in range(len(path)):
            if path[:depth] not in self._described:
                self._describe(path[:depth], self.find(*path[:depth]))
        if (node := self.find(*path)) is None:
            raise CorruptError(f"{show(path)!r} is missing")
        for count, (name, item) in enumerate(self._walk(path, node)):
            if count > _MAX_ITEMS or len(name) > _MAX_DEPTH:
                raise SchemaError(
                    f"{show(name[: len(path) + 1])!r} has over {_MAX_ITEMS:,} arrays or {_MAX_DEPTH} levels, or "
                    "links to itself; save the file again without it"
                )
            yield name[len(path) :], item
        self._taken.add(path)

    def _walk(self, path: Name, node: Any) -> Iterator[tuple[Name, Any]]:
        yield path, node
        for key in node.keys() if is_group(node) else ():
            if (*path, key) not in self._taken:
                yield from self._walk((*path, key), node.get(key))

    def _describe(self, path: Name, node: Any) -> None:
        if path not in self._described:
            self._described.add(path)
            self._attributes |= {(*path, key): value for key, value in self._attributes_of(node).items()}

    def _attributes_of(self, node: Any) -> dict[str, Any]:
        attributes = getattr(node, "attrs", {})
        return {key: attributes[key] for key in attributes if key not in self._ignored_attributes}


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")
