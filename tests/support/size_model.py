"""Random calls on a store that is limited in bytes, beside the model of a replay buffer.

The model does not say which step a limit takes. It knows what each step's values weigh, since they cannot be
compressed, and so it checks that only the oldest steps go, that the rest fit, and that few more would have fitted.
"""

from types import SimpleNamespace

import numpy as np

import replaydb
from replaydb import Field
from support import model_checks
from support.model import Model

ROW_HEADER_BYTES = 32
FRAME_BYTES = 512  # a field of this size has frames, and its updates have blobs
WEIGHTS = {
    "add": 10, "label": 5, "update": 3, "drop": 5, "add_field": 1, "prune": 1.5, "checkpoint": 0.5, "restore": 0.3,
    "reopen": 0.5, "compact": 0.2, "windows": 1,
}  # fmt: skip


def latents(keys, width=2560):
    """Incompressible values, which are the same for the same key."""
    table = np.random.default_rng(0).integers(0, 2**32, (64, width), np.uint32)
    keys = np.asarray(keys, np.uint32)
    return table[keys % 64] * (2 * keys[:, None] + 1)


def column(dtype, shape=(), optional=False):
    return SimpleNamespace(
        dtype=np.dtype(dtype), shape=shape, optional=optional, kind="", agent=None, row_per_agent=False
    )


class Schema:
    """What the model needs of a schema."""

    has_next = False
    agents = (None,)

    def __init__(self, width):
        self.columns = {"x": column("uint8", (width,)), "done": column("bool")}

    def set_late(self, late):
        self.columns = {name: column for name, column in self.columns.items() if not column.optional} | late


class SizeRun:
    def __init__(self, seed, path):
        self.rng = rng = np.random.default_rng(seed)
        self.path = path
        self.max_disk = 2**21 if seed % 3 else None
        self.drop_share = rng.choice([0.15, 0.8])
        self.envs = 3 if seed % 4 == 3 else 1
        self.schema = Schema(int(rng.choice([400, 6000])))
        self.model = Model(self.schema, capacity=10**6)
        self.store = replaydb.open(path, capacity=10**6, max_disk=self.max_disk, commit_interval=1000)
        self.dropped = set()
        self.updated = set()  # the names of fields

    def run(self, calls):
        chances = np.array(list(WEIGHTS.values())) / sum(WEIGHTS.values())
        try:
            for number, call in enumerate(["add", *self.rng.choice(list(WEIGHTS), calls, p=chances)]):
                self.call = f"call {number}, {call}"
                getattr(self, call)()
                self.follow(self.max_disk if call in ("add", "label", "update") else None)
            model_checks.check_contents(self.schema, self.store, self.model.live)
            assert replaydb.verify(self.path, full=True)["problems"] == []
        finally:
            self.store.close()

    def follow(self, limit):
        """Updates the model after a call that may have evicted for `limit`, or that must not have evicted."""
        self.store.flush()
        before, stats = len(self.model.live.steps), self.store.stats()
        self.model.keep_last(stats["steps"])
        steps, cost = self.model.live.steps, stats["live_bytes"]
        assert self.store.read(slice(None), fields=[]).ids.tolist() == [step.id for step in steps], self.call
        assert stats["episodes"] == len(self.model.live.episodes()), self.call
        assert cost >= 0.9 * sum(map(least_bytes, steps)), f"{self.call}: live_bytes misses something"
        if limit is None:
            assert len(steps) == before, f"{self.call} evicted"
            return
        assert cost <= limit, f"{self.call}: {cost} bytes are over the limit of {limit}"
        if len(steps) < before:
            room = limit * 15 / 16 - self.most_bytes()
            assert room <= 0, f"{self.call} evicted, with {len(steps)} steps left, and room for {room:.0f} bytes"

    def most_bytes(self):
        """What the live steps may cost, with the dead bytes that cannot be freed and a step that had to go."""
        steps, columns = self.model.live.steps, self.schema.columns
        widths = {name: columns[name].shape[0] for name in columns.keys() - {"done"}}
        # A block of folded updates has room for every step in its range, even one that is unchanged or dropped.
        cells = sum(
            8 + (width if width < FRAME_BYTES else 24) for name, width in widths.items() if name in self.updated
        )
        row = ROW_HEADER_BYTES + 1 + (widths["x"] if widths["x"] < FRAME_BYTES else 12)
        large = sum(size for step in steps for size in value_sizes(step) if size >= FRAME_BYTES)
        dropped = [step for step in self.dropped - set(steps) if steps and step.id > steps[0].id]
        # Dropped rows stay among those of other envs, and in short runs.
        kept_rows = len(dropped) if self.envs > 1 else min(len(dropped), 2**13 * len(self.model.live.episodes()) // row)
        return 1.1 * (large + len(steps) * (row + cells)) + len(dropped) * cells + kept_rows * row + 50_000

    def noise(self, count, name):
        return self.rng.integers(0, 256, (count, *self.schema.columns[name].shape), np.uint8)

    def add(self):
        """The late fields come with the steps, or not at all."""
        rng, count = self.rng, int(self.rng.integers(200_000) // self.schema.columns["x"].shape[0] + 1) * self.envs
        names = ["x", *(name for name in self.model.live.late if rng.random() < 0.5)]
        self.updated.update(names[1:])
        values = {name: self.noise(count, name) for name in names} | {"done": rng.random(count) < 2 / count}
        if self.envs == 1:
            ids = self.store.extend(values)
        else:
            times = np.arange(count).reshape(-1, self.envs)
            ids = np.concatenate([self.store.add_batch({name: values[name][at] for name in values}) for at in times])
        for index, step_id in enumerate(ids.tolist()):
            self.model.add((0, index % self.envs), {name: values[name][index] for name in values}).id = step_id

    def add_field(self):
        name, width = f"late{len(self.model.live.late)}", int(self.rng.choice([100, 4000]))
        if len(self.model.live.late) < 2:
            self.store.add_field(name, Field((width,), "uint8"))
            self.model.live.late[name] = self.schema.columns[name] = column("uint8", (width,), optional=True)

    def label(self):
        if not self.model.live.late:
            self.add_field()
        self.update(str(self.rng.choice(list(self.model.live.late))))

    def update(self, name="x"):
        rng, steps = self.rng, self.model.live.steps
        count = min(len(steps), int(rng.integers(1, 200)))
        chosen = [steps[:count], steps[len(steps) - count :], rng.permutation(steps)[:count]][rng.integers(3)]
        if count:
            self.updated.add(name)
            self.store.update([step.id for step in chosen], {name: (values := self.noise(count, name))})
            for step, value in zip(chosen, values, strict=True):
                step.values = step.values | {name: value}

    def drop(self):
        episodes = zip(self.store.episodes(), self.model.live.episodes(), strict=True)
        chosen = [pair for pair in list(episodes)[self.rng.integers(4) :] if self.rng.random() < self.drop_share]
        self.store.drop_episodes([episode for episode, _ in chosen])
        self.model.drop_episodes([steps for _, steps in chosen])
        self.dropped.update(step for _, steps in chosen for step in steps)

    def prune(self):
        limit = int(self.store.stats()["live_bytes"] * self.rng.uniform(0.5, 1.05))
        self.store.close()
        planned = replaydb.prune(self.path, max_size=limit, dry_run=True)
        assert replaydb.prune(self.path, max_size=limit) == planned, self.call
        self.reopen()
        self.follow(limit)

    def compact(self):
        self.store.close()
        replaydb.compact(self.path)
        self.reopen()

    def reopen(self):
        self.store.close()
        self.store = replaydb.open(self.path, commit_interval=1000)
        self.model.interrupt()

    def checkpoint(self):
        if self.model.live.steps:
            self.store.checkpoint("saved")
            self.model.checkpoint(0, "saved", None, named=True)

    def restore(self):
        if self.model.checkpoints:
            self.store.restore("saved")
            self.model.restore(0, "saved", cut=True)
            model_checks.check_contents(self.schema, self.store, self.model.live)

    def windows(self):
        model_checks.check_contents(self.schema, self.store, self.model.live)
        checks = model_checks.SamplingChecks(self.model, self.store, masses=None)
        checks.uniform = False  # its check that every window is drawn needs a field that these steps lack
        checks.sequences(8, int(self.rng.choice([2, 20])), self.rng.random() < 0.5, pad=False, beta=0.4, fields=None)


def value_sizes(step):
    """An updated value is stored beside the value that was first added."""
    updates = [value for name, value in step.values.items() if value is not step.added.get(name)]
    return [value.nbytes for value in (*step.added.values(), *updates)]


def least_bytes(step):
    return ROW_HEADER_BYTES + sum(value.nbytes for value in step.values.values())
