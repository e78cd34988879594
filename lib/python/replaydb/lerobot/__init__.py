"""LeRobot on stores: datasets for `lerobot-train`, and the buffers of its online learner."""

from replaydb.lerobot._buffer import ReplayBuffer
from replaydb.lerobot._learner import use_in
from replaydb.lerobot._root import dataset_root

__all__ = ["ReplayBuffer", "dataset_root", "use_in"]
