"""Steps from real environments under a random policy, recorded once and replayed in a loop."""

from __future__ import annotations

import dataclasses
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Steps = dict[str, Array]

GAMES = ("pong", "breakout", "seaquest")
# A loop is far longer than any buffer looks back for repeats, so replaying it saves no contender any space.
LENGTHS = {**dict.fromkeys(GAMES, 12_000), "states": 50_000, "camera": 1_000, "pusht": 4_000}
_SCALARS = ("action", "reward", "terminated", "truncated")


@dataclasses.dataclass
class Recording:
    """Each frame is held once; an observation is a row of indices into `frames`. The last step ends an episode."""

    frames: Array
    obs: Array
    next_obs: Array
    action: Array
    reward: Array
    terminated: Array
    truncated: Array

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return (self.obs.shape[1] * self.frames.shape[1], *self.frames.shape[2:])

    @property
    def step_bytes(self) -> int:
        return sum(values.nbytes for values in self.take(np.arange(1)).values())

    def take(self, times: Array) -> Steps:
        times = times % len(self)
        stacks = {
            name: self.frames.take(getattr(self, name)[times], axis=0).reshape(-1, *self.obs_shape)
            for name in ("obs", "next_obs")
        }
        return stacks | {name: getattr(self, name)[times] for name in _SCALARS}

    def chunks(self, start: int, stop: int, chunk_bytes: int = 4 << 20) -> Iterator[Steps]:
        """Consecutive steps. An episode can end only at the last step of a chunk."""
        longest = max(1, chunk_bytes // self.step_bytes)
        ends = np.flatnonzero(self.terminated | self.truncated) + 1
        while start < stop:
            at = start % len(self)
            count = min(longest, stop - start, int(ends[np.searchsorted(ends, at, "right")]) - at)
            yield self.take(np.arange(start, start + count))
            start += count

    def window_starts(self, steps: int, length: int) -> Array:
        """Where, in the first `steps` steps, a window of `length` stays within one episode."""
        ends = np.resize(self.terminated | self.truncated, steps)
        episode = np.cumsum(ends) - ends
        return np.flatnonzero(episode[: steps - length + 1] == episode[length - 1 :])

    def share_recorded(self, obs: Array, next_obs: Array) -> float:
        """The share of these transitions that the recording holds, by a checksum of each frame."""

        def checksums(frames: Array, count: int) -> Array:
            return np.ascontiguousarray(frames).reshape(count, -1).view(np.uint32).sum(axis=1, dtype=np.uint32)

        depth = self.obs.shape[1]
        known = checksums(self.frames, len(self.frames))[np.hstack([self.obs, self.next_obs])]
        found = np.hstack([checksums(stacks, len(obs) * depth).reshape(-1, depth) for stacks in (obs, next_obs)])
        recorded = {row.tobytes() for row in known}
        return float(np.mean([row.tobytes() in recorded for row in found]))


def load(name: str, cache: pathlib.Path) -> Recording:
    """`name` is a game, "atari" (the games one after another), "states", "wide", "camera", "pusht" or "noise"."""
    if name == "noise":
        return _noise()
    if name == "wide":
        return _wide(load("states", cache))
    if name == "atari":
        return _join([load(game, cache) for game in GAMES])
    with np.load(ensure(name, cache)[0]) as arrays:
        return Recording(**arrays)


def ensure(name: str, cache: pathlib.Path, length: int | None = None) -> list[pathlib.Path]:
    """Records what `cache` lacks of a workload, and returns the workload's files."""
    if name == "wide":
        return ensure("states", cache, length)
    if name in ("noise", "atari"):
        return [ensure(game, cache, length)[0] for game in GAMES if name == "atari"]
    path = cache / f"{name}.npz"
    if not path.exists():
        print(f"recording {name}", flush=True)
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, **vars(_record(name, length or LENGTHS[name])))
        partial.rename(path)
    return [path]


def _environment(name: str) -> tuple[Any, int]:
    """An env whose observation is one frame, and the number of frames that are stacked along its first axis."""
    import gymnasium
    from gymnasium import wrappers

    if name in GAMES:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        game = gymnasium.make(f"ALE/{name.title()}-v5", frameskip=1)
        return wrappers.TransformObservation(wrappers.AtariPreprocessing(game), lambda frame: frame[None], None), 4
    if name == "states":
        return wrappers.TransformObservation(gymnasium.make("HalfCheetah-v5"), np.float32, None), 1
    if name == "pusht":
        return gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels"), 1
    os.environ.setdefault("MUJOCO_GL", "egl")
    # The camera follows the body, so the floor moves too; a fixed one would flatter a codec.
    cheetah: Any = gymnasium.make(
        "HalfCheetah-v5", render_mode="rgb_array", camera_name="track", width=84, height=84, max_episode_steps=500
    )
    # The default shadow map is most of a software renderer's time, and far finer than 84 pixels show.
    cheetah.unwrapped.model.vis.quality.shadowsize = 1024
    return wrappers.TransformObservation(cheetah, lambda _: cheetah.render().transpose(2, 0, 1), None), 3


def _record(name: str, length: int) -> Recording:
    env, depth = _environment(name)
    env.action_space.seed(0)
    frames: list[Array] = []
    rows = []
    stack: list[int] = []
    for time in range(length):
        if not stack:
            frames.append(env.reset(seed=time)[0])
            stack = [len(frames) - 1] * depth
        action = env.action_space.sample()
        frame, reward, terminated, truncated, _ = env.step(action)
        frames.append(frame)
        following = [*stack[1:], len(frames) - 1]
        truncated = truncated or time == length - 1
        rows.append((stack, following, action, np.float32(reward), terminated, truncated))
        stack = [] if terminated or truncated else following
    env.close()
    return Recording(np.ascontiguousarray(frames), *map(np.array, zip(*rows, strict=True)))


def _noise(length: int = 1024) -> Recording:
    """The worst case: every 4x84x84 observation is new random bytes."""
    random = np.random.default_rng(0)
    times = np.arange(length)
    return Recording(
        frames=random.integers(0, 256, (length + 1, 4, 84, 84), np.uint8),
        obs=times[:, None],
        next_obs=times[:, None] + 1,
        action=random.integers(0, 6, length),
        reward=random.random(length, np.float32),
        terminated=np.zeros(length, bool),
        truncated=times == length - 1,
    )


def _wide(states: Recording) -> Recording:
    """Observations of 64 floats, as a random projection of those."""
    frames = states.frames.reshape(len(states.frames), -1)
    projection = np.random.default_rng(0).standard_normal((frames.shape[1], 64), np.float32)
    return dataclasses.replace(states, frames=frames @ projection)


def _join(parts: list[Recording]) -> Recording:
    offset = 0
    for part in parts:
        part.obs += offset
        part.next_obs += offset
        offset += len(part.frames)
    return Recording(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})
