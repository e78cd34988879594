"""The adapters beside the stock classes that they replace. trainers.py has those whose pins clash."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from measure import Setup

import replaydb
from sweep import case
from sweep.case import EPISODE, Call, Case, Cases


def _cycling(call: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> Call:
    endless = itertools.cycle(arguments)
    return lambda: call(*next(endless))


def _one_thread() -> Any:
    """Torch's second thread slows such small calls down, for both sides."""
    import torch

    torch.set_num_threads(1)
    return torch


def _sb3_steps(floats: int, envs: int) -> list[tuple[Any, ...]]:
    steps = case.states(2 * EPISODE * envs, floats, envs)
    infos = [{"TimeLimit.truncated": False} for _ in range(envs)]
    pieces = (case.rows(steps, slice(at, at + envs)) for at in range(0, case.count(steps), envs))
    return [(*(piece[name] for name in ("obs", "next_obs", "action", "reward", "done")), infos) for piece in pieces]


def _sb3_cases(title: str, ours: Any, theirs: Any, steps: list[tuple[Any, ...]], target: float | None) -> Cases:
    adds = [_cycling(buffer.add, steps) for buffer in (ours, theirs)]
    for _ in range(theirs.buffer_size + len(steps) - theirs.buffer_size % len(steps)):
        for add in adds:
            add()
    ours.store.flush()
    yield Case(f"{title}: sample(256)", lambda: ours.sample(256), "SB3", lambda: theirs.sample(256))
    yield Case(f"{title}: add", adds[0], "SB3", adds[1], target, ours.store.flush)
    ours.store.close()


def sb3(setup: Setup) -> Cases:
    from gymnasium.spaces import Box
    from stable_baselines3.common import buffers

    _one_thread()
    size = max(setup.scaled(100_000), 1024)
    for floats, envs, n_steps, target in ((17, 1, 1, 1.2), (17, 16, 1, 1.2), (17, 4, 3, None), (105, 8, 1, None)):
        arguments = (size, Box(-9, 9, (floats,)), Box(0, 1, (6,)), "cpu", envs)
        ours = replaydb.sb3.ReplayBuffer(*arguments, path=setup.scratch / f"{floats}-{envs}", n_steps=n_steps)
        stock = buffers.ReplayBuffer if n_steps == 1 else functools.partial(buffers.NStepReplayBuffer, n_steps=n_steps)
        title = f"SB3, {floats} floats, {envs} envs" + (f", n_steps={n_steps}" if n_steps > 1 else "")
        yield from _sb3_cases(title, ours, stock(*arguments), _sb3_steps(floats, envs), target)


def her(setup: Setup) -> Cases:
    """Dict observations, without and with hindsight."""
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.buffers import DictReplayBuffer
    from stable_baselines3.common.envs import BitFlippingEnv
    from stable_baselines3.common.vec_env import DummyVecEnv

    _one_thread()
    env = DummyVecEnv([lambda: BitFlippingEnv(20, continuous=True, max_steps=50)])
    env.seed(0)
    obs, steps = env.reset(), []
    while len(steps) < 1000 or not steps[-1][4][0]:
        action = env.action_space.sample()[None]
        following, reward, done, infos = env.step(action)
        steps.append((obs, following, action, reward, done, infos))
        obs = following
    arguments = (max(setup.scaled(50_000), 1024), env.observation_space, env.action_space)
    ours = replaydb.sb3.ReplayBuffer(*arguments, "cpu", path=setup.scratch / "dict")
    yield from _sb3_cases("SB3, a Dict", ours, DictReplayBuffer(*arguments, "cpu"), steps, None)
    ours = replaydb.sb3.HerReplayBuffer(*arguments, env, "cpu", path=setup.scratch / "her")
    yield from _sb3_cases("SB3, HER", ours, HerReplayBuffer(*arguments, env, "cpu"), steps, None)


def torchrl(setup: Setup) -> Cases:
    from tensordict import TensorDict
    from torchrl import data

    torch, size = _one_thread(), case.whole_episodes(setup, 1e5)
    arrays = {name: torch.from_numpy(values) for name, values in case.states(size).items()}
    ends = arrays["done"][:, None]
    following = {"observation": arrays["next_obs"], "reward": arrays["reward"][:, None], "done": ends}
    steps = TensorDict(
        {
            "observation": arrays["obs"],
            "action": arrays["action"],
            "collector": {"traj_ids": torch.arange(size) // EPISODE},
            "next": following | {"terminated": ends, "truncated": torch.zeros_like(ends)},
        },
        [size],
    )
    samplers: dict[str, tuple[Callable[[], Any], float | None]] = {
        "RandomSampler": (data.RandomSampler, None),
        "SliceSampler": (lambda: data.SliceSampler(slice_len=32, traj_key=("collector", "traj_ids")), 1),
        "SamplerWithoutReplacement": (data.SamplerWithoutReplacement, None),
    }
    for name, (sampler, target) in samplers.items():
        storages = replaydb.torchrl.Storage(setup.scratch / name, size), data.LazyTensorStorage(size)
        ours, theirs = (
            data.TensorDictReplayBuffer(storage=each, sampler=sampler(), batch_size=256) for each in storages
        )
        for buffer in (ours, theirs):
            buffer.extend(steps.clone())
        with storages[0].store as store:
            store.flush()
            yield Case(f"TorchRL: 256 steps by {name}", ours.sample, "LazyTensorStorage", theirs.sample, target)
            for each in (1, 200, 5000) if name == "RandomSampler" else ():
                pieces = [(steps[at : at + each].clone(),) for at in range(0, min(size, 400 * each), each)]
                extends = [_cycling(buffer.extend, pieces) for buffer in (ours, theirs)]
                title, goal = f"TorchRL: extend of {each:,}", 0.9 if each <= 200 else None
                yield Case(title, extends[0], "LazyTensorStorage", extends[1], goal, store.flush)
            if name == "RandomSampler":
                adds = [_cycling(buffer.add, [(steps[at].clone(),) for at in range(400)]) for buffer in (ours, theirs)]
                yield Case("TorchRL: add", adds[0], "LazyTensorStorage", adds[1], finish=store.flush)


def loaders(setup: Setup) -> Cases:
    torch, steps = _one_thread(), case.states(case.whole_episodes(setup, 1e5))
    from torch.utils.data import DataLoader, StackDataset

    def batches(dataset: Any, **options: Any) -> Call:
        return itertools.chain.from_iterable(itertools.repeat(DataLoader(dataset, **options))).__next__

    tensors = {name: torch.from_numpy(values) for name, values in steps.items()}
    theirs = batches(StackDataset(**tensors), batch_size=256, shuffle=True)
    with case.stored(setup.scratch / "store", steps) as store:
        ours = batches(replaydb.torch.Steps(store), batch_size=256, shuffle=True)
        yield Case("DataLoader over Steps", ours, "StackDataset", theirs)
        ours = batches(replaydb.torch.Dataset(store, 256), batch_size=None)
        yield Case("DataLoader over Dataset", ours, "StackDataset", theirs)
        batch = store.sample(256)
        arrays = {**batch, "ids": batch.ids, "weights": batch.weights}
        yield Case("Batch.torch", batch.torch, "as_tensor", lambda: {k: torch.as_tensor(v) for k, v in arrays.items()})


def recorders(setup: Setup) -> Cases:
    """A step of a very quick env, beside the same step with its values appended to a list."""
    import gymnasium

    def stepping(env: Any, action: Any, kept: list[Any] | None) -> Call:
        env.reset(seed=0)

        def step() -> None:
            result = env.step(action)
            if kept is not None:
                kept.append((action, *result[:4]))
                del kept[10_000:]
            if result[2] is True or result[3] is True:
                env.reset()

        return step

    for envs in (1, 16):
        make = functools.partial(gymnasium.make_vec, num_envs=envs) if envs > 1 else gymnasium.make
        kind = replaydb.gymnasium.VectorRecorder if envs > 1 else replaydb.gymnasium.Recorder
        action = np.zeros(envs, np.int64) if envs > 1 else 0
        recorder = kind(make("CartPole-v1"), setup.scratch / str(envs), capacity=100_000)
        ours, theirs = stepping(recorder, action, None), stepping(make("CartPole-v1"), action, [])
        yield Case(f"{kind.__name__} on CartPole: a step", ours, "a list", theirs, finish=recorder.store.flush)
        recorder.close()
