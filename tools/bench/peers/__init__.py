"""replaydb beside other replay buffers, on the same data."""
