"""The buffers of LeRobot's online learner."""

from replaydb.lerobot._buffer import ReplayBuffer
from replaydb.lerobot._learner import use_in

__all__ = ["ReplayBuffer", "use_in"]
