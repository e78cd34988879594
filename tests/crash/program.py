"""Programs of store operations: made at random, run on a real store, and recorded in a journal."""

import json
import os
import random

import numpy as np
from crash import steps

import replaydb

CAPACITY = 60


def first_priority(key):
    return 1.0 + key % 7


def state_of(serial):
    """Every fourth state spans many pages."""
    return random.Random(serial).randbytes(100_000 if serial % 4 == 0 else 50)


class Author:
    """Writes operations that never repeat a key, a priority update or a checkpoint's state."""

    def __init__(self, rng):
        self._rng = rng
        self._next_keys = [lane * steps.LANE for lane in range(3)]
        self._serial = 7

    def _keys(self, lane, count):
        self._next_keys[lane] += count
        return list(range(self._next_keys[lane] - count, self._next_keys[lane]))

    def _new_serial(self):
        self._serial += 1
        return self._serial

    def extend(self, count, lane=0):
        return "extend", self._keys(lane, count)

    def add(self):
        return "add", self._keys(0, 1)

    def add_batch(self):
        return "add_batch", [key for lane in range(3) for key in self._keys(lane, 1)]

    def update(self):
        return "update", self._new_serial()

    def label(self):
        return "label", self._new_serial()

    def checkpoint(self, name):
        return "checkpoint", (name, self._new_serial())

    def random(self, model, length, prioritized):
        """Opens the store that `model` describes, and goes on for `length` operations."""
        rng, program, names = self._rng, [("open", None)], set(model.checkpoints)
        weights = {"add": 3, "add_batch": 3, "extend": 6, "flush": 4, "update": 3 * prioritized, "checkpoint": 3}
        weights |= {"restore": 2, "drop_checkpoint": 1, "clear": 1, "resize": 0.5, "close": 1.5}
        weights |= {"add_field": 2, "label": 4, "drop_episodes": 1.5}
        while len(program) < length:
            (kind,) = rng.choices(list(weights), list(weights.values()))
            if kind in ("add", "add_batch", "update", "label"):
                program.append(getattr(self, kind)())
            elif kind == "extend":
                program.append(self.extend(rng.choice([2, 9, 25, 70]), rng.randrange(3)))
            elif kind == "checkpoint":
                names.add(name := rng.choice("abc"))
                program.append(self.checkpoint(name))
            elif kind in ("restore", "drop_checkpoint") and names:
                program.append((kind, name := rng.choice(sorted(names))))
                if kind == "drop_checkpoint":
                    names.remove(name)
            elif kind == "resize":
                program.append((kind, rng.randrange(CAPACITY // 2, CAPACITY * 2)))
            elif kind == "drop_episodes":
                program += [("flush", None), (kind, rng.randrange(3))]
            elif kind == "add_field":
                program += [self.add(), ("flush", None), (kind, None)]
            elif kind in ("flush", "clear"):
                program.append((kind, None))
            elif kind == "close":
                offline = rng.choice([[], [("compact", None)], [("prune", rng.randrange(1, CAPACITY))]])
                program += [("close", None), *offline, ("open", None)]
        return program


class Runner:
    """Carries out operations on the store at `path`."""

    def __init__(self, path, prioritized, **options):
        self.path = path
        self.store = None
        self._prioritized = prioritized
        self._options = {"priority_alpha": 0.5 if prioritized else None, "threads": 1, **options}

    def run(self, operation):
        """Returns the id and the key of the newest step, if it added any."""
        kind, argument = operation
        if kind in ("add", "add_batch", "extend"):
            self._add(kind, np.array(argument))
            newest = self.store.read(-1, fields="key")
            return int(newest.ids), int(newest["key"])
        if kind == "open":
            self._open()
        elif kind == "update" and len(self.store):
            batch = self.store.read(slice(None), fields="key")
            chosen = batch.ids[(batch["key"] + argument) % 3 == 0]
            assert self.store.update_priorities(chosen, np.full(len(chosen), argument)) == len(chosen)
        elif kind == "add_field":
            self.store.add_field("label", replaydb.Field((40, 40), "uint8"))
        elif kind == "label" and "label" in self.store.fields and len(self.store):
            batch = self.store.read(slice(None), fields="key")
            chosen = (batch["key"] + argument) % 2 == 0
            labels = steps.make_labels(batch["key"][chosen], argument)
            assert self.store.update(batch.ids[chosen], labels) == chosen.sum()
        elif kind == "drop_episodes" and len(self.store):
            batch = self.store.read(slice(None), fields="key")
            chosen = batch.ids[(batch["key"] // steps.EPISODE + argument) % 3 == 0]
            assert self.store.drop_episodes(self.store.episodes(ids=chosen)) == len(chosen)
        elif kind == "checkpoint":
            # A program may save an empty store over a checkpoint with steps, which needs `replace`.
            self.store.checkpoint(argument[0], state=state_of(argument[1]), replace=len(self.store) == 0)
        elif kind in ("restore", "drop_checkpoint", "resize"):
            getattr(self.store, kind)(argument)
        elif kind in ("flush", "clear", "close"):
            getattr(self.store, kind)()
        elif kind == "compact":
            replaydb.compact(self.path)
        elif kind == "prune":
            replaydb.prune(self.path, keep_last=argument)
        elif kind == "prune_episodes":
            replaydb.prune(self.path, return_below=0.5)
        return None

    def _open(self):
        try:
            self.store = replaydb.open(self.path, **self._options)
        except replaydb.NotFoundError:
            self.store = replaydb.open(self.path, capacity=CAPACITY, **self._options)

    def _add(self, kind, keys):
        priority = first_priority(keys) if self._prioritized else None
        lanes = keys // steps.LANE
        if kind == "add":
            self.store.add(steps.one(keys[0]), stream=lanes[0], priority=priority)
        elif kind == "add_batch":
            self.store.add_batch(steps.make(keys), streams=lanes, priority=priority)
        else:
            self.store.extend(steps.make(keys), stream=lanes[0], priority=priority)


class Journal:
    """A line for each operation that has returned. It outlives the process that writes it."""

    def __init__(self, path):
        self._path = path
        path.write_bytes(b"")

    def append(self, entry):
        fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        os.write(fd, json.dumps(entry).encode() + b"\n")
        os.close(fd)

    def entries(self):
        return [json.loads(line) for line in self._path.read_bytes().split(b"\n")[:-1]]
