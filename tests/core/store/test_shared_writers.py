"""Several writers whose uncommitted steps overlap in time, so that each commit moves the other writers' steps."""

import numpy as np
import pytest

FRAMES = np.random.default_rng(0).integers(0, 256, (2000, 24, 24), np.uint8)


class Writer:
    """Writes one endless episode, and updates only its own steps, so their priorities are known."""

    def __init__(self, store, label):
        self.store = store
        self.label = label
        self.priorities = []

    def add(self, rng):
        t = len(self.priorities) + np.arange(rng.integers(1, 20))
        priorities = rng.integers(1, 100, len(t))
        stacks = FRAMES[(500 * self.label + t[:, None] + np.arange(5)) % len(FRAMES)]
        step = {"label": np.full(len(t), self.label), "t": t, "obs": stacks[:, :4], "next_obs": stacks[:, 1:]}
        self.store.extend(step, priority=priorities)
        self.priorities.extend(priorities)

    def own_steps(self):
        steps = self.store.read(slice(None), fields=["label", "t"])
        own = steps["label"] == self.label
        return steps.ids[own], steps["t"][own]

    def update(self, rng):
        ids, times = self.own_steps()
        for index in rng.permutation(len(ids))[:10]:
            priority = rng.integers(1, 100)
            if self.store.update_priorities([ids[index]], [priority]):
                self.priorities[times[index]] = priority

    def flush(self, _):
        self.store.flush()

    def check(self, _):
        ids, times = self.own_steps()
        assert times.tolist() == list(range(len(self.priorities) - len(times), len(self.priorities)))
        actual = self.store.priorities(ids)
        live = ~np.isnan(actual)  # a background commit may have evicted some since
        np.testing.assert_allclose(actual[live], np.array(self.priorities)[times[live]], rtol=1e-5)
        windows = self.store.sample_sequences(8, 5, pad=True)
        assert (np.diff(windows["t"]) == 1)[windows.mask[:, 1:]].all()
        assert (windows["obs"][:, :, 0] == FRAMES[(500 * windows["label"] + windows["t"]) % len(FRAMES)])[
            windows.mask
        ].all()


@pytest.mark.parametrize("capacity", [30, 300, 10_000])
@pytest.mark.parametrize("seed", range(2))
def test_every_step_keeps_its_frames_links_and_priority(open_store, capacity, seed):
    rng = np.random.default_rng(seed)
    settings = {"capacity": capacity, "shared": True, "priority_alpha": 1.0, "priority_eps": 0, "memory": "1MiB"}
    writers = [Writer(open_store(**settings), label) for label in range(3)]
    for writer in writers:
        writer.add(rng)
    for _ in range(200):
        rng.choice([Writer.add, Writer.add, Writer.update, Writer.flush, Writer.check])(rng.choice(writers), rng)
    for writer in writers:
        writer.flush(rng)
    for store in (*(writer.store for writer in writers), open_store(**settings)):
        steps = store[:]
        expected = [writers[label].priorities[t] for label, t in zip(steps["label"], steps["t"], strict=True)]
        assert len(expected) == min(capacity, sum(len(writer.priorities) for writer in writers))
        np.testing.assert_allclose(store.priorities(steps.ids), expected, rtol=1e-5)
        assert store.stats()["total_mass"] == pytest.approx(sum(expected))
        assert store.stats()["episodes"] == len(set(steps["label"].tolist()))
