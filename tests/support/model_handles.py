"""The model test's second machine: views and epochs beside the uncommitted steps of several handles.

No handle commits unasked, so the model knows what each one sees: the committed steps, and then its own.
"""

import itertools
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest

import replaydb
from support.random_schema import pick

WEIGHTS = {
    "add": 20, "flush": 10, "relabel": 5, "reprioritize": 4, "end_episode": 1, "make_view": 6, "use_view": 16,
    "pickle_view": 0.5, "start_epoch": 6, "advance_epoch": 14, "read": 3, "goals": 2, "drop_episodes": 2,
    "checkpoint": 2.5, "restore": 1.5, "clear": 0.7,
}  # fmt: skip


@dataclass(eq=False)
class Step:
    t: int  # unique
    id: int
    episode: int
    ends: bool


@dataclass
class Contents:
    """Steps and their changing values: those of the store, or those that a handle has not committed."""

    steps: list = field(default_factory=list)
    labels: dict = field(default_factory=dict)
    priorities: dict = field(default_factory=dict)

    def then(self, later, capacity):
        steps = (self.steps + later.steps)[-capacity:]
        return Contents(steps, self.labels | later.labels, self.priorities | later.priorities)

    def episodes(self):
        grouped = {}
        for step in self.steps:
            grouped.setdefault(step.episode, []).append(step)
        return list(grouped.values())


@dataclass(eq=False)
class Handle:
    name: str
    store: replaydb.Store
    streams: list
    pending: Contents = field(default_factory=Contents)
    open_episodes: dict = field(default_factory=dict)  # by stream


@dataclass(eq=False)
class View:
    view: replaydb.View
    handle: Handle
    label: int | None
    episodes: set | None


@dataclass(eq=False)
class Epoch:
    batches: replaydb.Epoch
    handle: Handle
    n: int
    shuffle: bool
    left: list
    replaced_by: str | None = None


class HandlesRun:
    """Does each operation to a store and to the model."""

    def __init__(self, seed, directory):
        self.rng = rng = np.random.default_rng(seed)
        self.capacity, self.shared = pick(rng, 5, 20, 20, 60, 600), pick(rng, False, False, True)
        self.alpha, self.end_rate = pick(rng, None, 1.0), pick(rng, 0, 0.004, 0.05, 0.3)
        self.same_streams = pick(rng, False, True)
        self.log = [f"seed {seed}: {vars(self)}"]
        settings = {} if self.alpha is None else {"priority_alpha": self.alpha, "priority_eps": 0}
        settings |= {"memory": "4MiB", "threads": 1, "seed": seed}
        self.writers = []
        for index in range(pick(rng, 1, 2, 2, 3)):
            store = replaydb.open(
                directory / "store", capacity=self.capacity, shared=self.shared, commit_interval=1000, **settings
            )
            first = 0 if self.same_streams else 10 * index
            self.writers.append(Handle(f"writer {index}", store, list(range(first, first + pick(rng, 1, 1, 3)))))
        self.handles = [*self.writers, Handle("reader", replaydb.open(directory / "store", mode="r", **settings), [])]
        self.committed, self.checkpoints = Contents(), {}
        self.views, self.epochs = [], []
        self.times, self.episode_numbers = itertools.count(), itertools.count()
        self.add()

    def note(self, *details):
        self.log.append("    " + " ".join(map(str, details)))

    def seen_by(self, handle):
        return self.committed.then(handle.pending, self.capacity)

    def choose(self, handles):
        handle = pick(self.rng, *handles)
        self.note(handle.name)
        return handle

    def some(self, items, most):
        return [items[index] for index in self.rng.permutation(len(items))[: self.rng.integers(1, most + 1)]]

    def add(self):
        rng, handle = self.rng, self.choose(self.writers)
        stream, count = pick(rng, *handle.streams), pick(rng, 1, 1, 3, 8, self.capacity // 3, self.capacity + 2)
        t, done = [next(self.times) for _ in range(count)], rng.random(count) < self.end_rate
        labels, priorities = rng.integers(2, size=count), rng.choice([0.0, 1.0, 2.0], count)
        self.note("stream", stream, "t", t[0], "to", t[-1], "ends", np.array(t)[done])
        ids = handle.store.extend(t=t, label=labels, done=done, stream=stream, priority=self.alpha and priorities)
        for i in range(count):
            if stream not in handle.open_episodes:
                handle.open_episodes[stream] = next(self.episode_numbers)
            step = Step(t[i], ids[i], handle.open_episodes[stream], done[i])
            if step.ends:
                del handle.open_episodes[stream]
            handle.pending.steps.append(step)
            handle.pending.labels[step] = labels[i]
            handle.pending.priorities[step] = priorities[i] if self.alpha else 1

    def flush(self, handle=None):
        handle = handle or self.choose(self.writers)
        handle.store.flush()
        self.committed, handle.pending = self.seen_by(handle), Contents()

    def flush_all(self):
        for index in self.rng.permutation(len(self.writers)):
            self.flush(self.writers[index])

    def relabel(self):
        handle = self.choose(self.writers)
        steps, label = self.some(self.seen_by(handle).steps, 10), pick(self.rng, 0, 1)
        self.note([step.t for step in steps], label)
        assert handle.store.update([step.id for step in steps], label=label) == len(steps)
        handle.pending.labels |= dict.fromkeys(steps, label)

    def reprioritize(self):
        if self.alpha:
            handle = self.choose(self.writers)
            steps, priority = self.some(self.seen_by(handle).steps, 10), pick(self.rng, 0.0, 1.0, 2.0)
            self.note([step.t for step in steps], priority)
            assert handle.store.update_priorities([step.id for step in steps], priority) == len(steps)
            handle.pending.priorities |= dict.fromkeys(steps, priority)

    def end_episode(self):
        handle = self.choose(self.writers)
        handle.store.end_episode()
        handle.open_episodes.clear()

    def choose_episodes(self, handle):
        """Some episodes that the handle sees: the store's, and the model's numbers."""
        found, expected = list(handle.store.episodes()), self.seen_by(handle).episodes()
        assert [episode.ids.tolist() for episode in found] == [[step.id for step in steps] for steps in expected]
        indices = self.some(range(len(found)), 3) + pick(self.rng, [], list(range(len(found))[-1:]))
        self.note("episodes from t", [expected[index][0].t for index in indices])
        return [found[index] for index in indices], {expected[index][0].episode for index in indices}

    def make_view(self):
        handle, label = self.choose(self.handles), pick(self.rng, None, 0, 1)
        found = numbers = None
        if label is None or self.rng.random() < 0.3:
            # Another handle's episode may begin after all that this one has of it, if uncommitted steps evict.
            room = self.capacity - len(self.committed.steps)
            others = [writer for writer in self.writers if len(writer.pending.steps) <= room]
            found, numbers = self.choose_episodes(self.choose([handle, handle, *others]))
        self.note("label", label)
        view = handle.store.view(where=None if label is None else [("label", "==", label)], episodes=found)
        self.views = [*self.views[-3:], View(view, handle, label, numbers)]

    def members(self, view):
        seen = self.seen_by(view.handle)
        return [
            step
            for step in seen.steps
            if view.label in (None, seen.labels[step]) and (view.episodes is None or step.episode in view.episodes)
        ]

    def choose_view(self, view=None):
        """Returns a view, or None if there is none or it says that it has lost an episode among several writers."""
        if not self.views:
            return None
        view = view or pick(self.rng, *self.views)
        self.note("the view of", view.handle.name, "label", view.label, "episodes", view.episodes)
        try:
            size = len(view.view)
        except replaydb.NotFoundError as error:
            if not ("cannot tell" in str(error) and view.episodes and len(self.writers) > 1):
                raise
            self.views.remove(view)
            return None
        assert size == len(self.members(view)), f"the view has {size} steps, not {len(self.members(view))}"
        return view

    def use_view(self):
        if view := self.choose_view():
            members = self.members(view)
            self.check_draws(view.view, self.seen_by(view.handle), members)
            met = {step.episode for step in members}
            firsts = [steps[0].id for steps in self.seen_by(view.handle).episodes() if steps[0].episode in met]
            assert [episode.ids[0] for episode in view.view.episodes()] == firsts, "the view has other episodes"

    def pickle_view(self):
        if view := self.choose_view():
            self.flush_all()
            if self.choose_view(view) and (view.episodes is None or len(self.writers) == 1):
                twin = pickle.loads(pickle.dumps(view.view))
                with twin._store:
                    assert len(twin) == len(self.members(view)), "the view's pickle has other steps"

    def check_draws(self, source, seen, members):
        """By chance, a draw misses one of up to 30 starts less than once in 10^9 checks."""
        length = pick(self.rng, 1, 3, 12)
        runs = {step: steps[at : at + length] for steps in seen.episodes() for at, step in enumerate(steps)}
        starts = [step for step in members if seen.priorities[step] > 0 and len(runs[step]) == length]
        if not starts:
            with pytest.raises(replaydb.EmptyError):
                source.sample_sequences(1, length)
            return
        n = 50 * len(starts) if len(starts) <= 30 else 200
        batch = source.sample(n) if length == 1 else source.sample_sequences(n, length)
        drawn = set(map(tuple, batch["t"].reshape(n, length).tolist()))
        valid = {tuple(later.t for later in runs[step]) for step in starts}
        assert drawn == valid if len(starts) <= 30 else drawn <= valid, f"the draw differs by {drawn ^ valid}"

    def read(self):
        handle = self.choose(self.handles)
        seen = self.seen_by(handle)
        if seen.steps:
            batch = handle.store[:]
            assert batch["t"].tolist() == [step.t for step in seen.steps]
            assert batch["label"].tolist() == [seen.labels[step] for step in seen.steps]
            self.check_draws(handle.store, seen, seen.steps)
            if self.alpha:
                assert handle.store.priorities(batch.ids).tolist() == [seen.priorities[step] for step in seen.steps]

    def goals(self):
        """Hindsight replay remembers where the steps of long episodes are."""
        handle = self.choose(self.handles)
        episodes = self.seen_by(handle).episodes()
        for steps in self.some(episodes, 4):
            at = self.rng.integers(len(steps))
            ids, fractions = np.array([pick(self.rng, *steps).id]), np.array([(at + 0.5) / len(steps)])
            (goal,) = handle.store._core.episode_steps(ids, fractions, "episode")
            assert goal == steps[at].id or (goal == -1 and not steps[-1].ends)

    def start_epoch(self):
        view = self.choose_view() if self.rng.random() < 0.6 else None
        handle = view.handle if view else self.choose(self.handles)
        steps = self.members(view) if view else self.seen_by(handle).steps
        n, shuffle = pick(self.rng, 1, 3, self.capacity // 4), pick(self.rng, False, True)
        self.note("n", n, "shuffle", shuffle)
        batches = (view.view if view else handle.store).epoch(n, shuffle=shuffle, prefetch=pick(self.rng, 0, 2))
        assert len(batches) == -(-len(steps) // n)
        self.epochs = [*self.epochs[-2:], Epoch(batches, handle, n, shuffle, steps)]

    def advance_epoch(self):
        if not self.epochs:
            return
        epoch = pick(self.rng, *self.epochs)
        self.note("the epoch of", epoch.handle.name, "n", epoch.n)
        if epoch.replaced_by == "restore" and epoch.left:
            with pytest.raises(replaydb.NotFoundError):
                next(epoch.batches, None)
            self.epochs.remove(epoch)
            return
        live = set() if epoch.replaced_by else set(self.seen_by(epoch.handle).steps)
        left = [step.t for step in epoch.left if step in live]
        given = next(epoch.batches, {"t": np.zeros(0)})["t"].tolist()
        expected = [t for t in given if t in left] if epoch.shuffle else left[: epoch.n]
        assert given == expected and len(set(given)) == len(left[: epoch.n]), f"the epoch gave {given} of {left}"
        epoch.left = [step for step in epoch.left if step in live and step.t not in given]
        if not epoch.left:
            assert next(epoch.batches, None) is None, "the epoch goes on"
            self.epochs.remove(epoch)

    def drop_episodes(self):
        self.flush_all()
        handle = self.choose(self.writers)
        found, numbers = self.choose_episodes(handle)
        # A view that has not seen the dropped steps may take their stream's later ones for its episode.
        for view in [view for view in self.views if numbers & (view.episodes or set())]:
            self.choose_view(view)
        kept = [step for step in self.committed.steps if step.episode not in numbers]
        assert handle.store.drop_episodes(found) == len(self.committed.steps) - len(kept)
        self.committed = Contents(kept, self.committed.labels, self.committed.priorities)
        for writer in self.writers:
            writer.open_episodes = {key: n for key, n in writer.open_episodes.items() if n not in numbers}

    def checkpoint(self):
        if not self.shared and self.committed.steps:
            self.flush_all()
            name = pick(self.rng, "a", "b", "c")
            self.note(name)
            self.choose(self.writers).store.checkpoint(name)
            self.checkpoints[name] = self.committed

    def restore(self):
        if self.checkpoints:
            name = pick(self.rng, *self.checkpoints)
            self.note(name)
            self.choose(self.writers).store.restore(name)
            self.replace_steps("restore", self.checkpoints[name])
            # The model cannot tell which ids a view of episodes has kept, so it cannot predict it after a restore.
            self.views = [view for view in self.views if view.episodes is None]

    def clear(self):
        if not self.shared:
            self.choose(self.writers).store.clear()
            self.replace_steps("clear", Contents())

    def replace_steps(self, call, contents):
        self.committed = contents
        for writer in self.writers:
            writer.pending, writer.open_episodes = Contents(), {}
        for epoch in self.epochs:
            epoch.replaced_by = call

    def perform(self, operation):
        self.log.append(operation)
        getattr(self, operation)()
        for handle in self.handles:
            assert len(handle.store) == len(self.seen_by(handle).steps)

    def finish(self):
        self.flush_all()
        for view in list(self.views):
            self.choose_view(view)
        self.perform("read")

    def close(self):
        for epoch in self.epochs:
            epoch.batches.close()
        for handle in self.handles:
            handle.store.close()
