"""Random fields, and environments that produce their steps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

import replaydb

DTYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
ARRAY_AGENTS = 5  # no other field has a first axis of this size


@dataclass(frozen=True)
class Column:
    kind: str
    shape: tuple  # as read back; a first axis of None is variable
    dtype: str
    draw: Callable  # the value after the given one, or a first value after None
    stored: Callable = np.asarray  # what is read back
    options: dict = field(default_factory=dict)  # of its replaydb.Field
    optional: bool = False
    agent: str | None = None
    row_per_agent: bool = False

    def declaration(self):
        return replaydb.Field(**{"shape": self.shape, "dtype": self.dtype, **self.options}, optional=self.optional)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_bits(rng, shape, dtype):
    """Any bit pattern, NaNs and subnormals included."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def vector(rng):
    shape, dtype = pick(rng, (), (1,), (7,), (2, 3), (40,), (300,), (2, 1, 3, 2)), pick(rng, *DTYPES)
    return Column("vector", shape, dtype, lambda _: random_bits(rng, shape, dtype))


def variable(rng):
    rest, dtype, longest = pick(rng, (), (3,), (80,)), pick(rng, "uint8", "int64", "float32"), pick(rng, 3, 12, 60)
    return Column("variable", (None, *rest), dtype, lambda _: random_bits(rng, (rng.integers(longest), *rest), dtype))


def halved(rng):
    shape, dtype = pick(rng, (7,), (100,), (20, 30)), pick(rng, "float32", "float64")
    return Column(
        "float16",
        shape,
        dtype,
        lambda _: rng.normal(0, 100, shape).astype(dtype),
        lambda value: value.astype(np.float16).astype(dtype),
        {"store_as": "float16"},
    )


def stack(rng, frame=None, depth=None, axis=None, dtype=None):
    """Frames that drift, repeat or are noise, joined as frame-stacking wrappers join them."""
    axis = pick(rng, 0, -1) if axis is None else axis
    height, width, channels = pick(rng, 12, 24, 40), pick(rng, 16, 33), pick(rng, 1, 3)
    frame = frame or ((channels, height, width) if axis == 0 else (height, width, channels))
    depth, dtype = depth or pick(rng, 1, 2, 3, 4), dtype or pick(rng, "uint8", "uint8", "float32")
    noise, zero_padded = pick(rng, 0.0, 0.1, 1.0), pick(rng, False, True)

    def new_frame(last):
        if rng.random() < noise:
            return random_bits(rng, frame, dtype)
        drifted = last.copy()
        if rng.random() < 0.9:
            drifted.flat[rng.integers(drifted.size, size=4)] = rng.integers(1, 256)
        return drifted

    def draw(previous):
        if previous is None:
            first = new_frame(np.full(frame, rng.integers(256), dtype))
            return np.concatenate([np.zeros_like(first) if zero_padded else first] * (depth - 1) + [first], axis)
        frames = np.split(previous, depth, axis)
        return np.concatenate([*frames[1:], new_frame(frames[-1])], axis)

    shape = list(frame)
    shape[axis] *= depth
    return Column("stack", tuple(shape), dtype, draw)


def reduced(rng):
    """A grey stack enlarged to colour at twice the size, which the reducers must turn back exactly."""
    axis = pick(rng, 0, -1)
    small = stack(rng, (1, 20, 24) if axis == 0 else (20, 24, 1), pick(rng, 1, 4), axis, "uint8")
    repeats = (3, 2, 2) if axis == 0 else (2, 2, 3)

    def shrink(value):
        return value[tuple(slice(None, None, count) for count in repeats)]

    def draw(previous):
        value = small.draw(None if previous is None else shrink(previous))
        for index, count in enumerate(repeats):
            value = value.repeat(count, index)
        return value

    added_shape = tuple(side * count for side, count in zip(small.shape, repeats, strict=True))
    return Column(
        "reduced", small.shape, "uint8", draw, shrink, {"shape": added_shape, "grayscale": True, "resize": (20, 24)}
    )


TEXTS = ("push", "lift", "", "pousser à gauche 🤖", "a\0b", "long " * 300)


def text(rng):
    return Column("text", (), "str", lambda last: last if last and rng.random() < 0.8 else pick(rng, *TEXTS), str)


def label(rng):
    """A column with few distinct values, so that a filter on it matches some steps and not others."""
    dtype = pick(rng, "int8", "int64", "uint16", "float32", "float16")
    return Column("label", (), dtype, lambda _: np.asarray(rng.integers(4), dtype))


def any_column(rng):
    return pick(rng, vector, vector, stack, stack, variable, halved, reduced, text, label)(rng)


class Schema:
    """`agents` has the keys of dict flags, the rows of array flags, or just None."""

    def __init__(self, rng):
        self.rng = rng
        self.style = pick(rng, "single", "single", "dict", "array")
        self.agents = {"single": [None], "dict": ["a", "b", "c"], "array": list(range(ARRAY_AGENTS))}[self.style]
        self.has_next = rng.random() < 0.75
        self.flags = pick(rng, ["terminated", "truncated"], ["terminated", "truncated"], ["done"], ["is_last"])
        has_reward = self.style != "single" or rng.random() < 0.9
        if self.style == "single" and rng.random() < 0.1:
            self.flags = []
        self.allows_n_step = self.has_next and has_reward and bool(self.flags)
        self.reward_per_agent = self.style if self.style != "single" and rng.random() < 0.8 else None
        self.episode_length = pick(rng, 2, 6, 25, 200)

        self.observed = self._observations()
        self.columns = dict(self.observed)
        if self.has_next:
            self.columns.update({f"next_{name}": column for name, column in self.observed.items()})
        self.drawn = {"action": vector(rng), "tag": replace(pick(rng, label, text)(rng), optional=rng.random() < 0.3)}
        for index in range(rng.integers(3)):
            self.drawn[f"info.level.x{index}"] = replace(any_column(rng), optional=rng.random() < 0.5)
        if has_reward:
            reward = Column("reward", (), pick(rng, "float32", "float64"), None)
            for name, column in (
                self._per_agent("reward", reward) if self.reward_per_agent else {"reward": reward}
            ).items():
                self.drawn[name] = replace(column, draw=self._reward_drawer(column))
        self.columns.update(self.drawn)
        for flag in self.flags:
            self.columns.update(self._per_agent(flag, Column("flag", (), pick(rng, "bool", "bool", "float32"), None)))

    def set_late(self, late):
        """Sets the columns that `add_field` has added."""
        for columns in (self.columns, self.drawn):
            for name in [name for name in columns if name.startswith("late")]:
                del columns[name]
            columns.update(late)

    def _reward_drawer(self, column):
        """Rewards are multiples of a quarter, so that an episode's return is exact in any order of summing."""
        return lambda _: np.asarray(self.rng.integers(-8, 9, column.shape) / 4, column.dtype)

    def _per_agent(self, name, column):
        if self.style == "dict":
            return {f"{name}.{agent}": replace(column, agent=agent, optional=agent != "a") for agent in self.agents}
        if self.style == "array":
            return {name: replace(column, shape=(ARRAY_AGENTS, *column.shape), row_per_agent=True)}
        return {name: column}

    def _observations(self):
        rng = self.rng
        if self.style == "dict":
            columns = self._per_agent("obs", any_column(rng))
        elif self.style == "array":
            shape = (ARRAY_AGENTS, pick(rng, 2, 200))
            columns = {
                "obs": Column(
                    "rows", shape, "float32", lambda _: random_bits(rng, shape, "float32"), row_per_agent=True
                )
            }
        elif rng.random() < 0.5:
            columns = {"obs": any_column(rng)}
        else:
            columns = {"obs.main": any_column(rng), "obs.aux.x": replace(any_column(rng), optional=rng.random() < 0.5)}
        if rng.random() < 0.25:
            columns["state"] = any_column(rng)
        return columns

    def declarations(self):
        """Declares only the fields that cannot be inferred from the first step."""
        return {
            name: column.declaration()
            for name, column in self.columns.items()
            if not name.startswith(("next_", "late")) and (column.optional or column.options or None in column.shape)
        }

    def stored(self, step):
        return {name: self.columns[name].stored(value) for name, value in step.items()}

    def __repr__(self):
        return ", ".join(
            f"{name}: {column.kind} {column.dtype}{list(column.shape)}{'?' * column.optional}"
            for name, column in self.columns.items()
        )


class Environment:
    """Produces one stream's steps, by dotted name. The first agent lasts the episode; the others come and go."""

    def __init__(self, schema):
        self.schema = schema
        self.rng = schema.rng
        self.reset()

    def reset(self):
        self.observation = self._observe({})
        self.playing = {agent for agent in self.schema.agents if self.rng.random() < 0.7} | {self.schema.agents[0]}

    def _observe(self, previous):
        return {
            name: column.draw(previous.get(name))
            for name, column in self.schema.observed.items()
            if not self._goes_missing(column)
        }

    def _goes_missing(self, column):
        return column.optional and column.agent is None and self.rng.random() < 0.3

    def step(self):
        schema, rng = self.schema, self.rng
        following = self._observe(self.observation)
        step = dict(self.observation)
        if schema.has_next:
            step.update({f"next_{name}": value for name, value in following.items()})
        step.update(
            {name: column.draw(None) for name, column in schema.drawn.items() if not self._goes_missing(column)}
        )
        over = rng.random() < 1 / schema.episode_length
        ending = {agent for agent in schema.agents[1:] if rng.random() < 0.15} | set(schema.agents if over else ())
        step.update(self._flags(ending))
        step = {name: value for name, value in step.items() if schema.columns[name].agent in {None, *self.playing}}

        self.observation = following
        self.playing = (self.playing - ending) | {agent for agent in schema.agents if rng.random() < 0.15}
        self.playing -= {agent for agent in schema.agents[1:] if rng.random() < 0.05}  # gone without a flag
        if over:
            self.reset()
        return step

    def _flags(self, ending):
        schema = self.schema
        reason = {agent: pick(self.rng, *schema.flags) for agent in schema.agents if agent in ending and schema.flags}
        flags = {}
        for name, column in schema.columns.items():
            if column.kind == "flag":
                flag = name.split(".")[0]
                raised = (
                    [reason.get(agent) == flag for agent in schema.agents]
                    if column.row_per_agent
                    else reason.get(column.agent) == flag
                )
                flags[name] = np.asarray(raised, column.dtype)
        return flags
