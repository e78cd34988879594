"""Replay buffers for Stable-Baselines3, sb3-contrib and CleanRL-style scripts.

DQN(..., replay_buffer_class=replaydb.sb3.ReplayBuffer, replay_buffer_kwargs={"path": "runs/pong"})
"""

from replaydb.sb3._buffer import ReplayBuffer
from replaydb.sb3._her import HerReplayBuffer
from replaydb.sb3._prioritized import PrioritizedDQN, PrioritizedReplayBuffer, PrioritizedSamples

__all__ = ["HerReplayBuffer", "PrioritizedDQN", "PrioritizedReplayBuffer", "PrioritizedSamples", "ReplayBuffer"]

# Saved models name these classes, and must outlive the private modules' layout.
for _name in __all__:
    globals()[_name].__module__ = __name__
