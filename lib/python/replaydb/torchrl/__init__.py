"""A storage for TorchRL's replay buffers."""

from replaydb.torchrl._storage import Storage

__all__ = ["Storage"]
