"""A model of a store's contents: how each operation changes them, and which states a crash may leave."""

from dataclasses import dataclass, field, replace

import numpy as np
from crash import program, steps

import replaydb

# These operations only buffer. When any other operation returns, everything before it is durable.
BUFFERED = ("open", "add", "add_batch", "extend", "update", "label")


@dataclass(frozen=True)
class Contents:
    capacity: int = program.CAPACITY
    keys: tuple = ()
    checkpoints: dict = field(default_factory=dict)  # name: (Contents, state)
    labels: tuple | None = None  # of (key, serial), once the store has the fields for them
    priorities: dict = field(default_factory=dict, compare=False, repr=False)  # by key

    def __repr__(self):
        saved = {name: contents for name, (contents, _) in self.checkpoints.items()}
        steps = f"{len(self.keys)} of {self.capacity} steps: {_runs(self.keys)}"
        return f"<{steps}; labels {self.labels}; checkpoints {saved}>"


def _runs(keys):
    starts = [i for i, key in enumerate(keys) if i == 0 or key != keys[i - 1] + 1]
    return " ".join(f"{keys[a]}+{b - a}" for a, b in zip(starts, [*starts[1:], len(keys)], strict=False))


def stages(before, operation):
    """What the store holds as an operation goes on. All but the adds and labels take effect at once."""
    for stage in _stages(before, *operation):
        yield replace(stage, labels=stage.labels and tuple(pair for pair in stage.labels if pair[0] in stage.keys))


def _stages(before, kind, argument):
    if kind in ("add", "add_batch", "extend"):
        priorities = before.priorities | {key: program.first_priority(key) for key in argument}
        for count in range(1, len(argument) + 1):
            yield replace(before, keys=(*before.keys, *argument[:count])[-before.capacity :], priorities=priorities)
    elif kind == "update":
        changed = {key: argument for key in before.keys if (key + argument) % 3 == 0}
        yield replace(before, priorities=before.priorities | changed)
    elif kind == "add_field":
        yield replace(before, labels=before.labels or ())
    elif kind == "label" and before.labels is not None:
        labels = dict(before.labels)
        yield before
        for key in (key for key in before.keys if (key + argument) % 2 == 0):
            labels[key] = argument
            yield replace(before, labels=tuple(sorted(labels.items())))
    elif kind == "drop_episodes":
        yield replace(before, keys=tuple(key for key in before.keys if (key // steps.EPISODE + argument) % 3))
    elif kind == "checkpoint":
        saved = replace(before, checkpoints={}), program.state_of(argument[1])
        yield replace(before, checkpoints=before.checkpoints | {argument[0]: saved})
    elif kind == "restore":
        saved, _ = before.checkpoints[argument]
        capacity = before.capacity if len(saved.keys) <= before.capacity else saved.capacity
        yield replace(saved, capacity=capacity, checkpoints=before.checkpoints)
    elif kind == "drop_checkpoint":
        yield replace(before, checkpoints={name: c for name, c in before.checkpoints.items() if name != argument})
    elif kind == "clear":
        yield replace(before, keys=())
    elif kind == "resize":
        yield replace(before, capacity=argument, keys=before.keys[-argument:])
    elif kind == "prune":
        yield replace(before, keys=before.keys[-argument:])
    elif kind == "prune_episodes":  # the newest episode of each lane must have a reward, or have ended
        yield replace(before, keys=tuple(key for key in before.keys if key // steps.EPISODE % 2))
    else:
        yield before


def after(contents, operations):
    for operation in operations:
        *_, contents = stages(contents, operation)
    return contents


def outcomes(contents, operations, finished):
    """Every state that a crash may leave once `finished` operations have returned."""
    possible = [contents]
    for index, operation in enumerate(operations[: finished + 1]):
        if operation[0] in ("drop_checkpoint", "add_field"):  # durable at once, but flushes no steps
            dropped = [after(earlier, [operation]) for earlier in possible]
            possible = dropped if index < finished else possible + dropped
            continue
        possible += stages(possible[-1], operation)
        if index < finished and operation[0] not in BUFFERED:
            possible = possible[-1:]
    return possible


def expect(found, possible):
    matches = [contents for contents in possible if contents == found]
    assert matches, f"found {found}, expected from {possible[0]} to {possible[-1]}"
    for key, priority in found.priorities.items():
        assert any(contents.priorities.get(key) == priority for contents in possible), f"a wrong priority at {key}"
    for name, (saved, _) in found.checkpoints.items():
        assert saved.priorities.items() <= matches[0].checkpoints[name][0].priorities.items(), f"priorities of {name}"


class Inspector:
    """Reads a store whole, checks every byte, and remembers which step each id has named."""

    def __init__(self, prioritized):
        self._options = {"priority_alpha": 0.5 if prioritized else None, "threads": 1}
        self._keys_by_id = {}

    def note_ids(self, pairs):
        for id_, key in filter(None, pairs):
            assert self._keys_by_id.setdefault(id_, key) == key, f"id {id_} has named two steps"

    def read(self, path, mode="r"):
        """A store whose creation never finished counts as empty."""
        try:
            store = replaydb.open(path, mode=mode, **self._options)
        except replaydb.NotFoundError:
            return Contents()
        with store:
            contents = self._read_steps(store)
            for checkpoint in store.checkpoints():
                with replaydb.open(path, mode="r", checkpoint=checkpoint.name, **self._options) as view:
                    assert len(view) == checkpoint.steps
                    contents.checkpoints[checkpoint.name] = self._read_steps(view), checkpoint.state
        assert replaydb.verify(path, full=True)["problems"] == []
        return contents

    def _read_steps(self, store):
        if len(store) == 0:
            return Contents(store.capacity, labels=() if "label" in store.fields else None)
        batch = store[:]
        labels = steps.check_labels(batch)
        keys = steps.check(batch)
        self.note_ids(zip(batch.ids.tolist(), keys, strict=True))
        assert set(steps.check(store.sample(4))) <= set(keys)
        try:
            steps.check_windows(store.sample_sequences(4, 5, pad=True))
        except replaydb.SchemaError as error:
            # The keys jump where steps were lost. In a store of a few steps, that can cut most of them apart.
            jumps = sum(np.count_nonzero(np.diff(batch["key"][batch.streams == s]) != 1) for s in set(batch.streams))
            assert "episodes of their own" in str(error) and 2 * jumps > len(keys), error
        if self._options["priority_alpha"] is None:
            return Contents(store.capacity, tuple(keys), labels=labels)
        priorities = dict(zip(keys, steps.priorities_of(store, batch.ids).tolist(), strict=True))
        return Contents(store.capacity, tuple(keys), labels=labels, priorities=priorities)
