"""The operations of the model test that edit stored steps or filter them."""

import operator
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest

import replaydb
from support import model_checks
from support.batches import assert_identical, flatten, nest
from support.model import top
from support.random_schema import TEXTS, any_column, label, pick

WEIGHTS = {
    "update": 12, "bad_update": 1, "fill_journal": 0.7, "add_field": 2, "drop_episodes": 5, "make_view": 5,
    "use_view": 12, "offsets": 4, "get_sequences": 2, "epoch": 3, "merge": 1,
}  # fmt: skip
OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
OPERATORS |= {">=": operator.ge, "in": lambda value, values: any(value == other for other in values)}
MATCHES = {"any": any, "all": all, "last": operator.itemgetter(-1)}


@dataclass(eq=False)
class View:
    view: replaydb.View
    store: replaydb.Store
    where: list
    episodes: set | None  # the model's numbers

    def has(self, step):
        passes = all(name in step.values and OPERATORS[test](step.values[name], x) for name, test, x in self.where)
        return passes and (self.episodes is None or step.episode in self.episodes)


class Changes:
    """The editing operations of `Run`, the model test's state machine."""

    def some(self, items, most):
        return [items[index] for index in self.rng.integers(len(items), size=self.rng.integers(1, most + 1))]

    def update(self):
        rng, steps = self.rng, self.model.live.steps
        if not steps:
            return
        names = set(self.some([name for name, column in self.schema.columns.items() if column.kind != "flag"], 3))
        names |= set(pick(rng, [], ["tag"], list(self.model.live.late)))
        columns = {name: self.schema.columns[name] for name in sorted(names)}
        # An agent's values mean nothing without its flags.
        steps = [step for step in steps if all(name in step.values for name in columns if columns[name].agent)]
        chosen = self.some(steps, pick(rng, 1, 8, 200)) if steps else []
        gone = sorted(self.ids - {step.id for step in self.model.live.steps})[-2:]
        ids = [step.id for step in chosen] + gone + [-1]
        shared = {name: column.draw(None) for name, column in columns.items() if rng.random() < 0.3}
        rows = [{name: column.draw(None) for name, column in columns.items()} | shared for _ in ids]
        self.note(list(columns), "for all", list(shared), "ids", ids)
        arrays = flatten(self.stacked(rows))
        assert self.store.update(ids, nest({name: shared.get(name, arrays[name]) for name in columns})) == len(
            set(chosen)
        )
        for step, row in zip(chosen, rows, strict=False):
            step.values = step.values | self.schema.stored(row)

    def bad_update(self):
        if steps := self.model.live.steps:
            fault = pick(self.rng, {"action": np.zeros((1, 11))}, {"stranger": 0}, {"action": "text"})
            with pytest.raises(replaydb.SchemaError, match=next(iter(fault))):
                self.store.update([steps[0].id], tag=self.schema.columns["tag"].draw(None), **fault)

    def fill_journal(self):
        """Makes so many updates that the next ones fold the journal."""
        self.add_field("late_wide", label(self.rng), np.zeros(120, np.float32))
        if steps := self.model.live.steps:
            values = self.rng.random((5000, 120), np.float32)
            self.store.update(np.resize([step.id for step in steps], len(values)), late_wide=values)
            for index, row in enumerate(values):
                steps[index % len(steps)].values = steps[index % len(steps)].values | {"late_wide": row}

    def add_field(self, name=None, column=None, like=None):
        live = self.model.live
        name = name or f"late{self.rng.integers(4)}"
        if not self.has_fields:
            return
        column = column or pick(self.rng, any_column, label)(self.rng)
        if like is not None:
            column = replace(column, kind="vector", shape=like.shape, dtype=like.dtype.name, draw=lambda _: like)
        live.late = live.late | {name: live.late.get(name, replace(column, optional=True))}
        self.note(name, live.late[name].kind, live.late[name].shape)
        self.store.add_field(name, live.late[name].declaration())
        self.schema.set_late(live.late)

    def drop_episodes(self):
        episodes = self.model.live.episodes()
        indices = self.some(range(len(episodes)), pick(self.rng, 1, 3, 20)) if episodes else []
        ids = [pick(self.rng, *episodes[index]).id for index in indices]
        self.note([(episodes[index][0].id, len(episodes[index])) for index in indices])
        found = list(self.store.episodes(**pick(self.rng, {"numbers": indices}, {"ids": [*ids, -1]})))
        assert [episode.number for episode in found] == sorted(set(indices))
        dropped = {episodes[index][0].episode for index in indices}
        for kept in [view for view in self.views if dropped & (view.episodes or set())]:
            if self.is_usable(kept):  # this shows the view the steps, so that it notices their drop
                kept.episodes -= dropped
        assert self.store.drop_episodes(found) == sum(len(episodes[index]) for index in set(indices))
        self.model.drop_episodes([episodes[index] for index in indices])

    def clause(self):
        columns = self.schema.columns
        tested = [name for name in columns if columns[name].kind in ("label", "text") and not name.startswith("late")]
        name, test = pick(self.rng, "tag", *tested), pick(self.rng, *OPERATORS)
        values = TEXTS if columns[name].kind == "text" else (0, 1, 2, 3, 1.5, True)
        return name, test, self.some(values, 3) if test == "in" else pick(self.rng, *values)

    def make_view(self):
        where = [self.clause() for _ in range(pick(self.rng, 0, 1, 1, 2))]
        named = self.some(self.model.live.steps, 6) if self.model.live.steps and self.rng.random() < 0.4 else None
        self.note(where, named and [step.id for step in named])
        view = self.store.view(where=where, episodes=named and self.store.episodes(ids=[step.id for step in named]))
        self.views = [*self.views[-3:], View(view, self.store, where, named and {step.episode for step in named})]

    def is_usable(self, kept):
        """Among several writers, a view may say that it has lost an open episode."""
        if kept.store.closed:
            return False
        if kept.store is not self.store:
            self.store.flush()
        try:
            len(kept.view)
        except replaydb.NotFoundError as error:
            if not ("cannot tell" in str(error) and self.writer_count > 1):
                raise
            self.views.remove(kept)
            return False
        return True

    def forget_episode_views(self):
        """The model cannot tell which ids a view of episodes has seen, so it cannot predict it after a restore."""
        self.views = [view for view in self.views if view.episodes is None]

    def use_view(self):
        rng, live = self.rng, self.model.live
        for kept in filter(self.is_usable, [view for view in self.views if view.store is self.store]):
            self.note(kept.where, kept.episodes and list(kept.episodes))
            view, members = kept.view, [step for step in live.steps if kept.has(step)]
            assert len(view) == len(members)
            self.check_epoch(view, members)
            checks = self.sampling_checks(view, members)
            checks.steps(view.sample, 8, pick(rng, 1, 3) if self.schema.allows_n_step else 1, 0.9, 0.4, None)
            checks.sequences(3, pick(rng, 2, 5), pick(rng, False, True), pick(rng, False, True), 0.4, ["action"])
            match = pick(rng, None, *MATCHES)
            assert [(episode.number, episode.ids[0]) for episode in view.episodes(match=match)] == [
                (number, steps[0].id)
                for number, steps in enumerate(live.episodes())
                if MATCHES[match or "any"]([kept.has(step) for step in steps])
            ]
            if rng.random() < 0.1:
                twin = pickle.loads(pickle.dumps(view))
                assert len(twin) == len(members)
                twin._store.close()

    def check_epoch(self, source, members):
        n, shuffle = pick(self.rng, 7, 64, 5000), pick(self.rng, False, True)
        with source.epoch(n, shuffle=shuffle, prefetch=pick(self.rng, 0, 2), fields=["action", "tag"]) as epoch:
            batches = list(epoch)
            assert len(epoch) == len(batches) and all(len(batch.ids) == n for batch in batches[:-1])
        ids, by_id = (
            [step_id for batch in batches for step_id in batch.ids.tolist()],
            {step.id: step for step in members},
        )
        assert (sorted(ids) == sorted(by_id)) if shuffle else (ids == list(by_id))
        for batch in batches[:2]:
            rows = [by_id[step_id].values for step_id in batch.ids.tolist()]
            model_checks.check_rows(self.schema, batch, rows, fields=["action", "tag"])

    def epoch(self):
        if self.has_fields:
            self.check_epoch(self.store, self.model.live.steps)

    def offsets(self):
        if not (steps := self.model.live.steps):
            return
        names = sorted({top(name) for name in self.schema.columns})
        offsets = {name: self.rng.integers(-4, 9, pick(self.rng, 1, 2, 6)).tolist() for name in self.some(names, 2)}
        self.note(offsets)
        chosen = self.some(steps, 6)
        batch = self.store.get([step.id for step in chosen], offsets=offsets)
        episodes = {episode[0].episode: episode for episode in self.model.live.episodes()}
        assert batch.padded.keys() == offsets.keys()
        for name in names:
            places = [(episodes[step.episode], episodes[step.episode].index(step)) for step in chosen]
            wanted = [(episode, at + offset) for episode, at in places for offset in offsets.get(name, [0])]
            rows = [episode[min(max(at, 0), len(episode) - 1)].values for episode, at in wanted]
            leading = (len(chosen), len(offsets[name])) if name in offsets else (len(chosen),)
            part = replaydb.Batch({name: batch[name]})
            for attribute in ("lengths", "present"):
                setattr(part, attribute, {key: x for key, x in getattr(batch, attribute).items() if top(key) == name})
            model_checks.check_rows(self.schema, part, rows, fields=[name], leading=leading)
            if name in offsets:
                padded = [not 0 <= at < len(episode) for episode, at in wanted]
                assert_identical(batch.padded[name], np.reshape(padded, leading), f"padded[{name}]")

    def get_sequences(self):
        if steps := self.model.live.steps:
            chosen, length, across = self.some(steps, 6), pick(self.rng, 1, 4, 30), pick(self.rng, False, True)
            runs = self.model.live.runs(length, across)
            batch = self.store.get_sequences([step.id for step in chosen], length, across_episodes=across)
            model_checks.check_windows(self.schema, batch, [runs[step] for step in chosen], length)

    def merge(self):
        self.store.flush()
        steps, destination = self.model.live.steps, self.path.with_name(f"merged{len(self.log)}")
        capacity = pick(self.rng, None, len(steps) + 1)
        replaydb.merge([self.path, self.path], destination, capacity=capacity)
        with replaydb.open(destination, mode="r") as merged:
            expected = (steps * 2)[-(capacity or 0) :]
            assert len(merged) == len(expected)
            if steps:
                model_checks.check_rows(self.schema, merged[:], [step.values for step in expected])
        assert replaydb.verify(destination, full=True)["problems"] == []
