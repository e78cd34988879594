"""Random sequences of operations agree with a plain in-memory model.

REPLAYDB_MODEL_SEEDS=2000 runs that many seeds. A failure prints its seed, settings and last operations;
REPLAYDB_MODEL_SEED=17 runs that seed alone.
"""

import os
import shutil

import numpy as np
import pytest

import replaydb
from support import model_changes, model_checks, model_handles
from support.batches import nest
from support.model import Model, top, total_reward
from support.random_schema import Environment, Schema, pick

OPERATIONS = 90
CAPACITIES = (1, 2, 7, 30, 30, 100, 100, 400, 1500)
WEIGHTS = {
    "add": 10, "add_batch": 10, "extend": 8, "bad_add": 2, "reset_unannounced": 2, "end_episode": 2, "flush": 8,
    "switch_writer": 5, "update_priorities": 6, "sample": 8, "sample_sequences": 8, "read": 3, "read_all": 2,
    "episodes": 3, "follow": 3, "reopen": 3, "resize": 1, "checkpoint": 4, "restore": 2, "drop_checkpoint": 0.7,
    "view_checkpoint": 1, "clear": 0.7, "prune": 2, "compact": 0.5, "copy": 0.7,
} | model_changes.WEIGHTS  # fmt: skip


def seeds():
    if "REPLAYDB_MODEL_SEED" in os.environ:
        return [int(os.environ["REPLAYDB_MODEL_SEED"])]
    return range(int(os.environ.get("REPLAYDB_MODEL_SEEDS", "100")))


class Run(model_changes.Changes):
    """Does each operation to a store and to the model. Writers flush between turns, which fixes the order."""

    def __init__(self, seed, directory):
        self.rng = rng = np.random.default_rng(seed)
        self.path = directory / "store"
        self.schema = Schema(rng)
        self.model = Model(self.schema, pick(rng, *CAPACITIES))
        self.streams = pick(rng, [0], [0, 1], [0, 1, 2, 3, 4, 5], [7, 2**32 - 1, 300], list(range(40)))
        self.writer_count = pick(rng, 1, 1, 2, 3)
        self.alpha, self.eps = pick(rng, None, None, 0.6, 1.0), pick(rng, 0.0, 1e-6, 0.5)
        self.flush_rate = pick(rng, 0, 0, 0.3, 1)
        self.environments = {}
        self.ids = set()
        self.views = []
        self.log = [
            f"seed {seed}: {self.schema}",
            f"{self.writer_count} writers, streams {self.streams}, alpha {self.alpha}",
        ]
        self.handles, self.writer = [], 0
        self.open(capacity=self.model.capacity, fields=self.schema.declarations())
        self.follower = replaydb.open(self.path, mode="r", memory="1MiB")

    @property
    def store(self):
        return self.handles[self.writer]

    @property
    def has_fields(self):
        return bool(self.ids)

    def note(self, *details):
        self.log.append("    " + " ".join(map(str, details)))

    def open(self, **settings):
        rng = self.rng
        if self.alpha is not None:
            settings.update(priority_alpha=self.alpha, priority_eps=self.eps)
        if not self.has_fields:
            settings["fields"] = self.schema.declarations()
        for _ in range(self.writer_count):
            tuning = {
                "memory": pick(rng, "1MiB", "1MiB", "3MiB", "64MiB"),
                "threads": pick(rng, None, 1, 3),
                "commit_interval": pick(rng, 0.002, 5, 5),
                "seed": int(rng.integers(1000)),
            }
            self.note("open", self.model.capacity, tuning)
            self.handles.append(replaydb.open(self.path, shared=self.writer_count > 1, **settings, **tuning))
        self.claim_streams()

    def claim_streams(self):
        """Writers inherit the streams of earlier ones in the order of their first changes."""
        if self.writer_count > 1:
            for handle in self.handles:
                handle.resize(self.model.capacity)

    def close(self):
        for handle in self.handles:
            handle.close()
        self.handles = []
        self.model.interrupt()

    def alone(self):
        """Leaves the first writer alone with the store, as clear and restore need."""
        self.store.flush()
        for handle in self.handles[1:]:
            handle.close()
        del self.handles[1:]
        self.writer = 0

    def produce(self, stream):
        key = self.writer, stream
        if key not in self.environments:
            self.environments[key] = Environment(self.schema)
        return self.environments[key].step()

    def stacked(self, steps):
        arrays = {}
        for name, column in self.schema.columns.items():
            values = [step.get(name) for step in steps]
            ragged = None in column.shape or column.kind == "text" or any(value is None for value in values)
            arrays[name] = values if ragged else np.stack(values)
        return nest(arrays)

    def priorities(self, count):
        return (self.rng.choice([0, 0.01, 1, 3, 50], count) * self.rng.random(count)).astype(np.float32).tolist()

    def new_priorities(self, count):
        return self.priorities(count) if self.alpha is not None and self.rng.random() < 0.3 else None

    def record(self, streams, steps, priorities, ids):
        """Adds the steps to the model, and checks that no id is used twice."""
        for index, (stream, step, step_id) in enumerate(zip(streams, steps, ids, strict=True)):
            assert step_id not in self.ids and (step_id == -1) == (step is None)
            if step is not None:
                values, priority = self.schema.stored(step), priorities and priorities[index]
                self.model.add((self.writer, stream), values, priority).id = step_id
                self.ids.add(step_id)
        if self.rng.random() < self.flush_rate:
            self.store.flush()

    def add(self):
        for _ in range(self.rng.integers(1, 6)):
            stream = pick(self.rng, *self.streams)
            step, priorities = self.produce(stream), self.new_priorities(1)
            self.note("stream", stream)
            step_id = self.store.add(nest(step), stream=stream, priority=priorities and priorities[0])
            self.record([stream], [step], priorities, [step_id])

    def add_batch(self):
        for _ in range(self.rng.integers(1, 4)):
            streams = [self.streams[index] for index in self.rng.permutation(len(self.streams))]
            skip = self.rng.random(len(streams)) < pick(self.rng, 0, 0.3)
            rows = [Environment(self.schema).step() if skip[i] else self.produce(streams[i]) for i in range(len(skip))]
            priorities = self.new_priorities(len(rows))
            self.note("streams", streams, "skipping", np.flatnonzero(skip))
            ids = self.store.add_batch(self.stacked(rows), streams=streams, skip=skip, priority=priorities)
            self.record(streams, [None if skip[i] else row for i, row in enumerate(rows)], priorities, ids.tolist())

    def extend(self):
        stream, count = pick(self.rng, *self.streams), pick(self.rng, 1, 3, 10, 10, 40, self.model.capacity // 8 + 1)
        steps, priorities = [self.produce(stream) for _ in range(count)], self.new_priorities(count)
        self.note("stream", stream, "count", count)
        ids = self.store.extend(self.stacked(steps), stream=stream, priority=priorities)
        self.record([stream] * count, steps, priorities, ids.tolist())

    def bad_add(self):
        if self.model.live.steps:
            environment = Environment(self.schema)
            columns = self.stacked([environment.step() for _ in range(3)])
            fault = pick(self.rng, {"action": np.zeros((3, 11))}, {"stranger": np.zeros(3)}, {"action": None})
            with pytest.raises(replaydb.SchemaError, match=next(iter(fault))):
                self.store.extend({**columns, **fault}, stream=pick(self.rng, *self.streams))

    def reset_unannounced(self):
        self.environments.pop((self.writer, pick(self.rng, *self.streams)), None)

    def end_episode(self):
        stream = pick(self.rng, None, *self.streams[:2])
        self.note("stream", stream)
        self.store.end_episode(stream)
        self.model.end_episode(self.writer, stream)

    def flush(self):
        self.store.flush()

    def switch_writer(self):
        if len(self.handles) > 1:
            self.store.flush()
            self.writer = int(self.rng.integers(len(self.handles)))
            self.note("to", self.writer)

    def update_priorities(self):
        if self.alpha is None or not self.ids:
            return
        live = {step.id: step for step in self.model.live.steps}
        candidates = sorted(pick(self.rng, live or self.ids, self.ids))
        ids = self.rng.permutation(candidates)[: pick(self.rng, 1, 8, 300)].tolist()
        priorities = self.priorities(len(ids))
        assert self.store.update_priorities(ids, priorities) == len(live.keys() & ids)
        for step_id, priority in zip(ids, priorities, strict=True):
            if step_id in live:
                self.model.set_priority(live[step_id], priority)

    def sampling_checks(self, view=None, members=None):
        live, masses = self.model.live, None
        if self.alpha is not None:
            masses = {step: (live.priorities[step] + self.eps) ** self.alpha for step in live.steps}
        return model_checks.SamplingChecks(self.model, view or self.store, masses, members)

    def some_fields(self):
        names = sorted({top(name) for name in self.schema.columns})
        return None if self.rng.random() < 0.8 else self.rng.permutation(names)[:2].tolist()

    def sample(self):
        def prefetched(n, **options):
            with self.store.batches(n, **options) as batches:
                return next(batches)

        rng = self.rng
        n_step = pick(rng, 1, 2, 3, 10) if self.schema.allows_n_step else 1
        arguments = pick(rng, 1, 8, 40), n_step, pick(rng, 0.5, 0.99, 1.0), pick(rng, 0.0, 0.4, 1.0), self.some_fields()
        self.note(*arguments)
        self.sampling_checks().steps(pick(rng, self.store.sample, self.store.sample, prefetched), *arguments)

    def sample_sequences(self):
        rng = self.rng
        shape = pick(rng, 1, 6), pick(rng, 1, 2, 5, 20)
        arguments = *shape, pick(rng, False, True), pick(rng, False, True), pick(rng, 0.4, 1.0), self.some_fields()
        self.note(*arguments)
        self.sampling_checks().sequences(*arguments)

    def read(self):
        steps = self.model.live.steps
        if steps:
            positions = self.rng.integers(-len(steps), len(steps), 8)
            chosen = [steps[position] for position in positions]
            model_checks.check_steps(self.schema, self.store[positions], chosen)
            model_checks.check_steps(self.schema, self.store.get([step.id for step in chosen]), chosen)
        for gone in self.rng.permutation(sorted(self.ids - {step.id for step in steps}))[:3]:
            with pytest.raises(replaydb.NotFoundError):
                self.store.get([gone])

    def read_all(self):
        live = self.model.live
        model_checks.check_contents(self.schema, self.store, live)
        assert self.store.capacity == self.model.capacity
        assert [checkpoint.name for checkpoint in self.store.checkpoints()] == list(self.model.checkpoints)
        if self.alpha is not None:
            actual = self.store.priorities(np.array([step.id for step in live.steps], np.int64))
            np.testing.assert_allclose(actual, [live.priorities[step] for step in live.steps], rtol=1e-5, atol=1e-6)

    def episodes(self):
        model_checks.check_episodes(self.schema, self.store, self.model.live, self.rng)

    def follow(self):
        self.store.flush()
        model_checks.check_contents(self.schema, self.follower, self.model.live)

    def reopen(self):
        self.close()
        self.open()

    def resize(self):
        self.model.capacity = pick(self.rng, *CAPACITIES)
        self.note(self.model.capacity)
        self.store.resize(self.model.capacity)
        self.model.keep_last(self.model.capacity)

    def checkpoint(self):
        name, state = pick(self.rng, None, None, "a", "b"), pick(self.rng, None, b"", self.rng.bytes(5000))
        earlier = self.model.checkpoints.get(name)
        erases = bool(earlier and earlier.contents.steps and not self.model.live.steps)
        if erases:
            with pytest.raises(replaydb.ExistsError, match="replace=True"):
                self.store.checkpoint(name, state=state)
        checkpoint = self.store.checkpoint(name, state=state, replace=erases)
        self.note(checkpoint)
        assert checkpoint.steps == len(self.model.live.steps)
        assert name in (None, checkpoint.name)
        self.model.checkpoint(self.writer, checkpoint.name, state, named=name is not None)

    def restore(self):
        if not self.model.checkpoints:
            with pytest.raises(replaydb.NotFoundError):
                self.store.restore()
            return
        self.alone()
        name, cut = pick(self.rng, None, *self.model.checkpoints), self.writer_count > 1 or pick(self.rng, False, True)
        self.note(name, "cut", cut)
        checkpoint = self.store.restore(name, cut=cut)
        name = name or list(self.model.checkpoints)[-1]
        assert (checkpoint.name, checkpoint.state) == (name, self.model.checkpoints[name].state)
        self.model.restore(self.writer, name, cut)
        self.forget_episode_views()
        self.rewind_environments()
        self.read_all()

    def rewind_environments(self):
        """Some environments continue from where their streams now end, as if they had been saved too."""
        for key, environment in self.environments.items():
            newest = self.model.live.newest.get(key)
            if newest and self.schema.has_next and self.rng.random() < 0.7:
                for name, column in self.schema.observed.items():
                    if f"next_{name}" in newest.added and column.kind != "reduced":
                        environment.observation[name] = newest.added[f"next_{name}"]

    def drop_checkpoint(self):
        if self.model.checkpoints:
            name = pick(self.rng, *self.model.checkpoints)
            self.note(name)
            self.store.drop_checkpoint(name)
            del self.model.checkpoints[name]

    def view_checkpoint(self):
        if self.model.checkpoints:
            name = pick(self.rng, *self.model.checkpoints)
            self.note(name)
            with replaydb.open(self.path, mode="r", checkpoint=name, memory="1MiB") as view:
                model_checks.check_contents(self.schema, view, self.model.checkpoints[name].contents)

    def clear(self):
        self.alone()
        checkpoints = self.rng.random() < 0.3
        self.note("checkpoints", checkpoints)
        self.store.clear(checkpoints=checkpoints)
        self.model.clear(checkpoints)
        self.forget_episode_views()

    def prune(self):
        self.close()
        live, before = self.model.live, len(self.model.live.steps)
        closed = live.closed_episodes()
        rule, limit = pick(self.rng, ("keep_last", before * 2 // 3), ("shorter_than", 4), ("return_below", 0.125))
        self.note(rule, limit)
        if rule == "keep_last":
            self.model.keep_last(limit)
        elif rule == "shorter_than" or "reward" in map(top, self.schema.columns):
            measure = len if rule == "shorter_than" else total_reward
            self.model.drop_episodes([episode for episode in closed if measure(episode) < limit])
        else:
            rule, limit = "keep_last", before
        result = replaydb.prune(self.path, **{rule: limit})
        assert (result["steps_dropped"], result["steps_kept"]) == (before - len(live.steps), len(live.steps))
        self.open()

    def compact(self):
        self.close()
        replaydb.compact(self.path)
        self.open()

    def copy(self):
        self.store.flush()
        destination = self.path.with_name("copy")
        replaydb.copy(self.path, destination)
        with replaydb.open(destination, mode="r") as copy:
            model_checks.check_contents(self.schema, copy, self.model.live)

    def perform(self, operation):
        self.log.append(operation)
        getattr(self, operation)()
        assert len(self.store) == len(self.model.live.steps)

    def finish(self):
        for operation in ("read_all", "episodes", "follow", "reopen", "read_all", "view_checkpoint"):
            self.perform(operation)
        assert replaydb.verify(self.path, full=True)["problems"] == []


def play(run, weights, seed):
    chances = np.array(list(weights.values())) / sum(weights.values())
    try:
        for operation in run.rng.choice(list(weights), OPERATIONS, p=chances):
            run.perform(operation)
        run.finish()
    except BaseException:
        print("\n".join(run.log), f"\nTo repeat: REPLAYDB_MODEL_SEED={seed} pytest {os.path.relpath(__file__)}")
        raise
    finally:
        run.close()


@pytest.mark.parametrize("seed", seeds())
def test_a_store_agrees_with_the_model(seed, tmp_path):
    run = Run(seed, tmp_path)
    with run.follower:
        play(run, WEIGHTS, seed)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("seed", seeds())
def test_views_and_epochs_agree_with_the_model_beside_uncommitted_steps(seed, tmp_path):
    play(model_handles.HandlesRun(seed, tmp_path), model_handles.WEIGHTS, seed)
    shutil.rmtree(tmp_path)
