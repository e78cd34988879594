"""The figures that replaydb promises, each beside its bound."""
