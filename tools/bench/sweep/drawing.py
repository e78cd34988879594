"""Random draws from a store within its budget, beside arrays and tensors in RAM."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from measure import Setup
from recordings import Array, Steps

import replaydb
from sweep import case
from sweep.case import EPISODE, Case, Cases

_random = np.random.default_rng(0)
_GAMMA = 0.99


def _draw(steps: Steps, n: int) -> Steps:
    return case.take(steps, _random.integers(case.count(steps), size=n))


def _n_step(steps: Any, first: Any, envs: int, select: Any) -> dict[str, Any]:
    """Sums three rewards, with arrays or with tensors."""
    last, reward, going = first, select(steps["reward"], first), ~select(steps["done"], first)
    for power in (1, 2):
        last = last + going * envs
        reward = reward + going * _GAMMA**power * select(steps["reward"], last)
        going = going & ~select(steps["done"], last)
    batch = {name: select(steps[name], first) for name in ("obs", "action")}
    return batch | {"reward": reward} | {name: select(steps[name], last) for name in ("next_obs", "done")}


def states(setup: Setup) -> Cases:
    steps = case.states(size := case.whole_episodes(setup, 1e6))
    with case.stored(setup.scratch / "store", steps) as store:
        view, members = store.view(where=[("reward", ">", 0.5)]), np.flatnonzero(steps["reward"] > 0.5)
        mix = replaydb.mix({"a": (store, 1), "b": (replaydb.open(store.path, mode="r"), 1)})

        def summed(n: int) -> Steps:
            return _n_step(steps, _random.integers(size - 2, size=n), 1, lambda values, at: values.take(at, axis=0))

        def shifted(n: int) -> Steps:
            at = _random.integers(size, size=n)
            chunks = np.minimum(at[:, None] + np.arange(16), (at // EPISODE * EPISODE + EPISODE - 1)[:, None])
            return case.take(steps, at) | {"action": steps["action"].take(chunks, axis=0)}

        def halves(n: int) -> Steps:
            first, second = _draw(steps, n // 2 + 1), _draw(steps, n // 2)
            return {name: np.concatenate([first[name], second[name]]) for name in steps}

        plain = functools.partial(_draw, steps)
        kinds: dict[str, tuple[Any, dict[str, Any], Any]] = {
            "": (store, {}, plain),
            ", n_step=3": (store, {"n_step": 3}, summed),
            ", one field": (store, {"fields": "reward"}, functools.partial(_draw, {"reward": steps["reward"]})),
            ", 16 offsets": (store, {"offsets": {"action": range(16)}}, shifted),
            ", last=N": (
                store,
                {"last": size // 2},
                functools.partial(_draw, case.rows(steps, slice(size // 2, None))),
            ),
            ", replace=False": (store, {"replace": False}, lambda n: case.take(steps, _random.choice(size, n, False))),
            ", of a view": (view, {}, lambda n: case.take(steps, members[_random.integers(len(members), size=n)])),
            ", of a mix": (mix, {}, halves),
        }
        for kind, (source, keywords, theirs) in kinds.items():
            for n in (1, 256, min(8192, size)) if not kind else (256, min(8192, size)):
                ours = functools.partial(source.sample, n, **keywords)
                yield Case(f"17 floats: sample({n}){kind}", ours, "NumPy", functools.partial(theirs, n))
        with store.batches(256) as batches:
            yield Case("17 floats: batches(256)", batches.__next__, "NumPy", functools.partial(plain, 256))

        def shuffled() -> None:
            order = _random.permutation(size)
            for first in range(0, size, 256):
                case.take(steps, order[first : first + 256])

        yield Case("17 floats: epoch(256)", lambda: sum(1 for _ in store.epoch(256)), "NumPy", shuffled)


def options(setup: Setup) -> Cases:
    """Priorities, padding, and stores past their budgets."""
    steps = case.states(size := case.whole_episodes(setup, 1e6))
    with case.stored(setup.scratch / "prioritized", steps, priority_alpha=0.6) as store:
        bounds = np.cumsum(np.ones(size))

        def weighted(n: int) -> Array:
            return bounds.searchsorted(_random.random(n) * bounds[-1])

        def padded(first: Array) -> Steps:
            at = first[:, None] + np.arange(16)
            mask = at // EPISODE == first[:, None] // EPISODE
            return case.take(steps, np.where(mask, at, 0)) | {"mask": mask}

        against, draw = "NumPy, with fixed sums", functools.partial(store.sample_sequences, 64, 16)
        sample = functools.partial(store.sample, 256)
        yield Case("prioritized sample(256)", sample, against, lambda: case.take(steps, weighted(256)))
        yield Case("prioritized windows, padded", lambda: draw(pad=True), against, lambda: padded(weighted(64)))
        yield Case(
            "prioritized windows, across episodes",
            lambda: draw(across_episodes=True),
            against,
            lambda: case.take(steps, np.minimum(weighted(64), size - 16)[:, None] + np.arange(16)),
        )
    for floats, count in ((17, 1), (64, 1), (64, 64), (200, 64)):
        wide = case.states(case.whole_episodes(setup, 2e7 / floats, count), floats, count)
        with case.stored(setup.scratch / f"{floats}-{count}", wide, count, memory="16MiB") as past:
            title = f"{floats} floats, {count} envs, past a budget of 16 MiB: sample(256)"
            yield Case(title, functools.partial(past.sample, 256), "NumPy", functools.partial(_draw, wide, 256))


def widths(setup: Setup) -> Cases:
    for floats, envs in ((32, 1), (32, 64), (48, 8), (64, 1), (100, 64), (111, 1), (128, 1), (376, 16)):
        steps = case.states(case.whole_episodes(setup, 2e7 / floats, envs), floats, envs)
        with case.stored(setup.scratch / f"{floats}-{envs}", steps, envs) as store:
            for n in (256, 8192):
                title = f"{floats} floats, {envs} envs: sample({n})"
                yield Case(title, functools.partial(store.sample, n), "NumPy", functools.partial(_draw, steps, n))


def envs(setup: Setup) -> Cases:
    import torch

    torch.set_num_threads(1)
    for count, floats, targets in ((4096, 200, (1, 0.8)), (1024, 87, (None, None)), (2048, 310, (None, None))):
        size = max(setup.scaled(4e7 / floats / count), 8) * count
        steps = case.states(size, floats, count)
        tensors = {name: torch.from_numpy(values) for name, values in steps.items()}

        outs = {id(tensor): tensor[:8192].clone() for tensor in tensors.values() if tensor.ndim > 1}

        def select(tensor: Any, at: Any, outs: dict[int, Any] = outs) -> Any:
            """Wide results are reused, or their page faults would be timed."""
            return torch.index_select(tensor, 0, at, out=outs.get(id(tensor)))

        def plain(tensors: Any = tensors, size: int = size, select: Any = select) -> Any:
            at = torch.randint(size, (8192,))
            return {name: select(values, at) for name, values in tensors.items()}

        def summed(tensors: Any = tensors, size: int = size, count: int = count, select: Any = select) -> Any:
            return _n_step(tensors, torch.randint(size - 2 * count, (8192,)), count, select)

        with case.stored(setup.scratch / str(count), steps, count) as store:
            title, sample = f"{count:,} envs, {floats} floats: sample(8192)", functools.partial(store.sample, 8192)
            yield Case(title, sample, "index_select", plain, targets[0])
            yield Case(f"{title}, n_step=3", functools.partial(sample, n_step=3), "index_select", summed, targets[1])


def windows(setup: Setup) -> Cases:
    for floats, count in ((17, 1), (17, 64), (64, 1)):
        steps = case.states(size := case.whole_episodes(setup, 1e7 / floats, count), floats, count)

        def theirs(n: int, length: int, steps: Steps = steps, size: int = size, count: int = count) -> Steps:
            times = _random.integers(size // count // EPISODE, size=n) * EPISODE
            times += _random.integers(EPISODE - length + 1, size=n)
            first: Array = times * count + _random.integers(count, size=n)
            return case.take(steps, first[:, None] + count * np.arange(length))

        with case.stored(setup.scratch / f"{floats}-{count}", steps, count) as store:
            for shape in ((32, 8), (32, 100), (32, EPISODE - 10), (32, EPISODE)):
                title = f"{floats} floats, {count} envs, episodes of {EPISODE}: sample_sequences{shape}"
                ours = functools.partial(store.sample_sequences, *shape)
                yield Case(title, ours, "NumPy", functools.partial(theirs, *shape))


def rare(setup: Setup) -> Cases:
    """One long episode keeps any start from being ruled out by its place in its episode."""
    steps = case.states(size := case.whole_episodes(setup, 5e5))
    steps["done"][-EPISODE - 1] = False
    starts = np.append(np.arange(0, size - 2 * EPISODE, EPISODE), np.arange(size - 2 * EPISODE, size - EPISODE + 1))
    with case.stored(setup.scratch / "store", steps) as store:
        yield Case(
            f"episodes of {EPISODE} and a longer one: sample_sequences(32, {EPISODE})",
            lambda: store.sample_sequences(32, EPISODE),
            "NumPy",
            lambda: case.take(steps, _random.choice(starts, (32, 1)) + np.arange(EPISODE)),
        )


def kinds(setup: Setup) -> Cases:
    """Fields that are not plain arrays, and very many fields."""
    size = setup.scaled(50_000)
    texts = np.array([f"put the block in bowl {i // EPISODE}" for i in range(size)], object)
    with case.stored(setup.scratch / "texts", {"task": texts.tolist()}) as store:
        yield Case("texts: sample(256)", lambda: store.sample(256), "NumPy", lambda: _draw({"task": texts}, 256))

    clouds = [_random.random((length, 3), np.float32) for length in _random.integers(1, 100, size)]

    def padded() -> Array:
        chosen = [clouds[i] for i in _random.integers(size, size=256).tolist()]
        batch = np.zeros((256, max(map(len, chosen)), 3), np.float32)
        for row, cloud in zip(batch, chosen, strict=True):
            row[: len(cloud)] = cloud
        return batch

    declared = {"points": replaydb.Field((None, 3), "float32")}
    with case.stored(setup.scratch / "clouds", {"points": clouds}, fields=declared) as store:
        yield Case("point clouds: sample(256)", lambda: store.sample(256), "NumPy", padded)

    steps = case.states(size, 200)
    halves = steps | {name: steps[name].astype(np.float16) for name in ("obs", "next_obs")}
    with case.stored(setup.scratch / "halves", steps, fields={"obs": replaydb.Field(store_as="float16")}) as store:
        yield Case(
            "200 floats as float16: sample(256)",
            lambda: store.sample(256),
            "NumPy",
            lambda: {name: values.astype(steps[name].dtype) for name, values in _draw(halves, 256).items()},
        )

    for number in (400, 4000):
        many = {f"field{i}": np.zeros(100, np.float32) for i in range(number)}
        with case.stored(setup.scratch / str(number), many) as store:
            ours = functools.partial(store.sample, 8, fields=list(many))
            yield Case(f"sample(8), naming {number:,} fields", ours, "NumPy", functools.partial(_draw, many, 8))
