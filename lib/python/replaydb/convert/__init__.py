"""The `replaydb-convert` command: moves steps between stores and other libraries' files."""

from replaydb.convert._command import main

__all__ = ["main"]
