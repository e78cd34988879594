"""A store spread over the nodes of a Ray cluster. Start with `replaydb.ray.open`."""

from replaydb.ray._handle import ShardedStore, open
from replaydb.ray._shards import ShardError

__all__ = ["ShardError", "ShardedStore", "open"]
