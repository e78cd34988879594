"""Turns a LeRobotDataset's frames into the transitions that LeRobot's learner would make of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from replaydb.errors import SchemaError

PICTURES = "observation.image"  # LeRobot's keys of pictures begin with this prefix.
_INFO_PREFIX = "complementary_info."


def transitions(dataset: Any, state_keys: list[str]) -> Iterator[dict[str, Any]]:
    """Yields the transitions, and decodes each frame once. An episode's last frame is its own successor."""
    frames = (_scaled(_checked(dataset[index], state_keys), state_keys) for index in range(len(dataset)))
    for frame, following in itertools.pairwise(itertools.chain[Any](frames, [None])):
        ends = following is None or bool(following["episode_index"] != frame["episode_index"])
        done = bool(frame.get("next.done", ends))
        successor = frame if following is None or ends or done else following
        infos = (key for key in frame if key.startswith(_INFO_PREFIX))
        yield {
            "state": {key: frame[key][None] for key in state_keys},
            "action": frame["action"][None],
            "reward": float(frame["next.reward"]),
            "next_state": {key: successor[key][None] for key in state_keys},
            "done": done,
            "truncated": False,
            "complementary_info": {key.removeprefix(_INFO_PREFIX): _batched(frame[key]) for key in infos},
        }


def _checked(frame: Any, state_keys: list[str]) -> Any:
    if missing := [key for key in (*state_keys, "action", "next.reward") if key not in frame]:
        raise SchemaError(f"the dataset lacks {missing[0]!r}; it has {', '.join(frame)}")
    return frame


def _scaled(frame: Any, state_keys: list[str]) -> Any:
    """Scales 8-bit pictures to the range from 0 to 1, as in the actor's pictures that share their batches."""
    pictures = (key for key in state_keys if key.startswith(PICTURES) and frame[key].dtype == torch.uint8)
    return {**frame, **{key: frame[key] / 255 for key in pictures}}


def _batched(value: Any) -> Any:
    return value[None] if hasattr(value, "shape") else value
