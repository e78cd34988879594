"""A replay buffer as plain Python lists: the behaviour that a store must have, with none of its machinery."""

import copy
import itertools
from dataclasses import dataclass, field

import numpy as np

END_FLAGS = ("terminated", "truncated", "done", "dones", "is_last")


def top(name):
    return name.split(".")[0]


@dataclass(eq=False)
class Step:
    values: dict  # by dotted name, as they are to be read back; an absent field is missing
    added: dict  # as they were before any update
    stream: tuple  # writer, stream
    previous: "Step | None"  # in its stream
    episode: int
    is_first: bool
    ends: bool
    id: int | None = None  # the store chooses it


@dataclass
class Contents:
    """What a checkpoint records."""

    steps: list = field(default_factory=list)
    priorities: dict = field(default_factory=dict)
    largest_priority: float = 1.0
    added: int = 0
    newest: dict = field(default_factory=dict)  # step by stream
    open_streams: set = field(default_factory=set)
    late: dict = field(default_factory=dict)  # the added columns, by name
    saved_values: dict = field(default_factory=dict)  # by step; in a checkpoint only

    def snapshot(self):
        return Contents(**{name: copy.copy(value) for name, value in vars(self).items()})

    def values_of(self, step):
        return self.saved_values.get(step, step.values)

    def episodes(self):
        """Lists of steps, in the order of their first steps."""
        grouped = {}
        for step in self.steps:
            grouped.setdefault(step.episode, []).append(step)
        return list(grouped.values())

    def closed_episodes(self):
        """The episodes that have ended, or that a later step of their stream follows."""
        followed = {step.previous for step in self.steps}
        return [steps for steps in self.episodes() if steps[-1].ends or steps[-1] in followed]

    def runs(self, length, across_episodes=False):
        """For each step, the steps that follow it in its stream, itself included, up to `length`."""
        runs = {}
        successors = {}
        for step in reversed(self.steps):
            runs[step] = [step, *runs.get(successors.get(step), ())][:length]
            if step.previous and (across_episodes or step.previous.episode == step.episode):
                successors[step.previous] = step
        return runs


@dataclass
class Checkpoint:
    contents: Contents
    state: bytes | None
    named: bool
    capacity: int
    writer: int


class Model:
    def __init__(self, schema, capacity):
        self.schema = schema
        self.capacity = capacity
        self.live = Contents()
        self.checkpoints = {}  # by name, oldest first
        self._episode_numbers = itertools.count()

    def add(self, stream, values, priority=None):
        live = self.live
        previous = live.newest.get(stream)
        continues = stream in live.open_streams and follows(previous.added, values)
        step = Step(
            values=values,
            added=values,
            stream=stream,
            previous=previous,
            episode=previous.episode if continues else next(self._episode_numbers),
            is_first=not continues,
            ends=self._ends_episode(values),
        )
        live.steps.append(step)
        live.newest[stream] = step
        (live.open_streams.discard if step.ends else live.open_streams.add)(stream)
        self.set_priority(step, live.largest_priority if priority is None else priority)
        live.added += 1
        self.keep_last(self.capacity)
        return step

    def set_priority(self, step, priority):
        self.live.priorities[step] = priority
        self.live.largest_priority = max(self.live.largest_priority, priority)

    def keep_last(self, count):
        del self.live.steps[: max(len(self.live.steps) - count, 0)]

    def drop_episodes(self, episodes):
        dropped = {step for episode in episodes for step in episode}
        self.live.steps = [step for step in self.live.steps if step not in dropped]

    def end_episode(self, writer, stream=None):
        self.live.open_streams -= {
            key for key in self.live.open_streams if key[0] == writer and stream in (None, key[1])
        }

    def interrupt(self):
        """A reopen or restore: only a `next_` field can show that an episode goes on."""
        if not self.schema.has_next:
            self.live.open_streams.clear()

    def checkpoint(self, writer, name, state, named):
        self.checkpoints.pop(name, None)
        self.checkpoints[name] = Checkpoint(self.live.snapshot(), state, named, self.capacity, writer)
        self.checkpoints[name].contents.saved_values = {step: step.values for step in self.live.steps}
        for old in [name for name, checkpoint in self.checkpoints.items() if not checkpoint.named][:-2]:
            del self.checkpoints[old]

    def restore(self, writer, name, cut):
        """The writer takes over the streams of the one that made the checkpoint."""
        checkpoint = self.checkpoints[name]
        self.live = live = checkpoint.contents.snapshot()
        while live.saved_values:
            step, step.values = live.saved_values.popitem()
        self.schema.set_late(live.late)
        if len(live.steps) > self.capacity:
            self.capacity = checkpoint.capacity
        swap = {writer: checkpoint.writer, checkpoint.writer: writer}
        live.newest = {(swap.get(owner, owner), stream): step for (owner, stream), step in live.newest.items()}
        live.open_streams = {(swap.get(owner, owner), stream) for owner, stream in live.open_streams}
        if cut:
            self.interrupt()

    def clear(self, checkpoints):
        self.live = Contents(added=self.live.added, largest_priority=self.live.largest_priority, late=self.live.late)
        if checkpoints:
            self.checkpoints.clear()

    def n_step(self, run, gamma):
        """The transition that starts a run of steps, and the discount of each reward field."""
        values = dict(run[0].values)
        discounts = {}
        self._take_outcome(values, run[-1], list(self.schema.columns))
        if self.schema.reward_per_agent == "array":
            parts = [self._agents_part(run, agent) for agent in self.schema.agents]
            values["reward"] = np.array([discounted(part, "reward", gamma)[a] for a, part in enumerate(parts)])
            discounts["reward"] = np.array([gamma ** len(part) for part in parts])
            for name, column in self.schema.columns.items():
                if column.row_per_agent and is_outcome(name):
                    values[name] = np.stack([part[-1].values[name][a] for a, part in enumerate(parts)])
        elif self.schema.reward_per_agent == "dict":
            for agent in self.schema.agents:
                part = self._agents_part(run, agent)
                names = [name for name, column in self.schema.columns.items() if column.agent == agent]
                self._take_outcome(values, (part or run)[len(part) - 1 if part else 0], names)
                if part:
                    values[f"reward.{agent}"] = discounted(part, f"reward.{agent}", gamma)
                    discounts[f"reward.{agent}"] = gamma ** len(part)
        elif "reward" in values:
            values["reward"] = discounted(run, "reward", gamma)
            discounts["reward"] = gamma ** len(run)
        return values, discounts

    @staticmethod
    def _take_outcome(values, last, names):
        for name in filter(is_outcome, names):
            values.pop(name, None)
            if name in last.values:
                values[name] = last.values[name]

    def _agents_part(self, run, agent):
        part = []
        for step in run:
            flags = self._flags(step.values, agent)
            if not flags:
                break
            part.append(step)
            if any(flags):
                break
        return part

    def _flags(self, values, agent):
        """An agent's end flags; none if it is absent."""
        flags = []
        for name, value in values.items():
            column = self.schema.columns[name]
            if top(name) in END_FLAGS and (column.row_per_agent or column.agent == agent):
                flags.append(bool(value[agent] if column.row_per_agent else value))
        return flags

    def _ends_episode(self, values):
        present = [flags for agent in self.schema.agents if (flags := self._flags(values, agent))]
        return bool(present) and all(map(any, present))


def is_outcome(name):
    return name.startswith("next_") or top(name) in END_FLAGS


def as_bytes(value):
    return value.encode() if isinstance(value, str) else value.tobytes()


def follows(previous, values):
    return all(
        as_bytes(previous[f"next_{name}"]) == as_bytes(value)
        for name, value in values.items()
        if f"next_{name}" in previous
    )


def discounted(steps, name, gamma):
    return sum(gamma**k * step.values[name].astype(np.float64) for k, step in enumerate(steps))


def total_reward(steps):
    return sum(float(value.sum()) for step in steps for name, value in step.values.items() if top(name) == "reward")
