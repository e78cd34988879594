"""Checkpoints across all shards. Each checkpoint has a unique tag, and counts only when every shard has that tag."""

from __future__ import annotations

import re
from typing import NamedTuple

from replaydb.errors import ExistsError, NotFoundError
from replaydb.ray._shards import Shards

_TAG = re.compile(r"(?P<serial>\d+)-(?P<seed>[0-9a-f]{16}):(?P<name>.*)", re.DOTALL)
_UNNAMED_KEPT = 2


class Record(NamedTuple):
    tag: str
    serial: int
    seed: int  # The handle's draws continue from this seed.
    given_name: str
    steps: int
    time: float
    has_state: bool
    complete: bool

    @property
    def name(self) -> str:
        return self.given_name or f"#{self.serial}"


def _records(shards: Shards) -> list[Record]:
    """Lists the checkpoints, oldest first. It includes those that an interrupted call left on only some shards."""
    held = shards.all("checkpoints").values()
    records = []
    for tag in set().union(*held):
        if match := _TAG.fullmatch(tag):
            steps, times, states = zip(*(tags[tag] for tags in held if tag in tags), strict=True)
            serial, seed = int(match["serial"]), int(match["seed"], 16)
            complete = len(steps) == len(held)
            records.append(Record(tag, serial, seed, match["name"], sum(steps), max(times), any(states), complete))
    return sorted(records, key=lambda record: record.serial)


def _current(records: list[Record]) -> list[Record]:
    newest = {record.name: record for record in records if record.complete}
    outdated = [record for record in newest.values() if not record.given_name][:-_UNNAMED_KEPT]
    return [record for record in records if newest.get(record.name) == record and record not in outdated]


def listed(shards: Shards) -> list[Record]:
    return _current(_records(shards))


def find(shards: Shards, name: str | None) -> Record:
    records = _records(shards)
    if matching := [record for record in _current(records) if name in (None, record.name)]:
        return matching[-1]
    raise _not_found(records, name)


def _not_found(records: list[Record], name: str | None) -> NotFoundError:
    wanted = "no checkpoint" if name is None else f"no checkpoint {name!r}"
    names = [record.name for record in _current(records)]
    partial = sorted({record.name for record in records if not record.complete}.difference(names))
    others = f", and only some shards have {partial}" if partial else ""
    return NotFoundError(f"there is {wanted} that every shard has; there are {names}{others}")


def create(shards: Shards, name: str, seed: int, state: bytes | None, replace: bool) -> Record:
    """Makes a checkpoint. Older checkpoints are dropped only after every shard has the new one."""
    records = _records(shards)
    # A shard cannot check `replace` itself: it always sees a new tag, and may be empty while other shards are not.
    steps = max((record.steps for record in records if name and record.given_name == name), default=0)
    if steps and not replace and not any(shards.all("size").values()):
        raise ExistsError(
            f"checkpoint {name!r} has {steps} steps, and the store is empty; choose another name, or pass "
            "replace=True to give those steps up"
        )
    serial = max((record.serial for record in records), default=0) + 1
    tag = f"{serial}-{seed:016x}:{name}"
    shards.each("checkpoint", {index: (tag, None if index else state) for index in shards.indices})
    records = _records(shards)
    kept = _current(records)
    # A name that only some shards have stays: one shard may have come back from an older backup.
    replaced = {"", *(record.given_name for record in kept)}
    if needless := [record.tag for record in records if record not in kept and record.given_name in replaced]:
        shards.all("drop_checkpoints", needless, partial=True)
    return kept[-1]


def drop(shards: Shards, name: str) -> None:
    """Drops a checkpoint, even if only some shards have it."""
    records = _records(shards)
    if not (tags := [record.tag for record in records if record.name == name]):
        raise _not_found(records, name)
    shards.all("drop_checkpoints", tags)
