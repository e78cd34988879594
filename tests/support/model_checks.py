"""Compares what a handle returns with the model's contents."""

from types import SimpleNamespace

import numpy as np
import pytest

import replaydb
from support.batches import assert_identical, flatten
from support.model import top, total_reward


def check_rows(schema, batch, rows, *, fields=None, summed=False, leading=None):
    """`rows` has the values of each step in row-major order, and {} for padding."""
    leading = leading or batch.ids.shape
    actual = flatten(batch)
    columns = {name: column for name, column in schema.columns.items() if fields is None or top(name) in fields}
    assert actual.keys() == columns.keys(), f"got the fields {sorted(actual)}, not {sorted(columns)}"
    assert batch.present.keys() == {name for name, column in columns.items() if column.optional}
    assert batch.lengths.keys() == {name for name, column in columns.items() if None in column.shape}
    for name, column in columns.items():
        values = [row.get(name) for row in rows]
        shape = column.shape
        if column.optional:
            present = np.array([value is not None for value in values], bool)
            assert_identical(batch.present[name], present.reshape(leading), f"present[{name}]")
        if None in shape:
            lengths = np.array([0 if value is None else len(value) for value in values], np.int64)
            assert_identical(batch.lengths[name], lengths.reshape(leading), f"lengths[{name}]")
            shape = (lengths.max(initial=0), *shape[1:])
        if column.kind == "text":
            assert actual[name].dtype == object and actual[name].shape == leading, name
            assert actual[name].ravel().tolist() == [value or "" for value in values], name
            continue
        expected = np.zeros((len(rows), *shape), column.dtype)
        for index, value in enumerate(values):
            if value is not None:
                expected[(index, slice(len(value))) if shape else index] = value
        expected = expected.reshape(leading + shape)
        assert actual[name].flags.c_contiguous and actual[name].flags.writeable, name
        if summed and top(name) == "reward":
            np.testing.assert_allclose(actual[name], expected, atol=1e-5, err_msg=name, strict=True)
        else:
            assert_identical(actual[name], expected, name)


def check_steps(schema, batch, steps, values_of=lambda step: step.values):
    check_rows(schema, batch, [values_of(step) for step in steps])
    assert_identical(batch.ids, np.array([step.id for step in steps], np.int64), "ids")
    assert_identical(batch.is_first, np.array([step.is_first for step in steps], bool), "is_first")


def check_contents(schema, store, contents):
    assert len(store) == len(contents.steps), f"len is {len(store)}, not {len(contents.steps)}"
    if contents.steps:
        columns = {
            name: column for name, column in schema.columns.items() if not name.startswith("late")
        } | contents.late
        check_steps(SimpleNamespace(columns=columns), store[:], contents.steps, contents.values_of)
    stats = store.stats()
    actual = stats["steps"], stats["added"], stats["episodes"]
    expected = len(contents.steps), contents.added, len(contents.episodes())
    assert actual == expected, f"steps, added and episodes are {actual}, not {expected}"


def check_episodes(schema, store, contents, rng):
    found, expected = list(store.episodes()), contents.episodes()
    np.testing.assert_equal(
        [(len(episode), episode.stream, episode.complete, episode.total_reward) for episode in found],
        [
            (len(steps), steps[0].stream[1], steps[0].is_first and steps[-1].ends, total_reward(steps))
            for steps in expected
        ],
    )
    for index in rng.permutation(len(found))[:4]:
        check_steps(schema, found[index].read(), expected[index])
        assert found[index].ids.tolist() == [step.id for step in expected[index]]


def check_windows(schema, batch, runs, length, fields=None):
    cells = [step for run in runs for step in run + [None] * (length - len(run))]
    for name, dtype, values in (
        ("ids", np.int64, [step.id if step else -1 for step in cells]),
        ("mask", bool, [bool(step) for step in cells]),
        ("is_first", bool, [bool(step and step.is_first) for step in cells]),
    ):
        assert_identical(getattr(batch, name), np.array(values, dtype).reshape(len(runs), length), name)
    check_rows(schema, batch, [step.values if step else {} for step in cells], fields=fields)


class SamplingChecks:
    """For one handle, or a view with these `members`. `masses` is None where it samples uniformly."""

    def __init__(self, model, store, masses, members=None):
        self.model = model
        self.store = store
        self.masses = masses or dict.fromkeys(model.live.steps, 1.0)
        if members is not None:
            self.masses = dict.fromkeys(self.masses, 0) | {step: self.masses[step] for step in members}
        self.uniform = masses is None
        self.by_id = {step.id: step for step in model.live.steps}

    def steps(self, sample, n, n_step, gamma, beta, fields):
        options = {"n_step": n_step, "gamma": gamma, "beta": beta, "fields": fields}
        drawable = [step for step in self.model.live.steps if self.masses[step] > 0]
        if not drawable:
            with pytest.raises(replaydb.EmptyError):
                sample(n, **options)
            return
        batch = sample(n, **options)
        drawn = self._drawn(batch, batch.ids, n, drawable, beta)
        runs = self.model.live.runs(n_step)
        rows, discounts = zip(*(self.model.n_step(runs[step], gamma) for step in drawn), strict=True)
        check_rows(self.model.schema, batch, rows, fields=fields, summed=n_step > 1)
        actual = flatten({"reward": batch.discount})
        for index, discount in enumerate(discounts):
            for name, expected in discount.items():
                assert actual[name].dtype == np.float32
                assert np.allclose(actual[name][index], expected, rtol=1e-6), f"discount of {name}, row {index}"
        self._check_reach(drawable, lambda many: self.store.sample(many, fields=["action"]).ids)

    def sequences(self, n, length, across_episodes, pad, beta, fields):
        options = {"across_episodes": across_episodes, "pad": pad}
        runs = self.model.live.runs(length, across_episodes)
        drawable = [step for step, run in runs.items() if (pad or len(run) == length) and self.masses[step] > 0]
        if not drawable:
            with pytest.raises(replaydb.EmptyError):
                self.store.sample_sequences(n, length, **options)
            return
        batch = self.store.sample_sequences(n, length, beta=beta, fields=fields, **options)
        drawn = self._drawn(batch, batch.ids[:, 0], n, drawable, beta)
        check_windows(self.model.schema, batch, [runs[first] for first in drawn], length, fields)
        self._check_reach(
            drawable, lambda many: self.store.sample_sequences(many, length, fields=["action"], **options).ids[:, 0]
        )

    def _drawn(self, batch, ids, n, drawable, beta):
        assert ids.shape == (n,)
        strays = set(ids.tolist()) - {step.id for step in drawable}
        assert not strays, f"the ids {strays} must not be drawn"
        drawn = [self.by_id[step_id] for step_id in ids.tolist()]
        least = min(mass for mass in self.masses.values() if mass > 0)
        weights = np.array([(self.masses[step] / least) ** -beta for step in drawn], np.float32)
        np.testing.assert_allclose(batch.weights, weights, rtol=1e-4, strict=True)
        return drawn

    def _check_reach(self, drawable, draw_ids):
        """Checks that every valid step is drawn. A correct sampler fails less than once in 10^9 checks."""
        if self.uniform and len(drawable) <= 40:
            assert set(draw_ids(25 * len(drawable)).tolist()) == {step.id for step in drawable}
